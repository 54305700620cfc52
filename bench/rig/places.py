# SPDX-License-Identifier: Apache-2.0
"""Where a clone's layers are all kept: on a local disk, or in CephFS."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rig import ceph
from rig.process import run
from rig.unions import Tenantfs, Union, escape

PURGE_SECONDS = 30


@dataclass
class Place:
    """`directory` holds the layer "image". In CephFS it is below the ceph-fuse mount `cephfs`."""

    directory: Path
    cephfs: Path | None = None

    def spec(self, union: Union, layer: Path) -> str:
        """tenantfs has a Ceph client of its own, and the others go through ceph-fuse."""
        if self.cephfs and isinstance(union, Tenantfs):
            return escape(f"ceph@/{layer.relative_to(self.cephfs)}")
        return escape(layer)

    def stored_bytes(self, home: Path) -> int:
        files = [path.stat() for path in (home / "upper").rglob("*") if path.is_file()]
        if self.cephfs:
            return ceph.stored_bytes(file.st_ino for file in files)
        return sum(file.st_blocks * 512 for file in files)

    @contextlib.contextmanager
    def home(self) -> Iterator[Path]:
        """Holds an empty "upper" and "work". Freeing them must not disturb what is timed next."""
        home = Path(tempfile.mkdtemp(prefix="clone-", dir=self.directory))
        for name in "upper", "work":
            (home / name).mkdir()
        yield home
        inodes = [path.stat().st_ino for path in (home / "upper").rglob("*")]
        shutil.rmtree(home)
        run("sync", "--file-system", self.directory)
        deadline = time.monotonic() + PURGE_SECONDS
        while self.cephfs and ceph.stored_bytes(inodes) > 1 << 24 and time.monotonic() < deadline:
            time.sleep(0.2)

    @contextlib.contextmanager
    def clone(self, union: Union, home: Path, scratch: Path, *options: str) -> Iterator[Path]:
        """Mount the image under the layers in `home`, and yield the root."""
        root = Path(tempfile.mkdtemp(prefix="root-", dir=scratch))
        layers = {"lower": self.directory / "image", "upper": home / "upper", "work": home / "work"}
        specs = [f"{key}dir={self.spec(union, layer)}" for key, layer in layers.items()]
        union.mount(",".join([*specs, *options]), root)
        try:
            yield root
        finally:
            union.unmount(root)
