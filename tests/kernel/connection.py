# SPDX-License-Identifier: Apache-2.0
"""A FUSE connection served by server.c, and the shared table of backing files."""

import contextlib
import ctypes
import enum
import errno
import fcntl
import mmap
import os
import struct
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import kernel
from harness.programs import BUILD

PROGRAMS = BUILD / "tests/kernel"

IOC_BACKING_OPEN = 0x4010E501
IOC_BACKING_CLOSE = 0x4004E502
IOC_BACKING_TABLE_NEW = 0xE540
IOC_BACKING_TABLE_JOIN = 0x4004E541
IOC_BACKING_TABLE_NEXT = 0x4004E542
MNT_FORCE = 1
FILE_NODE = 2


class Op(enum.IntEnum):
    LOOKUP = 1
    FORGET = 2
    GETATTR = 3
    SETATTR = 4
    READLINK = 5
    OPEN = 14
    READ = 15
    WRITE = 16
    RELEASE = 18
    GETXATTR = 22
    FLUSH = 25
    INIT = 26
    OPENDIR = 27
    READDIR = 28
    IOCTL = 39


class Control(ctypes.Structure):
    """struct control of server.c."""

    _fields_ = (
        ("requests", ctypes.c_uint64 * 64),
        ("passthrough", ctypes.c_uint32),
        ("direct_io", ctypes.c_uint32),
        ("backing_id", ctypes.c_int32),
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


@contextlib.contextmanager
def opened(path: Path | str, flags: int = os.O_RDONLY) -> Iterator[int]:
    fd = os.open(path, flags)
    try:
        yield fd
    finally:
        os.close(fd)


def backing_open(fd: int, path: Path, flags: int = os.O_RDONLY) -> int:
    """Register a file with a table or a connection, and return its id."""
    with opened(path, flags) as file:
        return fcntl.ioctl(fd, IOC_BACKING_OPEN, bytearray(struct.pack("iIQ", file, 0, 0)))


def backing_close(fd: int, entry: int) -> None:
    fcntl.ioctl(fd, IOC_BACKING_CLOSE, struct.pack("i", entry))


class Table:
    def __init__(self) -> None:
        with opened("/dev/fuse", os.O_RDWR) as device:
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

    def __init__(self, root: Path) -> None:
        root.mkdir()
        self.root = root
        self.file = root / "file"
        self.server: subprocess.Popen[bytes] | None = None
        self.fd = os.open("/dev/fuse", os.O_RDWR)
        options = f"fd={self.fd},rootmode=40000,user_id=0,group_id=0"
        kernel.mount("hook-test", root, "fuse", data=options)
        # stat() would wait for INIT.
        mounts = (
            line.split() for line in Path("/proc/thread-self/mountinfo").read_text().splitlines()
        )
        device = next(fields[2] for fields in mounts if fields[4] == str(root))
        self._fusectl = Path("/sys/fs/fuse/connections", device.partition(":")[2])

    def serve(self, content: bytes, passthrough: bool = True) -> None:
        with open(os.memfd_create("content"), "wb") as data:
            data.write(content)
            data.flush()
            with open(os.memfd_create("control"), "wb") as shared:
                shared.truncate(ctypes.sizeof(Control))
                self.control = Control.from_buffer(mmap.mmap(shared.fileno(), 0))
                self.control.passthrough = passthrough
                fds = data.fileno(), shared.fileno()
                command = [PROGRAMS / "server", f"/dev/fd/{self.fd}", *map(str, fds)]
                self.server = subprocess.Popen(command, pass_fds=(self.fd, *fds))
        self.root.stat()

    def upcalls(self, op: Op) -> int:
        return self.control.requests[op]

    def waiting(self) -> int:
        """How many requests wait for the server."""
        return int((self._fusectl / "waiting").read_text())

    def abort(self) -> None:
        (self._fusectl / "abort").write_text("1")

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
