# SPDX-License-Identifier: Apache-2.0
"""What an outbox's posts say, their order, and the room that they need."""

import errno
import mmap
import os
import random
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from model.syscalls import RENAME_EXCHANGE, RENAME_NOREPLACE, acting_as, renameat2

from .outbox import (
    BYTES_PER_SLOT,
    FIRST_ID,
    FIRST_INO,
    INO_STEP,
    ROOT,
    WRITER,
    create,
    created,
    is_posted,
)

pytestmark = pytest.mark.hook

FATTR_MODE, FATTR_UID, FATTR_GID, FATTR_ATIME, FATTR_MTIME = 1, 2, 4, 16, 32
BLOCK = 4096
CLOCK_REALTIME_COARSE = 5


@pytest.mark.parametrize("is_sole_client", [False, True])
def test_each_change_is_posted_with_its_arguments(caching, new_box, is_sole_client):
    if is_sole_client:
        caching.do("set_sole_client")
    box = new_box().start()
    with acting_as(0, gid=34, umask=0o027):
        os.mkdir(box / "dir", 0o777)
        os.symlink("target", box / "link")
        with created(box / "file") as fd:
            os.write(fd, b"first")
            os.pwrite(fd, b"second", 3)
    os.chmod(box / "file", 0o600)
    os.chown(box / "file", 56, 78)
    os.utime(box / "file", ns=(1_000_000_002, 3_000_000_004))
    os.link(box / "file", box / "dir/second")
    renameat2(box / "dir/second", box / "moved", RENAME_NOREPLACE)
    os.unlink(box / "moved")
    os.rmdir(box / "dir")

    def made(number, mode):
        ino = FIRST_INO + number * INO_STEP
        return {"child": FIRST_ID + number, "ino": ino, "mode": mode, "gid": 34}

    posts, directory, file = box.take(), FIRST_ID, FIRST_ID + 2
    created_at = posts[2]["time"]
    for post in posts:
        del post["time"]
        if post["opcode"] in ("create", "write"):
            assert post.pop("flags") & os.O_ACCMODE == os.O_WRONLY
    assert [(post.pop("opcode"), post.pop("node"), post) for post in posts] == [
        ("mkdir", ROOT, {"name": "dir", **made(0, stat.S_IFDIR | 0o750)}),
        ("symlink", ROOT, {"name": "link", "target": "target", **made(1, stat.S_IFLNK | 0o777)}),
        ("create", ROOT, {"name": "file", "handle": WRITER, **made(2, stat.S_IFREG | 0o640)}),
        ("write", file, {"handle": WRITER, "atime": created_at, "data": b"first"}),
        ("write", file, {"handle": WRITER, "atime": created_at, "data": b"second", "offset": 3}),
        ("release", file, {"handle": WRITER}),
        ("setattr", file, {"flags": FATTR_MODE, "mode": stat.S_IFREG | 0o600}),
        ("setattr", file, {"flags": FATTR_UID | FATTR_GID, "uid": 56, "gid": 78}),
        (
            "setattr",
            file,
            {"flags": FATTR_ATIME | FATTR_MTIME, "atime": 1_000_000_002, "mtime": 3_000_000_004},
        ),
        ("link", directory, {"name": "second", "child": file}),
        (
            "rename",
            directory,
            {"name": "second", "new_dir": ROOT, "new_name": "moved", "child": file, "flags": 1},
        ),
        ("unlink", ROOT, {"name": "moved", "child": file}),
        ("rmdir", ROOT, {"name": "dir", "child": directory}),
        ("forget", directory, {"lookups": 1}),
    ]


def test_a_rename_names_what_it_replaces(caching, new_box):
    # Otherwise the kernel would ask the daemon about the name that is replaced.
    caching.do("set_sole_client")
    box = new_box().start()
    create(box / "old")
    create(box / "new")
    box.take()
    os.rename(box / "new", box / "old")
    rename, forget = box.take()
    assert (rename["child"], rename["replaced"]) == (FIRST_ID + 1, FIRST_ID)
    assert (forget["opcode"], forget["node"]) == ("forget", FIRST_ID)
    create(box / "other")
    assert not is_posted(renameat2, box / "old", box / "other", RENAME_EXCHANGE)


