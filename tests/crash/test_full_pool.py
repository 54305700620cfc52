# SPDX-License-Identifier: Apache-2.0
"""A Ceph pool that fills while a volume's writes are buffered. tests/staged has a union's case."""

import os

import pytest

from blocks import partial
from blocks.partial import BLOCK, UNIT
from harness.images import noise
from model.hosts import set_full
from model.syscalls import outcome
from volumes.rig import Volume

pytestmark = [pytest.mark.stores("ceph"), pytest.mark.once]


@pytest.mark.parametrize("fails_over", [False, True])
@pytest.mark.own_cluster(osd_heartbeat_interval=1, osd_mon_report_interval=1)
def test_fsync_does_not_succeed_on_data_that_a_full_pool_dropped(
    store, new_tenant, scratch, fails_over
):
    """The first fsync meets the full pool, which makes the client drop the other file's data."""
    old, new, names = noise(2 * UNIT), noise(BLOCK, 1), ("a", "b")
    tenant, layer = new_tenant(), store.layer(dict.fromkeys(names, old))
    (scratch / "volume").mkdir()
    volume = Volume(scratch / "volume", tenant, layer, None, "").mount()
    try:
        for name in names:
            partial.write(volume / name, (0, b"first"), sync=True)
        set_full(True)
        fds = [os.open(volume / name, os.O_WRONLY) for name in names]
        results = [[outcome(os.pwrite, fd, new, UNIT)] for fd in fds]
        results[0].append(outcome(os.fsync, fds[0]))
        set_full(False)
        if fails_over:
            # The journal must not be given up for data that the client has dropped.
            tenant.run("tenantctl", "sync", tenant.name, check=False)
            tenant.fail_over()
        results[1].append(outcome(os.fsync, fds[1]))
        for fd in fds:
            outcome(os.close, fd)
    finally:
        volume.detach()
    tenant.run("tenantctl", "sync", tenant.name, check=False)
    assert "ENOSPC" in results[0]
    for name, result in zip(names, results, strict=True):
        found = partial.read(layer / name, UNIT, BLOCK)
        # A successor makes a write again though it has been reported as lost.
        if not (fails_over and "ENOSPC" in result and found == new):
            partial.assert_bytes(found, old[UNIT : UNIT + BLOCK] if "ENOSPC" in result else new)
