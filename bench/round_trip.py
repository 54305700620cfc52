#!/usr/bin/python3 -B
# SPDX-License-Identifier: Apache-2.0
"""What a round trip to the daemon costs over /dev/fuse, and with the option io_uring.

The layers are local and the fast path is off, so the transport is most of what is timed.
"""

import contextlib
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from rig import uring
from rig.driver import Report, in_turns, parser_new, rerun_in_guest
from rig.process import RunError, positive, run, run_main, scratch_directory
from rig.report import Samples, table
from rig.touch import Workload
from rig.unions import Tenantfs

QUANTITIES = {"statfs_us": "µs per statfs", "file_us": "µs per first touch"}


@dataclass
class Contender:
    name: str
    has_ring: bool
    samples: Samples = field(default_factory=Samples)


def time_statfs(root: Path, calls: int) -> float:
    """The kernel caches no answer to it, so each call is one request."""
    fd = os.open(root, os.O_PATH)
    try:
        started = time.monotonic()
        for _ in range(calls):
            os.fstatvfs(fd)
        return (time.monotonic() - started) * 1e6 / calls
    finally:
        os.close(fd)


def measure(contender: Contender, report: Report, workload: Workload, scratch: Path) -> None:
    options = ["bpf=off", "share=none", *(["io_uring"] if contender.has_ring else [])]
    root = scratch / "root"
    with Tenantfs(*options) as tenant, tenant.mounted(str(scratch / "image"), None, root):
        report.note(tenant)
        [mount] = tenant.status()["mounts"]
        if mount["no_io_uring"]:
            raise RunError(f"io_uring is off: {mount['no_io_uring']}; see --set-parameter")
        contender.samples["statfs_us"].append(time_statfs(root, report.arguments.calls))
        contender.samples["file_us"].append(workload.walk(root).us_per_file)


def publish(report: Report, contenders: list[Contender]) -> None:
    heading = ["Transport"]
    rows = [[each.name] for each in contenders]
    for quantity, title in QUANTITIES.items():
        heading += [title, "time / without"]
        for row, each in zip(rows, contenders, strict=True):
            share = each.samples.median(quantity) / contenders[0].samples.median(quantity)
            row += [each.samples.text(quantity, digits=1), f"{share:.2f}"]
    calls, files = report.arguments.calls, report.arguments.files
    report.fast_path_off = "the mounts have bpf=off"
    report.show(f"Round trips: {calls:,} calls, {files:,} files of 4 KiB", table(heading, rows))
    results = {each.name: each.samples.summaries() for each in contenders}
    report.save(results, calls=calls, files=files)


def main() -> int:
    parser = parser_new(__doc__, rounds=5)
    parser.add_argument("--calls", type=positive, default=20000)
    parser.add_argument("--files", type=positive, default=5000)
    parser.add_argument(
        "--set-parameter", action="store_true", help="turn fuse.enable_uring on for the run"
    )
    arguments = parser.parse_args()
    if arguments.guest and arguments.in_guest is None:
        return rerun_in_guest()
    if not uring.PARAMETER.exists():
        raise RunError("this kernel's FUSE has no io_uring")

    workload, report = Workload(arguments.files, miss_each=False), Report(arguments)
    contenders = [Contender("/dev/fuse", False), Contender("io_uring", True)]
    with contextlib.ExitStack() as stack:
        if arguments.set_parameter:
            stack.enter_context(uring.parameter(True))
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        workload.write_image(scratch / "image")
        (scratch / "root").mkdir()
        run("sync", "--file-system", scratch)
        for contender in in_turns(contenders, arguments.rounds):
            measure(contender, report, workload, scratch)
    publish(report, contenders)
    return 0


if __name__ == "__main__":
    run_main(main)
