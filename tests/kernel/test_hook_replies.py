# SPDX-License-Identifier: Apache-2.0
"""What a program sees of a request, and what the caller gets from its reply."""

import ctypes
import errno
import fcntl
import mmap
import os
import stat
import struct

import pytest
from connection import FILE_NODE, Op, errno_of, opened, page_read_errno
from program import PASS, REPLY, arg_read, backing, serve, split

from harness import kernel
from harness.programs import run, wait_until

pytestmark = pytest.mark.hook

PAGE = mmap.PAGESIZE
ATTR_OUT_SIZE = 104
ENTRY_OUT_SIZE = 128
U32_MAX = 2**32 - 1


def attr_out(size, uid=0):
    """struct fuse_attr_out of the file, up to and including its uid."""
    return struct.pack("=16xQQ44xIII", FILE_NODE, size, stat.S_IFREG | 0o644, 1, uid)


def read_into_marked_buffer(path, size):
    """Read to an odd address in marked memory. Returns the count and the memory from there on."""
    with mmap.mmap(-1, size + 2 * PAGE) as memory, opened(path) as fd:
        memory.write(b"\xee" * len(memory))
        with memoryview(memory)[100 : 100 + size] as window:
            count = os.readv(fd, [window])
        assert memory[:100] == b"\xee" * 100
        return count, memory[100:]


def test_a_passed_request_reaches_the_server(conn, program, served):
    script = program.on(Op.READ, verdict=PASS)
    assert conn.file.read_bytes() == served
    assert script.runs == conn.upcalls(Op.READ) > 0


def test_an_answered_request_does_not_reach_the_server(conn, program):
    before = conn.upcalls(Op.GETATTR)
    program.on(Op.GETATTR, program.write(attr_out(size=77)))
    assert conn.file.stat().st_size == 77
    assert conn.upcalls(Op.GETATTR) == before


def test_the_context_describes_the_request(conn, program):
    script = program.on(Op.LOOKUP, verdict=PASS)
    assert not (conn.root / "missing").exists()
    assert (script.nodeid, script.cookie) == (1, program.cookie)
    assert (script.in_numargs, list(script.in_size)) == (1, [len(b"missing\0"), 0, 0])
    assert (script.out_numargs, list(script.out_size)) == (1, [ENTRY_OUT_SIZE, 0])


def test_a_return_value_is_an_errno_only_in_the_range_that_a_server_has(conn, program):
    valid = {-errno.EXDEV: errno.EXDEV, -511: 511}
    invalid = dict.fromkeys((-512, -516, -4096, -(2**31), 2, 2**31 - 1), errno.EIO)
    for verdict, expected in (valid | invalid).items():
        program.on(Op.LOOKUP, verdict=verdict)
        assert errno_of(conn.file.stat) == expected
    assert conn.upcalls(Op.LOOKUP) == 0


def test_arg_read_keeps_within_the_argument_and_zeroes_the_rest(conn, program):
    cases = [
        (arg_read(0, 0, 16), 5, b"file".ljust(16, b"\0")),
        (arg_read(0, 1, 2), 2, b"il"),
        (arg_read(0, 0, 0), 0, b""),
        (arg_read(0, 5, 4), 0, bytes(4)),
        (arg_read(0, 6, 4), -errno.EINVAL, bytes(4)),
        (arg_read(0, U32_MAX, 4), -errno.EINVAL, bytes(4)),
        (arg_read(1, 0, 4), -errno.EINVAL, bytes(4)),
        (arg_read(3, 0, 4), -errno.EINVAL, bytes(4)),
        (arg_read(U32_MAX, 0, 4), -errno.EINVAL, bytes(4)),
    ]
    for step, result, copied in cases:
        ctypes.memset(program.memory.sink, 0xEE, 32)
        script = program.on(Op.LOOKUP, step, verdict=PASS)
        conn.file.stat()
        assert script.results == [result]
        assert bytes(program.memory.sink)[:32] == copied.ljust(32, b"\xee")


def test_arg_read_follows_an_argument_across_pages(conn, program, stored):
    conn.control.direct_io = True
    script = program.on(Op.WRITE, arg_read(1, 5000, 12000), verdict=PASS)
    with opened(conn.file, os.O_WRONLY) as fd:
        os.write(fd, stored[:15000])
    assert script.results == [10000]
    assert bytes(program.memory.sink)[:12000] == stored[5000:15000] + bytes(2000)


