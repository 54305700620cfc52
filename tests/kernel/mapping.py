# SPDX-License-Identifier: Apache-2.0
"""A mapping that, unlike those of Python's mmap, keeps no descriptor and tells its address."""

import ctypes
import mmap
import os
import struct
from ctypes import c_int, c_long, c_size_t, c_void_p

from connection import FILE_SIZE, opened

from harness import kernel

_prototype = ctypes.CFUNCTYPE(
    c_long, c_void_p, c_size_t, c_int, c_int, c_int, c_long, use_errno=True
)
_mmap = _prototype(("mmap", kernel.libc))

FRAME_MASK = 2**55 - 1


class Mapping:
    """Of the whole file."""

    def __init__(self, fd: int, flags: int = mmap.MAP_PRIVATE, prot: int = mmap.PROT_READ) -> None:
        self.address = kernel.checked(_mmap(None, FILE_SIZE, prot, flags, fd, 0))

    def __enter__(self) -> Mapping:
        return self

    def __exit__(self, *_: object) -> None:
        kernel.checked(kernel.libc.munmap(c_void_p(self.address), c_size_t(FILE_SIZE)))

    def read(self, size: int = FILE_SIZE) -> bytes:
        return ctypes.string_at(self.address, size)

    def write(self, data: bytes) -> None:
        ctypes.memmove(self.address, data, len(data))

    def make_writable(self) -> None:
        prot = mmap.PROT_READ | mmap.PROT_WRITE
        kernel.checked(kernel.libc.mprotect(c_void_p(self.address), c_size_t(FILE_SIZE), prot))

    def first_frame(self) -> int:
        """The physical page that is mapped first, or 0 if none is."""
        with opened("/proc/self/pagemap") as pagemap:
            entry = os.pread(pagemap, 8, self.address // mmap.PAGESIZE * 8)
        return struct.unpack("Q", entry)[0] & FRAME_MASK


def mapped_bytes(path: os.PathLike, flags: int = mmap.MAP_PRIVATE) -> bytes:
    with opened(path) as fd, Mapping(fd, flags) as mapping:
        return mapping.read()
