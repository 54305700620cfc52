# SPDX-License-Identifier: Apache-2.0
"""FUSE_ATTR_HINTS and FUSE_NO_ATIME, which spare requests, and the cheaper lookup."""

import errno
import fcntl
import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from connection import ACL_AGAINST_NOBODY, NO_ACL, Init, Op, Open, errno_as_nobody, opened
from mapping import mapped_bytes

from harness import kernel
from harness.programs import wait_until

pytestmark = pytest.mark.hook

NO_OPEN = 1 << 15
OPEN_SHIFT = 16
RELEASE_FLOCK_UNLOCK = 2
BOTH = Init.ATTR_HINTS | Init.NO_ATIME


@pytest.fixture
def connect_hinting(connect):
    """Makes connections that cache for long, and whose file has these flags."""

    def make(flags=BOTH, attr_flags=NO_ACL | NO_OPEN):
        conn = connect(flags=flags | Init.POSIX_ACL)
        conn.control.valid = 3600
        conn.control.attr_flags = attr_flags
        conn.root.stat()
        return conn

    return make


@pytest.fixture
def conn(connect_hinting):
    return connect_hinting()


@pytest.mark.parametrize(
    ("flags", "attr_flags", "expected"),
    [
        (BOTH, NO_ACL | NO_OPEN, set()),
        (BOTH, NO_OPEN, {Op.GETXATTR}),
        (BOTH, NO_ACL, {Op.OPEN, Op.FLUSH, Op.RELEASE}),
        (Init.ATTR_HINTS, NO_ACL | NO_OPEN, {Op.GETATTR}),
        (Init.NO_ATIME, NO_ACL | NO_OPEN, {Op.GETXATTR, Op.OPEN, Op.FLUSH, Op.RELEASE}),
    ],
    ids=["all", "no NO_ACL", "no NO_OPEN", "no NO_ATIME", "no ATTR_HINTS"],
)
def test_each_hint_spares_its_requests(connect_hinting, served, flags, attr_flags, expected):
    def read_and_stat():
        with opened(conn.file) as fd:
            # Readahead that ends after the close would need a RELEASE.
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
            assert os.read(fd, 100) == served[:100]
            conn.catch_up()
        conn.file.stat()

    conn = connect_hinting(flags, attr_flags)
    assert conn.control.offered_flags & BOTH == BOTH
    before = {op: conn.upcalls(op) for op in Op}
    assert errno_as_nobody(read_and_stat) == 0
    conn.catch_up()
    made = {op: conn.upcalls(op) - before[op] for op in Op if conn.upcalls(op) > before[op]}
    assert made == dict.fromkeys({Op.LOOKUP, Op.READ} | expected, 1)


def test_an_unasked_open_has_no_handle_and_keeps_the_cache(conn, served):
    assert conn.file.read_bytes() == served
    reads = conn.upcalls(Op.READ)
    assert conn.file.read_bytes() == served
    assert (conn.upcalls(Op.READ), conn.last(Op.READ, "Q")) == (reads, (0,))


def test_an_unasked_open_takes_only_two_flags_from_the_attributes(
    connect_hinting, entry, served, stored
):
    flags = Open.DIRECT_IO | Open.MMAP | Open.NONSEEKABLE | Open.PASSTHROUGH
    conn = connect_hinting(BOTH | Init.DIRECT_IO_ALLOW_MMAP, NO_OPEN | flags << OPEN_SHIFT)
    with opened(conn.file) as fd:
        assert os.pread(fd, 10, 5) == os.pread(fd, 10, 5) == served[5:15]
    assert conn.upcalls(Op.READ) == 2
    assert mapped_bytes(conn.file, mmap.MAP_SHARED) == served
    conn.control.mapped_id = entry
    assert mapped_bytes(conn.file) == stored
    assert conn.upcalls(Op.OPEN) == 0


