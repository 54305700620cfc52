# SPDX-License-Identifier: Apache-2.0
"""With upper_passthrough, the kernel itself reads and writes the files of a local upper layer."""

import ctypes
import fcntl
import mmap
import os

import pytest

from clones.pages import are_shared, mapped
from harness import images, kernel
from harness.programs import run, wait_until
from harness.store import Store
from model.syscalls import opened

pytestmark = [pytest.mark.stores("local"), pytest.mark.modes("off", "on")]

DATA = images.noise(300_000)
LONG_AGO = 10**18
OPTION = "upper_passthrough"


@pytest.mark.parametrize("options", ["", OPTION])
def test_a_new_file_takes_no_request_for_its_bytes(store, mount, tenant, options):
    clone = mount(store.layer(), options=options)
    with tenant.counting() as counts:
        (clone / "new").write_bytes(DATA)
        clone.drop_caches()
        assert (clone / "new").read_bytes() == DATA
    passes = bool(options)
    assert passes == (not {"read", "write"} & set(counts.upcalls)), counts
    assert are_shared(clone / "new", clone.upper / "new") == passes
    assert not passes or "flush" not in counts.upcalls


def test_what_an_earlier_mount_stored_passes_once_it_is_whole(store, mount):
    clone = mount(store.layer({"small": "old", "large": DATA}), options=OPTION)
    for name in "small", "large":
        with opened(clone / name, os.O_WRONLY) as fd:
            os.write(fd, b"new")
    clone.remount()
    assert (clone / "large").read_bytes() == b"new" + DATA[3:]
    assert are_shared(clone / "small", clone.upper / "small")
    assert not are_shared(clone / "large", clone.upper / "large")


def test_a_mount_with_sync_syncs_each_write(store, mount, tenant):
    clone = mount(store.layer(), options=f"{OPTION},sync")
    with opened(clone / "new", os.O_WRONLY | os.O_CREAT) as fd, tenant.counting() as counts:
        os.write(fd, b"one")
    assert "fsync" in counts.upcalls, counts


@pytest.mark.parametrize("flag", [os.O_APPEND, os.O_DIRECT])
def test_a_flag_can_be_taken_from_the_open_that_made_a_file(store, mount, flag):
    clone = mount(store.layer(), options=OPTION)
    with opened(clone / "new", os.O_WRONLY | os.O_CREAT | flag) as fd:
        fcntl.fcntl(fd, fcntl.F_SETFL, 0)
        os.write(fd, b"old bytes")
        os.pwrite(fd, b"new", 0)
    assert (clone / "new").read_bytes() == b"new bytes"


def test_a_mapping_that_outlives_its_open_agrees_with_later_ones(store, mount):
    clone = mount(store.layer(), options=OPTION)
    (clone / "file").write_bytes(DATA)
    with mapped(clone / "file") as (address, _), opened(clone / "file", os.O_RDWR) as fd:
        with mmap.mmap(fd, 0) as pages:
            pages[:3] = b"one"
            os.pwrite(fd, b"two", 3)
            assert ctypes.string_at(address, 6) == pages[:6] == b"onetwo"
        assert os.pread(fd, 6, 0) == b"onetwo"


@pytest.mark.parametrize("created_by", [os.O_WRONLY, os.O_RDWR])
def test_a_write_through_a_mapping_moves_the_mtime(store, mount, created_by):
    clone = mount(store.layer(), options=OPTION)
    with opened(clone / "file", created_by | os.O_CREAT) as fd:
        os.write(fd, DATA)
    os.utime(clone / "file", ns=(LONG_AGO, LONG_AGO))
    with opened(clone / "file", os.O_RDWR) as fd, mmap.mmap(fd, 0) as pages:
        assert os.fstat(fd).st_mtime_ns == LONG_AGO
        pages[0] = 1
        pages.flush()
        assert os.fstat(fd).st_mtime_ns > LONG_AGO


def test_opens_from_before_and_after_a_failover_go_together(store, mount, new_tenant):
    tenant = new_tenant()
    clone = mount(store.layer(), tenant=tenant, options=OPTION)
    with opened(clone / "file", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"one ")
        with tenant.without_daemon():
            os.write(fd, b"two")
        assert (clone / "file").read_bytes() == b"one two"
    tenant.fail_over()
    assert are_shared(clone / "file", clone.upper / "file")


def test_a_deleted_file_gives_its_room_back_at_its_last_close(store, mount):
    clone = mount(store.layer(), options=OPTION)
    with opened(clone / "file", os.O_RDWR | os.O_CREAT) as fd:
        (clone / "file").unlink()
        os.write(fd, DATA)
        assert os.pread(fd, len(DATA), 0) == DATA
        assert clone.leftovers()
    wait_until(lambda: not clone.leftovers(), "the deleted file to leave the work directory")
    links = [entry.path for entry in os.scandir(f"/proc/{clone.tenant.pid}/fd")]
    held = [os.path.realpath(link) for link in links]
    assert not [
        path for path in held if path.startswith(str(clone.work.path)) and "deleted" in path
    ]


def test_a_mount_that_is_aborted_lets_go_of_its_open_files(store, mount, scratch):
    disk = scratch / "disk"
    disk.mkdir()
    kernel.mount("tmpfs", disk, "tmpfs")
    clone = mount(store.layer(), upper=Store(disk).layer(), options=OPTION, checked=None)
    with opened(clone / "file", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, DATA)
        assert are_shared(clone / "file", clone.upper / "file")
        run("umount", "--force", clone.path, check=False)
    clone.unmount()
    clone.tenant.sync()
    wait_until(lambda: not run("umount", disk, check=False).returncode, "the layer to be free")
