#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Limits: how closely a tenant's Ceph rates hold, and how it serves a light mount beside a flood.

docs/internals/benchmarks.md has the method.
"""

import argparse
import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rig import ceph, cluster, timed
from rig.driver import Report, cluster_require, in_turns, parser_new
from rig.pattern import MIB, pattern_bytes, pattern_write
from rig.process import RunError, positive, run, run_main, say, scratch_directory
from rig.report import Kind, Samples, Table
from rig.touch import Workload
from rig.unions import Tenantfs, home_new

BYTES_LIMIT, OPS_LIMIT = "ceph_bytes_per_second", "ceph_ops_per_second"
# About what applying a new file takes.
OPS_PER_FILE = 2
FLOOD_FILES = 2
LEAD_SECONDS = 0.5


@dataclass
class Image:
    """The same tree in both stores."""

    local: Path
    in_ceph: str
    small_files: Workload


@contextlib.contextmanager
def cold_clones(
    count: int, image: Image, in_ceph: bool, scratch: Path
) -> Iterator[tuple[Tenantfs, list[Path]]]:
    """A new tenant, and the roots of its clones. All their layers are in one store."""
    with contextlib.ExitStack() as stack:
        parent = stack.enter_context(scratch_directory(scratch))
        homes = [home_new(parent) for _ in range(count)]
        uppers = stack.enter_context(ceph.layer_copy(parent)) if in_ceph else parent
        lower = image.in_ceph if in_ceph else str(image.local)
        tenant = stack.enter_context(Tenantfs())
        mounts = (tenant.mounted(lower, f"{uppers}/{home.name}", home / "root") for home in homes)
        yield tenant, [stack.enter_context(mount) for mount in mounts]


def pattern_check(path: Path, size: int) -> None:
    with path.open("rb") as stream:
        for offset in range(0, size, MIB):
            if stream.read(MIB) != pattern_bytes(offset, MIB):
                raise RunError(f"{path} has the wrong bytes in the MiB at {offset}")
        if stream.read(1):
            raise RunError(f"{path} is too long")


@dataclass
class Transfer:
    """Moves one file under a limit on bytes, or with a limit of 0 under none."""

    writing: bool
    mib_per_second: int
    size: int
    samples: Samples = field(default_factory=Samples)

    @property
    def name(self) -> str:
        kind = "write and fsync" if self.writing else "cold read"
        return (
            f"{kind}, {self.mib_per_second} MiB/s" if self.mib_per_second else f"{kind}, no limit"
        )

    def measure(self, image: Image, report: Report, scratch: Path) -> None:
        with cold_clones(1, image, True, scratch) as (tenant, (root,)):
            report.note(tenant)
            path = root / ("written" if self.writing else f"large{self.size}")
            tenant.set(**{BYTES_LIMIT: self.mib_per_second * MIB})
            before, start = tenant.counters(), time.perf_counter()
            (pattern_write if self.writing else pattern_check)(path, self.size)
            seconds, moved = time.perf_counter() - start, tenant.counters() - before
            tenant.set(**{BYTES_LIMIT: 0})
            pattern_check(path, self.size)
        rate = self.size / MIB / seconds
        self.samples["MiB/s"].append(rate)
        self.samples["ceph_bytes, MiB/s"].append(moved["ceph_bytes"] / MIB / seconds)
        self.samples["throttled s"].append(moved["throttled_ns"] / 1e9)


@dataclass
class Creation:
    """Creates empty files under a limit on operations, or with a limit of 0 under none.

    The time includes a sync, since Ceph gets no operation until the changes are applied.
    """

    ops_per_second: int
    files: int
    samples: Samples = field(default_factory=Samples)

    @property
    def name(self) -> str:
        return f"create, {self.ops_per_second} ops/s" if self.ops_per_second else "create, no limit"

    def measure(self, image: Image, report: Report, scratch: Path) -> None:
        with cold_clones(1, image, True, scratch) as (tenant, (root,)):
            (directory := root / "created").mkdir()
            tenant.control("sync")
            tenant.set(**{OPS_LIMIT: self.ops_per_second})
            served, names = cluster.mds_requests(), set(map(str, range(self.files)))
            before, start = tenant.counters(), time.perf_counter()
            for name in names:
                (directory / name).open("xb").close()
            tenant.control("sync")
            seconds = time.perf_counter() - start
            moved, served_after = tenant.counters() - before, cluster.mds_requests()
            tenant.set(**{OPS_LIMIT: 0})
            if {path.name for path in directory.iterdir()} != names:
                raise RunError(f"{directory} does not list the files that were created")
        rates = {"files": len(names) / seconds, "ceph_ops": moved["ceph_ops"] / seconds}
        if served is not None and served_after is not None:
            rates["MDS requests"] = (served_after - served) / seconds
        for key, rate in rates.items():
            self.samples[f"{key}/s"].append(rate)
        self.samples["throttled s"].append(moved["throttled_ns"] / 1e9)


def light_run(samples: Samples, root: Path, files: Workload, seconds: float) -> None:
    """Creates a file and reads an untouched one in turn, until the time or the files run out."""

    def create(number: int) -> None:
        (root / f"new{number}").write_bytes(files.contents_of(number))

    def read(number: int) -> None:
        if (root / files.paths[number]).read_bytes() != files.contents_of(number):
            raise RunError(f"{root / files.paths[number]} gave the wrong contents")

    operations: dict[str, Callable[[int], None]] = {"create": create, "read": read}
    latencies, start = Samples(), time.perf_counter()
    for number in range(len(files.paths)):
        for name, operation in operations.items():
            began = time.perf_counter()
            operation(number)
            latencies[name].append((time.perf_counter() - began) * 1000)
        if time.perf_counter() - start >= seconds:
            break
    count = sum(map(len, latencies.values()))
    samples["ops/s"].append(count / (time.perf_counter() - start))
    samples["ops"].append(count)
    for name, values in latencies.items():
        samples[f"{name}, median ms"].append(statistics.median(values))
        samples[f"{name}, p99 ms"].append(sorted(values)[math.ceil(0.99 * len(values)) - 1])


@dataclass
class Service:
    """The light container on one mount, with or without a flood on its sibling."""

    in_ceph: bool
    mib_per_second: int
    flood_threads: int
    seconds: int
    samples: Samples = field(default_factory=Samples)

    @property
    def name(self) -> str:
        limit = f", {self.mib_per_second} MiB/s" if self.mib_per_second else ""
        company = "flood" if self.flood_threads else "alone"
        return f"{'CephFS' if self.in_ceph else 'local'}{limit}, {company}"

    def measure(self, image: Image, report: Report, scratch: Path) -> None:
        with contextlib.ExitStack() as stack:
            tenant, roots = stack.enter_context(cold_clones(2, image, self.in_ceph, scratch))
            flood = None
            if self.flood_threads:
                program = timed.prepared("fileserver", roots[1], self.flood_threads, FLOOD_FILES)
                flood = stack.enter_context(program)
                tenant.control("sync")
            if self.mib_per_second:
                tenant.set(**{BYTES_LIMIT: self.mib_per_second * MIB})
            if flood:
                flood.start()
                time.sleep(LEAD_SECONDS)
            before, start = tenant.counters(), time.perf_counter()
            light_run(self.samples, roots[0], image.small_files, self.seconds)
            moved, seconds = tenant.counters() - before, time.perf_counter() - start
            if flood:
                self.samples["flood's ops/s"].append(flood.stop().operations)
            if self.mib_per_second:
                tenant.set(**{BYTES_LIMIT: 0})
            if self.in_ceph:
                self.samples["Ceph MiB/s"].append(moved["ceph_bytes"] / MIB / seconds)
                self.samples["throttled s"].append(moved["throttled_ns"] / 1e9)


Case = Transfer | Creation | Service


def publish(
    report: Report, transfers: list[Transfer], creations: list[Creation], services: list[Service]
) -> None:
    def table(title: str, cases: Sequence[Case], *quantities: str) -> Table:
        return Table(title, rows={each.name: each.samples.only(*quantities) for each in cases})

    limited = [(x.name, x.samples.median("MiB/s"), x.mib_per_second) for x in transfers]
    limited += [(x.name, x.samples.median("ceph_ops/s"), x.ops_per_second) for x in creations]
    for name, rate, limit in limited:
        if limit:
            report.target_at_most(10, f"{name}: off the limit by, %", abs(100 * rate / limit - 100))

    latencies = "create, p99 ms", "read, p99 ms"
    light = table("The light container", services, "ops/s", *latencies, "Ceph MiB/s")
    details = Table("In detail", Kind.DETAIL)
    details.rows = {each.name: dict(each.samples) for each in services}
    arguments = report.arguments
    report.publish(
        f"{arguments.seconds} s under each limit; a flood of {arguments.flood_threads} threads"
        f" for up to {arguments.flood_seconds} s or {arguments.files} files",
        table("Bytes", transfers, "MiB/s", "ceph_bytes, MiB/s", "throttled s"),
        table("Operations", creations, "files/s", "ceph_ops/s", "MDS requests/s", "throttled s"),
        light,
        details,
    )


def arguments_parse() -> argparse.Namespace:
    parser = parser_new(__doc__, rounds=3)
    parser.add_argument("--seconds", type=positive, default=3, help="the time under each limit")
    parser.add_argument(
        "--rates",
        type=positive,
        nargs="+",
        default=[8, 32],
        metavar="MIB",
        help="the limits on bytes per second",
    )
    parser.add_argument("--ops", type=positive, default=200, help="the limit on operations")
    parser.add_argument("--files", type=positive, default=500, help="of the light container")
    parser.add_argument("--flood-threads", type=positive, default=64, help="of the flood")
    parser.add_argument(
        "--flood-seconds",
        type=positive,
        default=2,
        help="the longest that the light container runs",
    )
    return parser.parse_args()


def main() -> int:
    arguments = arguments_parse()
    if arguments.guest:
        say("skipped: this one runs on the host only")
        return 0
    cluster_require()
    report, rates = Report(arguments), sorted(set(arguments.rates))
    sizes = {rate: rate * arguments.seconds * MIB for rate in rates}
    sizes[0] = sizes[rates[0]]
    transfers = [Transfer(writing, *each) for writing in (False, True) for each in sizes.items()]
    created = math.ceil(arguments.ops * arguments.seconds / OPS_PER_FILE)
    creations = [Creation(arguments.ops, created), Creation(0, created)]
    services = [
        Service(in_ceph, rate, threads, arguments.flood_seconds)
        for in_ceph, rate in [(False, 0), (True, 0), (True, rates[0])]
        for threads in (0, arguments.flood_threads)
    ]
    cases: list[Case] = [*transfers, *creations, *services]
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        say("writing the image")
        small_files = Workload(arguments.files, miss_each=False)
        small_files.write_image(local := scratch / "image")
        for size in set(sizes.values()):
            pattern_write(local / f"large{size}", size)
        image = Image(local, stack.enter_context(ceph.image_copy(local)), small_files)
        run("sync", "--file-system", scratch)
        for case in in_turns(cases, arguments.rounds):
            case.measure(image, report, scratch)
        publish(report, transfers, creations, services)
    return 0


if __name__ == "__main__":
    run_main(main)
