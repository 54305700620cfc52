#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Contention: what a file server on one core keeps of its speed beside a neighbour on another.

docs/internals/benchmarks.md has the method.
"""

import argparse
import contextlib
import functools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from rig import ceph, cores, emulator, timed
from rig.cluster import Cluster
from rig.driver import Report, cluster_require, parser_new, rerun_in_guest, rotated
from rig.process import RunError, positive, run, run_main, say, scratch_directory
from rig.report import OURS, Kind, Samples, Table
from rig.timed import Timed
from rig.unions import FuseOverlayfs, Tenantfs, Union, UnionfsFuse

ALONE, RANDOM_IO, HOG, TENANT = "alone", "random I/O", "CPU hog", "another tenant"
NEIGHBOURS = RANDOM_IO, HOG, TENANT
LEAD_SECONDS = 0.5
QUIET_SHARE, QUIET_SECONDS, QUIET_TRIES = 0.15, 0.2, 10
HOST_DEFAULTS = {"rounds": 5, "seconds": 3, "files": 64, "io_size": 512}
GUEST_DEFAULTS = {"rounds": 3, "seconds": 2, "files": 16, "io_size": 64}


@dataclass
class Row:
    name: str
    # None is the kernel's client, with no union above it.
    kind: type[Union] | None


ROWS = [
    Row(OURS, Tenantfs),
    Row("fuse-overlayfs, ceph-fuse", FuseOverlayfs),
    Row("unionfs-fuse, ceph-fuse", UnionfsFuse),
    Row("kernel CephFS", None),
]


@dataclass
class Server:
    """The workload on a Ceph client of its own, all on one core."""

    workload: Timed
    core: int
    root: Path
    union: Union | None

    def settle(self) -> None:
        if isinstance(self.union, Tenantfs):
            self.union.control("sync")
            if (allowed := cores.allowed(self.union.process())) != {self.core}:
                raise RunError(f"cpus={self.core} left the daemon on {cores.cpu_text(allowed)}")
        else:
            run("sync", "--file-system", self.root)


@dataclass
class Contender:
    name: str
    server: Server
    other_tenant: Server
    samples: Samples = field(default_factory=Samples)

    def kept(self, neighbour: str) -> list[float]:
        """Against the same round's run alone, since the machine's speed drifts."""
        pairs = zip(self.samples[f"{neighbour}: ops/s"], self.samples["alone: ops/s"], strict=True)
        return [100 * beside / alone for beside, alone in pairs]


@dataclass
class Layout:
    own_core: int
    other_core: int
    # Empty in a guest, whose cores do not run the cluster.
    cluster_cores: set[int]
    cluster_seconds: Callable[[], float]

    def cluster_wait(self) -> None:
        """The MDS frees deleted files in the background, which the next run must not pay for."""
        for _ in range(QUIET_TRIES):
            before = self.cluster_seconds()
            time.sleep(QUIET_SECONDS)
            if self.cluster_seconds() - before <= QUIET_SHARE * QUIET_SECONDS:
                return
        say("the cluster is still busy, so this sample is noisy")

    def share_on_other_core(self, busy: dict[int, float], cluster: float) -> float | None:
        """In percent, without the cluster's part. None if it is unknown where that ran."""
        other, total = busy[self.other_core], sum(busy.values())
        if self.other_core in self.cluster_cores:
            if len(self.cluster_cores) > 1:
                return None
            other = max(0, other - cluster)
        return 100 * other / (total - cluster if self.cluster_cores else total)


def layers_write(directory: Path) -> None:
    """An empty image, and the layers of each row's two servers."""
    (directory / "image").mkdir(parents=True)
    for number in range(2 * len(ROWS)):
        for name in "upper", "work":
            (directory / str(number) / name).mkdir(parents=True)


