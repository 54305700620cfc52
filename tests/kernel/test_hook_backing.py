# SPDX-License-Identifier: Apache-2.0
"""The shared table of backing files, and the replies that come from it."""

import errno
import fcntl
import mmap
import os
import struct

import pytest
from connection import (
    IOC_BACKING_TABLE_NEW,
    Init,
    Op,
    Open,
    Table,
    backing_close,
    backing_open,
    errno_as_nobody,
    errno_of,
    opened,
)
from program import PASS, backing, hold, serve

from harness import kernel

pytestmark = pytest.mark.hook


def test_the_table_needs_cap_sys_admin(conn, table, entry, backing_file):
    assert errno_as_nobody(fcntl.ioctl, conn.fd, IOC_BACKING_TABLE_NEW) == errno.EPERM
    for holder in table.fd, conn.fd:
        assert errno_as_nobody(backing_open, holder, backing_file) == errno.EPERM
        assert errno_as_nobody(backing_close, holder, entry) == errno.EPERM


def test_ids_are_positive_and_not_reused_at_once(table, entry, backing_file):
    assert not os.get_inheritable(table.fd)
    table.remove(entry)
    assert table.add(backing_file) > entry > 0
    assert errno_of(table.remove, entry) == errno.ENOENT
    assert errno_of(table.remove, 0) == errno_of(table.remove, -1) == errno.EINVAL


def test_ids_are_listed_in_order(table, entry, backing_file):
    gone, last = table.add(backing_file), table.add(backing_file)
    table.remove(gone)
    assert (table.next(0), table.next(entry), table.next(gone)) == (entry, last, last)
    for beyond in last, 2**31 - 1, 2**32 - 1:
        assert errno_of(table.next, beyond) == errno.ENOENT


def test_only_regular_files_of_plain_filesystems_are_accepted(connect, table, scratch):
    assert errno_of(table.add, scratch) == errno.EISDIR
    assert errno_of(table.add, os.devnull) == errno.EINVAL
    assert errno_of(table.add, f"/proc/self/fd/{table.fd}", os.O_PATH) == errno.EINVAL
    assert errno_of(table.add, __file__, os.O_PATH) == errno.EINVAL
    assert errno_of(table.add, "/proc/self/ns/mnt") == errno.EINVAL
    # This mount has no stack depth to give it away, and yet might join later.
    assert errno_of(table.add, connect(join=False, flags=Init.NONE).file) == errno.ELOOP

    top, bottom, overlay = (scratch / name for name in ("top", "bottom", "overlay"))
    for directory in top, bottom, overlay:
        directory.mkdir()
    (top / "file").touch()
    kernel.mount("overlay", overlay, "overlay", data=f"lowerdir={top}:{bottom}")
    assert errno_of(table.add, overlay / "file") == errno.ELOOP


def test_a_connection_joins_once_and_only_a_table(connect, table, backing_file):
    conn = connect(join=False)
    assert errno_of(conn.join, -1) == errno.EBADF
    assert errno_of(conn.join, conn.fd) == errno.EINVAL
    private = backing_open(conn.fd, backing_file)
    assert errno_of(conn.join, table.fd) == errno.EBUSY
    backing_close(conn.fd, private)

    conn.join(table.fd)
    other = Table()
    assert errno_of(conn.join, table.fd) == errno_of(conn.join, other.fd) == errno.EBUSY
    other.close()


def test_two_connections_share_entries_and_outlive_the_descriptor(
    connect, programs, table, backing_file, stored
):
    first, second = connect(), connect(flags=Init.NONE)
    entry = backing_open(first.fd, backing_file)
    table.close()
    for conn, program in zip((first, second), programs, strict=True):
        program.attach(conn.fd)
        program.on(Op.READ, serve(entry))
        assert conn.file.read_bytes() == stored

    programs[0].close_link()
    first.close()
    assert second.file.read_bytes() == stored


@pytest.mark.parametrize("how", ["cached", "direct_io", "O_DIRECT"])
def test_reads_are_served_from_an_entry(conn, program, entry, stored, how):
    conn.control.direct_io = how == "direct_io"
    program.on(Op.READ, serve(entry))
    flags = os.O_DIRECT if how == "O_DIRECT" else os.O_RDONLY
    with opened(conn.file, flags) as fd:
        for offset, size in (0, 2 * len(stored)), (4095, 2), (7, 140_000), (len(stored), 1):
            assert os.pread(fd, size, offset) == stored[offset : offset + size]
    assert conn.upcalls(Op.READ) == 0


def test_a_page_fault_is_served_from_an_entry_on_disk(conn, program, table, scratch, stored):
    (scratch / "on-disk").write_bytes(stored)
    with opened(scratch / "on-disk") as fd:
        os.fsync(fd)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    program.on(Op.READ, serve(table.add(scratch / "on-disk")))
    with opened(conn.file) as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapped:
        assert mapped[:] == stored
    assert conn.upcalls(Op.READ) == 0


def test_an_entry_that_has_a_writer_is_not_waited_for(
    conn, program, table, scratch, stored, served
):
    (scratch / "on-disk").write_bytes(stored)
    conn.control.direct_io = True
    program.on(Op.READ, backing(table.add(scratch / "on-disk"), 0, 10))
    with opened(scratch / "on-disk", os.O_RDWR) as writer, opened(conn.file) as fd:
        assert os.pread(fd, 10, 0) == stored[:10]
        os.fsync(writer)
        # The read starts readahead, which on a fast disk may be done before it looks.
        outcomes = set()
        for _ in range(50):
            os.posix_fadvise(writer, 0, 0, os.POSIX_FADV_DONTNEED)
            outcomes.add(os.pread(fd, 10, 0))
    assert served[:10] in outcomes <= {stored[:10], served[:10]}


