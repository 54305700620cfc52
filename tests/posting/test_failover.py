# SPDX-License-Identifier: Apache-2.0
"""No post is lost or applied twice, whenever the daemon dies or the mount ends."""

import itertools
import os
import signal

import pytest

from crash.backlogs import assert_clean
from crash.shim import Fault, Shim, Steps
from failover.crashes import Crashes
from harness import kernel, tree
from harness.programs import run, wait_until
from limits.usage import assert_exact, await_usage
from model.effort import patient, scaled
from model.syscalls import opened
from posting.changes import make_changes

pytestmark = [pytest.mark.hook, pytest.mark.modes("on"), patient]

# Coprime with the steps of any one change, so that the deaths fall on different ones.
STRIDE = scaled(guest=13, host=13, long=1)


def post_changes(clone, root):
    """Returns the tree that the caller has seen. The daemon must be stopped."""
    root.mkdir()
    make_changes(root)
    (root / "dir/link").rename(clone / f"link-of-{root.name}")
    return tree.snapshot(root)


def assert_tree(root, seen):
    assert not tree.differences(tree.snapshot(root), seen, ignore={"ctime"})


def test_each_post_happens_once_whichever_step_the_daemon_dies_at(posting, new_tenant, scratch):
    tenant = new_tenant()
    crashes = Crashes(tenant, scratch)
    crashes.among = Steps.OF_A_REQUEST
    clone = posting(tenant=tenant, options="size=1G")
    for step in itertools.count(1, STRIDE):
        clone.start_posting()
        tenant.daemon.send(signal.SIGSTOP)
        seen = post_changes(clone, clone / str(step))
        with crashes.at(step):
            tenant.daemon.send(signal.SIGCONT)
            os.statvfs(clone.path)
        print(crashes.where)
        clone.drop_caches()
        assert_tree(clone / str(step), seen)
        if not crashes.hit:
            break
    assert step > STRIDE, "the shim saw too few steps"
    assert "acknowledged" not in tenant.log()
    assert_exact(clone)
    assert_clean(clone)


def test_posting_goes_on_while_there_is_no_daemon(posting, new_tenant):
    clone = posting(tenant=new_tenant())
    with opened(clone / "log", os.O_WRONLY | os.O_CREAT) as fd:
        with clone.tenant.without_daemon():
            seen = post_changes(clone, clone / "tree")
            os.write(fd, b"one")
        os.write(fd, b"two")
        os.fsync(fd)
    clone.remount()
    assert_tree(clone / "tree", seen)
    assert (clone / "log").read_text() == "onetwo"


@pytest.mark.guest_once
def test_changes_of_a_deleted_file_that_the_kernel_has_let_go_are_no_loss(posting, new_tenant):
    clone = posting(tenant=new_tenant())
    fd = os.open(clone / "temporary", os.O_WRONLY | os.O_CREAT)
    (clone / "temporary").unlink()
    clone.tenant.sync()
    with clone.tenant.without_daemon():
        os.write(fd, b"gone")
        os.close(fd)
    clone.tenant.sync()
    assert not clone.leftovers()


@pytest.mark.stores("ceph")
def test_a_successor_applies_the_posts_of_a_mount_that_has_gone(posting, new_tenant):
    clone = posting(tenant=new_tenant())
    with clone.tenant.without_daemon():
        seen = post_changes(clone, clone / "tree")
        kernel.umount(clone.path)
    assert_tree(clone.mount() / "tree", seen)


@pytest.mark.guest_once
def test_a_restart_keeps_the_posts(posting, new_tenant):
    clone = posting(tenant=new_tenant())
    seen = post_changes(clone, clone / "tree")
    clone.tenant.restart()
    clone.drop_caches()
    assert_tree(clone / "tree", seen)
    clone.start_posting()


@pytest.mark.guest_once
def test_the_first_post_after_a_restart_is_no_repeat(posting, new_tenant):
    clone = posting(tenant=new_tenant(outbox_size="1M"))
    clone.tenant.restart()
    for name in itertools.count():
        with clone.tenant.counting() as counts, opened(clone / str(name), os.O_WRONLY | os.O_CREAT):
            os.statvfs(clone.path)
        (clone / str(name)).unlink()
        if counts.answers["release"]:
            break
    wait_until(lambda: not clone.leftovers(), "the deleted files to go")