def mount(
    stack: contextlib.ExitStack, union: Union | None, layers: str, home: Path, core: int
) -> Path:
    """`home` is local, and `layers` has a directory of the same name."""
    (root := home / "root").mkdir(parents=True)
    if isinstance(union, Tenantfs):
        # Its setting must confine it, and not an affinity that it has inherited.
        stack.enter_context(union.mounted(f"{layers}/image", f"{layers}/{home.name}", root))
        union.set(cpus=core)
        return root
    with cores.running_on(core):
        client = ceph.fuse_mount if union else functools.partial(ceph.kernel_mount, shared=False)
        top = ceph.path_below(stack.enter_context(client(home / "cephfs")), layers)
        if not union:
            return Path(top, home.name, "upper")
        return stack.enter_context(union.mounted(f"{top}/image", f"{top}/{home.name}", root))


def contenders_start(
    stack: contextlib.ExitStack, layers: str, layout: Layout, report: Report, scratch: Path
) -> list[Contender]:
    arguments, contenders = report.arguments, []
    for number, row in enumerate(row for row in ROWS if row.kind or arguments.guest):
        say(f"writing the file sets: {row.name}")
        servers = []
        for side, core in enumerate([layout.own_core, layout.other_core]):
            union = stack.enter_context(row.kind()) if row.kind else None
            root = mount(stack, union, layers, scratch / str(2 * number + side), core)
            with cores.running_on(core):
                program = timed.prepared("fileserver", root, arguments.threads, arguments.files)
                servers.append(Server(stack.enter_context(program), core, root, union))
            servers[-1].settle()
            if union:
                report.note(union)
        contenders.append(Contender(row.name, servers[0], servers[1]))
    return contenders


def measure(
    contender: Contender, case: str, neighbour: Timed | None, layout: Layout, seconds: int
) -> None:
    workload = contender.server.workload
    layout.cluster_wait()
    if neighbour:
        neighbour.start()
    workload.run(LEAD_SECONDS)

    cluster, before, start = layout.cluster_seconds(), cores.busy_seconds(), time.monotonic()
    rates = workload.run(seconds)
    busy = {core: total - before[core] for core, total in cores.busy_seconds().items()}
    elapsed, cluster = time.monotonic() - start, layout.cluster_seconds() - cluster

    figures = {
        "ops/s": rates.operations,
        "MiB/s": rates.mib,
        "own core %": 100 * busy[layout.own_core] / elapsed,
        "other core %": 100 * busy[layout.other_core] / elapsed,
        "cluster %": 100 * cluster / elapsed,
        "neighbour's ops/s": neighbour.stop().operations if neighbour else None,
        "work on the other core %": None
        if neighbour
        else layout.share_on_other_core(busy, cluster),
    }
    for name, value in figures.items():
        if value is not None:
            contender.samples[f"{case}: {name}"].append(value)


def spill_measure(samples: Samples, neighbour: Timed, layout: Layout, seconds: int) -> None:
    """With no workload, what keeps its core busy is the kernel's work for the neighbour."""
    layout.cluster_wait()
    before, start = cores.busy_seconds(), time.monotonic()
    neighbour.run(seconds)
    after, elapsed = cores.busy_seconds(), time.monotonic() - start
    for name, core in ("Workload's", layout.own_core), ("Neighbour's", layout.other_core):
        samples[f"{name} core busy, %"].append(100 * (after[core] - before[core]) / elapsed)


def publish(report: Report, contenders: list[Contender], spill: Samples, layout: Layout) -> None:
    speeds, details = Table(""), Table("In detail", Kind.DETAIL)
    cluster = Table("The cluster's CPU, % of a core")
    for each in contenders:
        speeds.add(each.name, "Alone, operations/s", *each.samples["alone: ops/s"])
        for neighbour in NEIGHBOURS:
            speeds.add(each.name, f"Kept beside {neighbour}, %", *each.kept(neighbour))
        elsewhere = each.samples.get("alone: work on the other core %", [])
        speeds.add(each.name, "Work on the other core, %", *elsewhere)
        for case in ALONE, *NEIGHBOURS:
            cluster.add(each.name, case, *each.samples[f"{case}: cluster %"])
        for quantity, samples in each.samples.items():
            details.add(quantity, each.name, *samples)
    for neighbour in NEIGHBOURS:
        column = f"Kept beside {neighbour}, %"
        report.target_at_least(84, column, speeds.median(OURS, column))

    arguments = report.arguments
    conditions = (
        f"{arguments.threads} threads of {arguments.files} files each on core {layout.own_core},"
        f" the neighbour on core {layout.other_core}, the cluster on the host's core"
        f" {cores.cpu_text(arguments.cluster_cpus)}; random I/O in {arguments.io_size} MiB;"
        f" runs of {arguments.seconds} s"
    )
    spilled = Table("", rows={"Random I/O with no workload": dict(spill)})
    report.publish(conditions, speeds, cluster, spilled, details)


