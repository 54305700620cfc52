#!/usr/bin/env python3.15
# SPDX-License-Identifier: Apache-2.0
"""Copy-on-write: what a small change to a file of the image costs, by the size of the file.

docs/internals/benchmarks.md has the method.
"""

import argparse
import contextlib
import os
import random
import shutil
import time
import uuid
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rig import ceph
from rig.driver import Report, has_cluster, parser_new, rerun_in_guest, rotated
from rig.pattern import GIB, KIB, MIB, pattern_bytes, pattern_write, read_through
from rig.places import Place
from rig.process import RunError, positive, run, run_main, say, scratch_directory
from rig.report import OURS, Kind, Samples, Table
from rig.stacks import CEPH, LOCAL
from rig.unions import FuseOverlayfs, Overlayfs, Tenantfs, Union

BLOCK = 4 * KIB
SIZES = [4 * KIB, 64 * KIB, MIB, 16 * MIB, 256 * MIB, GIB]
READ_SIZE = TARGET_SIZE = 256 * MIB
# A lightly changed file has one new block in this many bytes.
CHANGE_EVERY = 4 * MIB
APPENDING_CLONES = 8
UNCHANGED, CHANGED = "Read unchanged, MiB/s", "Read changed, MiB/s"
# A scattered file has one in this many, and at most this size.
SCATTER_EVERY, SCATTER_SIZE = 16 * KIB, 16 * MIB
JOIN_SECONDS = 300
SCATTERED, JOINED = "Read scattered, MiB/s", "Read joined, MiB/s"
STORED = "Stored by the appends, MiB"
NEW = random.Random(1).randbytes(MIB)


@dataclass
class Contender:
    union: Union
    place: Place
    samples: Samples = field(default_factory=Samples)

    @property
    def where(self) -> str:
        return CEPH if self.place.cephfs else LOCAL

    @property
    def name(self) -> str:
        return f"{self.where}: {self.union.name}"

    @contextlib.contextmanager
    def clone(self, scratch: Path) -> Iterator[Path]:
        with self.place.home() as home, self.place.clone(self.union, home, scratch) as root:
            yield root


def name_of(size: int) -> str:
    unit, suffix = (GIB, "GiB") if size >= GIB else (MIB, "MiB") if size >= MIB else (KIB, "KiB")
    return f"{size // unit} {suffix}"


def write_image(directory: Path, sizes: Sequence[int]) -> None:
    directory.mkdir(parents=True)
    for size in sizes:
        pattern_write(directory / name_of(size), size)


def change(path: Path, offsets: Sequence[int], data: bytes, flags: int = 0) -> None:
    fd = os.open(path, os.O_WRONLY | flags)
    try:
        for offset in offsets:
            os.pwrite(fd, data, offset)
        os.fsync(fd)
    finally:
        os.close(fd)


def check(path: Path, offset: int, expected: bytes) -> None:
    with path.open("rb", buffering=0) as stream:
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if os.pread(stream.fileno(), len(expected), offset) != expected:
            raise RunError(f"{path} has the wrong bytes at {offset}")


def measure_first_write(contender: Contender, size: int, scratch: Path) -> None:
    offset, name = size // 2 // BLOCK * BLOCK, name_of(size)
    with contender.clone(scratch) as root:
        before = contender.union.counters()
        start = time.perf_counter()
        change(root / name, [offset], NEW[:BLOCK])
        contender.samples[f"write ms, {name}"].append((time.perf_counter() - start) * 1000)
        moved = contender.union.counters() - before
        if before and contender.place.cephfs:
            traffic = moved["net_rx_bytes"] + moved["net_tx_bytes"]
            contender.samples[f"traffic KiB, {name}"].append(traffic / KIB)
        check(root / name, offset, NEW[:BLOCK] + pattern_bytes(offset + BLOCK, min(offset, BLOCK)))


def measure_appends(contender: Contender, size: int, scratch: Path) -> None:
    """One clone at a time, since the cluster has no room for eight whole copies."""
    stored = 0
    for _ in range(APPENDING_CLONES):
        with contender.place.home() as home:
            with contender.place.clone(contender.union, home, scratch) as root:
                change(root / name_of(size), [size], NEW, os.O_APPEND)
                check(root / name_of(size), size - BLOCK, pattern_bytes(size - BLOCK, BLOCK) + NEW)
            stored += contender.place.stored_bytes(home)
    contender.samples[STORED].append(stored / MIB)


