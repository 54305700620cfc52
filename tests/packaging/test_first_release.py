# SPDX-License-Identifier: Apache-2.0
"""Before programs of the first release are replaced, their tenants move to a copy of them."""

import json
import os
import shutil
import subprocess

import pytest

from harness.programs import BIN, CHECKOUT, run, wait_until

pytestmark = [
    pytest.mark.host_only("installing does not depend on the kernel"),
    pytest.mark.once,
    pytest.mark.stores("local"),
]

NOBODY = 65534
# That release is known by its keeper's usage.
KEEPER = """#!/bin/sh
[ "$1" != --help ] || exec echo "usage: tenantfs-keeper DAEMON TENANT [CGROUP]"
exec "{}" "$@"
"""


@pytest.fixture
def installed(scratch):
    return shutil.copytree(BIN, scratch / "bin")


@pytest.fixture
def first_release(installed, scratch):
    keeper = installed / "tenantfs-keeper"
    keeper.write_text(KEEPER.format(shutil.copy(keeper, scratch)))
    return installed


def preinst(bindir):
    script = CHECKOUT / "tools/packaging/debian/preinst"
    return run(script, "make-install", bindir, bindir.parent / "old copy", umask=0o077)


def directory_of(status):
    return os.path.basename(os.path.dirname(os.readlink(f"/proc/{status['pid']}/exe")))


def mount_from(bindir, clone):
    clone.tenant.bin = bindir
    clone.mount()
    clone.tenant.bin = BIN
    return clone


def test_only_tenants_of_the_replaced_programs_move(first_release, store, mount, new_tenant):
    clone = mount_from(first_release, mount.prepare(store.layer(), tenant=new_tenant()))
    other = mount(store.layer()).tenant
    with (clone / "log").open("wb", buffering=0) as log:
        log.write(b"before")
        assert not preinst(first_release).stderr
        clone.tenant.expect_successor(deaths=None)
        log.write(b", after")
    assert (clone / "log").read_text() == "before, after"
    assert directory_of(clone.tenant.status()) == "old copy"
    assert other.status()["pid"] == other.pid


def test_a_later_release_is_left_alone(installed, store, mount, new_tenant, scratch):
    tenant = mount_from(installed, mount.prepare(store.layer(), tenant=new_tenant())).tenant
    preinst(installed)
    assert tenant.status()["pid"] == tenant.pid
    assert not (scratch / "old copy").exists()


def test_a_tenant_that_cannot_move_is_named_and_goes_on(first_release, store, mount, new_tenant):
    tenant = new_tenant()
    with tenant.config_file.open("a") as config:
        config.write("failover = off\n")
    clone = mount_from(first_release, mount.prepare(store.layer({"file": "kept"}), tenant=tenant))
    warning = preinst(first_release).stderr
    assert tenant.name in warning and "failover is set to off" in warning
    assert (clone / "file").read_text() == "kept"


def test_a_users_tenant_moves_too(first_release, new_tenant, scratch):
    tenant, runtime = new_tenant(), scratch / "run time"
    runtime.mkdir()
    run("chown", "-R", f"{NOBODY}:{NOBODY}", runtime, tenant.home)
    env = {key: value for key, value in tenant.env.items() if "suppressions=" not in value}
    env["XDG_RUNTIME_DIR"] = str(runtime)
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": "/", "env": env}
    status = first_release / "tenantctl", "status", "--json", tenant.name

    starter = subprocess.Popen([first_release / "tenantctl", "run", tenant.name], **user)
    try:
        wait_until(lambda: run(*status, check=False, **user).returncode == 0, "the daemon")
        assert not preinst(first_release).stderr
        assert directory_of(json.loads(run(*status, **user).stdout)) == "old copy"
    finally:
        starter.terminate()
        starter.wait(60)
