# SPDX-License-Identifier: Apache-2.0
"""The keeper: where it lives, what replaces it, and when it gives up."""

import itertools
import os
import signal
import subprocess

import pytest

from crash.shim import Fault, Shim, Steps
from failover.crashes import started, wait_until_blocked
from harness import cgroups, kernel
from harness.images import noise
from harness.programs import BIN, wait_until
from model.effort import guest_once, scaled
from model.syscalls import opened, outcome

pytestmark = guest_once

DISCONNECTED = "ENOTCONN", "ECONNABORTED"
MOST_DEATHS = 10


@pytest.fixture
def image(store):
    return store.layer({"file": noise(100_000)})


def remains_of(tenant):
    cached = [path for path in tenant.cache_dir.rglob("*") if not path.is_dir()]
    return [path for path in (tenant.pin_dir, tenant.run_dir, *cached) if path.exists()]


def names_agree(clone):
    return [name for name in ("file", "moved") if (clone / name).exists()] == os.listdir(clone)


def descriptors_of(process):
    return len(os.listdir(f"/proc/{process.pid}/fd"))


@pytest.mark.once
@pytest.mark.spares_guest
def test_the_keeper_lives_outside_the_tenants_cgroup_and_a_successor_inside(image, mount, tenant):
    mount(image)
    first = tenant.status()
    assert (first["restarts"], first["features"]["failover"]) == (0, {"enabled": True})

    tenant.fail_over()
    second = tenant.status()
    assert (second["restarts"], second["keeper_pid"]) == (1, first["keeper_pid"])
    assert second["features"] == first["features"]
    assert tenant.processes() == sorted([second["pid"], second["keeper_pid"]])
    assert cgroups.name_of(second["pid"]) == tenant.cgroup.name
    assert not cgroups.name_of(second["keeper_pid"]).startswith(tenant.cgroup.name)


@pytest.mark.once
@pytest.mark.spares_guest
def test_a_successor_keeps_the_limits_that_were_set(image, mount, tenant):
    mount(image)
    tenant.set(cache_size="3M")
    tenant.fail_over()
    assert tenant.status()["settings"]["cache_size"] == 3 << 20


@pytest.mark.once
@pytest.mark.spares_guest
def test_stop_leaves_nothing_after_a_failover(image, mount, tenant):
    clone = mount(image)
    (clone / "new").write_bytes((clone / "file").read_bytes())
    tenant.fail_over()
    tenant.stop()
    assert not clone.is_mounted()
    assert tenant.processes() == remains_of(tenant) == []
    assert not tenant.cgroup.path.exists()
    assert (clone.upper / "new").read_bytes() == noise(100_000)


@pytest.mark.once
@pytest.mark.spares_guest
def test_the_keeper_lets_go_of_mounts_and_of_dead_daemons(image, mount, tenant):
    def use():
        clone = mount(image)
        (clone / "new").write_text("new")
        tenant.fail_over()
        clone.unmount()
        tenant.sync()

    use()
    first = descriptors_of(tenant.keeper)
    for _ in range(3):
        use()
    wait_until(lambda: descriptors_of(tenant.keeper) <= first, "descriptors to close")


@pytest.mark.spares_guest
def test_a_mount_that_goes_while_no_daemon_runs_keeps_its_changes(image, mount, tenant, new_tenant):
    clone, staying = mount(image), mount(image)
    (clone / "new").write_text("never synced")
    with tenant.without_daemon():
        kernel.umount(clone.path)
    tenant.sync()
    assert [each["mountpoint"] for each in tenant.status()["mounts"]] == [str(staying.path)]
    clone.tenant = new_tenant()
    assert (clone.mount() / "new").read_text() == "never synced"


@pytest.mark.once
@pytest.mark.spares_guest
def test_a_mount_that_comes_while_no_daemon_runs_waits_for_the_successor(image, mount, tenant):
    first, second = mount(image), mount.prepare(image)
    helper = tenant.bin / "tenantfs", second.path, "-o", second.option_string()
    with started("sh", "-c", 'read _; exec "$@"', "sh", *helper, env=tenant.env) as child:
        with tenant.without_daemon():
            child.stdin.write(b"\n")
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(1)
        assert child.wait() == 0
    assert (first / "file").read_bytes() == (second / "file").read_bytes()
    assert len(tenant.status()["mounts"]) == 2


@pytest.mark.spares_guest
def test_a_caller_can_be_killed_while_no_daemon_runs(image, mount, tenant):
    clone = mount(image)
    with tenant.without_daemon(), started("mkdir", clone / "dir") as child:
        wait_until_blocked(child)
        child.kill()
        assert child.wait(30) == -signal.SIGKILL
    assert os.listdir(clone) == ["file"]


@pytest.mark.spares_guest
def test_a_caller_that_is_killed_after_its_daemon_leaves_all_or_nothing(
    image, mount, tenant, crashes
):
    """Its request is not sent again, so the kernel never learns what became of it."""
    crashes.among = Steps.OF_A_REQUEST
    for step in itertools.count(1, scaled(guest=4, host=2, long=1)):
        clone = mount(image, checked=None)
        if tenant.mode == "tiny":
            # Or its first change would make an outbox, and wait for the stopped keeper to take it.
            clone.start_posting()
        with (
            started("sh", "-c", "read _; exec mv file moved", cwd=clone) as child,
            crashes.at(step),
            tenant.keeper.stopped(),
        ):
            child.stdin.write(b"\n")
            wait_until(lambda: tenant.daemon.has_exited() or child.poll() == 0, "the step")
            child.kill()
        wait_until(lambda: names_agree(clone), "lookups to agree with the listing")  # noqa: B023
        [name] = os.listdir(clone)
        clone.remount()
        assert os.listdir(clone) == [name]
        assert (clone / name).read_bytes() == noise(100_000)
        clone.unmount()
        if not crashes.hit:
            break
    assert step > 5


