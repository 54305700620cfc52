# SPDX-License-Identifier: Apache-2.0
"""The daemon replaces a Ceph client that the cluster has disowned, and loses nothing."""

import os
import subprocess

import pytest

from drills.cluster import DRILL
from drills.writer import Writer
from harness.cluster import FAULT
from harness.images import noise
from harness.programs import wait_until

pytestmark = DRILL

SIZE = 300_000
ON_CUE = "sh", "-c", 'read -r _; "$@"', "sh"


@pytest.mark.parametrize("how", ["evicted", "blocklisted"])
def test_synced_and_unsynced_bytes_outlast_an_eviction(cluster, store, mount, tenant, how):
    clone = mount(store.layer({"old": noise(2 * SIZE)}))
    command = {
        "evicted": [FAULT, "evict", str(tenant.pid)],
        "blocklisted": ["ceph", "osd", "blocklist", "add", cluster.address_of(tenant.pid)],
    }[how]
    # Started later, it would close its copies of the files, and so wait for the stopped daemon.
    with (
        subprocess.Popen([*ON_CUE, *command], stdin=subprocess.PIPE) as evictor,
        (clone / "new").open("wb", 0) as new,
        (clone / "old").open("r+b", 0) as old,
    ):
        for file in new, old:
            file.write(noise(SIZE, 1))
            os.fsync(file.fileno())
        for file in new, old:
            file.seek(SIZE // 2)
            file.write(noise(SIZE, 2))
        os.fchmod(new.fileno(), 0o600)
        # So that it cannot write anything back in time.
        with tenant.daemon.stopped():
            evictor.communicate(timeout=60)
        assert evictor.returncode == 0
        for file in new, old:
            os.fsync(file.fileno())
    tenant.expect_successor()

    expected = noise(SIZE, 1)[: SIZE // 2] + noise(SIZE, 2)
    for _ in range(2):
        clone.drop_caches()
        assert (clone / "new").read_bytes() == expected
        assert (clone / "old").read_bytes() == expected + noise(2 * SIZE)[len(expected) :]
        assert (clone / "new").stat().st_mode & 0o777 == 0o600
        clone.remount()


def test_a_writing_program_sees_nothing_of_evictions(cluster, store, mount, tenant):
    clone = mount(store.layer())
    with Writer(clone.path) as writer:
        for _ in range(2):
            writer.await_progress()
            cluster.evict(tenant.pid)
            tenant.expect_successor()
    clone.remount()
    writer.check()


def test_an_idle_daemon_reconnects_unaided(cluster, store, mount, tenant):
    clone = mount(store.layer({"file": "image"}))
    cluster.evict(tenant.pid)
    tenant.expect_successor()
    wait_until(lambda: tenant.status()["mounts"][0]["state"] == "served", "the mount to recover")
    assert (clone / "file").read_text() == "image"


def test_a_restart_picks_up_a_rotated_key(cluster, store, mount, tenant):
    keyring = tenant.home / "keyring"
    cluster.make_key(tenant.name, keyring)
    options = f"ceph_id={tenant.name},ceph_keyring={keyring}"
    clone = mount(store.layer(), options=options)
    with Writer(clone.path) as writer:
        writer.await_progress()
        old = keyring.read_text()
        cluster.ceph("auth", "rm", f"client.{tenant.name}")
        cluster.make_key(tenant.name, keyring)
        assert keyring.read_text() != old
        tenant.restart()
    clone.remount()
    writer.check()
