#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Clones: the time and the memory that it takes to start one more container from a Debian root.

docs/internals/benchmarks.md has the method.
"""

import contextlib
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rig import ceph, debian, memory
from rig.driver import Report, cluster_require, in_turns, parser_new, rerun_in_guest
from rig.pattern import MIB
from rig.process import RunError, positive, run, run_main, say, scratch_directory
from rig.report import OURS, Kind, Samples, Table
from rig.stacks import CEPH, CEPH_IMAGE, LOCAL
from rig.unions import FuseOverlayfs, Overlayfs, Tenantfs, Union, UnionfsFuse, home_new

FIRST, FURTHER, MEMORY = "first clone, ms", "further clone, ms", "memory of a further clone, MiB"
# Nobody waits for a RELEASE, so the last ones reach the daemon after the workload has ended.
RELEASE_SECONDS = 0.2
SHARE = "share=mapped"


@dataclass
class Contender:
    place: str
    kind: type[Union]
    lower: str
    # Mounts CephFS for a union that has no client of its own.
    client: Callable[[Path], contextlib.AbstractContextManager[Path]] | None = None
    options: tuple[str, ...] = ()
    samples: Samples = field(default_factory=Samples)

    @property
    def column(self) -> str:
        return ", ".join([self.kind.name, *self.options])

    @property
    def name(self) -> str:
        return f"{self.place}: {self.column}"


@dataclass
class Host:
    """Starts the clones of one contender, which stay mounted."""

    contender: Contender
    union: Union
    stack: contextlib.ExitStack
    # For each clone to come: its local directory, and where its upper layer is.
    homes: list[tuple[Path, str]]
    cephfs: Path | None = None

    def mount(self) -> Path:
        local, home = self.homes.pop()
        lower = self.contender.lower
        if self.contender.client:
            if not self.cephfs:
                client = self.contender.client(local.parent / "cephfs")
                self.cephfs = self.stack.enter_context(client)
            lower, home = (ceph.path_below(self.cephfs, layer) for layer in (lower, home))
        return self.stack.enter_context(self.union.mounted(lower, home, local / "root"))

    def start_ms(self) -> float:
        start = time.perf_counter()
        debian.start_programs(self.mount())
        return (time.perf_counter() - start) * 1000


@contextlib.contextmanager
def cold_host(contender: Contender, clones: int, scratch: Path) -> Iterator[Host]:
    """No daemon and no Ceph client runs yet, but every clone's directories are made."""
    with contextlib.ExitStack() as stack:
        parent = Path(tempfile.mkdtemp(dir=scratch))
        homes = [home_new(parent) for _ in range(clones)]
        uppers = str(parent)
        if contender.place == CEPH:
            uppers = stack.enter_context(ceph.layer_copy(parent))
        run("sync", "--file-system", scratch)
        union = stack.enter_context(contender.kind(*contender.options))
        yield Host(contender, union, stack, [(home, f"{uppers}/{home.name}") for home in homes])


def check(contender: Contender, report: Report, scratch: Path) -> None:
    """Also loads the contender's own programs, which no first clone should pay for."""
    with cold_host(contender, 2, scratch) as host:
        host.start_ms()
        debian.start_programs(root := host.mount())
        debian.verify(root)
        report.note(host.union)
    if compiled := next(scratch.glob("*/clone-*/upper/**/*.pyc"), None):
        raise RunError(f"{contender.name} made Python compile {compiled.name} again")


def upcalls_count(host: Host) -> Counter[str]:
    """On a clone that is not timed, since asking between mount and workload would be a rest."""
    root = host.mount()
    before = host.union.counters()
    debian.start_programs(root)
    time.sleep(RELEASE_SECONDS)
    after = host.union.counters()
    return Counter({key: after[key] - before[key] for key in after if key.startswith("upcalls")})


def measure(contender: Contender, further: int, scratch: Path) -> None:
    samples = contender.samples
    with cold_host(contender, further + 2, scratch) as host:
        samples[FIRST].append(host.start_ms())
        before = memory.machine_steady()
        samples[FURTHER] += [host.start_ms() for _ in range(further)]
        added = memory.machine_steady()
        added.subtract(before)
        samples[MEMORY].append(added.total() / further / MIB)
        for name, size in added.items():
            samples[f"added MiB, {name}"].append(size / further / MIB)
        if contender.kind is Tenantfs:
            for name, count in upcalls_count(host).items():
                samples[name].append(count)


