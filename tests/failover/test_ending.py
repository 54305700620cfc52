# SPDX-License-Identifier: Apache-2.0
"""A tenant that is killed while it ends leaves nothing that `tenantctl stop` does not remove."""

import itertools
import signal

import pytest

from crash.shim import Fault, Shim
from harness.programs import wait_until

pytestmark = [pytest.mark.once, pytest.mark.spares_guest]


def state_of(tenant):
    places = tenant.pin_dir, tenant.run_dir, tenant.cgroup.path, *tenant.cache_dir.iterdir()
    return [path for path in places if path.exists()]


def remains_of(tenant):
    return state_of(tenant) + tenant.processes()


def stop(tenant):
    return tenant.run("tenantctl", "stop", tenant.name, check=False)


@pytest.mark.stores("local")
@pytest.mark.parametrize("failover", ["on", "off"])
@pytest.mark.parametrize("way", ["SIGTERM", "stop"])
def test_stop_clears_up_after_a_kill_at_any_step(store, mount, new_tenant, scratch, way, failover):
    tenant, image = new_tenant(failover=failover), store.layer({"file": "content"})
    for step in itertools.count(1):
        shim = Shim(scratch)
        tenant.env |= shim.environment
        clone = mount(image, tenant=tenant, checked=None)
        (clone / "new").write_text("kept")
        tenant.set(cache_size="3M")
        Shim(scratch)  # Whatever follows this daemon is left in peace.
        with shim.armed(Fault.KILL, step):
            if way == "SIGTERM":
                tenant.daemon.send(signal.SIGTERM)
                tenant.daemon.wait("the daemon")
            result = stop(tenant)
        where = f"step {step} of {shim.trace}: {result.stderr}"
        assert not tenant.run_dir.exists(), where
        tenant.expect_exit()
        assert state_of(tenant) == [], where
        # A successor that has finished the stop may still be on its way out.
        wait_until(lambda: not tenant.processes(), f"the processes to end at {where}")
        assert (clone.upper / "new").read_text() == "kept"
        if not shim.hit:
            break
    assert step > 5


@pytest.mark.stores("ceph")
def test_a_successor_finishes_the_end_that_its_predecessor_began(store, mount, tenant):
    clone = mount(store.layer())
    (clone / "new").write_text("never synced")
    with tenant.keeper.stopped():
        # It cannot take the mount down without a word from the keeper.
        tenant.daemon.send(signal.SIGTERM)
        wait_until(lambda: not (tenant.run_dir / "control").exists(), "the daemon to begin")
        tenant.daemon.send(signal.SIGKILL)
        tenant.daemon.wait("the daemon")
    tenant.expect_exit()
    wait_until(lambda: not remains_of(tenant), "the successor to end")
    assert (clone.mount() / "new").read_text() == "never synced"


@pytest.mark.stores("local")
def test_stop_removes_files_that_were_half_written(store, mount, tenant):
    mount(store.layer(), checked=None)
    tenant.kill()
    (tenant.run_dir / "control").rename(tenant.run_dir / "control.new")
    (tenant.run_dir / "totals.new").touch()
    assert stop(tenant).returncode == 0
    assert remains_of(tenant) == []
    assert "is not running" in stop(tenant).stderr
