# SPDX-License-Identifier: Apache-2.0
"""The MDS answers before it journals, and only the same client can send those changes again."""

import os
import signal
import time
from pathlib import Path

import pytest

from cephstore.servers import restart_mds, server
from harness.programs import wait_until
from model.syscalls import outcome
from volumes.rig import opened

QUICK = {"mds_tick_interval": 0.1, "paxos_propose_interval": 0.01}


def sync_directory(path):
    with opened(path, os.O_RDONLY) as descriptor:
        os.fsync(descriptor)


def states(tenant):
    return {Path(each["mountpoint"]): each["state"] for each in tenant.status()["mounts"]}


@pytest.fixture
def changer(store, mount, volume, tenant):
    """Makes a "union" or a "volume" that holds the empty file "file", and has nothing unsynced."""

    def make(kind):
        made = mount(store.layer(), checked=None) if kind == "union" else volume("exclusive")
        (made / "file").touch()
        tenant.sync()
        return made.path

    return make


# That is how long a restarted MDS waits for a client that has died.
@pytest.mark.own_cluster(mds_reconnect_timeout=2, **QUICK)
@pytest.mark.parametrize("end", ["killed", "evicted"])
def test_when_the_mds_and_the_client_lose_a_change_a_volume_fails_and_a_union_keeps_it(
    own_cluster, changer, tenant, end
):
    union, changed, idle = changer("union"), changer("volume"), changer("volume")
    # No child process may inherit a file that would be flushed.
    with opened(union / "file", os.O_RDONLY) as file, opened(changed, os.O_RDONLY) as root:
        # So that the MDS cannot write its journal.
        with server(own_cluster, "osd.0").stopped():
            for path in union, changed:
                (path / "dir").mkdir()
            server(own_cluster, "mds.a").send(signal.SIGKILL)
            tenant.daemon.send(signal.SIGKILL if end == "killed" else signal.SIGSTOP)
        restart_mds(own_cluster)
        tenant.daemon.send(signal.SIGCONT)
        tenant.expect_successor()
        for _ in range(2):
            assert (outcome(os.fsync, file), outcome(os.fsync, root)) == (None, "EIO")
            result = tenant.run("tenantctl", "sync", tenant.name, check=False)
            assert result.returncode == 1 and "metadata server restarted" in result.stderr
            assert tenant.status()["losses"] == 1
            assert states(tenant) == {union: "served", idle: "served", changed: "failed"}
            tenant.fail_over()
    sync_directory(idle)
    assert sorted(os.listdir(union)) == ["dir", "file"]
    assert tenant.run("tenantctl", "stop", tenant.name, check=False).returncode == 1
    tenant.expect_exit()


@pytest.mark.own_cluster(**QUICK)
def test_a_restart_of_the_mds_and_a_later_death_of_the_daemon_lose_nothing(
    own_cluster, changer, tenant
):
    paths = [changer("union"), changer("volume")]
    with server(own_cluster, "osd.0").stopped():
        for path in paths:
            (path / "before").mkdir()
        server(own_cluster, "mds.a").send(signal.SIGKILL)
    restart_mds(own_cluster)
    for path in paths:
        sync_directory(path)
        (path / "file").rename(path / "after")
    tenant.fail_over()
    tenant.sync()
    assert tenant.status()["losses"] == 0
    assert [sorted(os.listdir(path)) for path in paths] == [["after", "before"]] * 2


@pytest.mark.own_cluster(mds_tick_interval=3600, paxos_propose_interval=0.01)
@pytest.mark.parametrize("kind", ["union", "volume"])
def test_no_sync_waits_for_the_tick_of_the_mds(changer, tenant, kind):
    path = changer(kind) / "new"
    with opened(path, os.O_RDWR | os.O_CREAT) as file:
        sync_directory(path.parent)
        # Whenever the store opens the file, the client sends off the size that it has buffered.
        os.ftruncate(file, 4)
        assert os.pread(file, 4, 0) == bytes(4)
        os.fsync(file)
        os.write(file, b"longer")
        with opened(path):
            tenant.sync()


@pytest.mark.own_cluster(client_cache_size=1, **QUICK)
def test_a_client_whose_cache_is_overfull_does_not_keep_asking_the_monitors(own_cluster, changer):
    def questions():
        entries = own_cluster.ceph("log", "last", 1000, "debug", "audit")
        return sum("fs dump" in entry["message"] for entry in entries)

    deep = changer("volume") / "a/b/c/d"
    deep.mkdir(parents=True)
    # The client cannot drop these names, and says so at each tick, as it does when it reconnects.
    with opened(deep, os.O_RDONLY):
        wait_until(lambda: questions() > 1, "the client to take that for a reconnect")
        before = questions()
        time.sleep(5)
        assert questions() - before <= 2
