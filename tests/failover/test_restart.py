# SPDX-License-Identifier: Apache-2.0
"""`tenantctl restart` moves live mounts to the daemon that is installed beside it."""

import os
import shutil
from pathlib import Path

import pytest

from model.effort import guest_once
from model.syscalls import opened

pytestmark = guest_once


def program_of(process):
    return Path(f"/proc/{process.pid}/exe").readlink()


def test_a_restart_moves_the_mounts_to_the_new_daemon_for_good(store, mount, tenant, install):
    tenant.bin = old = install("old")
    clone = mount(store.layer({"log": "image"}))
    with (
        opened(clone / "log", os.O_WRONLY | os.O_APPEND) as log,
        opened(clone, os.O_RDWR | os.O_TMPFILE) as temporary,
    ):
        os.write(log, b" old")
        os.write(temporary, b"temporary")
        tenant.bin = install("new")
        tenant.restart()
        assert program_of(tenant.daemon) == tenant.bin / "tenantfsd"
        assert [each["state"] for each in tenant.status()["mounts"]] == ["served"]
        os.write(log, b" new")

        shutil.rmtree(old)
        tenant.replace_keeper()
        tenant.fail_over()
        assert program_of(tenant.daemon) == tenant.bin / "tenantfsd"
        os.posix_fadvise(temporary, 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(temporary, 100, 0) == b"temporary"
    clone.drop_caches()
    assert (clone / "log").read_text() == "image old new"


@pytest.mark.once
@pytest.mark.spares_guest
def test_a_restart_runs_the_file_that_has_replaced_the_daemons(store, mount, tenant, install):
    tenant.bin = install("bin")
    clone = mount(store.layer({"file": "content"}))
    (install("next") / "tenantfsd").rename(tenant.bin / "tenantfsd")
    tenant.restart()
    assert (tenant.bin / "tenantfsd").samefile(f"/proc/{tenant.pid}/exe")
    assert (clone / "file").read_text() == "content"


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "not executable": lambda path: path.chmod(0o644),
    "cut short": lambda path: os.truncate(path, 1000),
    "failing": lambda path: shutil.copy("/bin/false", path),
    "another program": lambda path: shutil.copy("/bin/true", path),
}


@pytest.mark.once
@pytest.mark.spares_guest
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_restart_refuses_a_daemon_that_does_not_run(store, mount, tenant, install, damage):
    clone = mount(store.layer())
    (clone / "file").write_text("content")
    good, tenant.bin = tenant.bin, install("bad")
    DAMAGE[damage](tenant.bin / "tenantfsd")

    result = tenant.run("tenantctl", "restart", tenant.name, check=False)
    assert result.returncode != 0 and "tenantfsd" in result.stderr
    assert tenant.status()["pid"] == tenant.pid
    tenant.bin = good
    tenant.fail_over()
    assert program_of(tenant.daemon) == good / "tenantfsd"
    clone.drop_caches()
    assert (clone / "file").read_text() == "content"


@pytest.mark.once
@pytest.mark.spares_guest
def test_a_restart_starts_no_tenant(tenant):
    result = tenant.run("tenantctl", "restart", tenant.name, check=False)
    assert result.returncode != 0 and tenant.name in result.stderr
    assert tenant.processes() == []
