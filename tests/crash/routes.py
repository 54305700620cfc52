# SPDX-License-Identifier: Apache-2.0
"""The ways to write into a file. Each takes a descriptor, the bytes and an offset."""

import contextlib
import ctypes
import mmap
import os
import platform
import struct

from harness.kernel import checked, libc
from rig import calls

IO_SETUP, IO_DESTROY, IO_GETEVENTS, IO_SUBMIT = {
    "x86_64": (206, 207, 208, 209),
    "aarch64": (0, 1, 4, 2),
}[platform.machine()]
IOCB_CMD_PREAD, IOCB_CMD_PWRITE = 0, 1


def spliced(fd, data, offset):
    source = calls.memfd_create("source")
    try:
        os.write(source, data)
        os.lseek(fd, offset, os.SEEK_SET)
        return os.sendfile(fd, source, 0, len(data))
    finally:
        os.close(source)


@contextlib.contextmanager
def submitted(command, fd, buffer, offset):
    """Starts one request of Linux's native AIO. Yields a function that waits for its result."""
    context = ctypes.c_ulong()
    fields = command, fd, ctypes.addressof(buffer), len(buffer), offset
    request = ctypes.create_string_buffer(struct.pack("=16xH2xIQQq16x", *fields))
    event, one = ctypes.create_string_buffer(32), ctypes.c_long(1)

    def wait():
        checked(libc.syscall(IO_GETEVENTS, context, one, one, event, None))
        (result,) = struct.unpack_from("=q", event, 16)
        if result < 0:
            raise OSError(-result, os.strerror(-result))
        return result

    checked(libc.syscall(IO_SETUP, 1, ctypes.byref(context)))
    try:
        requests = ctypes.c_void_p(ctypes.addressof(request))
        checked(libc.syscall(IO_SUBMIT, context, one, ctypes.byref(requests)))
        yield wait
    finally:
        libc.syscall(IO_DESTROY, context)


def asynchronous(fd, data, offset):
    source = ctypes.create_string_buffer(data, len(data))
    with submitted(IOCB_CMD_PWRITE, fd, source, offset) as wait:
        return wait()


def mapped(fd, data, offset):
    """Through a shared mapping, with msync."""
    with mmap.mmap(fd, 0) as pages:
        pages[offset : offset + len(data)] = data
        pages.flush()
    return len(data)
