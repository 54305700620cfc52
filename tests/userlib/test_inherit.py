# SPDX-License-Identifier: Apache-2.0
"""Who answers at each step of a handover. One process plays predecessor and successor."""

import errno
import fcntl
import os

import pytest

from harness.programs import wait_until
from model.syscalls import opened, outcome

from .driver import ATTR, DATA, WHOLE

pytestmark = pytest.mark.hook

OPTIONS = {"entries": 1000, "withdrawals": 100, "inline": 1 << 20, "timeout": 0}
FACTS = "names", "complete_dirs", "nodes", "contents"
WITHDRAWALS = "withdrawn_nodes", "withdrawn_names"


@pytest.fixture
def fs(new_fs, pins):
    return new_fs(**OPTIONS, pins=pins)


def inherit(fs, **changes):
    fs.do("inherit", *(OPTIONS | changes).values(), fs.pins)


def adopt(fs, mount):
    fs.do_all([("adopt", mount, fs.ino()), ("enable", mount)])


def test_old_links_answer_until_the_first_change_and_new_ones_after_the_sweep(fs):
    fs.write({"old": b"old", "new": b"new"})
    fs.publish()
    first, second = fs.mount(), fs.mount()
    inherit(fs)
    assert [fs.who_reads(each, "old") for each in (first, second)] == ["bpf", "bpf"]

    adopt(fs, first)
    fs.write({"old": b"changed", "added": b""})
    fs.publish("new")
    for mount in first, second:
        assert [fs.who_reads(mount, name) for name in ("old", "new")] == ["daemon", "daemon"]

    fs.do("sweep")
    assert fs.entries(*FACTS) == [0, 0, 1, 1]
    assert [fs.who_reads(first, name) for name in ("old", "new")] == ["daemon", "bpf"]
    assert (first / "added").exists()
    assert fs.who_reads(second, "new") == "daemon"
    adopt(fs, second)
    assert fs.who_reads(second, "new") == "bpf"


def test_a_publication_alone_stops_old_links(fs):
    fs.write({"file": b"x"})
    fs.publish()
    mount = fs.mount()
    inherit(fs)
    fs.publish_node("file")
    assert fs.who_finds(mount / "file") == "daemon"


def test_only_the_successors_withdrawals_outlast_the_sweep(fs):
    names = "old", "both", "new"
    fs.write(dict.fromkeys(names, b"x"))
    fs.publish()
    mount = fs.mount()
    fs.do_all([("withdraw_node", mount, fs.ino(name), DATA) for name in ("old", "both")])
    inherit(fs)
    adopt(fs, mount)
    fs.do_all([("withdraw_node", mount, fs.ino(name), DATA) for name in ("both", "new")])
    fs.publish()
    fs.do("sweep")
    assert [fs.who_reads(mount, name) for name in names] == ["bpf", "daemon", "daemon"]
    assert fs.entries(*WITHDRAWALS) == [2, 0]


def test_leftovers_that_fill_the_maps_take_no_room_from_successors_that_never_sweep(fs):
    share = OPTIONS["withdrawals"] // 2
    mount = fs.mount()
    for turn in range(4):
        ids = range((turn + 1) << 32, ((turn + 1) << 32) + OPTIONS["entries"])
        fs.do_all([("publish_name", each, "name", each) for each in ids])
        fs.do_all([("withdraw_node", mount, each, ATTR) for each in ids[:share]])
        assert (fs.stat("evictions"), fs.stat("overflows")) == (0, 0)
        if turn < 3:
            inherit(fs)
            adopt(fs, mount)
    fs.do("sweep")
    assert fs.entries("names", "withdrawn_nodes") == [OPTIONS["entries"], share]
    assert {each["key"]["dir"] for each in fs.dump("names")} == set(ids)


def test_a_sweep_spares_what_is_published_meanwhile(fs):
    fs.write({f"dir{n % 8}/file{n}": b"%d" % n for n in range(40)})
    fs.do_all([("publish_name", n, "name", n) for n in range(1 << 32, (1 << 32) + 900)])
    fs.publish()
    mount = fs.mount()
    inherit(fs)
    adopt(fs, mount)
    fs.do_all([("script", *each) for each in fs.tree_commands(fs.source)])
    fs.do_all([("race",), ("sweep",), ("stop",)])
    fs.publish()
    assert fs.entries(*FACTS) == [48, 9, 49, 40]
    assert {fs.who_reads(mount, f"dir{n % 8}/file{n}") for n in range(40)} == {"bpf"}


def test_the_calls_before_serving_do_not_grow_with_what_was_published(fs):
    def calls_after(count):
        fs.do_all([("publish_file", 1, n, fs.source / "file", 0, WHOLE) for n in range(count)])
        before = fs.stat("syscalls")
        inherit(fs)
        adopt(fs, mount)
        assert fs.entries("contents") == [count]
        return fs.stat("syscalls") - before

    fs.write({"file": b"x"})
    mount = fs.mount()
    assert calls_after(10) == calls_after(1000)


def test_only_the_predecessors_backing_files_are_closed(fs):
    fs.write({"old": os.urandom(5000), "new": os.urandom(5000)})
    fs.publish("old")
    mount = fs.mount()
    inherit(fs)
    adopt(fs, mount)
    fs.publish("new")
    assert [is_open(fs.source / name) for name in ("old", "new")] == [True, True]
    fs.do("drop_legacy")
    assert fs.who_reads(mount, "new") == "bpf"
    wait_until(lambda: not is_open(fs.source / "old"), "the old file to be closed")


def is_open(path):
    """A write lease is given only on a file that has no other open."""
    with opened(path) as fd:
        return outcome(fcntl.fcntl, fd, fcntl.F_SETLEASE, fcntl.F_WRLCK) == "EAGAIN"


def test_a_link_is_adopted_once_and_a_new_connection_gets_another_slot(fs):
    fs.write({"file": b"x"})
    old = fs.mount()
    inherit(fs)
    new = fs.mount()
    fs.do("withdraw_node", new, fs.ino("file"), DATA)
    adopt(fs, old)
    assert fs.call("adopt", old, fs.ino()) == -errno.EBUSY
    fs.publish()
    fs.do("drop_legacy")
    assert [fs.who_reads(each, "file") for each in (old, new)] == ["bpf", "daemon"]


@pytest.mark.parametrize("change", [{"entries": 999}, {"timeout": 1}], ids=["size", "constant"])
def test_other_options_give_another_program_which_needs_no_sweep(fs, change):
    fs.write({"file": b"x"})
    fs.publish()
    mount = fs.mount()
    inherit(fs, **change)
    assert fs.entries(*FACTS) == [0, 0, 0, 0]
    assert fs.call("adopt", mount, fs.ino()) == -errno.ESTALE
    fs.do_all([("end_link", mount), ("attach", mount, fs.ino()), ("enable", mount)])
    fs.publish()
    assert fs.who_reads(mount, "file") == "bpf"
