#!/usr/bin/python3 -B
# SPDX-License-Identifier: Apache-2.0
"""What libfusebpf gives another filesystem: the example, built with the fast path and without.

docs/internals/benchmarks.md has the method.
"""

import time
from dataclasses import dataclass, field
from pathlib import Path

from rig.driver import Report, in_turns, parser_new, rerun_in_guest
from rig.memfs import FAST, PLAIN, Memfs
from rig.process import BUILD, RunError, positive, run, run_main, scratch_directory
from rig.report import Samples, table
from rig.touch import Workload

PASSES = "first", "second"


@dataclass
class Contender:
    name: str
    program: Path
    samples: Samples = field(default_factory=Samples)


def measure(contender: Contender, workload: Workload, scratch: Path) -> str:
    """Returns why the fast path is off, if the program says that it is."""
    samples, started = contender.samples, time.monotonic()
    with Memfs(contender.program, scratch / "image", scratch / "root") as memfs:
        samples["start_ms"].append((time.monotonic() - started) * 1000)
        for name in PASSES:
            before = memfs.requests()
            sample = workload.walk(memfs.root)
            samples[f"{name}_round_trips"].append(memfs.requests() - before)
            samples[f"{name}_us_per_file"].append(sample.us_per_file)
            samples[f"{name}_waits"].append(sample.waits)
    return memfs.messages.partition("no fast path: ")[2].strip()


def pass_table(contenders: list[Contender], name: str) -> str:
    times = f"{name}_us_per_file"
    heading = [
        f"{name.capitalize()} pass",
        "µs per file",
        "speed / without",
        "round trips",
        "waits",
    ]
    rows = []
    for contender in contenders:
        samples = contender.samples
        speed = contenders[0].samples.median(times) / samples.median(times)
        counts = samples.text(f"{name}_round_trips"), samples.text(f"{name}_waits")
        rows.append([contender.name, samples.text(times, digits=1), f"{speed:.1f}", *counts])
    return table(heading, rows)


def publish(report: Report, contenders: list[Contender], files: int) -> None:
    library = min(BUILD.glob("lib/libfusebpf.so.*")).resolve()
    report.versions["libfusebpf"] = library.name.removeprefix("libfusebpf.so.")
    starts = [[each.name, each.samples.text("start_ms")] for each in contenders]
    tables = [pass_table(contenders, name) for name in PASSES] + [table(["Start", "ms"], starts)]
    report.show(f"The example filesystem: {files:,} files of 4 KiB", *tables)
    report.save({each.name: each.samples.summaries() for each in contenders}, files=files)


def main() -> int:
    parser = parser_new(__doc__, rounds=5)
    parser.add_argument("--files", type=positive, default=5000)
    arguments = parser.parse_args()
    if not (PLAIN.exists() and FAST.exists()):
        raise RunError("the example is not built; run 'make bench-programs'")
    if arguments.guest and arguments.in_guest is None:
        return rerun_in_guest()

    workload, report = Workload(arguments.files, miss_each=False), Report(arguments)
    contenders = [Contender("without libfusebpf", PLAIN), Contender("with libfusebpf", FAST)]
    with scratch_directory(arguments.dir) as scratch:
        workload.write_image(scratch / "image")
        # Write the image back now, rather than during some round.
        run("sync", "--file-system", scratch)
        for contender in in_turns(contenders, arguments.rounds):
            report.fast_path_off = measure(contender, workload, scratch) or report.fast_path_off
            if arguments.guest and report.fast_path_off:
                raise RunError(f"the fast path is off: {report.fast_path_off}")
    publish(report, contenders, arguments.files)
    return 0


if __name__ == "__main__":
    run_main(main)
