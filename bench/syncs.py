#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Programs that sync: SQLite, varmail, pgbench and a first write, against plain ceph-fuse.

It starts a cluster of its own, with a network delay. docs/internals/benchmarks.md has the method.
"""

import argparse
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rig import ceph, delay, stacks
from rig.driver import Report, in_turns, parser_new
from rig.pattern import KIB, MIB, pattern_bytes, pattern_write
from rig.process import RunError, positive, run, run_main, say, scratch_directory
from rig.report import OURS, Kind, Table
from rig.stacks import Host, Image, cold_host
from workloads.base import TIME, FileSet
from workloads.changes import commits_ms
from workloads.postgres import Postgres

SQLITE, VARMAIL, PGBENCH = "SQLite commit", "varmail step", "pgbench transaction"
# The sizes of the image's files: one that is copied up whole, and one that is not.
FIRST_WRITES = {"first write to 4 KiB": 4 * KIB, "first write to 1 MiB": MIB}
SPEED_TARGETS = {SQLITE: 3, VARMAIL: 3, PGBENCH: 2} | dict.fromkeys(FIRST_WRITES, 1)
PAGE = b"new " * KIB


def image_files(root: Path, rtt: int, size: int, count: int) -> list[Path]:
    return [root / f"{rtt}-{size}" / str(number) for number in range(count)]


def row_of(rtt: int, name: str) -> str:
    return f"{delay.name_of(rtt)}: {name}, {TIME}"


@dataclass
class Clone:
    """Each workload starts with no backlog, and gives `note` the time of one of its operations."""

    host: Host
    root: Path
    arguments: argparse.Namespace
    note: Callable[[int, str, float], None]

    def sqlite(self, rtt: int) -> None:
        commits = self.arguments.operations
        self.host.sync(self.root)
        with delay.of(rtt):
            self.note(rtt, SQLITE, commits_ms(self.root / f"{rtt}.db", commits) / commits)

    def varmail(self, rtt: int) -> None:
        steps = self.arguments.operations
        (directory := self.root / f"mail{rtt}").mkdir()
        (mailboxes := FileSet(steps, 4 * KIB, 28 * KIB, steps)).build(directory)
        self.host.sync(self.root)
        with delay.of(rtt):
            figures = mailboxes.run(directory, {"varmail": VARMAIL})
        self.note(rtt, VARMAIL, figures[VARMAIL, TIME] / steps)

    def first_writes(self, rtt: int) -> None:
        for name, size in FIRST_WRITES.items():
            paths = image_files(self.root, rtt, size, self.arguments.files)
            self.host.sync(self.root)
            with delay.of(rtt):
                start = time.perf_counter()
                for path in paths:
                    with path.open("r+b", buffering=0) as stream:
                        stream.write(PAGE)
                        os.fsync(stream.fileno())
                self.note(rtt, name, (time.perf_counter() - start) * 1000 / len(paths))
            for path in paths:
                if path.read_bytes() != PAGE + pattern_bytes(len(PAGE), size - len(PAGE)):
                    raise RunError(f"{path} has the wrong bytes")

    def pgbench(self, postgres: Postgres) -> None:
        run("cp", "-a", postgres.template, data := self.root / "postgres")
        total = 0
        with postgres.serving(data):
            for rtt in self.arguments.rtt:
                self.host.sync(self.root)
                with delay.of(rtt):
                    transactions, each = postgres.bench(self.arguments.seconds)
                self.note(rtt, PGBENCH, each)
                total += transactions
        # A new server has to read what the last one wrote.
        with postgres.serving(data):
            postgres.check(total)


def measure(host: Host, name: str, postgres: Postgres, report: Report, figures: Table) -> None:
    def note(rtt: int, workload: str, milliseconds: float) -> None:
        figures.add(row_of(rtt, workload), name, milliseconds)

    with host.clones[0] as root:
        if host.union:
            report.note(host.union)
        for directory in host.scratch, root.parent:
            directory.chmod(0o711)
        clone = Clone(host, root, report.arguments, note)
        for workload in clone.sqlite, clone.varmail, clone.first_writes:
            for rtt in report.arguments.rtt:
                workload(rtt)
        clone.pgbench(postgres)


def main() -> int:
    parser = parser_new(__doc__, rounds=3)
    delay.options_add(parser)
    parser.add_argument("--operations", type=positive, default=500, help="of SQLite and varmail")
    parser.add_argument("--files", type=positive, default=50, help="that get a first write")
    parser.add_argument("--seconds", type=positive, default=15, help="of pgbench")
    arguments = parser.parse_args()
    if arguments.guest:
        say("skipped: this one runs on the host only")
        return 0
    delay.cluster_enter(arguments)

    report, figures = Report(arguments), Table("Programs that sync", Kind.COMPARISON)
    with scratch_directory(arguments.dir) as scratch:
        scratch.chmod(0o711)
        postgres, directory = Postgres(scratch), scratch / "image"
        report.result.versions["PostgreSQL"] = postgres.version()
        for rtt in arguments.rtt:
            for size in FIRST_WRITES.values():
                for path in image_files(directory, rtt, size, arguments.files):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    pattern_write(path, size)
        image = Image(directory, ceph.layer_new(directory))
        for stack in in_turns([stacks.STAGED, stacks.CEPH_FUSE], arguments.rounds):
            with cold_host(stack, image, 1, True, scratch, tidy=False) as host:
                measure(host, stack.name, postgres, report, figures)
    for name, bound in SPEED_TARGETS.items():
        for rtt in arguments.rtt:
            speed = figures.ratio(row_of(rtt, name), stacks.CEPH_FUSE.name, OURS)
            text = f"{delay.name_of(rtt)}: {name}: speed / ceph-fuse's"
            report.target_at_least(bound, text, speed)
    report.publish(
        f"{arguments.operations} commits and steps, {arguments.files} first writes,"
        f" {arguments.seconds} s of pgbench; {delay.conditions_of(arguments.rtt)}",
        figures,
    )
    return 0


if __name__ == "__main__":
    run_main(main)
