# SPDX-License-Identifier: Apache-2.0
"""A store that has no room for what was acknowledged: the bytes stay, or the file gives errors."""

import os

import pytest

from blocks import partial
from blocks.partial import BLOCK, UNIT
from harness.programs import run, wait_until
from harness.store import Layer, Store
from model.effort import guest_once
from model.syscalls import opened, outcome

pytestmark = [guest_once, pytest.mark.once]

# Their map does not fit in a marker, and so needs a block of the disk.
UNITS = range(0, 120, 2)
NEW = b"N" * BLOCK


@pytest.fixture
def disk(scratch):
    """Too small for the work area to set a reserve aside."""
    (scratch / "small").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=768K", "small", scratch / "small")
    return Store(scratch / "small")


def write_until_the_map_cannot_be_saved(fd, disk, tenant):
    # Room for the data is set aside first, so that only the map meets the full disk.
    with opened(disk.root / "filler", os.O_WRONLY | os.O_CREAT) as filler:
        while isinstance(outcome(os.write, filler, NEW), int):
            pass
        os.ftruncate(filler, os.fstat(filler).st_size - len(UNITS) * BLOCK)
    for unit in UNITS:
        assert os.pwrite(fd, NEW, unit * UNIT) == BLOCK
    assert tenant.run("tenantctl", "sync", tenant.name, check=False).returncode
    wait_until(lambda: "cannot save its block map" in tenant.log(), "the save to fail")


def read_back(fd):
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    return [outcome(os.pread, fd, BLOCK, unit * UNIT) for unit in UNITS]


def test_a_map_that_cannot_be_saved_stays_in_the_journal(store, disk, mount, tenant):
    image = store.layer()
    partial.sparse(image, "file", 120 * UNIT, (0, b"origin"))
    clone = mount(image, upper=disk.layer(), work=disk.layer(), checked=None)
    with opened(clone / "file", os.O_RDWR) as fd:
        os.pwrite(fd, NEW, BLOCK)
        os.fsync(fd)
        write_until_the_map_cannot_be_saved(fd, disk, tenant)
        refusal = tenant.run("tenantctl", "restart", tenant.name, check=False)
        assert "cannot save the changes" in refusal.stderr
        tenant.fail_over()
        assert read_back(fd) == [NEW] * len(UNITS)
        (disk.root / "filler").unlink()
        os.fsync(fd)
    clone.remount()
    with opened(clone / "file", os.O_RDONLY) as fd:
        assert read_back(fd) == [NEW] * len(UNITS)


@pytest.mark.stores("ceph")
def test_a_quota_does_not_refuse_a_replay(store, mount, tenant):
    parent = store.layer({"upper/": "", "work/": ""})
    parent.set(".", xattrs={"ceph.quota.max_bytes": b"100000000"})
    layers = {name: Layer(store, parent / name) for name in ("upper", "work")}
    clone = mount(store.layer(), **layers, checked=None)
    with opened(clone / "file", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"A" * 65536)
        os.fsync(fd)
        os.write(fd, b"B" * 65536)
        with tenant.without_daemon():
            os.setxattr(parent.path, "ceph.quota.max_bytes", b"4096")
        os.fsync(fd)
        assert outcome(os.write, fd, b"C" * 65536) == "EDQUOT"
    clone.remount()
    assert (clone / "file").read_bytes() == b"A" * 65536 + b"B" * 65536
