# SPDX-License-Identifier: Apache-2.0
"""What a withdrawal hides, from whom, and how it is widened when there is no room."""

import os

import pytest

from .driver import ATTR, DATA, NAMES

pytestmark = pytest.mark.hook


def withdraw_names(fs, mount, directory, count):
    fs.do_all([("withdraw_name", mount, directory, f"name{index}") for index in range(count)])


@pytest.mark.parametrize(
    ("what", "passed"),
    [(ATTR, {"lookup", "getattr", "getxattr", "listxattr"}), (DATA, {"open", "read", "readlink"})],
    ids=["attr", "data"],
)
def test_an_aspect_passes_its_own_requests_on_its_own_connection(fs, what, passed):
    def passed_on(mount):
        before = {op: fs.counts(op)[1] for op in ops}
        (mount / "file").read_bytes()
        os.readlink(mount / "link")
        os.listxattr(mount / "file")
        with pytest.raises(OSError, match="No data"):
            os.getxattr(mount / "file", "user.a")
        return {op for op in ops if fs.counts(op)[1] > before[op]}

    ops = ("lookup", "getattr", "getxattr", "listxattr", "open", "read", "readlink")
    fs.write({"file": b"x"})
    (fs.source / "link").symlink_to("file")
    fs.publish()
    mount, sibling = fs.mount(), fs.mount()
    for name in ("file", "link"):
        fs.do("withdraw_node", mount, fs.ino(name), what)
    assert (passed_on(mount), passed_on(sibling)) == (passed, set())
    for name in ("file", "link"):
        fs.do("restore_node", mount, fs.ino(name))
    assert passed_on(mount) == set()


def test_lookups_in_a_directory_depend_on_its_names_and_not_its_attributes(fs):
    fs.write({"file": b""})
    fs.publish()
    mount = fs.mount()
    fs.do("withdraw_node", mount, fs.ino(), ATTR | DATA)
    assert fs.who("getattr", os.stat, mount.path) == "daemon"
    assert fs.who_finds(mount / "file") == fs.who_finds(mount / "missing") == "bpf"
    fs.do("withdraw_node", mount, fs.ino(), NAMES)
    assert fs.who_finds(mount / "file") == fs.who_finds(mount / "missing") == "daemon"


@pytest.mark.parametrize("length", [1, 39, 40, 255])
def test_a_name_is_withdrawn_alone(fs, length):
    old, new, other = ("n" * (length - 1) + last for last in "abc")
    fs.write({old: b"", other: b""})
    fs.publish()
    mount, sibling = fs.mount(), fs.mount()
    for name in (old, new):
        fs.do("withdraw_name", mount, fs.ino(), name)
    fs.write({new: b""})
    (fs.source / old).unlink()
    assert [(mount / name).exists() for name in (old, new)] == [False, True]
    assert [(sibling / name).exists() for name in (old, new)] == [True, False]
    assert fs.who_finds(mount / other) == "bpf"
    fs.do("restore_name", mount, fs.ino(), old)
    assert (fs.who_finds(mount / old), fs.who_finds(mount / new)) == ("bpf", "daemon")


def test_a_publisher_that_started_earlier_cannot_undo_a_withdrawal(fs):
    fs.write({"changed": b"old", "deleted": b""})
    mount = fs.mount(enable=False)
    fs.do("withdraw_node", mount, fs.ino("changed"), ATTR | DATA)
    fs.do("withdraw_name", mount, fs.ino(), "deleted")
    fs.do("enable", mount)
    for _ in range(2):
        fs.do("drop_nodes", 0, 2**64 - 1)
        fs.publish()
    fs.write({"changed": b"newer"})
    (fs.source / "deleted").unlink()
    assert (mount / "changed").read_bytes() == b"newer"
    assert not (mount / "deleted").exists()
    assert (fs.mount() / "changed").read_bytes() == b"old"