def expected_checksum(size: int, changed: Sequence[int]) -> int:
    checksum = 0
    for offset in range(0, size, MIB):
        data = bytearray(pattern_bytes(offset, MIB))
        for at in (at - offset for at in changed if offset <= at < offset + MIB):
            data[at : at + BLOCK] = NEW[:BLOCK]
        checksum = zlib.crc32(data, checksum)
    return checksum


def measure_reads(contender: Contender, size: int, rounds: int, scratch: Path) -> None:
    name, place, union = name_of(size), contender.place, contender.union
    offsets = range(MIB + 5 * BLOCK, size, CHANGE_EVERY)
    with place.home() as same, place.home() as changed, contender.clone(scratch) as sibling:
        read_through(sibling / name)
        with place.clone(union, changed, scratch) as root:
            change(root / name, offsets, NEW[:BLOCK])
        kinds = [(UNCHANGED, same, range(0)), (CHANGED, changed, offsets)]
        for number in range(rounds):
            for kind, home, written in kinds if number % 2 else reversed(kinds):
                with place.clone(union, home, scratch) as root:
                    contender.samples[kind].append(read_through(root / name)[0])
                    if read_through(root / name, True)[1] != expected_checksum(size, written):
                        raise RunError(f"{contender.name} gave the wrong bytes")


def await_joining(union: Union, before: int, gaps: int) -> None:
    """Until the daemon has written the gaps, all but a block, and then nothing for a second."""
    deadline, last = time.monotonic() + JOIN_SECONDS, None
    while (done := union.counters()["backend_write_bytes"] - before) < gaps - BLOCK or done != last:
        if time.monotonic() > deadline:
            raise RunError(f"{union.name} has joined only {done} of {gaps} bytes")
        last = done
        time.sleep(1)


def measure_joining(contender: Contender, size: int, rounds: int, scratch: Path) -> None:
    name, place, union = name_of(size), contender.place, contender.union
    offsets = range(0, size, SCATTER_EVERY)
    expected = expected_checksum(size, offsets)
    with place.home() as home, contender.clone(scratch) as sibling:
        read_through(sibling / name)
        # Joining needs room, of which a cluster without a manager tells only under a quota.
        if place.cephfs:
            os.setxattr(home, "ceph.quota.max_bytes", b"%d" % GIB)
        with place.clone(union, home, scratch) as root:
            change(root / name, offsets, NEW[:BLOCK])
        # The daemon joins nothing on a mount with a limit.
        for _ in range(rounds):
            with place.clone(union, home, scratch, "size=1T") as root:
                contender.samples[SCATTERED].append(read_through(root / name)[0])
        with place.clone(union, home, scratch) as root:
            before = union.counters()["backend_write_bytes"]
            read_through(root / name)
            await_joining(union, before, size - len(offsets) * BLOCK)
        for _ in range(rounds):
            with place.clone(union, home, scratch, "size=1T") as root:
                contender.samples[JOINED].append(read_through(root / name)[0])
                if read_through(root / name, True)[1] != expected:
                    raise RunError(f"{contender.name} gave the wrong bytes")


def contenders_of(stack: contextlib.ExitStack, sizes: list[int], scratch: Path) -> list[Contender]:
    say("writing the image")
    local = Place(scratch / "local")
    write_image(local.directory / "image", sizes)
    contenders = [Contender(kind(), local) for kind in (Tenantfs, Overlayfs, FuseOverlayfs)]
    # An emulated Ceph client would only measure the emulator.
    if has_cluster() and not os.environ.get("TENANTFS_GUEST"):
        remote = Place(scratch / "cephfs" / f"bench-{uuid.uuid4().hex[:12]}", scratch / "cephfs")
        # By a client that then leaves, so that nobody has to recall its capabilities.
        with ceph.fuse_mount(scratch / "cephfs"):
            write_image(remote.directory / "image", sizes)
        stack.enter_context(ceph.fuse_mount(scratch / "cephfs"))
        stack.callback(shutil.rmtree, remote.directory)
        contenders += [Contender(kind(), remote) for kind in (Tenantfs, FuseOverlayfs)]
    for contender in contenders:
        stack.enter_context(contender.union)
    return contenders


