#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Everyday changes: untar, cp -al, chown -R, rm -rf and SQLite commits, beside other filesystems.

It starts a cluster of its own, with a network delay. docs/internals/benchmarks.md has the method.
"""

import functools
from pathlib import Path

from rig import ceph, delay, stacks, trees
from rig.driver import Report, parser_new
from rig.process import positive, run_main, say, scratch_directory
from rig.report import Kind, Table
from rig.stacks import Host, Image
from workloads.base import TIME, Figures, Workload, among_add, command_ms, samples_of
from workloads.changes import OF_IMAGE, UNPACKED, Commands, commits_ms

STACKS = [each for each in stacks.ON_HOST if each.name not in ("unionfs-fuse", "libcephfs")]
# Only the group changes: by default ceph-fuse has no ACLs, and fuse-overlayfs on it then refuses
# even root a directory that is another user's.
NEW_OWNER = 0, 1000
TOTAL = "all five"


def measure(commands: Commands, commits: int, rtt: int, host: Host) -> Figures:
    figures: Figures = {}

    def step(row: str, command: list[str | Path]) -> None:
        with delay.of(rtt):
            figures[row, TIME] = command_ms(*command)

    with host.clones[0] as root:
        commands.run(root, step)
        with delay.of(rtt):
            figures[f"{commits} SQLite commits", TIME] = commits_ms(root / "commits.db", commits)
        commands.tree.check(root / UNPACKED)
    return figures | {(TOTAL, TIME): sum(figures.values())}


def main() -> int:
    parser = parser_new(__doc__, rounds=3)
    delay.options_add(parser, several=False)
    parser.add_argument("--entries", type=positive, help="the most that the tree has")
    parser.add_argument("--commits", type=positive, default=100, help="of SQLite")
    among_add(parser)
    arguments = parser.parse_args()
    if arguments.guest:
        say("skipped: this one runs on the host only")
        return 0
    delay.cluster_enter(arguments)

    report, figures = Report(arguments), Table("Everyday changes", Kind.COMPARISON)
    with scratch_directory(arguments.dir) as scratch:
        trees.python_unpack((directory := scratch / "image") / OF_IMAGE, arguments.entries)
        commands = Commands(trees.Tree(directory / OF_IMAGE), scratch / "tree.tar", NEW_OWNER)
        size = commands.tree.archived(commands.archive)
        steps = functools.partial(measure, commands, arguments.commits, *arguments.rtt)
        say(f"measuring a tree of {size}")
        with ceph.image_copy(directory) as layer:
            workload, image = Workload("", "Everyday changes", steps), Image(directory, layer)
            found = samples_of(workload, image, STACKS, report, scratch)
    for (stack, row, unit), samples in found.items():
        figures.add(f"{stack.place}: {row}, {unit}", stack.name, *samples)
    report.publish(f"{size}; {delay.conditions_of(arguments.rtt)}", figures)
    return 0


if __name__ == "__main__":
    run_main(main)
