# SPDX-License-Identifier: Apache-2.0
"""What the next mount finds, once the daemon and its keeper are gone with their buffers."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from crash.backlogs import ship
from harness.images import noise
from volumes.rig import opened

pytestmark = [pytest.mark.modes("off"), pytest.mark.spares_guest]

LONG_AGO = 1_000_000_000_123_456_789
SIZE = 2 << 20


@pytest.mark.parametrize("name", ["new", "partial"])
def test_a_rename_does_not_outlive_what_was_written_before_it(store, mount, tenant, name):
    clone = mount(store.layer({"partial": noise(SIZE), "config": "old"}))
    # Closing it would start the write-back.
    file = os.open(clone / name, os.O_WRONLY | os.O_CREAT)
    try:
        os.write(file, b"new")
        os.fchmod(file, 0o600)
        (clone / name).rename(clone / "config")
        ship(clone)
        tenant.kill()
    finally:
        os.closerange(file, file + 1)
    clone.remount()
    assert (clone / "config").read_bytes() == b"new" + (b"" if name == "new" else noise(SIZE)[3:])
    assert (clone / "config").stat().st_mode & 0o777 == 0o600


@pytest.mark.stores("ceph")
@pytest.mark.parametrize("sync", ["fsync", "tenantctl"])
def test_a_synced_mtime_stays(store, mount, tenant, sync):
    clone = mount(store.layer())
    with opened(clone / "file", os.O_WRONLY | os.O_CREAT) as file:
        os.write(file, b"data")
        os.utime(file, ns=(LONG_AGO, LONG_AGO))
        if sync == "fsync":
            os.fsync(file)
    if sync == "tenantctl":
        tenant.sync()
    tenant.kill()
    clone.remount()
    assert (clone / "file").stat().st_mtime_ns == LONG_AGO


@pytest.mark.stores("ceph")
@pytest.mark.parametrize("death", ["kill", "fail_over"])
def test_no_mtime_moves_once_the_log_has_been_applied(store, mount, tenant, death):
    """The MDS raises the mtime of each file that a dead client still had the right to write to."""
    clone = mount(store.layer())
    names = ["streamed", *map(str, range(200))]
    (clone / "read").write_bytes(noise(SIZE))
    tenant.sync()
    with opened(clone / "read", os.O_RDONLY | os.O_DIRECT) as reader:
        os.pread(reader, 4096, 0)
        with opened(clone / "read", os.O_WRONLY) as writer:
            os.write(writer, b"changed")
        for name in names:
            (clone / name).write_bytes(noise(2 * SIZE if name == "streamed" else 100))
        wanted = {name: (clone / name).stat().st_mtime_ns for name in ["read", *names]}
        tenant.sync()
        getattr(tenant, death)()
    assert {name: (clone.upper / name).stat().st_mtime_ns for name in wanted} == wanted
    clone.remount()


@pytest.mark.stores("ceph")
def test_the_mtime_of_a_file_that_is_being_read_ahead_stays(store, mount, new_tenant):
    delay = "type=osd", "max=0.3", "probability=1"
    tenant = new_tenant(env={"CEPH_ARGS": " ".join(f"--ms_inject_delay_{x}" for x in delay)})
    upper = store.layer({"file": noise(SIZE) * 30})
    clone = mount(store.layer(), upper=upper, tenant=tenant, checked=None)
    with opened(clone / "file", os.O_WRONLY) as writer:
        os.write(writer, b"changed")
    wanted = (clone / "file").stat().st_mtime_ns
    with opened(clone / "file", os.O_RDONLY | os.O_DIRECT) as reader, ThreadPoolExecutor() as pool:
        # The client reads further and further ahead.
        os.read(reader, 2 * SIZE)
        syncing = pool.submit(tenant.sync)
        while not syncing.done() and os.read(reader, SIZE // 2):
            pass
        syncing.result()
    tenant.kill()
    clone.remount()
    assert (clone / "file").stat().st_mtime_ns == wanted


@pytest.mark.stores("ceph")
def test_a_synced_stream_is_whole(store, mount, tenant):
    """Only its first round of shipping tells the MDS of its size."""
    clone, data = mount(store.layer()), noise(6 * SIZE)
    with opened(clone / "stream", os.O_WRONLY | os.O_CREAT) as file, opened(clone.path, 0) as root:
        for offset in range(0, len(data), SIZE):
            os.write(file, data[offset : offset + SIZE])
            os.fsync(root)
    tenant.kill()
    clone.remount()
    assert (clone / "stream").read_bytes() == data


@pytest.mark.stores("ceph")
def test_the_mtime_of_a_file_that_was_only_read_stays(store, mount, tenant):
    clone = mount(store.layer())
    (clone / "file").write_text("data")
    os.utime(clone / "file", ns=(LONG_AGO, LONG_AGO))
    clone.unmount()
    tenant.stop()
    assert (clone.mount() / "file").read_text() == "data"
    tenant.kill()
    clone.remount()
    assert (clone / "file").stat().st_mtime_ns == LONG_AGO


@pytest.mark.stores("ceph")
def test_the_mtime_of_a_file_that_was_only_copied_stays(store, mount, tenant):
    image = store.layer()
    image.file("file", "data", mtime_ns=LONG_AGO)
    clone = mount(image, options="cow=file")
    (clone / "file").chmod(0o600)
    tenant.sync()
    tenant.kill()
    clone.remount()
    assert (clone.upper / "file").read_text() == "data"
    assert (clone / "file").stat().st_mtime_ns == LONG_AGO


@pytest.mark.stores("ceph")
@pytest.mark.parametrize("consistency", ["strict", "exclusive"])
def test_a_rename_on_a_volume_does_not_outlive_its_data(volume, tenant, consistency):
    mounted = volume(consistency, {"config": "old"})
    file = os.open(mounted / "new", os.O_WRONLY | os.O_CREAT)
    try:
        os.write(file, b"new")
        (mounted / "new").rename(mounted / "config")
        tenant.kill()
    finally:
        os.closerange(file, file + 1)
    mounted.detach()
    assert (mounted.mount() / "config").read_text() == "new"