@pytest.mark.spares_guest
def test_a_killed_keeper_is_replaced_by_one_that_holds_every_mount(image, mount, tenant):
    before = mount(image)
    with opened(before / "new", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"first keeper")
        tenant.replace_keeper()
        after = mount(image)
        os.write(fd, b", second keeper")
        tenant.fail_over()
        tenant.replace_keeper()
        tenant.fail_over()
    before.drop_caches()
    assert (before / "new").read_text() == "first keeper, second keeper"
    assert (after / "file").read_bytes() == noise(100_000)
    assert not cgroups.name_of(tenant.keeper.pid).startswith(tenant.cgroup.name)


def test_stop_reclaims_what_a_tenant_left_that_lost_both_processes(image, mount, tenant):
    clone = mount(image)
    (clone / "file").read_bytes()
    tenant.kill()
    assert outcome((clone / "dir").mkdir) in DISCONNECTED
    assert remains_of(tenant)

    tenant.run("tenantctl", "stop", tenant.name)
    assert tenant.processes() == remains_of(tenant) == []
    clone.remount()


def count_successors(tenant, scratch, command=":"):
    """Each runs the shell command first. The run that tidies up after them is left in peace."""
    starts, program = scratch / "starts", tenant.bin / "tenantfsd"
    program.unlink()
    program.write_text(f"""#!/bin/sh
        if [ "$1" != --successor ]; then unset TENANTFS_FAULTS
        elif [ -e {starts} ]; then echo >>{starts}; {command}; fi
        exec {BIN}/tenantfsd "$@"
    """)
    program.chmod(0o755)
    tenant.restart()
    starts.touch()
    tenant.bin = BIN
    return lambda: starts.read_text().count("\n")


@pytest.mark.once
@pytest.mark.spares_guest
def test_a_request_that_kills_every_daemon_ends_in_errors(image, mount, tenant, install, scratch):
    shim = Shim(scratch)
    tenant.env |= shim.environment
    tenant.bin = install("bin")
    clone, bystander = mount(image), mount(image)
    successors = count_successors(tenant, scratch)
    tenant.sync()
    with shim.armed(Fault.KILL, 1, Steps.OF_A_REQUEST):
        assert outcome((clone / "dir").mkdir) in DISCONNECTED
        tenant.expect_exit()
    # The keeper has more patience with SIGKILL.
    assert successors() >= MOST_DEATHS
    assert outcome((bystander / "dir").mkdir) in DISCONNECTED
    for each in clone, bystander:
        each.remount()
        assert os.listdir(each) == ["file"]


def test_the_keeper_gives_up_after_ten_crashes_and_leaves_nothing(
    image, mount, tenant, install, scratch
):
    tenant.bin = install("bin")
    clone = mount(image)
    (clone / "file").read_bytes()
    successors = count_successors(tenant, scratch, "exit 1")
    tenant.daemon.send(signal.SIGKILL)
    assert outcome((clone / "dir").mkdir) in DISCONNECTED
    tenant.expect_exit()
    assert successors() == MOST_DEATHS
    assert tenant.processes() == remains_of(tenant) == []
    clone.remount()


@pytest.mark.once
@pytest.mark.spares_guest
def test_a_successor_that_cannot_start_ends_in_errors(image, mount, tenant, install):
    tenant.bin = install("bin")
    clone = mount(image, checked=None)
    (tenant.bin / "tenantfsd").chmod(0o644)
    tenant.daemon.send(signal.SIGKILL)
    assert outcome((clone / "dir").mkdir) in DISCONNECTED
    tenant.expect_exit()
    assert tenant.processes() == []
    # The keeper has no daemon to tidy up with.
    tenant.bin = BIN
    tenant.run("tenantctl", "stop", tenant.name)
    assert remains_of(tenant) == []


@pytest.mark.once
@pytest.mark.spares_guest
def test_deaths_with_service_between_them_never_add_up(image, mount, tenant):
    clone = mount(image)
    for number in range(MOST_DEATHS + 2):
        tenant.fail_over()
        (clone / str(number)).mkdir()
    assert tenant.status()["restarts"] == MOST_DEATHS + 2


@pytest.mark.stores("local")
@pytest.mark.spares_guest
def test_without_failover_there_is_no_keeper_and_mounts_die(image, mount, new_tenant):
    tenant = new_tenant(failover="off")
    clone = mount(image, tenant=tenant)
    status = tenant.status()
    assert tenant.processes() == [status["pid"]]
    assert not status["keeper_pid"] and not status["features"]["failover"]["enabled"]
    assert tenant.run("tenantctl", "restart", tenant.name, check=False).returncode != 0
    (clone / "served").mkdir()

    tenant.kill()
    assert outcome((clone / "dir").mkdir) in DISCONNECTED
    clone.remount()
