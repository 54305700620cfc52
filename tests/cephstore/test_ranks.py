# SPDX-License-Identifier: Apache-2.0
"""Each active MDS has its own sessions and its own journal."""

import os
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from cephstore.servers import restart_mds, server
from crash.shim import Fault, Shim
from drills.caller import Caller
from harness.programs import wait_until

pytestmark = pytest.mark.own_cluster(mds=2, mds_tick_interval=0.1, paxos_propose_interval=0.01)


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


def test_each_step_of_a_commit_is_journalled_before_one_on_another_rank(
    own_cluster, store, mount, new_tenant, scratch
):
    shim = Shim(scratch)
    clone = mount.prepare(store.layer({"old": "image"}), tenant=new_tenant(env=shim.environment))
    pin(own_cluster, store, clone.upper.path)
    (clone.mount() / "old").chmod(0o600)
    with shim.armed(Fault.HOLD, 1000):
        (clone / "old").rename(clone / "new")
    steps = " ".join(step.removeprefix("ceph_ll_") for step in shim.trace)
    # The record in the work area, the moves in the upper layer, and the record's end.
    assert steps.endswith("setxattr sync_inode rename rename sync_inode removexattr"), steps


def set_ranks(cluster, count):
    def has_settled():
        daemons = cluster.ceph("fs", "get", "cephfs")["mdsmap"]["info"].values()
        return [each["state"] for each in daemons] == ["up:active"] * count

    cluster.ceph("fs", "set", "cephfs", "max_mds", count)
    wait_until(has_settled, f"{count} active ranks")


def test_an_upgrade_just_after_a_rank_is_added_fails_no_mount(own_cluster, store, mount, tenant):
    set_ranks(own_cluster, 1)
    clone = mount(store.layer())
    set_ranks(own_cluster, 2)
    (clone / "dir").mkdir()
    tenant.restart()
    tenant.sync()
    assert os.listdir(clone) == ["dir"]