def test_reply_write_refuses_what_does_not_fit_and_appends_nothing(conn, program):
    reply = attr_out(size=77).ljust(ATTR_OUT_SIZE, b"\0")
    script = program.on(
        Op.GETATTR,
        program.write(b"\xff" * (ATTR_OUT_SIZE + 1)),
        program.write(b"\xff", arg=1),
        program.write(b"\xff", arg=2),
        program.write(b"\xff", arg=U32_MAX),
        program.write(reply[:20]),
        program.write(reply[20:]),
        program.write(b""),
        program.write(b"\xff"),
    )
    assert conn.file.stat().st_size == 77
    assert script.results == [-errno.E2BIG, *[-errno.EINVAL] * 3, 0, 0, 0, -errno.E2BIG]


def test_a_reply_without_arguments_takes_no_data(conn, program, entry):
    script = program.on(Op.FLUSH, program.write(b"x"), backing(entry, 0, 1))
    os.close(os.open(conn.file, os.O_RDONLY))
    assert script.results == [-errno.EINVAL] * 2


def test_a_short_fixed_reply_is_filled_with_zeroes(conn, program):
    # Unlike most replies, that of GETXATTR's size query is in memory that nothing else clears.
    def size_of_value():
        return kernel.libc.getxattr(bytes(conn.file), b"user.a", None, 0)

    program.on(Op.GETXATTR, program.write(struct.pack("I", 0x1234)))
    assert size_of_value() == 0x1234
    program.on(Op.GETXATTR, program.write(b"\x07"))
    assert size_of_value() == 7


def test_a_variable_reply_has_the_length_that_was_written(conn, program):
    program.on(Op.GETXATTR, program.write(b"one"), program.write(b"two"))
    assert os.getxattr(conn.file, "user.a") == b"onetwo"
    program.on(Op.READLINK, program.write(b"some/"), program.write(b"target"))
    assert os.readlink(conn.root / "link") == "some/target"


def test_a_reply_can_go_to_folios(conn, program):
    dirent = struct.pack("QQII8s", 9, 1, 5, stat.S_IFREG >> 12, b"named")
    program.on(Op.READDIR, program.write(dirent))
    entries = ctypes.create_string_buffer(PAGE)
    with opened(conn.root) as fd:
        kernel.checked(kernel.libc.getdents64(fd, entries, PAGE))
    assert struct.unpack_from("=Q11x6s", entries) == (9, b"named\0")


def test_the_rest_of_a_cached_page_is_zeroed(conn, program):
    program.on(Op.READ, program.write(b"short"))
    with opened(conn.file) as fd, mmap.mmap(fd, PAGE, prot=mmap.PROT_READ) as mapped:
        # Pages that were just freed are the next to be allocated.
        with mmap.mmap(-1, 256 * PAGE) as dirt:
            dirt.write(b"\xee" * len(dirt))
        assert mapped[:] == b"short".ljust(PAGE, b"\0")


def test_a_short_direct_read_leaves_the_rest_of_the_buffer_alone(conn, program, entry, stored):
    conn.control.direct_io = True
    program.on(Op.READ, program.write(stored[:5000]), backing(entry, len(stored) - 10, 10))
    count, memory = read_into_marked_buffer(conn.file, 5 * PAGE)
    assert count == 5010
    assert memory == (stored[:5000] + stored[-10:]).ljust(len(memory), b"\xee")


@pytest.mark.parametrize("source", ["write", "backing"])
@pytest.mark.parametrize("present", [3, 1, 0])
def test_a_direct_read_is_made_again_only_if_the_program_meets_an_absent_page(
    conn, program, entry, stored, source, present
):
    conn.control.direct_io = True
    size = 3 * PAGE - 10
    step = program.write(stored[:size]) if source == "write" else backing(entry, 0, size)
    script = program.on(Op.READ, step)
    with opened(conn.file) as fd, mmap.mmap(-1, 3 * PAGE, mmap.MAP_PRIVATE) as memory:
        memory.write(b"\xee" * present * PAGE)
        head = bytearray(b"\xee" * 7)
        assert os.readv(fd, [head, memory]) == size
        assert head + memory[: size - 7] == stored[:size]
    runs = 2 if source == "write" and present < 3 else 1
    assert (script.runs, conn.upcalls(Op.READ)) == (runs, 0)


def test_a_direct_read_that_is_passed_is_offered_once(conn, program, served):
    conn.control.direct_io = True
    script = program.on(Op.READ, verdict=PASS)
    with opened(conn.file) as fd:
        assert os.read(fd, 10) == served[:10]
    assert (script.runs, conn.upcalls(Op.READ)) == (1, 1)


@pytest.mark.parametrize("verdict", [REPLY, PASS])
def test_a_split_read_goes_on_with_the_rest(conn, program, entry, stored, served, verdict):
    conn.control.direct_io = True
    steps = [split(100), serve(entry)] if verdict == REPLY else [split(100)]
    script = program.on(Op.READ, *steps, verdict=verdict)
    with opened(conn.file) as fd:
        buffer = bytearray(250)
        assert os.preadv(fd, [buffer], 5) == 250
    assert buffer == (stored if verdict == REPLY else served)[5:255]
    assert (script.runs, conn.upcalls(Op.READ)) == (3, 3 * (verdict == PASS))


