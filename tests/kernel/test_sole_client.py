# SPDX-License-Identifier: Apache-2.0
"""FUSE_SOLE_CLIENT. Where a test runs without the flag too, that shows what the flag spares."""

import ctypes
import errno
import mmap
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from connection import (
    ACL_AGAINST_NOBODY,
    NO_ACL,
    Init,
    Op,
    Open,
    errno_as_nobody,
    errno_of,
    opened,
)

from harness import kernel

pytestmark = pytest.mark.hook

PAGE = mmap.PAGESIZE
with_and_without = pytest.mark.parametrize("sole", [True, False], ids=["sole", "shared"])


@pytest.fixture
def sole():
    return True


@pytest.fixture
def served():
    """The file starts empty."""
    return b""


@pytest.fixture
def conn(connect, sole):
    flags = Init.POSIX_ACL | Init.ATTR_HINTS | Init.NO_ATIME
    conn = connect(flags=flags | (Init.SOLE_CLIENT if sole else Init.NONE))
    assert conn.control.offered_flags & Init.SOLE_CLIENT
    conn.control.valid = 3600
    conn.control.open_flags = Open.KEEP_CACHE
    conn.root.stat()
    return conn


@pytest.fixture
def fd(conn):
    with opened(conn.file, os.O_RDWR) as fd:
        yield fd


def count(conn, op, call, *arguments):
    """How many such requests a call makes."""
    before = conn.upcalls(op)
    call(*arguments)
    return conn.upcalls(op) - before


def drop_pages(fd):
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)


def test_a_changed_directory_keeps_its_permissions_but_not_its_times(conn):
    def enter():
        assert errno_as_nobody(os.chdir, conn.dir) == 0

    enter()
    conn.control.mtime = 5
    before = conn.upcalls(Op.GETATTR), conn.upcalls(Op.GETXATTR)
    for change in os.mkdir, os.rmdir:
        change(conn.dir / "new")
        enter()
    assert (conn.upcalls(Op.GETATTR), conn.upcalls(Op.GETXATTR)) == before
    assert conn.dir.stat().st_mtime == 5


def test_attributes_that_cross_a_change_are_not_cached(conn):
    os.mkdir(conn.dir / "new")
    asked = conn.upcalls(Op.GETATTR)
    with ThreadPoolExecutor(1) as pool, conn.holding(Op.GETATTR):
        crossing = pool.submit(conn.dir.stat)
        conn.wait_for(Op.GETATTR, asked + 1)
        os.rmdir(conn.dir / "new")
    assert crossing.result().st_mtime == 0
    conn.control.mtime = 5
    assert conn.dir.stat().st_mtime == 5


@with_and_without
@pytest.mark.parametrize("name", ["link", "new"])
@pytest.mark.parametrize("call", ["mkdir", "rename"])
def test_a_cached_name_is_trusted_as_a_target(conn, sole, call, name):
    target = conn.root / name
    conn.file.stat()
    exists = os.path.lexists(target)
    before = conn.upcalls(Op.LOOKUP)
    if call == "mkdir":
        assert errno_of(os.mkdir, target) == (errno.EEXIST if exists else None)
    else:
        os.rename(conn.file, target)
    assert conn.upcalls(Op.LOOKUP) - before == (0 if sole else 1)


def test_an_expired_name_is_not_trusted(conn):
    conn.control.valid = 0
    assert not (conn.root / "new").exists()
    assert count(conn, Op.LOOKUP, os.mkdir, conn.root / "new") == 1


def test_a_name_is_looked_up_again_after_estale(conn):
    conn.file.stat()
    conn.control.errors[Op.OPEN] = errno.ESTALE
    assert count(conn, Op.LOOKUP, errno_of, os.open, conn.file, os.O_RDONLY) > 0


@with_and_without
def test_the_name_of_a_directory_outlasts_a_chmod(conn, sole):
    conn.dir.chmod(0o777)
    assert count(conn, Op.LOOKUP, conn.dir.stat) == (0 if sole else 1)


@with_and_without
@pytest.mark.parametrize(("name", "remove"), [("file", os.unlink), ("dir", os.rmdir)])
def test_a_removed_name_is_known_to_be_absent(conn, sole, name, remove):
    remove(conn.root / name)
    # The server would find it again.
    assert (conn.root / name).exists() != sole


def test_a_removed_name_can_be_used_again_even_as_a_mount_point(conn):
    conn.dir.rmdir()
    assert count(conn, Op.LOOKUP, conn.dir.mkdir) == 0
    kernel.mount("tmpfs", conn.dir, "tmpfs")
    kernel.umount(conn.dir)


def test_a_name_stays_if_the_server_refuses_to_remove_it(conn):
    conn.control.errors[Op.UNLINK] = errno.EROFS
    assert errno_of(conn.file.unlink) == errno.EROFS
    assert conn.file.exists()


