# SPDX-License-Identifier: Apache-2.0
"""A limit binds by every route, and leaves the container a way to make room."""

import itertools
import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from crash import routes
from harness.images import noise
from harness.programs import wait_until
from limits.usage import BLOCK, KIB, LEAST, MIB, assert_exact, await_usage, fill, usage_of
from model.effort import guest_once
from model.syscalls import ACL_DEFAULT, acl, opened, outcome, punch_hole
from rig import calls

pytestmark = [guest_once, pytest.mark.spares_guest]

LARGE = noise(MIB)
IMAGE = {"large": LARGE, "small": "small", "a/b/c/file": "file", "a/b/other": "other"}


def until_refused(make):
    """How often `make(name)` succeeds."""
    for count in itertools.count():
        assert count < 2000, "the limit does not bind"
        if result := outcome(make, f"n{count}"):
            assert result == "ENOSPC"
            return count


@pytest.mark.parametrize("chunk", [3000, MIB])
def test_a_writer_gets_exactly_the_limit(store, mount, chunk):
    clone = mount(store.layer(), options="size=2500K")
    assert fill(clone / "file", chunk) == 2500 * KIB
    assert (clone / "file").read_bytes() == b"x" * 2500 * KIB
    assert os.statvfs(clone).f_bavail == 0


def test_concurrent_writers_cannot_pass_the_limits_together(store, mount):
    clone = mount(store.layer(), options="size=8M,inodes=200")
    for n in range(8):
        (clone / f"{n}").mkdir()
        (clone / f"{n}/file").write_bytes(bytes(BLOCK))

    def make_files(n):
        return until_refused(lambda name: os.mknod(clone / f"{n}/{name}"))

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(make_files, range(8))) == 200 - 16
        written = sum(pool.map(lambda n: fill(clone / f"{n}/file", 100_000), range(8)))
    assert written == 8 * MIB - 16 * BLOCK - 184 * LEAST
    assert_exact(clone)


def direct(fd, data, offset):
    with opened(f"/proc/self/fd/{fd}", os.O_WRONLY | os.O_DIRECT) as again:
        aligned = mmap.mmap(-1, len(data))
        aligned[:] = data
        return os.pwrite(again, aligned, offset)


def copied(fd, data, offset):
    with opened(os.path.dirname(os.readlink(f"/proc/self/fd/{fd}")) + "/filler") as source:
        return calls.copy_file_range(source, fd, len(data), 0, offset)


def test_a_full_layer_refuses_data_by_every_route_and_never_shows_it(store, mount):
    clone = mount(store.layer(IMAGE), options="size=256K")
    own = noise(2 * BLOCK, seed=1)
    (clone / "own").write_bytes(own)
    with opened(clone / "large", os.O_WRONLY) as fd:
        os.write(fd, LARGE[:1])
    fill(clone / "filler")
    for name, offset, content in ("own", len(own), own), ("large", 8 * BLOCK, LARGE):
        with opened(clone / name, os.O_RDWR) as fd:
            for route in os.pwrite, direct, copied, routes.spliced, routes.asynchronous:
                assert outcome(route, fd, b"r" * BLOCK, offset) == "ENOSPC", (name, route)
                assert os.pread(fd, 2 * MIB, 0) == content, (name, route)
            assert outcome(os.posix_fallocate, fd, offset, BLOCK) == "ENOSPC"
            assert outcome(os.ftruncate, fd, len(content) + 1) == "ENOSPC"
    with opened(clone / "large", os.O_RDWR) as fd:
        assert outcome(punch_hole, fd, 8 * BLOCK, BLOCK) == "ENOSPC"
        assert outcome(routes.mapped, fd, b"r" * BLOCK, 8 * BLOCK) == "ENOSPC"
    # The mapping showed them before it was refused, and the kernel drops them only after the reply.
    wait_until(lambda: (clone / "large").read_bytes() == LARGE, "the refused bytes to go")
    assert usage_of(clone).bytes == 256 * KIB
    assert_exact(clone)


def test_what_a_file_has_been_charged_for_can_be_written_when_full(store, mount):
    clone = mount(store.layer(IMAGE), options="size=256K")
    with (
        opened(clone / "sparse", os.O_RDWR | os.O_CREAT) as sparse,
        opened(clone / "large", os.O_RDWR) as large,
    ):
        os.ftruncate(sparse, 16 * BLOCK)
        os.posix_fallocate(large, 8 * BLOCK + 1, BLOCK)
        fill(clone / "filler")
        for fd in sparse, large:
            routes.mapped(fd, b"m" * BLOCK, 8 * BLOCK + 1)
    clone.remount()
    expected = LARGE[: 8 * BLOCK + 1] + b"m" * BLOCK + LARGE[9 * BLOCK + 1 :]
    assert (clone / "large").read_bytes() == expected
    assert (clone / "sparse").read_bytes().count(b"m") == BLOCK


