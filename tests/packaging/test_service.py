# SPDX-License-Identifier: Apache-2.0
"""`tenantctl run`, driven as a service manager drives tenantfs@.service."""

import configparser
import contextlib
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import cgroups
from harness.programs import BIN, CHECKOUT, run, wait_until

pytestmark = [pytest.mark.once, pytest.mark.stores("local")]


def unit_setting(key):
    unit = configparser.ConfigParser(interpolation=None, strict=False)
    unit.read(CHECKOUT / "tools/packaging/tenantfs@.service.in")
    return unit["Service"][key]


def unit_command(key, tenant):
    words = unit_setting(key).split()
    return [word.replace("@BINDIR@", str(BIN)).replace("%i", tenant.name) for word in words]


@pytest.fixture
def unit(new_cgroup):
    return new_cgroup(".service")


@pytest.fixture
def own_tenant(unit, new_tenant):
    return new_tenant()


@pytest.fixture
def start(unit, own_tenant):
    """Runs ExecStart in the unit's cgroup, and returns the process once it has said READY."""
    processes = []

    def launch(replaces_daemon=False):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.bind(f"\0{own_tenant.name}")
            manager.settimeout(90)
            enter = "sh", "-c", 'echo 0 >"$0" && exec "$@"', unit / "cgroup.procs"
            env = own_tenant.env | {"NOTIFY_SOCKET": f"@{own_tenant.name}"}
            command = [*enter, *unit_command("ExecStart", own_tenant)]
            processes.append(subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True))
            assert manager.recv(100) == b"READY=1"
        if replaces_daemon:
            own_tenant.expect_successor(deaths=None)
        own_tenant.watch()
        wait_until_followed(processes[-1], own_tenant)
        return processes[-1]

    yield launch
    for process in processes:
        process.kill()
        process.communicate()


def wait_until_followed(process, tenant):
    def follows():
        with contextlib.suppress(OSError):
            infos = [info.read_text() for info in Path(f"/proc/{process.pid}/fdinfo").iterdir()]
            return any(f"\nPid:\t{tenant.pid}\n" in info for info in infos)

    wait_until(follows, "tenantctl run to find the daemon")


def ending_of(process):
    errors = process.communicate(timeout=60)[1]
    return process.returncode, errors


def test_the_service_lasts_through_failover_and_restart(unit, own_tenant, start, store, mount):
    service = start()
    clone = mount(store.layer({"file": "content"}), tenant=own_tenant)
    for event in own_tenant.fail_over, own_tenant.restart, own_tenant.replace_keeper:
        event()
        wait_until_followed(service, own_tenant)
        assert cgroups.name_of(own_tenant.pid) == f"{unit.name}/daemon"
        assert cgroups.name_of(own_tenant.keeper.pid) == "/"
        assert (clone / "file").read_text() == "content"
    assert cgroups.name_of(service.pid) == f"{unit.name}/supervisor"

    with own_tenant.config_file.open("a") as config:
        config.write("cache_size = 1 GiB\r\n")
    run(*unit_command("ExecReload", own_tenant), env=own_tenant.env)
    assert own_tenant.status()["settings"]["cache_size"] == 1 << 30
    service.terminate()
    own_tenant.expect_exit()
    assert ending_of(service) == (0, "")
    assert not clone.is_mounted() and not unit.field("cgroup.events", "populated")


def test_limits_bind_the_daemon_and_leave_the_units_own_alone(controllers, unit, own_tenant, start):
    start()
    own_tenant.set(memory_limit="1G")
    assert unit.read("daemon/memory.high") == str(1 << 30)
    assert unit.read("memory.high") == unit.read("supervisor/memory.high") == "max"


@pytest.mark.spares_guest
def test_a_tenant_with_no_mount_stays_and_is_kept(own_tenant, start, store, mount):
    service = start()
    assert mount.prepare(store.layer(), tenant=own_tenant, options="cgroup=/").try_mount().stderr
    own_tenant.fail_over()
    wait_until_followed(service, own_tenant)


@pytest.mark.spares_guest
def test_sigterm_writes_back_and_stops_the_tenant(own_tenant, start, store, mount):
    service = start()
    clone = mount(store.layer(), tenant=own_tenant)
    (clone / "new").write_text("kept")
    service.send_signal(signal.SIGTERM)
    assert ending_of(service) == (0, "")
    own_tenant.expect_exit()
    assert not clone.is_mounted()
    assert (clone.mount() / "new").read_text() == "kept"


@pytest.mark.spares_guest
@pytest.mark.parametrize("ending", [unit_setting("RestartKillSignal"), "SIGKILL"])
def test_the_next_start_moves_the_mounts_to_a_new_daemon(
    unit, own_tenant, start, store, mount, ending
):
    service = start()
    clone = mount(store.layer(), tenant=own_tenant)
    with (clone / "log").open("wb", buffering=0) as log:
        log.write(b"before")
        service.send_signal(signal.Signals[ending])
        service.wait(60)
        # As ExecStopPost does, which needs systemd.
        for controller in unit.read("cgroup.subtree_control").split():
            (unit / "cgroup.subtree_control").write_text(f"-{controller}")
        start(replaces_daemon=True)
        log.write(b", after")
    assert (clone / "log").read_text() == "before, after"
    assert cgroups.name_of(own_tenant.pid) == f"{unit.name}/daemon"


@pytest.mark.spares_guest
def test_the_mounts_outlive_the_units_whole_cgroup(unit, own_tenant, start, store, mount):
    """As after systemd-oomd, or `systemctl kill`."""
    service = start()
    clone = mount(store.layer({"file": "content"}), tenant=own_tenant)
    with own_tenant.without_daemon():
        service.kill()
        unit.remove()
    assert cgroups.name_of(own_tenant.pid) == own_tenant.cgroup.name
    assert (clone / "file").read_text() == "content"


@pytest.mark.spares_guest
def test_the_service_fails_if_the_tenant_dies(own_tenant, start):
    service = start()
    own_tenant.kill()
    status, errors = ending_of(service)
    assert status == 1 and "has died" in errors
    wait_until(lambda: not own_tenant.run_dir.exists(), "what it left to be removed")


@pytest.mark.spares_guest
def test_a_tenant_that_a_mount_has_started_is_stamped_later(own_tenant, start, store, mount):
    mount(store.layer(), tenant=own_tenant)
    service = start(replaces_daemon=True)
    assert cgroups.name_of(own_tenant.pid) == own_tenant.cgroup.name
    own_tenant.stop()
    status, errors = ending_of(service)
    assert status == 0 and "running already" in errors


@pytest.mark.spares_guest
def test_a_cgroup_in_the_file_comes_first(new_cgroup, own_tenant, start):
    chosen = new_cgroup()
    with own_tenant.config_file.open("a") as config:
        config.write(f"cgroup = {chosen.name}\n")
    start()
    assert cgroups.name_of(own_tenant.pid) == chosen.name


@pytest.mark.spares_guest
def test_a_bad_file_keeps_the_service_from_starting(own_tenant):
    own_tenant.config_file.write_text("threads = 8\r\ncache_size = lots\r\n")
    result = own_tenant.run("tenantctl", "run", own_tenant.name, check=False)
    assert result.returncode == 1 and f"{own_tenant.config_file}:2: " in result.stderr
    assert not os.path.exists(own_tenant.run_dir)
