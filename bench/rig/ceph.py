# SPDX-License-Identifier: Apache-2.0
"""Layers on the cluster that CEPH_CONF names."""

import contextlib
import os
import stat
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cephfs
import rados

from rig.cluster import is_throwaway
from rig.process import RunError, run, wait_for_process_with

CHUNK = 4 << 20
BUSY_SECONDS = 10
COPY_THREADS = 8


@contextlib.contextmanager
def connection() -> Iterator[cephfs.LibCephFS]:
    try:
        with cephfs.LibCephFS(conffile="") as filesystem:
            yield filesystem
    except cephfs.Error as error:
        raise RunError(f"CephFS: {error}") from error


def copy_entry(filesystem: cephfs.LibCephFS, source: Path, target: str) -> None:
    mode = (status := source.lstat()).st_mode
    if stat.S_ISDIR(mode):
        filesystem.mkdir(target, stat.S_IMODE(mode))
    elif stat.S_ISLNK(mode):
        filesystem.symlink(str(source.readlink()), target)
    elif stat.S_ISREG(mode):
        fd = filesystem.open(target, "w", stat.S_IMODE(mode))
        with source.open("rb") as stream:
            for offset in range(0, status.st_size, CHUNK):
                filesystem.write(fd, stream.read(CHUNK), offset)
        filesystem.close(fd)
    else:
        # CephFS stores the kernel's own encoding of a device, and the binding does not convert.
        filesystem.mknod(target, mode, os.major(status.st_rdev) << 20 | os.minor(status.st_rdev))


def copy_attributes(filesystem: cephfs.LibCephFS, status: os.stat_result, target: str) -> None:
    if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
        filesystem.lchown(target, status.st_uid, status.st_gid)
    # A change of owner clears these.
    if status.st_mode & (stat.S_ISUID | stat.S_ISGID):
        filesystem.chmod(target, stat.S_IMODE(status.st_mode))
    filesystem.lutimes(target, (int(status.st_atime), int(status.st_mtime)))


def copy_tree(filesystem: cephfs.LibCephFS, source: Path, top: str) -> None:
    """Keeps hard links, owners, modes and times to the second."""
    directories, links = [], []
    first_names: dict[int, Path] = {}

    def target(path: Path) -> str:
        return str(top / path.relative_to(source))

    def copy_whole(path: Path) -> None:
        status = path.lstat()
        copy_entry(filesystem, path, target(path))
        copy_attributes(filesystem, status, target(path))

    for path in [source, *sorted(source.rglob("*"))]:
        if stat.S_ISDIR((status := path.lstat()).st_mode):
            copy_entry(filesystem, path, target(path))
            directories.append((status, target(path)))
        elif (first := first_names.setdefault(status.st_ino, path)) != path:
            links.append((target(first), target(path)))
    with ThreadPoolExecutor(COPY_THREADS) as pool:
        list(pool.map(copy_whole, first_names.values()))
    for first_name, name in links:
        filesystem.link(first_name, name)
    # Last, since a new entry changes its directory's time.
    for status, name in directories:
        copy_attributes(filesystem, status, name)


def remove_tree(filesystem: cephfs.LibCephFS, directory: bytes) -> None:
    with filesystem.opendir(directory) as listing:
        entries = list(iter(listing.readdir, None))
    for entry in entries:
        path = directory + b"/" + entry.d_name
        if not entry.is_dir():
            filesystem.unlink(path)
        elif entry.d_name not in (b".", b".."):
            remove_tree(filesystem, path)
    filesystem.rmdir(directory)


def layer_new(directory: Path) -> str:
    """Copy a tree to a new directory in CephFS, and return its name as a layer.

    No client stays connected afterwards: the reader would have to recall its capabilities.
    """
    top = f"/bench-{uuid.uuid4().hex[:12]}"
    with connection() as filesystem:
        copy_tree(filesystem, directory, top)
        filesystem.sync_fs()
    return f"ceph@{top}"


@contextlib.contextmanager
def layer_copy(directory: Path) -> Iterator[str]:
    """A new layer that lasts for the block."""
    layer = layer_new(directory)
    try:
        yield layer
    finally:
        with connection() as filesystem:
            remove_tree(filesystem, layer.removeprefix("ceph@").encode())


def image_copy(directory: Path) -> contextlib.AbstractContextManager[str]:
    """A layer for the whole run. Removing it is slow, so a throw-away cluster keeps it."""
    return contextlib.nullcontext(layer_new(directory)) if is_throwaway() else layer_copy(directory)


def path_below(mountpoint: Path, layer: str) -> str:
    """A layer as a mount of CephFS's root shows it. A local one stays as it is."""
    return f"{mountpoint}{layer.removeprefix('ceph@')}" if layer.startswith("ceph@") else layer


def unmount_when_free(mountpoint: Path) -> None:
    """A union's daemon that is exiting loses its arguments before it closes its layers."""
    deadline = time.monotonic() + BUSY_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(RunError):
            run("umount", mountpoint)
            return
        time.sleep(0.1)
    run("umount", mountpoint)


@contextlib.contextmanager
def fuse_mount(mountpoint: Path) -> Iterator[Path]:
    """The root of CephFS, through ceph-fuse with its default settings."""
    mountpoint.mkdir(exist_ok=True)
    run("ceph-fuse", mountpoint)
    try:
        yield mountpoint
    finally:
        unmount_when_free(mountpoint)
        wait_for_process_with(mountpoint)


@contextlib.contextmanager
def kernel_mount(mountpoint: Path, shared: bool = True) -> Iterator[Path]:
    """The root of CephFS, through the kernel's client, which mounts share by default.

    nowsync, for asynchronous directory operations, is the default of recent kernels too.
    """
    mountpoint.mkdir(exist_ok=True)
    options = "name=admin,nowsync" if shared else "name=admin,nowsync,noshare"
    run("mount", "--no-mtab", "-t", "ceph", ":/", mountpoint, "-o", options)
    try:
        yield mountpoint
    finally:
        run("umount", mountpoint)


def version() -> str:
    return run("ceph-fuse", "--version").split()[2].decode()


def stored_bytes(inodes: Iterable[int] | None = None) -> int:
    """What the data pool holds of these files, or of all. CephFS's st_blocks counts holes too."""
    prefixes = "" if inodes is None else tuple(f"{inode:x}." for inode in inodes)
    with rados.Rados(conffile="") as cluster, cluster.open_ioctx("cephfs_data") as pool:
        names = [each.key for each in pool.list_objects() if each.key.startswith(prefixes)]
        total = 0
        for name in names:
            with contextlib.suppress(rados.ObjectNotFound):
                total += pool.stat(name)[0]
        return total
