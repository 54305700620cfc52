# SPDX-License-Identifier: Apache-2.0
"""Pinned maps through bpf(2), since starting bpftool is slow under emulation."""

import contextlib
import ctypes
import errno
import mmap
import os
import platform
import struct

from harness import kernel

SYS_BPF = {"x86_64": 321}.get(platform.machine(), 280)
BPF_MAP_GET_NEXT_KEY = 4
BPF_OBJ_GET = 7
BPF_MAP_GET_FD_BY_ID = 14
KEY_SIZE_MAX = 512


def bpf(command, layout, *fields):
    attributes = struct.pack(layout, *fields)
    return kernel.libc.syscall(SYS_BPF, command, attributes, len(attributes))


@contextlib.contextmanager
def opened(pin):
    path = ctypes.create_string_buffer(bytes(pin))
    fd = kernel.checked(bpf(BPF_OBJ_GET, "Q", ctypes.addressof(path)), pin)
    try:
        yield fd
    finally:
        os.close(fd)


def count(pin):
    """The number of entries in a map."""
    key = ctypes.create_string_buffer(KEY_SIZE_MAX)
    address, found = ctypes.addressof(key), 0
    with opened(pin) as fd:
        while bpf(BPF_MAP_GET_NEXT_KEY, "IQQ", fd, address if found else 0, address) == 0:
            found += 1
        assert ctypes.get_errno() == errno.ENOENT
    return found


def words(pin):
    """The start of an array, as 64-bit words that are shared with the kernel."""
    with opened(pin) as fd:
        return memoryview(mmap.mmap(fd, mmap.PAGESIZE)).cast("Q")


def exists(map_id):
    fd = bpf(BPF_MAP_GET_FD_BY_ID, "I", map_id)
    if fd >= 0:
        os.close(fd)
    return fd >= 0
