# SPDX-License-Identifier: Apache-2.0
"""One mount owns an upper layer at a time, hands it over whole, and checks its version."""

import mmap
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import kernel, tree
from model.effort import guest_once
from model.syscalls import opened, outcome

pytestmark = [guest_once, pytest.mark.spares_guest]

FORMAT = "trusted.overlay.tenantfs.format"
IMAGE = {"kept": "kept", "gone": "gone", "dir/changed": "old"}


@pytest.fixture(params=["same", "another"])
def second_tenant(request, tenant, new_tenant):
    return tenant if request.param == "same" else new_tenant()


def change(clone):
    (clone / "gone").unlink()
    (clone / "dir/changed").write_text("new")
    (clone / "dir").rename(clone / "moved")
    for n in range(10):
        (clone / f"new{n}").write_bytes(bytes([n]) * 50_000)
    (clone / "new0").chmod(0o600)


def refusal(clone):
    result = clone.try_mount()
    assert result.returncode != 0
    assert not clone.is_mounted()
    (line,) = result.stderr.splitlines()
    return line


def test_a_second_mount_of_an_upper_layer_is_refused_naming_the_holder(store, mount, second_tenant):
    image = store.layer(IMAGE)
    holder = mount(image)
    with opened(holder / "gone", os.O_RDWR) as fd:
        os.write(fd, b"held")
        os.unlink(holder / "gone")
        for work in holder.work, None:
            line = refusal(
                mount.prepare(image, upper=holder.upper, work=work, tenant=second_tenant)
            )
            assert holder.tenant.name in line
            assert str(holder.path) in line
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(fd, 9, 0) == b"held"
    (holder / "kept").write_text("still writable")


def test_a_work_directory_in_use_is_refused(store, mount, second_tenant):
    holder = mount(store.layer(IMAGE))
    assert "in use" in refusal(
        mount.prepare(*holder.lowers, work=holder.work, tenant=second_tenant)
    )


def test_an_upper_layer_in_use_is_refused_as_a_lower(store, mount, second_tenant):
    holder = mount(store.layer(IMAGE))
    line = refusal(mount.prepare(holder.upper, tenant=second_tenant, checked=None))
    assert holder.tenant.name in line


def test_a_detached_mount_keeps_its_upper_layer_while_a_file_is_open(store, mount):
    holder = mount(store.layer(IMAGE))
    with opened(holder / "kept", os.O_WRONLY) as fd:
        kernel.umount(holder.path, kernel.MNT_DETACH)
        refusal(mount.prepare(*holder.lowers, upper=holder.upper))
        os.write(fd, b"late")
    assert (holder.mount() / "kept").read_text() == "late"


def test_of_racing_mounts_exactly_one_wins(store, mount, tenant, second_tenant):
    image, upper = store.layer(IMAGE), store.layer()
    tenants = [tenant, second_tenant] * 2
    clones = [mount.prepare(image, upper=upper, tenant=each, checked=None) for each in tenants]
    for each in {tenant, second_tenant}:
        mount(image, tenant=each)
    with ThreadPoolExecutor(len(clones)) as pool:
        results = list(pool.map(lambda clone: clone.try_mount().returncode, clones))
    assert results.count(0) == 1


@pytest.mark.parametrize("role", ["upper", "lower"])
def test_a_mount_straight_after_an_unmount_sees_everything(store, mount, second_tenant, role):
    image = store.layer(IMAGE)
    first = mount(image, checked=None)
    mount(image, tenant=second_tenant)  # Starting a daemon would give the first time to drain.
    if role == "upper":
        second = mount.prepare(image, upper=first.upper, work=first.work, tenant=second_tenant)
    else:
        second = mount.prepare(first.upper, image, upper=False, tenant=second_tenant, checked=None)
    change(first)
    expected = first.snapshot()
    first.unmount()
    tree.assert_same_tree(second.mount().path, expected)


def test_a_mount_waits_for_a_departing_owner_that_is_slow(store, mount, new_tenant):
    first = mount(store.layer(IMAGE), tenant=new_tenant())
    second = mount.prepare(*first.lowers, upper=first.upper, work=first.work)
    change(first)
    expected = first.snapshot()
    resume = threading.Timer(0.5, os.kill, (first.tenant.pid, signal.SIGCONT))
    os.kill(first.tenant.pid, signal.SIGSTOP)
    resume.start()
    try:
        first.unmount()
        second.mount()
    finally:
        resume.join()
    tree.assert_same_tree(second.path, expected)


def test_a_layer_may_change_between_mounts(store, mount):
    image = store.layer(IMAGE)
    clone = mount(image, upper=False)
    clone.snapshot()
    clone.unmount()
    mtime = (image / "kept").stat().st_mtime_ns
    image.file("kept", "KEPT", mtime_ns=mtime)
    image.file("dir/added", "added")
    (image / "gone").unlink()
    tree.assert_same_tree(clone.mount().path, image.path)


def test_what_was_written_before_tenantctl_sync_outlives_the_daemon(store, mount, new_tenant):
    tenant, image = new_tenant(), store.layer(IMAGE)
    clones = [mount(image, tenant=tenant) for _ in range(2)]
    for clone in clones:
        change(clone)
    expected = [clone.snapshot() for clone in clones]
    tenant.sync()
    tenant.kill()
    for clone, before in zip(clones, expected, strict=True):
        clone.remount()
        tree.assert_same_tree(clone.path, before)


def test_tenantctl_sync_covers_pages_that_only_the_kernel_holds(store, mount, new_tenant):
    clone = mount(store.layer({"file": bytes(4096)}), tenant=new_tenant())
    with opened(clone / "file", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping:
        mapping[:5] = b"dirty"
        clone.tenant.sync()
        assert (clone.upper / "file").read_bytes()[:5] == b"dirty"


def test_a_new_upper_layer_gets_the_format_version(store, mount, tenant):
    clone = mount(store.layer(IMAGE))
    tenant.sync()
    assert os.getxattr(clone.upper.path, FORMAT) == b"1"
    assert os.listxattr(clone.path) == []


@pytest.mark.parametrize("role", ["upper", "lower"])
@pytest.mark.parametrize("version", [b"3", b"10", b"1x", b""], ids=repr)
def test_a_newer_or_unknown_format_is_refused_untouched(store, mount, role, version):
    future = store.layer({".wh.kept": ""})
    future.set(".", xattrs={FORMAT: version})
    before, image = future.snapshot(), store.layer(IMAGE)
    clone = mount.prepare(image, upper=future) if role == "upper" else mount.prepare(future, image)
    line = refusal(clone)
    assert "format" in line
    assert future.path.name in line
    tree.assert_same_tree(future.path, before)


@pytest.mark.parametrize("ending", ["stop", "SIGTERM"])
def test_stopping_keeps_pages_that_only_the_kernel_holds(store, mount, new_tenant, ending):
    clone = mount(store.layer({"file": bytes(4096)}), tenant=new_tenant())
    fd = os.open(clone / "file", os.O_RDWR)
    mapping = mmap.mmap(fd, 0)
    mapping[:5] = b"dirty"
    if ending == "stop":
        clone.tenant.stop()
    else:
        clone.tenant.kill(signal.SIGTERM)
    mapping.close()
    outcome(os.close, fd)
    assert (clone.upper / "file").read_bytes()[:5] == b"dirty"
