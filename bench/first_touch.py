#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""First touch: what a fresh clone pays to open and read each file of an image.

docs/internals/benchmarks.md has the method.
"""

import argparse
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from rig import container, debian
from rig.driver import Report, in_turns, layers_of, parser_new, rerun_in_guest
from rig.process import positive, run, run_main, say, scratch_directory
from rig.report import OURS, Kind, Table
from rig.touch import Walk, Workload
from rig.unions import FuseOverlayfs, Overlayfs, Tenantfs, Union

NOBODY = 65534
EQUAL, REAL = "Small files", "Debian root"


@dataclass
class Contender:
    name: str
    kind: Callable[[], Union]
    # Its clone has read the image, and stays mounted.
    warm: Union
    lower: str


@dataclass
class Bench:
    scratch: Path
    prefix: list[str | Path]
    times: Table = field(default_factory=lambda: Table("First touch", Kind.COMPARISON))
    floor: Table = field(default_factory=lambda: Table("With no union"))
    counts: Table = field(default_factory=lambda: Table("Over all small files, as root"))

    def measure(self, image: str, walk: Walk, contender: Contender, user: int) -> None:
        row = f"{image}, as {'another user' if user else 'root'}, µs"
        with contender.warm.clone(contender.lower, self.scratch) as root:
            before = contender.warm.counters()
            sample = walk.walk(root, user, self.prefix)
            moved = contender.warm.counters() - before
        self.times.add(row, contender.name, sample.us_per_file)
        if image == EQUAL and not user:
            self.counts.add(contender.name, "Waits", sample.waits)
            if before:
                self.counts.add(contender.name, "Round trips", moved["upcalls"])
                self.counts.add(contender.name, "BPF answers", moved["bpf_answers"])

    def measure_first_clone(self, image: str, walk: Walk, contender: Contender) -> None:
        with contender.kind() as union, union.clone(contender.lower, self.scratch) as root:
            sample = walk.walk(root, 0, self.prefix)
        self.times.add(f"{image}, first clone, µs", contender.name, sample.us_per_file)
        if image == EQUAL:
            self.counts.add(contender.name, "Waits of the first clone", sample.waits)

    def run(self, report: Report, image: str, walk: Walk, local: Path, layers: list[str]) -> None:
        plan: list[tuple[str, Callable[[], Union], str]] = [
            ("overlayfs", Overlayfs, str(local)),
            (OURS, Tenantfs, str(local)),
            *((f"{OURS}, CephFS image", Tenantfs, layer) for layer in layers),
        ]
        # It takes ten times as long as the others, so it gets only the first row.
        if image == EQUAL and not report.arguments.instructions:
            plan.append(("fuse-overlayfs", FuseOverlayfs, str(local)))
        with contextlib.ExitStack() as stack:
            contenders = []
            for name, kind, lower in plan:
                say(f"warming a clone: {name}")
                union = stack.enter_context(kind())
                walk.walk(stack.enter_context(union.clone(lower, self.scratch)))
                report.note(union)
                contenders.append(Contender(name, kind, union, lower))
            # Write the image and its access times back now, rather than during some round.
            run("sync", "--file-system", self.scratch)
            for contender in in_turns(contenders, report.arguments.rounds):
                self.measure(image, walk, contender, 0)
                if contender.kind is FuseOverlayfs:
                    continue
                self.measure(image, walk, contender, NOBODY)
                if contender.lower == str(local):
                    self.measure_first_clone(image, walk, contender)
                if contender.kind is Overlayfs:
                    sample = walk.walk(local, 0, self.prefix)
                    self.floor.add(f"{image}, µs", "The cached image itself", sample.us_per_file)


def publish(report: Report, bench: Bench) -> None:
    times = bench.times
    if not report.result.fast_path_off:
        report.target_at_most(20, "Waits", bench.counts.median(OURS, "Waits"))
        for row in times.rows:
            bound, task = 2 if "first clone" in row else 0.5, row.removesuffix(", µs")
            share = times.ratio(row, OURS, "overlayfs")
            report.target_at_most(bound, f"{task}: time / overlayfs's", share)
    misses = "a miss before each" if report.arguments.miss_each else "one miss"
    conditions = f"for each file; {report.arguments.files:,} files of 4 KiB, {misses}"
    report.publish(conditions, times, bench.floor, bench.counts)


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

        bench = Bench(scratch, stack.enter_context(container.cgroup_prefix()))
        bench.run(report, EQUAL, workload, image, layers)
        tree = debian.unpack(scratch / "debian")
        bench.run(report, REAL, Walk.of_tree(tree), tree, [])
        publish(report, bench)
    return 0


if __name__ == "__main__":
    run_main(main)
