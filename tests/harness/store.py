# SPDX-License-Identifier: Apache-2.0
"""Layers, and the stores that hold them."""

import itertools
import os
import re
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness import tree

Files = Mapping[str, bytes | str]


def escape(path: Path) -> str:
    """A path as a mount option spells it."""
    return re.sub(r"([\\:,])", r"\\\1", str(path))


class Layer:
    """A directory of a store.

    `path` reaches it with ordinary system calls on either store, bypassing tenantfs, and
    `layer / "a/b"` is a path in it. `spec` names it in mount options. Every builder makes missing
    parents, takes the keywords of `set` and returns the new path.
    """

    def __init__(self, store: Store, path: Path) -> None:
        self.store = store
        self.path = path
        self.spec = store.spec_of(path)

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def __repr__(self) -> str:
        return f"Layer({self.spec})"

    def add(self, files: Files) -> Layer:
        """Make a file for each item, or a directory if its name ends in a slash."""
        for name, content in files.items():
            if name.endswith("/"):
                self.dir(name)
            else:
                self.file(name, content)
        return self

    def file(self, name: str, content: bytes | str = b"", **attributes: Any) -> Path:
        self._place(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.set(name, **attributes)

    def dir(self, name: str, **attributes: Any) -> Path:
        (self / name).mkdir(parents=True, exist_ok=True)
        return self.set(name, **attributes)

    def symlink(self, name: str, target: str, **attributes: Any) -> Path:
        self._place(name).symlink_to(target)
        return self.set(name, **attributes)

    def link(self, name: str, existing: str) -> Path:
        os.link(self / existing, self._place(name), follow_symlinks=False)
        return self / name

    def node(self, name: str, kind: int, device: tuple[int, int] = (0, 0), **attrs: Any) -> Path:
        """A device, FIFO or socket. `kind` is stat.S_IFCHR or the like."""
        os.mknod(self._place(name), kind | 0o644, os.makedev(*device))
        return self.set(name, **attrs)

    def whiteout(self, name: str) -> Path:
        """overlayfs's marker for a deleted name."""
        return self.node(name, stat.S_IFCHR)

    def opaque(self, name: str, **attributes: Any) -> Path:
        """A directory with overlayfs's marker that hides the layers below."""
        self.dir(name, xattrs={"trusted.overlay.opaque": b"y"})
        return self.set(name, **attributes)

    def set(
        self,
        name: str,
        *,
        mode: int | None = None,
        owner: tuple[int, int] | None = None,
        xattrs: Mapping[str, bytes] | None = None,
        mtime_ns: int | None = None,
    ) -> Path:
        """Set attributes, without following a symlink. `mtime_ns` sets atime too."""
        path = self / name
        # The owner comes first, since chown clears setuid and capabilities.
        if owner is not None:
            os.lchown(path, *owner)
        if mode is not None:
            path.chmod(mode)
        for key, value in (xattrs or {}).items():
            os.setxattr(path, key, value, follow_symlinks=False)
        if mtime_ns is not None:
            os.utime(path, ns=(mtime_ns, mtime_ns), follow_symlinks=False)
        return path

    def snapshot(self) -> tree.Snapshot:
        """What is stored, markers included."""
        return tree.snapshot(self.path)

    def _place(self, name: str) -> Path:
        path = self / name
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True)
        return path


class Store:
    """Makes layers below `root`. `cephfs` is where CephFS is mounted, if `root` is in it."""

    def __init__(self, root: Path, cephfs: Path | None = None) -> None:
        self.kind = "ceph" if cephfs else "local"
        self.root = root
        self._cephfs = cephfs
        self._numbers = itertools.count()

    def layer(self, files: Files | None = None, name: str = "layer") -> Layer:
        """A new layer, holding `files` as in Layer.add. Its directory's name starts with `name`."""
        path = self.root / f"{name}{next(self._numbers)}"
        path.mkdir()
        return Layer(self, path).add(files or {})

    def spec_of(self, path: Path) -> str:
        """How mount options name a directory of this store."""
        if self._cephfs:
            return "ceph@/" + escape(path.relative_to(self._cephfs))
        return escape(path)
