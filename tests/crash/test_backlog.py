# SPDX-License-Identifier: Apache-2.0
"""No crash and no error, at any step of a staged store's work in Ceph, costs a synced change."""

import itertools

import pytest

from crash.backlogs import CHANGES, Backlog, ship, try_sync
from crash.shim import Fault, Shim, Steps
from model.effort import heavy, patient, scaled

pytestmark = [patient, heavy, pytest.mark.once, pytest.mark.stores("ceph")]

SEVERAL = [name for name in CHANGES if name != "one file"]


@pytest.fixture
def shim(scratch):
    return Shim(scratch)


@pytest.fixture
def tenant(new_tenant, shim):
    return new_tenant(env=shim.environment, failover="off")


@pytest.fixture
def new_backlog(store, mount, tenant, scratch):
    return lambda *names: Backlog(names, store, mount, tenant, scratch)


def where(step, shim):
    return f"step {step} of {' '.join(shim.trace)}"


def assert_tells_the_cause(result):
    assert not result.returncode or "No space left" in result.stderr, result.stderr


@pytest.mark.quick_monitor
def test_daemons_that_each_die_a_step_later_recover_and_apply_a_log(
    store, mount, tenant, shim, new_backlog
):
    backlog, empty = new_backlog(*CHANGES), store.layer()
    backlog.leave_in_log()
    for step in itertools.count(1):
        backlog.clone.unmount()
        # Another mount starts the daemon, so that the harness knows which one dies.
        mount(empty, upper=False, checked=None).unmount()
        with shim.armed(Fault.KILL, step, Steps.OF_A_BACKLOG):
            if not backlog.clone.try_mount().returncode:
                try:
                    backlog.check(f"after {step} crashes")
                except OSError:
                    assert shim.hit
                try_sync(tenant)
        print(where(step, shim))
        if not shim.hit:
            break
        tenant.expect_exit()
    assert step > 20
    backlog.check_to_the_end(f"after {step} crashes")


@pytest.mark.quick_monitor
def test_a_file_that_was_half_made_goes_when_a_later_batch_replaces_it(store, mount, tenant, shim):
    for step in itertools.count(1):
        clone = mount(store.layer(), upper=store.layer({"x": "old"}), tenant=tenant, checked=None)
        (clone / "x").rename(clone / "backup")
        (clone / "x").write_text("new")
        ship(clone)
        with shim.armed(Fault.KILL, step, Steps.OF_A_BACKLOG):
            try_sync(tenant)
        if not shim.hit:
            break
        tenant.expect_exit()
        clone.remount()
        (clone / "x").unlink()
        (clone / "x").mkdir()
        assert (clone.stored / "x").is_dir(), where(step, shim)
        assert (clone.upper / "backup").read_text() == "old"
        clone.unmount()


@pytest.mark.parametrize("name", SEVERAL)
def test_an_error_at_any_step_of_shipping_or_applying_loses_nothing(
    tenant, shim, new_backlog, name
):
    backlog = new_backlog(name)
    for step in itertools.count(1):
        backlog.prepare()
        backlog.make()
        with shim.armed(Fault.FAIL, step, Steps.OF_A_BACKLOG):
            assert_tells_the_cause(try_sync(tenant))
        backlog.check_to_the_end(where(step, shim))
        if not shim.hit:
            break
    assert step > 10


def test_nor_does_one_at_any_step_of_an_unmount(tenant, shim, new_backlog):
    backlog = new_backlog("one file")
    for step in itertools.count(1):
        backlog.prepare()
        backlog.make()
        with shim.armed(Fault.FAIL, step, Steps.OF_A_BACKLOG):
            backlog.clone.unmount()
            assert_tells_the_cause(try_sync(tenant))
        backlog.check_to_the_end(where(step, shim))
        if not shim.hit:
            break
    assert step > 10


def test_nor_does_one_at_any_step_of_taking_a_log_over(tenant, shim, new_backlog):
    backlog = new_backlog("bulk data")
    backlog.leave_in_log()
    for step in itertools.count(1):
        with shim.armed(Fault.FAIL, step, Steps.OF_A_BACKLOG):
            result = backlog.clone.try_mount()
        assert_tells_the_cause(result)
        # A mount that is refused leaves the log to the next attempt.
        if result.returncode and shim.hit:
            continue
        backlog.check_to_the_end(where(step, shim))
        if not shim.hit:
            break
        backlog.leave_in_log()
    assert step > 5


def test_a_cluster_that_stays_full_from_any_step_on_hides_nothing(tenant, shim, new_backlog):
    backlog = new_backlog("names", "contents")
    for step in itertools.count(1, scaled(guest=3, host=3, long=1)):
        backlog.prepare()
        backlog.make()
        with shim.armed(Fault.FILL, step, Steps.OF_A_BACKLOG):
            result = try_sync(tenant)
            assert_tells_the_cause(result)
            backlog.check(where(step, shim))
        assert result.returncode or "ceph_ll_write" not in shim.trace[step - 1 :]
        backlog.check_to_the_end(where(step, shim))
        if not shim.hit:
            break
    assert step > 5
