# SPDX-License-Identifier: Apache-2.0
"""What the union must do to keep its promises on an upper layer in CephFS."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from blocks import partial
from blocks.partial import BLOCK, KIB, MANY_UNITS, UNIT, assert_bytes, patched, scattered, write
from crash.shim import Fault, Shim
from harness.images import noise
from harness.programs import run
from model.syscalls import opened

pytestmark = [pytest.mark.stores("ceph"), pytest.mark.once, pytest.mark.spares_guest]

SIZE = MANY_UNITS * UNIT


@pytest.fixture
def image(store):
    layer = store.layer({"dir/small": "old"})
    partial.sparse(layer, "large", SIZE, (0, noise(BLOCK)))
    return layer


def lose_host(clone):
    """Only what has been shipped is left."""
    clone.tenant.kill()
    run("umount", "--lazy", clone.path)


def test_no_change_waits_for_ceph_while_an_fsync_does(image, mount, new_tenant, scratch):
    shim = Shim(scratch)
    clone = mount(image, tenant=new_tenant(env=shim.environment))

    def change():
        write(clone / "dir/small", (1, b"new"))
        write(clone / "large", *scattered())
        os.chmod(clone / "large", 0o600)
        os.rename(clone / "large", clone / "dir/large")
        os.rename(clone / "dir", clone / "moved")

    with opened(clone / "synced", os.O_WRONLY | os.O_CREAT) as fd, ThreadPoolExecutor() as threads:
        clone.tenant.sync()
        with shim.armed(Fault.HOLD, 1):
            os.pwrite(fd, b"first", 0)
            synced = threads.submit(os.fsync, fd)
            threads.submit(change).result(timeout=60)
            assert not synced.done()
        synced.result()
    assert (clone / "moved/small").read_bytes() == b"onew"


def test_a_later_change_is_not_kept_without_the_blocks_of_an_open_file(image, mount, new_tenant):
    clone = mount(image, tenant=new_tenant())
    fd = os.open(clone / "large", os.O_WRONLY)
    for offset, data in scattered():
        os.pwrite(fd, data, offset)
    (clone / "done").touch()
    run("sync", clone / "done")
    lose_host(clone)
    with pytest.raises(OSError, match="not connected"):
        os.close(fd)
    clone.mount()
    assert (clone / "done").exists()
    expected = patched((image / "large").read_bytes(), *scattered())
    assert_bytes((clone / "large").read_bytes(), expected)


def test_saving_a_large_map_costs_each_write_little(store, mount, tenant):
    """All of the map would take 40 bytes for each earlier write."""
    image, writes = store.layer(), 1000
    partial.sparse(image, "huge", partial.HUGE)
    clone = mount(image, checked=None)
    pieces = [(n * 2000 * UNIT, b"x" * BLOCK) for n in range(writes)]
    with tenant.counting() as counts:
        write(clone / "huge", *pieces, sync=True)
    # A byte may be counted as it is staged, as it is shipped, and as it is applied.
    assert counts["backend_write_bytes"] < 3 * writes * (BLOCK + KIB)
    clone.remount()
    assert all(partial.read(clone / "huge", at, BLOCK) == data for at, data in pieces[::50])


def test_an_open_file_is_changed_by_the_name_that_it_has_left(store, mount, new_tenant):
    """The successor knows both names, but its store has seen only the one that goes."""
    clone = mount(store.layer({"a/": None, "b/": None}), tenant=new_tenant())
    with opened(clone / "a/first", os.O_WRONLY | os.O_CREAT) as fd:
        os.link(clone / "a/first", clone / "b/second")
        clone.tenant.sync()
        clone.tenant.fail_over()
        os.write(fd, b"one ")
        os.unlink(clone / "a/first")
        os.write(fd, b"two")
        os.fsync(fd)
        lose_host(clone)
        os.dup2(os.open(os.devnull, os.O_RDONLY), fd)
    clone.mount()
    assert (clone / "b/second").read_bytes() == b"one two"


@pytest.mark.parametrize("quota_comes", [True, False], ids=["quota-comes", "quota-goes"])
def test_a_log_is_found_whatever_the_quotas_say_by_then(image, mount, new_tenant, quota_comes):
    def set_quota(is_set):
        os.setxattr(clone.upper.path, "ceph.quota.max_bytes", b"%d" % (is_set << 30))

    clone = mount.prepare(image, tenant=new_tenant())
    set_quota(not quota_comes)
    clone.mount()
    write(clone / "dir/small", (0, b"new"), sync=True)
    lose_host(clone)
    set_quota(quota_comes)
    clone.mount()
    assert (clone / "dir/small").read_bytes() == b"new"
    os.chmod(clone / "large", 0o600)
    clone.tenant.sync()
    assert (clone.upper / "large").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("fails_over", [False, True])
def test_a_ctime_stays_when_its_change_is_applied_and_forgotten(
    store, mount, new_tenant, fails_over
):
    """Few of these files fit in the memory that is kept for idle inodes."""
    clone = mount(store.layer(), tenant=new_tenant(backlog_size="8M"), checked=None)
    paths = [clone / str(number) for number in range(200)]
    for path in paths:
        path.touch()
        os.setxattr(path, "user.ballast", bytes(20 * KIB))
    before = [path.stat().st_ctime_ns for path in paths]
    clone.tenant.sync()
    if fails_over:
        clone.tenant.fail_over()
    fresh = run("stat", "--cached=never", "--format=%.9Z", *paths).stdout
    assert [int(line.replace(".", "")) for line in fresh.split()] == before
