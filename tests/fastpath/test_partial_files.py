# SPDX-License-Identifier: Apache-2.0
"""BPF reads the blocks that a partial file still borrows, and no others."""

import mmap
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from blocks.partial import BLOCK, MIB, UNIT, assert_bytes, patched, write
from harness.images import noise
from model.syscalls import opened, punch_hole

pytestmark = pytest.mark.hook

OLD = noise(2 * MIB + 100)
PIECE = UNIT + BLOCK, noise(BLOCK, 1)
NEW = patched(OLD, PIECE)


def read_direct(fd, offset, size=BLOCK):
    with mmap.mmap(-1, size) as buffer:
        return buffer[: os.preadv(fd, [buffer], offset)]


@pytest.mark.modes("on")
@pytest.mark.parametrize("when", ["written", "remounted", "lower"])
def test_untouched_blocks_are_read_without_the_daemon(store, fresh, mount, tenant, when):
    clone = fresh(store.layer({"file": OLD}))
    write(clone / "file", PIECE)
    if when == "remounted":
        clone.remount()
    elif when == "lower":
        clone = mount.above(clone)

    with opened(clone / "file", os.O_RDONLY | os.O_DIRECT) as fd, tenant.counting() as counts:
        found = b"".join(read_direct(fd, at, 16 * BLOCK) for at in range(0, len(OLD), 16 * BLOCK))
    assert_bytes(found, NEW)
    # The first read, the changed block, and the end. BPF has the two sides of that block.
    assert (counts.upcalls["read"], counts.answers["read"]) == (3, 32), counts


@pytest.mark.modes("on")
@pytest.mark.guest_once
def test_a_large_read_takes_only_its_changed_blocks_to_the_daemon(store, fresh, tenant):
    clone = fresh(store.layer({"file": OLD}))
    write(clone / "file", PIECE)
    buffer = bytearray(b"x" * (2 * MIB - 7))
    with opened(clone / "file", os.O_RDONLY) as fd:
        os.pread(fd, 1, 0)
        with tenant.counting() as counts:
            assert os.preadv(fd, [buffer], 7) == len(buffer)
    assert_bytes(bytes(buffer), NEW[7 : 2 * MIB])
    assert (counts.upcalls["read"], counts["bpf_read_bytes"]) == (1, len(buffer) - BLOCK), counts


CHANGES = {
    "write": lambda fd: os.pwrite(fd, bytes(BLOCK), MIB),
    "punch": lambda fd: punch_hole(fd, MIB, BLOCK),
    "cut and grow": lambda fd: [os.ftruncate(fd, size) for size in (MIB, len(OLD))],
    "empty and grow": lambda fd: [os.ftruncate(fd, size) for size in (0, len(OLD))],
}


@pytest.mark.guest_once
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("role", ["upper", "lower"])
def test_a_changed_block_is_never_read_from_the_origin(store, fresh, mount, by_bpf, change, role):
    clone = fresh(store.layer({"file": OLD}), checked=None)
    write(clone / "file", PIECE)
    if role == "lower":
        clone = mount.above(clone, checked=None)
    with opened(clone / "file", os.O_RDWR | os.O_DIRECT) as fd:
        read_direct(fd, 0)
        with by_bpf("read", alone=False):
            assert read_direct(fd, MIB) == OLD[MIB : MIB + BLOCK]
        CHANGES[change](fd)
        assert read_direct(fd, MIB) == bytes(BLOCK)


@pytest.mark.guest_once
def test_a_racing_reader_cannot_bring_an_old_block_back(store, fresh):
    clone, done = fresh(store.layer({"file": OLD}), checked=None), threading.Event()

    def keep_reading():
        with opened(clone / "file", os.O_RDONLY | os.O_DIRECT) as fd:
            while not done.is_set():
                assert read_direct(fd, MIB) == OLD[MIB : MIB + BLOCK]

    with ThreadPoolExecutor() as pool, opened(clone / "file", os.O_RDWR | os.O_DIRECT) as fd:
        reader = pool.submit(keep_reading)
        try:
            for offset in range(0, 100 * BLOCK, BLOCK):
                os.pwrite(fd, bytes(BLOCK), offset)
                assert read_direct(fd, offset) == bytes(BLOCK)
        finally:
            done.set()
        reader.result()
