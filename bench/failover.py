#!/usr/bin/python3 -B
# SPDX-License-Identifier: Apache-2.0
"""Failover: what a mixed workload on CephFS notices when its daemon is killed at random moments.

It fails on any error or lost byte. docs/internals/development.md has the method.
"""

import contextlib
import random
from collections import Counter
from pathlib import Path

from rig import ceph, kills, mixed
from rig.driver import Report, cluster_require, parser_new, rerun_in_guest
from rig.process import positive, run_main, say, scratch_directory
from rig.report import Summary, table
from rig.unions import Tenantfs

PROGRESS_OUTAGES = 10
KINDS = {1: "one kill", 2: "a second kill, at a random moment of the recovery"}


def publish(
    report: Report,
    workload: mixed.Workload,
    outages: list[kills.Outage],
    lost: dict[str, Counter[str]],
) -> None:
    errors = Counter(error.split(",")[0] for error in workload.errors)
    programs = [
        [name, f"{steps:,}", str(errors[name]), *(f"{each[name]:,}" for each in lost.values())]
        for name, steps in workload.steps().items()
    ]
    groups = {kind: [x for x in outages if x.kills == n] for n, kind in KINDS.items()}
    groups = {kind: each for kind, each in groups.items() if each}
    pauses = {kind: Summary.of([x.pause for x in each]) for kind, each in groups.items()}
    steps = {kind: Summary.of([x.step for x in each]) for kind, each in groups.items()}
    rows = [
        [kind, str(len(each))]
        + [f"{x:.2f}" for of in (pauses, steps) for x in (of[kind].median, of[kind].most)]
        for kind, each in groups.items()
    ]
    heads = [f"{which} {what}, s" for what in ("pause", "step") for which in ("median", "longest")]
    count = report.arguments.kills
    report.show(
        f"Failover: {count} kills under a mixed workload on CephFS",
        table(["Program", "steps", "errors", *(f"bytes lost, {when}" for when in lost)], programs),
        table(["Outage", "count", *heads], rows),
        figures=f"a step is the slowest of any program in an outage; seed {report.arguments.seed}",
    )
    totals = {when: each.total() for when, each in lost.items()}
    results = {"steps": workload.steps(), "errors": workload.errors, "lost": totals}
    report.save(
        {**results, "pauses": pauses, "slowest_steps": steps},
        kills=count,
        seed=report.arguments.seed,
    )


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
    parser.add_argument("--kills", type=positive, default=100)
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
