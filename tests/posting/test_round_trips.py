# SPDX-License-Identifier: Apache-2.0
"""Everyday changes, and reading them back, need no daemon."""

import errno
import os
import stat
import tarfile

import pytest

from harness import tree
from harness.programs import run
from posting.changes import make_changes

pytestmark = [pytest.mark.hook, pytest.mark.modes("on")]


def test_changes_and_reading_them_need_no_daemon(posting, scratch):
    (plain := scratch / "plain").mkdir()
    make_changes(plain)
    clone = posting()
    with clone.tenant.counting() as counts:
        make_changes(clone.path)
        seen = tree.snapshot(clone / "dir")
    assert counts.upcalls == {"readlink": 1}
    expected = tree.snapshot(plain / "dir")
    assert not tree.differences(seen, expected, ignore={"ctime", "mtime", "ino"})
    assert seen["small"].mtime == 2


def test_what_was_seen_before_the_daemon_had_it_stays_true(posting, new_tenant):
    clone = posting(tenant=new_tenant())
    with clone.tenant.daemon.stopped():
        make_changes(clone.path)
        (clone / "dir/link").unlink()
        before = tree.snapshot(clone / "dir")
        atime = (clone / "dir/pieces").stat().st_atime_ns
        held = [os.open(clone / "dir" / name, os.O_PATH) for name in before]
    # The successor has no grants, so these answers are the daemon's own.
    clone.tenant.fail_over()
    clone.drop_caches()
    run("stat", "--cached=never", *(clone / "dir" / name for name in before))
    assert not tree.differences(tree.snapshot(clone / "dir"), before)
    for fd in held:
        os.close(fd)
    clone.remount()
    assert not tree.differences(tree.snapshot(clone / "dir"), before, ignore={"ctime"})
    assert (clone / "dir/pieces").stat().st_atime_ns == atime


def test_sizes_and_blocks_are_those_that_the_daemon_gives(posting):
    clone = posting()
    root = clone / "dir"

    def shown():
        found = {path: path.lstat() for path in (root, *root.iterdir())}
        return {path.name: (each.st_size, each.st_blocks) for path, each in found.items()}

    with clone.tenant.counting() as counts:
        (root / "empty").mkdir(parents=True)
        for size in 1, 59, 60, 200, 999:
            (root / f"link{size}").symlink_to("t" * size)
        for size in range(0, 10_000, 125):
            (root / f"{size:080}").write_bytes(b"x" * size)
        posted = shown()
    assert not counts.upcalls
    clone.remount()
    assert shown() == posted


@pytest.mark.guest_once
def test_a_directory_of_the_image_shows_its_own_names_and_the_posted_ones(posting):
    clone = posting()
    clone.start_posting("etc")
    (clone / "etc/motd").unlink()
    with clone.tenant.daemon.stopped():
        (clone / "etc/motd").write_text("new")
        (clone / "etc/added").write_text("added")
        (clone / "etc/added").rename(clone / "etc/renamed")
        assert not (clone / "etc/added").exists()
        assert (clone / "etc/motd").read_text() == "new"
    assert sorted(os.listdir(clone / "etc")) == ["conf.d", "motd", "renamed"]
    (clone / "etc/motd").unlink()
    clone.drop_caches()
    assert sorted(os.listdir(clone / "etc")) == ["conf.d", "renamed"]
    assert not (clone / "etc/motd").exists()
    assert (clone / "etc/conf.d/one").read_text() == "1"


@pytest.mark.guest_once
def test_errors_come_from_the_call_that_causes_them(posting):
    clone = posting()
    (clone / "full").mkdir()
    (clone / "full/file").touch()
    (clone / "empty").mkdir()
    attempts = [
        (errno.EEXIST, lambda: os.mkdir(clone / "full/file")),
        (errno.EEXIST, lambda: os.open(clone / "full/file", os.O_CREAT | os.O_EXCL)),
        (errno.EEXIST, lambda: os.mkdir(clone / "etc")),
        (errno.ENOENT, lambda: os.unlink(clone / "full/missing")),
        (errno.ENOTEMPTY, lambda: os.rmdir(clone / "full")),
        (errno.ENOTEMPTY, lambda: os.rmdir(clone / "etc")),
        (errno.ENOTEMPTY, lambda: os.rename(clone / "empty", clone / "full")),
        (errno.ENAMETOOLONG, lambda: os.mkdir(clone / ("n" * 256))),
    ]
    for number, attempt in attempts:
        with pytest.raises(OSError, match=os.strerror(number)):
            attempt()
    refused = run("touch", clone / "full/other", user=1000, check=False)
    assert "Permission denied" in refused.stderr
    clone.tenant.sync()


