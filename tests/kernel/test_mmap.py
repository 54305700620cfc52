# SPDX-License-Identifier: Apache-2.0
"""FUSE_MMAP. A mapping shows `stored` if it is of the backing file, and `served` if it is not."""

import ctypes
import errno
import fcntl
import mmap
import os
import signal
import struct

import pytest
from connection import FILE_HANDLE, Child, Init, Op, Open, backing_open, errno_of, opened
from mapping import Mapping, mapped_bytes

from crash.disks import mount_tmpfs
from harness import kernel
from harness.process import Process

pytestmark = pytest.mark.hook

MMAP_SHARED = 1
FAN_CLASS_CONTENT, FAN_MARK_ADD, FAN_OPEN_PERM = 4, 1, 0x10000
READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE


@pytest.fixture
def connect_asking(connect, entry):
    """Makes connections whose files ask at mmap(), and are told to map the entry."""

    def make(**settings):
        conn = connect(**{"flags": Init.NONE} | settings)
        conn.control.open_flags = Open.MMAP | Open.KEEP_CACHE | Open.NOFLUSH
        conn.control.mapped_id = entry
        return conn

    return make


@pytest.fixture
def conn(connect_asking):
    return connect_asking()


def kill_a_waiting_caller(conn):
    def map_and_stay():
        Mapping(os.open(conn.file, os.O_RDONLY))
        signal.pause()

    child = Child(map_and_stay)
    try:
        conn.wait_for(Op.MMAP)
    finally:
        child.kill()


@pytest.mark.parametrize("direct_io", [False, True])
def test_connections_map_the_same_physical_pages(connect_asking, backing_file, stored, direct_io):
    with opened(backing_file) as fd, Mapping(fd) as original:
        assert original.read() == stored
        for conn in connect_asking(), connect_asking():
            conn.control.direct_io = direct_io
            with opened(conn.file) as fd, Mapping(fd) as mapping:
                assert mapping.read() == stored
                assert mapping.first_frame() == original.first_frame() != 0
            assert (conn.upcalls(Op.MMAP), conn.upcalls(Op.READ)) == (1, 0)


def test_a_private_mapping_is_copied_on_write(conn, backing_file, stored):
    with opened(conn.file) as fd, Mapping(fd, prot=READ_WRITE) as mine, Mapping(fd) as other:
        mine.write(b"mine")
        assert mine.read() == b"mine" + stored[4:]
        assert other.read() == backing_file.read_bytes() == stored


def test_a_shared_mapping_cannot_write_even_to_a_writable_entry(conn, table, backing_file, stored):
    conn.control.mapped_id = table.add(backing_file, os.O_RDWR)
    with opened(conn.file) as fd, Mapping(fd, mmap.MAP_SHARED) as mapping:
        assert mapping.read() == stored
        assert errno_of(mapping.make_writable) == errno.EACCES


@pytest.mark.parametrize(("flags", "told"), [(mmap.MAP_PRIVATE, 0), (mmap.MAP_SHARED, MMAP_SHARED)])
def test_the_request_names_the_handle_and_the_kind_of_mapping(conn, stored, flags, told):
    assert mapped_bytes(conn.file, flags) == stored
    assert conn.last(Op.MMAP, "QII") == (FILE_HANDLE, told, 0)


def test_a_mapping_bears_the_name_of_the_file_in_the_mount(conn):
    with opened(conn.file) as fd, Mapping(fd) as mapping, open("/proc/self/maps") as maps:
        names = [line.split()[-1] for line in maps if line.startswith(f"{mapping.address:x}-")]
    assert names == [str(conn.file)]


def test_a_program_can_choose_the_entry(conn, program, entry, stored):
    program.on(Op.MMAP, program.write(struct.pack("i", entry)))
    assert mapped_bytes(conn.file) == stored
    assert conn.upcalls(Op.MMAP) == 0


def test_a_file_that_was_opened_without_the_flag_does_not_ask(conn, served):
    conn.control.open_flags = 0
    assert (mapped_bytes(conn.file), conn.upcalls(Op.MMAP)) == (served, 0)


def test_a_connection_without_a_table_does_not_ask(connect_asking, backing_file, served):
    conn = connect_asking(join=False, flags=Init.PASSTHROUGH)
    conn.control.mapped_id = backing_open(conn.fd, backing_file)
    assert (mapped_bytes(conn.file), conn.upcalls(Op.MMAP)) == (served, 0)


def test_a_scanner_that_guards_opens_is_not_waited_for(conn, table, scratch, served, stored):
    path = mount_tmpfs(scratch / "guarded", "16M") / "entry"
    path.write_bytes(stored)
    conn.control.mapped_id = table.add(path)
    libc = ctypes.CDLL(None, use_errno=True)
    scanner = libc.fanotify_init(FAN_CLASS_CONTENT, os.O_RDONLY)
    if scanner < 0:
        pytest.skip("this kernel has no permission events in fanotify")
    with open(scanner, "rb"):
        mask = ctypes.c_uint64(FAN_OPEN_PERM)
        assert libc.fanotify_mark(scanner, FAN_MARK_ADD, mask, -1, bytes(path)) == 0
        assert mapped_bytes(conn.file) == served
    assert mapped_bytes(conn.file) == stored


