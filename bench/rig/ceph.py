# SPDX-License-Identifier: Apache-2.0
"""Layers on the cluster that CEPH_CONF names."""

import contextlib
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path

import cephfs

from rig.process import RunError


@contextlib.contextmanager
def connection() -> Iterator[cephfs.LibCephFS]:
    try:
        with cephfs.LibCephFS(conffile="") as filesystem:
            yield filesystem
    except cephfs.Error as error:
        raise RunError(f"CephFS: {error}") from error


def copy_entry(filesystem: cephfs.LibCephFS, source: Path, target: str) -> None:
    mode = source.lstat().st_mode
    if stat.S_ISDIR(mode):
        filesystem.mkdir(target, stat.S_IMODE(mode))
    elif stat.S_ISLNK(mode):
        filesystem.symlink(str(source.readlink()), target)
    else:
        fd = filesystem.open(target, "w", stat.S_IMODE(mode))
        filesystem.write(fd, source.read_bytes(), 0)
        filesystem.close(fd)


@contextlib.contextmanager
def layer_copy(directory: Path) -> Iterator[str]:
    """Copy a tree to a new directory in CephFS, and yield its name as a layer.

    No client stays connected meanwhile: the reader would have to recall its capabilities.
    """
    top = f"/bench-{uuid.uuid4().hex[:12]}"
    sources = [directory, *sorted(directory.rglob("*"))]
    entries = [(source, str(top / source.relative_to(directory))) for source in sources]
    with connection() as filesystem:
        for source, target in entries:
            copy_entry(filesystem, source, target)
        filesystem.sync_fs()
    try:
        yield f"ceph@{top}"
    finally:
        with connection() as filesystem:
            for source, target in reversed(entries):
                is_directory = stat.S_ISDIR(source.lstat().st_mode)
                (filesystem.rmdir if is_directory else filesystem.unlink)(target)
