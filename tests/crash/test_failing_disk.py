# SPDX-License-Identifier: Apache-2.0
"""A disk that loses what is written back: whoever asked for durability is told."""

import contextlib
import os
import resource

import pytest

from blocks.partial import BLOCK, MIB, UNIT, assert_bytes, patched
from clones.pages import elf
from crash import routes
from crash.disks import KINDS, ThinDisk
from crash.shim import Fault, Shim
from harness import kernel
from harness.images import noise
from model.effort import guest_once
from model.syscalls import opened, outcome
from rig import calls

pytestmark = [guest_once, pytest.mark.host_only("a failing disk fills the kernel's log")]

LOST = "EIO", "ENOSPC"
NEW = b"n" * 16 * BLOCK
MANY_FILES = 140
FEW_DESCRIPTORS = 400


def with_flag(flag):
    return lambda fd, data, offset: calls.pwrite_with_flags(fd, data, offset, flag)


SYNCED_WRITES = {
    "O_SYNC": (os.pwrite, os.O_SYNC),
    "RWF_DSYNC": (with_flag(calls.RWF_DSYNC), 0),
    "splice": (routes.spliced, os.O_DSYNC),
    "direct": (os.pwrite, os.O_DIRECT | os.O_DSYNC),
    "buffered-aio": (routes.asynchronous, os.O_DSYNC),
    "direct-aio": (routes.asynchronous, os.O_DIRECT | os.O_DSYNC),
    "msync": (routes.mapped, 0),
}


@pytest.fixture
def disk(scratch):
    return ThinDisk(scratch)


def sync_fails(tenant):
    return tenant.run("tenantctl", "sync", tenant.name, check=False).returncode != 0


@pytest.mark.stores("local")
@pytest.mark.parametrize("kind", KINDS)
def test_every_synchronous_write_reports_its_loss(files_on, disk, new_tenant, kind):
    tenant = new_tenant()
    tree = files_on(kind, disk.store, SYNCED_WRITES, MIB, tenant=tenant)
    results = {}
    with disk.failing():
        for name, (write, flags) in SYNCED_WRITES.items():
            with contextlib.suppress(OSError), opened(tree / name, os.O_RDWR | flags) as fd:
                results[name] = outcome(write, fd, NEW, UNIT)
    assert [name for name in SYNCED_WRITES if results[name] not in LOST] == []
    assert sync_fails(tenant)
    tree.checked = None


@pytest.mark.stores("ceph")
@pytest.mark.parametrize("kind", KINDS)
def test_every_synchronous_write_waits_for_the_cluster(files_on, store, new_tenant, scratch, kind):
    shim = Shim(scratch)
    tree = files_on(kind, store, ["file"], MIB, tenant=new_tenant(env=shim.environment))
    for name, (write, flags) in SYNCED_WRITES.items():
        with opened(tree / "file", os.O_RDWR | flags) as fd, shim.armed(Fault.FAIL, 1000):
            assert write(fd, NEW, UNIT) == len(NEW)
            steps = [step for step in shim.trace if step in ("ceph_ll_write", "ceph_ll_fsync")]
        if kind in ("partial", "whole"):
            # A write to the log is not buffered.
            assert steps and not tree.tenant.status()["backlog"]["unshipped_bytes"], name
        else:
            assert steps[-1] == "ceph_ll_fsync", name


