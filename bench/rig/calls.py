# SPDX-License-Identifier: Apache-2.0
"""System calls that the `os` module lacks in a Python that was built for an old glibc.

conda-forge's Python is one such build. The tests use these too.
"""

import ctypes
import os
from ctypes import byref, c_int64, c_size_t

RWF_DSYNC = 2

libc = ctypes.CDLL(None, use_errno=True)


class Iovec(ctypes.Structure):
    _fields_ = ("base", ctypes.c_char_p), ("length", c_size_t)


def checked(result: int, subject: object = None) -> int:
    """Turn the result of a call through `libc` into a value or an OSError."""
    if result < 0:
        error = ctypes.get_errno()
        raise OSError(error, os.strerror(error), subject and str(subject))
    return result


def pidfd_open(pid: int) -> int:
    return checked(libc.pidfd_open(pid, 0))


def pidfd_send_signal(pidfd: int, signal: int) -> None:
    checked(libc.pidfd_send_signal(pidfd, signal, None, 0))


def memfd_create(name: str) -> int:
    close_on_exec = 1
    return checked(libc.memfd_create(name.encode(), close_on_exec))


def copy_file_range(source: int, target: int, count: int, source_at: int, target_at: int) -> int:
    ends = source, byref(c_int64(source_at)), target, byref(c_int64(target_at))
    return checked(libc.copy_file_range(*ends, c_size_t(count), 0))


def pwrite_with_flags(fd: int, data: bytes, offset: int, flags: int) -> int:
    return checked(libc.pwritev2(fd, byref(Iovec(data, len(data))), 1, c_int64(offset), flags))