@pytest.mark.parametrize("clock", [CLOCK_REALTIME_COARSE, time.CLOCK_REALTIME])
def test_attributes_show_the_posts_and_their_times(new_box, clock):
    box = new_box().start(has_fine_clock=int(clock == time.CLOCK_REALTIME))
    before = time.clock_gettime_ns(clock)
    os.mkdir(box / "dir")
    with created(box / "dir/file") as fd:
        os.write(fd, bytes(BLOCK + 1))
    after = time.time_ns()
    made_dir, made_file, written, _ = (post["time"] for post in box.take())
    assert before <= made_dir <= made_file <= written <= after

    def shown(path):
        status = os.stat(path)
        assert status.st_ctime_ns == status.st_mtime_ns
        return status.st_ino, status.st_size, status.st_blocks, status.st_mtime_ns

    assert shown(box / "dir") == (FIRST_INO, 1024, 2, made_file)
    assert shown(box / "dir/file") == (FIRST_INO + INO_STEP, BLOCK + 1, 16, written)
    assert shown(box.mount.path)[-1] == made_dir


def test_changes_that_need_the_filesystem_are_passed(box):
    assert box.mkdirs("one", "other") == [True, True]
    with created(box / "file") as fd:
        box.take()
        assert not is_posted(os.pwrite, fd, b"after a hole", 1)
        assert not is_posted(os.ftruncate, fd, 1)
        assert not is_posted(os.fchmod, fd, 0o4755)
        assert not is_posted(os.utime, fd, (0, 2**31))
        assert not is_posted(os.symlink, "t" * 1000, box / "link")
        assert not is_posted(os.rename, box / "one", box / "other/one")
        assert not is_posted(os.open, box / "direct", os.O_CREAT | os.O_DIRECT)
        assert box.take() == []
    create(box / "one/file")
    assert not is_posted(os.rmdir, box / "one")


def test_a_post_is_read_until_it_is_dropped_and_never_past_the_end(box):
    assert box.peek() == -errno.ENOENT
    assert not box.call("is_readable")
    os.mkdir(box / "first")
    end = box.call("end")
    os.mkdir(box / "second")
    assert box.call("has", end)
    assert box.call("peek", end)["name"] == box.call("peek", end)["name"] == "first"
    box.do("drop")
    assert not box.call("has", end)
    assert box.call("peek", end) == -errno.ENOENT
    assert box.call("is_readable")
    assert box.names_taken() == ["second"]
    assert not box.call("is_readable")


def test_posts_of_several_writers_replay_to_what_they_were_told(box):
    """All append to one file, and each moves a file of its own, while the ring is being read."""
    writers, rounds = 4, 100

    def work(writer):
        told = []
        create(box / f"{writer}-0")
        for number in range(rounds):
            # BPF passes a change if another has the lock for too long.
            while not is_posted(
                os.rename, box / f"{writer}-{number}", box / f"{writer}-{number + 1}"
            ):
                pass
            line = f"{writer} {number}\n".encode()
            if is_posted(os.write, log, line):
                told.append(line)
        return told

    posts = []
    with created(box / "log", os.O_WRONLY | os.O_APPEND) as log, ThreadPoolExecutor() as pool:
        futures = [pool.submit(work, writer) for writer in range(writers)]
        while not all(future.done() for future in futures):
            posts += box.take()
        told = [future.result() for future in futures]

    names, content = set(), b""
    for post in posts + box.take():
        if post["opcode"] == "create":
            names.add(post["name"])
        elif post["opcode"] == "rename":
            names.remove(post["name"])
            names.add(post["new_name"])
        elif post["opcode"] == "write":
            assert post.get("offset", 0) == len(content)
            content += post["data"]
    assert names == {"log", *(f"{writer}-{rounds}" for writer in range(writers))}
    lines = content.splitlines(keepends=True)
    assert all(told)
    assert [[each for each in lines if each.startswith(b"%d" % n)] for n in range(writers)] == told


