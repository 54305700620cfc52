# SPDX-License-Identifier: Apache-2.0
"""The shared table of backing files, and the kfuncs that use it."""

import errno
import fcntl
import mmap
import os

import pytest
from connection import (
    IOC_BACKING_TABLE_NEW,
    Op,
    Table,
    backing_close,
    backing_open,
    errno_of,
    opened,
)
from program import PASS, backing, hold, passthrough, serve

from harness import kernel

pytestmark = pytest.mark.hook

NOBODY = 65534
OPEN_OUT = bytes(16)


def errno_as_nobody(call, *arguments):
    if (child := os.fork()) == 0:
        status = 0
        try:
            os.setuid(NOBODY)
            status = errno_of(call, *arguments) or 0
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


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
    assert errno_of(table.add, connect(join=False, passthrough=False).file) == errno.ELOOP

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
    first, second = connect(), connect(passthrough=False)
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


def test_an_entry_that_has_a_writer_is_not_waited_for(conn, program, table, scratch, stored):
    (scratch / "on-disk").write_bytes(stored)
    conn.control.direct_io = True
    script = program.on(Op.READ, backing(table.add(scratch / "on-disk"), 0, 10))
    with opened(scratch / "on-disk", os.O_RDWR) as writer, opened(conn.file) as fd:
        assert os.pread(fd, 10, 0) == stored[:10]
        os.fsync(writer)
        os.posix_fadvise(writer, 0, 0, os.POSIX_FADV_DONTNEED)
        # The read starts readahead, which on a fast disk may be done before it looks.
        outcomes = set()
        for _ in range(50):
            os.posix_fadvise(writer, 0, 0, os.POSIX_FADV_DONTNEED)
            os.pread(fd, 10, 0)
            outcomes.update(script.results)
    assert -errno.EAGAIN in outcomes <= {10, -errno.EAGAIN}


def test_an_entry_opened_for_direct_io_is_read_at_any_offset(conn, program, table, scratch, stored):
    (scratch / "on-disk").write_bytes(stored)
    conn.control.direct_io = True
    program.on(Op.READ, serve(table.add(scratch / "on-disk", os.O_DIRECT)))
    with opened(conn.file) as fd:
        assert os.pread(fd, 1000, 3) == stored[3:1003]


def test_writes_and_entries_append_in_turn(conn, program, entry, stored):
    conn.control.direct_io = True
    steps = program.write(b"<"), backing(entry, 9, 5000), program.write(b">"), backing(entry, 0, 3)
    script = program.on(Op.READ, *steps)
    with opened(conn.file) as fd:
        assert os.read(fd, 8000) == b"<" + stored[9:5009] + b">" + stored[:3]
    assert script.results == [0, 5000, 0, 3]


def test_a_bad_read_of_an_entry_appends_nothing(conn, program, table, entry, backing_file):
    conn.control.direct_io = True
    closed = table.add(backing_file)
    table.remove(closed)
    cases = [
        (backing(0, 0, 1), -errno.ENOENT),
        (backing(closed, 0, 1), -errno.ENOENT),
        (backing(2**31, 0, 1), -errno.ENOENT),
        (backing(2**32 - 1, 0, 1), -errno.ENOENT),
        (backing(table.add(backing_file, os.O_WRONLY), 0, 1), -errno.EBADF),
        (backing(entry, 0, 100), -errno.E2BIG),
        (backing(entry, 0, 2**32 - 1), -errno.E2BIG),
        (backing(entry, 2**63 - 1, 1), -errno.EINVAL),
        (backing(entry, 2**64 - 1, 1), -errno.EINVAL),
        (backing(entry, 2**62, 1), 0),
        (backing(entry, 0, 0), 0),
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
    opens = program.on(Op.OPEN, program.write(OPEN_OUT), passthrough(private))
    reads = program.on(Op.READ, serve(private), on_failure=PASS)
    assert conn.file.read_bytes() == served
    assert (opens.results, reads.results) == ([0, -errno.ENXIO], [-errno.ENXIO])


def test_passthrough_reads_and_maps_the_entry(conn, program, entry, backing_file, stored):
    program.on(Op.OPEN, program.write(OPEN_OUT), passthrough(entry))
    reads = program.on(Op.READ, verdict=PASS)
    with opened(conn.file) as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapped:
        assert os.read(fd, 2 * len(stored)) == mapped[:] == stored
        with opened(backing_file, os.O_WRONLY) as direct:
            os.write(direct, b"same pages")
        assert mapped[:10] == b"same pages"
    assert (conn.upcalls(Op.OPEN), reads.runs) == (0, 0)


def test_the_server_and_the_program_can_both_open_one_inode(conn, program, entry, stored):
    conn.control.backing_id = entry
    with opened(conn.file) as by_server:
        program.on(Op.OPEN, program.write(OPEN_OUT), passthrough(entry))
        with opened(conn.file) as by_program:
            assert os.read(by_server, 100) == os.read(by_program, 100) == stored[:100]
    assert conn.upcalls(Op.OPEN) == 1


def test_passthrough_needs_a_complete_reply_to_open(conn, program, entry, stored):
    script = program.on(
        Op.OPEN,
        passthrough(entry),
        program.write(OPEN_OUT[:15]),
        passthrough(entry),
        program.write(OPEN_OUT[15:]),
        passthrough(entry + 1),
        passthrough(entry),
        passthrough(entry),
    )
    assert conn.file.read_bytes() == stored
    assert script.results == [-errno.EINVAL, 0, -errno.EINVAL, 0, -errno.ENOENT, 0, -errno.EBUSY]

    script = program.on(Op.OPENDIR, program.write(OPEN_OUT), passthrough(entry))
    os.close(os.open(conn.root, os.O_RDONLY))
    assert script.results == [0, -errno.EINVAL]


def test_passthrough_must_have_been_negotiated(connect, programs, entry, served):
    conn, program = connect(passthrough=False), programs[0]
    program.attach(conn.fd)
    script = program.on(Op.OPEN, program.write(OPEN_OUT), passthrough(entry))
    assert conn.file.read_bytes() == served
    assert script.results == [0, -errno.EOPNOTSUPP]


def test_an_abandoned_passthrough_has_no_effect(conn, program, entry, served):
    program.on(Op.OPEN, program.write(OPEN_OUT), passthrough(entry), verdict=PASS)
    assert conn.file.read_bytes() == served
    program.on(Op.OPEN, program.write(OPEN_OUT), passthrough(entry), verdict=-errno.EXDEV)
    assert errno_of(conn.file.read_bytes) == errno.EXDEV


def test_only_a_writable_entry_backs_an_open_for_writing(conn, program, table, entry, backing_file):
    conn.control.backing_id = entry
    script = program.on(Op.OPEN, program.write(OPEN_OUT), passthrough(entry), on_failure=PASS)
    assert errno_of(os.open, conn.file, os.O_RDWR) == errno.EIO
    assert (script.results, conn.upcalls(Op.OPEN)) == ([0, -errno.EACCES], 1)

    program.on(Op.OPEN, program.write(OPEN_OUT), passthrough(table.add(backing_file, os.O_RDWR)))
    with opened(conn.file, os.O_RDWR) as fd:
        os.write(fd, b"written")
    assert backing_file.read_bytes()[:7] == b"written"


def test_an_open_keeps_an_entry_that_is_closed_before_it_ends(conn, program, table, entry, stored):
    program.on(Op.OPEN, program.write(OPEN_OUT), passthrough(entry), hold())
    with program.holding(conn.file.read_bytes) as reader:
        table.remove(entry)
    assert reader.result() == stored
