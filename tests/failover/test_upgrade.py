# SPDX-License-Identifier: Apache-2.0
"""Until `tenantctl restart`, a tenant runs the programs that it started with."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from failover.crashes import started
from harness.programs import wait_until

pytestmark = pytest.mark.spares_guest

PROGRAMS = "tenantfsd", "tenantfs-keeper"


def replace_programs(directory):
    """As dpkg does, and by programs that can take nothing over."""
    for name in PROGRAMS:
        os.rename(shutil.copy("/bin/false", directory / "unpacked"), directory / name)


def files_of(paths):
    return [os.stat(path).st_ino for path in paths]


def running_files(tenant):
    return files_of(f"/proc/{each.pid}/exe" for each in (tenant.daemon, tenant.keeper))


@pytest.mark.once
@pytest.mark.parametrize("upgrade", [replace_programs, shutil.rmtree])
@pytest.mark.parametrize("restarted", [False, True], ids=["first", "restarted"])
def test_the_daemon_and_the_keeper_replace_each_other_from_their_own_files(
    store, mount, tenant, install, upgrade, restarted
):
    built, installed = tenant.bin, install("bin")
    tenant.bin = built if restarted else installed
    clone = mount(store.layer())
    if restarted:
        tenant.bin = installed
        tenant.restart()
    tenant.bin = built
    own = files_of(installed / name for name in PROGRAMS)
    (clone / "file").write_text("never synced")

    upgrade(installed)
    for _ in range(2):
        tenant.fail_over()
        tenant.replace_keeper()
        assert running_files(tenant) == own
    names = [Path(f"/proc/{each.pid}/comm").read_text() for each in (tenant.daemon, tenant.keeper)]
    assert names == [f"{name}\n" for name in PROGRAMS]
    clone.drop_caches()
    assert (clone / "file").read_text() == "never synced"


def test_a_mount_is_made_though_the_daemon_is_replaced_in_the_middle(store, mount, tenant):
    image = store.layer({"file": "content"})
    mount(image)
    clone = mount.prepare(image)
    helper = tenant.bin / "tenantfs", clone.path, "-o", clone.option_string()
    # The daemon cannot answer the helper's last request until the keeper has the connection.
    tenant.keeper.send(signal.SIGSTOP)
    with started(*helper, env=tenant.env) as child:
        wait_until(clone.is_mounted, "the helper to mount")
        tenant.daemon.send(signal.SIGKILL)
        tenant.keeper.send(signal.SIGCONT)
        tenant.expect_successor()
        assert child.wait(60) == 0
    (clone / "new").write_text((clone / "file").read_text())
    assert [each["state"] for each in tenant.status()["mounts"]] == ["served"] * 2


@pytest.mark.once
def test_a_refusal_tells_of_a_daemon_that_is_not_the_installed_one(store, mount, tenant, install):
    mount(store.layer())
    refused = mount.prepare(store.layer(), options="cgroup=/")
    assert "not the installed one" not in refused.try_mount().stderr
    tenant.bin = install("new")
    assert "not the installed one" in refused.try_mount().stderr


@pytest.mark.once
def test_a_restart_refuses_a_daemon_that_has_no_keeper_beside_it(store, mount, tenant, install):
    mount(store.layer())
    built, tenant.bin = tenant.bin, install("half")
    (tenant.bin / "tenantfs-keeper").unlink()
    result = tenant.run("tenantctl", "restart", tenant.name, check=False)
    tenant.bin = built
    assert result.returncode == 1 and "tenantfs-keeper: No such file" in result.stderr
    assert tenant.status()["pid"] == tenant.pid