@pytest.mark.stores("local")
@pytest.mark.parametrize("descriptors", ["many", "few"])
def test_a_loss_is_reported_however_many_files_are_open(
    store, mount, disk, new_tenant, descriptors
):
    clone = mount(store.layer(), upper=disk.store.layer(), tenant=new_tenant(), checked=None)
    if descriptors == "few":
        resource.prlimit(clone.tenant.pid, resource.RLIMIT_NOFILE, (FEW_DESCRIPTORS,) * 2)
    with contextlib.ExitStack() as stack:
        first, *others = (
            stack.enter_context(opened(clone / str(n), os.O_WRONLY | os.O_CREAT | os.O_APPEND))
            for n in range(MANY_FILES)
        )
        # They take the descriptors that the daemon can spare.
        for fd in others[: FEW_DESCRIPTORS // 4]:
            os.write(fd, b"x")
        with disk.failing():
            os.write(first, NEW)
            disk.forget()
        for fd in others:
            os.write(fd, b"x")
        assert outcome(os.fsync, first) in LOST
        os.fsync(first)
        os.fsync(others[0])
    assert sync_fails(clone.tenant)


@pytest.mark.stores("local")
@pytest.mark.parametrize("kind", KINDS)
def test_each_writer_that_had_the_file_open_hears_of_a_loss_once(files_on, disk, new_tenant, kind):
    tenant = new_tenant()
    tree = files_on(kind, disk.store, ["file"], MIB, tenant=tenant)
    path = tree / "file"
    with opened(path, os.O_WRONLY) as first, opened(path, os.O_RDWR) as second:
        with disk.failing(), opened(path) as reader:
            os.pwrite(first, NEW, UNIT)
            assert outcome(os.fsync, reader) in LOST
        with opened(path, os.O_WRONLY) as later:
            os.fsync(later)
        for fd in first, second:
            assert outcome(os.fsync, fd) in LOST
            os.fsync(fd)
    assert sync_fails(tenant)
    tree.checked = None


@pytest.mark.stores("local")
def test_each_mount_on_a_disk_hears_of_its_loss(store, mount, disk, new_tenant):
    clones = [
        mount(store.layer(), upper=disk.store.layer(), tenant=new_tenant(), checked=None)
        for _ in range(2)
    ]
    with disk.failing():
        for clone in clones:
            (clone / "file").write_bytes(NEW)
        disk.forget()
    for clone in clones:
        assert sync_fails(clone.tenant)
        clone.tenant.sync()


@pytest.mark.stores("local")
@pytest.mark.parametrize("synced_by", ["fsync", "checkpoint"])
@pytest.mark.parametrize("journal", ["64M", "64K"])
def test_a_partial_file_outlives_a_failed_sync_and_then_the_daemon(
    store, mount, disk, new_tenant, synced_by, journal
):
    old, tenant = noise(2 * MIB), new_tenant(journal_size=journal)
    clone = mount(store.layer({"file": old}), upper=disk.store.layer(), tenant=tenant)
    with opened(clone / "file", os.O_RDWR) as fd:
        os.pwrite(fd, b"kept", 0)
        os.fsync(fd)
        with disk.failing():
            os.pwrite(fd, NEW, UNIT)
            assert outcome(os.fsync, fd) in LOST if synced_by == "fsync" else sync_fails(tenant)
            disk.forget()
        tenant.fail_over()
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        assert_bytes(os.pread(fd, len(old), 0), patched(old, (0, b"kept")))
        assert outcome(os.fsync, fd) in LOST
        os.pwrite(fd, NEW, UNIT)
        os.fsync(fd)
    sync_fails(tenant)
    tenant.restart()
    clone.drop_caches()
    assert_bytes((clone / "file").read_bytes(), patched(old, (0, b"kept"), (UNIT, NEW)))


@pytest.mark.stores("ceph")
def test_a_failing_cache_disk_gives_no_wrong_bytes(store, mount, new_tenant, scratch):
    tenant = new_tenant()
    disk = ThinDisk(scratch, tenant.cache_dir)
    files = {"program": elf(MIB), "data": noise(MIB, 1)}
    image = store.layer(files)
    clone = mount(image, upper=False, tenant=tenant)
    assert sorted(os.listdir(clone)) == sorted(files)
    with disk.failing():
        for _ in range(2):
            for name, data in files.items():
                assert_bytes((clone / name).read_bytes(), data)
            clone.drop_caches()
            disk.forget()
    for name, data in files.items():
        assert_bytes((clone / name).read_bytes(), data)
    kernel.umount(tenant.cache_dir, kernel.MNT_DETACH)
