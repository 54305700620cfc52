#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""What a round trip to the daemon costs over /dev/fuse, and with the option io_uring.

The layers are local and the fast path is off, so the transport is most of what is timed.
docs/internals/benchmarks.md has the method.
"""

import contextlib
import itertools
import os
import time
from pathlib import Path

from rig import timed, uring
from rig.driver import Report, in_turns, parser_new, rerun_in_guest
from rig.process import RunError, positive, run, run_main, scratch_directory
from rig.report import Table
from rig.touch import Workload
from rig.unions import Tenantfs

DEVICE, RING = "/dev/fuse", "io_uring"
IDLE, BUSY = "Idle", "All CPUs busy"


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


def measure(
    figures: Table, load: str, transport: str, calls: int, workload: Workload, scratch: Path
) -> None:
    options = ["bpf=off", "share=none", *([RING] if transport == RING else [])]
    root = scratch / "root"
    with Tenantfs(*options) as tenant, tenant.mounted(str(scratch / "image"), None, root):
        [mount] = tenant.status()["mounts"]
        if mount["no_io_uring"]:
            raise RunError(f"io_uring is off: {mount['no_io_uring']}; see --set-parameter")
        with timed.cpus_busy() if load == BUSY else contextlib.nullcontext():
            figures.add(f"{load}: statfs, µs", transport, time_statfs(root, calls))
            figures.add(f"{load}: first touch, µs", transport, workload.walk(root).us_per_file)


def main() -> int:
    parser = parser_new(__doc__, rounds=5)
    parser.add_argument("--calls", type=positive, default=20000, help="of fstatfs")
    parser.add_argument("--files", type=positive, default=5000, help="in the image")
    parser.add_argument(
        "--set-parameter", action="store_true", help="turn fuse.enable_uring on for the run"
    )
    arguments = parser.parse_args()
    if arguments.guest and arguments.in_guest is None:
        return rerun_in_guest()
    if not uring.PARAMETER.exists():
        raise RunError("this kernel's FUSE has no io_uring")

    workload, report = Workload(arguments.files, miss_each=False), Report(arguments)
    figures, cases = Table(""), list(itertools.product([IDLE, BUSY], [DEVICE, RING]))
    with contextlib.ExitStack() as stack:
        if arguments.set_parameter:
            stack.enter_context(uring.parameter(True))
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        workload.write_image(scratch / "image")
        (scratch / "root").mkdir()
        run("sync", "--file-system", scratch)
        for load, transport in in_turns(cases, arguments.rounds):
            measure(figures, load, transport, arguments.calls, workload, scratch)
    for row in figures.rows:
        figures.add(row, f"{RING} / {DEVICE}", figures.ratio(row, RING, DEVICE))
    report.result.fast_path_off = "the mounts have bpf=off"
    report.publish(f"{arguments.calls:,} calls, {arguments.files:,} files of 4 KiB", figures)
    return 0


if __name__ == "__main__":
    run_main(main)