def test_nothing_is_asked_while_the_inode_has_a_writer(conn, served, stored):
    with opened(conn.file, os.O_RDWR) as writer, Mapping(writer) as mapping:
        assert mapping.read() == mapped_bytes(conn.file) == served
    assert conn.upcalls(Op.MMAP) == 0
    assert mapped_bytes(conn.file) == stored


def test_nothing_is_asked_while_written_pages_are_in_flight(conn, served, stored):
    def write_and_close():
        with opened(conn.file, os.O_RDWR) as fd, Mapping(fd, mmap.MAP_SHARED, READ_WRITE) as dirty:
            dirty.write(b"dirty")

    with conn.holding(Op.WRITE):
        writer = Child(write_and_close)
        conn.wait_for(Op.WRITE)
        # Later kernels keep the writer in munmap() until its pages are written.
        if kernel.VERSION == (6, 12):
            writer.wait("the writer")
        with opened(conn.file) as fd:
            mapping = Mapping(fd)
    with mapping:
        assert (mapping.read(), conn.upcalls(Op.MMAP)) == (b"dirty" + served[5:], 0)
    assert writer.status() == 0
    conn.wait_until_idle()
    assert mapped_bytes(conn.file) == stored


def test_an_id_that_cannot_be_mapped_gives_the_files_own_pages(conn, table, backing_file, served):
    closed, write_only = table.add(backing_file), table.add(backing_file, os.O_WRONLY)
    table.remove(closed)
    ids = 0, -1, -(2**31), 2**31 - 1, closed, write_only
    for conn.control.mapped_id in ids:
        assert mapped_bytes(conn.file) == served
    assert conn.upcalls(Op.MMAP) == len(ids)


@pytest.mark.parametrize("error", [errno.EIO, errno.ENOSYS, errno.ENODATA])
def test_an_error_gives_the_files_own_pages_that_once(conn, served, stored, error):
    conn.control.errors[Op.MMAP] = error
    assert mapped_bytes(conn.file) == served
    conn.control.errors[Op.MMAP] = 0
    assert mapped_bytes(conn.file) == stored


def test_a_stopped_server_gives_the_files_own_pages_and_may_reply_late(conn, served, stored):
    with opened(conn.file) as fd:
        with Process(conn.server.pid).stopped():
            mapping = Mapping(fd)
        with mapping:
            conn.wait_until_idle()
            assert (conn.upcalls(Op.MMAP), mapping.read()) == (1, served)
    assert mapped_bytes(conn.file) == stored


def test_a_full_background_queue_does_not_lift_the_deadline(conn, served):
    (conn.fusectl / "max_background").write_text("1")
    with opened(conn.file) as fd:
        with conn.holding(Op.READ):
            os.posix_fadvise(fd, 0, mmap.PAGESIZE, os.POSIX_FADV_WILLNEED)
            mapping = Mapping(fd)
        with mapping:
            assert mapping.read() == served


def test_the_file_of_a_killed_caller_is_released_after_the_reply(conn):
    with conn.holding(Op.MMAP):
        kill_a_waiting_caller(conn)
        kernel.drop_caches(conn.root)
        conn.catch_up()
        assert (conn.upcalls(Op.RELEASE), conn.control.lookups) == (0, 1)
    conn.wait_for(Op.RELEASE)


def test_a_pending_request_does_not_keep_the_mount(conn):
    with conn.holding(Op.MMAP):
        kill_a_waiting_caller(conn)
        kernel.umount(conn.root)
        assert conn.server.wait(30) == 0


def test_an_aborted_connection_still_maps_what_it_has_cached(conn, served):
    fd = os.open(conn.file, os.O_RDONLY)
    assert os.read(fd, 100) == served[:100]
    conn.abort()
    with Mapping(fd) as mapping:
        os.close(fd)
        assert mapping.read(100) == served[:100]


def test_reads_writes_and_locks_still_go_to_the_server(connect_asking, served, stored):
    conn = connect_asking(flags=Init.FLOCK_LOCKS)
    with opened(conn.file) as fd, Mapping(fd) as mapping:
        assert os.pread(fd, 100, 0) == served[:100]
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with opened(conn.file, os.O_WRONLY) as writer:
            os.write(writer, b"later")
        assert (os.pread(fd, 5, 0), mapping.read()) == (b"later", stored)
    assert (conn.upcalls(Op.SETLK), conn.upcalls(Op.WRITE)) == (1, 1)


def test_a_mapping_outlives_file_entry_table_and_connection(conn, table, entry, stored):
    with opened(conn.file) as fd:
        mapping = Mapping(fd)
    with mapping:
        conn.wait_for(Op.RELEASE)
        table.remove(entry)
        table.close()
        conn.close()
        assert mapping.read() == stored


@pytest.mark.parametrize(
    ("flags", "kept"),
    [(Open.MMAP | Open.KEEP_CACHE, True), (Open.MMAP, False), (Open.KEEP_CACHE, False)],
)
def test_mapping_a_direct_file_again_keeps_its_pages_only_with_both_flags(
    conn, served, flags, kept
):
    conn.control.open_flags, conn.control.mapped_id = flags | Open.DIRECT_IO, 0
    with opened(conn.file) as fd, Mapping(fd) as first:
        assert first.read() == served
        with Mapping(fd):
            assert bool(first.first_frame()) == kept
