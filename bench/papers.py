#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""The workloads of Danaus, DEFUSE and HP-Mapper, on tenantfs and its peers.

docs/internals/benchmarks.md has the method.
"""

import argparse
import contextlib
import math
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from rig import ceph, stacks
from rig.driver import Report, cluster_require, parser_new, rerun_in_guest
from rig.process import RunError, run, run_main, say, scratch_directory
from rig.report import Kind, Table
from rig.stacks import CEPH, LOCAL, Image
from workloads import danaus, defuse, hp_mapper
from workloads.base import TIME, WAITS, Workload, among_add, fraction, on_warm_image, samples_of

QUICK_SCALE, GUEST_SCALE = 0.01, 0.05


class Images:
    """Each is built at its first use, and stays for the run."""

    def __init__(self, exits: contextlib.ExitStack, scratch: Path) -> None:
        self.exits, self.scratch = exits, scratch
        self.known: dict[Callable[[Path], None] | None, Image] = {}

    def of(self, workload: Workload) -> Image:
        if workload.build not in self.known:
            directory = Path(tempfile.mkdtemp(dir=self.scratch))
            if workload.build:
                workload.build(directory)
            layer = self.exits.enter_context(ceph.image_copy(directory))
            self.known[workload.build] = Image(directory, layer)
        return self.known[workload.build]


def can_run(stack: stacks.Stack, workload: Workload) -> bool:
    """In varmail, fuse-overlayfs 2.0.0 gives EEXIST for a deleted name in the mount's root."""
    return stack != stacks.WITH_PASSTHROUGH or not workload.name.startswith("Varmail")


def time_ratios(figures: Table, pattern: str = "") -> list[dict[str, float]]:
    """tenantfs's time over each peer's, for the rows whose label has the pattern."""
    rows = [row for row in figures.rows if row.endswith(f", {TIME}") and re.search(pattern, row)]
    return [figures.peer_ratios(row) for row in rows]


def targets_add(report: Report, figures: dict[str, Table]) -> None:
    """Each asks something of all its rows, so the result is the number of rows that do it."""

    def count(text: str, verdicts: list[bool]) -> None:
        if verdicts:
            report.target_at_least(len(verdicts), text, sum(verdicts))

    def within(place: str, peer: str, bound: float, pattern: str = "") -> list[bool]:
        ratios = time_ratios(figures[place], pattern) if place in figures else []
        return [each[peer] <= bound for each in ratios if peer in each]

    if report.arguments.guest:
        for place in figures:
            verdicts = within(place, "overlayfs", 1.1, ", warm")
            count(f"{place}: warm rows within 10% of overlayfs", verdicts)
        return
    unions = "fuse-overlayfs", "unionfs-fuse"
    count(
        "CephFS: rows at twice the speed of both unions, or within 20% of libcephfs",
        [
            max(each[union] for union in unions) <= 0.5 or each.get("libcephfs", math.inf) <= 1.2
            for each in (time_ratios(figures[CEPH]) if CEPH in figures else [])
            if all(union in each for union in unions)
        ],
    )
    count("CephFS: rows no slower than ceph-fuse", within(CEPH, "ceph-fuse", 1))
    for peer in "fuse-overlayfs", stacks.WITH_PASSTHROUGH.name:
        count(f"Local: rows no slower than {peer}", within(LOCAL, peer, 1))
    large = within(LOCAL, "overlayfs", 1 / 0.9, "Sequential|one file")
    count("Local: large reads and writes at 90% of the speed of overlayfs", large)


def parse_arguments() -> argparse.Namespace:
    parser = parser_new(__doc__, rounds=3)
    parser.add_argument(
        "--scale",
        type=fraction,
        help=f"of every count and size, if not 1, or {GUEST_SCALE} in the guest",
    )
    parser.add_argument("--quick", action="store_true", help=f"--scale {QUICK_SCALE} --rounds 2")
    parser.add_argument("--only", default="", metavar="REGEX", help="workloads whose name has it")
    among_add(parser)
    if parser.parse_args().quick:
        parser.set_defaults(rounds=2, scale=QUICK_SCALE)
    arguments = parser.parse_args()
    arguments.scale = arguments.scale or (GUEST_SCALE if arguments.guest else 1)
    return arguments


def main() -> int:
    arguments = parse_arguments()
    cluster_require()
    if arguments.guest and arguments.in_guest is None:
        return rerun_in_guest()
    report, scale = Report(arguments), arguments.scale
    contenders = stacks.IN_GUEST if arguments.guest else [*stacks.ON_HOST, stacks.WITH_PASSTHROUGH]
    figures: dict[str, Table] = {}
    waits: dict[str, Table] = {}
    with contextlib.ExitStack() as exits:
        scratch = exits.enter_context(scratch_directory(arguments.dir))
        images = Images(exits, scratch)
        every = danaus.workloads(scale) + defuse.workloads(scale, scratch)
        every += hp_mapper.workloads(scale)
        if arguments.guest:
            every += [on_warm_image(each) for each in every if each.only_reads]
        chosen = [each for each in every if re.search(arguments.only, each.name, re.IGNORECASE)]
        if not chosen:
            raise RunError(f"no workload's name has '{arguments.only}'")
        for workload in chosen:
            say(f"{workload.paper}: {workload.name}")
            able = [each for each in contenders if can_run(each, workload)]
            found = samples_of(workload, images.of(workload), able, report, scratch)
            for (stack, row, unit), samples in found.items():
                place = stack.place
                if unit == WAITS:
                    waits.setdefault(place, Table(f"{place}: waits", Kind.DETAIL))
                    waits[place].add(row, stack.name, *samples)
                else:
                    figures.setdefault(place, Table(f"Papers, {place}", Kind.COMPARISON))
                    figures[place].add(f"{row}, {unit}", stack.name, *samples)
    rocksdb = run("dpkg-query", "-Wf${Version}", "rocksdb-tools").decode()
    report.result.versions["RocksDB"] = rocksdb
    targets_add(report, figures)
    report.publish(f"at {scale:g} of their size", *figures.values(), *waits.values())
    return 0


if __name__ == "__main__":
    run_main(main)
