# SPDX-License-Identifier: Apache-2.0
"""Small disks that really fill up, or really fail."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from harness import kernel
from harness.programs import run
from harness.store import Store
from model.syscalls import opened, outcome

BLOCK = 4096
# Copies in an upper layer, and files of volumes.
KINDS = ["partial", "whole", "exclusive", "close-to-open", "strict"]


@contextlib.contextmanager
def filled(directory: Path, room: int = 0) -> Iterator[None]:
    """For the time of the block, the tmpfs of `directory` has only `room` bytes free."""
    filler, space = directory / "filler", os.statvfs(directory)
    with filler.open("wb") as stream:
        os.posix_fallocate(stream.fileno(), 0, space.f_bavail * space.f_frsize - room)
    try:
        yield
    finally:
        filler.unlink()


def mount_tmpfs(directory: Path, size: str) -> Path:
    directory.mkdir(exist_ok=True)
    kernel.mount("tmpfs", directory, "tmpfs", data=f"size={size}")
    return directory


class ThinDisk:
    """ext4 on a sparse file in a tmpfs. While that is full, writing back new data fails."""

    def __init__(self, scratch: Path, mountpoint: Path | None = None) -> None:
        self._pool = mount_tmpfs(scratch / "pool", "48M")
        self.path = mountpoint or scratch / "thin"
        self.path.mkdir(exist_ok=True)
        image = self._pool / "disk"
        shape = f"-b{BLOCK}", "-N512", "-O^has_journal", "-Elazy_itable_init=0"
        run("/sbin/mkfs.ext4", "-q", *shape, image, "32M")
        # The inode tables and the first directories, so that only the data of files fails.
        run("fallocate", "-l", "256K", image)
        run("mount", "-o", "loop,errors=continue", image, self.path)
        self.store = Store(self.path)

    @contextlib.contextmanager
    def failing(self) -> Iterator[None]:
        run("sync", "-f", self.path)
        with filled(self._pool):
            yield

    def forget(self) -> None:
        """Write back what can be, and evict every page, as a backup program might."""
        for path in filter(Path.is_file, self.path.rglob("*")):
            with opened(path) as fd:
                outcome(os.fsync, fd)
                os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        run("sync", "-f", self.path, check=False)
