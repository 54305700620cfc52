# SPDX-License-Identifier: Apache-2.0
"""A FUSE connection served by server.c, and the shared table of backing files."""

import contextlib
import ctypes
import enum
import errno
import fcntl
import mmap
import os
import signal
import struct
import subprocess
from collections.abc import Callable, Iterator
from ctypes import c_int32, c_uint8, c_uint32, c_uint64
from pathlib import Path

from harness import kernel
from harness.process import Process
from harness.programs import BUILD, wait_until
from rig import calls

PROGRAMS = BUILD / "tests/kernel"

IOC_BACKING_OPEN = 0x4010E501
IOC_BACKING_CLOSE = 0x4004E502
IOC_BACKING_TABLE_NEW = 0xE540
IOC_BACKING_TABLE_JOIN = 0x4004E541
IOC_BACKING_TABLE_NEXT = 0x4004E542
MNT_FORCE = 1
NOBODY = 65534
FILE_NODE = 2
DIR_NODE = 4
FILE_HANDLE = 77
# Several read batches and readahead windows, and not a whole number of pages.
FILE_SIZE = 300_001
NO_ACL = 1 << 14
SHORT_TIMEOUT = 2
# A call that is quicker than this has not waited for the usual syncfs_timeout.
AT_ONCE = 30

# The entries are those of the owner, a user, the group, the mask and the others.
ACL_AGAINST_NOBODY = struct.pack("I", 2) + b"".join(
    struct.pack("HHi", *entry)
    for entry in [(1, 7, -1), (2, 0, NOBODY), (4, 7, -1), (16, 7, -1), (32, 7, -1)]
)


class Init(enum.IntFlag):
    NONE = 0
    POSIX_LOCKS = 1 << 1
    FLOCK_LOCKS = 1 << 10
    POSIX_ACL = 1 << 20
    DIRECT_IO_ALLOW_MMAP = 1 << 36
    PASSTHROUGH = 1 << 37
    ALLOW_IDMAP = 1 << 40
    SOLE_CLIENT = 1 << 60
    NO_ATIME = 1 << 61
    ATTR_HINTS = 1 << 62
    TIMED_SYNCFS = 1 << 63


class Open(enum.IntFlag):
    DIRECT_IO = 1 << 0
    KEEP_CACHE = 1 << 1
    NONSEEKABLE = 1 << 2
    NOFLUSH = 1 << 5
    PASSTHROUGH = 1 << 7
    MMAP = 1 << 15


class Op(enum.IntEnum):
    LOOKUP = 1
    FORGET = 2
    GETATTR = 3
    SETATTR = 4
    READLINK = 5
    SYMLINK = 6
    MKDIR = 9
    UNLINK = 10
    RMDIR = 11
    RENAME = 12
    LINK = 13
    OPEN = 14
    READ = 15
    WRITE = 16
    RELEASE = 18
    GETXATTR = 22
    FLUSH = 25
    INIT = 26
    OPENDIR = 27
    READDIR = 28
    SETLK = 32
    CREATE = 35
    DESTROY = 38
    IOCTL = 39
    RENAME2 = 45
    SYNCFS = 50
    MMAP = 63


class Control(ctypes.Structure):
    """struct control of server.c."""

    _fields_ = (
        # What the server has seen.
        ("requests", c_uint64 * 64),
        ("arguments", c_uint64 * 2 * 64),  # the start of each opcode's last
        ("callers", c_uint64 * 64),  # its uid << 32 | gid
        ("offered_flags", c_uint64),
        ("lookups", c_uint64),  # less those forgotten
        ("written", c_uint64),
        ("written_at_syncfs", c_uint64),
        # How it behaves.
        ("init_flags", c_uint64),
        ("uid", c_uint32),
        ("valid", c_uint32),  # seconds for which names and attributes are cached
        ("mtime", c_uint32),
        ("write_limit", c_uint32),  # the most that it takes of a WRITE, unless 0
        ("attr_flags", c_uint32),
        ("open_flags", c_uint32),
        ("direct_io", c_uint32),
        ("backing_id", c_int32),  # in the reply to OPEN
        ("mapped_id", c_int32),  # in the reply to MMAP
        ("acl_size", c_uint32),
        ("acl", c_uint8 * 64),
        ("errors", c_int32 * 64),
        ("held", c_uint8 * 64),
    )


def page_read_errno(error):
    """What a failed READ into the page cache gives. 7.3 reads through iomap, which has only EIO."""
    return errno.EIO if kernel.VERSION > (6, 12) else error


def errno_of(call: Callable[..., object], *arguments: object) -> int | None:
    """The errno with which a call fails, or None if it does not."""
    try:
        call(*arguments)
    except OSError as error:
        return error.errno
    return None


class Child(Process):
    """A process that makes one call."""

    def __init__(self, call: Callable[..., object], *arguments: object, uid: int = 0) -> None:
        if (pid := os.fork()) == 0:
            status = 255
            try:
                os.setgroups([])
                os.setgid(uid)
                os.setuid(uid)
                status = errno_of(call, *arguments) or 0
            finally:
                os._exit(status)
        super().__init__(pid)

    def status(self) -> int:
        """Waits for the call's errno, which may be 0, or for a negated signal."""
        self.wait("the child")
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def wait_until_blocked(self) -> None:
        status = Path(f"/proc/{self.pid}/status")
        wait_until(lambda: "State:\tD" in status.read_text(), "the child to block")

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        assert self.status() == -signal.SIGKILL


