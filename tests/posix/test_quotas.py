# SPDX-License-Identifier: Apache-2.0
"""ext4's quotas and reserved blocks hold against a container, though the daemon is root."""

import ctypes
import os
import struct
from pathlib import Path

import pytest

from harness.programs import IN_GUEST, run
from harness.store import Store
from model.layers import content
from model.syscalls import opened, outcome
from volumes.rig import Volume

pytestmark = [pytest.mark.once, pytest.mark.stores("local")]

MIB = 1 << 20
DISK, LIMIT = 16 * MIB, 2 * MIB
OWNER = 1000
CAP_SYS_RESOURCE = 24
SET_USER_QUOTA, QUOTA_BLOCK_LIMITS = 0x80000800, 1


def make_disk(scratch, *flags, options="loop", size=DISK):
    top = scratch / "disk"
    top.mkdir()
    run("/sbin/mkfs.ext4", "-q", "-b4096", "-O^has_journal", *flags, f"{top}.img", size // 4096)
    return top, run("mount", "-o", options, f"{top}.img", top, check=False)


@pytest.fixture
def disk_with_quota(scratch):
    """OWNER may use LIMIT bytes of it."""
    status = Path("/proc/self/status").read_text()
    is_exempt = int(status.split("CapEff:")[1].split()[0], 16) >> CAP_SYS_RESOURCE & 1
    top, result = make_disk(scratch, "-m0", "-Oquota", options="loop,usrquota")
    if result.returncode or not is_exempt:
        assert not IN_GUEST, result.stderr
        pytest.skip("this machine lacks ext4's quotas or CAP_SYS_RESOURCE; the guest runs this")
    device = run("findmnt", "-no", "SOURCE", top).stdout.strip().encode()
    limits = struct.pack("8QI4x", LIMIT // 1024, *[0] * 7, QUOTA_BLOCK_LIMITS)
    assert ctypes.CDLL(None).quotactl(ctypes.c_uint(SET_USER_QUOTA), device, OWNER, limits) == 0
    return Store(top)


@pytest.fixture
def disk_with_reserve(scratch):
    top, result = make_disk(scratch, "-m50")
    assert result.returncode == 0, result.stderr
    return Store(top)


def write(path, flags=0):
    with opened(path, os.O_WRONLY | flags) as fd:
        for _ in range(DISK // MIB):
            os.write(fd, bytes(MIB))


def allocate(path):
    with opened(path, os.O_WRONLY) as fd:
        os.posix_fallocate(fd, 0, DISK)


# The kernel makes the first by itself, where it has passthrough, and the daemon the others.
WAYS = write, lambda path: write(path, os.O_APPEND), allocate


def mount_on(disk, store, mount, tenant):
    image = store.layer()
    image.file("large", content((1, DISK * 3 // 4)), owner=(OWNER, OWNER))
    layers = {"upper": disk.layer(), "work": disk.layer()}
    return mount(image, tenant=tenant, options="cow=file,upper_passthrough", **layers)


def fill_in_each_way(clone):
    """Yields the error of each, while its bytes are still there."""
    for way in WAYS:
        (clone / "new").touch()
        os.chown(clone / "new", OWNER, OWNER)
        yield outcome(way, clone / "new")
        os.truncate(clone / "new", 0)
        (clone / "new").unlink()
    yield outcome(os.truncate, clone / "large", DISK * 3 // 4 - 1)


def check_the_reserve_is_free(layer):
    disk = os.statvfs(layer.path)
    assert disk.f_bfree * disk.f_frsize > DISK // 2 - MIB


def test_a_quota_binds_under_the_first_daemon_and_its_successor(
    disk_with_quota, store, mount, new_tenant
):
    clone = mount_on(disk_with_quota, store, mount, new_tenant())
    assert list(fill_in_each_way(clone)) == ["EDQUOT"] * 4
    clone.tenant.fail_over()
    assert list(fill_in_each_way(clone)) == ["EDQUOT"] * 4


@pytest.mark.spares_guest
def test_data_stays_out_of_the_blocks_reserved_for_root(disk_with_reserve, store, mount, tenant):
    clone = mount_on(disk_with_reserve, store, mount, tenant)
    for error in fill_in_each_way(clone):
        assert error == "ENOSPC"
        check_the_reserve_is_free(clone.upper)


@pytest.mark.spares_guest
def test_small_writes_stay_out_of_them_once_a_roomy_disk_has_filled(scratch, store, mount):
    top, result = make_disk(scratch, "-m10", size=2048 * MIB)
    assert result.returncode == 0, result.stderr
    disk = Store(top)
    clone = mount(store.layer(), upper=disk.layer(), work=disk.layer())
    with opened(clone / "new", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, bytes(4096))
        before = os.statvfs(top)
        run("fallocate", "--length", before.f_bavail * before.f_frsize - MIB, top / "filler")
        with pytest.raises(OSError, match="No space"):
            for _ in range(DISK // 4096):
                os.write(fd, bytes(4096))
    assert (clone / "new").stat().st_size < 2 * MIB


@pytest.mark.spares_guest
def test_a_volumes_data_stays_out_of_them_too(disk_with_reserve, tenant, scratch):
    (scratch / "volume").mkdir()
    volume = Volume(scratch / "volume", tenant, disk_with_reserve.layer(), None, "").mount()
    try:
        for way in WAYS:
            (volume / "new").write_bytes(b"")
            assert outcome(way, volume / "new") == "ENOSPC"
            check_the_reserve_is_free(volume.other)
    finally:
        volume.detach()
