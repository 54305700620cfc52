# SPDX-License-Identifier: Apache-2.0
"""What a program needs to answer a change, and to leave it for the server to apply."""

import contextlib
import errno
import mmap
import os
import signal
import stat
import struct
import time

import pytest
from connection import (
    AT_ONCE,
    DIR_NODE,
    FILE_NODE,
    SHORT_TIMEOUT,
    Child,
    Init,
    Op,
    errno_of,
    opened,
    short_timeout,
)
from program import BPF_LINK_DETACH, PASS, REPLY, arg_read, bpf, caller, now

from harness import kernel
from harness.programs import wait_until
from mount.idmapped import idmapped, user_namespace

pytestmark = pytest.mark.hook

PAGE = mmap.PAGESIZE
HUGE_PAGE = 2 << 20
NEW_NODE = 100
NO_ID = 2**32 - 1
RENAME_NOREPLACE = 1


def entry_out(node, kind):
    """struct fuse_entry_out, up to and including the number of links."""
    return struct.pack("=Q8xQQ8xQ52xII", node, 3600, 3600, node, kind | 0o755, 1)


def ids(value):
    return divmod(value, 2**32)


def create(path):
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY))


def rename_noreplace(old, new):
    here = kernel.AT_FDCWD
    kernel.checked(kernel.libc.renameat2(here, bytes(old), here, bytes(new), RENAME_NOREPLACE))


# A call in the root, and the arguments of its request: each is a name, or the size of a structure.
CHANGES = {
    Op.CREATE: (lambda root: create(root / "new"), [16, b"new\0"]),
    Op.MKDIR: (lambda root: os.mkdir(root / "new"), [8, b"new\0"]),
    Op.SYMLINK: (lambda root: os.symlink("target", root / "new"), [b"new\0", b"target\0"]),
    Op.LINK: (lambda root: os.link(root / "file", root / "new"), [8, b"new\0"]),
    Op.UNLINK: (lambda root: os.unlink(root / "file"), [b"file\0"]),
    Op.RMDIR: (lambda root: os.rmdir(root / "dir"), [b"dir\0"]),
    Op.RENAME: (lambda root: os.rename(root / "file", root / "new"), [8, b"file\0", b"new\0"]),
    Op.RENAME2: (
        lambda root: rename_noreplace(root / "file", root / "new"),
        [16, b"file\0", b"new\0"],
    ),
    Op.SETATTR: (lambda root: os.chmod(root / "file", 0o600), [88]),
    Op.WRITE: (lambda root: (root / "file").write_bytes(b"data"), [40, b"data"]),
    Op.FLUSH: (lambda root: (root / "file").open().close(), [24]),
    Op.RELEASE: (lambda root: (root / "file").open().close(), [24]),
}


@pytest.mark.parametrize("op", CHANGES, ids=lambda op: op.name)
def test_a_change_has_the_same_arguments_on_every_kernel(conn, program, op):
    change, arguments = CHANGES[op]
    sizes = [each if isinstance(each, int) else len(each) for each in arguments]
    for index, expected in enumerate(arguments):
        script = program.on(op, arg_read(index, 0, 100), verdict=-errno.EXDEV)
        status = Child(change, conn.root).status()
        assert status == (0 if op == Op.RELEASE else errno.EXDEV)
        assert (script.in_size[: script.in_numargs], script.results) == (sizes, [sizes[index]])
        if isinstance(expected, bytes):
            assert bytes(program.memory.sink[: len(expected)]) == expected
    conn.catch_up()
    assert conn.upcalls(op) == 0


def test_a_program_creates_a_file_and_gives_its_handle(conn, program):
    entry = program.write(entry_out(NEW_NODE, stat.S_IFREG))
    program.on(Op.CREATE, entry, program.write(struct.pack("Q", 4321), arg=1))
    release = program.on(Op.RELEASE, arg_read(0, 0, 8))
    create(conn.root / "new")
    assert (release.nodeid, bytes(program.memory.sink[:8])) == (NEW_NODE, struct.pack("Q", 4321))
    assert (conn.root / "new").stat().st_ino == NEW_NODE
    assert conn.upcalls(Op.CREATE) == conn.upcalls(Op.RELEASE) == 0


@pytest.mark.parametrize("direct", [False, True], ids=["cached", "direct from a huge page"])
def test_a_program_reads_the_data_of_a_write_across_pages(conn, program, stored, direct):
    conn.control.direct_io = direct
    data, skipped = stored[: 3 * PAGE], PAGE + 7
    taken = program.write(struct.pack("I", len(data)))
    script = program.on(Op.WRITE, arg_read(1, skipped, len(data)), taken)
    with mmap.mmap(-1, 2 * HUGE_PAGE, mmap.MAP_PRIVATE) as memory:
        # A kernel without huge pages refuses this, and the test then uses small ones.
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        start = HUGE_PAGE + 5 * PAGE + 100
        with opened(conn.file, os.O_WRONLY) as fd, memoryview(memory) as view:
            view[start : start + len(data)] = data
            assert os.write(fd, view[start : start + len(data)]) == len(data)
    assert (script.runs, script.results[0]) == (1, len(data) - skipped)
    assert bytes(program.memory.sink[: len(data) - skipped]) == data[skipped:]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (Init.NONE, {Op.MKDIR: (1007, 1007), Op.SETATTR: (1007, 1007), Op.FLUSH: (1007, 1007)}),
        (
            Init.ALLOW_IDMAP,
            {Op.MKDIR: (1007, 1007), Op.SETATTR: (NO_ID, NO_ID), Op.FLUSH: (NO_ID, NO_ID)},
        ),
    ],
    ids=["plain", "idmaps allowed"],
)
def test_the_caller_is_that_of_the_header(connect, programs, flags, expected):
    def change():
        os.mkdir(conn.dir / "new")
        os.utime(conn.file)
        conn.file.open().close()

    conn = connect(flags=flags | Init.POSIX_ACL)
    programs[0].attach(conn.fd)
    expected = expected | {Op.RELEASE: (0, 0)}
    scripts = {op: programs[0].on(op, caller(), verdict=PASS) for op in expected}
    assert Child(change, uid=1007).status() == 0
    conn.wait_for(Op.RELEASE)
    assert {op: ids(script.value) for op, script in scripts.items()} == expected
    assert {op: ids(conn.control.callers[op]) for op in expected} == expected


