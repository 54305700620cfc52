# SPDX-License-Identifier: Apache-2.0
"""What becomes of the backlog of an upper layer in CephFS when its mount ends."""

import os
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness.images import noise
from harness.programs import wait_until
from harness.store import Layer
from model.hosts import set_full
from mount import backlogs
from mount.backlogs import FILES, assert_plain, backlogs_of, files_in, has_log, hurry

pytestmark = [pytest.mark.stores("ceph"), pytest.mark.once, pytest.mark.spares_guest]

MIB = 1 << 20
# After this a mount gives up on an owner that makes no progress.
PATIENCE_SECONDS = 23


@pytest.fixture
def clone(store, mount, new_tenant):
    """Of a private tenant, and not mounted yet."""
    return mount.prepare(store.layer({"base": "image"}), tenant=new_tenant(), checked=None)


def assert_refused(result, *causes):
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1, result.stderr
    assert all(cause in result.stderr for cause in causes), result.stderr


def try_sync(tenant):
    return tenant.run("tenantctl", "sync", tenant.name, check=False)


@pytest.mark.parametrize("daemon", ["same", "other"])
def test_a_remount_takes_the_backlog_over(clone, new_tenant, daemon):
    first = backlogs.leave_draining(clone).tenant
    if daemon == "other":
        clone.tenant = new_tenant(**backlogs.SLOW)
    clone.mount()
    (backlog,) = backlogs_of(clone.tenant)
    assert backlog["bytes"] and not backlog["unmounted"] and has_log(clone.upper)
    assert backlogs.WANTED not in os.listxattr(clone.upper.path)
    hurry(clone.tenant)
    assert files_in(clone.path) == FILES
    for tenant in first, clone.tenant:
        tenant.sync()
        assert tenant.status()["losses"] == 0
    assert_plain(clone.upper)


def test_a_sync_follows_a_backlog_into_the_next_mount(clone):
    backlogs.leave_draining(clone).mount()
    with ThreadPoolExecutor() as pool:
        synced = pool.submit(clone.tenant.sync)
        for _ in range(3):
            clone.remount()
        assert not synced.done()
        hurry(clone.tenant)
        synced.result()
    assert files_in(clone.upper.path) == FILES


def test_a_lower_layer_waits_for_as_long_as_its_backlog_shrinks(clone, mount, new_tenant):
    backlogs.leave_draining(clone)
    above = [
        mount.prepare(clone.upper, *clone.lowers, upper=False, tenant=tenant, checked=None)
        for tenant in (clone.tenant, clone.tenant, new_tenant())
    ]
    with ThreadPoolExecutor() as pool:
        mounts = [pool.submit(each.mount) for each in above]
        done = wait(mounts, timeout=PATIENCE_SECONDS + 1).done
        hurry(clone.tenant)
        assert not done, [each.exception() for each in done]
        for each in mounts:
            assert files_in(each.result().path) == FILES


def test_a_layer_below_a_backlog_waits_to_become_an_upper_layer(clone, mount):
    backlogs.leave_draining(clone)
    (below,) = clone.lowers
    other = mount.prepare(below.store.layer(), upper=below, tenant=clone.tenant, checked=None)
    with ThreadPoolExecutor() as pool:
        mounted = pool.submit(other.mount)
        done = wait([mounted], timeout=PATIENCE_SECONDS + 1).done
        hurry(clone.tenant)
        assert not done, mounted.exception()
        assert (mounted.result() / "base").read_text() == "image"


@pytest.mark.parametrize("shared", ["upper", "work"])
def test_a_mount_that_has_only_one_of_the_two_directories_waits(clone, store, mount, shared):
    backlogs.leave_draining(clone)
    other = mount.prepare(*clone.lowers, tenant=clone.tenant, checked=None)
    setattr(other, shared, getattr(clone, shared))
    with ThreadPoolExecutor() as pool:
        mounted = pool.submit(other.mount)
        done = wait([mounted], timeout=1).done
        hurry(clone.tenant)
        assert not done, mounted.exception()
        mounted.result()
    assert files_in(clone.upper.path) == FILES
    assert (other / "new").exists() == (shared == "upper")