@with_and_without
@pytest.mark.parametrize(("offset", "size"), [(0, 10), (0, 2 * PAGE + 10), (100, 10), (100, PAGE)])
def test_a_new_file_is_read_back_from_the_cache(conn, fd, stored, sole, offset, size):
    os.pwrite(fd, stored[:size], offset)
    assert os.pread(fd, 4 * PAGE, 0) == bytes(offset) + stored[:size]
    assert (conn.upcalls(Op.READ) == 0) == sole


def test_a_page_has_zeroes_past_the_end_of_the_file(conn, fd):
    os.write(fd, b"data")
    with mmap.mmap(fd, 0) as mapping:
        start = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        assert ctypes.string_at(start, PAGE) == b"data".ljust(PAGE, b"\0")
    assert conn.upcalls(Op.READ) == 0


@pytest.mark.parametrize(
    ("offset", "size", "reads"), [(0, 99, 1), (0, 100, 0), (0, 101, 0), (1, 200, 1), (100, 1, 1)]
)
def test_a_page_is_read_if_a_write_leaves_old_data_in_it(conn, fd, offset, size, reads):
    expected = bytearray(b"o" * 100)
    os.write(fd, expected)
    drop_pages(fd)
    os.pwrite(fd, b"n" * size, offset)
    expected[offset : offset + size] = b"n" * size
    assert (os.pread(fd, PAGE, 0), conn.upcalls(Op.READ)) == (expected, reads)


@pytest.mark.parametrize("old", [b"", b"old data"], ids=["new page", "cached page"])
@pytest.mark.parametrize("size", [100, PAGE + 100])
@pytest.mark.parametrize("taken", [0, 3])
def test_bytes_that_the_server_refuses_are_not_cached(conn, fd, old, size, taken):
    os.write(fd, old)
    if taken:
        conn.control.write_limit = taken
        assert os.pwrite(fd, b"n" * size, 0) == taken
    else:
        conn.control.errors[Op.WRITE] = errno.ENOSPC
        assert errno_of(os.pwrite, fd, b"n" * size, 0) == errno.ENOSPC
    conn.control.write_limit = conn.control.errors[Op.WRITE] = 0

    os.pwrite(fd, b"end", 2 * PAGE)
    assert os.pread(fd, 3 * PAGE, 0) == (b"n" * taken + old[taken:]).ljust(2 * PAGE, b"\0") + b"end"


@pytest.mark.parametrize("old", [b"", b"o" * 150], ids=["new page", "old data"])
def test_a_write_from_a_buffer_that_ends_early_caches_only_what_it_wrote(fd, old):
    os.write(fd, old)
    drop_pages(fd)
    with mmap.mmap(-1, 2 * PAGE) as memory:
        memory.write(b"n" * len(memory))
        edge = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + PAGE
        kernel.checked(kernel.libc.mprotect(ctypes.c_void_p(edge), PAGE, 0))
        written = max(kernel.libc.pwrite(fd, ctypes.c_void_p(edge - 100), 200, 0), 0)
    assert written <= 100
    assert os.pread(fd, PAGE, 0) == b"n" * written + old[written:]


def test_random_writes_match_a_plain_file(fd, scratch):
    chance = random.Random(3)
    with opened(scratch / "plain", os.O_CREAT | os.O_RDWR) as plain:
        for _ in range(300):
            end = os.fstat(plain).st_size
            near = chance.choice([end, end - end % PAGE, end - end % PAGE + PAGE, end // 2])
            offset = max(near + chance.choice([0, 0, -7, 7]), 0)
            data = chance.randbytes(chance.choice([1, 50, 700, PAGE + 1]))
            if chance.random() < 0.4:
                drop_pages(fd)
            assert os.pwrite(fd, data, offset) == os.pwrite(plain, data, offset)
            around = len(data) + 2 * PAGE, max(offset - PAGE, 0)
            assert os.pread(fd, *around) == os.pread(plain, *around)


@with_and_without
@pytest.mark.parametrize("still_hinted", [True, False])
def test_the_absence_of_an_acl_outlasts_a_setattr(conn, sole, still_hinted):
    conn.control.attr_flags = NO_ACL
    conn.file.stat()
    assert errno_as_nobody(os.open, conn.file, os.O_RDONLY) == 0
    conn.control.attr_flags = NO_ACL if still_hinted else 0
    os.utime(conn.file)
    asked = count(conn, Op.GETXATTR, errno_as_nobody, os.open, conn.file, os.O_RDONLY)
    assert asked == (0 if sole and still_hinted else 1)


def test_an_acl_that_is_set_counts_whatever_the_hint_says(conn):
    conn.control.attr_flags = NO_ACL
    assert errno_as_nobody(os.open, conn.file, os.O_RDONLY) == 0
    conn.control.acl[: len(ACL_AGAINST_NOBODY)] = ACL_AGAINST_NOBODY
    conn.control.acl_size = len(ACL_AGAINST_NOBODY)
    os.setxattr(conn.file, "system.posix_acl_access", ACL_AGAINST_NOBODY)
    os.utime(conn.file)
    assert errno_as_nobody(os.open, conn.file, os.O_RDONLY) == errno.EACCES
