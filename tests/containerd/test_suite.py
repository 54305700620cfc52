# SPDX-License-Identifier: Apache-2.0
"""The snapshotter's tests in Go, and above all containerd's own suite."""

import os
import re

import pytest

from harness.programs import BIN, BUILD, run

pytestmark = [
    pytest.mark.host_only("the snapshotter only chooses options and makes directories"),
    pytest.mark.modes("off"),
    pytest.mark.timeout(900),
]


def go_test(name, tenant, store, scratch, *more):
    """Returns the names of the tests that passed."""
    path = f"{BIN}:{os.environ['PATH']}:/usr/sbin:/sbin"
    flags = [f"-test.run={name}", "-test.v", "-test.parallel=2", "-test.timeout=840s", *more]
    flags += [f"-store={store.layer(name='containerd').spec}", f"-tenant={tenant.name}"]
    env = tenant.env | {"PATH": path, "TMPDIR": str(scratch)}
    result = run(BUILD / "tests/snapshotter.test", *flags, env=env, timeout=870, check=False)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    assert "--- SKIP" not in result.stdout
    return re.findall(r"--- PASS: (\S+)", result.stdout)


def test_containerds_suite_passes(new_tenant, store, scratch):
    """Of its 21 tests, the one with 128 layers takes far longer on CephFS than all the others."""
    name, flags, count = "TestSuite", [], 21
    if not os.environ.get("TENANTFS_LONG"):
        deep = "TestSuite/128LayersMount"
        name, flags, count = (
            (name, [f"-test.skip={deep}"], 20) if store.kind == "ceph" else (deep, [], 1)
        )
    tenant = new_tenant()
    passed = go_test(name, tenant, store, scratch, *flags)
    assert len([each for each in passed if each.startswith("TestSuite/")]) == count
    assert tenant.status()["restarts"] == 0


@pytest.mark.stores("ceph")
def test_a_layer_is_held_or_deleted_but_never_both(new_tenant, store, scratch):
    name = "TestALayerIsHeldOrDeletedButNeverBoth"
    tenant, peer = new_tenant(), new_tenant()
    # The test's environment is the first one's, and a running daemon does not look at that.
    point = scratch / "peer"
    point.mkdir()
    peer.run("tenantfs", point, "-o", f"tenant={peer.name},volume={store.layer().spec}")
    peer.watch()
    assert go_test(name, tenant, store, scratch, f"-peer={peer.name}") == [name]


@pytest.mark.stores("ceph")
def test_a_published_layer_is_never_mounted_for_writing(new_tenant, store, scratch):
    name = "TestAPublishedLayerIsNeverMountedForWriting"
    assert go_test(name, new_tenant(), store, scratch) == [name]
