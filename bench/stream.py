#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""A streaming write to an upper layer in CephFS, against a program that calls libcephfs.

It starts a cluster of its own, with a network delay. docs/internals/benchmarks.md has the method.
"""

import os
import time

from rig import ceph, delay, stacks
from rig.driver import Report, in_turns, parser_new
from rig.pattern import GIB, MIB
from rig.process import RunError, positive, run_main, say, scratch_directory
from rig.report import OURS, Table
from rig.stacks import Host, Image, cold_host
from workloads.base import TIME, FileSet

WRITE = {"write-synced": ""}
WITH_SYNC, SENT = f"{OURS}, with sync", "Bytes sent / written"
PURGE_SECONDS = 120
# What may be left in the pool when the next sample starts.
PURGED_BYTES = 64 * MIB


def measure(host: Host, size: int, rtt: int, report: Report, figures: Table) -> None:
    stream, row = FileSet(1, size, size), delay.name_of(rtt)

    def add(column: str, milliseconds: float) -> None:
        figures.add(row, column, size / MIB * 1000 / milliseconds)

    if not host.clones:
        with delay.of(rtt):
            add(stacks.LIBCEPHFS.name, stream.run(host.layer, WRITE)["", TIME])
        return
    with host.clones[0] as root:
        report.note(host.tenant)
        before = host.tenant.counters()
        with delay.of(rtt):
            add(OURS, writing := stream.run(root, WRITE)["", TIME])
            start = time.perf_counter()
            host.sync(root)
            add(WITH_SYNC, writing + (time.perf_counter() - start) * 1000)
        figures.add(row, SENT, (host.tenant.counters() - before)["net_tx_bytes"] / size)
    stream.run(host.uppers[0], {"read": ""})


def purge_wait() -> None:
    """Freeing a stream must not disturb the next one, which also needs the room."""
    deadline = time.monotonic() + PURGE_SECONDS
    while ceph.stored_bytes() > PURGED_BYTES:
        if time.monotonic() > deadline:
            raise RunError(f"Ceph has not freed a deleted stream in {PURGE_SECONDS} s")
        time.sleep(0.2)


def main() -> int:
    parser = parser_new(__doc__, rounds=3)
    delay.options_add(parser)
    parser.add_argument("--size", type=positive, default=4096, metavar="MIB", help="of the file")
    arguments = parser.parse_args()
    if arguments.guest:
        say("skipped: this one runs on the host only")
        return 0
    size = arguments.size * MIB
    # Room for the file twice, so that a stream that also went to the log would still be measured.
    os.environ["TENANTFS_CEPH_BYTES"] = str(2 * size + 4 * GIB)
    delay.cluster_enter(arguments)

    report, figures = Report(arguments), Table("MiB/s")
    cases = [(each, rtt) for rtt in arguments.rtt for each in (stacks.STAGED, stacks.LIBCEPHFS)]
    with scratch_directory(arguments.dir) as scratch:
        (directory := scratch / "image").mkdir()
        image = Image(directory, ceph.layer_new(directory))
        # Or the first sample would pay for the growth of the OSD's memory.
        with ceph.layer_copy(directory) as layer:
            FileSet(1, size, size).run(layer, WRITE)
        for stack, rtt in in_turns(cases, arguments.rounds):
            purge_wait()
            say(f"{stack.name}, {delay.name_of(rtt)}")
            with cold_host(stack, image, 1, True, scratch) as host:
                measure(host, size, rtt, report, figures)
    for row in figures.rows:
        speed = figures.ratio(row, OURS, stacks.LIBCEPHFS.name)
        report.target_at_least(0.85, f"{row}: speed / libcephfs's", speed)
        report.target_at_most(1.05, f"{row}: bytes sent / written", figures.median(row, SENT))
    conditions = f"a file of {arguments.size:,} MiB; {delay.conditions_of(arguments.rtt)}"
    report.publish(conditions, figures)
    return 0


if __name__ == "__main__":
    run_main(main)
