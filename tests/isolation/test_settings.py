# SPDX-License-Identifier: Apache-2.0
"""Changing a tenant's settings while it is mounted."""

import os
from pathlib import Path

import pytest

from harness import cgroups, images
from harness.programs import ask_threads, wait_until

pytestmark = pytest.mark.once

MIB = 1 << 20


@pytest.fixture
def running(store, mount, new_tenant):
    tenant = new_tenant(cache_size="100M")
    mount(store.layer(), tenant=tenant)
    return tenant


def settings_of(tenant):
    return tenant.status()["settings"]


def cpus_of_threads(tenant):
    return set(map(frozenset, ask_threads(tenant.pid, os.sched_getaffinity)))


def edit(tenant, old, new):
    text = tenant.config_file.read_text()
    assert old in text
    tenant.config_file.write_text(text.replace(old, new))


@pytest.mark.stores("ceph")
def test_cpus_confine_every_thread(store, mount, new_tenant):
    allowed = frozenset(os.sched_getaffinity(0))
    first, last = min(allowed), max(allowed)
    tenant = new_tenant(cpus=first)
    mount(store.layer({"file": images.noise(MIB)}), tenant=tenant).snapshot()
    assert cpus_of_threads(tenant) == {frozenset([first])}
    tenant.set(cpus=last)
    assert cpus_of_threads(tenant) == {frozenset([last])}
    tenant.set(cpus="none")
    assert cpus_of_threads(tenant) == {allowed}


def test_limits_reach_the_cgroup(running, controllers):
    files = ("cpuset.cpus", "cpu.weight", "memory.high")
    running.set(cpus="1", cpu_weight=250, memory_limit="1 GiB")
    assert list(map(running.cgroup.read, files)) == ["1", "250", str(1024 * MIB)]
    assert running.status()["memory"]["limit"] == 1024 * MIB
    everything = Path("/sys/devices/system/cpu/possible").read_text().strip()
    running.set(cpus="none", cpu_weight="default", memory_limit=0)
    cpus, *others = map(running.cgroup.read, files)
    # 6.12 refuses to empty the CPUs of a cgroup that has processes.
    assert cpus in ("", everything) and others == ["100", "max"]
    assert cpus_of_threads(running) == {frozenset(os.sched_getaffinity(0))}
    for weight in (200, 300):
        running.set(cpu_weight=weight)
        running.set(cpu_weight="none")
        assert running.cgroup.read("cpu.weight") == "100"


@pytest.mark.parametrize(("key", "value"), [("memory_limit", "1G"), ("cpu_weight", "50")])
def test_a_limit_without_its_controller_is_reported(
    store, mount, new_tenant, new_cgroup, key, value
):
    # Its parent passes no controller on, whatever the host has.
    cgroup = new_cgroup(parent=new_cgroup().name)
    tenant = new_tenant(cgroup=cgroup.name, **{key: value})
    result = mount.prepare(store.layer(), tenant=tenant).try_mount()
    assert result.returncode == 0
    assert "warning" in result.stderr and key in result.stderr
    assert "controller" in tenant.status()["not_in_effect"][key]
    assert "cannot be enforced" in tenant.run("tenantctl", "status", tenant.name).stdout
    assert key in tenant.log()

    tenant.set(**{key: "none"})
    assert tenant.status()["not_in_effect"] == {}
    result = tenant.run("tenantctl", "set", tenant.name, f"{key}={value}", check=False)
    assert result.returncode > 0 and "controller" in result.stderr
    assert settings_of(tenant)[key] is None


def test_a_refused_change_changes_nothing(running):
    before, cpus = settings_of(running), cpus_of_threads(running)
    refusals = {
        "cpus=1000": "cpus=1000 cannot be enforced",
        "cpus=0,1000": "cpus=0,1000 cannot be enforced",
        "cpus=1-0": "a list of CPUs",
        "memory_limit=1M": "must be from",
        "cpu_weight=heavy": "a whole number",
        "cache_size=": "a size",
        "threads=4": "configuration file",
        "colour=red": "unknown setting 'colour'",
        "cpus": "expected KEY=VALUE",
    }
    for change, cause in refusals.items():
        arguments = "set", running.name, "ceph_ops_per_second=5", change
        result = running.run("tenantctl", *arguments, check=False)
        assert result.returncode > 0 and cause in result.stderr
    assert settings_of(running) == before
    assert cpus_of_threads(running) == cpus
    assert running.status()["not_in_effect"] == {}


