# SPDX-License-Identifier: Apache-2.0
"""syncfs(2) reaches the daemon. So does sync(2), which would disturb the other tests' mounts."""

import contextlib
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from blocks.partial import UNIT, assert_bytes, patched
from crash.backlogs import try_sync
from crash.shim import Fault, Shim, Steps
from harness import kernel
from harness.images import noise
from harness.programs import wait_until
from model.syscalls import outcome

# One of them shortens the kernel's deadline for all.
pytestmark = [pytest.mark.hook, pytest.mark.modes("on"), pytest.mark.xdist_group("syncfs")]

OLD = noise(2 * UNIT)
NEVER = 1 << 30


@pytest.fixture
def shim(scratch):
    return Shim(scratch)


@pytest.fixture
def tenant(new_tenant, shim):
    return new_tenant(env=shim.environment)


def steps_of(shim, action, *arguments):
    with shim.armed(Fault.FAIL, NEVER, Steps.LOCAL | Steps.DISK_SYNCS):
        action(*arguments)
    return shim.trace


@contextlib.contextmanager
def changed(root):
    """Yields what the files then hold. They stay open, since closing would write some back."""
    with contextlib.ExitStack() as stack:
        written, stored = (
            stack.enter_context(open(root / name, "r+b", buffering=0))
            for name in ("written", "stored")
        )
        os.pwrite(written.fileno(), b"by a write", UNIT)
        stack.enter_context(mmap.mmap(stored.fileno(), 0))[5:17] = b"by a mapping"
        (root / "deleted").unlink()
        (root / "new").write_bytes(b"new")
        yield {
            "written": patched(OLD, (UNIT, b"by a write")),
            "stored": patched(OLD, (5, b"by a mapping")),
            "new": b"new",
        }
        # The daemon may be dead.
        with contextlib.suppress(OSError):
            stack.close()


@pytest.mark.parametrize("kind", ["union", "volume"])
def test_what_syncfs_acknowledged_outlives_the_daemon(store, mount, volume, tenant, shim, kind):
    layer = store.layer({"written": OLD, "stored": OLD, "deleted": b""})
    tree = mount(layer) if kind == "union" else volume("close-to-open", of=layer, tenant=tenant)
    with changed(tree.path) as expected:
        steps = steps_of(shim, kernel.syncfs, tree.path)
        # The host lives on, so only this shows that its disk has the changes.
        assert store.kind == "ceph" or steps[-1] == "syncfs", steps
        tenant.kill()
    kernel.umount(tree.path)
    tree.mount()
    assert sorted(os.listdir(tree.path)) == sorted(expected)
    for name, content in expected.items():
        assert_bytes((tree / name).read_bytes(), content)


@pytest.mark.stores("local")
def test_only_a_mount_that_has_changed_is_synced(store, mount, shim):
    image = store.layer({"file": OLD})
    clone, slow = mount(image), mount(image, options="bpf=off")
    volatile, read_only = mount(image, options="volatile"), mount(image, upper=False)
    for each in clone, slow:
        (each / "file").chmod(0o600)
        assert "syncfs" in steps_of(shim, kernel.syncfs, each.path)
    (volatile / "new").write_text("new")
    assert not steps_of(shim, kernel.syncfs, volatile.path)

    # The daemon counts a change as ended only after its reply.
    clone.tenant.sync()
    for each in clone, slow, read_only:
        kernel.syncfs(each.path)
        assert (each / "file").read_bytes() == OLD
        assert not steps_of(shim, kernel.syncfs, each.path)

    (clone / "file").unlink()
    assert "syncfs" in steps_of(shim, kernel.syncfs, clone.path)


@pytest.mark.stores("local")
@pytest.mark.parametrize("kind", ["union", "volume"])
def test_a_loss_fails_syncfs_and_still_reaches_the_operator(
    store, mount, volume, tenant, shim, kind
):
    tree = mount(store.layer()) if kind == "union" else volume("exclusive", tenant=tenant)
    (tree / "file").write_text("lost")
    with shim.armed(Fault.FAIL, 1, Steps.DISK_SYNCS):
        assert outcome(kernel.syncfs, tree.path) == "ENOSPC"
    kernel.syncfs(tree.path)
    tenant.fail_over()
    assert f"cannot sync {tree.path}: No space" in try_sync(tenant).stderr
    tenant.sync()


@pytest.mark.stores("ceph")
def test_a_log_that_cannot_be_shipped_fails_syncfs_and_is_no_loss(store, mount, tenant, shim):
    clone = mount(store.layer())
    tenant.sync()
    with shim.armed(Fault.FILL, 1, Steps.CEPH):
        (clone / "dir").mkdir()
        assert outcome(kernel.syncfs, clone.path) == "ENOSPC"
        # A remount syncs too, and leaves its error to the next syncfs.
        clone.drop_caches()
    tenant.sync()
    assert (clone.upper / "dir").is_dir()


@contextlib.contextmanager
def short_deadline():
    setting = Path("/sys/module", kernel.hook_driver(), "parameters/syncfs_timeout")
    usual = setting.read_text()
    setting.write_text("1")
    try:
        yield
    finally:
        setting.write_text(usual)


@pytest.mark.stores("ceph")
def test_while_ceph_stalls_syncfs_gives_up_and_tenantctl_sync_waits(store, mount, tenant, shim):
    clone = mount(store.layer())
    tenant.sync()

    def statfs_count():
        return tenant.stats()["ops"]["statfs"]["upcalls"]

    with ThreadPoolExecutor(1) as thread, shim.armed(Fault.HOLD, 1, Steps.CEPH):
        (clone / "file").write_text("new")
        with short_deadline():
            assert outcome(kernel.syncfs, clone.path) == "ETIMEDOUT"
        before, sync = statfs_count(), thread.submit(tenant.sync)
        wait_until(lambda: statfs_count() > before, "tenantctl to get past its syncfs")
        assert not sync.done()
    sync.result()
    assert (clone.upper / "file").read_text() == "new"


@pytest.mark.stores("ceph")
def test_while_ceph_stalls_a_stop_still_unmounts(store, mount, tenant, shim):
    clone = mount(store.layer())
    tenant.sync()
    with ThreadPoolExecutor(1) as thread, shim.armed(Fault.HOLD, 1, Steps.CEPH):
        (clone / "file").write_text("new")
        stop = thread.submit(tenant.stop)
        wait_until(lambda: not clone.is_mounted(), "the unmount")
    stop.result()
    assert (clone.upper / "file").read_text() == "new"