@pytest.mark.parametrize("limit", ["size=16K", "inodes=1"])
def test_a_full_layer_refuses_every_new_object(store, mount, limit):
    clone = mount(store.layer(IMAGE), options=limit)
    (clone / "filler").write_bytes(bytes(16 * KIB))
    before = clone.snapshot()
    attempts = [
        (os.open, clone / "new", os.O_CREAT),
        (os.open, clone, os.O_RDWR | os.O_TMPFILE),
        (os.mkdir, clone / "new"),
        (os.mkfifo, clone / "new"),
        (os.symlink, "target", clone / "new"),
        (os.chmod, clone / "large", 0o600),
        (os.chmod, clone / "a", 0o700),
        (os.rename, clone / "small", clone / "new"),
        (os.link, clone / "small", clone / "new"),
        (os.truncate, clone / "small", 1),
        (os.setxattr, clone / "small", "user.a", b"b"),
    ]
    assert [outcome(*attempt) for attempt in attempts] == ["ENOSPC"] * len(attempts)
    assert clone.snapshot() == before
    assert usage_of(clone) == (16 * KIB, 1)


def test_a_limit_on_bytes_bounds_what_has_no_data(store, mount):
    image = store.layer()
    clone = mount(image, options="size=32K")
    assert until_refused(lambda name: os.mkdir(clone / name)) == 8
    clone = mount(image, options="size=32K")
    assert until_refused(lambda name: os.mknod(clone / name)) == 64
    clone = mount(image, options="size=32K")
    assert until_refused(lambda name: os.symlink("t" * 1024, clone / name)) == 32
    clone = mount(image, options="size=32K")
    os.mknod(clone / "file")
    assert until_refused(lambda name: os.link(clone / "file", clone / name)) == 126

    clone = mount(image, options="size=32K")
    (clone / "filler").write_bytes(bytes(28 * KIB))
    os.setxattr(clone / "filler", "user.a", bytes(3000))
    assert outcome(os.setxattr, clone, "user.b", bytes(2000)) == "ENOSPC"
    assert os.listxattr(clone) == []
    os.setxattr(clone / "filler", "user.a", bytes(1000))
    os.setxattr(clone, "user.b", bytes(2000))
    assert_exact(clone)

    clone = mount(image, options="size=32K")
    users = ",".join(f"u:{uid}:r--" for uid in range(1, 200))
    os.setxattr(clone, ACL_DEFAULT, acl(f"u::rwx,{users},g::r-x,m::rwx,o::---"))
    assert until_refused(lambda name: os.mknod(clone / name)) == 18
    assert_exact(clone)


@pytest.mark.parametrize("cow", ["block", "file"])
def test_deleting_works_when_full_and_makes_room_at_once(store, mount, cow):
    image = store.layer(IMAGE)
    os.link(image / "large", image / "twin")
    clone = mount(image, options=f"size=64K,inodes=1,cow={cow}")
    for _ in range(20):
        assert fill(clone / "filler") == 64 * KIB
        (clone / "filler").unlink()
    fill(clone / "filler")
    for name in "small", "a/b/c/file", "twin", "large", "a/b/other":
        (clone / name).unlink()
    for name in "a/b/c", "a/b", "a":
        (clone / name).rmdir()
    await_usage(clone, 64 * KIB, 1)
    assert_exact(clone)


def test_a_limit_below_the_usage_refuses_only_growth(store, mount):
    clone = mount(store.layer())
    for name in "abc":
        (clone / name).write_bytes(bytes(40 * KIB))
    clone.options = "size=64K,inodes=2"
    clone.remount()
    space = os.statvfs(clone)
    assert (space.f_blocks, space.f_bavail, space.f_files, space.f_ffree) == (16, 0, 2, 0)
    assert fill(clone / "a") == 0
    assert outcome(os.mknod, clone / "new") == "ENOSPC"
    with opened(clone / "a", os.O_WRONLY) as fd:
        assert os.write(fd, bytes(40 * KIB)) == 40 * KIB
    (clone / "b").rename(clone / "c")
    os.truncate(clone / "c", BLOCK)
    assert fill(clone / "a") == 20 * KIB


def test_flatten_stops_at_the_limit(store, mount, tenant):
    clone = mount(store.layer(IMAGE), options="size=512K")
    (clone / "large").chmod(0o600)
    assert "No space" in tenant.run("tenantctl", "flatten", clone.path, check=False).stderr
    assert usage_of(clone) == (LEAST, 1)
    clone.options = "size=1M"
    clone.remount()
    tenant.run("tenantctl", "flatten", clone.path)
    assert usage_of(clone) == (MIB, 1)
    assert_exact(clone)
