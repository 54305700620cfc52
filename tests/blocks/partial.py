# SPDX-License-Identifier: Apache-2.0
"""Changing partial files, and what a layer stores about them."""

import mmap
import os

from harness.images import noise
from model.syscalls import opened

KIB, MIB = 1 << 10, 1 << 20
BLOCK, UNIT = 4 * KIB, 512 * KIB
# CephFS takes no file of a whole TiB.
HUGE = (1 << 40) - BLOCK
PREFIX = "trusted.overlay."
MARKER = PREFIX + "tenantfs.blocks"
MAPS = ".wh..wh.tenantfs/maps"
# A file with a block written in each of this many units has a map that its marker cannot hold.
MANY_UNITS = 40


def write(path, *pieces, sync=False):
    """Each piece is an offset and its bytes."""
    with opened(path, os.O_WRONLY) as fd:
        for offset, data in pieces:
            assert os.pwrite(fd, data, offset) == len(data)
        if sync:
            os.fsync(fd)


def read(path, offset, size):
    with opened(path) as fd:
        return os.pread(fd, size, offset)


def read_direct(fd, offset, size=BLOCK):
    with mmap.mmap(-1, size) as buffer:
        return buffer[: os.preadv(fd, [buffer], offset)]


def patched(data, *pieces):
    result = bytearray(data)
    for offset, piece in pieces:
        result[offset : offset + len(piece)] = piece
    return bytes(result)


def assert_bytes(actual, expected):
    """Says where they differ, which is all that anyone can read of megabytes."""
    if actual != expected:
        blocks = range(0, max(len(actual), len(expected)), BLOCK)
        wrong = [at for at in blocks if actual[at : at + BLOCK] != expected[at : at + BLOCK]]
        raise AssertionError(f"{len(actual)} bytes for {len(expected)}, wrong at {wrong[:10]}")


def sparse(layer, name, size, *pieces):
    path = layer.file(name)
    os.truncate(path, size)
    write(path, *pieces)
    return path


def scattered(units=MANY_UNITS, block=1):
    return [(unit * UNIT + block * BLOCK, noise(BLOCK, unit + block)) for unit in range(units)]


def comb(unit, runs=16):
    """Every fourth block from the start of the unit on. With 16 of them it is worth joining."""
    return [(unit * UNIT + 4 * run * BLOCK, noise(BLOCK, unit + run + 1)) for run in range(runs)]


def is_partial(clone, name):
    clone.tenant.sync()
    return PREFIX + "metacopy" in os.listxattr(clone.upper / name)


def stored_bytes(clone, name):
    """ceph-fuse 16 can hang reading a file that another client has open, so this unmounts."""
    clone.unmount()
    clone.tenant.sync()
    try:
        return (clone.upper / name).read_bytes()
    finally:
        clone.mount()


def items(clone, name):
    """The items in the marker, which are all of a small map."""
    clone.tenant.sync()
    return os.getxattr(clone.upper / name, MARKER).decode().splitlines()[1:]


def map_files(clone):
    clone.tenant.sync()
    return list((clone.upper / MAPS).glob("*"))
