# SPDX-License-Identifier: Apache-2.0
"""One daemon for each tenant: how it starts, and how it ends."""

import errno
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.programs import ask_threads, wait_until

pytestmark = [pytest.mark.once, pytest.mark.spares_guest]


@pytest.fixture
def image(store):
    return store.layer({"file": "content"})


def test_the_threads_of_a_burst_end_after_it(image, mount, new_tenant):
    tenant = new_tenant()
    clone = mount(image, tenant=tenant)

    def threads():
        names = ask_threads(tenant.pid, lambda thread: Path(f"/proc/{thread}/comm").read_text())
        return names.count("tenantfs-fuse\n")

    def burst():
        list(pool.map(lambda n: (clone / str(n)).write_bytes(bytes(1 << 20)), range(16)))
        return threads() > 2

    with ThreadPoolExecutor(16) as pool:
        wait_until(burst, "more threads")
    wait_until(lambda: threads() == 2, "the idle threads to end", timeout=60)
    assert (clone / "file").read_text() == "content"


def test_each_tenant_has_one_daemon_for_all_its_mounts(image, mount, tenant, new_tenant):
    other = new_tenant()
    clones = [mount(image, tenant=other), mount(image, tenant=other)]
    bystander = mount(image)

    status = other.status()
    assert other.processes() == sorted([status["pid"], status["keeper_pid"]])
    assert not set(other.processes()) & set(tenant.processes())
    assert {x["mountpoint"] for x in status["mounts"]} == {str(x.path) for x in clones}
    other.stop()
    assert (bystander / "file").read_text() == "content"


def test_concurrent_first_mounts_start_one_daemon(image, mount, new_tenant):
    tenant = new_tenant()
    clones = [mount.prepare(image, tenant=tenant) for _ in range(6)]
    with ThreadPoolExecutor(len(clones)) as pool:
        list(pool.map(lambda x: tenant.run("tenantfs", x.path, "-o", x.option_string()), clones))

    status = tenant.status()
    assert tenant.processes() == sorted([status["pid"], status["keeper_pid"]])
    assert len(status["mounts"]) == len(clones)
    assert all((clone / "file").read_text() == "content" for clone in clones)


def test_a_failing_first_mount_does_not_take_a_concurrent_one_with_it(image, mount, new_tenant):
    tenant = new_tenant()
    good = mount.prepare(image, tenant=tenant)
    bad = [mount.prepare(image, upper=image, tenant=tenant) for _ in range(3)]

    def succeeds(clone):
        return not tenant.run(
            "tenantfs", clone.path, "-o", clone.option_string(), check=False
        ).returncode

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(succeeds, [*bad, good])) == [False, False, False, True]
    assert (good / "file").read_text() == "content"


def test_the_daemon_outlives_its_last_mount_and_lets_go_of_it(image, mount, new_tenant):
    tenant = new_tenant()
    clone = mount(image, tenant=tenant)

    def descriptors_when_idle():
        (clone / "file").read_text()
        (clone / "new").write_text("new")
        clone.unmount()
        wait_until(lambda: not tenant.status()["mounts"], "the mount to leave the status")
        return len(os.listdir(f"/proc/{tenant.pid}/fd"))

    first = descriptors_when_idle()
    for _ in range(3):
        clone.mount()
        descriptors_when_idle()
    wait_until(lambda: len(os.listdir(f"/proc/{tenant.pid}/fd")) <= first, "descriptors to close")
    assert tenant.status()["pid"] == tenant.pid


@pytest.mark.parametrize("kind", ["local", "ceph"])
def test_stop_unmounts_drains_and_leaves_nothing(request, kind, mount, new_tenant):
    store, tenant = request.getfixturevalue(f"{kind}_store"), new_tenant()
    clone = mount(store.layer(), upper=store.layer(), tenant=tenant)
    (clone / "new").write_text("written")

    tenant.stop()
    assert not clone.is_mounted()
    assert tenant.processes() == []
    assert not (tenant.run_dir / "control").exists()
    assert not tenant.pin_dir.exists()
    assert (clone.upper / "new").read_text() == "written"


def test_sigterm_ends_the_daemon_as_stop_does(image, mount, new_tenant):
    tenant = new_tenant()
    clone = mount(image, tenant=tenant)
    (clone / "new").write_text("written")

    tenant.kill(signal.SIGTERM)
    assert not clone.is_mounted()
    assert not tenant.pin_dir.exists()
    assert (clone.upper / "new").read_text() == "written"


def test_the_next_mount_replaces_a_killed_daemon(image, mount, new_tenant):
    tenant = new_tenant()
    clone = mount(image, tenant=tenant)
    (clone / "file").read_text()
    (clone / "new").write_text("written")

    tenant.kill()
    with pytest.raises(OSError) as failure:
        (clone / "file").read_text()
    assert failure.value.errno == errno.ENOTCONN

    clone.remount()
    assert (clone / "file").read_text() == "content"
    assert (clone / "new").read_text() == "written"


def test_the_configuration_takes_comments_and_units(image, mount, new_tenant):
    tenant = new_tenant(cache_size="1 GiB", map_inline_size="64K", threads=2)
    tenant.config_file.write_text(f"# A comment.\n\n{tenant.config_file.read_text()}")
    assert (mount(image, tenant=tenant) / "file").read_text() == "content"
