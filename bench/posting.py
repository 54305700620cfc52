#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Posting: the round trips and the time that changes take with an outbox, and without one.

It runs in the guest, and with a cluster also on an upper layer in CephFS.
docs/internals/benchmarks.md has the method.
"""

import argparse
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from rig import ceph
from rig.driver import Report, has_cluster, in_turns, parser_new, rerun_in_guest
from rig.pattern import KIB
from rig.process import RunError, positive, run_main, say, scratch_directory
from rig.report import OURS, Kind, Table
from rig.stacks import CEPH, LOCAL, Image, Stack, cold_host
from rig.unions import Overlayfs, Tenantfs
from workloads import posted
from workloads.base import TIME, among_add, chosen_among, fraction
from workloads.posted import BUSY, CALLER, SUSTAINED, SYNCED, Meter, Programs, Sample, Work

NO_POSTING, PEER = f"{OURS}, no posting", Overlayfs.name
CONFIG_DIR = "TENANTFS_CONFIG_DIR"
# In KiB. Ten times the default outbox_size would take minutes under emulation.
LOCAL_RING, CEPH_RING, QUICK_RING = 1024, 512, 256
# These take long in CephFS, and make the same round trips there.
ONLY_LOCAL = re.compile("mixed size|chmod|pip install")
QUICK_SCALE, QUICK_ENTRIES = 0.05, 100


def tenantfs_with(ring: int) -> type[Tenantfs]:
    class WithRing(Tenantfs):
        def __init__(self) -> None:
            super().__init__()
            config = Path(os.environ[CONFIG_DIR], f"{self.tenant}.conf")
            config.write_text(f"outbox_size = {ring * KIB}\n")

    return WithRing


@dataclass
class Series:
    """Workloads that each of some filesystems runs in every round."""

    place: str
    stacks: list[Stack]
    works: list[Work]
    rounds: int


def series_of(
    place: str, ring: int, arguments: argparse.Namespace, programs: Programs
) -> list[Series]:
    """Counts hardly vary, so they get one round."""
    default, with_ring = Stack(place, OURS, Tenantfs), Stack(place, OURS, tenantfs_with(ring))
    without, peer = Stack(place, NO_POSTING, tenantfs_with(0)), Stack(LOCAL, PEER, Overlayfs)
    counted = posted.of_defuse(arguments.scale) + programs.works()
    if place == CEPH and not arguments.all_in_ceph:
        counted = [work for work in counted if not ONLY_LOCAL.search(work.name)]
    # A count of instructions would include those of what spins.
    busy = [False] if arguments.instructions else [False, True]
    bursts = [posted.bursts(posted.burst_files(arguments.scale), each) for each in busy]
    sustained = [posted.sustained(posted.sustained_files(ring * KIB), each) for each in busy]
    rounds = arguments.rounds if place == LOCAL or arguments.all_in_ceph else 1
    return [
        Series(place, [default, without], counted, 1),
        Series(place, [default, without, peer], bursts, rounds),
        Series(place, [with_ring, without, peer], sustained, rounds),
    ]


def rings_of(arguments: argparse.Namespace) -> dict[str, int]:
    """For each place that is measured."""
    # A guest's clock also advances while it waits for the cluster.
    if has_cluster() and not arguments.instructions:
        return {LOCAL: arguments.ring, CEPH: arguments.ceph_ring}
    return {LOCAL: arguments.ring}


def plan_of(arguments: argparse.Namespace, programs: Programs) -> list[Series]:
    plan = []
    for place, ring in rings_of(arguments).items():
        plan += series_of(place, ring, arguments, programs)
    is_chosen = re.compile(arguments.only, re.IGNORECASE).search
    for series in plan:
        series.works = [x for x in series.works if is_chosen(f"{series.place}: {x.name}")]
        series.stacks = chosen_among(series.stacks, arguments.among)
    if not (plan := [series for series in plan if series.works and series.stacks]):
        raise RunError("--only and --among leave nothing to measure")
    return plan


def samples_of(
    stack: Stack, works: list[Work], image: Image, report: Report, scratch: Path
) -> list[Sample]:
    """From one new tenant, with a fresh clone for each workload."""
    samples = []
    with cold_host(stack, image, len(works), True, scratch, tidy=False) as host:
        assert host.union
        report.note(host.union)
        for work, clone in zip(works, host.clones, strict=True):
            say(f"{stack.place}, {stack.name}: {work.name}")
            with clone as root:
                work.run(meter := Meter(host, root))
            samples += meter.samples
        # Or else the reader would have to recall the daemon's capabilities.
        host.running.close()
        say(f"{stack.place}, {stack.name}: checking the upper layers")
        if stack.place == CEPH:
            cephfs = host.running.enter_context(ceph.kernel_mount(host.scratch / "reader"))
            host.uppers = [ceph.path_below(cephfs, each) for each in host.uppers]
        for work, upper in zip(works, host.uppers, strict=True):
            work.check(Path(upper))
    return samples


@dataclass
class Figures:
    per_file: Table = field(default_factory=lambda: Table("Round trips for each file"))
    programs: Table = field(default_factory=lambda: Table("Round trips of a program"))
    remaining: Table = field(default_factory=lambda: Table("Those that remain with posting"))
    operations: Table = field(default_factory=lambda: Table("Round trips by kind", Kind.DETAIL))
    times: Table = field(default_factory=lambda: Table("Posting", Kind.COMPARISON))
    costs: Table = field(default_factory=lambda: Table("CPU time"))
    # The rows of per_file that have a target.
    changes: list[str] = field(default_factory=list)

    def add(self, place: str, column: str, sample: Sample) -> None:
        row, total = f"{place}: {sample.name}", sample.round_trips.total()
        for quantity, value in sample.milliseconds.items():
            table = self.times if quantity in (CALLER, SYNCED) else self.costs
            table.add(f"{row}, {quantity}, {TIME}", column, value)
        if column == PEER:
            return
        if sample.files:
            self.per_file.add(row, column, total / sample.files)
        else:
            self.programs.add(row, column, total)
        if column != OURS:
            return
        for operation, count in sample.round_trips.most_common():
            if sample.files:
                self.operations.add(row, operation, count)
            else:
                self.remaining.add(operation, row, count)
        if sample.files and sample.is_change and not sample.milliseconds:
            self.changes.append(row)

    def targets_add(self, report: Report) -> None:
        """Each only if its row has both columns, which --among may prevent."""

        def share(bound: float, text: str, table: Table, row: str, other: str) -> None:
            if {OURS, other} <= table.rows[row].keys():
                report.target_at_most(bound, text, table.ratio(row, OURS, other))

        for row in self.changes:
            value = self.per_file.median(row, OURS)
            report.target_at_most(0.02, f"{row}: round trips for each file", value)
        for row in self.programs.rows:
            share(0.1, f"{row}: round trips / no posting", self.programs, row, NO_POSTING)
        for row in self.times.rows:
            task = row.removesuffix(f", {TIME}")
            bound, quantity = (1.5, SYNCED) if SUSTAINED in row else (0.5, CALLER)
            if not task.endswith(quantity):
                continue
            if BUSY in row:
                share(1, f"{task}: time / no posting", self.times, row, NO_POSTING)
            else:
                share(bound, f"{task}: time / overlayfs's", self.times, row, PEER)


def conditions_of(arguments: argparse.Namespace) -> str:
    parts = [f"{posted.burst_files(arguments.scale).count:,} files in a burst"]
    for place, ring in rings_of(arguments).items():
        files = posted.sustained_files(ring * KIB).count
        parts.append(f"{place}: a sustained load of {files:,} files with `outbox_size={ring}K`")
    if arguments.entries:
        parts.append(f"{arguments.entries:,} entries of Python's library")
    return "; ".join(parts)


def ring_size(text: str) -> int:
    """The daemon would round any other down to a power of two."""
    if int(text) < 64 or int(text).bit_count() != 1:
        raise ValueError(text)
    return int(text)


def arguments_parse() -> argparse.Namespace:
    parser = parser_new(__doc__, rounds=3)
    for option, default, place in ("--ring", LOCAL_RING, LOCAL), ("--ceph-ring", CEPH_RING, CEPH):
        parser.add_argument(
            option,
            type=ring_size,
            default=default,
            metavar="KiB",
            help=f"outbox_size for the sustained load of {place}, which is ten times that",
        )
    parser.add_argument("--scale", type=fraction, default=1, help="of DEFUSE's files and a burst's")
    parser.add_argument("--entries", type=positive, help="the most that tar and git unpack")
    parser.add_argument(
        "--all-in-ceph", action="store_true", help="give CephFS every workload and every round"
    )
    parser.add_argument("--quick", action="store_true", help="small sizes, and one round")
    parser.add_argument(
        "--only", default="", metavar="REGEX", help="workloads whose 'PLACE: NAME' has it"
    )
    among_add(parser)
    if parser.parse_args().quick:
        parser.set_defaults(rounds=1, ring=QUICK_RING, ceph_ring=QUICK_RING)
        parser.set_defaults(scale=QUICK_SCALE, entries=QUICK_ENTRIES)
    return parser.parse_args()


def main() -> int:
    arguments = arguments_parse()
    if not arguments.guest:
        say("skipped: this one runs in the guest only")
        return 0
    with scratch_directory(arguments.dir) as scratch:
        programs = Programs(Path(arguments.in_guest[0]) if arguments.in_guest else scratch)
        plan = plan_of(arguments, programs)
        if arguments.in_guest is None:
            if any(work.name in Programs.NAMES for series in plan for work in series.works):
                programs.prepare(arguments.entries)
            return rerun_in_guest(str(scratch))

        os.environ[CONFIG_DIR] = str(scratch)
        report, figures = Report(arguments), Figures()
        (empty := scratch / "image").mkdir()
        in_ceph = any(series.place == CEPH for series in plan)
        image = Image(empty, ceph.layer_new(empty) if in_ceph else "")
        for series in plan:
            for stack in in_turns(series.stacks, series.rounds):
                for sample in samples_of(stack, series.works, image, report, scratch):
                    figures.add(series.place, stack.name, sample)
    figures.targets_add(report)
    counts = figures.per_file, figures.operations, figures.programs, figures.remaining
    report.publish(conditions_of(arguments), *counts, figures.times, figures.costs)
    return 0


if __name__ == "__main__":
    run_main(main)
