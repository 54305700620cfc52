# SPDX-License-Identifier: Apache-2.0
"""Here `store` is on a private cluster, and `tenant` is the test's own."""

import pytest

from drills.cluster import Cluster
from drills.host import Host
from harness import cephfs
from harness.store import Store


@pytest.fixture(scope="session")
def private_cluster():
    # A cut also parts the MDS from the monitor, which would give it up after 15 seconds.
    made = Cluster(
        paxos_propose_interval=0.01,
        paxos_min_wait=0.005,
        mds_tick_interval=0.1,
        mds_beacon_grace=600,
    )
    yield made
    made.close()


@pytest.fixture(autouse=True)
def cluster(private_cluster):
    with private_cluster.entered():
        yield private_cluster
        private_cluster.evict_all()


@pytest.fixture
def ceph_store(cluster, scratch):
    mountpoint = scratch / "cephfs"
    with cephfs.mounted(mountpoint):
        root = mountpoint / scratch.name
        root.mkdir()
        yield Store(root, mountpoint)


@pytest.fixture
def tenant(store, new_tenant):
    return new_tenant()


@pytest.fixture
def far(store, new_tenant):
    """Another host. See drills.host.Host."""
    host = Host(new_tenant())
    yield host
    host.crash()