def test_a_full_ring_passes_changes_until_posts_are_dropped(new_box):
    def write_some(written):
        data = chooser.randbytes(chooser.randint(1, mmap.PAGESIZE // 2))
        written += data[: os.write(fd, data)]

    size, chooser = 4 * mmap.PAGESIZE, random.Random(1)
    box = new_box().start(size)
    with created(box / "file") as fd:
        box.take()
        assert not is_posted(os.write, fd, bytes(size // 4 + 1)), "more than a post may take"
        # Each turn ends elsewhere in the ring, so some posts wrap around.
        for _ in range(5):
            written = bytearray()
            while is_posted(write_some, written):
                pass
            assert size / 2 < len(written) < size
            assert b"".join(post["data"] for post in box.take()) == written


def test_data_of_any_size_arrives_whole(box):
    sizes = 1, 31, 32, 33, 255, 256, 2047, 2049, 16383, 16384, 16384 + 2048 + 256 + 33, 100_000
    pieces = [random.Random(size).randbytes(size) for size in sizes]
    with created(box / "file") as fd:
        for piece in pieces:
            os.write(fd, piece)
    assert b"".join(post.get("data", b"") for post in box.take()) == b"".join(pieces)


def test_bytes_run_out_and_count_on_top_of_what_is_dropped(new_box):
    box = new_box().start(bytes=3 * BLOCK)
    with created(box / "file") as fd:
        os.write(fd, bytes(BLOCK))
        assert not is_posted(os.write, fd, bytes(BLOCK + 1))
        os.link(box / "file", box / "second")
        assert not is_posted(os.write, fd, b"x")
        assert box.mkdirs("dir") == [False]
        assert is_posted(os.pwrite, fd, b"needs no room", 0)
        assert is_posted(os.unlink, box / "second")

        assert box.grant_room(bytes=3 * BLOCK) == 0
        assert box.mkdirs("dir") == [False], "the waiting posts will take that room"
        box.take()
        assert box.mkdirs("dir") == [False], "dropping them grants nothing"
        assert box.grant_room(bytes=BLOCK) == 0
        assert box.mkdirs("dir", "more") == [True, False]


def test_inodes_run_out_but_a_link_needs_none(new_box):
    box = new_box().start(inodes=2)
    create(box / "file")
    assert box.mkdirs("first", "second") == [True, False]
    assert not is_posted(os.symlink, "file", box / "symlink")
    assert is_posted(os.link, box / "file", box / "link")
    box.take()
    assert box.grant_room(inodes=1) == 0
    assert box.mkdirs("second", "third") == [True, False]


def test_a_rename_needs_an_inode_for_the_marker_that_it_may_leave(new_box):
    box = new_box().start(inodes=2)
    create(box / "first")
    assert is_posted(os.rename, box / "first", box / "second")
    assert not is_posted(os.rename, box / "second", box / "third")
    box.take()
    assert box.grant_room(inodes=1) == 0
    assert is_posted(os.rename, box / "second", box / "third")
    assert box.mkdirs("dir") == [False]


def test_a_file_grows_only_to_the_largest_size(new_box):
    box = new_box().start(max_file_size=10)
    with created(box / "file") as fd:
        assert [is_posted(os.write, fd, bytes(size)) for size in (11, 10, 1)] == [
            False,
            True,
            False,
        ]


def test_ids_run_out_and_new_ones_replace_those_that_are_left(new_box):
    slots = 2048
    box = new_box().start(slots * BYTES_PER_SLOT)
    box.do("grant_ids", FIRST_ID + 100, 700, 10, 2)
    assert box.call("ids_left") == 2
    assert box.mkdirs("first", "second", "third") == [True, True, False]
    assert box.call("ids_left") == 0
    # The first of these has the slot of `second`, which a directory does not give up.
    box.do("grant_ids", FIRST_ID + 101 + slots, 900, 10, 2)
    assert box.mkdirs("third", "fourth") == [True, False]
    assert [(post["child"] - FIRST_ID, post["ino"]) for post in box.take()] == [
        (100, 700),
        (101, 710),
        (102 + slots, 910),
    ]
