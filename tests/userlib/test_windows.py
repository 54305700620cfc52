# SPDX-License-Identifier: Apache-2.0
"""Windows: the blocks of a file that are those of published content."""

import os

import pytest

from harness.images import noise

from .driver import DATA, SPACE, WHOLE

pytestmark = pytest.mark.hook

BLOCK, WINDOW = 4096, 16 << 20
ALL = WINDOW // BLOCK


def prepare(fs, *mounts):
    """The node is withdrawn, and its direct reads reach the program just as they were made."""
    with open(fs.source / "file", "wb") as stream:
        for offset in 0, WINDOW - (1 << 20):
            os.pwrite(stream.fileno(), noise(2 << 20, offset), offset)
    fs.publish()
    for mount in mounts:
        fs.do("withdraw_node", mount, fs.ino("file"), DATA)


def publish(fs, mount, index, blocks=ALL, data=None):
    fs.do("publish_window", SPACE, data or fs.ino("file"), mount, fs.ino("file"), index, blocks)


def who_reads(fs, mount, offset, size=BLOCK):
    def read():
        fd = os.open(mount / "file", os.O_RDONLY | os.O_DIRECT)
        with open(fd, "rb") as direct, open(fs.source / "file", "rb") as plain:
            assert os.pread(direct.fileno(), size, offset) == os.pread(plain.fileno(), size, offset)

    return fs.who("read", read)


def test_a_window_answers_for_its_blocks_on_its_connection(fs):
    mount, sibling = fs.mount(), fs.mount()
    prepare(fs, mount, sibling)
    publish(fs, mount, 0, blocks=100)
    assert who_reads(fs, mount, 1, 100 * BLOCK - 1) == "bpf"
    assert who_reads(fs, mount, 1, 100 * BLOCK) == who_reads(fs, sibling, 0) == "daemon"


def test_a_read_may_span_two_windows_of_the_same_content(fs):
    mount = fs.mount()
    prepare(fs, mount)
    fs.write({"other": noise(BLOCK + 1)})
    fs.do("publish_file", SPACE, 1, fs.source / "other", 0, WHOLE)
    publish(fs, mount, 1)
    assert who_reads(fs, mount, WINDOW - BLOCK, 2 * BLOCK) == "daemon"
    publish(fs, mount, 0, data=1)
    assert who_reads(fs, mount, WINDOW - BLOCK, 2 * BLOCK) == "daemon"
    publish(fs, mount, 0)
    assert who_reads(fs, mount, WINDOW - 100 * BLOCK, 200 * BLOCK) == "bpf"


@pytest.mark.parametrize("length", [2, WHOLE], ids=["bytes", "rest"])
def test_a_range_is_withdrawn_with_every_block_that_it_touches(fs, length):
    mount = fs.mount()
    prepare(fs, mount)
    for index in 0, 1:
        publish(fs, mount, index)
    fs.do("withdraw_range", mount, fs.ino("file"), WINDOW - 1, length)
    readers = [who_reads(fs, mount, WINDOW + block * BLOCK) for block in (-2, -1, 0, 1)]
    assert readers == ["bpf", "daemon", "daemon", "bpf" if length == 2 else "daemon"]


def test_a_redirected_range_is_read_from_a_second_content_but_not_from_a_third(fs):
    mount = fs.mount()
    prepare(fs, mount)
    node, size = fs.ino("file"), 4 * BLOCK
    old, others = (fs.source / "file").read_bytes()[:size], {n: noise(size, n) for n in (1, 2)}
    publish(fs, mount, 0)
    for number, data in others.items():
        fs.write({f"other{number}": data})
        fs.do("publish_file", SPACE, number, fs.source / f"other{number}", 0, WHOLE)
        fs.do("redirect_range", SPACE, number, mount, node, number * BLOCK + 5, 1)
    with open(os.open(mount / "file", os.O_RDONLY | os.O_DIRECT), "rb") as direct:
        found = os.pread(direct.fileno(), size, 0)
    assert found == old[:BLOCK] + others[1][BLOCK : 2 * BLOCK] + old[2 * BLOCK :]
    assert [who_reads(fs, mount, block * BLOCK) for block in (0, 2, 3)] == ["bpf", "daemon", "bpf"]
    assert [fs.call("get_splits", mount, node, index) for index in (0, 1)] == [2, 0]


def test_a_withdrawal_that_cannot_update_the_map_drops_the_window(fs):
    mount = fs.mount()
    prepare(fs, mount)
    publish(fs, mount, 0)
    fs.do("fail_updates_after", 0)
    fs.do("withdraw_range", mount, fs.ino("file"), 0, 1)
    assert who_reads(fs, mount, 0) == "daemon"


def test_windows_are_evicted_and_go_with_their_connection(new_fs, pins):
    fs = new_fs(entries=16, pins=pins)
    mount = fs.mount()
    prepare(fs, mount)
    for index in range(20):
        publish(fs, mount, index)
    assert fs.entries("windows") == [16]
    assert who_reads(fs, mount, 0) == "daemon"
    fs.do("detach", mount)
    assert fs.entries("windows") == [0]