def experiment(layers: str, layout: Layout, report: Report, scratch: Path) -> None:
    arguments = report.arguments
    with contextlib.ExitStack() as stack:
        contenders = contenders_start(stack, layers, layout, report, scratch)
        with cores.running_on(layout.other_core):
            disk = stack.enter_context(
                timed.prepared("neighbour", "io", scratch, arguments.io_size)
            )
            hog = stack.enter_context(timed.prepared("neighbour", "spin"))
        spill = Samples()
        for number in range(arguments.rounds):
            say(f"round {number + 1} of {arguments.rounds}")
            spill_measure(spill, disk, layout, arguments.seconds)
            run("sync", "--file-system", scratch)
            for each in rotated(contenders, number):
                cases = {ALONE: None, RANDOM_IO: disk, HOG: hog, TENANT: each.other_tenant.workload}
                for case in rotated(list(cases), number):
                    measure(each, case, cases[case], layout, arguments.seconds)
                    each.server.settle()
                    if case == TENANT:
                        each.other_tenant.settle()
                    elif case == RANDOM_IO:
                        run("sync", "--file-system", scratch)
        publish(report, contenders, spill, layout)


def arguments_parse() -> argparse.Namespace:
    parser = parser_new(__doc__, rounds=HOST_DEFAULTS["rounds"])
    parser.add_argument("--seconds", type=positive, help="the length of each run")
    parser.add_argument("--threads", type=positive, default=4, help="of the file server")
    parser.add_argument("--files", type=positive, help="files of each thread")
    parser.add_argument("--io-size", type=positive, metavar="MIB", help="the file of random I/O")
    parser.add_argument(
        "--cluster-cpus",
        type=cores.cpu_list,
        metavar="LIST",
        help="the host's cores for the cluster, if not those beyond the first two",
    )
    parser.set_defaults(**GUEST_DEFAULTS if parser.parse_args().guest else HOST_DEFAULTS)
    return parser.parse_args()


def main() -> int:
    arguments = arguments_parse()
    cluster_require()
    report, available = Report(arguments), sorted(os.sched_getaffinity(0))
    if len(available) < 2:
        raise RunError("this needs two cores")
    own, other, *spare = available
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        if arguments.in_guest:
            layers, directory, cluster_cpus = arguments.in_guest
            arguments.cluster_cpus = cores.cpu_list(cluster_cpus)
            layout = Layout(own, other, set(), emulator.GuestSide(Path(directory)).used_seconds)
        else:
            # On the neighbour's core, the cluster would make the result a contest for that core.
            allowed = arguments.cluster_cpus = arguments.cluster_cpus or set(spare or [own])
            if not allowed <= set(available):
                raise RunError(f"--cluster-cpus must be among {cores.cpu_text(set(available))}")
            cluster = Cluster()
            layers_write(scratch / "layers")
            layers = stack.enter_context(ceph.layer_copy(scratch / "layers"))
            stack.enter_context(cluster.confined(allowed))
            if arguments.guest:
                directory = stack.enter_context(emulator.host_side(cluster, [own, other]))
                return rerun_in_guest(layers, str(directory), cores.cpu_text(allowed))
            layout = Layout(own, other, allowed, cluster.used_seconds)
        experiment(layers, layout, report, scratch)
    return 0


if __name__ == "__main__":
    run_main(main)
