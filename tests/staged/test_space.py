# SPDX-License-Identifier: Apache-2.0
"""What CephFS would refuse is refused at the call, and not when the backlog is applied."""

import itertools
import os

import pytest

from harness.images import noise
from harness.programs import wait_until
from harness.store import Layer
from model.hosts import set_full
from model.syscalls import opened, outcome
from staged.rig import MIB, STAGED, backlog, fsync, lose_host, write_synced

pytestmark = STAGED

QUICK = {"osd_heartbeat_interval": 1, "osd_mon_report_interval": 1, "paxos_propose_interval": 0.01}
PIECE = noise(MIB // 4)


def set_quota(directory, **limits):
    for name, limit in limits.items():
        os.setxattr(directory, f"ceph.quota.max_{name}", b"%d" % limit)


@pytest.fixture
def under_quota(store, mount, tenant):
    def mount_under(**limits):
        parent = store.layer({"inner/upper/": "", "inner/work/": ""})
        # The nearer quota is not the one that binds.
        set_quota(parent / "inner", bytes=1 << 40)
        set_quota(parent.path, **limits)
        layers = {name: Layer(store, parent / "inner" / name) for name in ("upper", "work")}
        return parent, mount(store.layer({"old": "old"}), **layers, tenant=tenant)

    return mount_under


def append_until_refused(path, most):
    with opened(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        while isinstance(result := outcome(os.write, fd, PIECE), int):
            assert os.fstat(fd).st_size <= most
    return result


def test_a_quota_of_bytes_counts_the_backlog(under_quota):
    _, clone = under_quota(bytes=20 * MIB)
    assert append_until_refused(clone / "file", 21 * MIB) == "EDQUOT"
    assert (clone / "file").stat().st_size >= 19 * MIB
    assert outcome(os.truncate, clone / "file", 30 * MIB) == "EDQUOT"
    space = os.statvfs(clone.path)
    assert space.f_bavail * space.f_frsize < MIB
    write_synced(clone / "file", b"an overwrite takes no room")
    clone.tenant.sync()
    assert (clone.upper / "file").read_bytes() == (clone / "file").read_bytes()


def test_deleting_makes_room_under_a_quota_at_once(under_quota):
    _, clone = under_quota(bytes=20 * MIB)
    assert append_until_refused(clone / "first", 21 * MIB) == "EDQUOT"
    os.truncate(clone / "first", 0)
    assert append_until_refused(clone / "second", 21 * MIB) == "EDQUOT"
    assert (clone / "second").stat().st_size >= 19 * MIB


def test_a_quota_of_files_counts_the_backlog(under_quota):
    _, clone = under_quota(files=50)
    made = next(n for n in range(60) if outcome(os.mknod, clone / str(n)) == "EDQUOT")
    assert 35 <= made <= 50
    clone.tenant.sync()
    assert set(os.listdir(clone.upper.path)) >= set(map(str, range(made)))


def test_a_quota_that_changes_is_noticed(under_quota):
    parent, clone = under_quota(bytes=MIB)
    (clone / "file").touch()
    assert outcome(os.truncate, clone / "file", 2 * MIB) == "EDQUOT"
    set_quota(parent.path, bytes=0)
    wait_until(lambda: not outcome(os.truncate, clone / "file", 2 * MIB), "the quota to go")
    set_quota(parent.path, bytes=1)
    sizes = itertools.count(3 * MIB)
    wait_until(lambda: outcome(os.truncate, clone / "file", next(sizes)) == "EDQUOT", "the quota")


@pytest.mark.parametrize("limit", [16384, 100_000], ids=["lower", "higher"])
@pytest.mark.own_cluster
def test_the_clusters_own_limits_apply(own_cluster, store, mount, tenant, limit):
    own_cluster.ceph("fs", "set", "cephfs", "max_file_size", limit << 25)
    own_cluster.ceph("tell", "mds.a", "config", "set", "mds_max_xattr_pairs_size", limit)
    clone = mount(store.layer(), tenant=tenant, checked=None)
    (clone / "file").touch()
    assert outcome(os.truncate, clone / "file", limit << 25) == "EFBIG"
    os.truncate(clone / "file", (limit << 25) - 1)
    value = bytes(limit // 4)
    names = [f"user.{number}" for number in range(4)]
    for name in names[:3]:
        wait_until(lambda name=name: not outcome(os.setxattr, clone / "file", name, value), "room")
    assert outcome(os.setxattr, clone / "file", names[3], value) == "ENOSPC"
    clone.tenant.sync()
    assert (clone.upper / "file").stat().st_size == (limit << 25) - 1
    assert os.getxattr(clone.upper / "file", names[2]) == value


def test_a_backlog_that_is_stuck_and_full_refuses_whole_operations(store, mount, new_tenant):
    names = [str(number) for number in range(100)]
    clone = mount(store.layer(dict.fromkeys(names, "old")), tenant=new_tenant(backlog_size="8M"))
    (clone / "dir").mkdir()
    # The applier finds this name taken.
    (clone.stored / "dir/taken").mkdir()
    (clone / "dir/taken").touch()
    assert clone.tenant.run("tenantctl", "sync", clone.tenant.name, check=False).returncode
    # Each of these starts with a copy-up, which takes several records.
    results = (outcome((clone / name).write_bytes, PIECE[:100_000]) for name in names)
    assert "ENOSPC" in results
    assert "ENOSPC" in (outcome(os.mkdir, clone / f"dir{name}") for name in range(1000))
    assert outcome(os.mkdir, clone / "refused") == "ENOSPC"
    (clone / "0").unlink()
    (clone.upper / "dir/taken").rmdir()
    clone.tenant.sync()
    (clone / "refused").mkdir()


def await_emptied(clone, name):
    wait_until(lambda: not (clone.upper / name).stat().st_size, "the space", timeout=60)


def meet_full_pool(clone):
    """Leaves "pending" acknowledged, and only on this host."""
    (clone / "pending").touch()
    clone.tenant.sync()
    set_full(True)
    # As the first change: after any other, the daemon might already know that the pool is full.
    with opened(clone / "pending", os.O_WRONLY) as fd:
        assert os.write(fd, PIECE) == len(PIECE)
    assert outcome(fsync, clone / "pending") == "ENOSPC"


@pytest.mark.parametrize("fails_over", [False, True])
@pytest.mark.own_cluster(**QUICK)
def test_a_full_pool_refuses_new_data_and_loses_none(store, mount, tenant, fails_over):
    clone = mount(store.layer(), tenant=tenant)
    meet_full_pool(clone)
    assert outcome((clone / "refused").write_bytes, PIECE) == "ENOSPC"
    assert "No space left" in str(backlog(tenant))
    if fails_over:
        tenant.fail_over()
    assert (clone / "pending").read_bytes() == PIECE
    # The fsync failed but lost nothing, so close() has no error to report.
    os.close(os.open(clone / "pending", os.O_WRONLY))
    set_full(False)
    wait_until(lambda: not outcome(fsync, clone / "pending"), "the log to be written")
    lose_host(clone)
    clone.mount()
    assert (clone / "pending").read_bytes() == PIECE
    assert (clone / "refused").read_bytes() == b""


@pytest.mark.own_cluster(**QUICK)
def test_deleting_frees_space_in_a_full_pool(store, mount, tenant):
    clone = mount(store.layer(), tenant=tenant)
    for name in "replaced", "deleted":
        (clone / name).write_bytes(PIECE)
    meet_full_pool(clone)
    with opened(clone / "replaced"):
        (clone / "pending").rename(clone / "replaced")
    (clone / "deleted").unlink()
    await_emptied(clone, "deleted")
    # Its successor is only on this host.
    assert (clone.upper / "replaced").stat().st_size == len(PIECE)
    set_full(False)
    wait_until(lambda: not outcome(fsync, clone / "replaced"), "the log to be written")
    clone.tenant.sync()
    assert not (clone.upper / "deleted").exists()


@pytest.mark.own_cluster(**QUICK)
def test_the_deletion_that_meets_a_full_pool_frees_space(store, mount, tenant):
    clone = mount(store.layer(), tenant=tenant)
    (clone / "deleted").write_bytes(PIECE)
    clone.tenant.sync()
    set_full(True)
    (clone / "deleted").unlink()
    await_emptied(clone, "deleted")
    set_full(False)
    wait_until(lambda: not outcome(fsync, clone.path), "the log to be written")


@pytest.mark.own_cluster(**QUICK)
def test_a_full_pool_spares_an_open_file_whose_successor_is_unshipped(store, mount, tenant):
    clone = mount(store.layer(), tenant=tenant)
    for name in "renewed", "deleted":
        (clone / name).write_bytes(PIECE)
    clone.tenant.sync()
    write_synced(clone / "other", b"this begins the log")
    set_full(True)
    with opened(clone / "renewed"):
        (clone / "renewed").unlink()
        if outcome((clone / "renewed").write_bytes, PIECE) == "ENOSPC":
            pytest.skip("the daemon met the full pool before the successor was written")
        assert outcome(fsync, clone / "renewed") == "ENOSPC"
    (clone / "deleted").unlink()
    await_emptied(clone, "deleted")
    assert (clone.upper / "renewed").stat().st_size == len(PIECE)
    set_full(False)
    wait_until(lambda: not outcome(fsync, clone / "renewed"), "the log to be written")


@pytest.mark.own_cluster(**QUICK)
def test_a_mount_that_began_in_a_full_pool_takes_data_once_there_is_room(store, mount, tenant):
    upper = store.layer({"file": "old"})
    set_full(True)
    clone = mount(store.layer(), upper=upper, tenant=tenant)
    wait_until(lambda: "No space left" in str(backlog(tenant)), "the daemon to meet the full pool")
    set_full(False)
    with opened(clone / "file", os.O_WRONLY) as fd:
        wait_until(lambda: outcome(os.write, fd, b"new") == 3, "a write to be accepted")