def test_a_refused_mount_leaves_no_request(clone, mount, new_tenant):
    clone.mount()
    for tenant in clone.tenant, new_tenant():
        rival = mount.prepare(*clone.lowers, upper=clone.upper, work=clone.work, tenant=tenant)
        rival.checked = None
        assert_refused(rival.try_mount(), "in use")
    assert backlogs.WANTED not in os.listxattr(clone.upper.path)
    backlogs.fill(clone.path)
    clone.unmount()
    wait_until(lambda: backlogs.record_of(clone.upper)[1].startswith(b"free"), "the drain")
    assert_plain(clone.upper)


@pytest.mark.parametrize("way", ["fail_over", "restart"])
def test_a_successor_carries_on_with_an_unmounted_backlog(clone, store, mount, way):
    tenant = backlogs.leave_draining(clone).tenant
    getattr(tenant, way)()
    mount(store.layer(), upper=False, tenant=tenant)
    (backlog,) = backlogs_of(tenant)
    assert backlog["unmounted"] and backlog["bytes"]
    hurry(tenant)
    tenant.sync()
    assert_plain(clone.upper)
    assert backlogs_of(tenant) == [] and tenant.status()["losses"] == 0


def test_a_restart_does_not_wait_for_the_backlog(clone):
    backlogs.leave_draining(clone).mount()
    clone.tenant.restart()
    assert backlogs_of(clone.tenant)[0]["bytes"] and has_log(clone.upper)
    hurry(clone.tenant)
    assert files_in(clone.path) == FILES


@pytest.mark.parametrize("state", ["mounted", "unmounted"])
def test_a_stop_applies_the_backlog(clone, state):
    backlogs.leave_draining(clone)
    if state == "mounted":
        clone.mount()
    clone.tenant.stop()
    assert_plain(clone.upper)


def test_a_log_without_an_owner_is_no_lower_layer_until_it_is_checked(clone, mount):
    backlogs.leave_log(clone)
    above = mount.prepare(clone.upper, *clone.lowers, upper=False, checked=None)
    assert_refused(above.try_mount(), clone.upper.spec, "log", "tenantctl check")
    assert clone.check()["problems"] == []
    assert_plain(clone.upper)
    assert files_in(above.mount().path) == FILES


def test_a_workdir_that_holds_a_log_serves_no_other_layer(clone, mount):
    backlogs.leave_log(clone)
    other = mount.prepare(*clone.lowers, work=clone.work, tenant=clone.tenant, checked=None)
    assert_refused(other.try_mount(), "log")
    assert files_in(clone.mount().path) == FILES


def test_an_export_has_what_was_in_the_log(clone, scratch):
    backlogs.leave_log(clone)
    clone.tenant.run("tenantctl", "export", "-o", clone.option_string(), scratch / "layer.tar")
    with tarfile.open(scratch / "layer.tar") as tar:
        found = {os.path.basename(m.name): tar.extractfile(m).read() for m in tar if m.isfile()}
    assert found == {name: text.encode() for name, text in FILES.items()}


@pytest.mark.parametrize("job", ["check", "export"])
def test_a_cancelled_job_leaves_the_log_to_the_next_mount(clone, scratch, job):
    tenant = backlogs.leave_log(clone).tenant
    tenant.set(**backlogs.SLOW)
    command = [tenant.bin / "tenantctl", job, "-o", clone.option_string()]
    command += [scratch / "layer.tar"] if job == "export" else []

    def state():
        return backlogs.record_of(clone.upper)[1].split()[0]

    with subprocess.Popen(command, env=tenant.env) as process:
        try:
            wait_until(lambda: state() == b"serving", "the job to claim the layer")
        finally:
            process.kill()
    wait_until(lambda: state() == b"free", "the job to end")
    assert_refused(try_sync(tenant), clone.upper.spec, "keeps changes in its log")
    clone.mount()
    assert has_log(clone.upper)
    hurry(tenant)
    tenant.sync()
    assert_plain(clone.upper)


def test_a_sync_reports_each_log_that_is_left_behind(clone, mount):
    tenant = clone.tenant
    other = mount.prepare(*clone.lowers, tenant=tenant, checked=None)
    for each in clone, other:
        (each.mount() / "full").touch()
    tenant.sync()
    for each in clone, other:
        backlogs.obstruct(each.path, each.upper.path)
        each.unmount()
    wait_until(lambda: not backlogs_of(tenant), "the drains to fail")
    backlogs.unobstruct(other.upper.path)
    other.mount()
    assert_refused(try_sync(tenant), clone.upper.spec, "keeps changes in its log")
    assert has_log(clone.upper) and not has_log(other.upper)

    assert clone.try_check().returncode == 1
    assert_refused(try_sync(tenant), clone.upper.spec, "keeps changes in its log")
    backlogs.unobstruct(clone.upper.path)
    assert clone.check()["problems"] == []
    tenant.sync()


