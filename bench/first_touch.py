#!/usr/bin/python3 -B
# SPDX-License-Identifier: Apache-2.0
"""First touch: what a fresh clone pays to read an image that another clone has already read.

docs/benchmarks.md has the method.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import random
import sys
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from rig import ceph
from rig.process import (
    BUILD,
    RunError,
    positive,
    run,
    run_in_guest,
    run_main,
    say,
    scratch_directory,
)
from rig.report import Machine, Summary, table
from rig.unions import FuseOverlayfs, Overlayfs, Tenantfs, Union

FILE_SIZE = 4096
FILES_PER_DIRECTORY = 50


@dataclass
class Sample:
    us_per_file: float
    waits: int
    # Only tenantfs counts these.
    upcalls: int | None = None
    bpf_answers: int | None = None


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


class Workload:
    """An image of distinct random files, three directories deep, and the walk over it."""

    def __init__(self, files: int, miss_each: bool) -> None:
        self.miss_each = miss_each
        self.contents = random.Random(0).randbytes(files * FILE_SIZE)
        self.paths = []
        for number in range(files):
            leaf = number // FILES_PER_DIRECTORY
            self.paths.append(f"top{leaf // 25}/mid{leaf // 5 % 5}/leaf{leaf % 5}/file{number}")

    def write_image(self, directory: Path) -> None:
        for number, path in enumerate(self.paths):
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            start = number * FILE_SIZE
            (directory / path).write_bytes(self.contents[start : start + FILE_SIZE])

    def walk(self, root: Path) -> Sample:
        unseen = uuid.uuid4().hex[:8]
        lines: list[str] = []
        for path in self.paths:
            if self.miss_each or not lines:
                lines.append(f"!{path}.{unseen}\n")
            lines.append(f"{path}\n")
        program = BUILD / "bench/first_touch"
        output = run(program, root, str(FILE_SIZE), stdin="".join(lines).encode())
        figures, _, contents = output.partition(b"\n")
        if contents != self.contents:
            raise RunError(f"the files under {root} gave the wrong contents")
        nanoseconds, waits = map(int, figures.split())
        return Sample(nanoseconds / 1000 / len(self.paths), waits)


def measure(contender: Contender, workload: Workload, scratch: Path) -> Sample:
    with contender.union.clone(contender.lower, scratch) as root:
        before = contender.union.counters()
        sample = workload.walk(root)
        if before:
            moved = contender.union.counters() - before
            sample.upcalls, sample.bpf_answers = moved["upcalls"], moved["bpf_answers"]
    return sample


def contenders_of(stack: contextlib.ExitStack, image: Path, layer: str | None) -> list[Contender]:
    contenders = [
        Contender("overlayfs", Overlayfs(), str(image)),
        Contender("fuse-overlayfs", FuseOverlayfs(), str(image)),
        Contender("tenantfs, local", Tenantfs(), str(image)),
    ]
    if layer:
        contenders.append(Contender("tenantfs, CephFS", Tenantfs(), layer))
    for contender in contenders:
        stack.enter_context(contender.union)
    return contenders


def fast_path_off(contenders: list[Contender]) -> str:
    tenants = [each.union for each in contenders if isinstance(each.union, Tenantfs)]
    return next(filter(None, map(Tenantfs.fast_path_off, tenants)), "")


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


def report(contenders: list[Contender], arguments: argparse.Namespace) -> None:
    machine = Machine.current()
    versions = {contender.union.name: contender.union.version() for contender in contenders}
    off = fast_path_off(contenders)
    misses = "a miss before each" if arguments.miss_each else "one miss"
    print(f"First touch: {arguments.files:,} files of 4 KiB, {misses}\n")
    print(f"- Machine: {machine}")
    print(f"- Versions: {', '.join(map(' '.join, versions.items()))}")
    print(f"- Fast path: off, {off}" if off else "- Fast path: on")
    print(f"- Figures: median (least-most) of {arguments.rounds} rounds\n")
    print(results_table(contenders))
    if not arguments.json:
        return
    quantities = [quantity.name for quantity in dataclasses.fields(Sample)]
    record = {
        "benchmark": "first_touch",
        "files": arguments.files,
        "miss_each": arguments.miss_each,
        "machine": machine,
        "versions": versions,
        "fast_path": not off,
        "results": {each.name: {q: each.summary(q) for q in quantities} for each in contenders},
    }
    with arguments.json.open("a") as output:
        print(json.dumps(record, default=dataclasses.asdict), file=output)


def arguments_parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=positive, default=5000)
    parser.add_argument("--rounds", type=positive, default=9)
    parser.add_argument("--miss-each", action="store_true", help="miss a name before every file")
    parser.add_argument("--guest", action="store_true", help="measure on the patched kernel")
    parser.add_argument("--dir", type=Path, help="where the local layers go")
    parser.add_argument("--json", type=Path, metavar="FILE", help="append the results as one line")
    # The second half of --guest. Its value is the image's layer in CephFS, or empty.
    parser.add_argument("--in-guest", help=argparse.SUPPRESS)
    return parser.parse_args()


def rounds_run(contenders: list[Contender], workload: Workload, scratch: Path, rounds: int) -> None:
    # Write the image and its access times back now, rather than during some round.
    run("sync", "--file-system", scratch)
    for number in range(rounds):
        say(f"round {number + 1} of {rounds}")
        # Nobody always goes first.
        first = number % len(contenders)
        for contender in contenders[first:] + contenders[:first]:
            contender.samples.append(measure(contender, workload, scratch))


def main() -> int:
    arguments = arguments_parse()
    workload = Workload(arguments.files, arguments.miss_each)
    layer, in_guest = arguments.in_guest, arguments.in_guest is not None
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        workload.write_image(scratch / "image")
        # On the host: an emulated Ceph client would take minutes over it.
        if not in_guest and os.environ.get("CEPH_CONF"):
            say("copying the image to CephFS")
            layer = stack.enter_context(ceph.layer_copy(scratch / "image"))
        if arguments.guest and not in_guest:
            say("booting the patched kernel")
            return run_in_guest(*sys.argv, f"--in-guest={layer or ''}")

        contenders = contenders_of(stack, scratch / "image", layer)
        for contender in contenders:
            say(f"warming a clone: {contender.name}")
            workload.walk(stack.enter_context(contender.union.clone(contender.lower, scratch)))
        if in_guest and (off := fast_path_off(contenders)):
            raise RunError(f"the fast path is off: {off}")
        rounds_run(contenders, workload, scratch, arguments.rounds)
        report(contenders, arguments)
    return 0


if __name__ == "__main__":
    run_main(main)