def test_the_later_of_a_command_and_an_edit_holds(running):
    running.set(cache_size="200M", ceph_ops_per_second=900)
    edit(running, "100M", "300M")
    wait_until(lambda: running.status()["cache"]["limit"] == 300 * MIB, "the edit to apply")
    assert settings_of(running)["ceph_ops_per_second"] == 900

    edit(running, "300M", "350M")
    running.set(cache_size="400M")
    running.run("tenantctl", "reload", running.name)
    assert settings_of(running)["cache_size"] == 400 * MIB
    running.set(cache_size="default")
    assert settings_of(running)["cache_size"] == 350 * MIB


def test_a_broken_or_early_edit_is_reported(running):
    edit(running, "100M", "lots")
    result = running.run("tenantctl", "reload", running.name, check=False)
    assert result.returncode > 0 and f"{running.config_file}:" in result.stderr
    assert "lots" in running.status()["not_in_effect"]["file"]
    assert settings_of(running)["cache_size"] == 100 * MIB

    edit(running, "lots", "50M\nthreads = 4")
    result = running.run("tenantctl", "reload", running.name, check=False)
    assert "threads takes effect when the daemon next starts" in result.stderr
    assert settings_of(running)["cache_size"] == 50 * MIB


def test_a_change_outlives_a_crash_but_not_a_stop(store, mount, new_tenant):
    tenant = new_tenant(cache_size="1G")
    clone = mount(store.layer(), tenant=tenant)
    cpu = max(os.sched_getaffinity(0))
    tenant.set(ceph_bytes_per_second="10M", cpus=cpu, cache_size="2G")
    changed = settings_of(tenant) | {"cache_size": 3 << 30}

    tenant.kill()
    edit(tenant, "1G", "3G")
    assert (
        mount.prepare(store.layer(), tenant=tenant, options="cgroup=/absent").try_mount().returncode
    )
    clone.remount()
    assert settings_of(tenant) == changed
    assert cpus_of_threads(tenant) == {frozenset([cpu])}
    assert cgroups.name_of(tenant.pid) == tenant.cgroup.name
    tenant.stop()
    clone.mount()
    assert settings_of(tenant)["ceph_bytes_per_second"] is None


@pytest.mark.stores("ceph")
def test_the_cache_shrinks_and_grows(store, mount, new_tenant):
    tenant, files = new_tenant(), {f"f{n}": images.noise(MIB, n) for n in range(4)}
    clone = mount(store.layer(files), tenant=tenant, checked=None)

    def cached():
        clone.drop_caches()
        assert {name: (clone / name).read_bytes() for name in files} == files
        return sum(
            p.stat().st_size for p in tenant.cache_dir.glob("*/*") if "catalog" not in p.name
        )

    assert cached() == 4 * MIB
    tenant.set(cache_size="2M")
    assert tenant.status()["cache"]["bytes"] == 2 * MIB
    assert cached() <= 2 * MIB
    tenant.set(cache_size=0)
    assert cached() == 0
    tenant.set(cache_size="default")
    assert cached() == 4 * MIB


@pytest.mark.stores("ceph")
@pytest.mark.parametrize(("before", "after"), [("1G", 0), (0, "1G")])
def test_an_open_program_can_be_opened_again_at_any_cache_size(
    store, mount, new_tenant, before, after
):
    tenant, program = new_tenant(cache_size=before), b"\x7fELF" + images.noise(MIB)
    clone = mount(store.layer({"program": program}), tenant=tenant)
    with open(clone / "program", "rb") as first:
        tenant.set(cache_size=after)
        assert (clone / "program").read_bytes() == first.read() == program
        (clone / "program").write_bytes(b"new")
    assert (clone / "program").read_bytes() == b"new"
