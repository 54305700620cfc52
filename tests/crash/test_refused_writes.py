# SPDX-License-Identifier: Apache-2.0
"""Reads show just the bytes that a write accepted, and a full disk says ENOSPC by every route."""

import itertools
import os

import pytest

from blocks.partial import BLOCK, MIB, assert_bytes, patched
from crash import routes
from crash.backlogs import try_sync
from crash.disks import KINDS, filled, mount_tmpfs
from harness import kernel
from harness.images import noise
from harness.programs import wait_until
from harness.store import Layer, Store
from model.effort import guest_once, scaled
from model.syscalls import opened, outcome
from rig import uring

pytestmark = guest_once

HEAD = noise(2 * BLOCK)
ROUTES = {
    "write": (os.pwrite, 0),
    "splice": (routes.spliced, 0),
    "direct": (os.pwrite, os.O_DIRECT),
    "aio": (routes.asynchronous, os.O_DIRECT),
}
# Within a page, over whole pages, ending within one, and too long for one request.
RANGES = [(5 * BLOCK + 7, 100), (BLOCK, 8 * BLOCK), (BLOCK + 9, 30_000), (0, MIB + 50_000)]


@pytest.fixture
def disk(scratch):
    return Store(mount_tmpfs(scratch / "small", "4M"))


@pytest.mark.once
@pytest.mark.stores("local")
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", scaled(guest=["partial"], host=KINDS, long=KINDS))
def test_refused_bytes_are_not_read_back(files_on, disk, kind, route):
    write, flags = ROUTES[route]
    trials = list(itertools.product(RANGES, ["full", "short"], ["cached", "cold"]))
    names = [str(number) for number in range(len(trials))]
    size = MIB + 20 * BLOCK
    tree, old = files_on(kind, disk, names, size, HEAD), HEAD.ljust(size, b"\0")
    for name, ((offset, length), space, cache) in zip(names, trials, strict=True):
        room = 0 if space == "full" else max(length // BLOCK - 4, 0) * BLOCK
        with opened(tree / name) as reader, opened(tree / name, os.O_RDWR | flags) as fd:
            os.posix_fadvise(reader, 0, 0, os.POSIX_FADV_DONTNEED)
            if cache == "cached":
                os.pread(reader, size, 0)
            with filled(disk.root, room):
                result = outcome(write, fd, b"n" * length, offset)
            print(offset, length, space, cache, result)
            assert result == "ENOSPC" or result in range(1, length)
            expected = patched(old, (offset, b"n" * (0 if result == "ENOSPC" else result)))
            assert_bytes(os.pread(reader, size, 0), expected)
            os.posix_fadvise(reader, 0, 0, os.POSIX_FADV_DONTNEED)
            assert_bytes(os.pread(reader, size, 0), expected)
            os.ftruncate(fd, 0)


@pytest.mark.once
@pytest.mark.stores("local")
@pytest.mark.parametrize("kind", scaled(guest=["partial"], host=KINDS, long=KINDS))
def test_a_refused_store_into_a_mapping_is_reported_and_does_not_stay(files_on, disk, kind):
    tree = files_on(kind, disk, ["file"], MIB)
    with opened(tree / "file", os.O_RDWR) as fd:
        with filled(disk.root):
            assert outcome(routes.mapped, fd, b"n" * 30_000, 2 * BLOCK) == "ENOSPC"
        # The kernel cannot drop a page until its write-back has ended.
        wait_until(lambda: b"n" not in os.pread(fd, MIB, 0), "the pages to go")
    assert outcome(kernel.syncfs, tree.path) == "ENOSPC"
    assert f"cannot sync {tree.path}: No space" in try_sync(tree.tenant).stderr
    tree.tenant.sync()


@pytest.mark.once
@pytest.mark.stores("local")
@pytest.mark.xdist_group("ring")
@pytest.mark.parametrize("cache", ["cached", "cold"])
def test_a_mount_with_a_ring_refuses_a_part_of_a_page(store, mount, disk, cache):
    """Its thread commits the reply only on return, so it must not wait for the page's lock."""
    if not uring.PARAMETER.exists():
        pytest.skip("this kernel's FUSE has no io_uring")
    old = noise(MIB)
    with uring.parameter(True):
        clone = mount(store.layer({"file": old}), upper=disk.layer(), options="io_uring")
        with opened(clone / "file", os.O_RDWR) as fd:
            os.pwrite(fd, old[:1], 0)
            if cache == "cached":
                os.pread(fd, MIB, 0)
            with filled(disk.root):
                assert outcome(os.pwrite, fd, b"n" * 5000, 8 * BLOCK) == "ENOSPC"
            assert_bytes(os.pread(fd, MIB, 0), old)
        clone.unmount()


@pytest.mark.stores("ceph")
def test_bytes_that_a_quota_refuses_are_not_read_back(store, mount):
    parent = store.layer({"upper/": "", "work/": ""})
    parent.set(".", xattrs={"ceph.quota.max_bytes": str(MIB).encode()})
    layers = {name: Layer(store, parent / name) for name in ("upper", "work")}
    old = noise(MIB // 2)
    clone = mount(store.layer({"file": old}), **layers)
    with opened(clone / "file", os.O_RDWR) as fd:
        os.pwrite(fd, old[:1], 0)
        assert_bytes(os.pread(fd, MIB, 0), old)
        parent.set(".", xattrs={"ceph.quota.max_bytes": str(BLOCK).encode()})
        # This makes the daemon ask for the quota.
        assert os.statvfs(clone.path).f_bavail <= 1
        assert outcome(os.pwrite, fd, b"n" * 10 * BLOCK, len(old) - 5 * BLOCK) == "EDQUOT"
        assert_bytes(os.pread(fd, MIB, 0), old)
    parent.set(".", xattrs={"ceph.quota.max_bytes": b"0"})


@pytest.mark.once
@pytest.mark.stores("local")
def test_a_write_whose_map_finds_no_room_is_not_refused_and_then_shown(
    files_on, scratch, new_tenant
):
    """With no room in the journal either, the map is saved before the write is answered."""
    offsets = range(MIB, 61 * MIB, MIB)
    # Too small for the work area to set a reserve aside.
    disk = Store(mount_tmpfs(scratch / "small", "768K"))
    tenant = new_tenant(journal_size=0)
    clone = files_on("partial", disk, ["file"], 64 * MIB, tenant=tenant)
    clone.checked = None
    with opened(clone / "file", os.O_RDWR) as fd:
        for offset in offsets:
            with filled(disk.root, BLOCK):
                result = outcome(os.pwrite, fd, b"n" * BLOCK, offset)
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            assert os.pread(fd, 1, offset) == (b"n" if result == BLOCK else b"\0")
            if "cannot save its block map" in tenant.log():
                return
    pytest.fail("the map always found room")
