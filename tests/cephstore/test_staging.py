# SPDX-License-Identifier: Apache-2.0
"""What a union's log and applier need of the store. There is no daemon here."""

import contextlib
import signal

import pytest

from cephstore.servers import server
from drills.caller import Caller
from harness.programs import wait_until
from model.hosts import set_full

pytestmark = pytest.mark.own_cluster(mds_tick_interval=3600, paxos_propose_interval=0.01)


@pytest.fixture
def new_caller(store):
    """Makes a layer, and a client that has a file open in it as a union would."""
    with contextlib.ExitStack() as stack:

        def make(*calls):
            layer = store.layer()
            caller = Caller(layer, "file")
            stack.enter_context(caller.process)
            stack.callback(caller.process.kill)
            for call in "track", *calls:
                assert caller(call) == "ok", call
            return caller, layer / "file"

        yield make


def test_an_unbuffered_write_needs_the_osds_alone_and_hides_no_failure(own_cluster, new_caller):
    dying, file = new_caller("unbuffer")
    with server(own_cluster, "mds.a").stopped():
        assert [dying("write") for _ in range(3)] == ["ok"] * 3
        dying.process.send_signal(signal.SIGSTOP)
    own_cluster.evict(dying.process.pid)
    assert file.read_bytes()[:4] == b"data"
    dying.process.send_signal(signal.SIGCONT)
    assert dying("write") == "evicted"

    caller, _ = new_caller("unbuffer", "write")
    set_full(True)
    wait_until(lambda: caller("write") == "ENOSPC", "the pool to be full", timeout=60)
    set_full(False)
    wait_until(lambda: caller("write") == "ok", "the pool to have room", timeout=60)


def test_the_death_of_a_client_moves_no_mtime_that_it_has_synced(own_cluster, new_caller):
    histories = {
        "closed": ["write", "set_mtime", "reopen"],
        "sent while it was open": ["write", "set_mtime", "fsync", "reopen"],
        "still read": ["write", "set_mtime", "reopen", "read"],
    }
    for name, calls in histories.items():
        caller, file = new_caller(*calls, "sync_all")
        # Or it would give up its rights by itself, after a few seconds.
        caller.process.send_signal(signal.SIGSTOP)
        own_cluster.evict(caller.process.pid)
        assert (file.read_bytes()[:4], file.stat().st_mtime) == (b"data", 1000), name
