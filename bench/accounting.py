#!/usr/bin/python3 -B
# SPDX-License-Identifier: Apache-2.0
"""Accounting: what counting every request adds to the time of a first touch.

docs/internals/benchmarks.md has the method.
"""

import contextlib
from pathlib import Path

from rig.driver import Report, parser_new, rerun_in_guest
from rig.process import RunError, positive, run, run_main, say, scratch_directory
from rig.report import Samples, Summary, table
from rig.touch import Workload
from rig.unions import Tenantfs

STATES = "on", "off"
PROGRESS_ROUNDS = 10


def measure(
    samples: Samples, tenant: Tenantfs, workload: Workload, image: Path, scratch: Path
) -> None:
    """Always in this order, so that every walk follows a change of the setting."""
    for state in STATES:
        tenant.set(accounting=state)
        with tenant.clone(str(image), scratch) as root:
            samples[state].append(workload.walk(root).us_per_file)
    samples["on / off"].append(samples["on"][-1] / samples["off"][-1])


def publish(report: Report, samples: Samples, files: int) -> None:
    ratios = Summary.of(samples["on / off"])
    interval = ratios.interval()
    heading = ["", *(f"{state}, µs per file" for state in STATES), "time on / off", "95% interval"]
    row = ["tenantfs, local", *(samples.text(state, 1) for state in STATES), ratios.text(3)]
    row.append("{:.3f}-{:.3f}".format(*interval) if interval else "too few rounds")
    report.show(f"Accounting: first touch of {files:,} files of 4 KiB", table(heading, [row]))
    report.save({**samples.summaries(), "interval": interval}, files=files)


def main() -> int:
    parser = parser_new(__doc__, rounds=100)
    parser.add_argument("--files", type=positive, default=2000)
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
