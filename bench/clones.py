#!/usr/bin/python3 -B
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
from rig.report import Samples, table
from rig.unions import FuseOverlayfs, Overlayfs, Tenantfs, Union, UnionfsFuse, home_new

TIMES = "first ms", "further ms"
# Nobody waits for a RELEASE, so the last ones reach the daemon after the workload has ended.
RELEASE_SECONDS = 0.2
SHARED = ("share=mapped",)


@dataclass
class Contender:
    name: str
    kind: type[Union]
    lower: str
    ceph_upper: bool = False
    # Mounts CephFS for a union that has no client of its own.
    client: Callable[[Path], contextlib.AbstractContextManager[Path]] | None = None
    options: tuple[str, ...] = ()
    samples: Samples = field(default_factory=Samples)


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
        uppers = stack.enter_context(ceph.layer_copy(parent)) if contender.ceph_upper else parent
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
        samples["first ms"].append(host.start_ms())
        before = memory.machine_steady()
        samples["further ms"] += [host.start_ms() for _ in range(further)]
        added = memory.machine_steady()
        added.subtract(before)
        samples["added MiB"].append(added.total() / further / MIB)
        for name, size in added.items():
            samples[f"added MiB, {name}"].append(size / further / MIB)
        if contender.kind is Tenantfs:
            for name, count in upcalls_count(host).items():
                samples[name].append(count)


def host_contenders(image: str, layer: str) -> list[Contender]:
    return [
        Contender("unionfs-fuse, ceph-fuse", UnionfsFuse, layer, True, ceph.fuse_mount),
        Contender("unionfs-fuse, ceph-fuse image", UnionfsFuse, layer, False, ceph.fuse_mount),
        Contender("fuse-overlayfs, local", FuseOverlayfs, image),
        Contender("overlayfs, local", Overlayfs, image),
        Contender("tenantfs, CephFS", Tenantfs, layer, True),
        Contender("tenantfs, CephFS image", Tenantfs, layer),
        Contender("tenantfs, CephFS image, share=mapped", Tenantfs, layer, options=SHARED),
        Contender("tenantfs, local", Tenantfs, image),
    ]


def guest_contenders(layer: str) -> list[Contender]:
    return [
        Contender("overlayfs, kernel CephFS image", Overlayfs, layer, False, ceph.kernel_mount),
        Contender("tenantfs, CephFS image", Tenantfs, layer),
        Contender("tenantfs, CephFS image, share=mapped", Tenantfs, layer, options=SHARED),
    ]


def figures_table(contenders: list[Contender]) -> str:
    heading = ["", "first clone, ms", "further clone, ms", "MiB that it adds", "its round trips"]
    columns = ("first ms", 0), ("further ms", 0), ("added MiB", 2), ("upcalls", 0)
    rows = [[each.name, *(each.samples.text(*cell) for cell in columns)] for each in contenders]
    return table(heading, rows)


def ratios_table(contenders: list[Contender], guest: bool) -> str:
    """Each peer that a target names, against tenantfs with its upper layer in the same place."""
    ours = [each for each in contenders if each.kind is Tenantfs and each.lower.startswith("ceph@")]
    rows = []
    for peer in contenders:
        if peer.client or peer.kind is FuseOverlayfs:
            for own in (each for each in ours if each.ceph_upper == peer.ceph_upper):
                times = [own.samples.median(key) / peer.samples.median(key) for key in TIMES]
                cells = (f"{ratio if guest else 1 / ratio:.2f}" for ratio in times)
                rows.append([f"{own.name} / {peer.name}", *cells])
    return table(["Time" if guest else "Speed", "first clone", "further clone"], rows)


def main() -> int:
    parser = parser_new(__doc__, rounds=3)
    parser.add_argument("--clones", type=positive, default=8, help="further clones in a round")
    arguments = parser.parse_args()
    cluster_require()
    report = Report(arguments)
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        if arguments.in_guest:
            contenders = guest_contenders(*arguments.in_guest)
        else:
            image = debian.unpack(scratch / "image")
            say("copying it to CephFS")
            layer = stack.enter_context(ceph.layer_copy(image))
            if arguments.guest:
                return rerun_in_guest(layer)
            contenders = host_contenders(str(image), layer)
        for contender in contenders:
            say(f"checking a clone: {contender.name}")
            check(contender, report, scratch)
        for contender in in_turns(contenders, arguments.rounds):
            measure(contender, arguments.clones, scratch)

        report.versions["Ceph"] = ceph.version()
        title = f"Clones: the first, and {arguments.clones} further ones in each round"
        report.show(title, figures_table(contenders), ratios_table(contenders, arguments.guest))
        results = {each.name: each.samples.summaries() for each in contenders}
        report.save(results, clones=arguments.clones)
    return 0


if __name__ == "__main__":
    run_main(main)
