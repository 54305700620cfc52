# SPDX-License-Identifier: Apache-2.0
"""What each thing in an upper layer is charged, and how the count is shown."""

import os

import pytest

from harness.images import noise
from harness.programs import run
from harness.store import Store
from limits.usage import (
    BLOCK,
    KIB,
    LEAST,
    LINK,
    MIB,
    assert_exact,
    await_usage,
    reported,
    usage_of,
)
from model.effort import guest_once
from model.syscalls import fallocate, link_descriptor, opened, outcome, punch_hole

pytestmark = [guest_once, pytest.mark.spares_guest]

KEEP_SIZE = 1


def test_an_image_file_is_charged_only_for_the_blocks_that_are_its_own(store, mount):
    clone = mount(store.layer({"large": noise(4 * MIB), "gone": "gone"}), options="size=64K")
    (clone / "gone").unlink()
    assert usage_of(clone) == (0, 0)
    (clone / "large").chmod(0o600)
    os.chown(clone / "large", 5, 6)
    (clone / "large").rename(clone / "moved")
    assert usage_of(clone) == (LEAST, 1)
    with opened(clone / "moved", os.O_RDWR) as fd:
        for _ in range(2):
            os.pwrite(fd, b"ab", MIB - 1)
            assert usage_of(clone) == (2 * BLOCK, 1)
        os.pwrite(fd, b"c", 4 * MIB)
        assert usage_of(clone) == (3 * BLOCK, 1)
        os.ftruncate(fd, MIB)
        assert usage_of(clone) == (BLOCK, 1)
    assert_exact(clone)


def test_a_file_is_charged_for_its_length_whatever_its_holes(store, mount):
    clone = mount(store.layer(), options="size=1M")
    with opened(clone / "file", os.O_RDWR | os.O_CREAT) as fd:
        os.ftruncate(fd, 100 * KIB)
        assert usage_of(clone) == (100 * KIB, 1)
        os.pwrite(fd, b"x", 200 * KIB)
        punch_hole(fd, 0, 2 * MIB)
        assert usage_of(clone) == (200 * KIB + BLOCK, 1)
        os.posix_fallocate(fd, 0, 300 * KIB)
        assert usage_of(clone) == (300 * KIB, 1)
        os.ftruncate(fd, 1)
        assert usage_of(clone) == (BLOCK, 1)
    assert_exact(clone)


@pytest.mark.stores("local")
def test_no_blocks_are_taken_past_the_end_of_a_file(store, mount):
    clone = mount(store.layer(), options="size=1M")
    with opened(clone / "file", os.O_RDWR | os.O_CREAT) as fd:
        fallocate(fd, KEEP_SIZE, 0, MIB)
        assert outcome(fallocate, fd, KEEP_SIZE, MIB, MIB) == "ENOSPC"
    assert (clone.upper / "file").stat().st_blocks == 0
    assert usage_of(clone) == (LEAST, 1)


def test_a_file_with_several_names_is_charged_once(store, mount):
    image = store.layer({"first": noise(40 * KIB)})
    os.link(image / "first", image / "second")
    clone = mount(image)
    (clone / "new").write_bytes(noise(80 * KIB))
    os.link(clone / "new", clone / "other")
    assert usage_of(clone) == (80 * KIB + LINK, 1)
    (clone / "new").unlink()
    assert usage_of(clone) == (80 * KIB, 1)
    assert (clone / "first").samefile(clone / "second")
    for name in "first", "second":
        with opened(clone / name, os.O_WRONLY) as fd:
            os.write(fd, b"x")
    assert usage_of(clone) == (120 * KIB + LINK, 2)
    assert_exact(clone)
    for name in os.listdir(clone.mount()):
        (clone / name).unlink()
    await_usage(clone, 0, 0)


def test_a_file_with_no_name_is_charged_while_it_is_open(store, mount):
    clone = mount(store.layer({"old": noise(2 * BLOCK)}))
    with (
        opened(clone / "new", os.O_RDWR | os.O_CREAT) as new,
        opened(clone / "old", os.O_RDWR) as old,
        opened(clone, os.O_RDWR | os.O_TMPFILE) as dropped,
        opened(clone, os.O_RDWR | os.O_TMPFILE) as kept,
    ):
        (clone / "new").unlink()
        (clone / "old").unlink()
        for fd in new, old, dropped, kept:
            os.write(fd, b"x")
        assert usage_of(clone) == (5 * BLOCK, 4)
        link_descriptor(kept, clone / "kept")
    await_usage(clone, BLOCK, 1)
    assert_exact(clone)


def test_df_shows_the_limits(store, mount):
    clone = mount(store.layer(), options="size=8M,inodes=100")
    (clone / "file").write_bytes(noise(MIB))
    shown = run("df", "-B1", "--output=size,used,avail,itotal,iused,iavail", clone.path).stdout
    assert list(map(int, shown.split()[-6:])) == [8 * MIB, MIB, 7 * MIB, 100, 1, 99]


@pytest.mark.stores("local")
def test_df_shows_the_room_of_a_store_that_has_less(store, mount, scratch):
    (scratch / "small").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=4M,nr_inodes=300", "tmpfs", scratch / "small")
    clone = mount(
        store.layer(), upper=Store(scratch / "small").layer(), options="size=1G,inodes=1M"
    )
    (clone / "file").write_bytes(noise(MIB))
    shown, real = os.statvfs(clone), os.statvfs(scratch / "small")
    assert shown.f_bavail * shown.f_frsize == real.f_bavail * real.f_frsize
    assert (shown.f_blocks - shown.f_bfree) * shown.f_frsize == MIB
    assert (shown.f_files, shown.f_ffree) == (real.f_ffree + 1, real.f_ffree)


@pytest.mark.once
def test_status_shows_the_usage_and_the_limits(store, mount, tenant):
    image = store.layer()
    clone = mount(image, options="size=2MiB")
    (clone / "file").write_text("x")
    limits = {"bytes_limit": 2 * MIB, "inodes_limit": None}
    assert reported(clone) == {"bytes": BLOCK, "inodes": 1} | limits
    assert (
        "4096 of 2097152 bytes, 1 inodes" in tenant.run("tenantctl", "status", tenant.name).stdout
    )
    assert reported(mount(image, upper=False)) is None