def errno_as_nobody(call: Callable[..., object], *arguments: object) -> int:
    return Child(call, *arguments, uid=NOBODY).status()


def device_path() -> str:
    return f"/dev/{kernel.hook_driver()}"


@contextlib.contextmanager
def opened(path: Path | str, flags: int = os.O_RDONLY) -> Iterator[int]:
    fd = os.open(path, flags)
    try:
        yield fd
    finally:
        os.close(fd)


@contextlib.contextmanager
def short_timeout(parameter: Path) -> Iterator[None]:
    """For the waits that begin in the block. Keep it brief, for the sake of other workers."""
    usual = parameter.read_text()
    parameter.write_text(str(SHORT_TIMEOUT))
    try:
        yield
    finally:
        parameter.write_text(usual)


def backing_open(fd: int, path: Path, flags: int = os.O_RDONLY) -> int:
    """Register a file with a table or a connection, and return its id."""
    with opened(path, flags) as file:
        return fcntl.ioctl(fd, IOC_BACKING_OPEN, bytearray(struct.pack("iIQ", file, 0, 0)))


def backing_close(fd: int, entry: int) -> None:
    fcntl.ioctl(fd, IOC_BACKING_CLOSE, struct.pack("i", entry))


class Table:
    def __init__(self) -> None:
        with opened(device_path(), os.O_RDWR) as device:
            self.fd = fcntl.ioctl(device, IOC_BACKING_TABLE_NEW)

    def add(self, path: Path, flags: int = os.O_RDONLY) -> int:
        return backing_open(self.fd, path, flags)

    def next(self, entry: int) -> int:
        return fcntl.ioctl(self.fd, IOC_BACKING_TABLE_NEXT, bytearray(struct.pack("I", entry)))

    def remove(self, entry: int) -> None:
        backing_close(self.fd, entry)

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1


class Connection:
    """A mount, whose requests wait for INIT until `serve` is called."""

    def __init__(self, root: Path, owner: int = 0) -> None:
        root.mkdir()
        self.root = root
        self.file = root / "file"
        self.dir = root / "dir"
        self.server: subprocess.Popen[bytes] | None = None
        self.fd = os.open(device_path(), os.O_RDWR)
        options = f"fd={self.fd},rootmode=40000,user_id={owner},group_id=0,allow_other"
        kernel.mount("hook-test", root, kernel.hook_driver(), data=options)
        # stat() would wait for INIT.
        mounts = (
            line.split() for line in Path("/proc/thread-self/mountinfo").read_text().splitlines()
        )
        device = next(fields[2] for fields in mounts if fields[4] == str(root))
        connections = root.parent / "connections"
        if not connections.exists():
            connections.mkdir()
            kernel.mount("none", connections, f"{kernel.hook_driver()}ctl")
        self.fusectl = connections / device.partition(":")[2]

    def serve(self, content: bytes, flags: Init = Init.PASSTHROUGH, uid: int = 0) -> None:
        with open(calls.memfd_create("content"), "wb") as data:
            data.write(content)
            data.flush()
            with open(calls.memfd_create("control"), "wb") as shared:
                shared.truncate(ctypes.sizeof(Control))
                self.control = Control.from_buffer(mmap.mmap(shared.fileno(), 0))
                self.control.init_flags = flags
                self.control.uid = uid
                fds = self.fd, data.fileno(), shared.fileno()
                self.server = subprocess.Popen([PROGRAMS / "server", *map(str, fds)], pass_fds=fds)
        self.root.stat()

    def upcalls(self, op: Op) -> int:
        return self.control.requests[op]

    def wait_for(self, op: Op, count: int = 1) -> None:
        wait_until(lambda: self.upcalls(op) >= count, f"the server to get {op.name}")

    def last(self, op: Op, layout: str) -> tuple[int, ...]:
        """The first fields of the last such request."""
        return struct.unpack_from(layout, self.control.arguments[op])

    def catch_up(self) -> None:
        """Returns once the server has seen all that the kernel has sent."""
        os.statvfs(self.root)

    def wait_until_idle(self) -> None:
        wait_until(lambda: not self.waiting(), "every request to end")

    @contextlib.contextmanager
    def holding(self, op: Op) -> Iterator[None]:
        """The server answers these requests only after the block, and others as usual."""
        self.control.held[op] = True
        try:
            yield
        finally:
            self.control.held[op] = False

    def waiting(self) -> int:
        """How many requests wait for the server."""
        return int((self.fusectl / "waiting").read_text())

    def abort(self) -> None:
        (self.fusectl / "abort").write_text("1")

    def join(self, table_fd: int) -> None:
        fcntl.ioctl(self.fd, IOC_BACKING_TABLE_JOIN, struct.pack("i", table_fd))

    def close_device(self) -> None:
        """Leave the server as the only holder of the connection."""
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1

    def close(self) -> None:
        if kernel.mounts_below(self.root):
            kernel.umount(self.root, MNT_FORCE | kernel.MNT_DETACH)
        self.close_device()
        if self.server:
            self.server.kill()
            self.server.wait()
