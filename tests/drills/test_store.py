# SPDX-License-Identifier: Apache-2.0
"""No call of the store hides a loss. There is no daemon here, whose probe could tell first."""

import contextlib
import signal

import pytest

from drills.caller import Caller
from drills.cluster import DRILL
from harness.programs import wait_until

pytestmark = DRILL

CALLS = ["write", "read", "stat", "chmod", "mkdir", "probe"]
CALLS += ["fsync", "barrier", "sync_dir", "sync_all"]


@pytest.fixture
def new_caller(store):
    layer = store.layer()
    with contextlib.ExitStack() as stack:

        def make(name, *key):
            caller = Caller(layer, name, *key)
            stack.enter_context(caller.process)
            stack.callback(caller.process.kill)
            return caller

        yield make


def test_every_call_notices_an_eviction(cluster, new_caller):
    callers = {call: new_caller(call) for call in CALLS}
    for call, caller in callers.items():
        assert (caller(call), caller("write")) == ("ok", "ok"), call
    last = new_caller("last")
    cluster.evict_all()
    wait_until(lambda: last("chmod") == "evicted", "the clients to hear of it")
    assert {call: caller(call) for call, caller in callers.items()} == dict.fromkeys(
        CALLS, "evicted"
    )


@pytest.mark.parametrize("sync", ["fsync", "sync_all"])
def test_no_sync_succeeds_after_a_blocklisting(cluster, new_caller, sync):
    caller = new_caller("file")
    assert caller("write") == "ok"
    cluster.blocklist(caller.address)
    assert caller(sync) == "evicted"


def test_a_sync_reports_a_write_that_the_osds_refused(cluster, new_caller, scratch):
    name, keyring = scratch.name, scratch / "keyring"
    cluster.make_key(name, keyring, osd="allow rw tag cephfs drill=on")
    tag = "osd", "pool", "application", "set", "cephfs_data", "cephfs", "drill"
    cluster.ceph(*tag, "on")
    caller = new_caller("file", name, keyring)
    assert (caller("write"), caller("sync_all")) == ("ok", "ok")
    cluster.ceph(*tag, "off")
    assert (caller("write"), caller("reopen"), caller("sync_all")) == ("ok", "ok", "EPERM")
    cluster.ceph(*tag, "on")
    wait_until(lambda: caller("sync_all") == "ok", "the client to write it again")


def test_no_sync_succeeds_in_a_session_that_has_silently_replaced_a_lost_one(cluster, new_caller):
    """A client that sleeps through a restart of the MDS is turned away, and opens a new session."""
    settings = {"mds_session_blocklist_on_timeout": "false", "mds_reconnect_timeout": 1}
    callers = {sync: new_caller(sync) for sync in ("fsync", "sync_dir", "sync_all")}
    try:
        for name, value in settings.items():
            cluster.ceph("config", "set", "mds", name, value)
        for caller in callers.values():
            assert caller("write") == "ok"
            caller.process.send_signal(signal.SIGSTOP)
        with cluster.without("mds"):
            before = cluster.mds()["gid"]
        wait_until(
            lambda: (now := cluster.mds())["gid"] != before and now["state"] == "up:active",
            "the MDS",
        )
    finally:
        for name in settings:
            cluster.ceph("config", "rm", "mds", name)
    fenced = cluster.blocklisted()
    for sync, caller in callers.items():
        assert caller.address not in fenced
        caller.process.send_signal(signal.SIGCONT)
        assert caller(sync) == "evicted", sync


def test_the_probe_notices_a_session_that_was_closed_without_blocklisting(cluster, new_caller):
    caller = new_caller("file")
    setting = "tell", "mds.a", "config", "set", "mds_session_blocklist_on_evict"
    cluster.ceph(*setting, "false")
    try:
        cluster.evict(caller.process.pid)
    finally:
        cluster.ceph(*setting, "true")
    assert caller.address not in cluster.blocklisted()
    assert caller("probe") == "evicted"