@pytest.mark.stores("local")
def test_a_local_layer_has_every_change_when_umount_returns(posting):
    clone = posting()
    (clone / "dir").mkdir()
    with clone.tenant.daemon.stopped():
        for number in range(500):
            (clone / f"dir/{number}").write_text("text")
    kernel.umount(clone.path)
    assert len(os.listdir(clone.upper / "dir")) == 500
    assert (clone.upper / "dir/499").read_text() == "text"


@pytest.mark.parametrize("call", ["fsync", "syncfs"])
def test_a_sync_covers_every_post_before_it(posting, new_tenant, call):
    clone = posting(tenant=new_tenant(), checked=None)
    kernel.syncfs(clone.path)
    with opened(clone / "other", os.O_WRONLY | os.O_CREAT) as fd:
        with clone.tenant.daemon.stopped():
            seen = post_changes(clone, clone / "tree")
        if call == "fsync":
            os.fsync(fd)
        else:
            kernel.syncfs(clone.path)
    # With the keeper goes all that only this host's memory had.
    clone.tenant.kill()
    clone.remount()
    assert_tree(clone / "tree", seen)


@pytest.mark.stores("local")
def test_a_post_waits_for_a_disk_that_has_filled_up_under_it(posting, new_tenant, scratch):
    shim = Shim(scratch)
    clone = posting(tenant=new_tenant(env=shim.environment))
    with shim.armed(Fault.FILL, 1):
        with clone.tenant.daemon.stopped():
            seen = post_changes(clone, clone / "tree")
        refused = clone.tenant.run("tenantctl", "sync", clone.tenant.name, check=False)
        assert "No space left" in refused.stderr
        with pytest.raises(OSError, match="No space left"):
            os.mkfifo(clone / "fifo")
    clone.tenant.sync()
    clone.remount()
    assert_tree(clone / "tree", seen)


@pytest.mark.stores("local")
def test_a_successor_tries_a_waiting_post_again_unasked(posting, new_tenant, scratch):
    shim = Shim(scratch)
    clone = posting(tenant=new_tenant(env=shim.environment))
    clone.tenant.sync()
    with shim.armed(Fault.FILL, 1):
        with clone.tenant.without_daemon():
            (clone / "late").mkdir()
        assert not (clone.upper / "late").exists()
    wait_until((clone.upper / "late").exists, "the post to be applied")
    clone.start_posting()


@pytest.mark.stores("local")
def test_a_deleted_file_that_is_closed_while_a_post_waits_goes_afterwards(
    posting, new_tenant, scratch
):
    shim = Shim(scratch)
    clone = posting(tenant=new_tenant(env=shim.environment), options="size=1G")

    def forgets():
        requests = clone.tenant.stats()["ops"]
        return requests["forget"]["upcalls"] + requests["batch_forget"]["upcalls"]

    fd = os.open(clone / "deleted", os.O_WRONLY | os.O_CREAT)
    os.write(fd, b"text")
    (clone / "deleted").unlink()
    clone.tenant.sync()
    with shim.armed(Fault.FILL, 1):
        with clone.tenant.daemon.stopped():
            (clone / "stuck").mkdir()
        with pytest.raises(OSError, match="No space left"):
            os.statvfs(clone.path)
        before = forgets()
        os.close(fd)
        wait_until(lambda: forgets() > before, "the kernel to forget the file")
    (clone / "stuck").rmdir()
    await_usage(clone, 0, 0)


@pytest.mark.stores("local")
def test_a_post_that_cannot_be_applied_fails_the_next_syncs(posting, new_tenant):
    clone = posting(tenant=new_tenant(), checked=None)
    with opened(clone / "file", os.O_WRONLY | os.O_CREAT) as fd:
        clone.tenant.sync()
        run("chattr", "+i", clone.upper / "file")
        try:
            os.write(fd, b"refused")
            with pytest.raises(OSError, match="not permitted"):
                os.fsync(fd)
        finally:
            run("chattr", "-i", clone.upper / "file")
    assert clone.tenant.run("tenantctl", "sync", clone.tenant.name, check=False).returncode
    assert "a change that had been acknowledged is lost" in clone.tenant.log()
