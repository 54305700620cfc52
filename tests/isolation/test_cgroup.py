# SPDX-License-Identifier: Apache-2.0
"""Where the daemon lives."""

import pytest

from harness import cgroups, images
from harness.programs import ask_threads

pytestmark = pytest.mark.once

MIB = 1 << 20


def cgroups_of_threads(tenant):
    return set(ask_threads(tenant.pid, cgroups.name_of))


@pytest.mark.stores("ceph")
def test_all_threads_are_in_a_cgroup_that_goes_with_the_tenant(store, mount, new_tenant):
    tenant = new_tenant()
    mount(store.layer({"file": "bytes"}), tenant=tenant).snapshot()
    assert cgroups_of_threads(tenant) == {tenant.cgroup.name}
    assert tenant.status()["cgroup"] == {"path": str(tenant.cgroup.path), "created": True}
    tenant.stop()
    assert not tenant.cgroup.path.exists()


@pytest.mark.parametrize("by", ["name", "directory", "option"])
def test_a_given_cgroup_is_used_and_stays(store, mount, new_tenant, new_cgroup, by):
    cgroup = new_cgroup()
    settings = {"name": {"cgroup": cgroup.name}, "directory": {"cgroup": cgroup.path}}
    tenant = new_tenant(**settings.get(by, {}))
    mount(store.layer(), tenant=tenant, options=f"cgroup={cgroup.path}/" if by == "option" else "")
    assert cgroups_of_threads(tenant) == {cgroup.name}
    assert not tenant.cgroup.path.exists()
    tenant.stop()
    assert cgroup.path.exists()


def test_a_cgroup_that_is_missing_or_not_the_daemons_is_refused(
    store, mount, new_tenant, new_cgroup
):
    tenant, image, other = new_tenant(), store.layer(), new_cgroup()
    for name in (f"{other.name}/missing", "/../..", "relative"):
        result = mount.prepare(image, tenant=tenant, options=f"cgroup={name}").try_mount()
        assert result.returncode > 0 and "cgroup" in result.stderr and name in result.stderr
        assert not tenant.run_dir.exists()

    mount(image, tenant=tenant)
    result = mount.prepare(image, tenant=tenant, options=f"cgroup={other.name}").try_mount()
    assert result.returncode > 0 and "is in another" in result.stderr
    mount(image, tenant=tenant, options=f"cgroup={tenant.cgroup.name}")


def test_a_given_cgroup_with_limited_children_gets_a_leaf(
    store, mount, new_tenant, new_cgroup, controllers
):
    cgroup = new_cgroup()
    (cgroup / "cgroup.subtree_control").write_text("+memory")
    (cgroup / "memory.high").write_text("1G")
    tenant = new_tenant(cgroup=cgroup.name)
    clone = mount(store.layer(), tenant=tenant)
    assert cgroups_of_threads(tenant) == {f"{cgroup.name}/tenantfsd"}
    assert cgroup.read("memory.high") == str(1024 * MIB), "its owner's limit stays"

    tenant.set(memory_limit="256M")
    tenant.kill()
    clone.remount()
    assert cgroup.read("memory.high") == str(256 * MIB)
    tenant.stop()
    assert not (cgroup / "tenantfsd").exists()
    assert cgroup.read("memory.high") == str(1024 * MIB)


@pytest.mark.stores("ceph")
def test_the_cache_is_charged_to_the_tenant(store, mount, new_tenant, controllers):
    tenant = new_tenant()
    clone = mount(store.layer({"file": images.noise(8 * MIB)}), tenant=tenant, checked=None)
    before = tenant.cgroup.field("memory.stat", "file")
    (clone / "file").read_bytes()
    assert tenant.cgroup.field("memory.stat", "file") - before > 7 * MIB
