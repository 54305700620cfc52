# SPDX-License-Identifier: Apache-2.0
"""An outbox's life: making it, its maps, unmounting, and handing it to a successor."""

import errno
import fcntl
import json
import mmap
import os
import re
import threading
from pathlib import Path

import pytest

from harness import kernel
from harness.programs import bpftool, run, wait_until
from model.syscalls import opened

from . import pinned
from .outbox import BYTES_PER_SLOT, FIRST_ID, FIRST_INO, ROOT, Outbox

pytestmark = pytest.mark.hook

PAGE = mmap.PAGESIZE
OUTER_MAPS = "outbox_tables", "outbox_rings"


def test_a_connection_has_one_outbox_of_a_valid_size(new_box):
    box = new_box()
    for size in 0, 1, PAGE // 2, 3 * PAGE, 2**31, 2**32 + PAGE:
        assert box.call("new", size) == -errno.EINVAL, size
    box.do("new", PAGE)
    assert box.call("new", PAGE) == -errno.EBUSY
    box.do("free")
    box.do("new", PAGE)


@pytest.mark.parametrize("step", ["install", "set_open", "grant_room", "grant_ids"])
def test_nothing_is_posted_while_a_step_is_missing(new_box, step):
    box = new_box()
    steps = {
        "install": lambda: box.do("install"),
        "set_open": lambda: box.do("set_open", 1),
        "grant_room": box.grant_room,
        "grant_ids": lambda: box.do("grant_ids", FIRST_ID, FIRST_INO, 1, 10),
    }
    last = steps.pop(step)
    box.do("new", PAGE)
    box.grant_root()
    for each in steps.values():
        each()
    assert box.mkdirs("dir") == [False]
    last()
    assert box.mkdirs("dir") == [True]


def test_a_closed_outbox_still_answers(box):
    os.mkdir(box / "dir")
    box.do("set_open", 0)
    assert box.mkdirs("other") == [False]
    assert box.fs.who_finds(box / "dir/missing") == "bpf"
    assert os.listdir(box.mount.path) == ["dir"]
    assert box.names_taken() == ["dir"]


def test_each_connection_has_its_own_posts_and_room(new_box):
    first, second = new_box().start(inodes=1), new_box().start()
    assert first.mkdirs("a", "b") == [True, False]
    assert second.mkdirs("a", "c") == [True, True]
    assert (first.names_taken(), second.names_taken()) == (["a"], ["a", "c"])


def test_the_next_outbox_keeps_only_the_ids(box):
    os.mkdir(box / "first")
    left = box.call("ids_left")
    box.do("free")
    assert box.mkdirs("second") == [False]
    box.do("new", PAGE)
    box.do("install")
    assert box.call("ids_left") == left
    assert not box.call("has_names", ROOT)
    box.grant_root()
    box.do("set_open", 1)
    assert box.mkdirs("second") == [False]
    assert box.grant_room() == 0
    assert box.mkdirs("second") == [True]
    assert [post["child"] for post in box.take()] == [FIRST_ID + 1]


def test_a_new_connection_gets_no_ids_of_the_last_one(box):
    box.do("free")
    box.fs.do("detach", box.mount)
    later = Outbox(box.fs, box.fs.mount())
    later.do("new", PAGE)
    assert later.call("ids_left") == 0


def tool(*arguments):
    return json.loads(run(bpftool(), "--json", "map", *arguments).stdout)


def inner_map(fs, name):
    """The key and the id of the only map in a map of maps."""
    (entry,) = tool("dump", "pinned", fs.pins / name)
    key = int.from_bytes(bytes(int(byte, 16) for byte in entry["key"]), "little")
    return key, entry["inner_map_id"]


