# SPDX-License-Identifier: Apache-2.0
"""The maps change while programs are using them."""

import contextlib
import itertools
import random
import struct
import subprocess

import pytest

from harness.programs import BUILD, bpftool, run, wait_until

from .driver import SPACE

pytestmark = pytest.mark.hook

CPU_RECORD_SIZE = 640


@contextlib.contextmanager
def readers(fs, mount, names, count=3):
    """Processes that compare these names in the mount with the source as it is now."""
    command = [BUILD / "tests/mirror-reader", fs.source, mount.path, *names]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    processes = [subprocess.Popen(command, text=True, **pipes) for _ in range(count)]
    try:
        for process in processes:
            process.stdout.readline()
        yield
    finally:
        results = [(process.communicate()[1], process.returncode) for process in processes]
    assert results == [("", 0)] * count


@contextlib.contextmanager
def held_up(fs, *command):
    """Run a command as far as it gets while CPU 0 counts a program that does not leave."""

    def set_running(count):
        value = struct.pack("Q", count).ljust(CPU_RECORD_SIZE, b"\0")
        run(
            bpftool(),
            "map",
            "update",
            "pinned",
            fs.pins / "cpus",
            "key",
            *bytes(4),
            "value",
            *value,
        )

    set_running(1)
    try:
        fs.send(command)
        wait_until(lambda: fs.dump("cpus")[0]["value"]["phase"], "the library to start waiting")
        yield
    finally:
        set_running(0)
    assert fs.receive() == 0


def test_an_element_is_not_reused_under_a_program(new_fs, pins):
    fs = new_fs(inline=256, pins=pins)
    fs.write({"old": b"old", "new": b"new"})
    fs.publish("old")
    with held_up(fs, "publish_bytes", SPACE, fs.ino("new"), fs.source / "new"):
        assert fs.dump("contents") == []
    assert len(fs.dump("contents")) == 1


def test_names_outlast_the_programs_that_saw_their_directory_complete(new_fs, pins):
    fs = new_fs(pins=pins)
    fs.write({"file": b""})
    fs.publish()
    with held_up(fs, "drop_nodes", fs.ino(), fs.ino()):
        assert (len(fs.dump("complete_dirs")), len(fs.dump("names"))) == (0, 1)
    assert fs.dump("names") == []


@pytest.mark.parametrize(("directory", "wide"), [(5, 1), (6, 0)], ids=["directory", "connection"])
def test_narrow_withdrawals_outlast_the_programs_that_missed_the_wide(
    new_fs, pins, directory, wide
):
    fs = new_fs(withdrawals=2, pins=pins)
    mount = fs.mount()
    fs.do("withdraw_name", mount, 5, "first")
    with held_up(fs, "withdraw_name", mount, directory, "second"):
        assert (len(fs.dump("withdrawn_nodes")), len(fs.dump("withdrawn_names"))) == (wide, 1)
    assert fs.dump("withdrawn_names") == []


def test_readers_racing_eviction_see_right_bytes_and_every_name(new_fs):
    fs = new_fs(entries=8, inline=3 * (4096 + 256))
    sizes = {"a": 4096, "b": 4000, "c": 100, "d": 20000}
    files = {
        f"{directory}/{name}": random.Random(directory + name).randbytes(size)
        for directory in "xyz"
        for name, size in sizes.items()
    }
    fs.write(files)
    fill_all = fs.tree_commands(fs.source)
    with readers(fs, fs.mount(), [*files, "x/missing"]):
        for rounds in itertools.count():
            fs.do_all(fill_all * 20)
            if rounds >= 10 and min(fs.counts("read") + fs.counts("lookup")) >= 1000:
                break
    assert fs.stat("evictions") > 5000


def test_readers_racing_widening_and_detaching_never_see_a_deleted_name(new_fs):
    fs = new_fs(withdrawals=8)
    fs.write({"deleted": b"x", "kept": b"x" * 20000})
    fs.publish()
    (fs.source / "deleted").unlink()
    for _ in range(4):
        mount = fs.mount()
        fs.do("withdraw_name", mount, fs.ino(), "deleted")
        with readers(fs, mount, ["deleted", "kept"], count=2):
            churn = [(verb, mount, fs.ino(), "other") for verb in ("withdraw_name", "restore_name")]
            fs.do_all(churn * 200)
            fs.do_all([("withdraw_name", mount, fs.ino(), index) for index in range(10)])
            fs.do("detach", mount)
    assert fs.stat("overflows") == 4