def test_restoring_a_directory_leaves_its_names_withdrawn(fs):
    fs.publish()
    mount = fs.mount()
    fs.do("withdraw_name", mount, fs.ino(), "before")
    fs.do("withdraw_node", mount, fs.ino(), NAMES)
    fs.do("withdraw_name", mount, fs.ino(), "during")
    fs.do("restore_node", mount, fs.ino())
    assert fs.who_finds(mount / "before") == fs.who_finds(mount / "during") == "daemon"
    assert fs.who_finds(mount / "other") == "bpf"


def test_restoring_frees_room(new_fs):
    fs = new_fs(withdrawals=4)
    mount = fs.mount()
    for node in range(10, 30):
        fs.do_all([("withdraw_node", mount, node, ATTR), ("withdraw_name", mount, node, "name")])
        fs.do_all([("restore_node", mount, node), ("restore_name", mount, node, "name")])
    assert fs.stat("overflows") == 0


@pytest.mark.parametrize(("room", "names"), [(8, 5), (65536, 1025)], ids=["full", "crowded"])
def test_names_widen_to_their_directory_for_good(new_fs, pins, room, names):
    fs = new_fs(withdrawals=room, pins=pins)
    fs.write({"dir/file": b""})
    fs.publish()
    mount = fs.mount()
    withdraw_names(fs, mount, fs.ino("dir"), names - 1)
    assert fs.who_finds(mount / "dir/file") == "bpf"
    withdraw_names(fs, mount, fs.ino("dir"), names + 10)
    assert (fs.stat("overflows"), fs.entries("withdrawn_names")) == (1, [0])
    fs.do("restore_name", mount, fs.ino("dir"), "name0")
    fs.do("restore_node", mount, fs.ino("dir"))
    assert fs.who_finds(mount / "dir/name1") == fs.who_finds(mount / "dir/file") == "daemon"
    assert fs.who_finds(mount / "dir") == "bpf"


def test_a_directory_is_widened_to_make_room_for_a_node(new_fs):
    fs = new_fs(withdrawals=8)
    fs.write({"dir/file": b"", "file": b"x"})
    fs.publish()
    mount = fs.mount()
    withdraw_names(fs, mount, fs.ino("dir"), 4)
    fs.do("withdraw_node", mount, fs.ino("file"), DATA)
    assert fs.who_reads(mount, "file") == fs.who_finds(mount / "dir/name0") == "daemon"
    assert fs.who_finds(mount / "file") == "bpf"


def test_a_greedy_connection_is_withdrawn_and_its_sibling_is_not(new_fs):
    fs = new_fs(withdrawals=16)
    fs.write({"file": b"x"})
    fs.publish()
    greedy, sibling = fs.mount(), fs.mount()
    fs.do_all([("withdraw_node", greedy, node, ATTR) for node in range(2, 10)])
    fs.do("withdraw_node", sibling, 2, ATTR | DATA | NAMES)
    assert fs.call("is_answering", greedy) and fs.stat("overflows") == 0

    with open(greedy / "file"):
        fs.do("withdraw_node", greedy, 10, ATTR)
    assert fs.counts("release") == [1, 0]
    fs.do_all([("restore_node", greedy, 10), ("enable", greedy)])
    assert not fs.call("is_answering", greedy) and fs.call("is_answering", sibling)
    assert fs.who_finds(greedy / "file") == fs.who_reads(greedy, "file") == "daemon"
    assert fs.who_finds(sibling / "file") == fs.who_reads(sibling, "file") == "bpf"

    fs.do_all([("withdraw_node", sibling, node, ATTR) for node in range(3, 8)])
    assert fs.stat("overflows") == 1, "the withdrawn connection holds no room"


def test_a_withdrawal_holds_when_the_kernel_has_no_memory(fs):
    fs.publish()
    first, second = fs.mount(), fs.mount()
    fs.do("fail_updates_after", 0)
    fs.do("withdraw_name", first, fs.ino(), "name")
    fs.do("withdraw_node", second, fs.ino(), NAMES)
    assert fs.who_finds(first / "name") == fs.who_finds(second / "name") == "daemon"
