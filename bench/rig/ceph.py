# SPDX-License-Identifier: Apache-2.0
"""Layers on the cluster that CEPH_CONF names."""

import contextlib
import stat
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import cephfs
import rados

from rig.process import RunError, run, wait_for_process_with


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


@contextlib.contextmanager
def fuse_mount(mountpoint: Path) -> Iterator[Path]:
    """The root of CephFS, through ceph-fuse with its default settings."""
    mountpoint.mkdir(exist_ok=True)
    run("ceph-fuse", mountpoint)
    try:
        yield mountpoint
    finally:
        run("umount", mountpoint)
        wait_for_process_with(mountpoint)


def version() -> str:
    return run("ceph-fuse", "--version").split()[2].decode()


def stored_bytes(inodes: Iterable[int]) -> int:
    """What the data pool's objects hold of these files. CephFS's own st_blocks counts holes too."""
    prefixes = tuple(f"{inode:x}." for inode in inodes)
    with rados.Rados(conffile="") as cluster, cluster.open_ioctx("cephfs_data") as pool:
        names = [each.key for each in pool.list_objects() if each.key.startswith(prefixes)]
        total = 0
        for name in names:
            with contextlib.suppress(rados.ObjectNotFound):
                total += pool.stat(name)[0]
        return total
