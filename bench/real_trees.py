#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Real trees: a staged upper layer in CephFS, against a local one and against the unstaged code.

It starts a cluster of its own, with a network delay. docs/internals/benchmarks.md has the method.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from rig import ceph, delay, stacks, trees
from rig.driver import Report, in_turns, parser_new
from rig.process import positive, run_main, say, scratch_directory
from rig.report import OURS, Samples, Table
from rig.stacks import Image, Stack, cold_host
from rig.unions import Tenantfs, tenantfs_at
from workloads.base import command_ms
from workloads.changes import CHOWN, OF_IMAGE, REMOVE, UNPACKED, Commands, Step
from workloads.installs import Installs

LAST_RELEASE = "e594646"
UNPACKERS = {"python": trees.python_unpack, "node": trees.node_unpack}
ALL_LOCAL = Stack(stacks.LOCAL, "all local", Tenantfs)
LOCAL_UPPER = Stack(stacks.CEPH_IMAGE, "local upper", Tenantfs)


@dataclass
class Work:
    description: str
    run: Callable[[Path, Step], None]
    # Is given what the upper layer holds in the end.
    check: Callable[[Path], None]


@dataclass
class Contender:
    stack: Stack
    rtt: int
    # By step, without and with the `tenantctl sync` after it.
    alone: Samples = field(default_factory=Samples)
    synced: Samples = field(default_factory=Samples)

    def measure(self, work: Work, image: Image, report: Report, scratch: Path) -> None:
        say(f"{self.stack.name}, {delay.name_of(self.rtt)}")
        with cold_host(self.stack, image, 1, True, scratch, tidy=False) as host:
            with host.clones[0] as root:
                if self.stack == stacks.STAGED:
                    report.note(host.tenant)

                def step(name: str, command: list[str | Path]) -> None:
                    with delay.of(self.rtt):
                        start = time.perf_counter()
                        self.alone[name].append(command_ms(*command))
                        if not report.arguments.back_to_back:
                            host.sync(root)
                            self.synced[name].append((time.perf_counter() - start) * 1000)

                host.sync(root)
                work.run(root, step)
            with host.upper_layer() as upper:
                work.check(upper)


def work_of(arguments: argparse.Namespace, image: Path, scratch: Path) -> Work:
    image.mkdir()
    if arguments.tree == "installs":
        installs = Installs(scratch, arguments.entries)
        return Work("programs that install", installs.run, installs.check)
    UNPACKERS[arguments.tree](image / OF_IMAGE, arguments.entries)
    commands = Commands(tree := trees.Tree(image / OF_IMAGE), scratch / "tree.tar")
    name = "Python's library" if arguments.tree == "python" else "node_modules"
    description = f"{name}, {tree.archived(commands.archive)}"
    return Work(description, commands.run, lambda upper: tree.check(upper / UNPACKED))


def contenders_of(arguments: argparse.Namespace) -> list[Contender]:
    contenders = [Contender(ALL_LOCAL, 0), *(Contender(stacks.STAGED, x) for x in arguments.rtt)]
    if arguments.tree != "installs" and not arguments.no_local_upper:
        contenders += [Contender(LOCAL_UPPER, each) for each in arguments.rtt]
    delays = [each for each in arguments.rtt if each <= arguments.unstaged_up_to]
    if delays and not arguments.back_to_back:
        earlier = tenantfs_at(arguments.unstaged)
        contenders += [Contender(Stack(stacks.CEPH, earlier.name, earlier), x) for x in delays]
    return contenders


def table_of(report: Report, contenders: list[Contender]) -> Table:
    """It also sets the targets."""
    figures = Table("ms")
    for ours in (each for each in contenders if each.stack == stacks.STAGED):
        peers = [x for x in contenders if x is not ours and x.rtt in (0, ours.rtt)]
        for step in ours.alone:
            row, with_sync = f"{delay.name_of(ours.rtt)}: {step}", f"{OURS}, with sync"
            figures.add(row, OURS, *ours.alone[step])
            if ours.synced:
                figures.add(row, with_sync, *ours.synced[step])
            for peer in peers:
                if peer.stack.place == stacks.CEPH:
                    figures.add(row, name := f"{peer.stack.name}, with sync", *peer.synced[step])
                    ratio = figures.ratio(row, with_sync, name)
                    report.target_at_most(0.5, f"{row}, with sync: time / unstaged", ratio)
                    continue
                figures.add(row, name := peer.stack.name, *peer.alone[step])
                # Only these two read the image, so for the others the two peers are the same.
                if peer.stack == ALL_LOCAL or step in (CHOWN, REMOVE):
                    ratio = figures.ratio(row, OURS, name)
                    report.target_at_most(1.5, f"{row}: time / {name}", ratio)
    return figures


def arguments_parse() -> argparse.Namespace:
    parser = parser_new(__doc__, rounds=3)
    delay.options_add(parser)
    parser.add_argument(
        "--tree", choices=[*UNPACKERS, "installs"], default="python", help="what is changed"
    )
    parser.add_argument("--entries", type=positive, help="the most that the tree has")
    parser.add_argument(
        "--unstaged", default=LAST_RELEASE, metavar="REVISION", help="the peer that stages nothing"
    )
    parser.add_argument(
        "--unstaged-up-to",
        type=float,
        default=float("inf"),
        metavar="µS",
        help="leave that peer out at longer delays, or with 0 at all",
    )
    parser.add_argument(
        "--no-local-upper", action="store_true", help="leave out the local upper on a CephFS image"
    )
    parser.add_argument(
        "--back-to-back", action="store_true", help="no sync after a step, and so no unstaged peer"
    )
    return parser.parse_args()


def main() -> int:
    arguments = arguments_parse()
    if arguments.guest:
        say("skipped: this one runs on the host only")
        return 0
    contenders = contenders_of(arguments)
    delay.cluster_enter(arguments)

    report = Report(arguments)
    with scratch_directory(arguments.dir) as scratch:
        work = work_of(arguments, directory := scratch / "image", scratch)
        image = Image(directory, ceph.layer_new(directory))
        for contender in in_turns(contenders, arguments.rounds):
            contender.measure(work, image, report, scratch)
    figures = table_of(report, contenders)
    syncs = ", with no sync between the steps" if arguments.back_to_back else ""
    report.publish(f"{work.description}{syncs}; {delay.conditions_of(arguments.rtt)}", figures)
    return 0


if __name__ == "__main__":
    run_main(main)
