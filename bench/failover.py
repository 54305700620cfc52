#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Failover: what a mixed workload on CephFS notices when its daemon is killed at random moments.

It fails on any error or lost byte. docs/internals/testing.md has the method.
"""

import contextlib
import random
import statistics
from collections import Counter
from pathlib import Path

from rig import ceph, kills, mixed
from rig.driver import Report, cluster_require, parser_new, rerun_in_guest
from rig.process import positive, run_main, say, scratch_directory
from rig.report import Kind, Table
from rig.unions import Tenantfs

PROGRESS_OUTAGES = 10
# Half of what it took a successor that loaded the BPF program anew, on an emulated machine.
GUEST_PAUSE_SECONDS = 0.45
KINDS = {1: "One kill", 2: "A second kill during the recovery"}


def publish(
    report: Report,
    workload: mixed.Workload,
    outages: list[kills.Outage],
    lost: dict[str, Counter[str]],
) -> None:
    errors = Counter(error.split(",")[0] for error in workload.errors)
    programs, pauses = Table("Program", Kind.DETAIL), Table("Outage")
    for name, steps in workload.steps().items():
        programs.rows[name] = {"Steps": [steps], "Errors": [errors[name]]}
        for when, each in lost.items():
            programs.add(name, f"Bytes lost, {when}", each[name])
    for count, kind in KINDS.items():
        if group := [each for each in outages if each.kills == count]:
            pauses.rows[kind] = {
                "Count": [len(group)],
                "Pause, s": [each.pause for each in group],
                "Slowest step of a program, s": [each.step for each in group],
            }
    report.target_at_most(0, "Errors", len(workload.errors))
    report.target_at_most(0, "Bytes lost", sum(each.total() for each in lost.values()))
    report.target_at_most(5, "Longest pause, s", max(each.pause for each in outages))
    arguments = report.arguments
    if arguments.in_guest:
        median = statistics.median(each.pause for each in outages if each.kills == 1)
        report.target_at_most(GUEST_PAUSE_SECONDS, "Median pause of one kill, s", median)
    report.publish(f"{arguments.kills} kills, seed {arguments.seed}", pauses, programs)


def measure(report: Report, home: str, root: Path) -> int:
    arguments, outages = report.arguments, []
    with Tenantfs() as tenant, tenant.mounted(f"{home}/image", home, root):
        report.note(tenant)
        with mixed.Workload(root) as workload:
            rng = random.Random(arguments.seed)
            for outage in kills.at_random(workload, tenant.status, arguments.kills, rng):
                outages.append(outage)
                if len(outages) % PROGRESS_OUTAGES == 0:
                    say(f"{sum(each.kills for each in outages)} of {arguments.kills} kills")
        for error in workload.errors:
            say(error)
        lost = {"live": workload.lost(root)}
    # Another tenant has no journal and no cache, so it shows what CephFS holds.
    with Tenantfs() as tenant, tenant.mounted(f"{home}/image", home, root):
        lost["fresh mount"] = workload.lost(root)
    publish(report, workload, outages, lost)
    return 1 if workload.errors or any(each.total() for each in lost.values()) else 0


def main() -> int:
    parser = parser_new(__doc__, rounds=None)
    parser.add_argument("--kills", type=positive, default=100, help="of the daemon")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    arguments = parser.parse_args()
    cluster_require()
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        if arguments.in_guest:
            [home] = arguments.in_guest
        else:
            mixed.write_image(scratch / "home/image")
            for name in "upper", "work":
                (scratch / "home" / name).mkdir()
            home = stack.enter_context(ceph.layer_copy(scratch / "home"))
            if arguments.guest:
                return rerun_in_guest(home)
        (scratch / "root").mkdir()
        return measure(Report(arguments), home, scratch / "root")


if __name__ == "__main__":
    run_main(main)
