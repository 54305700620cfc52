# SPDX-License-Identifier: Apache-2.0
"""Only those who ask for durability wait for a disk, and AIO need not wait for the daemon."""

import contextlib
import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from blocks.partial import BLOCK, MIB, assert_bytes
from crash import routes
from crash.disks import ThinDisk
from harness import kernel
from harness.images import noise
from harness.programs import run, wait_until
from harness.store import Store
from model.effort import guest_once
from model.syscalls import opened

pytestmark = [guest_once, pytest.mark.host_only("it stacks loop devices")]

IDLE_FILES = 128
# Only a call that hangs takes so long.
PATIENCE = 30


class StallingDisk:
    """ext4 on a file of another filesystem. While that is frozen, no write-back ends."""

    def __init__(self, scratch, mountpoint):
        self._outer = ThinDisk(scratch).path
        self.path = mountpoint
        self.path.mkdir(exist_ok=True)
        image = self._outer / "disk"
        shape = f"-b{BLOCK}", "-N512", "-O^has_journal", "-Elazy_itable_init=0"
        run("/sbin/mkfs.ext4", "-q", *shape, image, "20M")
        run("mount", "-o", "loop", image, self.path)

    def stalled_during(self, action):
        with ThreadPoolExecutor(1) as thread:
            run("/sbin/fsfreeze", "--freeze", self._outer)
            try:
                return thread.submit(action).result(PATIENCE)
            finally:
                run("/sbin/fsfreeze", "--unfreeze", self._outer)


def files_open_in(pid, directory):
    count = 0
    for entry in os.scandir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            count += os.stat(entry).st_dev == directory.stat().st_dev and entry.is_file()
    return count


@pytest.mark.stores("ceph")
def test_readers_do_not_wait_for_the_cache_disk(store, mount, new_tenant, scratch):
    tenant = new_tenant()
    disk = StallingDisk(scratch, tenant.cache_dir)
    files = {f"small{n}": noise(5000, n) for n in range(10)} | {"large": noise(2 * MIB + 7)}
    image = store.layer(files)
    clones = [mount(image, tenant=tenant) for _ in range(2)]

    def read_all():
        for clone in clones:
            for name, data in files.items():
                assert_bytes((clone / name).read_bytes(), data)

    disk.stalled_during(read_all)
    assert len(list(tenant.cache_dir.rglob("*"))) >= len(files)
    for clone in clones:
        clone.drop_caches()
    read_all()
    kernel.umount(tenant.cache_dir, kernel.MNT_DETACH)


@pytest.mark.stores("local")
@pytest.mark.parametrize("files", ["closed", "open"])
def test_writers_of_many_files_do_not_wait_for_the_disk(store, mount, new_tenant, scratch, files):
    disk = StallingDisk(scratch, scratch / "slow")
    clone = mount(store.layer(), upper=Store(disk.path).layer(), tenant=new_tenant())
    paths = [clone / str(n) for n in range(2 * IDLE_FILES)]
    for path in paths:
        path.touch()

    def write_all():
        with contextlib.ExitStack() as stack:
            for path in paths:
                os.write(stack.enter_context(opened(path, os.O_WRONLY)), b"x")
                if files == "closed":
                    stack.close()

    others = files_open_in(clone.tenant.pid, disk.path)
    disk.stalled_during(write_all)
    wait_until(
        lambda: files_open_in(clone.tenant.pid, disk.path) <= IDLE_FILES + others,
        "the daemon to close the files",
    )
    assert {path.read_bytes() for path in paths} == {b"x"}


@pytest.mark.stores("local")
def test_direct_reads_are_queued_on_a_mount_with_no_upper_layer(store, mount, new_tenant):
    data, buffer = noise(MIB), ctypes.create_string_buffer(BLOCK)
    options = "share=none,bpf=off"
    clone = mount(store.layer({"file": data}), upper=False, tenant=new_tenant(), options=options)
    with (
        opened(clone / "file", os.O_RDONLY | os.O_DIRECT) as fd,
        contextlib.ExitStack() as stack,
        ThreadPoolExecutor(1) as thread,
    ):
        with clone.tenant.daemon.stopped():
            request = routes.submitted(routes.IOCB_CMD_PREAD, fd, buffer, BLOCK)
            wait = thread.submit(stack.enter_context, request).result(PATIENCE)
        assert wait() == BLOCK
    assert_bytes(buffer.raw, data[BLOCK : 2 * BLOCK])
