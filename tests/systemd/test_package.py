# SPDX-License-Identifier: Apache-2.0
"""The package on a machine with systemd, needrestart and podman, under containers that write.

The tests share the machine, and follow its life in order.
"""

import os
import tempfile
from pathlib import Path

import pytest

from harness.programs import IN_GUEST, run, wait_until
from podman.engine import make_base_tree
from systemd.machine import PATIENCE, Machine

TEMPLATE = os.environ.get("TENANTFS_SYSTEMD_ROOT")
pytestmark = [
    pytest.mark.skipif(not (TEMPLATE and IN_GUEST), reason="`make test-systemd` runs this"),
    pytest.mark.timeout(3 * PATIENCE),
]

UNIT = "tenantfs@acme.service"
MEMORY_HIGH = f"/sys/fs/cgroup/system.slice/system-tenantfs.slice/{UNIT}/daemon/memory.high"
# acme has a unit. The first mounts of the others start them, and podman's is the last.
TENANTS = "acme", "plain", "default"
# It ends at its first error, and takes its time over a clean end.
WORK = """#!/bin/sh
PATH=/bin
trap 'sleep 5 && echo end >>/log; exit' TERM
while echo $((n += 1)) >>/log; do
    sleep 0.5
done
"""
STORAGE_CONF = """
[storage]
driver = "overlay"
graphroot = "/var/lib/containers/storage"
runroot = "/run/containers/storage"
[storage.options.overlay]
mount_program = "/usr/bin/tenantfs"
"""
# It stands for a Ceph in a container, which sees the host's mounts and is needed to the end.
STORAGE_UNIT = """
[Unit]
Wants=remote-fs-pre.target
Before=remote-fs-pre.target
[Service]
ExecStart=unshare --pid --fork --mount --kill-child sleep infinity
ExecStop=sh -c 'pgrep --parent ${MAINPID} --list-name >/srv/stopped-by-its-unit'
KillSignal=SIGKILL
"""
# The guest's kernel has no message queues.
PODMAN_FLAGS = "--network=none", "--volume=/srv/empty:/dev/mqueue", "--pull=never"


class Containers:
    """One of each kind: a service, one that systemd knows nothing of, and podman's."""

    def __init__(self, machine, ceph_store):
        self.machine = machine
        make_base_tree(machine.path("/srv/image"))
        machine.write("/srv/image/bin/work", WORK)
        machine.path("/srv/image/bin/work").chmod(0o755)
        machine.write("/etc/containers/storage.conf", STORAGE_CONF)
        self._layers = {
            tenant: f"upperdir={ceph_store.layer().spec},workdir={ceph_store.layer().spec}"
            for tenant in TENANTS[:2]
        }
        self._roots = []

    def mount(self):
        self._roots = []
        for tenant, layers in self._layers.items():
            self._roots.append(root := f"/srv/{tenant}")
            self.machine.path(root).mkdir(exist_ok=True)
            self.machine.run(
                "tenantfs", root, "-o", f"tenant={tenant},lowerdir=/srv/image,{layers}"
            )
        self._roots.append(self.machine.run("podman", "mount", "web").stdout.strip())

    def start(self):
        machine = self.machine
        machine.path("/srv/empty").mkdir()
        run("tar", "-C", machine.path("/srv/image"), "-cf", machine.path("/srv/image.tar"), ".")
        machine.run("podman", "import", "/srv/image.tar", "localhost/work")
        machine.run("podman", "run", "-d", "--name=web", *PODMAN_FLAGS, "work", "/bin/work")
        self.mount()
        machine.run("systemd-run", "--unit=web", "chroot", "/srv/acme", "/bin/work")
        # unshare leaves SIGTERM ignored, which a shell could not trap.
        alone = (
            "setsid --fork unshare --pid --fork env --default-signal chroot /srv/plain /bin/work"
        )
        machine.run("sh", "-c", f"{alone} >/dev/null 2>&1")

    def logs(self):
        read = (self.machine.run("cat", f"{root}/log", check=False) for root in self._roots)
        return [result.stdout.split() for result in read]

    def check_they_go_on(self):
        before = self.logs()

        def have_grown():
            return all(len(new) > len(old) for old, new in zip(before, self.logs(), strict=True))

        wait_until(have_grown, "every container to write again", 120)
        for log in self.logs():
            assert log == count_to(len(log))


def count_to(last):
    return [str(number) for number in range(1, last + 1)]


def install(machine, package):
    """needrestart runs from apt's hook, and restarts what it sees fit."""
    result = machine.run("apt-get", "install", "--yes", "--reinstall", f"/packages/{package}")
    print(result.stdout, result.stderr)


def runs_installed_daemon(machine, tenant):
    program = f"/proc/{machine.status(tenant)['pid']}/exe"
    return machine.run("test", program, "-ef", "/usr/bin/tenantfsd", check=False).returncode == 0