def write_row(where: str, size: int) -> str:
    return f"{where}: first write to {name_of(size)}, ms"


def writes_tables(report: Report, contenders: list[Contender], sizes: list[int]) -> list[Table]:
    times, traffic = Table("Copy-on-write", Kind.COMPARISON), Table("First write to")
    for each in contenders:
        for size in sizes:
            samples = each.samples[f"write ms, {name_of(size)}"]
            times.add(write_row(each.where, size), each.union.name, *samples)
            if samples := each.samples.get(f"traffic KiB, {name_of(size)}", []):
                traffic.add("tenantfs's Ceph traffic, KiB", name_of(size), *samples)
    if (row := write_row(CEPH, TARGET_SIZE)) in times.rows:
        what = f"CephFS, first write to {name_of(TARGET_SIZE)}"
        speed = times.ratio(row, "fuse-overlayfs", OURS)
        report.target_at_least(50, f"{what}: speed / fuse-overlayfs's", speed)
        growth = times.median(row, OURS) / times.median(write_row(CEPH, MIB), OURS)
        report.target_at_most(3, f"{what}: time / that to 1 MiB", growth)
        moved = traffic.median("tenantfs's Ceph traffic, KiB", name_of(TARGET_SIZE))
        report.target_at_most(1024, f"{what}: traffic, KiB", moved)
    return [times, traffic]


def publish(contenders: list[Contender], sizes: list[int], arguments: argparse.Namespace) -> None:
    report, others = Report(arguments), Table("")
    conditions = f"reads of {name_of(min(sizes[-1], READ_SIZE))}"
    tables = []
    if not arguments.guest:
        conditions += f", appends to {name_of(sizes[-1])}"
        tables = writes_tables(report, contenders, sizes)
    for each in contenders:
        report.note(each.union)
        others.rows[each.name] = each.samples.only(UNCHANGED, CHANGED, SCATTERED, JOINED, STORED)
        if isinstance(each.union, Tenantfs):
            kept = others.ratio(each.name, CHANGED, UNCHANGED)
            report.target_at_least(0.9, f"{each.where}: speed of reading changed / unchanged", kept)
            if each.samples.get(JOINED):
                what = f"{each.where}: speed of reading joined / scattered"
                report.target_at_least(1.2, what, others.ratio(each.name, JOINED, SCATTERED))
            if STORED in each.samples:
                excess = each.samples.median(STORED) / APPENDING_CLONES
                report.target_at_most(1.1, f"{each.where}: bytes stored / appended", excess)
    report.publish(conditions, *tables, others)


def arguments_parse() -> argparse.Namespace:
    parser = parser_new(__doc__, rounds=5)
    parser.add_argument(
        "--largest", type=positive, default=GIB // MIB, metavar="MIB", help="leave out larger files"
    )
    return parser.parse_args()


def measure_writes(
    contenders: list[Contender], sizes: list[int], rounds: int, scratch: Path
) -> None:
    for number in range(rounds):
        say(f"first writes, round {number + 1} of {rounds}")
        for size in sizes:
            for contender in rotated(contenders, number):
                measure_first_write(contender, size, scratch)
    for contender in contenders:
        say(f"appends: {contender.name}")
        measure_appends(contender, sizes[-1], scratch)


def main() -> int:
    arguments = arguments_parse()
    if arguments.guest and not os.environ.get("TENANTFS_GUEST"):
        return rerun_in_guest()
    sizes = [size for size in SIZES if size <= arguments.largest * MIB]
    read_size, scatter_size = min(sizes[-1], READ_SIZE), min(sizes[-1], SCATTER_SIZE)
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        needed = sorted({scatter_size, read_size}) if arguments.guest else sizes
        contenders = contenders_of(stack, needed, scratch)
        run("sync", "--file-system", scratch)
        if not arguments.guest:
            measure_writes(contenders, sizes, arguments.rounds, scratch)
        for contender in contenders:
            say(f"reads: {contender.name}")
            measure_reads(contender, read_size, arguments.rounds, scratch)
            # Without the fast path, a local upper layer is not joined.
            if isinstance(contender.union, Tenantfs) and (
                arguments.guest or contender.place.cephfs
            ):
                measure_joining(contender, scatter_size, arguments.rounds, scratch)
        publish(contenders, sizes, arguments)
    return 0


if __name__ == "__main__":
    run_main(main)