@pytest.mark.own_cluster(osd_heartbeat_interval=1, osd_mon_report_interval=1)
def test_a_restart_is_refused_while_changes_cannot_be_shipped(clone):
    tenant = clone.mount().tenant
    set_full(True)
    try:
        (clone / "pending").write_text("only here")
        refusal = tenant.run("tenantctl", "restart", tenant.name, check=False)
    finally:
        set_full(False)
    assert_refused(refusal, "cannot save the changes")
    wait_until(lambda: not try_sync(tenant).returncode, "a sync to succeed")
    tenant.restart()
    assert (clone / "pending").read_text() == "only here"


def test_a_flattened_layer_has_no_log(clone):
    backlogs.fill(clone.mount().path)
    (clone / "base").chmod(0o600)
    clone.tenant.run("tenantctl", "flatten", clone.path)
    assert_plain(clone.upper)
    assert (clone.upper / "base").read_text() == "image"


def test_a_snapshot_is_a_lower_layer_only_if_it_has_no_log(clone, store, mount):
    backlogs.leave_log(clone)
    (clone.upper / ".snap/early").mkdir()
    clone.check()
    (clone.upper / ".snap/late").mkdir()
    early, late = (
        mount.prepare(Layer(store, clone.upper / ".snap" / name), upper=False, checked=None)
        for name in ("early", "late")
    )
    assert_refused(early.try_mount(), "snapshot", "tenantctl sync")
    assert files_in(late.mount().path) == FILES
    late.unmount()
    for name in "early", "late":
        (clone.upper / ".snap" / name).rmdir()


def test_the_reports_show_the_backlog_of_an_unmounted_layer(clone):
    tenant = backlogs.leave_draining(clone).tenant
    total = tenant.status()["backlog"]
    (backlog,) = total["mounts"]
    assert backlog["mountpoint"] == str(clone.path) and backlog["unmounted"]
    assert "ceph@" + backlog["upperdir"] == clone.upper.spec
    assert total["bytes"] == backlog["bytes"] > 0 and total["age_ms"] == backlog["age_ms"] > 0
    assert total["obstacle"] is None and total["limit"] == 512 * MIB
    assert tenant.status()["mounts"] == []

    def output(*arguments):
        return tenant.run("tenantctl", *arguments, tenant.name).stdout

    assert f"{clone.path} (unmounted): " in output("status")
    name, size, age, point = output("top", "-d", "0.1").splitlines()[-1].split()
    assert (name, point) == ("(unmounted)", str(clone.path)) and "0" not in (size, age[:-1])
    lines = [line for line in output("metrics").splitlines() if not line.startswith("#")]
    metrics = {line.split("{")[0]: float(line.split()[-1]) for line in lines}
    for prefix in "tenantfs_backlog_", "tenantfs_mount_backlog_":
        assert metrics[prefix + "bytes"] > 0 and metrics[prefix + "held_up"] == 0
        assert metrics[prefix + "age_seconds"] > 0

    hurry(tenant)
    tenant.sync()
    total = tenant.status()["backlog"]
    assert (total["bytes"], total["age_ms"], total["mounts"]) == (0, 0, [])


def test_the_backlog_keeps_to_its_limit_and_gives_its_memory_back(clone):
    tenant, data = clone.mount().tenant, noise(MIB // 4)
    idle = backlogs.ledger_bytes(tenant)
    tenant.set(backlog_size="8M")
    for number in range(160):
        (clone / str(number)).write_bytes(data)
        if number % 16 == 0:
            assert tenant.status()["backlog"]["bytes"] <= 9 * MIB
    assert idle + MIB < backlogs.ledger_bytes(tenant) < idle + 16 * MIB
    tenant.sync()
    wait_until(lambda: backlogs.ledger_bytes(tenant) < idle + 2 * MIB, "the ledger to shrink")


def test_the_backlog_gets_a_quarter_of_the_memory_limit_at_most(store, mount, new_tenant):
    tenant = mount(store.layer(), tenant=new_tenant(memory_limit="1G")).tenant
    assert tenant.status()["backlog"]["limit"] == 256 * MIB
    tenant.set(backlog_size="100M")
    status = tenant.status()
    assert status["backlog"]["limit"] == status["settings"]["backlog_size"] == 100 * MIB