def test_the_creator_of_an_inode_is_seen_through_the_idmap(connect, programs, scratch):
    conn = connect(flags=Init.ALLOW_IDMAP | Init.POSIX_ACL)
    programs[0].attach(conn.fd)
    script = programs[0].on(Op.MKDIR, caller(), verdict=PASS)
    with (
        user_namespace("0 1000 100", "0 990 100") as namespace,
        idmapped(conn.root, namespace, scratch) as point,
    ):
        assert Child(os.mkdir, point / "dir/new", uid=1007).status() == 0
    assert ids(script.value) == ids(conn.control.callers[Op.MKDIR]) == (7, 17)


def test_the_time_falls_between_the_stamps_of_a_local_filesystem(conn, program, scratch):
    def stamp():
        """Reading a time makes the next one fine-grained, where the kernel has such."""
        local.touch()
        return local.stat().st_ctime_ns

    local = scratch / "local"
    script = program.on(Op.SETATTR, now(), verdict=-errno.EXDEV)
    with opened(conn.file) as fd:
        for _ in range(200):
            before = max(stamp(), stamp())
            assert errno_of(os.utime, fd) == errno.EXDEV
            assert before <= script.value <= stamp()


@pytest.mark.parametrize("verdict", [REPLY, PASS, -errno.EIO, 2])
@pytest.mark.parametrize(
    ("name", "node", "remove"), [("file", FILE_NODE, os.unlink), ("dir", DIR_NODE, os.rmdir)]
)
def test_only_a_reply_keeps_a_forget_from_the_server(conn, program, name, node, remove, verdict):
    script = program.on(Op.FORGET, arg_read(0, 0, 8), verdict=verdict)
    with opened(conn.root / name, os.O_PATH):
        remove(conn.root / name)
        lookups = conn.control.lookups
        assert (script.runs, lookups) == (0, 2)
    assert (script.runs, script.nodeid, script.out_numargs) == (1, node, 0)
    assert script.in_size[: script.in_numargs] == [8]
    assert bytes(program.memory.sink[:8]) == struct.pack("Q", lookups)

    # FORGETs keep their order, so one that follows shows that this one has had its turn.
    (conn.root / "link").lstat()
    kernel.drop_caches(conn.root)
    left = lookups if verdict == REPLY else 0
    wait_until(lambda: conn.control.lookups == left, "the server to get the FORGETs")


def test_the_forget_of_an_inode_with_links_is_not_offered(conn, program):
    script = program.on(Op.FORGET)
    conn.file.stat()
    kernel.drop_caches(conn.root)
    wait_until(lambda: conn.control.lookups == 0, "the server to get the FORGET")
    assert script.runs == 0


@pytest.mark.parametrize("verdict", [REPLY, PASS, -errno.EIO])
def test_an_unmount_asks_once_unless_told_to_ask_again(conn, program, verdict):
    script = program.on(Op.DESTROY, verdict=verdict)
    kernel.umount(conn.root)
    assert (script.runs, script.in_numargs, script.out_numargs) == (1, 0, 0)
    assert conn.server.wait(AT_ONCE) == 0


def test_only_the_last_unmount_asks(conn, program, scratch):
    script = program.on(Op.DESTROY)
    (scratch / "bound").mkdir()
    kernel.mount(conn.root, scratch / "bound", flags=kernel.MS_BIND)
    kernel.umount(conn.root)
    assert script.runs == 0
    kernel.umount(scratch / "bound")
    assert script.runs == 1


@pytest.mark.usefixtures("syncfs_timeout")
@pytest.mark.parametrize("end", ["verdict", "signal", "abort", "detachment"])
def test_an_unmount_waits_with_the_server_connected(conn, program, end):
    script = program.on(Op.DESTROY, verdict=-errno.EAGAIN)
    child = Child(kernel.umount, conn.root)
    wait_until(lambda: script.runs > 10, "the program to be asked again")
    assert not child.has_exited()
    assert conn.server.poll() is None

    if end == "verdict":
        script.verdict = PASS
    elif end == "signal":
        child.send(signal.SIGKILL)
    elif end == "abort":
        conn.abort()
    else:
        # The child has a copy of the link's descriptor.
        bpf(BPF_LINK_DETACH, program.link)
    assert child.status() == (-signal.SIGKILL if end == "signal" else 0)
    assert conn.server.wait(AT_ONCE) == 0


def test_an_unmount_gives_up_at_the_deadline(conn, program, syncfs_timeout):
    script = program.on(Op.DESTROY, verdict=-errno.EAGAIN)
    start = time.monotonic()
    with short_timeout(syncfs_timeout):
        child = Child(kernel.umount, conn.root)
        wait_until(lambda: script.runs, "the program to be asked")
    assert child.status() == 0
    assert SHORT_TIMEOUT - 0.1 < time.monotonic() - start < AT_ONCE
    assert script.runs <= SHORT_TIMEOUT * 1000