def test_bpftool_shows_the_credit_and_the_grants_by_their_fields(new_box):
    box = new_box().start(PAGE, inodes=77)
    os.mkdir(box / "a-telling-name")

    def first_value(name):
        return tool("lookup", "pinned", box.fs.pins / name, "key", 0, 0, 0, 0)["formatted"]["value"]

    credit = first_value("credits")
    assert credit["slots"] == PAGE // BYTES_PER_SLOT
    assert (credit["is_open"], credit["spent_inodes"], credit["max_inodes"]) == (1, 1, 77)

    (key, table), ring = (inner_map(box.fs, name) for name in OUTER_MAPS)
    assert ring == (key, key)
    assert first_value("connections")["outbox"] == key
    slots = [each["formatted"]["value"] for each in tool("dump", "id", table)]
    root = slots[ROOT]["grant"]
    assert (root["id"], root["attr"]["ino"], root["name_count"]) == (ROOT, box.fs.ino(), 1)
    name = slots[root["first_name"]]["name"]
    assert (name["id"], name["state"]) == (FIRST_ID, "NAME_PRESENT")
    assert "a-telling-name" in json.dumps(name)
    assert tool("show", "id", table)["bytes_value"] == 256


def test_freeing_an_outbox_frees_its_maps(box):
    ids = [inner_map(box.fs, name)[1] for name in OUTER_MAPS]
    assert all(map(pinned.exists, ids))
    box.do("free")
    assert box.fs.entries(*OUTER_MAPS) == [0, 0]
    wait_until(lambda: not any(map(pinned.exists, ids)), "the maps to be freed")


@pytest.fixture
def usual_timeout():
    """An unmount waits for at most this parameter, which the kernel's tests lower in turns."""
    with opened(f"/sys/module/{kernel.hook_driver()}/parameters/syncfs_timeout") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield


def test_an_unmount_waits_for_the_posts_if_it_is_asked_to(usual_timeout, new_box):
    box = new_box().start(delays_unmount=1)
    os.mkdir(box / "dir")
    unmount = threading.Thread(target=kernel.umount, args=[box.mount.path])
    unmount.start()

    def sleeps():
        """It sleeps each time that BPF has told it to wait."""
        status = Path(f"/proc/self/task/{unmount.native_id}/status").read_text()
        return int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.MULTILINE)[1])

    stack = Path(f"/proc/self/task/{unmount.native_id}/stack")
    wait_until(lambda: "fuse_bpf_unmount" in stack.read_text(), "the unmount to ask BPF")
    first = sleeps()
    wait_until(lambda: sleeps() > first + 10, "the unmount to ask again")
    assert box.names_taken() == ["dir"]
    wait_until(lambda: not unmount.is_alive(), "the unmount to end")


def test_posts_outlast_an_unmount_that_does_not_wait(usual_timeout, box):
    os.mkdir(box / "dir")
    unmount = threading.Thread(target=kernel.umount, args=[box.mount.path])
    unmount.start()
    wait_until(lambda: not unmount.is_alive(), "the unmount to end")
    assert not kernel.mounts_below(box.mount.path)
    assert box.names_taken() == ["dir"]


@pytest.mark.parametrize("entries", [1000, 999], ids=["adopted", "ended"])
def test_a_successor_gets_the_posts_that_were_not_dropped(new_fs, pins, entries):
    fs = new_fs(timeout=3600, pins=pins)
    box = Outbox(fs, fs.mount()).start()
    assert box.mkdirs("dropped", "read") == [True, True]
    assert box.peek()["name"] == "dropped"
    box.do("drop")
    assert box.peek()["name"] == "read"

    fs.do("inherit", entries, 100, 1 << 20, 3600, pins)
    assert box.mkdirs("meanwhile") == [True]
    is_kept = fs.call("adopt", box.mount, fs.ino()) == 0
    assert is_kept == (entries == 1000)
    if not is_kept:
        fs.do_all([("end_link", box.mount), ("attach", box.mount, fs.ino())])
    assert box.mkdirs("too late") == [False]

    box.do("inherit", int(is_kept))
    assert box.call("install") == box.grant_room() == -errno.EINVAL
    box.do("set_open", 1)
    assert box.mkdirs("too late") == [False]
    assert box.names_taken() == ["read", "meanwhile"]
    box.do("free")
    assert fs.entries(*OUTER_MAPS) == [0, 0]

    fs.do_all([("enable", box.mount), ("drop_legacy",)])
    box.do("new", PAGE)
    assert box.call("ids_left") == 0
