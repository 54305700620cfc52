# SPDX-License-Identifier: Apache-2.0
"""Maps that outgrow their marker, or find no room."""

import itertools
import os
import random
import resource

import pytest

from blocks import partial
from blocks.partial import (
    BLOCK,
    HUGE,
    MANY_UNITS,
    UNIT,
    assert_bytes,
    patched,
    read,
    scattered,
    write,
)
from crash.backlogs import ship
from harness.images import noise
from harness.programs import wait_until
from model.effort import guest_once, patient, scaled
from model.syscalls import opened, outcome

pytestmark = [guest_once, patient, pytest.mark.spares_guest]

SIZE = (MANY_UNITS + 1) * UNIT


@pytest.fixture
def image(store):
    layer = store.layer()
    partial.sparse(layer, "file", SIZE, (0, b"origin"))
    return layer


@pytest.fixture
def spilled(image, mount):
    clone = mount(image, checked=None)
    write(clone / "file", *scattered())
    assert len(partial.map_files(clone)) == 1
    return clone


def test_a_terabyte_under_random_writes(store, mount):
    """Its map takes more than the 64 KiB of xattrs that CephFS allows."""
    count, image = scaled(guest=100, host=2000, long=20_000), store.layer()
    offsets = [n * BLOCK for n in random.Random(1).sample(range(0, HUGE // BLOCK - 1, 2), count)]
    kept = [(at + BLOCK, b"origin") for at in offsets[:10]]
    partial.sparse(image, "file", HUGE, *kept)
    clone = mount(image, checked=None)
    for start in range(0, count, count // 4):
        write(clone / "file", *[(at, b"%20d" % at) for at in offsets[start:][: count // 4]])
    (stored,) = partial.map_files(clone)
    assert 34 * count < stored.stat().st_size <= 42 * count

    for each in mount.above(clone, checked=None), clone:
        with opened((each if each.is_mounted() else each.mount()) / "file") as fd:
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
            assert all(os.pread(fd, 21, at) == b"%20d\0" % at for at in offsets)
            assert all(os.pread(fd, len(data), at) == data for at, data in kept)
        each.unmount()


def test_a_map_file_does_not_grow_with_the_number_of_syncs(spilled):
    pieces = scattered()
    with opened(spilled / "file", os.O_WRONLY) as fd:
        for block in range(2, 80):
            for offset, data in scattered(block=block):
                os.pwrite(fd, data, offset)
                pieces.append((offset, data))
            os.fsync(fd)
    (stored,) = partial.map_files(spilled)
    assert stored.stat().st_size < 72 * 1024 < 35 * len(pieces)
    spilled.remount()
    assert_bytes((spilled / "file").read_bytes(), patched(bytes(SIZE), (0, b"origin"), *pieces))


@pytest.mark.parametrize("how", ["unlink", "replace", "empty", "flatten", "unmount", "crash"])
@pytest.mark.parametrize("linked", [False, True], ids=["single", "linked"])
def test_a_map_file_goes_with_its_file(image, mount, new_tenant, how, linked):
    if linked:
        image.link("other", "file")
    clone = mount(image, checked=None, tenant=new_tenant() if how == "crash" else None)
    write(clone / "file", *scattered())
    if linked:
        (clone / "other").unlink()
    assert len(partial.map_files(clone)) == 1

    if how == "replace":
        (clone / "new").touch()
        (clone / "new").rename(clone / "file")
    elif how == "empty":
        os.truncate(clone / "file", 0)
    elif how == "flatten":
        clone.tenant.run("tenantctl", "flatten", clone.path)
    else:
        with opened(clone / "file", os.O_RDONLY | os.O_DIRECT) as fd:
            (clone / "file").unlink()
            assert os.pread(fd, 2 * BLOCK, 0) == b"origin".ljust(BLOCK, b"\0") + scattered()[0][1]
            if how == "crash":
                ship(clone)
                clone.tenant.kill()
    if how in ("unmount", "crash"):
        clone.remount()
    wait_until(lambda: not partial.map_files(clone), "the map file to go")


def test_a_map_file_outlasts_all_but_the_last_name(spilled):
    os.link(spilled / "file", spilled / "other")
    spilled.remount()
    (spilled / "file").unlink()
    spilled.remount()
    assert read(spilled / "other", BLOCK, BLOCK) == scattered()[0][1]


@pytest.mark.parametrize("damage", ["missing", "short", "changed", "fifo"])
@pytest.mark.parametrize("role", ["upper", "lower"])
def test_a_damaged_map_file_gives_eio(spilled, mount, tenant, damage, role):
    (stored,) = partial.map_files(spilled)
    spilled.unmount()
    tenant.sync()
    text = stored.read_bytes()
    stored.unlink()
    if damage == "fifo":
        os.mkfifo(stored)
    elif damage != "missing":
        stored.write_bytes(text[:-1] if damage == "short" else text.replace(b"2\n", b"4\n", 1))

    is_upper = role == "upper"
    clone = spilled.mount() if is_upper else mount.above(spilled, checked=None)
    assert [outcome(read, clone / "file", at, 1) for at in (0, BLOCK)] == ["EIO", "EIO"]
    assert outcome(write, clone / "file", (0, bytes(BLOCK))) == "EIO"
    assert "/file: damaged block map" in tenant.log()
    (clone / "file").write_text("anew")
    clone.remount()
    assert (clone / "file").read_text() == "anew"


def test_a_file_whose_xattrs_leave_no_room_for_a_map_is_copied_whole(store, mount):
    old = noise(UNIT)
    clone = mount(store.layer({"file": old}))
    names = (f"user.{number}" for number in itertools.count())
    for size in 2000, 200, 10:
        for _ in range(100):
            if outcome(os.setxattr, clone / "file", next(names), bytes(size)):
                break
        else:
            pytest.skip("this store puts no limit on a file's xattrs")
    write(clone / "file", (5, b"x"), sync=True)
    assert not partial.is_partial(clone, "file")
    assert_bytes(partial.stored_bytes(clone, "file"), patched(old, (5, b"x")))


@pytest.mark.stores("local")
def test_many_files_can_be_written_at_once(store, mount, new_tenant):
    """The daemon keeps only so many maps unsaved, each with its file open."""
    count, image = 300, store.layer()
    for number in range(count):
        partial.sparse(image, str(number), UNIT)
    clone = mount(image, tenant=new_tenant(), checked=None)
    # Written files may keep a quarter of these open, whatever their maps.
    resource.prlimit(clone.tenant.pid, resource.RLIMIT_NOFILE, (512, 512))
    fds = [os.open(clone / str(number), os.O_WRONLY) for number in range(count)]
    try:
        for fd in fds:
            os.pwrite(fd, noise(BLOCK), 0)
        assert len(os.listdir(f"/proc/{clone.tenant.pid}/fd")) < count
    finally:
        for fd in fds:
            os.close(fd)
    clone.remount()
    assert {read(clone / str(number), 0, BLOCK) for number in range(count)} == {noise(BLOCK)}
