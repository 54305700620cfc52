# SPDX-License-Identifier: Apache-2.0
"""Posting passes no limit, and takes nothing of a sibling's."""

import errno
import json
import os
import signal

import pytest

from crash.disks import mount_tmpfs
from failover.crashes import started, wait_until_blocked
from harness.programs import bpftool, run, wait_until
from harness.store import Store
from isolation.rows import row_of
from limits.usage import assert_exact, await_usage

pytestmark = [pytest.mark.hook, pytest.mark.modes("on")]

KIB, MIB = 1 << 10, 1 << 20


def fill(directory, size):
    """Returns how many whole files fitted, and the error."""
    directory.mkdir()
    for number in range(100_000):
        try:
            (directory / str(number)).write_bytes(bytes(size))
        except OSError as error:
            return number, error.errno
    raise AssertionError("nothing was refused")


def outboxes(tenant):
    return json.loads(
        run(bpftool(), "-j", "map", "dump", "pinned", tenant.pin_dir / "outbox_rings").stdout
    )


@pytest.mark.parametrize(("limit", "size"), [("size=1M", 10 * KIB), ("inodes=100", 0)])
def test_a_limit_refuses_the_same_call_as_without_posting(store, mount, posting, limit, size):
    clone = posting(options=limit)
    plain = mount(*clone.lowers, tenant=clone.tenant, options=f"{limit},bpf=off")
    with clone.tenant.counting() as counts:
        refused = fill(clone / "dir", size)
    assert counts.answers["create"] > refused[0] / 2
    assert refused == fill(plain / "dir", size)
    assert refused[1] == errno.ENOSPC
    assert_exact(clone)


@pytest.mark.guest_once
def test_a_request_and_the_posts_after_it_do_not_get_the_same_room(posting):
    clone = posting(options="size=1M")
    (clone / "posted").mkdir()
    (clone / "large").touch()
    os.truncate(clone / "large", 900 * KIB)
    fitted, error = fill(clone / "posted/dir", 10 * KIB)
    assert (error, fitted) == (errno.ENOSPC, 9)


@pytest.mark.guest_once
def test_temporary_files_and_posts_do_not_get_the_same_inodes(posting):
    clone = posting(options="inodes=20")
    await_usage(clone, 0, 0)
    held = [os.open(clone.path, os.O_TMPFILE | os.O_WRONLY) for _ in range(10)]
    assert fill(clone / "dir", 0) == (9, errno.ENOSPC)
    for fd in held:
        os.close(fd)


@pytest.mark.stores("ceph")
def test_a_quota_of_cephfs_binds(store, posting):
    upper = store.layer()
    os.setxattr(upper.path, "ceph.quota.max_files", b"200")
    clone = posting(upper=upper, checked=None)
    with clone.tenant.counting() as counts:
        fitted, error = fill(clone / "dir", 0)
    assert counts.answers["create"]
    assert error == errno.EDQUOT
    assert 100 < fitted < 200
    clone.tenant.sync()
    assert len(os.listdir(upper / "dir")) == fitted


@pytest.mark.stores("local")
def test_nothing_is_posted_for_a_disk_that_is_nearly_full(posting, scratch):
    disk = Store(mount_tmpfs(scratch / "disk", "300M"))
    clone = posting(upper=disk.layer(), checked=None)
    with open(clone / "large", "wb") as large:
        os.posix_fallocate(large.fileno(), 0, 299 * MIB)
    with clone.tenant.counting() as counts:
        _, error = fill(clone / "dir", 64 * KIB)
    assert error == errno.ENOSPC
    assert not counts.answers["create"]
    assert not counts.answers["write"]
    clone.tenant.sync()


@pytest.mark.guest_once
def test_a_full_outbox_holds_up_its_own_writers_alone(posting, new_tenant):
    greedy = posting(tenant=new_tenant(outbox_size="64K"))
    sibling = posting(tenant=greedy.tenant)
    command = "dd", "if=/dev/zero", f"of={greedy / 'large'}", "bs=4K", "count=100", "status=none"
    with greedy.tenant.daemon.stopped(), started(*command) as writer:
        wait_until_blocked(writer)
        assert 0 < os.stat(greedy / "large").st_size < 64 * KIB
        (sibling / "file").write_bytes(bytes(16 * KIB - 1000))
        greedy.tenant.daemon.send(signal.SIGCONT)
        assert writer.wait() == 0
    assert (greedy / "large").read_bytes() == bytes(400 * KIB)


@pytest.mark.once
def test_a_mount_has_an_outbox_only_while_it_is_being_changed(store, mount, new_tenant):
    clone = mount(store.layer(), tenant=new_tenant())
    (clone / "pid").write_text("1")
    assert not outboxes(clone.tenant)
    clone.start_posting()
    (clone / "file").write_text("posted")
    assert len(outboxes(clone.tenant)) == 1
    wait_until(lambda: not outboxes(clone.tenant), "the idle outbox to go", timeout=90)
    assert (clone / "file").read_text() == "posted"
    clone.start_posting()
    clone.unmount()
    clone.tenant.sync()
    assert not outboxes(clone.tenant)


@pytest.mark.once
@pytest.mark.parametrize(
    "settings", [{"outbox_size": 0}, {"failover": "off"}, {"memory_limit": "128M"}], ids=str
)
def test_a_tenant_may_go_without_outboxes(store, mount, new_tenant, controllers, settings):
    clone = mount(store.layer(), tenant=new_tenant(**settings))
    with clone.tenant.counting() as counts:
        for number in range(100):
            (clone / str(number)).touch()
    assert counts.upcalls["create"] == 100


@pytest.mark.once
def test_posts_are_counted_for_their_container(posting, new_cgroup):
    clone, container = posting(), new_cgroup()
    with container.entered():
        for number in range(5):
            (clone / str(number)).write_bytes(bytes(1000))
    row = row_of(clone.tenant, container)
    assert row["ops"]["create"] == {"upcalls": 0, "bpf_answers": 5}
    assert row["write_bytes"] == 5000