def kill_and_await(machine, tenant, role):
    """The role is "pid" or "keeper_pid"."""
    old = machine.status(tenant)[role]
    machine.run("kill", "-KILL", old)
    wait_until(lambda: machine.status(tenant)[role] not in (old, None), "a replacement", PATIENCE)


@pytest.fixture(scope="module")
def machine(session_dir, ceph_store):
    made = Machine(TEMPLATE, Path(tempfile.mkdtemp(dir=session_dir)))
    try:
        made.boot()
        install(made, "this.deb")
        made.write("/etc/tenantfs/acme.conf", "memory_limit = 1G\n")
        volume = f"volume={ceph_store.layer({'file': 'content'}).spec},tenant=acme"
        made.write(
            "/etc/fstab", f"data /srv/data fuse.tenantfs {volume},_netdev,x-systemd.after={UNIT}"
        )
        made.run("systemctl", "enable", "--now", UNIT)
        yield made
    finally:
        made.close()


@pytest.fixture(scope="module")
def containers(machine, ceph_store):
    made = Containers(machine, ceph_store)
    made.start()
    made.check_they_go_on()
    return made


@pytest.fixture(autouse=True)
def show_journal(machine):
    yield
    print(machine.journal())


def check_the_unit(machine):
    assert machine.property(UNIT, "ActiveState") == "active"
    assert machine.run("cat", MEMORY_HIGH).stdout == f"{1 << 30}\n"


def test_systemctl_restart_moves_the_containers_to_a_new_daemon(machine, containers):
    old = machine.status("acme")["pid"]
    machine.run("systemctl", "restart", UNIT)
    containers.check_they_go_on()
    assert machine.status("acme")["pid"] != old
    check_the_unit(machine)


def test_containers_outlive_all_of_the_units_processes(machine, containers):
    machine.run("systemctl", "kill", "--signal=KILL", UNIT)
    wait_until(lambda: machine.property(UNIT, "NRestarts") == "1", "systemd to notice", PATIENCE)
    machine.run("systemctl", "start", UNIT)
    containers.check_they_go_on()
    check_the_unit(machine)


def test_needrestart_leaves_a_tenant_that_another_unit_requires(machine, containers):
    machine.run("systemd-run", "--unit=app", f"--property=Requires={UNIT}", "sleep", "infinity")
    started = machine.property(UNIT, "InvocationID")
    install(machine, "this.deb")
    machine.run("systemctl", "stop", "app.service")
    assert machine.property(UNIT, "InvocationID") == started


def test_needrestart_moves_the_containers_to_an_upgraded_daemon(machine, containers):
    install(machine, "this.deb")
    containers.check_they_go_on()
    assert runs_installed_daemon(machine, "acme")
    check_the_unit(machine)


def test_tenants_survive_crashes_after_an_upgrade_to_another_state_version(machine, containers):
    started = machine.property(UNIT, "InvocationID")
    install(machine, "next.deb")
    assert machine.property(UNIT, "InvocationID") != started, "needrestart restarted nothing"
    containers.check_they_go_on()
    check_the_unit(machine)
    for tenant in TENANTS:
        assert "state version" in machine.run("tenantctl", "restart", tenant, check=False).stderr
        for role in "keeper_pid", "pid":
            kill_and_await(machine, tenant, role)
        assert not runs_installed_daemon(machine, tenant)
    containers.check_they_go_on()


def test_stopping_the_shutdown_unit_by_hand_stops_nothing(machine, containers):
    machine.run("systemctl", "restart", "tenantfs-shutdown.service")
    containers.check_they_go_on()


def test_at_shutdown_containers_end_first_and_all_that_they_wrote_is_saved(machine, containers):
    machine.write("/etc/systemd/system/storage.service", STORAGE_UNIT)
    machine.run("systemctl", "start", "storage.service")
    machine.shut_down()
    machine.boot()
    containers.mount()
    for log in containers.logs():
        assert log == [*count_to(len(log) - 1), "end"]


def test_a_container_that_is_ordered_to_stop_later_was_left_to_its_unit(machine):
    assert machine.path("/srv/stopped-by-its-unit").read_text().split()[1:] == ["sleep"]


def test_a_boot_starts_the_installed_daemon_and_mounts_what_fstab_has(machine):
    check_the_unit(machine)
    assert runs_installed_daemon(machine, "acme")
    assert machine.run("cat", "/srv/data/file").stdout == "content"
    assert machine.status("acme")["features"]["bpf"]["enabled"]
    assert machine.property("tenantfs-shutdown.service", "ActiveState") == "active"


def test_systemctl_stop_unmounts_and_leaves_nothing(machine):
    machine.run("systemctl", "stop", UNIT)
    assert machine.property(UNIT, "Result") == "success"
    assert "/srv/acme" not in machine.run("findmnt", "--types=fuse.tenantfs").stdout
    assert machine.run("ls", "/run/tenantfs").stdout.split() == ["default", "plain"]
