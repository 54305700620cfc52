# SPDX-License-Identifier: Apache-2.0
"""An idle daemon joins the scattered blocks of partial files that are being read."""

import os

import pytest

from blocks import partial
from blocks.partial import BLOCK, MIB, UNIT, assert_bytes, comb, patched, write
from crash.disks import filled, mount_tmpfs
from harness import tree
from harness.images import noise
from harness.programs import wait_until
from harness.store import Store
from model.effort import guest_once
from model.syscalls import CAPABILITY, NET_RAW, opened

pytestmark = pytest.mark.modes("off", "on")

OLD = noise(6 * UNIT + 100)
# Three scattered units, and one with a run too few.
PIECES = [*comb(1), *comb(2), *comb(4, runs=15), *comb(5)]
NEW = patched(OLD, *PIECES)
JOINED = {"1-2", "5-5"}


@pytest.fixture
def joins(store, mode):
    if (store.kind, mode) == ("local", "off"):
        pytest.skip("without the fast path, a local upper layer is not joined")


def is_joined(clone):
    return set(partial.items(clone, "file")) >= JOINED


def cloned(store, mount, old=OLD, upper=None, **keywords):
    """The tests' cluster has no manager, so it tells of free space only under a quota."""
    upper = upper or store.layer(name="upper")
    if upper.store.kind == "ceph":
        os.setxattr(upper.path, "ceph.quota.max_bytes", b"%d" % (1 << 30))
    return mount(store.layer({"file": old}), upper=upper, **keywords)


def changed(store, mount, **keywords):
    clone = cloned(store, mount, **keywords)
    write(clone / "file", *PIECES, sync=True)
    clone.remount()
    return clone


def await_a_turn(store, mount):
    """Mounts take their turns in order, so all earlier ones have had one when this is joined."""
    witness = changed(store, mount)
    assert_bytes((witness / "file").read_bytes(), NEW)
    wait_until(lambda: is_joined(witness), "the joining")


def test_scattered_units_are_joined_and_programs_see_no_change(store, mount, joins):
    clone = changed(store, mount)
    os.chmod(clone / "file", 0o4755)
    os.setxattr(clone / "file", CAPABILITY, NET_RAW)
    before = clone.snapshot()
    wait_until(lambda: is_joined(clone), "the joining")

    assert set(partial.items(clone, "file")) - JOINED == {f"4:{int('1' * 15, 16):032x}"}
    clone.drop_caches()
    assert not tree.differences(clone.snapshot(), before, ignore={"ctime"})


@guest_once
def test_a_file_that_is_scattered_while_it_is_open_is_joined(store, mount, joins):
    clone = cloned(store, mount)
    write(clone / "file", PIECES[0])
    with opened(clone / "file") as fd:
        os.pread(fd, BLOCK, 0)
        write(clone / "file", *PIECES, sync=True)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        assert_bytes(os.pread(fd, len(NEW), 0), NEW)
        wait_until(lambda: is_joined(clone), "the joining")
        assert_bytes(os.pread(fd, len(NEW), 0), NEW)


@guest_once
def test_a_file_that_is_scattered_all_over_stays_partial(store, mount, joins):
    old, pieces = OLD[: 3 * UNIT], [*comb(0), *comb(1), *comb(2)]
    clone = cloned(store, mount, old)
    write(clone / "file", *pieces, sync=True)
    clone.remount()
    assert_bytes((clone / "file").read_bytes(), patched(old, *pieces))
    joined = [f"0:{(1 << 128) - 1 - 0b10:032x}", "1-2"]
    wait_until(lambda: partial.items(clone, "file") == joined, "the joining")


@guest_once
@pytest.mark.parametrize("case", ["unread", "read-by-the-block", "limited"])
def test_nothing_is_joined_that_would_not_help_or_might_hurt(store, mount, joins, case):
    clone = changed(store, mount, options="size=1G" if case == "limited" else "")
    before = partial.items(clone, "file")
    if case == "limited":
        assert_bytes((clone / "file").read_bytes(), NEW)
    elif case == "read-by-the-block":
        with opened(clone / "file", os.O_RDONLY | os.O_DIRECT) as fd:
            for offset in range(UNIT, 3 * UNIT, BLOCK):
                assert partial.read_direct(fd, offset) == NEW[offset : offset + BLOCK]
    await_a_turn(store, mount)
    assert partial.items(clone, "file") == before


@pytest.mark.modes("off")
@pytest.mark.stores("local")
def test_a_local_layer_is_not_joined_without_the_fast_path(store, ceph_store, mount):
    clone = changed(store, mount)
    assert_bytes((clone / "file").read_bytes(), NEW)
    await_a_turn(ceph_store, mount)
    assert not is_joined(clone)


@pytest.mark.hook
@pytest.mark.stores("local")
def test_nothing_is_joined_on_a_disk_that_is_nearly_full(store, mount, scratch):
    disk = mount_tmpfs(scratch / "disk", "300M")
    clone = changed(store, mount, upper=Store(disk).layer())
    with filled(disk, room=256 * MIB):
        assert_bytes((clone / "file").read_bytes(), NEW)
        await_a_turn(store, mount)
        assert not is_joined(clone)
    clone.remount()
    assert_bytes((clone / "file").read_bytes(), NEW)
    wait_until(lambda: is_joined(clone), "the joining")
