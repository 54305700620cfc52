#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Untar and rm -rf in the guest, against the kernel's CephFS client with asynchronous operations.

It starts a cluster of its own, with a network delay. docs/internals/benchmarks.md has the method.
"""

import os
import time
from pathlib import Path

from rig import ceph, delay, stacks, trees
from rig.driver import Report, in_turns, parser_new, rerun_in_guest
from rig.process import RunError, positive, run_main, say, scratch_directory
from rig.report import OURS, Kind, Table
from rig.stacks import Host, Image, Stack, cold_host
from workloads.base import TIME, command_ms
from workloads.changes import UNPACKED, Commands

KERNEL = Stack(stacks.CEPH, "kernel client", client=ceph.kernel_mount)
REMOVE = "rm -rf"


def measure(host: Host, name: str, rtt: int, commands: Commands, tables: list[Table]) -> None:
    def step(verb: str, command: list[str | Path]) -> None:
        row = f"{delay.name_of(rtt)}: {verb}, {TIME}"
        with delay.of(rtt):
            start = time.perf_counter()
            tables[0].add(row, name, command_ms(*command))
            host.sync(root)
            tables[1].add(row, name, (time.perf_counter() - start) * 1000)

    with host.clones[0] as root:
        commands.untar(root, step)
        commands.tree.check(root / UNPACKED)
        step(REMOVE, ["rm", "-rf", root / UNPACKED])
        if left := os.listdir(root):
            raise RunError(f"rm left {left}")


def main() -> int:
    parser = parser_new(__doc__, rounds=3)
    delay.options_add(parser)
    parser.add_argument("--entries", type=positive, help="the most that the tree has")
    arguments = parser.parse_args()
    if not arguments.guest:
        say("skipped: this one runs in the guest only")
        return 0
    delay.cluster_enter(arguments)
    if arguments.in_guest is None:
        # An emulated guest would take long to read the Debian root, and would time its own pings.
        with scratch_directory(arguments.dir) as scratch:
            trees.python_unpack(scratch / "tree", arguments.entries)
            return rerun_in_guest(str(scratch / "tree"), delay.conditions_of(arguments.rtt))

    report, (source, delays) = Report(arguments), arguments.in_guest
    tables = [Table("The kernel's client", Kind.COMPARISON), Table("With the sync after it")]
    cases = [(each, rtt) for rtt in arguments.rtt for each in (stacks.STAGED, KERNEL)]
    with scratch_directory() as scratch:
        commands = Commands(trees.Tree(Path(source)), scratch / "tree.tar")
        size = commands.tree.archived(commands.archive)
        (directory := scratch / "image").mkdir()
        image = Image(directory, ceph.layer_new(directory))
        for stack, rtt in in_turns(cases, arguments.rounds):
            say(f"{stack.name}, {delay.name_of(rtt)}")
            with cold_host(stack, image, 1, True, scratch, tidy=False) as host:
                if host.union:
                    report.note(host.union)
                measure(host, stack.name, rtt, commands, tables)
    for row in tables[0].rows:
        text = f"{row.removesuffix(f', {TIME}')}: speed / the kernel client's"
        report.target_at_least(2, text, tables[0].ratio(row, KERNEL.name, OURS))
    report.publish(f"{size}; {delays} on the host", *tables)
    return 0


if __name__ == "__main__":
    run_main(main)
