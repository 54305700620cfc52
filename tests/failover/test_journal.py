# SPDX-License-Identifier: Apache-2.0
"""Every change that was acknowledged outlives the daemon, synced or not."""

import os
from pathlib import Path

import pytest

from blocks import partial
from blocks.partial import BLOCK, MANY_UNITS, MIB, UNIT, assert_bytes, patched, scattered
from harness import tree
from harness.images import noise
from model import layers, trees
from model.operations import Actor
from model.syscalls import CAPABILITY, opened

pytestmark = pytest.mark.spares_guest

IMAGE = {
    "d/small": layers.file("small"),
    "d/large": layers.file((1, 2 * UNIT + 100)),
    "d/program": layers.file("program", mode=0o4755, xattrs={CAPABILITY: ""}),
    "d/link": layers.symlink("small"),
}
NEW, OLD = 0, 1
OPEN = [("open", "d/new", "RDWR|CREAT", "644", NEW), ("open", "d/large", "RDWR", "0", OLD)]
CHANGES = {
    "data": [
        ("write", NEW, (2, 300_000)),
        ("pwrite", NEW, 5, "again"),
        ("put", "d/small", "WRONLY|APPEND", "0", 0, "closed"),
        ("put", "d/program", "WRONLY", "0", 0, "loses its capabilities"),
    ],
    "blocks": [
        ("pwrite", OLD, UNIT - 9, (2, BLOCK + 20)),
        ("pwrite", OLD, 2 * UNIT + 100, (3, 9000)),
        ("store", OLD, 5, "through a mapping"),
        ("punch", OLD, 3 * BLOCK, 5 * BLOCK + 1),
        ("copy", OLD, NEW, UNIT - BLOCK, 0, 3 * BLOCK),
    ],
    "sizes": [
        ("write", NEW, (2, 9000)),
        ("truncate", NEW, 100),
        ("truncate", NEW, 20_000),
        ("pwrite", OLD, UNIT, "cut off"),
        ("truncate", OLD, UNIT - 7),
        ("allocate", OLD, UNIT, UNIT),
        ("put", "d/small", "WRONLY|TRUNC", "0", 0, "x"),
    ],
    "attributes": [
        ("write", NEW, "data"),
        ("chown", NEW, 5, 6),
        ("chmod", NEW, "4750"),
        ("utime", NEW, 1_234_567_890_123_456_789),
        ("pwrite", OLD, 0, "data"),
        ("setxattr", OLD, "user.a", "b", 0),
        ("utime", OLD, 7),
        ("chown", "d/link", 7, 8),
        ("chmod", "d", "1700"),
        ("utime", "d", 9),
    ],
    "names that are used again": [
        ("write", NEW, "first"),
        ("rename", "d/new", "d/small", ""),
        ("put", "d/new", "WRONLY|CREAT|EXCL", "600", 0, "second, and longer"),
        ("unlink", "d/new"),
        ("put", "d/new", "WRONLY|CREAT|EXCL", "640", 0, "third"),
        ("pwrite", OLD, 0, "moved"),
        ("rename", "d/large", "d/new", "exchange"),
        ("rename", "d", "e", ""),
        ("mkdir", "d", "755"),
    ],
    "around a sync": [
        ("write", NEW, "old old"),
        ("chmod", NEW, "600"),
        ("pwrite", OLD, UNIT, "synced"),
        ("fsync", NEW),
        ("fsync", OLD),
        ("pwrite", NEW, 0, "new"),
        ("chmod", NEW, "640"),
        ("pwrite", OLD, 0, "not synced"),
    ],
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_acknowledged_change_outlives_the_daemon(store, mount, tenant, scratch, change):
    image, upper = store.layer(), store.layer()
    layers.write_layer(image.path, IMAGE)
    layers.write_layer(upper.path, {})
    clone = mount(image, upper=upper)
    plain = layers.write_merged(scratch / "plain", [IMAGE])
    with Actor(plain) as oracle, Actor(clone.path) as subject:
        for actor in oracle, subject:
            for operation in OPEN + CHANGES[change]:
                assert not isinstance(actor.run("root", *operation), str), operation
        times = {path: status.st_mtime_ns for path, status in trees.walk(clone.path)}
        # The first successor must not drop what it has replayed until the store holds it.
        tenant.fail_over()
        tenant.fail_over()
    for forget in clone.drop_caches, clone.remount:
        forget()
        trees.assert_same(trees.snapshot(clone.path), trees.snapshot(plain))
        assert {path: status.st_mtime_ns for path, status in trees.walk(clone.path)} == times


def test_times_stay_though_the_journal_has_no_more_to_say_of_them(store, mount, tenant):
    """The MDS gives a dead client's files the time at which their data reached it."""
    image = store.layer()
    image.file("copied", "content", mtime_ns=7)
    clone = mount(image, options="cow=file")
    (clone / "copied").chmod(0o600)
    with opened(clone / "synced", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"content")
        os.utime(fd, ns=(9, 9))
        os.fsync(fd)
        tenant.sync()
        tenant.fail_over()
    for forget in clone.drop_caches, clone.remount:
        forget()
        assert [(clone / name).stat().st_mtime_ns for name in ("copied", "synced")] == [7, 9]


def test_the_blocks_of_a_large_map_outlive_the_daemon(store, mount, tenant):
    image = store.layer()
    old = partial.sparse(image, "file", (MANY_UNITS + 1) * UNIT, (0, b"origin")).read_bytes()
    clone = mount(image, checked=None)
    with opened(clone / "file", os.O_WRONLY) as fd:
        for block in 1, 3:
            for offset, data in scattered(block=block):
                os.pwrite(fd, data, offset)
            tenant.fail_over()
    clone.remount()
    assert_bytes((clone / "file").read_bytes(), patched(old, *scattered(), *scattered(block=3)))


def test_an_old_journal_undoes_nothing_that_a_later_mount_did(store, mount, tenant, new_tenant):
    clone = mount(store.layer())
    (clone / "file").write_text("by the first mount")
    clone.unmount()
    tenant.sync()
    later = mount(*clone.lowers, upper=clone.upper, work=clone.work, tenant=new_tenant())
    (later / "file").write_text("later")
    later.unmount()
    clone.mount()
    tenant.fail_over()
    assert (clone / "file").read_text() == "later"


def stored_for(process):
    """The bytes in the regular files that a process holds, which may be in memory."""
    files = [path.stat() for path in Path(f"/proc/{process.pid}/fd").iterdir() if path.is_file()]
    return sum(status.st_blocks * 512 for status in files)


def test_a_journal_that_fills_loses_nothing_and_stays_bounded(store, mount, new_tenant):
    """In CephFS the backlog takes its place."""
    tenant = new_tenant(journal_size="4M", backlog_size="8M")
    limit = (8 if store.kind == "ceph" else 4) * MIB
    clone = mount(store.layer({"old": noise(2 * UNIT)}), tenant=tenant, checked=None)
    data, empty = noise(15 * MIB, 1), stored_for(tenant.keeper)
    with opened(clone / "new", os.O_WRONLY | os.O_CREAT) as fd:
        # Changes that are made once must survive the room that is made for the others.
        partial.write(clone / "old", (UNIT, b"early"))
        (clone / "old").chmod(0o600)
        for start in range(0, len(data), 5 * MIB):
            assert os.write(fd, data[start:][: 5 * MIB]) == 5 * MIB
            assert stored_for(tenant.keeper) - empty <= limit + MIB
            tenant.fail_over()
    before = clone.snapshot()
    clone.remount()
    assert not tree.differences(clone.snapshot(), before, ignore={"ctime"})
    assert_bytes((clone / "new").read_bytes(), data)
    assert_bytes((clone / "old").read_bytes(), patched(noise(2 * UNIT), (UNIT, b"early")))
    assert (clone / "old").stat().st_mode == 0o100600
