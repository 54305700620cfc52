#!/usr/bin/python3 -B
# SPDX-License-Identifier: Apache-2.0
"""First touch: what a fresh clone pays to read an image that another clone has already read.

docs/internals/benchmarks.md has the method.
"""

import argparse
import contextlib
import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

from rig.driver import Report, in_turns, layers_of, parser_new, rerun_in_guest
from rig.process import positive, run, run_main, say, scratch_directory
from rig.report import Summary, table
from rig.touch import Sample, Workload
from rig.unions import FuseOverlayfs, Overlayfs, Tenantfs, Union


@dataclass
class Contender:
    name: str
    union: Union
    lower: str
    samples: list[Sample] = field(default_factory=list)

    def summary(self, quantity: str) -> Summary | None:
        values = [getattr(sample, quantity) for sample in self.samples]
        return None if None in values else Summary.of(values)

    def median_time(self) -> float:
        return Summary.of(sample.us_per_file for sample in self.samples).median


def measure(contender: Contender, workload: Workload, scratch: Path) -> Sample:
    with contender.union.clone(contender.lower, scratch) as root:
        before = contender.union.counters()
        sample = workload.walk(root)
        if before:
            moved = contender.union.counters() - before
            sample.upcalls, sample.bpf_answers = moved["upcalls"], moved["bpf_answers"]
    return sample


def contenders_of(stack: contextlib.ExitStack, image: Path, layers: list[str]) -> list[Contender]:
    contenders = [
        Contender("overlayfs", Overlayfs(), str(image)),
        Contender("fuse-overlayfs", FuseOverlayfs(), str(image)),
        Contender("tenantfs, local", Tenantfs(), str(image)),
    ]
    contenders += [Contender("tenantfs, CephFS", Tenantfs(), layer) for layer in layers]
    for contender in contenders:
        stack.enter_context(contender.union)
    return contenders


def results_table(contenders: list[Contender]) -> str:
    overlayfs, fuse_overlayfs = (contender.median_time() for contender in contenders[:2])
    heading = ["", "µs per file", "time / overlayfs", "speed / fuse-overlayfs"]
    heading += ["waits", "upcalls", "BPF answers"]
    rows = []
    for contender in contenders:
        time = contender.median_time()
        times = Summary.of(sample.us_per_file for sample in contender.samples).text(digits=1)
        counts = map(contender.summary, ["waits", "upcalls", "bpf_answers"])
        row = [contender.name, times, f"{time / overlayfs:.2f}", f"{fuse_overlayfs / time:.1f}"]
        rows.append(row + [count.text() if count else "" for count in counts])
    return table(heading, rows)


def publish(report: Report, contenders: list[Contender], files: int, miss_each: bool) -> None:
    misses = "a miss before each" if miss_each else "one miss"
    report.show(f"First touch: {files:,} files of 4 KiB, {misses}", results_table(contenders))
    quantities = [quantity.name for quantity in dataclasses.fields(Sample)]
    results = {each.name: {q: each.summary(q) for q in quantities} for each in contenders}
    report.save(results, files=files, miss_each=miss_each)


def arguments_parse() -> argparse.Namespace:
    parser = parser_new(__doc__, rounds=9)
    parser.add_argument("--files", type=positive, default=5000)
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
            contender.samples.append(measure(contender, workload, scratch))
        publish(report, contenders, arguments.files, arguments.miss_each)
    return 0


if __name__ == "__main__":
    run_main(main)