def host_contenders(image: str, layer: str) -> list[Contender]:
    return [
        Contender(CEPH, Tenantfs, layer),
        Contender(CEPH, UnionfsFuse, layer, ceph.fuse_mount),
        Contender(CEPH_IMAGE, Tenantfs, layer),
        Contender(CEPH_IMAGE, Tenantfs, layer, options=(SHARE,)),
        Contender(CEPH_IMAGE, UnionfsFuse, layer, ceph.fuse_mount),
        *(Contender(LOCAL, kind, image) for kind in (Tenantfs, Overlayfs, FuseOverlayfs)),
    ]


def guest_contenders(image: str, layer: str) -> list[Contender]:
    return [
        Contender(CEPH_IMAGE, Tenantfs, layer),
        Contender(CEPH_IMAGE, Overlayfs, layer, ceph.kernel_mount),
        *(Contender(LOCAL, kind, image) for kind in (Tenantfs, Overlayfs)),
    ]


def host_targets(report: Report, figures: Table) -> None:
    for place in CEPH, CEPH_IMAGE:
        for bound, quantity in (4, FIRST), (10, FURTHER):
            speed = figures.ratio(f"{place}: {quantity}", "unionfs-fuse", OURS)
            what = f"{place}, {quantity.removesuffix(', ms')}"
            report.target_at_least(bound, f"{what}: speed / unionfs-fuse's", speed)
    ours = figures.median(f"{CEPH_IMAGE}: {FURTHER}", OURS)
    share = ours / figures.median(f"{LOCAL}: {FURTHER}", "fuse-overlayfs")
    report.target_at_most(1, "CephFS image, further clone: time / local fuse-overlayfs's", share)
    for name in OURS, f"{OURS}, {SHARE}":
        added = figures.median(f"{CEPH_IMAGE}: {MEMORY}", name)
        report.target_at_most(5, f"{name}: {MEMORY}", added)


def guest_targets(report: Report, figures: Table, trips: Table) -> None:
    for place in CEPH_IMAGE, LOCAL:
        count = trips.median(f"{place}: {OURS}", "Round trips")
        report.target_at_most(9, f"{place}: round trips of a further clone", count)
        share = figures.ratio(f"{place}: {FURTHER}", OURS, "overlayfs")
        report.target_at_most(1, f"{place}, further clone: time / overlayfs's", share)
        report.target_at_most(0.5, f"{place}: {MEMORY}", figures.median(f"{place}: {MEMORY}", OURS))


def publish(report: Report, contenders: list[Contender]) -> None:
    figures, trips = Table("Clones", Kind.COMPARISON), Table("A further clone")
    terms = Table("A further clone, in detail", Kind.DETAIL)
    for each in contenders:
        for quantity, samples in each.samples.items():
            if quantity in (FIRST, FURTHER, MEMORY):
                figures.add(f"{each.place}: {quantity}", each.column, *samples)
            elif quantity == "upcalls":
                trips.add(each.name, "Round trips", *samples)
            elif any(samples):
                terms.add(quantity, each.name, *samples)
    if report.arguments.guest:
        guest_targets(report, figures, trips)
    else:
        host_targets(report, figures)
    report.publish(f"the first clone and {report.arguments.clones} more", figures, trips, terms)


def main() -> int:
    parser = parser_new(__doc__, rounds=3)
    parser.add_argument("--clones", type=positive, default=8, help="further clones in a round")
    arguments = parser.parse_args()
    cluster_require()
    report = Report(arguments)
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        image = debian.unpack(scratch / "image")
        if arguments.in_guest:
            contenders = guest_contenders(str(image), *arguments.in_guest)
        else:
            say("copying it to CephFS")
            layer = stack.enter_context(ceph.image_copy(image))
            if arguments.guest:
                return rerun_in_guest(layer)
            contenders = host_contenders(str(image), layer)
        for contender in contenders:
            say(f"checking a clone: {contender.name}")
            check(contender, report, scratch)
        for contender in in_turns(contenders, arguments.rounds):
            measure(contender, arguments.clones, scratch)
        publish(report, contenders)
    return 0


if __name__ == "__main__":
    run_main(main)
