# SPDX-License-Identifier: Apache-2.0
"""What changes cost the cluster, by counts."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cephstore.servers import server
from crash.shim import Fault
from harness.images import noise
from harness.programs import wait_until
from model.syscalls import opened
from staged.rig import MIB, STAGED, backlog, fsync, lose_host, write_synced

pytestmark = STAGED

own_mds = pytest.mark.own_cluster(mds_beacon_grace=600, paxos_propose_interval=0.01)


def mds_counts(cluster):
    """The requests that it has had, and the events that it has journalled."""
    counters = cluster.ceph("tell", "mds.a", "perf", "dump")
    return counters["mds_server"]["handle_client_request"] + counters["mds_log"]["evadd"]


@own_mds
def test_a_file_that_lives_for_a_moment_never_reaches_the_mds(own_cluster, store, mount, tenant):
    clone = mount(store.layer())
    (clone / "tmp").mkdir()
    tenant.sync()
    before = mds_counts(own_cluster)
    for number in range(2000):
        (clone / "tmp/new").write_text("brief")
        (clone / "tmp/new").rename(clone / f"tmp/{number}")
        (clone / f"tmp/{number}").unlink()
    tenant.sync()
    # The log itself needs a few.
    assert mds_counts(own_cluster) - before < 200
    assert os.listdir(clone.upper / "tmp") == []


@own_mds
def test_the_end_of_a_batch_sends_no_mtime_again(own_cluster, store, mount, tenant):
    names = [f"{number % 10}/{number}" for number in range(600)]
    image = store.layer({name: "data" * (at % 2) for at, name in enumerate(names)})
    clone = mount(image, checked=None)
    for name in names:
        os.chown(clone / name, 1000, 1000)

    def changes():
        counters = own_cluster.ceph("tell", "mds.a", "perf", "dump")["mds_server"]
        return counters["req_setattr_latency"]["avgcount"]

    before = changes()
    tenant.sync()
    # At most one for each file's attributes, one for each size, and a few for directories.
    assert changes() - before < 1.6 * len(names)


@own_mds
def test_small_syncs_need_no_mds_and_leave_the_backlog_alone(own_cluster, store, mount, tenant):
    clone = mount(store.layer())
    (clone / "dir").mkdir()
    write_synced(clone / "dir/first", b"it starts the log")
    # All of this fits in the length that a log starts with.
    with server(own_cluster, "mds.a").stopped():
        for number in range(100):
            (clone / f"dir/other{number}").write_text("pending")
        for number in range(30):
            write_synced(clone / f"dir/{number}", noise(1000, number))
        fsync(clone / "dir")
        assert backlog(tenant)["unshipped_bytes"] == 0 < backlog(tenant)["bytes"]
        tenant.kill()
    clone.remount()
    assert len(os.listdir(clone / "dir")) == 131
    assert all((clone / f"dir/{n}").read_bytes() == noise(1000, n) for n in range(30))


def test_concurrent_syncs_share_writes(store, mount, tenant, shim):
    clone, count = mount(store.layer()), 8
    for number in range(count):
        (clone / str(number)).mkdir()
    fsync(clone)

    def change_and_sync(number):
        (clone / f"{number}/new").mkdir()
        fsync(clone / str(number))

    def syncs():
        return tenant.stats()["ops"]["fsyncdir"]["upcalls"]

    before = syncs()
    with ThreadPoolExecutor(count) as pool, shim.armed(Fault.HOLD, 1):
        calls = [pool.submit(change_and_sync, number) for number in range(count)]
        wait_until(lambda: syncs() == before + count, "every sync to reach the daemon")
        with shim.armed(Fault.FAIL, 1 << 30):
            for call in calls:
                call.result()
            assert shim.trace.count("ceph_ll_write") <= 2, shim.trace


def test_bulk_data_is_sent_once_and_holds_up_no_other_sync(store, mount, tenant):
    clone, chunk, count = mount(store.layer()), noise(MIB), 128
    with tenant.counting() as whole, opened(clone / "stream", os.O_WRONLY | os.O_CREAT) as stream:
        for _ in range(count):
            os.write(stream, chunk)
        with tenant.counting() as small:
            write_synced(clone / "small", b"small")
        tenant.sync()
    assert small["ceph_bytes"] < 40 * MIB
    assert count * MIB <= whole["ceph_bytes"] <= count * MIB * 1.05
    with (clone.upper / "stream").open("rb") as stored:
        assert list(iter(lambda: stored.read(MIB) == chunk, False)) == [True] * count
    (clone / "stream").unlink()


def shared_memory(pid):
    """The ledger's, which holds the records."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"RssShmem:\s*(\d+)", status)[1]) << 10


def test_memory_stays_bounded_at_ten_times_the_limit(store, mount, new_tenant):
    limit, size = 8 * MIB, 64 << 10
    tenant = new_tenant(backlog_size=limit)
    clone = mount(store.layer(), tenant=tenant, checked=None)
    idle, backlogs, memory = shared_memory(tenant.pid), [], []
    names = range(10 * limit // size)
    for name in names:
        (clone / str(name)).write_bytes(noise(size, name))
        memory.append(shared_memory(tenant.pid) - idle)
        if name % 40 == 0:
            backlogs.append(backlog(tenant)["bytes"])
    assert 0 < max(backlogs) <= limit + MIB
    assert max(memory) <= 2 * limit
    assert all((clone / str(name)).read_bytes() == noise(size, name) for name in names)


def test_unsynced_changes_reach_the_log_by_themselves(store, mount, tenant):
    clone = mount(store.layer({"old": "image", "partial": noise(MIB)}))
    (clone / "new").write_text("unsynced")
    (clone / "old").rename(clone / "moved")
    with opened(clone / "partial", os.O_WRONLY) as file:
        os.write(file, b"changed")
    wait_until(lambda: backlog(tenant)["unshipped_bytes"] == 0, "the records to be shipped")
    lose_host(clone)
    assert sorted(os.listdir(clone.mount())) == ["moved", "new", "partial"]
    assert (clone / "new").read_text() == "unsynced"
    assert (clone / "partial").read_bytes() == b"changed" + noise(MIB)[7:]