@pytest.mark.parametrize("flags", [os.O_WRONLY, os.O_RDWR, os.O_RDONLY | os.O_TRUNC])
def test_a_writer_asks_and_so_do_readers_until_the_hint_is_given_again(conn, flags):
    conn.file.stat()
    conn.control.attr_flags = 0
    for each in flags, os.O_RDONLY:
        os.close(os.open(conn.file, each))
    assert conn.upcalls(Op.OPEN) == 2

    conn.control.attr_flags = NO_OPEN
    os.utime(conn.file)
    os.close(os.open(conn.file, os.O_RDONLY))
    assert conn.upcalls(Op.OPEN) == 2


def test_later_attributes_take_the_hint_back(conn):
    os.close(os.open(conn.file, os.O_RDONLY))
    conn.control.attr_flags = 0
    os.utime(conn.file)
    os.close(os.open(conn.file, os.O_RDONLY))
    assert conn.upcalls(Op.OPEN) == 1


def test_an_inode_that_is_passed_through_is_opened_by_the_server(connect_hinting, entry, stored):
    conn = connect_hinting(BOTH | Init.PASSTHROUGH, attr_flags=0)
    conn.control.open_flags, conn.control.backing_id = Open.PASSTHROUGH, entry
    with opened(conn.file):
        conn.control.attr_flags = NO_OPEN
        os.utime(conn.file)
        assert (conn.file.read_bytes(), conn.upcalls(Op.OPEN)) == (stored, 2)


def test_a_flock_gets_its_release(connect_hinting):
    conn = connect_hinting(BOTH | Init.FLOCK_LOCKS)
    with opened(conn.file) as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
    conn.catch_up()
    handle, _, release_flags = conn.last(Op.RELEASE, "QII")
    assert (conn.upcalls(Op.OPEN), conn.upcalls(Op.RELEASE)) == (0, 1)
    assert (handle, release_flags) == (0, RELEASE_FLOCK_UNLOCK)


def test_a_posix_lock_gets_its_flush(connect_hinting):
    conn = connect_hinting(BOTH | Init.POSIX_LOCKS)
    with opened(conn.file) as fd:
        fcntl.lockf(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    assert [conn.upcalls(op) for op in (Op.OPEN, Op.SETLK, Op.FLUSH)] == [0, 1, 1]


def test_readahead_in_flight_at_close_keeps_the_inode_until_a_release(conn):
    with conn.holding(Op.READ):
        with opened(conn.file) as fd:
            os.posix_fadvise(fd, 0, mmap.PAGESIZE, os.POSIX_FADV_WILLNEED)
        kernel.drop_caches(conn.root)
        conn.catch_up()
        assert (conn.upcalls(Op.READ), conn.upcalls(Op.RELEASE), conn.control.lookups) == (1, 0, 1)
    conn.wait_for(Op.RELEASE)
    assert conn.upcalls(Op.OPEN) == 0


@pytest.mark.parametrize("through_the_mount", [True, False])
def test_a_later_acl_counts(conn, through_the_mount):
    if not through_the_mount:
        conn.control.valid = 0
    assert errno_as_nobody(os.open, conn.file, os.O_RDONLY) == 0

    conn.control.acl[: len(ACL_AGAINST_NOBODY)] = ACL_AGAINST_NOBODY
    conn.control.acl_size = len(ACL_AGAINST_NOBODY)
    if through_the_mount:
        os.setxattr(conn.file, "system.posix_acl_access", ACL_AGAINST_NOBODY)
    assert errno_as_nobody(os.open, conn.file, os.O_RDONLY) == errno.EACCES


def test_lookups_that_race_with_eviction_are_all_forgotten(connect):
    def look_up_and_evict(_):
        for _ in range(25):
            conn.file.stat()
            kernel.drop_caches(conn.root)

    def all_forgotten():
        kernel.drop_caches(conn.root)
        return conn.control.lookups == 0

    conn = connect()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(look_up_and_evict, range(4)))
    wait_until(all_forgotten, "the server's count of lookups to reach zero")
    assert conn.upcalls(Op.LOOKUP) >= 100
