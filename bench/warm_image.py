#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""A warm image: what ordinary programs pay, in a fresh clone, for what a sibling has already used.

docs/internals/benchmarks.md has the method.
"""

import contextlib
import mmap
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rig import container, debian, memory
from rig.driver import Report, in_turns, parser_new, rerun_in_guest
from rig.pattern import MIB, pattern_bytes, pattern_write
from rig.process import RunError, positive, run, run_main, say, scratch_directory
from rig.report import OURS, Kind, Table
from rig.unions import Overlayfs, Tenantfs, Union

PYTHON = "Start Python"
# Each prints what shows that it has done the same work. tar would read no file for /dev/null.
COMMANDS = {
    "find -ls": "find . -ls | wc -l",
    "grep -r": "grep -rlF --devices=skip 'GNU General' . | wc -l",
    "tar -c": "tar -cf - --totals --numeric-owner . 2>&1 >&3 | cut -d' ' -f4",
    PYTHON: "exec python3 -c 'import json, sqlite3, http.server'",
}
MAPPING, MAPPED_MEMORY = "Map a data file and read each page", "Memory of that mapping, MiB"
FIRST, FIRST_CLONE_TASKS = " in the first clone", ("grep -r", PYTHON)
DATA = "data"


@contextlib.contextmanager
def mapping_read(path: Path) -> Iterator[float]:
    """Yields the milliseconds that it took, while the mapping lasts."""
    start = time.perf_counter()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as pages:
        firsts = pages[:: mmap.PAGESIZE]
        elapsed = time.perf_counter() - start
        last = len(pages) - MIB
        if firsts[-MIB // mmap.PAGESIZE :] != pattern_bytes(last, MIB)[:: mmap.PAGESIZE]:
            raise RunError(f"{path} has the wrong bytes")
        yield 1000 * elapsed


@dataclass
class Bench:
    scratch: Path
    tree: Path
    data: Path
    prefix: list[str | Path]
    figures: Table = field(default_factory=lambda: Table("A warm image", Kind.COMPARISON))
    trips: Table = field(default_factory=lambda: Table("Round trips of tenantfs"))
    outputs: dict[str, bytes] = field(default_factory=dict)

    def command_ms(self, task: str, root: Path) -> float:
        command = ["sh", "-c", 'exec "$@" 3>/dev/zero', "sh"]
        command += map(str, debian.command_in(root, "sh", "-c", COMMANDS[task]))
        start = time.perf_counter()
        output = run(*self.prefix, *command)
        elapsed = time.perf_counter() - start
        if self.outputs.setdefault(task, output) != output:
            raise RunError(f"{task} printed {output!r} in {root}, not {self.outputs[task]!r}")
        return 1000 * elapsed

    def warm(self, stack: contextlib.ExitStack, union: Union) -> None:
        root = stack.enter_context(union.clone(str(self.tree), self.scratch))
        for task in COMMANDS:
            self.command_ms(task, root)
        root = stack.enter_context(union.clone(str(self.data), self.scratch))
        stack.enter_context(mapping_read(root / DATA))

    def measure(self, union: Union) -> None:
        for task in COMMANDS:
            with union.clone(str(self.tree), self.scratch) as root:
                before = union.counters()
                self.figures.add(f"{task}, ms", union.name, self.command_ms(task, root))
                if before:
                    self.trips.add(task, "Count", (union.counters() - before)["upcalls"])
        for task in FIRST_CLONE_TASKS:
            with type(union)() as cold, cold.clone(str(self.tree), self.scratch) as root:
                self.figures.add(f"{task}{FIRST}, ms", union.name, self.command_ms(task, root))
        with union.clone(str(self.data), self.scratch) as root:
            before = memory.machine_steady()
            with mapping_read(root / DATA) as elapsed:
                added = memory.machine_steady().total() - before.total()
        self.figures.add(f"{MAPPING}, ms", union.name, elapsed)
        self.figures.add(MAPPED_MEMORY, union.name, added / MIB)


def publish(report: Report, bench: Bench) -> None:
    figures = bench.figures
    if not report.result.fast_path_off:
        bounds = dict.fromkeys(COMMANDS, 1.0) | {MAPPING: 1.25}
        for task, bound in (bounds | {task + FIRST: 2 for task in FIRST_CLONE_TASKS}).items():
            share = figures.ratio(f"{task}, ms", OURS, "overlayfs")
            report.target_at_most(bound, f"{task}: time / overlayfs's", share)
        report.target_at_most(2, MAPPED_MEMORY, figures.median(MAPPED_MEMORY, OURS))
    report.publish(
        f"a Debian root, and a file of {report.arguments.size} MiB", figures, bench.trips
    )


def main() -> int:
    parser = parser_new(__doc__, rounds=7)
    parser.add_argument("--size", type=positive, default=64, help="of the data file, in MiB")
    arguments = parser.parse_args()
    if arguments.guest and arguments.in_guest is None:
        return rerun_in_guest()
    report = Report(arguments)
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        (data := scratch / "data").mkdir()
        pattern_write(data / DATA, arguments.size * MIB)
        prefix = stack.enter_context(container.cgroup_prefix())
        bench = Bench(scratch, debian.unpack(scratch / "image"), data, prefix)
        unions: list[Union] = [stack.enter_context(kind()) for kind in (Overlayfs, Tenantfs)]
        for union in unions:
            say(f"warming a clone: {union.name}")
            bench.warm(stack, union)
            report.note(union)
        run("sync", "--file-system", scratch)
        for union in in_turns(unions, arguments.rounds):
            bench.measure(union)
        publish(report, bench)
    return 0


if __name__ == "__main__":
    run_main(main)
