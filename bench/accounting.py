#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Accounting: what counting every request adds to the time of a first touch.

docs/internals/benchmarks.md has the method.
"""

import contextlib
import math
from pathlib import Path

from rig.driver import Report, parser_new, rerun_in_guest
from rig.process import RunError, positive, run, run_main, say, scratch_directory
from rig.report import Samples, Table
from rig.touch import Workload
from rig.unions import Tenantfs

STATES = "on", "off"
PROGRESS_ROUNDS = 10
CONFIDENCE = 0.95


def measure(
    samples: Samples, tenant: Tenantfs, workload: Workload, image: Path, scratch: Path
) -> None:
    """Always in this order, so that every walk follows a change of the setting."""
    for state in STATES:
        tenant.set(accounting=state)
        with tenant.clone(str(image), scratch) as root:
            samples[state].append(workload.walk(root).us_per_file)
    samples["on / off"].append(samples["on"][-1] / samples["off"][-1])


def median_interval(samples: list[float]) -> tuple[float, float] | None:
    """Where the true median is, by the sign test. None if there are too few samples."""
    ordered, count = sorted(samples), len(samples)
    found, outcomes = None, 0
    for rank in range(count // 2):
        outcomes += math.comb(count, rank)
        if 2 * outcomes / 2**count > 1 - CONFIDENCE:
            break
        found = ordered[rank], ordered[-1 - rank]
    return found


def publish(report: Report, samples: Samples, files: int) -> None:
    row = {f"{state.capitalize()}, µs per file": samples[state] for state in STATES}
    row["Time on / off"] = [samples.median("on / off")]
    if interval := median_interval(samples["on / off"]):
        low, high = interval
        row |= {f"{CONFIDENCE:.0%} interval from": [low], "to": [high]}
        report.target_at_most(1.05, "Time on / off, at the top of the interval", high)
    report.publish(f"{files:,} files of 4 KiB", Table("", rows={"Local": row}))


def main() -> int:
    parser = parser_new(__doc__, rounds=100)
    parser.add_argument("--files", type=positive, default=2000, help="in the image")
    arguments = parser.parse_args()
    if arguments.guest and arguments.in_guest is None:
        return rerun_in_guest()
    workload = Workload(arguments.files, miss_each=False)
    report, samples = Report(arguments), Samples()
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        workload.write_image(image := scratch / "image")
        tenant = stack.enter_context(Tenantfs())
        say("warming a clone")
        workload.walk(stack.enter_context(tenant.clone(str(image), scratch)))
        report.note(tenant)
        if not (accounting := tenant.status()["features"]["request_accounting"])["enabled"]:
            raise RunError(f"accounting is off: {accounting['reason']}")
        # Discarded, since its "on" is no change.
        measure(Samples(), tenant, workload, image, scratch)
        # Write the image and its access times back now, rather than during some round.
        run("sync", "--file-system", scratch)
        for number in range(arguments.rounds):
            if number % PROGRESS_ROUNDS == 0:
                say(f"round {number + 1} of {arguments.rounds}")
            measure(samples, tenant, workload, image, scratch)
        publish(report, samples, arguments.files)
    return 0


if __name__ == "__main__":
    run_main(main)
