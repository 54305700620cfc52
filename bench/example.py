#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""What libfusebpf gives another filesystem: the example, built with the fast path and without.

docs/internals/benchmarks.md has the method.
"""

import time
from dataclasses import dataclass, field
from pathlib import Path

from rig.driver import Report, in_turns, parser_new, rerun_in_guest
from rig.memfs import FAST, PLAIN, Memfs
from rig.process import RunError, positive, run, run_main, scratch_directory
from rig.report import Samples, Table
from rig.touch import Workload

PASSES = "First pass", "Second pass"


@dataclass
class Contender:
    name: str
    program: Path
    samples: Samples = field(default_factory=Samples)


def measure(contender: Contender, workload: Workload, scratch: Path) -> str:
    """Returns why the fast path is off, if the program says that it is."""
    samples, started = contender.samples, time.monotonic()
    with Memfs(contender.program, scratch / "image", scratch / "root") as memfs:
        samples["Start, ms"].append((time.monotonic() - started) * 1000)
        for name in PASSES:
            before = memfs.requests()
            sample = workload.walk(memfs.root)
            samples[f"{name}, µs per file"].append(sample.us_per_file)
            samples[f"{name}, round trips"].append(memfs.requests() - before)
    return memfs.messages.partition("no fast path: ")[2].strip()


def main() -> int:
    parser = parser_new(__doc__, rounds=5)
    parser.add_argument("--files", type=positive, default=5000, help="in the filesystem")
    arguments = parser.parse_args()
    if not (PLAIN.exists() and FAST.exists()):
        raise RunError("the example is not built; run 'make bench-programs'")
    if arguments.guest and arguments.in_guest is None:
        return rerun_in_guest()

    workload, report = Workload(arguments.files, miss_each=False), Report(arguments)
    contenders = [Contender("Without libfusebpf", PLAIN), Contender("With libfusebpf", FAST)]
    with scratch_directory(arguments.dir) as scratch:
        workload.write_image(scratch / "image")
        # Write the image back now, rather than during some round.
        run("sync", "--file-system", scratch)
        for contender in in_turns(contenders, arguments.rounds):
            report.note_fast_path(measure(contender, workload, scratch))
    figures = Table("", rows={each.name: dict(each.samples) for each in contenders})
    report.publish(f"{arguments.files:,} files of 4 KiB", figures)
    return 0


if __name__ == "__main__":
    run_main(main)
