#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""The backlog: a writer of ten times its limit, and files that live for a moment.

It starts a cluster of its own, with a network delay. docs/internals/benchmarks.md has the method.
"""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from rig import ceph, cluster, delay, memory, stacks, trees
from rig.driver import Report, in_turns, parser_new
from rig.pattern import KIB, MIB, PATTERN
from rig.process import RunError, positive, run_main, say, scratch_directory
from rig.report import Table
from rig.stacks import Host, Image, cold_host
from rig.unions import Tenantfs

FILE_SIZE, FILES_PER_DIRECTORY = 32 * KIB, 100
OVERLOAD = 10
# The applier is timed on a backlog of this many limits, under a limit that is far away.
BURST, ROOMY = 2, 16
# A fleeting file is deleted once this many more have been written.
LIFETIME = 10
FILES_PER_LOOK = 1000

APPLIER, SETTLED = "The applier alone, files/s", "The writer once settled, files/s"
IDLE, EARLY, LATE = (
    f"Memory {x}, MiB" for x in ("at first", "peak, first half", "peak, second half")
)
PAUSE, BACKLOG = "Longest pause, s", "Largest backlog, MiB"
UNSHIPPED = "Oldest change that only the host has, s"
KEPT, FLEETING = "MDS requests per file that stays", "MDS requests per fleeting file"


def name_of(number: int) -> str:
    return f"{number // FILES_PER_DIRECTORY}/{number}"


def bytes_of(number: int) -> bytes:
    return number.to_bytes(8) + PATTERN[8:FILE_SIZE]


@dataclass
class Writing:
    files_per_second: float = 0
    longest_seconds: float = 0
    largest_backlog: int = 0
    oldest_unshipped_ms: int = 0


def files_write(tenant: Tenantfs, top: Path, numbers: range) -> Writing:
    seen, start = Writing(), time.perf_counter()
    for number in numbers:
        path, began = top / name_of(number), time.perf_counter()
        if not number % FILES_PER_DIRECTORY:
            path.parent.mkdir(parents=True)
        path.write_bytes(bytes_of(number))
        seen.longest_seconds = max(seen.longest_seconds, time.perf_counter() - began)
        if not (number + 1) % FILES_PER_LOOK:
            backlog = tenant.status()["backlog"]
            seen.largest_backlog = max(seen.largest_backlog, backlog["bytes"])
            seen.oldest_unshipped_ms = max(seen.oldest_unshipped_ms, backlog["unshipped_age_ms"])
    seen.files_per_second = len(numbers) / (time.perf_counter() - start)
    return seen


def files_check(top: Path, count: int) -> None:
    found = {str(each) for each in trees.names_in(top) if len(each.parts) > 1}
    if found != set(map(name_of, range(count))):
        raise RunError(f"{top} has {len(found)} files, and not the {count} that were written")
    for number in range(0, count, FILES_PER_DIRECTORY - 1):
        if (top / name_of(number)).read_bytes() != bytes_of(number):
            raise RunError(f"{top / name_of(number)} has the wrong bytes")


def mds_requests() -> int:
    if (count := cluster.mds_requests()) is None:
        raise RunError("the MDS has no admin socket")
    return count


@dataclass
class Sample:
    """Each method takes a clone of a new tenant, whose memory nothing else has grown."""

    rtt: int
    limit: int
    fleeting_files: int
    figures: Table

    def add(self, row: str, value: float) -> None:
        self.figures.add(row, delay.name_of(self.rtt), value)

    def burst(self, host: Host, root: Path) -> int:
        count = BURST * self.limit // FILE_SIZE
        host.tenant.set(backlog_size=ROOMY * self.limit)
        before = mds_requests()
        files_write(host.tenant, root, range(count))
        start = time.perf_counter()
        host.sync(root)
        self.add(APPLIER, count / (time.perf_counter() - start))
        self.add(KEPT, (mds_requests() - before) / count)
        return count

    def overload(self, host: Host, root: Path) -> int:
        count, daemon = OVERLOAD * self.limit // FILE_SIZE, host.tenant.process()
        host.tenant.set(backlog_size=self.limit)
        with memory.peaks_of(daemon) as idle:
            pass
        with memory.peaks_of(daemon) as early:
            first = files_write(host.tenant, root, range(count // 2))
        with memory.peaks_of(daemon) as late:
            second = files_write(host.tenant, root, range(count // 2, count))
        self.add(SETTLED, second.files_per_second)
        self.add(BACKLOG, max(first.largest_backlog, second.largest_backlog) / MIB)
        self.add(UNSHIPPED, max(first.oldest_unshipped_ms, second.oldest_unshipped_ms) / 1000)
        for row, peaks in (IDLE, idle), (EARLY, early), (LATE, late):
            self.add(row, peaks[memory.HELD] / MIB)
        self.add(PAUSE, max(first.longest_seconds, second.longest_seconds))
        return count

    def fleeting(self, host: Host, root: Path) -> int:
        before = mds_requests()
        for number in range(self.fleeting_files + LIFETIME):
            if number < self.fleeting_files:
                (root / str(number)).write_bytes(bytes_of(number)[: 4 * KIB])
            if (oldest := number - LIFETIME) >= 0:
                if (root / str(oldest)).read_bytes() != bytes_of(oldest)[: 4 * KIB]:
                    raise RunError(f"{root / str(oldest)} has the wrong bytes")
                (root / str(oldest)).unlink()
        host.sync(root)
        self.add(FLEETING, (mds_requests() - before) / self.fleeting_files)
        return 0

    def measure(self, image: Image, report: Report, scratch: Path) -> None:
        for phase in self.burst, self.overload, self.fleeting:
            say(f"{phase.__name__}, {delay.name_of(self.rtt)}")
            with cold_host(stacks.STAGED, image, 1, True, scratch, tidy=False) as host:
                with host.clones[0] as root:
                    report.note(host.tenant)
                    host.sync(root)
                    with delay.of(self.rtt):
                        kept = phase(host, root)
                with host.upper_layer() as upper:
                    files_check(upper, kept)
                    if not kept and (left := os.listdir(upper)):
                        raise RunError(f"the upper layer still has {left}")


def targets_set(report: Report, figures: Table, column: str) -> None:
    def ratio(row: str, other: str) -> float:
        return figures.median(row, column) / figures.median(other, column)

    speed, growth = ratio(SETTLED, APPLIER), ratio(LATE, EARLY)
    report.target_at_least(0.8, f"{column}: settled speed / the applier's", speed)
    fullness = max(figures.rows[BACKLOG][column]) / report.arguments.limit
    report.target_at_most(1, f"{column}: largest backlog / the limit", fullness)
    report.target_at_most(1.25, f"{column}: peak memory, second half / first half", growth)
    report.target_at_most(1, f"{column}: longest pause, s", max(figures.rows[PAUSE][column]))
    age = max(figures.rows[UNSHIPPED][column])
    report.target_at_most(2, f"{column}: oldest change that only the host has, s", age)
    requests = figures.median(FLEETING, column)
    report.target_at_most(0.01, f"{column}: MDS requests / fleeting files", requests)


def main() -> int:
    parser = parser_new(__doc__, rounds=3)
    delay.options_add(parser)
    parser.add_argument("--limit", type=positive, default=64, metavar="MIB", help="backlog_size")
    parser.add_argument("--fleeting", type=positive, default=20000, metavar="N", help="files")
    arguments = parser.parse_args()
    if arguments.guest:
        say("skipped: this one runs on the host only")
        return 0
    limit = arguments.limit * MIB
    # The cluster keeps every sample's files, and needs room for the log besides.
    kept = (BURST + OVERLOAD) * limit * len(arguments.rtt) * arguments.rounds
    os.environ["TENANTFS_CEPH_BYTES"] = str(2 * kept + 8192 * MIB)
    delay.cluster_enter(arguments)

    report, figures = Report(arguments), Table("")
    with scratch_directory(arguments.dir) as scratch:
        (directory := scratch / "image").mkdir()
        image = Image(directory, ceph.layer_new(directory))
        for rtt in in_turns(arguments.rtt, arguments.rounds):
            Sample(rtt, limit, arguments.fleeting, figures).measure(image, report, scratch)
    for rtt in arguments.rtt:
        targets_set(report, figures, delay.name_of(rtt))
    report.publish(
        f"a limit of {arguments.limit} MiB, {OVERLOAD * limit // FILE_SIZE:,} files"
        f" of {FILE_SIZE // KIB} KiB, {arguments.fleeting:,} fleeting files;"
        f" {delay.conditions_of(arguments.rtt)}",
        figures,
    )
    return 0


if __name__ == "__main__":
    run_main(main)
