# SPDX-License-Identifier: Apache-2.0
"""A Ceph pool that fills while writes are buffered."""

import os
import sys

import pytest

from blocks import partial
from blocks.partial import BLOCK, UNIT
from harness.images import noise
from harness.programs import CHECKOUT, run, wait_until
from model.syscalls import outcome

pytestmark = [pytest.mark.stores("ceph"), pytest.mark.host_only("it starts a cluster of its own")]

OWN_CLUSTER = "TENANTFS_OWN_CLUSTER"


def set_full_ratio(ratio):
    for kind in "nearfull", "backfillfull", "full":
        run("ceph", "osd", f"set-{kind}-ratio", ratio)


def is_full():
    return "full" in run("ceph", "osd", "dump").stdout.split("\nosd.0")[1]


def check_two_writers(store, mount, tenant, fails_over):
    """The first fsync meets the full pool, which makes the client drop the other file's data."""
    old, names = noise(2 * UNIT), ("a", "b")
    clone = mount(store.layer(dict.fromkeys(names, old)), tenant=tenant, checked=None)
    for name in names:
        partial.write(clone / name, (0, b"first"), sync=True)
    set_full_ratio(0.0001)
    wait_until(is_full, "the pool to be full", timeout=60)
    fds = [os.open(clone / name, os.O_WRONLY) for name in names]
    results = [[outcome(os.pwrite, fd, noise(BLOCK, 1), UNIT)] for fd in fds]
    results[0].append(outcome(os.fsync, fds[0]))
    set_full_ratio(0.95)
    wait_until(lambda: not is_full(), "the pool to have room", timeout=60)
    if fails_over:
        # The journal must not be given up for data that the client has dropped.
        tenant.run("tenantctl", "sync", tenant.name, check=False)
        tenant.fail_over()
    results[1].append(outcome(os.fsync, fds[1]))
    for fd in fds:
        outcome(os.close, fd)
    clone.remount()
    print(results)
    for name, result in zip(names, results, strict=True):
        found = partial.read(clone / name, UNIT, BLOCK)
        # A successor makes a write again though it has been reported as lost.
        if not (fails_over and "ENOSPC" in result and found == noise(BLOCK, 1)):
            expected = old[UNIT : UNIT + BLOCK] if "ENOSPC" in result else noise(BLOCK, 1)
            partial.assert_bytes(found, expected)
    clone.unmount()
    tenant.run("tenantctl", "sync", tenant.name, check=False)


@pytest.mark.once
@pytest.mark.timeout(300)
def test_fsync_does_not_succeed_on_data_that_a_full_pool_dropped(request, store, mount, new_tenant):
    if OWN_CLUSTER in os.environ:
        for fails_over in False, True:
            check_two_writers(store, mount, new_tenant(), fails_over)
        return
    command = [sys.executable, "-m", "pytest", "--require-ceph", request.node.path]
    environment = os.environ | {OWN_CLUSTER: "1"}
    result = run(CHECKOUT / "tools/with-ceph", *command, env=environment, check=False, timeout=280)
    assert result.returncode == 0, result.stdout + result.stderr
