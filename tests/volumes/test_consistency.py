# SPDX-License-Identifier: Apache-2.0
"""When a shared volume shows what a second client has done, and what that client sees."""

import errno
import fcntl
import mmap
import os
import shutil
import threading

import pytest

from harness.programs import run, wait_until
from volumes.rig import every_consistency, fails, opened, shared_consistency, usual_modes

pytestmark = usual_modes


def test_by_default_an_open_file_shows_a_change_at_once(volume):
    v = volume(files={"file": "first"})
    with opened(v / "file", os.O_RDONLY) as mine, opened(v.other / "file") as theirs:
        assert os.pread(mine, 100, 0) == b"first"
        before = os.fstat(theirs)
        os.pwrite(theirs, b"FIRST", 0)
        os.utime(theirs, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert os.pread(mine, 100, 0) == b"FIRST"
        os.pwrite(theirs, b" and more", 5)
        assert os.pread(mine, 100, 0) == b"FIRST and more"
        os.ftruncate(theirs, 2)
        os.fchmod(theirs, 0o600)
        assert (os.fstat(mine).st_size, os.fstat(mine).st_mode) == (2, 0o100600)


@shared_consistency
def test_names_and_bytes_show_at_the_next_open(volume, consistency):
    v = volume(consistency, {"dir/file": "one", "dir/doomed": ""})
    for content in "two", "six", "longer than before", "":
        (v / "dir/file").read_text()
        before = (v.other / "dir/file").stat()
        (v.other / "dir/file").write_text(content)
        os.utime(v.other / "dir/file", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert (v / "dir/file").read_text() == content
    assert sorted(os.listdir(v / "dir")) == ["doomed", "file"]
    assert not (v / "dir/new").exists()

    v.other.file("dir/next", "replaced").rename(v.other / "dir/file")
    v.other.file("dir/new", "new", xattrs={"user.a": b"b"})
    (v.other / "dir/doomed").unlink()
    assert (v / "dir/file").read_text() == "replaced"
    assert os.getxattr(v / "dir/new", "user.a") == b"b"
    assert not (v / "dir/doomed").exists()
    assert sorted(os.listdir(v / "dir")) == ["file", "new"]


@pytest.mark.spares_guest
def test_close_to_open_shows_a_change_that_keeps_the_size_and_the_mtime(volume):
    v = volume("close-to-open", {"file": "one"})

    def change(content):
        before = (v.other / "file").stat()
        with opened(v.other / "file") as theirs:
            os.write(theirs, content)
        os.utime(v.other / "file", ns=(before.st_atime_ns, before.st_mtime_ns))

    with opened(v / "file") as fd:
        assert os.pread(fd, 9, 0) == b"one"
        change(b"two")
        fcntl.flock(fd, fcntl.LOCK_SH)
        assert os.pread(fd, 9, 0) == b"two"
        change(b"six")
        wait_until(lambda: os.pread(fd, 9, 0) == b"six", "the change to show")


@pytest.mark.stores("ceph")
def test_close_to_open_keeps_the_pages_of_an_unchanged_file(volume, tenant):
    v = volume("close-to-open", {"file": "x" * 100_000})
    (v / "file").read_text()
    with tenant.counting() as counts:
        assert len((v / "file").read_text()) == 100_000
    assert counts.upcalls["open"] == 1
    assert counts.upcalls["read"] == 0


@every_consistency
def test_a_second_client_sees_plain_data(volume, consistency):
    v = volume(consistency, {"old": "old"})
    (v / "old").unlink()
    (v / "dir").mkdir()
    (v / "dir/.wh.file").write_text("data")
    os.setxattr(v / "dir/.wh.file", "user.overlay.opaque", b"y")
    os.link(v / "dir/.wh.file", v / "link")
    (v / "symlink").symlink_to("link")
    v.await_names("dir", "link", "symlink")
    assert os.listdir(v.other / "dir") == [".wh.file"]
    assert os.listxattr(v.other / "dir") == []
    assert os.listxattr(v.other / "link") == ["user.overlay.opaque"]
    assert (v.other / "symlink").read_text() == "data"
    assert (v / "link").stat().st_ino == (v.other / "dir/.wh.file").stat().st_ino
    assert (v / "link").stat().st_nlink == 2


@every_consistency
def test_programs_run_and_mappings_work(volume, consistency):
    v = volume(consistency, {"file": "." * 8192})
    shutil.copy(shutil.which("echo"), v / "echo")
    assert run(v / "echo", "hello").stdout == "hello\n"
    with opened(v / "file") as fd, mmap.mmap(fd, 0) as pages:
        os.pwrite(fd, b"call", 0)
        pages[5000:5003] = b"map"
        assert (pages[:4], os.pread(fd, 3, 5000)) == (b"call", b"map")
        pages.flush()
        assert (v.other / "file").read_bytes()[4999:5004] == b".map."


@shared_consistency
def test_descriptors_follow_a_rename_by_a_second_client(volume, consistency):
    v = volume(consistency, {"a/b/file": "data"})
    with opened(v / "a/b", os.O_RDONLY) as directory, opened(v / "a/b/file") as file:
        (v.other / "a/b/file").rename(v.other / "moved")
        # The two directories swap places, which must not tie the daemon's nodes in a knot.
        (v.other / "a/b").rename(v.other / "b")
        (v.other / "a").rename(v.other / "b/a")
        os.pwrite(file, b"DA", 0)
        os.mkdir("new", dir_fd=directory)
        assert sorted(os.listdir(directory)) == ["a", "new"]
        assert os.listdir(v / "b/a") == []
    assert (v.other / "moved").read_text() == "DAta"


@shared_consistency
def test_an_append_goes_to_the_end_that_a_second_client_has_made(volume, consistency):
    v = volume(consistency, {"log": ""})
    flags = os.O_WRONLY | os.O_APPEND
    with opened(v / "log", flags) as mine:
        for _ in range(3):
            os.write(mine, b"mine\n")
            with opened(v.other / "log", flags) as theirs:
                os.fstat(theirs)
                os.write(theirs, b"theirs\n")
    assert (v / "log").read_text() == (v.other / "log").read_text() == "mine\ntheirs\n" * 3


@pytest.mark.spares_guest
def test_appends_through_two_mounts_never_overlap(volume):
    first = volume(files={"log": ""})
    second = volume("close-to-open", of=first.other)

    def append(v, line):
        with opened(v / "log", os.O_WRONLY | os.O_APPEND) as fd:
            for _ in range(40):
                os.write(fd, line)

    lines = b"a" * 999 + b"\n", b"b" * 777 + b"\n"
    threads = [
        threading.Thread(target=append, args=x) for x in zip((first, second), lines, strict=True)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted((first.other / "log").read_bytes().splitlines(True)) == sorted(lines * 40)


@pytest.mark.stores("ceph")
@pytest.mark.parametrize("consistency", ["strict", "exclusive"])
def test_snapshots_and_cephs_xattrs_are_out_of_reach(volume, consistency):
    v = volume(consistency, {"dir/": ""})
    assert (v.other / "dir/.snap").is_dir()
    assert os.getxattr(v.other / "dir", "ceph.dir.entries") == b"0"
    assert not (v / "dir/.snap").exists()
    with fails(errno.EPERM):
        (v / "dir/.snap").mkdir()
    with fails(errno.ENODATA):
        os.getxattr(v / "dir", "ceph.dir.entries")
    with fails(errno.EOPNOTSUPP):
        os.setxattr(v / "dir", "ceph.quota.max_files", b"5")
    assert os.listxattr(v.path) == []
