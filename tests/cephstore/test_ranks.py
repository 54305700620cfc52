# SPDX-License-Identifier: Apache-2.0
"""Each active MDS has its own sessions and its own journal."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from cephstore.servers import restart_mds, server
from crash.shim import Fault, Shim
from drills.caller import Caller
from harness import tree
from harness.programs import wait_until

pytestmark = pytest.mark.own_cluster(
    mds=2, mds_reconnect_timeout=2, mds_tick_interval=0.1, paxos_propose_interval=0.01
)


def pin(cluster, store, directory):
    """Hand the directory's entries to rank 1. An empty one would stay."""
    (directory / "ballast").touch()
    os.setxattr(directory, "ceph.dir.pin", b"1")
    path = store.spec_of(directory).removeprefix("ceph@")

    def has_arrived():
        subtrees = cluster.ceph("tell", "mds.b", "get", "subtrees")
        return any(each["is_auth"] and each["dir"]["path"] == path for each in subtrees)

    wait_until(has_arrived, "the directory to move to rank 1")


def test_an_fsync_waits_for_the_rank_of_its_file(own_cluster, store):
    layer = store.layer()
    pin(own_cluster, store, layer.path)
    caller = Caller(layer, "file")
    with caller.process, ThreadPoolExecutor() as pool:
        # Opening it sends the new size off, and libcephfs's fsync does not wait for that.
        assert [caller(call) for call in ("write", "fsync", "write", "reopen")] == ["ok"] * 4
        with server(own_cluster, "mds.b").stopped():
            synced = pool.submit(caller, "fsync")
            assert wait([synced], timeout=1).not_done
        assert synced.result() == "ok"


def test_a_restart_of_either_rank_is_only_a_pause(own_cluster, store, mount, tenant):
    clone = mount.prepare(store.layer())
    pin(own_cluster, store, clone.upper.path)
    clone.mount()
    for name in "mds.a", "mds.b":
        (clone / name).mkdir()
        restart_mds(own_cluster, name)
        tenant.sync()
    assert (tenant.status()["restarts"], tenant.status()["losses"]) == (0, 0)
    assert sorted(os.listdir(clone)) == ["ballast", "mds.a", "mds.b"]


def change_both_ranks(clone, generation):
    """Files are made on each rank, and those of the last time move to the other."""
    for here, there in ("zero", "one"), ("one", "zero"):
        new, old = (clone / here / str(each) for each in (generation, generation - 1))
        new.mkdir()
        for name in "abcd":
            (new / name).write_text(f"{new} {name}")
            os.setxattr(new / name, "user.name", name.encode())
        if old.exists():
            (old / "a").unlink()
            os.link(old / "b", clone / there / f"link{generation}")
            (old / "c").rename(new / "a")
            old.rename(clone / there / f"moved{generation}")


@pytest.mark.parametrize("rank", ["mds.a", "mds.b"])
def test_a_daemon_that_dies_with_one_rank_while_it_applies_changes_loses_none(
    own_cluster, store, mount, new_tenant, scratch, rank
):
    shim = Shim(scratch)
    tenant = new_tenant(env=shim.environment)
    clone = mount.prepare(store.layer(), tenant=tenant)
    clone.upper.dir("zero")
    pin(own_cluster, store, clone.upper.dir("one"))
    change_both_ranks(clone.mount(), 0)
    tenant.sync()
    change_both_ranks(clone, 1)
    wanted = clone.snapshot()
    with ThreadPoolExecutor() as pool:
        with shim.armed(Fault.HOLD, 30):
            pool.submit(tenant.run, "tenantctl", "sync", tenant.name, check=False)
            wait_until(lambda: shim.hit, "the middle of the batch")
            server(own_cluster, rank).send(signal.SIGKILL)
            tenant.daemon.send(signal.SIGKILL)
        restart_mds(own_cluster, rank)
    tenant.expect_successor()
    tenant.sync()
    assert tenant.status()["losses"] == 0
    clone.remount()
    assert tree.differences(clone.snapshot(), wanted, ignore={"ctime"}) == []


def test_files_that_are_linked_across_ranks_keep_their_numbers(own_cluster, store, mount, tenant):
    """The other rank has a replica of each from before its attributes are set."""
    clone = mount.prepare(store.layer())
    clone.upper.dir("zero")
    pin(own_cluster, store, clone.upper.dir("one"))
    clone.mount()
    paths = []
    for number, (here, there) in enumerate([("zero", "one"), ("one", "zero")] * 20):
        paths += [clone / here / str(number), clone / there / str(number)]
        paths[-2].touch()
        os.link(*paths[-2:])
    numbers = [path.stat().st_ino for path in paths]
    tenant.stop()
    clone.mount()
    assert [path.stat().st_ino for path in reversed(paths)] == numbers[::-1]


def set_ranks(cluster, count):
    def has_settled():
        daemons = cluster.ceph("fs", "get", "cephfs")["mdsmap"]["info"].values()
        return [each["state"] for each in daemons] == ["up:active"] * count

    cluster.ceph("fs", "set", "cephfs", "max_mds", count)
    wait_until(has_settled, f"{count} active ranks")


def test_an_upgrade_just_after_a_rank_is_added_fails_no_mount(own_cluster, volume, tenant):
    set_ranks(own_cluster, 1)
    mounted = volume("exclusive")
    set_ranks(own_cluster, 2)
    (mounted / "dir").mkdir()
    tenant.restart()
    tenant.sync()
    assert os.listdir(mounted.path) == ["dir"]
