#!/usr/bin/python3 -B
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
# In KiB. The first is the default of outbox_size.
DEFAULT_RING, CEPH_RING, QUICK_RING = 8192, 512, 256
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


def counted_series(place: str, works: list[Work]) -> Series:
    stacks = [Stack(place, OURS, Tenantfs), Stack(place, NO_POSTING, tenantfs_with(0))]
    return Series(place, stacks, works, rounds=1)


def timed_series(place: str, ring: int, arguments: argparse.Namespace) -> Series:
    stacks = [
        Stack(place, OURS, tenantfs_with(ring)),
        Stack(place, NO_POSTING, tenantfs_with(0)),
        Stack(LOCAL, PEER, Overlayfs),
    ]
    works = posted.loads(ring * KIB, busy=False)
    # The count would include the instructions of what spins.
    if not arguments.instructions:
        works += posted.loads(ring * KIB, busy=True)
    return Series(place, stacks, works, arguments.rounds if place == LOCAL else 1)


def plan_of(arguments: argparse.Namespace, programs: Programs) -> list[Series]:
    rings = {LOCAL: arguments.ring}
    # A guest's clock also advances while it waits for the cluster.
    if has_cluster() and not arguments.instructions:
        rings[CEPH] = arguments.ceph_ring
    counted = posted.of_defuse(arguments.scale) + programs.works()
    plan = []
    for place, ring in rings.items():
        plan += [counted_series(place, counted), timed_series(place, ring, arguments)]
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
    remaining: Table = field(default_factory=lambda: Table("Round trips that remain"))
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
        if column != OURS or row in self.remaining.rows:
            return
        for operation, count in sample.round_trips.most_common():
            self.remaining.add(row, operation, count)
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


def conditions_of(arguments: argparse.Namespace, plan: list[Series]) -> str:
    rings = {LOCAL: arguments.ring, CEPH: arguments.ceph_ring}
    parts = [f"DEFUSE's workloads at {arguments.scale:g} of their size"]
    if arguments.entries:
        parts.append(f"{arguments.entries:,} entries of Python's library")
    for place in dict.fromkeys(series.place for series in plan):
        burst, sustained = (
            posted.small_files(rings[place] * KIB * each).count
            for each in (posted.BURST_RINGS, posted.SUSTAINED_RINGS)
        )
        parts.append(
            f"{place}: times with a ring of {rings[place]:,} KiB, so {burst:,} files in a burst"
            f" and {sustained:,} sustained"
        )
    return "; ".join(parts)


def ring_size(text: str) -> int:
    """The daemon would round any other down to a power of two."""
    if int(text) < 64 or int(text).bit_count() != 1:
        raise ValueError(text)
    return int(text)


def arguments_parse() -> argparse.Namespace:
    parser = parser_new(__doc__, rounds=3)
    for option, default, place in ("--ring", DEFAULT_RING, LOCAL), ("--ceph-ring", CEPH_RING, CEPH):
        parser.add_argument(
            option,
            type=ring_size,
            default=default,
            metavar="KiB",
            help=f"outbox_size for the timed rows of {place}, whose sizes follow from it",
        )
    parser.add_argument("--scale", type=fraction, default=1, help="of DEFUSE's numbers of files")
    parser.add_argument("--entries", type=positive, help="the most that tar and git unpack")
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
    counts = figures.per_file, figures.programs, figures.remaining
    report.publish(conditions_of(arguments, plan), *counts, figures.times, figures.costs)
    return 0


if __name__ == "__main__":
    run_main(main)
