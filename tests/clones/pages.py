# SPDX-License-Identifier: Apache-2.0
"""Physical pages, and files that look like programs."""

import contextlib
import ctypes
import mmap
import os
import struct

from harness import images, kernel

FRAME_MASK = (1 << 55) - 1

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]


def elf(size, seed=0):
    return b"\x7fELF" + images.noise(size - 4, seed)


@contextlib.contextmanager
def mapped(path, kind=mmap.MAP_SHARED):
    """Yields the address and the length of a read-only mapping, which alone holds the file."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        address = _libc.mmap(None, size, mmap.PROT_READ, kind, file.fileno(), 0)
    assert address != ctypes.c_void_p(-1).value, os.strerror(ctypes.get_errno())
    try:
        yield address, size
    finally:
        _libc.munmap(ctypes.c_void_p(address), ctypes.c_size_t(size))


def mapped_bytes(path, kind=mmap.MAP_PRIVATE):
    with mapped(path, kind) as mapping:
        return ctypes.string_at(*mapping)


def frames(address, size):
    """The physical page behind each page of a mapping, which is read first."""
    ctypes.string_at(address, size)
    count = -(-size // mmap.PAGESIZE)
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        entries = os.pread(pagemap.fileno(), 8 * count, address // mmap.PAGESIZE * 8)
    found = [entry & FRAME_MASK for entry in struct.unpack(f"{count}Q", entries)]
    assert all(found), "the kernel does not tell the physical pages"
    return found


def are_shared(first, second, kind=mmap.MAP_PRIVATE):
    """Whether two files map the same physical pages: all of them, or else none."""
    with mapped(first, kind) as one, mapped(second, kind) as other:
        ours, theirs = frames(*one), frames(*other)
    assert ours == theirs or not set(ours) & set(theirs)
    return ours == theirs


def count_resident(address, size):
    """How many pages of a mapped file the kernel has in memory."""
    flags = ctypes.create_string_buffer(-(-size // mmap.PAGESIZE))
    kernel.checked(_libc.mincore(ctypes.c_void_p(address), ctypes.c_size_t(size), flags))
    return sum(flag & 1 for flag in flags.raw)
