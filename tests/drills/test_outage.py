# SPDX-License-Identifier: Apache-2.0
"""A cluster that does not answer is a pause, which nobody is forced to sit out."""

import contextlib
import signal
import subprocess
import time
from pathlib import Path

import pytest

from drills.cluster import DRILL
from drills.writer import Writer
from harness import tree
from harness.images import STATIC_PROGRAM, add_program, noise
from harness.programs import run, wait_until
from mount import backlogs

pytestmark = DRILL

PROMISED_SECONDS = 30
LARGE = 3 << 20


def await_cause(tenant, words):
    def is_named():
        ceph = tenant.status()["ceph"]
        return ceph and not ceph["reachable"] and words in ceph["cause"]

    wait_until(is_named, f"the status to name the {words}")


def await_recovery(tenant):
    wait_until(lambda: tenant.status()["ceph"]["reachable"], "the cluster to be back", timeout=90)


def is_blocked(process):
    assert process.poll() is None, f"{process.args} has ended"
    where = Path(f"/proc/{process.pid}/wchan").read_text()
    return any(word in where for word in ("request_wait", "fuse", "folio", "rwsem", "d_alloc"))


@contextlib.contextmanager
def blocked(*commands):
    """Programs that wait in the filesystem. They must be gone by the end of the block."""
    processes = [subprocess.Popen(each, stderr=subprocess.DEVNULL) for each in commands]
    try:
        wait_until(lambda: all(map(is_blocked, processes)), "the programs to block")
        yield processes
        wait_until(lambda: all(each.poll() is not None for each in processes), "them to end", 15)
    finally:
        for each in processes:
            each.kill()


@pytest.mark.parametrize(("daemon", "cause"), [("mds", "metadata server"), ("osd", "OSDs")])
def test_a_restart_of_a_server_is_a_pause(cluster, store, mount, tenant, daemon, cause):
    clone = mount(store.layer())
    with Writer(clone.path) as writer:
        writer.await_progress()
        with cluster.without(daemon):
            await_cause(tenant, cause)
            assert not writer.advances(within=0.5)
    await_recovery(tenant)
    assert tenant.status()["restarts"] == 0
    clone.remount()
    writer.check()


def read_image(clone):
    """In a process of the image's own, which can be killed should it wait."""
    script = 'cd /dir && test ! -e missing && "$0" ls && "$0" cat small large | "$0" wc -c'
    shell = STATIC_PROGRAM, "sh", "-c", script, STATIC_PROGRAM
    result = run("chroot", clone.path, *shell, timeout=10)
    assert result.stdout == f"large\nsmall\n{5 + LARGE}\n"


def test_cached_image_files_work_while_the_cluster_is_unreachable(cluster, store, mount, tenant):
    image = store.layer({"dir/small": "small", "dir/large": noise(LARGE), "other/cold": "cold"})
    add_program(image, STATIC_PROGRAM)
    busy, untouched = mount(image), mount(image)
    tenant.run("tenantctl", "warm", busy.path, "dir", STATIC_PROGRAM)
    (busy / "dirty").write_text("unsynced")
    with cluster.unreachable(), blocked(["sync", busy / "dirty"]) as (writer,):
        await_cause(tenant, "metadata server")
        assert "metadata server" in tenant.run("tenantctl", "status", tenant.name).stdout
        read_image(busy)
        read_image(untouched)
        writer.kill()
    await_recovery(tenant)
    assert (untouched / "other/cold").read_text() == "cold"


def test_changes_go_on_in_an_outage_until_the_backlog_is_full(cluster, store, mount, new_tenant):
    tenant = new_tenant(backlog_size="8M")
    clone = mount(store.layer(), tenant=tenant)
    (clone / "dir").mkdir()
    flood = ["dd", "if=/dev/urandom", f"of={clone / 'dir/large'}", "bs=64k", "count=1024"]
    with cluster.unreachable():
        script = 'cd "$0" && mkdir a && echo data >a/f && mv a b && chmod 600 b/f && cat b/f'
        assert run("sh", "-c", script, clone / "dir", timeout=20).stdout == "data\n"
        with blocked(["sync", clone / "dir/b/f"], flood) as processes:
            wait_until(lambda: tenant.status()["backlog"]["bytes"] > 6 << 20, "a full backlog")
            await_cause(tenant, "")
            backlog = tenant.status()["backlog"]
            assert backlog["bytes"] < 9 << 20 and backlog["unshipped_bytes"] > 4 << 20
            assert backlog["unshipped_age_ms"] and all(each.poll() is None for each in processes)
            for each in processes:
                each.kill()
    tenant.sync()
    assert (clone.upper / "dir/b/f").read_text() == "data\n"