def test_new_objects_belong_to_their_caller_and_obey_its_umask(posting):
    clone = posting()
    (clone / "tmp").mkdir()
    (clone / "tmp").chmod(0o1777)
    script = "umask 027 && cd $0 && mkdir dir && echo text >dir/file && ln -s file dir/link"
    with clone.tenant.counting() as counts:
        run("sh", "-c", script, clone / "tmp", user=1000, group=2000)
    assert counts.answers["create"] == counts.answers["mkdir"] == counts.answers["symlink"] == 1
    clone.remount()
    made = [os.lstat(clone / "tmp" / name) for name in ("dir", "dir/file", "dir/link")]
    assert [stat.S_IMODE(each.st_mode) for each in made] == [0o750, 0o640, 0o777]
    assert {(each.st_uid, each.st_gid) for each in made} == {(1000, 2000)}


@pytest.mark.guest_once
def test_what_a_directory_hands_down_is_left_to_the_daemon(posting):
    clone = posting()
    for name in ("setgid", "acl"):
        (clone / name).mkdir()
        (clone / name / "earlier").touch()
    os.chown(clone / "setgid", 0, 77)
    (clone / "setgid").chmod(0o2755)
    run("setfacl", "-d", "-m", "u:5:rwx", clone / "acl")
    for name in ("setgid", "acl"):
        for number in range(3):
            (clone / name / str(number)).mkdir()
    assert (clone / "setgid/2").stat().st_gid == 77
    assert (clone / "setgid/2").stat().st_mode & stat.S_ISGID
    assert "user:5:rwx" in run("getfacl", "-n", clone / "acl/2").stdout


@pytest.mark.guest_once
def test_a_write_still_takes_privileges_away(posting):
    clone = posting()
    for name in ("setuid", "capable"):
        (clone / name).write_text("program")
        (clone / name).chmod(0o777)
    (clone / "setuid").chmod(0o4777)
    run("setcap", "cap_net_raw=p", clone / "capable")
    run("sh", "-c", "echo >>$0/setuid && echo >>$0/capable", clone.path, user=1000)
    assert stat.S_IMODE((clone / "setuid").stat().st_mode) == 0o777
    assert not os.listxattr(clone / "capable")


@pytest.mark.stores("local")
def test_a_directory_that_is_older_than_the_outbox_is_listed_for_bpf(posting):
    clone = posting()
    (clone / "old").mkdir()
    for number in range(200):
        (clone / f"old/{number}").touch()
    clone.remount()
    clone.start_posting()
    for number in range(3):
        assert not (clone / f"old/missing{number}").exists()
    with clone.tenant.counting() as counts:
        for number in range(200):
            (clone / f"old/new{number}").touch()
    assert not counts.upcalls


@pytest.mark.guest_once
def test_times_never_go_back_between_posts_and_requests(posting):
    clone = posting()
    times = []
    for number in range(60):
        path = clone / str(number)
        os.mkfifo(path) if number % 2 else path.touch()
        times.append(path.stat().st_mtime_ns)
    assert times == sorted(times)


@pytest.mark.guest_once
def test_a_listing_can_pass_between_bpf_and_the_daemon(posting):
    clone = posting()
    (clone / "dir").mkdir()
    names = [f"{number:04}" + "n" * (number % 80) for number in range(800)]
    for name in names:
        (clone / "dir" / name).touch()
    with clone.tenant.counting() as counts, os.scandir(clone / "dir") as entries:
        listed = [next(entries).name]
        (clone / "dir" / ("long" * 60)).touch()
        (clone / "dir" / ("long" * 60)).unlink()
        listed += [entry.name for entry in entries]
    assert sorted(listed) == names
    for side in (counts.answers, counts.upcalls):
        assert side["readdir"] + side["readdirplus"], counts


@pytest.mark.guest_once
def test_more_names_than_the_outbox_has_slots_take_few_round_trips(posting, new_tenant):
    clone = posting(tenant=new_tenant(outbox_size="256K"))
    with clone.tenant.counting() as counts:
        for number in range(1500):
            if not number % 100:
                (directory := clone / str(number)).mkdir()
            (directory / str(number)).write_bytes(b"x" * 128)
    assert counts.upcalls.total() < 1500 / 50, counts


@pytest.mark.guest_once
def test_untar_makes_no_round_trip(posting, scratch):
    (source := scratch / "source").mkdir()
    make_changes(source)
    with tarfile.open(scratch / "tree.tar", "w", format=tarfile.PAX_FORMAT) as archive:
        archive.add(source / "dir", "dir")
    clone = posting()
    with clone.tenant.counting() as counts:
        run("tar", "-xf", scratch / "tree.tar", "-C", clone.path)
    assert not counts.upcalls
    assert not tree.differences(
        tree.snapshot(clone / "dir"), tree.snapshot(source / "dir"), {"ctime", "mtime", "ino"}
    )