def test_an_entry_opened_for_direct_io_is_read_at_any_offset(conn, program, table, scratch, stored):
    (scratch / "on-disk").write_bytes(stored)
    conn.control.direct_io = True
    program.on(Op.READ, serve(table.add(scratch / "on-disk", os.O_DIRECT)))
    with opened(conn.file) as fd:
        assert os.pread(fd, 1000, 3) == stored[3:1003]


def test_a_range_of_an_entry_ends_the_reply(conn, program, entry, stored):
    conn.control.direct_io = True
    steps = program.write(b"<"), backing(entry, 9, 5000), program.write(b">"), backing(entry, 0, 3)
    script = program.on(Op.READ, *steps)
    with opened(conn.file) as fd:
        assert os.read(fd, 8000) == b"<" + stored[9:5009]
    assert script.results == [0, 0, -errno.EBUSY, -errno.EBUSY]


@pytest.mark.parametrize("direct_io", [False, True])
@pytest.mark.parametrize("fault", ["short", "past the end", "write-only"])
def test_a_range_that_cannot_be_read_whole_goes_to_the_server(
    conn, program, table, entry, backing_file, served, fault, direct_io
):
    conn.control.direct_io = direct_io
    step = {
        "short": backing(entry, len(served) - 99, 100),
        "past the end": backing(entry, 2**62, 100),
        "write-only": backing(table.add(backing_file, os.O_WRONLY), 0, 100),
    }[fault]
    script = program.on(Op.READ, step)
    with opened(conn.file) as fd:
        assert os.read(fd, 200) == served[:200]
    conn.wait_until_idle()
    assert script.results == [0]
    assert script.runs == conn.upcalls(Op.READ) > 0


def test_a_range_is_read_only_for_a_reply(conn, program, entry, served):
    conn.control.direct_io = True
    buffer = bytearray(b"\xee" * 100)
    with opened(conn.file) as fd:
        program.on(Op.READ, backing(entry, 0, 100), verdict=-errno.EXDEV)
        assert errno_of(os.readv, fd, [buffer]) == errno.EXDEV
        program.on(Op.READ, backing(entry, 0, 100), verdict=PASS)
        assert os.preadv(fd, [buffer], len(served) - 10) == 10
    assert buffer == served[-10:] + b"\xee" * 90


def test_a_range_keeps_an_entry_that_is_closed_before_it_is_read(
    conn, program, table, entry, stored
):
    conn.control.direct_io = True
    program.on(Op.READ, serve(entry), hold())
    buffer = bytearray(b"\xee" * 100)
    with opened(conn.file) as fd:
        with program.holding(lambda: os.readv(fd, [buffer])) as reader:
            table.remove(entry)
        assert (reader.result(), buffer) == (100, stored[:100])


def test_a_bad_range_leaves_the_reply_as_it_was(conn, program, table, entry, backing_file):
    conn.control.direct_io = True
    closed = table.add(backing_file)
    table.remove(closed)
    cases = [
        (backing(0, 0, 1), -errno.ENOENT),
        (backing(closed, 0, 1), -errno.ENOENT),
        (backing(2**31, 0, 1), -errno.ENOENT),
        (backing(2**32 - 1, 0, 1), -errno.ENOENT),
        (backing(entry, 0, 100), -errno.E2BIG),
        (backing(entry, 0, 2**32 - 1), -errno.E2BIG),
        (backing(entry, 2**63 - 1, 1), -errno.EINVAL),
        (backing(entry, 2**64 - 1, 1), -errno.EINVAL),
    ]
    with opened(conn.file) as fd:
        for step, result in cases:
            script = program.on(Op.READ, program.write(b"<"), step, program.write(b">"))
            assert os.read(fd, 100) == b"<>"
            assert script.results == [0, result, 0]


def test_a_connection_that_has_not_joined_has_no_entries(connect, programs, backing_file, served):
    conn, program = connect(join=False), programs[0]
    private = backing_open(conn.fd, backing_file)
    program.attach(conn.fd)
    reads = program.on(Op.READ, serve(private), on_failure=PASS)
    assert conn.file.read_bytes() == served
    assert reads.results == [-errno.ENXIO]


@pytest.mark.parametrize("opener", ["server", "program"])
def test_passthrough_reads_and_maps_the_entry(conn, program, entry, backing_file, stored, opener):
    if opener == "server":
        conn.control.open_flags, conn.control.backing_id = Open.PASSTHROUGH, entry
    else:
        program.on(Op.OPEN, program.write(struct.pack("QIi", 0, Open.PASSTHROUGH, entry)))
    reads = program.on(Op.READ, verdict=PASS)
    with opened(conn.file) as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapped:
        assert os.read(fd, 2 * len(stored)) == mapped[:] == stored
        with opened(backing_file, os.O_WRONLY) as direct:
            os.write(direct, b"same pages")
        assert mapped[:10] == b"same pages"
    assert (conn.upcalls(Op.OPEN), reads.runs) == (opener == "server", 0)


def test_only_a_writable_entry_backs_an_open_for_writing(conn, table, entry, backing_file):
    conn.control.open_flags, conn.control.backing_id = Open.PASSTHROUGH, entry
    assert errno_of(os.open, conn.file, os.O_RDWR) == errno.EIO

    conn.control.backing_id = table.add(backing_file, os.O_RDWR)
    with opened(conn.file, os.O_RDWR) as fd:
        os.write(fd, b"written")
    assert backing_file.read_bytes()[:7] == b"written"