def test_a_bad_split_changes_nothing(conn, program, entry, stored):
    script = program.on(Op.READ, split(10), program.write(b"cached"))
    with opened(conn.file) as fd:
        assert os.read(fd, 6) == b"cached"
    assert script.results == [-errno.EOPNOTSUPP, 0]

    conn.control.direct_io = True
    script = program.on(Op.READ, split(0), split(21), program.write(b"direct"), split(5))
    with opened(conn.file) as fd:
        assert os.read(fd, 20) == b"direct"
    assert script.results == [-errno.EINVAL, -errno.EINVAL, 0, -errno.EINVAL]

    script = program.on(Op.READ, program.write(b"<"), backing(entry, 0, 10), split(10))
    with opened(conn.file) as fd:
        assert os.read(fd, 20) == b"<" + stored[:10]
    assert script.results == [0, 0, -errno.EINVAL]


def test_a_direct_read_into_memory_that_cannot_be_written_fails(conn, program, entry):
    conn.control.direct_io = True
    program.on(Op.READ, serve(entry))
    with opened(conn.file) as fd:
        assert kernel.libc.read(fd, ctypes.c_void_p(PAGE), 10) == -1
    assert ctypes.get_errno() == errno.EFAULT


def test_a_reply_that_is_abandoned_leaves_none_of_its_data(conn, program, served):
    conn.control.direct_io = True
    with opened(conn.file) as fd:
        script = program.on(Op.READ, program.write(b"\xab" * 5000), verdict=PASS)
        buffer = bytearray(b"\xee" * 6000)
        assert os.preadv(fd, [buffer], len(served) - 10) == 10
    assert script.results == [0]
    assert buffer == served[-10:] + bytes(4990) + b"\xee" * 1000


@pytest.mark.parametrize("source", ["write", "backing"])
def test_a_reply_can_go_to_a_kernel_buffer(conn, program, table, backing_file, source):
    # execve() reads the first line with kernel_read().
    line = b"#!/bin/echo answered\n"
    backing_file.write_bytes(line)
    conn.control.direct_io = True
    step = program.write(line) if source == "write" else serve(table.add(backing_file), len(line))
    program.on(Op.READ, step)
    assert run(conn.file).stdout == f"answered {conn.file}\n"


def test_a_direct_read_can_go_to_a_mapping_of_the_same_file(conn, program, entry, stored):
    conn.control.direct_io = True
    program.on(Op.READ, serve(entry))
    with opened(conn.file) as fd, mmap.mmap(fd, 2 * PAGE, access=mmap.ACCESS_COPY) as mapped:
        with memoryview(mapped)[:PAGE] as window:
            assert os.preadv(fd, [window], 7) == PAGE
        assert mapped[:] == stored[7 : PAGE + 7] + stored[PAGE : 2 * PAGE]
    assert conn.upcalls(Op.READ) == 0


def test_a_failed_readahead_fails_the_read(conn, program):
    script = program.on(Op.READ, verdict=-errno.EXDEV)
    assert errno_of(conn.file.read_bytes) == page_read_errno(errno.EXDEV)
    assert script.runs > 1
    assert conn.upcalls(Op.READ) == 0


def test_a_release_is_answered_before_close_returns(conn, program):
    script = program.on(Op.RELEASE)
    os.close(os.open(conn.file, os.O_RDONLY))
    assert script.runs == 1
    conn.root.stat()
    assert conn.upcalls(Op.RELEASE) == 0


def test_writeback_and_the_release_of_its_file_go_to_the_server(conn, program):
    scripts = [program.on(op, verdict=-errno.EIO) for op in (Op.WRITE, Op.SETATTR, Op.RELEASE)]
    with opened(conn.file, os.O_RDWR) as fd, mmap.mmap(fd, PAGE) as mapped:
        mapped[:5] = b"dirty"
        mapped.flush()
    wait_until(lambda: conn.upcalls(Op.RELEASE) == 1, "the release")
    assert [script.runs for script in scripts] == [0, 0, 0]
    assert conn.file.read_bytes()[:5] == b"dirty"


@pytest.mark.parametrize(
    ("command", "seen"), [(0x7A01, 1), (0x80087A01, 1), (0x40087A01, 0), (0xC0087A01, 0)]
)
def test_only_an_ioctl_with_input_must_go_to_the_server(conn, program, command, seen):
    script = program.on(Op.IOCTL, verdict=-errno.ENOTTY)
    with opened(conn.file) as fd:
        assert errno_of(fcntl.ioctl, fd, command, bytes(8)) == errno.ENOTTY
    assert (script.runs, conn.upcalls(Op.IOCTL)) == (seen, 1 - seen)
