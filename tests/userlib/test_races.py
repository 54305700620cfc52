# SPDX-License-Identifier: Apache-2.0
"""The maps change while programs are using them."""

import contextlib
import os
import random
import subprocess

import pytest

from harness.programs import BUILD, wait_until

from . import pinned
from .driver import ATTR, DATA, DIRECT_IO, OPEN, SPACE

pytestmark = pytest.mark.hook

# Words of a struct cpu
CPU_WORDS, RUNNING, PHASE = 80, 0, 2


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
def racing(fs, commands):
    """Several threads run these commands, in random order, over and over."""
    fs.do_all([*(("script", *command) for command in commands), ("race",)])
    yield
    fs.do("stop")


def wait_for_changes(fs, count):
    goal = fs.stat("syscalls") + count
    wait_until(lambda: fs.stat("syscalls") >= goal, f"{count} changes to the maps")


@contextlib.contextmanager
def held_up(fs, *command):
    """Run a command as far as it gets while CPU 0 counts a program that does not leave."""
    cpu = pinned.words(fs.pins / "cpus")
    cpu[RUNNING] = 1
    try:
        fs.send(command)
        wait_until(lambda: cpu[PHASE], "the library to start waiting")
        yield
    finally:
        cpu[RUNNING] = 0
    assert fs.receive() == 0


def test_a_program_counts_itself_in_and_out(new_fs, pins):
    fs = new_fs(pins=pins)
    fs.write({"file": bytes(4096)})
    fs.publish()
    cpus = pinned.words(pins / "cpus")
    counters = [cpu * CPU_WORDS + RUNNING for cpu in range(min(os.cpu_count(), 4))]

    def is_inside():
        return any(cpus[counter] for _ in range(1000) for counter in counters)

    with readers(fs, fs.mount(), ["file"]):
        wait_until(is_inside, "a program to be counted")
    assert not is_inside()


def test_an_element_is_not_reused_under_a_program(new_fs, pins):
    fs = new_fs(inline=256, pins=pins)
    fs.write({"old": b"old", "new": b"new"})
    fs.publish("old")
    with held_up(fs, "publish_bytes", SPACE, fs.ino("new"), fs.source / "new"):
        assert fs.entries("contents") == [0]
    assert fs.entries("contents") == [1]


def test_names_outlast_the_programs_that_saw_their_directory_complete(new_fs, pins):
    fs = new_fs(pins=pins)
    fs.write({"file": b""})
    fs.publish()
    with held_up(fs, "drop_nodes", fs.ino(), fs.ino()):
        assert fs.entries("complete_dirs", "names") == [0, 1]
    assert fs.entries("names") == [0]


@pytest.mark.parametrize(("directory", "wide"), [(5, 1), (6, 0)], ids=["directory", "connection"])
def test_narrow_withdrawals_outlast_the_programs_that_missed_the_wide(
    new_fs, pins, directory, wide
):
    fs = new_fs(withdrawals=2, pins=pins)
    mount = fs.mount()
    fs.do("withdraw_name", mount, 5, "first")
    with held_up(fs, "withdraw_name", mount, directory, "second"):
        assert fs.entries("withdrawn_nodes", "withdrawn_names") == [wide, 1]
    assert fs.entries("withdrawn_names") == [0]


def test_readers_racing_eviction_see_right_bytes_and_every_name(new_fs):
    fs = new_fs(entries=8, inline=3 * (4096 + 256))
    sizes = {"a": 4096, "b": 4000, "c": 100, "d": 20000}
    files = {
        f"{directory}/{name}": random.Random(directory + name).randbytes(size)
        for directory in "xyz"
        for name, size in sizes.items()
    }
    fs.write(files)

    def enough():
        return min(fs.counts("read") + fs.counts("lookup")) >= 200 and fs.stat("evictions") > 3000

    with readers(fs, fs.mount(), [*files, "x/missing"]), racing(fs, fs.tree_commands(fs.source)):
        wait_until(enough, "many evictions, and many answers from both sides")


def test_a_reader_never_gets_the_bytes_that_took_the_place_of_its_own(new_fs):
    fs = new_fs(inline=4096 + 256)
    fs.write({"read": b"r" * 4096, "other": b"o" * 4096})
    fs.publish()
    back, away = (
        ("publish_bytes", SPACE, fs.ino(name), fs.source / name) for name in ("read", "other")
    )
    with readers(fs, fs.mount(), ["read"], count=1):
        fs.do_all([away, back, back, back] * 1500)
    assert fs.stat("evictions") >= 3000
    assert fs.counts("read")[0] > 0


def test_readers_racing_replacement_find_the_node_or_ask_the_daemon(fs):
    fs.write({"file": random.Random(0).randbytes(4096)})
    fs.publish()
    versions = [fs.node_command(fs.source / "file", OPEN | DIRECT_IO, bit) for bit in (1, 2, 4)]
    with readers(fs, fs.mount(), ["file"]), racing(fs, versions):
        wait_for_changes(fs, 5000)
    assert fs.counts("read")[0] > 0


def test_racing_publishers_never_undo_a_withdrawal(fs):
    """They publish the state before the change: other bytes, and names that are gone."""
    names = [str(index) for index in range(8)]
    fs.write({"old": b"old"} | dict.fromkeys(names, b"new"))
    script = [("drop_nodes", 0, 2**64 - 1), ("drop_space", SPACE)]
    for name in names:
        script += 2 * [
            fs.node_command(fs.source / name),
            ("publish_bytes", SPACE, fs.ino(name), fs.source / "old"),
            ("publish_name", fs.ino(), f"gone{name}", fs.ino("old")),
            fs.node_command(fs.source / "old"),
        ]
    mount, sibling = fs.mount(), fs.mount()

    def sees_old(where, name):
        return (where / name).read_bytes() == b"old" or (where / f"gone{name}").exists()

    with racing(fs, script):
        for name in names:
            wait_until(lambda name=name: sees_old(mount, name), "the old state to be published")
            fs.do("withdraw_node", mount, fs.ino(name), ATTR | DATA)
            fs.do("withdraw_name", mount, fs.ino(), f"gone{name}")
            assert not sees_old(mount, name)
        with readers(fs, mount, names + [f"gone{name}" for name in names], count=2):
            wait_for_changes(fs, 5000)
        wait_until(lambda: sees_old(sibling, names[0]), "the sibling to see the old state")


def test_a_withdrawal_holds_while_threads_fill_and_empty_its_map(new_fs):
    fs = new_fs(withdrawals=64)
    fs.write({"deleted": b"x"})
    fs.publish()
    (fs.source / "deleted").unlink()
    mount, busy = fs.mount(), fs.mount()
    fs.do("withdraw_name", mount, fs.ino(), "deleted")
    script = [
        (verb, where, fs.ino(), index)
        for verb in ("withdraw_name", "restore_name")
        for where in (mount, busy)
        for index in range(16)
    ]
    with readers(fs, mount, ["deleted"]), racing(fs, script):
        wait_for_changes(fs, 10000)
    assert fs.stat("overflows") == 0
    assert fs.who_finds(mount / "missing") == "bpf"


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
