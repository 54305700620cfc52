#!/usr/bin/python3 -B
# SPDX-License-Identifier: Apache-2.0
"""First touch: what a fresh clone pays to read an image that another clone has already read.

docs/internals/benchmarks.md has the method.
"""

import argparse
import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from rig.driver import Report, in_turns, layers_of, parser_new, rerun_in_guest
from rig.process import positive, run, run_main, say, scratch_directory
from rig.report import OURS, Kind, Samples, Table
from rig.touch import Workload
from rig.unions import FuseOverlayfs, Overlayfs, Tenantfs, Union

TIME = "Open and read a small file, µs"


@dataclass
class Contender:
    name: str
    union: Union
    lower: str
    samples: Samples = field(default_factory=Samples)


def measure(contender: Contender, workload: Workload, scratch: Path) -> None:
    with contender.union.clone(contender.lower, scratch) as root:
        before = contender.union.counters()
        sample = workload.walk(root)
        contender.samples[TIME].append(sample.us_per_file)
        contender.samples["Waits"].append(sample.waits)
        if before:
            moved = contender.union.counters() - before
            contender.samples["Round trips"].append(moved["upcalls"])
            contender.samples["BPF answers"].append(moved["bpf_answers"])


def contenders_of(stack: contextlib.ExitStack, image: Path, layers: list[str]) -> list[Contender]:
    contenders = [
        Contender("overlayfs", Overlayfs(), str(image)),
        Contender("fuse-overlayfs", FuseOverlayfs(), str(image)),
        Contender(OURS, Tenantfs(), str(image)),
    ]
    contenders += [Contender(f"{OURS}, CephFS image", Tenantfs(), layer) for layer in layers]
    for contender in contenders:
        stack.enter_context(contender.union)
    return contenders


def publish(report: Report, contenders: list[Contender]) -> None:
    times = Table(
        "First touch", Kind.COMPARISON, {TIME: {x.name: x.samples[TIME] for x in contenders}}
    )
    quantities = "Waits", "Round trips", "BPF answers"
    counts = Table("Over all files", rows={x.name: x.samples.only(*quantities) for x in contenders})
    if not report.result.fast_path_off:
        report.target_at_most(20, "Waits", counts.median(OURS, "Waits"))
        report.target_at_most(0.7, "Time / overlayfs's", times.ratio(TIME, OURS, "overlayfs"))
        speed = times.ratio(TIME, "fuse-overlayfs", OURS)
        report.target_at_least(10, "Speed / fuse-overlayfs's", speed)
    misses = "a miss before each" if report.arguments.miss_each else "one miss"
    report.publish(f"{report.arguments.files:,} files of 4 KiB, {misses}", times, counts)


def arguments_parse() -> argparse.Namespace:
    parser = parser_new(__doc__, rounds=9)
    parser.add_argument("--files", type=positive, default=5000, help="in the image")
    parser.add_argument("--miss-each", action="store_true", help="miss a name before every file")
    return parser.parse_args()


def main() -> int:
    arguments = arguments_parse()
    workload, report = Workload(arguments.files, arguments.miss_each), Report(arguments)
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        image = scratch / "image"
        workload.write_image(image)
        layers = layers_of(stack, arguments, image)
        if arguments.guest and arguments.in_guest is None:
            return rerun_in_guest(*layers)

        contenders = contenders_of(stack, image, layers)
        for contender in contenders:
            say(f"warming a clone: {contender.name}")
            workload.walk(stack.enter_context(contender.union.clone(contender.lower, scratch)))
            report.note(contender.union)
        # Write the image and its access times back now, rather than during some round.
        run("sync", "--file-system", scratch)
        for contender in in_turns(contenders, arguments.rounds):
            measure(contender, workload, scratch)
        publish(report, contenders)
    return 0


if __name__ == "__main__":
    run_main(main)
