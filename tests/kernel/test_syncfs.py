# SPDX-License-Identifier: Apache-2.0
"""FUSE_TIMED_SYNCFS. A sync(2) from elsewhere may add a request at any time."""

import contextlib
import errno
import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from connection import (
    AT_ONCE,
    NOBODY,
    SHORT_TIMEOUT,
    Child,
    Init,
    Op,
    Open,
    errno_of,
    opened,
    short_timeout,
)
from mapping import Mapping

from harness import kernel

pytestmark = [pytest.mark.hook, pytest.mark.usefixtures("syncfs_timeout")]


def syncfs(fd):
    kernel.checked(kernel.libc.syncfs(fd))


@contextlib.contextmanager
def dirtied(conn):
    """One page is dirty, since more could throttle the writer. Unmapping would write it."""
    prot = mmap.PROT_READ | mmap.PROT_WRITE
    with opened(conn.file, os.O_RDWR) as fd, Mapping(fd, mmap.MAP_SHARED, prot) as mapping:
        mapping.write(b"dirty")
        yield


@pytest.fixture
def conn(connect):
    conn = connect(flags=Init.TIMED_SYNCFS)
    conn.control.open_flags = Open.NOFLUSH
    return conn


@pytest.fixture
def root(conn):
    with opened(conn.root) as fd:
        yield fd


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


@pytest.mark.parametrize("congested", [False, True])
@pytest.mark.parametrize("call", ["syncfs", "sync"])
def test_dirty_pages_reach_the_server_before_the_request(conn, root, call, congested):
    assert conn.control.offered_flags & Init.TIMED_SYNCFS
    if congested:
        (conn.fusectl / "congestion_threshold").write_text("0")
    with dirtied(conn):
        if call == "syncfs":
            syncfs(root)
        else:
            os.sync()
        assert conn.control.written_at_syncfs == mmap.PAGESIZE


@pytest.mark.parametrize(
    "settings",
    [{"flags": Init.NONE}, {"server_uid": NOBODY}, {"owner": NOBODY}],
    ids=["not asked for", "unprivileged server", "unprivileged owner"],
)
def test_only_a_privileged_server_that_asks_is_sent_the_request(connect, settings):
    conn = connect(**{"flags": Init.TIMED_SYNCFS} | settings)
    with opened(conn.root) as fd:
        syncfs(fd)
    conn.catch_up()
    assert conn.upcalls(Op.SYNCFS) == 0


def test_a_program_can_answer(conn, root, program):
    script = program.on(Op.SYNCFS)
    before = conn.upcalls(Op.SYNCFS)
    syncfs(root)
    assert script.runs > 0 and conn.upcalls(Op.SYNCFS) == before


def test_an_error_is_reported_once_to_each_descriptor(conn, root):
    with opened(conn.root) as other:
        conn.control.errors[Op.SYNCFS] = errno.EDQUOT
        assert errno_of(syncfs, root) == errno.EDQUOT
        conn.control.errors[Op.SYNCFS] = 0
        assert [errno_of(syncfs, fd) for fd in (root, other, other)] == [None, errno.EDQUOT, None]


def test_a_server_that_lacks_the_request_is_no_error(conn, root):
    conn.control.errors[Op.SYNCFS] = errno.ENOSYS
    syncfs(root)
    assert conn.upcalls(Op.SYNCFS) > 0


@pytest.mark.parametrize("late_error", [None, errno.EDQUOT])
def test_a_stuck_server_delays_one_sync_and_can_recover(
    conn, root, syncfs_timeout, pool, late_error
):
    with conn.holding(Op.SYNCFS):
        with short_timeout(syncfs_timeout):
            before, start = conn.upcalls(Op.SYNCFS), time.monotonic()
            first = pool.submit(errno_of, syncfs, root)
            conn.wait_for(Op.SYNCFS, before + 1)
        assert first.result() == errno.ETIMEDOUT
        assert time.monotonic() - start > SHORT_TIMEOUT / 2

        start = time.monotonic()
        assert [errno_of(syncfs, root) for _ in range(3)] == [errno.ETIMEDOUT] * 3
        assert time.monotonic() - start < AT_ONCE
        conn.catch_up()
        assert conn.upcalls(Op.SYNCFS) == before + 1
        conn.control.errors[Op.SYNCFS] = late_error or 0
    conn.wait_until_idle()

    conn.control.errors[Op.SYNCFS] = 0
    assert [errno_of(syncfs, root) for _ in range(2)] == [late_error, None]
    assert conn.upcalls(Op.SYNCFS) > before + 1


def test_stuck_writes_time_out_too(conn, root, syncfs_timeout):
    with contextlib.ExitStack() as stack:
        with conn.holding(Op.WRITE):
            stack.enter_context(dirtied(conn))
            with short_timeout(syncfs_timeout):
                assert errno_of(syncfs, root) == errno.ETIMEDOUT
            assert conn.control.written == 0
        conn.wait_until_idle()
        syncfs(root)
        assert conn.control.written_at_syncfs == mmap.PAGESIZE


@contextlib.contextmanager
def stuck_mounts(connect):
    """Yields a function that waits until each of their servers has a request."""
    conns = [connect(flags=Init.TIMED_SYNCFS) for _ in range(3)]

    def wait_for_all():
        for conn in conns:
            conn.wait_for(Op.SYNCFS)

    with contextlib.ExitStack() as stack:
        for conn in conns:
            stack.enter_context(conn.holding(Op.SYNCFS))
        yield wait_for_all


def test_sync_asks_every_server_before_it_waits_for_one(connect, pool):
    with stuck_mounts(connect) as wait_for_all:
        sync = pool.submit(os.sync)
        wait_for_all()
        assert not sync.done()
    sync.result()


def test_stuck_mounts_cost_sync_only_the_timeout_that_began_first(connect, syncfs_timeout, pool):
    with stuck_mounts(connect) as wait_for_all:
        with short_timeout(syncfs_timeout):
            sync = pool.submit(os.sync)
            wait_for_all()
        assert sync.exception(AT_ONCE) is None


def test_callers_can_be_killed_and_leave_one_request(conn, root):
    with conn.holding(Op.SYNCFS):
        before = conn.upcalls(Op.SYNCFS)
        first = Child(syncfs, root)
        conn.wait_for(Op.SYNCFS, before + 1)
        second = Child(syncfs, root)
        for child in second, first:
            child.wait_until_blocked()
            child.kill()
        conn.catch_up()
        assert conn.upcalls(Op.SYNCFS) == before + 1
    syncfs(root)


def test_an_abort_ends_the_wait(conn, root, pool):
    with conn.holding(Op.SYNCFS):
        caller = pool.submit(errno_of, syncfs, root)
        conn.wait_for(Op.SYNCFS)
        conn.abort()
        assert caller.result(AT_ONCE) == errno.ENOTCONN


def test_a_pending_request_does_not_keep_the_mount(conn):
    with conn.holding(Op.SYNCFS):
        caller = Child(lambda: syncfs(os.open(conn.root, os.O_RDONLY)))
        conn.wait_for(Op.SYNCFS)
        caller.kill()
        kernel.umount(conn.root)
        assert conn.server.wait(AT_ONCE) == 0
