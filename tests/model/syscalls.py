# SPDX-License-Identifier: Apache-2.0
"""System calls and on-disk encodings that Python's os module lacks."""

import contextlib
import ctypes
import errno
import os
import struct

RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2
FALLOC_KEEP_SIZE = 1
FALLOC_PUNCH_HOLE = 2
AT_FDCWD = -100
AT_SYMLINK_FOLLOW = 0x400

ACL_ACCESS = "system.posix_acl_access"
ACL_DEFAULT = "system.posix_acl_default"
CAPABILITY = "security.capability"
# Revision 2, effective, with CAP_NET_RAW permitted.
NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)

_libc = ctypes.CDLL(None, use_errno=True)
_libc.fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]
_libc.getdents64.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t]
_libc.getdents64.restype = ctypes.c_ssize_t


def _checked(result):
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def renameat2(old, new, flags, dir_fd=AT_FDCWD):
    _checked(_libc.renameat2(dir_fd, os.fsencode(old), dir_fd, os.fsencode(new), flags))


def link_descriptor(fd, new, dir_fd=AT_FDCWD):
    source = f"/proc/self/fd/{fd}".encode()
    _checked(_libc.linkat(AT_FDCWD, source, dir_fd, os.fsencode(new), AT_SYMLINK_FOLLOW))


def fallocate(fd, mode, offset, length):
    _checked(_libc.fallocate(fd, mode, offset, length))


def punch_hole(fd, offset, length):
    fallocate(fd, FALLOC_PUNCH_HOLE | FALLOC_KEEP_SIZE, offset, length)


def getdents(fd, size=32768):
    """One call's worth of (name, d_ino, d_type, d_off), dots included."""
    buffer = ctypes.create_string_buffer(size)
    length = _checked(_libc.getdents64(fd, buffer, size))
    raw, entries, at = buffer.raw, [], 0
    while at < length:
        ino, offset, record, kind = struct.unpack_from("<QqHB", raw, at)
        name = raw[at + 19 : at + record].split(b"\0")[0]
        entries.append((os.fsdecode(name), ino, kind, offset))
        at += record
    return entries


def read_directory(fd, size=32768):
    """All that getdents gives from the descriptor's position on."""
    entries = []
    while batch := getdents(fd, size):
        entries += batch
    return entries


def acl(text):
    """Encode "u::rwx,u:7:r-x,g::---,m::r-x,o::---", which must be in that order, as an xattr."""
    tags = {"u": (0x01, 0x02), "g": (0x04, 0x08), "m": (0x10,), "o": (0x20,)}
    value = struct.pack("<I", 2)
    for entry in text.split(","):
        tag, who, rights = entry.split(":")
        bits = sum(bit for bit, letter in zip((4, 2, 1), rights, strict=True) if letter != "-")
        value += struct.pack("<HHI", tags[tag][bool(who)], bits, int(who or 0xFFFFFFFF))
    return value


@contextlib.contextmanager
def acting_as(uid, gid=None, groups=(), umask=0o022):
    """Act with a user's rights and, unless that is root, with no capability."""
    old_groups, old_umask = os.getgroups(), os.umask(umask)
    try:
        os.setgroups(groups)
        os.setegid(uid if gid is None else gid)
        os.seteuid(uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(old_groups)
        os.umask(old_umask)


@contextlib.contextmanager
def opened(path, flags=os.O_RDONLY, mode=0o644, dir_fd=None):
    fd = os.open(path, flags, mode, dir_fd=dir_fd)
    try:
        yield fd
    finally:
        os.close(fd)


def outcome(function, *args, **kwargs):
    """The function's result, or the name of its errno."""
    try:
        return function(*args, **kwargs)
    except OSError as error:
        return errno.errorcode[error.errno]
