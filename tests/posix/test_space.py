# SPDX-License-Identifier: Apache-2.0
"""An upper layer that is really full. tests/crash makes each single step fail."""

import itertools
import os
import time

import pytest

from blocks import partial
from harness.programs import run, wait_until
from harness.store import Layer, Store
from model import trees
from model.effort import guest_once
from model.layers import content, file, link
from model.syscalls import RENAME_EXCHANGE, opened, outcome, punch_hole, renameat2

pytestmark = [guest_once, pytest.mark.spares_guest]

MIB = 1 << 20
QUOTA = 8 * MIB
FULL = ("ENOSPC", "EDQUOT")
IMAGE = {
    "top": file("top"),
    "a/b/file": file((1, 50_000)),
    "a/b/other": file("other"),
    "tree/sub/one": file("one"),
    "tree/two": file("two"),
    "links/first": file("linked"),
    "links/second": link("links/first"),
}


@pytest.fixture
def small(store, scratch):
    """Arguments for `mount` that give an upper layer of QUOTA bytes."""
    if store.kind == "ceph":
        # Both are under one quota, since CephFS does not rename from one quota to another.
        parent = store.layer({"upper/": "", "work/": ""})
        parent.set(".", xattrs={"ceph.quota.max_bytes": str(QUOTA).encode()})
        return {"upper": Layer(store, parent / "upper"), "work": Layer(store, parent / "work")}
    (scratch / "small").mkdir()
    run("/sbin/mkfs.ext4", "-q", "-m0", "-N256", "-b4096", "-O^has_journal", scratch / "disk", "8M")
    run("mount", "-o", "loop", scratch / "disk", scratch / "small")
    disk = Store(scratch / "small")
    return {"upper": disk.layer(), "work": disk.layer()}


def fill_blocks(clone):
    deadline = time.monotonic() + 60
    with opened(clone / "filler", os.O_WRONLY | os.O_CREAT) as fd:
        for size in 256 * 1024, 4096:
            while isinstance(result := outcome(os.write, fd, b"x" * size), int):
                if os.fstat(fd).st_size > QUOTA:
                    # CephFS learns of the excess only once the MDS has added it up.
                    os.fsync(fd)
                    time.sleep(0.1)
                    assert time.monotonic() < deadline, "the upper layer never fills"
            assert result in FULL


def fill_inodes(clone):
    for n in itertools.count():
        assert n < 1000, "the upper layer never fills"
        if result := outcome(os.mknod, clone / f"filler{n or ''}"):
            assert result in FULL
            return


@pytest.fixture(params=[fill_blocks, fill_inodes], ids=["blocks", "inodes"])
def fill(request, store):
    if store.kind == "ceph" and request.param is fill_inodes:
        pytest.skip("CephFS applies a quota of files only some seconds after it is reached")
    return request.param


def test_df_shows_the_upper_layers_quota(layer, mount, small):
    clone = mount(layer(IMAGE), **small)
    space = os.statvfs(clone)
    assert 0.9 * QUOTA <= space.f_blocks * space.f_frsize <= QUOTA
    assert 0 < space.f_bavail <= space.f_blocks
    if small["upper"].store.kind == "local":
        fill_blocks(clone)
        assert os.statvfs(clone).f_bavail * space.f_frsize < 64 * 1024


def test_deleting_works_when_the_upper_layer_is_full(layer, mount, small, fill):
    clone = mount(layer(IMAGE), **small)
    fill(clone)
    for name in "top", "a/b/file", "links/first", "tree/sub/one", "tree/two":
        (clone / name).unlink()
    for name in "tree/sub", "tree":
        (clone / name).rmdir()
    (clone / "filler").unlink()
    clone.remount()
    left = {path for path in trees.snapshot(clone.path) if not path.startswith("filler")}
    assert left == {".", "a", "a/b", "a/b/other", "links", "links/second"}
    assert (clone / "links/second").stat().st_nlink == 1


def test_a_full_upper_layer_can_be_mounted(layer, mount, small, fill):
    clone = mount(layer(IMAGE), **small)
    fill(clone)
    clone.remount()
    (clone / "top").unlink()
    assert not (clone / "top").exists()


def overwrite(path):
    with opened(path, os.O_WRONLY) as fd:
        os.write(fd, b"x")


def test_an_operation_on_a_full_upper_layer_happens_wholly_or_not_at_all(layer, mount, small, fill):
    clone = mount(layer(IMAGE), **small)
    (clone / "top").unlink()
    (clone / "tree/two").unlink()
    fill(clone)
    operations = [
        (overwrite, "a/b/file"),
        (os.mkdir, "top"),
        (os.mknod, "tree/two"),
        (os.link, "a/b/other", "tree/linked"),
        (os.rename, "links/first", "tree/sub/one"),
        (os.rename, "tree/sub", "a/sub"),
        (lambda old, new: renameat2(old, new, RENAME_EXCHANGE), "a/b", "links"),
    ]
    before = trees.snapshot(clone.path)
    for function, *names in operations:
        result = outcome(function, *(clone / name for name in names))
        clone.drop_caches()
        after = trees.snapshot(clone.path)
        if result is None:
            assert after != before
        else:
            assert result in FULL
            trees.assert_same(after, before, f"{function.__name__} of {names} failed, and yet")
        before = after


def test_a_file_too_large_to_copy_up_stays_as_it_was(layer, mount, small):
    data = (1, QUOTA + MIB)
    clone = mount(layer({"large": file(data)}), **small, options="cow=file")
    assert outcome(overwrite, clone / "large") in FULL
    clone.drop_caches()
    assert trees.checksum((clone / "large").read_bytes()) == trees.checksum(content(data))
    (clone / "fits").write_bytes(b"x" * MIB)


@pytest.mark.stores("local")
def test_a_partial_file_whose_map_finds_no_room_can_be_deleted(store, mount, small):
    image = store.layer({"other": ""})
    partial.sparse(image, "large", 1 << 40)
    clone = mount(image, **small, checked=None)
    with opened(clone / "large", os.O_WRONLY) as fd:
        os.pwrite(fd, b"first", 0)
        os.fsync(fd)
        offsets = itertools.count(partial.UNIT, partial.UNIT)
        while isinstance(outcome(os.pwrite, fd, b"x" * 65536, next(offsets)), int):
            pass
        for _ in range(4000):
            punch_hole(fd, next(offsets), partial.BLOCK)
        assert outcome(os.fsync, fd) == "ENOSPC"
        (clone / "other").unlink()
        (clone / "large").unlink()
    wait_until(lambda: os.statvfs(clone.path).f_bavail > 256, "the file's space")
    clone.tenant.sync()
