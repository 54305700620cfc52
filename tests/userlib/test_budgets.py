# SPDX-License-Identifier: Apache-2.0
"""Eviction, dropping, and what a repeated call costs."""

import errno
import fcntl
import os

import pytest

from harness.programs import wait_until

from .driver import ATTR, BLOCK, SPACE, UNKNOWN, WHOLE

pytestmark = pytest.mark.hook


def test_listings_are_evicted_whole_and_oldest_first(new_fs, pins):
    fs = new_fs(entries=8, pins=pins)
    fs.write({f"{dir}/{name}": b"" for dir in "abc" for name in "xyz"})
    fs.write({f"large/{index}": b"" for index in range(5)})
    for name in "abc":
        fs.do("publish_dir", fs.ino(name), fs.source / name)
    assert not fs.call("wants_dir", fs.ino("large"), 5)
    assert fs.call("publish_dir", fs.ino("large"), fs.source / "large") == -errno.E2BIG

    assert fs.stat("evictions") == 3
    assert fs.entries("names") == [6]
    assert [fs.call("wants_dir", fs.ino(name), 3) for name in "abc"] == [True, False, False]
    assert [fs.who_finds(fs.mount(name) / "missing") for name in "abc"] == ["daemon", "bpf", "bpf"]


def test_nodes_and_contents_are_evicted_oldest_first(new_fs):
    fs = new_fs(entries=2)
    fs.write({"a": b"a" * 5000, "b": b"b", "c": b"c" * 5000})
    for name in "abc":
        fs.publish(name)
    mount = fs.mount()
    assert fs.stat("evictions") == 2
    assert [fs.who_reads(mount, name) for name in "abc"] == ["daemon", "bpf", "bpf"]
    fs.publish_node("a")
    assert fs.who_reads(mount, "a") == "daemon"


def test_the_inline_budget_evicts_only_inline_bytes(new_fs):
    fs = new_fs(inline=2 * (4096 + 256))
    fs.write({"a": b"a" * 5000, "b": b"b" * 4096, "c": b"c" * 4096, "d": b"d"})
    fs.publish()
    mount = fs.mount()
    assert [fs.who_reads(mount, name) for name in "abcd"] == ["bpf", "daemon", "bpf", "bpf"]


def test_the_bitmaps_of_one_partial_file_evict_anothers(new_fs):
    def fill(name, group):
        path = fs.source / name
        return fs.call("publish_file", SPACE, fs.ino(name), path, group * 64 * BLOCK, BLOCK)

    fs = new_fs(entries=64)
    fs.write({"a": b"a", "b": b"b"})
    for name in "ab":
        fs.publish_node(name)
        assert fill(name, 0) == 0
    assert [fill("a", group) for group in range(1, 17)] == [0] * 15 + [-errno.E2BIG]
    mount = fs.mount()
    assert [fs.who_reads(mount, name) for name in "ab"] == ["bpf", "daemon"]


def test_the_smallest_budgets_work(new_fs):
    fs = new_fs(entries=1, withdrawals=0, inline=0)
    fs.write({"a": b"a", "b": b"b"})
    mount = fs.mount()
    for name in "aba":
        path = fs.source / name
        fs.publish_node(name)
        fs.do("publish_name", fs.ino(), name, fs.ino(name))
        assert fs.call("publish_bytes", SPACE, fs.ino(name), path) == -errno.E2BIG
        fs.do("publish_file", SPACE, fs.ino(name), path, 0, WHOLE)
        assert fs.who_finds(mount / name) == fs.who_reads(mount, name) == "bpf"
    fs.do("withdraw_name", mount, fs.ino(), "a")
    assert fs.who_finds(mount / "a") == "daemon"


def test_xattrs_are_evicted_oldest_first(new_fs):
    fs = new_fs(entries=64)
    names = [f"user.{index}" for index in range(17)]
    fs.publish_node("", xattrs=UNKNOWN)
    for name in names:
        os.setxattr(fs.source, name, b"x")
        fs.do("publish_xattr", fs.ino(), fs.source, name)
    mount = fs.mount()
    answers = [fs.who("getxattr", os.getxattr, mount.path, name) for name in names]
    assert answers == ["daemon"] + ["bpf"] * 16


@pytest.mark.parametrize("how", ["evict", "drop_data", "drop_space"])
def test_a_backing_file_is_let_go(new_fs, how):
    def is_open_elsewhere():
        """A write lease is granted only to the one holder of a file."""
        with open(fs.source / "a") as file:
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            except BlockingIOError:
                return True
        return False

    fs = new_fs(entries=1)
    fs.write({"a": b"a" * 5000, "b": b"b" * 5000})
    fs.publish("a")
    assert is_open_elsewhere()
    if how == "evict":
        fs.publish("b")
    else:
        fs.do(how, SPACE, fs.ino("a"))
    wait_until(lambda: not is_open_elsewhere(), "the file to be closed")


def test_dropping_takes_what_is_named_and_no_more(new_fs, pins):
    fs = new_fs(pins=pins)
    fs.write({"a/file": b"a" * 300, "b/file": b"b" * 300})
    os.setxattr(fs.source / "a", "user.a", b"x")
    fs.publish()
    fs.do("publish_xattr", fs.ino("a"), fs.source / "a", "user.a")
    first, second = fs.mount("a"), fs.mount("b")

    fs.do("drop_space", SPACE + 1)
    fs.do("drop_nodes", fs.ino("a"), fs.ino("a"))
    assert fs.who_finds(first / "file") == fs.who("getattr", os.stat, first.path) == "daemon"
    assert fs.who_finds(second / "file") == fs.who("getattr", os.stat, second.path) == "bpf"
    assert fs.entries("contents", "xattrs") == [2, 0]

    fs.do("drop_space", SPACE)
    fs.do("drop_nodes", 0, 2**64 - 1)
    for name in ("names", "complete_dirs", "nodes", "contents", "tails_512"):
        assert fs.entries(name) == [0]
    assert fs.stat("evictions") == 0


def test_a_listing_that_fails_half_way_leaves_nothing(new_fs, pins):
    fs = new_fs(pins=pins)
    fs.write(dict.fromkeys("abc", b""))
    fs.do("fail_updates_after", 2)
    assert fs.call("publish_dir", fs.ino(), fs.source) == -errno.ENOMEM
    assert fs.entries("names", "complete_dirs") == [0, 0]
    fs.do("fail_updates_after", -1)
    fs.publish()
    assert fs.who_finds(fs.mount() / "c") == "bpf"


def test_repeating_a_call_makes_no_system_call(fs):
    fs.write({"small": b"x" * 1000, "large": b"x" * 5000})
    os.setxattr(fs.source, "user.a", b"x")
    # Or reading them would change their atimes, and so their nodes.
    for name in ("", "small", "large"):
        os.utime(fs.source / name, (2**32, 0))
    mount = fs.mount()
    commands = [
        *fs.tree_commands(fs.source),
        ("publish_name", fs.ino(), "small", fs.ino("small")),
        ("publish_name", 5, "single", 6),
        ("publish_xattr", fs.ino(), fs.source, "user.a"),
        ("publish_file", SPACE, 5, fs.source / "large", 0, BLOCK),
        ("withdraw_node", mount, 5, ATTR),
        ("withdraw_name", mount, 5, "single"),
        ("restore_node", mount, 6),
        ("restore_name", mount, 5, "other"),
    ]
    before = fs.stat("syscalls")
    fs.do_all(commands)
    after = fs.stat("syscalls")
    fs.do_all(commands)
    assert before < after == fs.stat("syscalls")
