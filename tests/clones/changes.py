# SPDX-License-Identifier: Apache-2.0
"""The ways to change a file that holds OLD, which return its new bytes, and a watch for them."""

import contextlib
import ctypes
import mmap
import os

from .pages import elf

SIZE = 300_000
OLD = elf(SIZE)
IN_MODIFY = 2


@contextlib.contextmanager
def watching(path):
    """Yields a descriptor that has bytes to read once the file is modified."""
    libc = ctypes.CDLL(None, use_errno=True)
    fd = libc.inotify_init1(os.O_NONBLOCK)
    try:
        assert libc.inotify_add_watch(fd, os.fsencode(path), IN_MODIFY) >= 0
        yield fd
    finally:
        os.close(fd)


def overwrite(path):
    with open(path, "r+b") as file:
        file.write(b"new!")
    return b"new!" + OLD[4:]


def replace(path):
    path.write_bytes(b"new")
    return b"new"


def append(path):
    with open(path, "ab") as file:
        file.write(b"new")
    return OLD + b"new"


def truncate(path):
    os.truncate(path, 10)
    return OLD[:10]


def truncate_as_a_reader(path):
    os.close(os.open(path, os.O_RDONLY | os.O_TRUNC))
    return b""


def store_through_a_mapping(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
        pages[5000:5003] = b"new"
    return OLD[:5000] + b"new" + OLD[5003:]


def allocate(path):
    with open(path, "r+b") as file:
        os.posix_fallocate(file.fileno(), 0, SIZE + 10)
    return OLD + bytes(10)


ROUTES = [
    overwrite,
    replace,
    append,
    truncate,
    truncate_as_a_reader,
    store_through_a_mapping,
    allocate,
]