def test_a_lookup_that_needs_the_cluster_holds_up_no_change_elsewhere(cluster, store, mount):
    clone = mount(store.layer(), checked=None)
    (clone / "cold/dir").mkdir(parents=True)
    (clone / "cold/dir/file").touch()
    # The next mount then knows the layer's usage, and does not walk it.
    clone.tenant.stop()
    (clone.mount() / "cold").stat()
    (clone / "dir").mkdir()
    with cluster.unreachable(), blocked(["stat", clone / "cold/dir/file"]) as (looker,):
        run("sh", "-c", 'cd "$0" && touch a && mv a b && rm b', clone / "dir", timeout=20)
        looker.kill()


def test_a_stop_in_an_outage_says_that_a_shipped_backlog_is_safe(cluster, store, mount, tenant):
    clone = backlogs.leave_draining(mount.prepare(store.layer(), checked=None))
    wait_until(lambda: not tenant.status()["backlog"]["unshipped_bytes"], "the last records")
    with cluster.unreachable():
        result = tenant.run("tenantctl", "stop", tenant.name, check=False, timeout=40)
        assert result.returncode == 1 and "nothing is lost" in result.stderr, result.stderr
        tenant.expect_exit()
    assert backlogs.files_in(clone.mount().path) == backlogs.FILES


def test_a_daemon_that_dies_in_an_outage_loses_nothing(cluster, store, mount, tenant):
    clone = mount(store.layer())
    (clone / "dirty").write_text("unsynced")
    with cluster.unreachable():
        tenant.daemon.send(signal.SIGKILL)
        tenant.daemon.wait("the daemon")
        with blocked(["mkdir", clone / "dir"]) as (waiter,):
            await_cause(tenant, "metadata server")
            assert tenant.status()["mounts"][0]["state"] == "recovering"
            waiter.kill()
    tenant.expect_successor()
    clone.drop_caches()
    assert (clone / "dirty").read_text() == "unsynced"


def test_blocked_programs_can_be_killed_and_leave_the_caches_true(
    cluster, store, mount, new_tenant
):
    tenant, count = new_tenant(threads=8), 32
    image = store.layer({f"{n}/{name}": name for n in range(count) for name in ("a", "b")})
    clone = mount(image, tenant=tenant)
    for number in range(count):
        assert not (clone / f"{number}/new").exists() and (clone / f"{number}/a").stat()
    changes = [
        "mkdir {0}/new",
        "rm {0}/a",
        "mv {0}/a {0}/new",
        "chmod 600 {0}/a",
        "truncate -s 9 {0}/a",
        "ln {0}/a {0}/new",
        "touch {0}/new",
        "cat {0}/b",
    ]
    commands = [changes[n % len(changes)].format(clone / str(n)).split() for n in range(count)]
    (clone / "filler").touch()
    with cluster.unreachable():
        # Changes wait only once the backlog is full.
        (clone / "filler").write_bytes(noise(12 << 20))
        tenant.set(backlog_size="8M")
        with blocked(*commands) as processes:
            for each in processes:
                each.kill()
    await_recovery(tenant)
    tenant.sync()

    # By name first, since a listing would refresh what the kernel knows.
    def look():
        paths = [clone / f"{n}/{name}" for n in range(count) for name in ("a", "new")]
        stats = {path: path.exists() and path.stat() for path in paths}
        return {path: s and (s.st_mode, s.st_size, s.st_nlink) for path, s in stats.items()}

    cached, listed = look(), clone.snapshot()
    clone.remount()
    assert cached == look()
    assert tree.differences(listed, clone.snapshot(), ignore={"ctime"}) == []


@pytest.mark.parametrize("way", ["umount", "stop"])
def test_a_mount_can_be_ended_while_the_cluster_is_unreachable(cluster, store, mount, tenant, way):
    clone = mount(store.layer(), checked=None)
    (clone / "dirty").write_text("shipped soon")
    with cluster.unreachable():
        (clone / "dirty").write_text("unsynced")
        with blocked(["sync", clone / "dirty"]):
            start = time.monotonic()
            if way == "umount":
                # The first may find the mount still busy with the programs that it has woken.
                run("umount", "-f", clone.path, check=False, timeout=PROMISED_SECONDS)
            else:
                result = tenant.run("tenantctl", "stop", tenant.name, check=False, timeout=40)
                assert result.returncode == 1 and "may be lost" in result.stderr, result.stderr
        if way == "umount" and clone.is_mounted():
            run("umount", "-f", clone.path, timeout=PROMISED_SECONDS)
        assert not clone.is_mounted()
        if way == "stop":
            tenant.expect_exit()
        assert time.monotonic() - start < PROMISED_SECONDS
    clone.mount()
    (clone / "works").write_text("again")
