# SPDX-License-Identifier: Apache-2.0
"""A volume outlives its daemon, and a successor undoes nothing that a second client has done."""

import errno
import fcntl
import mmap
import os

import pytest

from harness.programs import run, wait_until
from volumes.races import Races
from volumes.rig import both_kinds, every_consistency, fails, opened, usual_modes

pytestmark = usual_modes
APPENDING = os.O_WRONLY | os.O_APPEND
on_ceph = pytest.mark.stores("ceph")


def evict(pid):
    run("ceph", "tell", "mds.a", "client", "evict", f"client_metadata.pid={pid}")


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()


@every_consistency
def test_what_is_open_carries_on(volume, tenant, consistency):
    files = {"a/b/file": "." * 8192, "deleted": "deleted", "replaced": "replaced", "new": "new"}
    v = volume(consistency, files)
    (v / "replaced").read_text()
    with (
        opened(v / "a/b", os.O_RDONLY) as directory,
        opened(v / "a/b/file") as file,
        opened(v / "deleted") as deleted,
        opened(v / "replaced", os.O_RDONLY) as replaced,
        opened(v / "log", APPENDING | os.O_CREAT) as log,
        mmap.mmap(file, 0) as pages,
    ):
        (v / "a").rename(v / "moved")
        (v / "deleted").unlink()
        (v / "new").rename(v / "replaced")
        os.fchmod(file, 0o600)
        pages[5000:5003] = b"map"
        for turn in range(2):
            os.pwrite(file, b"x", turn)
            os.pwrite(deleted, b"D", turn)
            os.write(log, b"line\n")
            tenant.fail_over()
        pages.flush()
        os.write(log, b"last\n")
        os.posix_fadvise(replaced, 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.listdir(directory) == ["file"]
        assert (os.pread(deleted, 9, 0), os.pread(replaced, 9, 0)) == (b"DDleted", b"replaced")
        assert sorted(os.listdir(v.path)) == ["log", "moved", "replaced"]
    v.await_names("log", "moved", "replaced")
    assert (v.other / "log").read_text() == "line\nline\nlast\n"
    assert (v.other / "moved/b/file").read_text() == "xx" + "." * 4998 + "map" + "." * 3189
    assert (v.other / "moved/b/file").stat().st_mode == 0o100600


@pytest.mark.hook
@pytest.mark.once
def test_the_fast_path_comes_back_and_is_not_stale(volume, tenant):
    v = volume("exclusive", {"file": "old", "busy": "old"})
    with opened(v / "busy") as busy:
        (v / "file").read_text()
        tenant.fail_over()
        (v / "busy").read_text()
        os.write(busy, b"longer")
        assert (v / "busy").read_text() == "longer"
    (v / "file").read_text()
    tenant.sync()
    with tenant.counting() as counts:
        assert (v / "file").read_text() == "old"
    assert not counts.upcalls


@pytest.mark.spares_guest
def test_a_descriptor_finds_a_file_that_a_second_client_has_renamed(volume, tenant):
    v = volume(files={"log": "old"})
    with opened(v / "log") as fd:
        os.pwrite(fd, b"OLD", 0)
        (v.other / "log").rename(v.other / "log.1")
        v.other.file("log", "new")
        tenant.fail_over()
        assert os.pread(fd, 9, 0) == b"OLD"
    assert (v / "log").read_text() == "new"


@on_ceph
@pytest.mark.spares_guest
def test_a_replay_leaves_what_a_second_client_did_before_the_crash(volume, tenant):
    v = volume(files={"overwritten": "", "truncated": "", "chmodded": "", "both": ""})
    descriptors = {name: os.open(v / name, os.O_RDWR) for name in os.listdir(v.path)}
    for fd in descriptors.values():
        os.write(fd, b"mine")
    (v.other / "overwritten").write_text("THEIRS")
    os.truncate(v.other / "truncated", 0)
    (v.other / "chmodded").chmod(0o600)
    (v.other / "both").write_text("THEM")
    os.write(descriptors["both"], b" and me")
    tenant.fail_over()
    for fd in descriptors.values():
        os.fsync(fd)
        os.close(fd)
    assert {name: (v.other / name).read_text() for name in descriptors} == {
        "overwritten": "THEIRS",
        "truncated": "",
        "chmodded": "mine",
        "both": "THEM and me",
    }


@on_ceph
@pytest.mark.spares_guest
def test_a_replay_is_not_misled_by_times_that_were_set(volume, tenant):
    v = volume(files={"mine": "old", "theirs": "old"})
    with opened(v / "mine") as mine, opened(v / "theirs") as theirs:
        for fd in mine, theirs:
            os.pwrite(fd, b"one", 0)
            os.utime(fd, (1000, 1000))
            os.pwrite(fd, b"two", 3)
        (v.other / "theirs").write_text("THEIRS")
        os.utime(v.other / "theirs", (1000, 1000))
        tenant.fail_over()
    assert [(v.other / name).read_text() for name in ("mine", "theirs")] == ["onetwo", "THEIRS"]


@on_ceph
@pytest.mark.spares_guest
def test_changes_that_follow_a_write_survive_with_it(volume, tenant):
    v = volume(files={"dated": "", "linked": ""})
    with opened(v / "dated") as dated, opened(v / "linked") as linked:
        os.write(dated, b"data")
        os.utime(dated, (1000, 1000))
        os.write(linked, b"data")
        os.link(v / "linked", v / "final")
        (v / "linked").unlink()
        tenant.fail_over()
        assert os.fstat(dated).st_mtime == 1000
    assert (v.other / "dated").stat().st_mtime == 1000
    assert (v.other / "final").read_text() == "data"


@on_ceph
@pytest.mark.spares_guest
def test_zeros_in_place_of_a_write_are_never_silent(volume, tenant):
    v = volume(files={"touched": "", "zeroed": ""})
    descriptors = {name: os.open(v / name, os.O_RDWR) for name in ("touched", "zeroed")}
    for fd in descriptors.values():
        os.write(fd, b"mine")
    os.utime(v.other / "touched")
    (v.other / "zeroed").write_bytes(bytes(4))
    tenant.fail_over()
    reported = set()
    for name, fd in descriptors.items():
        try:
            os.close(fd)
        except OSError:
            reported.add(name)
    assert (v.other / "zeroed").read_bytes() == bytes(4)
    assert reported == {name for name in descriptors if (v.other / name).read_text() != "mine"}


@on_ceph
@pytest.mark.spares_guest
def test_a_replay_keeps_the_order_of_two_mounts_of_one_daemon(volume, tenant):
    first = volume(files={"file": ""})
    second = volume(of=first.other)
    with opened(first / "file") as one, opened(second / "file") as two:
        for length, fd in (4, one), (3, two), (2, one), (1, two):
            os.pwrite(fd, str(length).encode() * length, 0)
        os.pwrite(one, b"5", 4)
        tenant.fail_over()
    assert (first.other / "file").read_text() == "12345"


@on_ceph
@pytest.mark.host_only("the ceph command is too slow there")
def test_a_replay_leaves_what_a_second_client_wrote_during_the_failover(volume, tenant, locker):
    v = volume(files={"overtaken": "", "holed": "", "untouched": ""})
    mine = {name: locker(v / name) for name in os.listdir(v.path)}
    for writer in mine.values():
        assert writer("[os.write(fd, b'mine') for _ in range(5)][0]") == "4"
    dead = tenant.pid
    with tenant.without_daemon():
        evict(dead)
        (v.other / "overtaken").write_text("theirs")
        with opened(v.other / "holed") as fd:
            os.pwrite(fd, b"theirs", 20)
    assert mine["overtaken"]("os.write(fd, b'x')") == "EIO"
    assert mine["overtaken"]("os.close(os.dup(fd))") == "EIO"
    assert [writer("os.close(fd)") for _, writer in sorted(mine.items())] == ["EIO", "EIO", "None"]
    assert {name: (v.other / name).read_text() for name in mine} == {
        "overtaken": "theirs",
        "holed": "\0" * 20 + "theirs",
        "untouched": "mine" * 5,
    }
    assert "overtaken are lost" in tenant.log()


@on_ceph
@pytest.mark.host_only("the ceph command is too slow there")
def test_locks_and_writes_outlast_an_eviction(volume, tenant, locker):
    v = volume(files={"file": ""})
    mine = locker(v / "file")
    assert mine.takes("flock")
    assert mine("os.write(fd, b'data')") == "4"
    with tenant.daemon.stopped():
        evict(tenant.pid)
    assert mine("os.fsync(fd)") == "None"
    tenant.expect_successor()
    assert (v.other / "file").read_text() == "data"
    assert not locker(v.other / "file").takes("flock")


@both_kinds
@pytest.mark.guest_once
def test_a_lock_is_retaken_and_a_wait_goes_on(volume, tenant, locker, kind):
    first = volume(files={"dir/file": ""})
    second = volume(of=first.other)
    holder, waiter = locker(first / "dir/file"), locker(second / "dir/file")
    theirs = locker(first.other / "dir/file")
    assert holder.takes(kind)
    waiter.begin_waiting(kind)
    tenant.fail_over()
    assert holder("os.write(fd, b'data')") == "4"
    assert not theirs.takes(kind)
    assert not waiter.has_result()
    assert holder("os.close(fd)") == "None"
    assert waiter.result() == "None"


@pytest.mark.spares_guest
def test_only_the_ranges_that_were_held_are_retaken(volume, tenant, locker):
    v = volume(files={"file": ""})
    mine, theirs = locker(v / "file"), locker(v.other / "file")
    assert mine.takes("lockf", length=30)
    assert mine.takes("lockf", "LOCK_SH", length=10, start=20)
    assert mine("lockf(fd, LOCK_UN, 10, 10)") == "None"
    tenant.fail_over()
    mine("os.fstat(fd)")
    taken = [theirs.takes("lockf", "LOCK_SH", 10, start) for start in (0, 10, 20)]
    assert taken == [False, True, True]
    assert not theirs.takes("lockf", length=10, start=20)


@both_kinds
@pytest.mark.stores("local")
@pytest.mark.spares_guest
def test_a_local_lock_holds_while_there_is_no_daemon(volume, tenant, locker, kind):
    v = volume(files={"file": "data"})
    mine, theirs = locker(v / "file"), locker(v.other / "file")
    assert mine.takes(kind)
    for _ in range(2):
        with tenant.without_daemon():
            assert not theirs.takes(kind)
    assert mine("os.write(fd, b'x')") == "1"
    assert mine("os.close(fd)") == "None"
    wait_until(lambda: theirs.takes(kind), "the lock to end")


@pytest.mark.stores("local")
@pytest.mark.spares_guest
def test_local_locks_that_successive_daemons_have_taken_all_hold(volume, tenant, locker):
    names = "first", "second"
    v = volume(files=dict.fromkeys(names, ""))
    mine = [locker(v / name) for name in names]
    theirs = [locker(v.other / name) for name in names]
    for each in mine:
        tenant.fail_over()
        assert each.takes("flock")
    with tenant.without_daemon():
        assert not any(each.takes("flock") for each in theirs)
    assert not any(each.takes("flock") for each in theirs)


@pytest.mark.stores("local")
@pytest.mark.spares_guest
def test_a_local_unlock_that_a_failover_repeats_frees_the_file(volume, tenant, locker, scratch):
    races = Races(tenant, scratch)
    v = volume(files={"file": ""})
    mine, theirs = locker(v / "file"), locker(v.other / "file")
    assert mine.takes("flock")
    assert races.fail_over(lambda: mine.unlock("flock"), 1, lambda: None) == "done"
    assert theirs.takes("flock")


@both_kinds
@on_ceph
@pytest.mark.host_only("the ceph command is too slow there")
def test_a_lock_that_another_took_and_gave_back_counts_as_lost(volume, tenant, locker, kind):
    v = volume(files={"file": "data"})
    mine, theirs = locker(v / "file"), locker(v.other / "file")
    assert mine.takes(kind)
    with tenant.daemon.stopped():
        evict(tenant.pid)
        wait_until(lambda: theirs.takes(kind), "the evicted client's lock to end")
        assert theirs("os.write(fd, b'THEM')") == "4"
        theirs.unlock(kind)
    assert mine("os.write(fd, b'mine')") == "EIO"
    tenant.expect_successor()
    assert theirs.takes(kind)
    assert (v.other / "file").read_text() == "THEM"


@pytest.mark.hook
@pytest.mark.modes("on")
@on_ceph
def test_a_flock_that_is_lost_on_an_open_by_bpf_gives_eio(volume, tenant, locker):
    v = volume("exclusive", {"file": "data"})
    (v / "file").read_text()
    theirs = locker(v.other / "file")
    with tenant.counting() as counts:
        mine = os.open(v / "file", os.O_RDONLY)
    assert counts.answers["open"] == 1
    fcntl.flock(mine, fcntl.LOCK_EX)
    theirs.begin_waiting("flock")
    tenant.fail_over()
    assert theirs.result() == "None"
    with fails(errno.EIO):
        os.fsync(mine)
    with fails(errno.EIO):
        fcntl.flock(mine, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with opened(v / "file", os.O_RDONLY) as later:
        os.fsync(later)
    os.close(mine)


@on_ceph
@pytest.mark.spares_guest
@pytest.mark.parametrize("give_name", [os.rename, os.link])
def test_a_new_name_does_not_outlive_the_data(volume, new_tenant, scratch, give_name):
    tenant = new_tenant()
    races = Races(tenant, scratch)
    v = volume("exclusive", tenant=tenant)
    with opened(v / "temporary", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"data")
        steps = races.steps(lambda: give_name(v / "temporary", v / "final"))
    assert "ceph_ll_fsync" in steps[: steps.index(f"ceph_ll_{give_name.__name__}")]


@both_kinds
@on_ceph
@pytest.mark.spares_guest
def test_a_descriptor_whose_lock_went_to_someone_else_gets_eio(volume, tenant, locker, kind):
    v = volume(files={"file": "data"})
    mine, bystander, theirs = locker(v / "file"), locker(v / "file"), locker(v.other / "file")
    assert mine.takes(kind)
    if kind == "lockf":
        assert mine("lockf(os.open(path, os.O_RDWR), LOCK_EX)") == "None"
    theirs.begin_waiting(kind)
    tenant.fail_over()
    assert theirs.result() == "None"
    for call in "os.write(fd, b'x')", "os.read(fd, 1)", "os.fsync(fd)", f"{kind}(fd, LOCK_EX)":
        assert mine(call) == "EIO", call
    assert mine("os.ftruncate(fd, 0)") == "EIO"
    assert bystander("os.read(fd, 9)") == "b'data"
    assert mine("os.close(fd)") == "None"
