# SPDX-License-Identifier: Apache-2.0
"""By default, the daemon sees every write to a local upper layer, and every sync."""

import contextlib
import fcntl
import mmap
import os

import pytest

from harness.programs import run
from model.syscalls import opened

pytestmark = [pytest.mark.stores("local"), pytest.mark.once]

LONG_AGO = 10**18


def abort(clone):
    run("umount", "--force", clone.path, check=False)
    run("umount", "--lazy", clone.path)


def stop(clone):
    clone.tenant.stop()


def crash(clone):
    clone.tenant.kill()
    run("umount", "--lazy", clone.path)


@pytest.mark.parametrize("end", [abort, stop, crash])
def test_no_write_reaches_a_layer_once_its_mount_has_ended(store, mount, new_tenant, end):
    first = mount(store.layer(), tenant=new_tenant(), checked=None)
    with open(first / "file", "w+b", buffering=0) as file:
        file.write(b"first owner")
        pages = mmap.mmap(file.fileno(), 0)
        assert pages[:] == b"first owner"
        end(first)
        second = mount(*first.lowers, upper=first.upper, work=first.work)
        # In this order, since the kernel warns of a store into a page whose write has failed.
        pages[:5] = b"stale"
        with pytest.raises(OSError):
            os.pwrite(file.fileno(), b"stale", 6)
        with contextlib.suppress(OSError):
            pages.close()
        with contextlib.suppress(OSError):
            file.close()
    assert (second / "file").read_bytes() == b"first owner"


@pytest.mark.parametrize("how", ["msync", "O_SYNC", "remount"])
def test_every_kind_of_sync_is_a_request_that_covers_the_name(store, mount, tenant, how):
    clone = mount(store.layer())
    (clone / "file").write_bytes(b"old")
    with opened(clone / "file", os.O_RDWR | os.O_SYNC * (how == "O_SYNC")) as fd:
        (clone / "file").rename(clone / "renamed")
        if how == "remount":
            run("mount", "--internal-only", "-o", "remount,sync", clone.path)
        with mmap.mmap(fd, 0) as pages, tenant.counting() as counts:
            if how == "msync":
                pages[:] = b"new"
                pages.flush()
            else:
                os.write(fd, b"new")
    assert "fsync" in counts.upcalls, counts


@pytest.mark.parametrize("flag", [os.O_APPEND, os.O_DIRECT], ids=["O_APPEND", "O_DIRECT"])
def test_a_flag_can_be_taken_from_any_descriptor(store, mount, flag):
    clone = mount(store.layer())
    (clone / "file").write_bytes(b"old bytes")
    with opened(clone / "file", os.O_WRONLY | flag) as fd:
        fcntl.fcntl(fd, fcntl.F_SETFL, 0)
        os.pwrite(fd, b"new", 0)
    assert (clone / "file").read_bytes() == b"new bytes"


def test_reading_leaves_the_atime(store, mount):
    clone = mount(store.layer(), options="noatime")
    (clone / "file").write_bytes(b"bytes")
    os.utime(clone / "file", ns=(LONG_AGO, LONG_AGO))
    clone.remount()
    assert (clone / "file").read_bytes() == b"bytes"
    clone.drop_caches()
    assert (clone / "file").stat().st_atime_ns == LONG_AGO
