# SPDX-License-Identifier: Apache-2.0
"""What a mount lets device nodes and set-id programs do, and which of root's limits it has."""

import os
import resource
import shutil
import stat
import subprocess

import pytest

from harness import cgroups
from harness.programs import BIN, run, wait_until
from model.syscalls import outcome

pytestmark = [pytest.mark.once, pytest.mark.spares_guest, pytest.mark.stores("local")]

NOBODY = 65534
USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
MAPPED = "uidmapping=0:200000:65536,gidmapping=0:200000:65536"


@pytest.fixture
def image(store):
    layer = store.layer()
    os.mknod(layer / "zero", stat.S_IFCHR | 0o666, os.makedev(1, 5))
    shutil.copy("/usr/bin/id", layer / "id")
    (layer / "id").chmod(0o4755)
    return layer


def open_device(path):
    os.close(os.open(path, os.O_RDONLY))


def user_after_exec(clone):
    """The process starts inside the mount, as a container's does, wherever the mount point is."""
    return int(run("./id", "-u", cwd=clone, **USER).stdout)


def test_device_nodes_open_only_on_request(image, mount):
    clone = mount(image)
    os.mknod(clone / "made", stat.S_IFCHR | 0o666, os.makedev(1, 5))
    assert [outcome(open_device, clone / name) for name in ("zero", "made")] == ["EACCES"] * 2
    open_device(mount(image, options="dev") / "zero")


@pytest.mark.parametrize(
    "parent_mode, options, user",
    [
        (0o700, "", 0),
        (0o710, "", 0),
        (0o700, "nosuid", NOBODY),
        (0o711, "", NOBODY),
        (0o755, "", NOBODY),
        (0o755, "suid", 0),
        (0o711, MAPPED, 200000),
        (0o711, "uidmapping=0:200000:65536", NOBODY),
        (0o711, "squash_to_root", NOBODY),
    ],
)
def test_set_id_programs_work_unless_any_user_could_become_root_by_them(
    image, mount, scratch, parent_mode, options, user
):
    clone = mount.prepare(image, options=options)
    clone.path = scratch / "runtime/container/root"
    clone.path.mkdir(parents=True, mode=0o700)
    (scratch / "runtime").chmod(parent_mode)
    assert user_after_exec(clone.mount()) == user


def test_the_first_callers_limit_on_file_sizes_binds_nobody_else(image, mount, new_tenant):
    clone = mount.prepare(image, tenant=new_tenant())
    limit = resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY)
    words = "tenantfs", clone.path, "-o", clone.option_string()
    clone.tenant.run(*words, preexec_fn=lambda: resource.setrlimit(*limit))
    clone.tenant.watch()
    (clone / "large").write_bytes(bytes(2 << 20))
    assert "ulimit" not in clone.tenant.status()["features"]["failover"].get("reason", "")


def test_a_users_tenant_outlives_the_unit_that_started_it(new_cgroup, new_tenant, scratch):
    manager = cgroups.Cgroup(f"{new_cgroup().name}/user@{NOBODY}.service")
    unit = cgroups.Cgroup(f"{manager.name}/app.slice/web.service")
    unit.path.mkdir(parents=True)
    tenant, programs = new_tenant(), shutil.copytree(BIN, scratch / "bin")
    (scratch / "runtime").mkdir()
    run("chown", "-R", f"{NOBODY}:{NOBODY}", manager.path, scratch / "runtime", tenant.home)
    env = {key: value for key, value in tenant.env.items() if "suppressions=" not in value}
    user = USER | {"cwd": "/", "env": env | {"XDG_RUNTIME_DIR": str(scratch / "runtime")}}

    with unit.entered():
        starter = subprocess.Popen([programs / "tenantctl", "run", tenant.name], **user)
    status = programs / "tenantctl", "status", tenant.name
    try:
        wait_until(lambda: run(*status, check=False, **user).returncode == 0, "the daemon")
        assert unit.read("cgroup.procs").split() == [str(starter.pid)]
        places = {cgroups.name_of(pid) for pid in tenant.processes() if pid != starter.pid}
        assert places == {f"{manager.name}/tenantfs"}
    finally:
        starter.terminate()
        starter.wait(60)
