# SPDX-License-Identifier: Apache-2.0
"""The ways to give a container its root, each as a host that starts with no daemon or client."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rig import ceph
from rig.process import run
from rig.unions import (
    FuseOverlayfs,
    FuseOverlayfs2,
    Overlayfs,
    Tenantfs,
    Union,
    UnionfsFuse,
    home_new,
)

Mount = contextlib.AbstractContextManager[Path]

LOCAL, CEPH, CEPH_IMAGE = "Local", "CephFS", "CephFS image"


@dataclass(frozen=True)
class Stack:
    """`place` is where the layers are. With CEPH_IMAGE the upper one is local."""

    place: str
    name: str
    kind: type[Union] | None = None
    # Mounts CephFS for what has no client of its own.
    client: Callable[[Path], Mount] | None = None

    @property
    def is_direct(self) -> bool:
        """Whether there is no mount, and the workload calls libcephfs itself."""
        return not self.kind and not self.client


ON_LOCAL = [
    Stack(LOCAL, kind.name, kind) for kind in (Tenantfs, Overlayfs, FuseOverlayfs, UnionfsFuse)
]
STAGED = Stack(CEPH, "tenantfs", Tenantfs)
CEPH_FUSE = Stack(CEPH, "ceph-fuse", client=ceph.fuse_mount)
LIBCEPHFS = Stack(CEPH, "libcephfs")
ON_HOST = [
    *ON_LOCAL,
    STAGED,
    Stack(CEPH, "fuse-overlayfs", FuseOverlayfs, ceph.fuse_mount),
    Stack(CEPH, "unionfs-fuse", UnionfsFuse, ceph.fuse_mount),
    CEPH_FUSE,
    LIBCEPHFS,
]
# A peer in the papers' workloads, on the host.
WITH_PASSTHROUGH = Stack(LOCAL, FuseOverlayfs2.name, FuseOverlayfs2)
# The emulator is too slow for two FUSE daemons over each other.
IN_GUEST = [
    *ON_LOCAL[:3],
    Stack(CEPH_IMAGE, "tenantfs", Tenantfs),
    Stack(CEPH_IMAGE, "overlayfs", Overlayfs, ceph.kernel_mount),
]


@dataclass
class Image:
    directory: Path
    layer: str  # its copy in CephFS


@dataclass
class Host:
    """Each of `clones` can be entered once. A direct stack has none, and only `layer`."""

    place: str
    clones: list[Mount]
    layer: str
    scratch: Path
    union: Union | None = None
    # Where each clone's changes end up, as a layer.
    uppers: list[str] = field(default_factory=list)
    # Holds the union's daemon and the Ceph client.
    running: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    @property
    def tenant(self) -> Tenantfs:
        assert isinstance(self.union, Tenantfs)
        return self.union

    def sync(self, root: Path) -> None:
        """Return once the layers have every change to the clone."""
        if isinstance(self.union, Tenantfs):
            self.union.control("sync")
        else:
            run("sync", "--file-system", root)

    @contextlib.contextmanager
    def upper_layer(self) -> Iterator[Path]:
        """What the first clone left, as a plain tree. In CephFS a new ceph-fuse reads it.

        It stops the host, whose client may take a second to give up each file's capabilities.
        """
        self.running.close()
        if self.place != CEPH:
            yield Path(self.uppers[0])
            return
        with ceph.fuse_mount(self.scratch / "reader") as cephfs:
            yield Path(ceph.path_below(cephfs, self.uppers[0]))


@contextlib.contextmanager
def cold_host(
    stack: Stack, image: Image, clones: int, changes_image: bool, scratch: Path, tidy: bool = True
) -> Iterator[Host]:
    """With no union all clones are one directory, which is a copy if it is going to change.

    Unless it is `tidy`, a throw-away cluster keeps what was written, which takes long to remove.
    """
    copy = ceph.layer_copy if tidy else ceph.image_copy
    with contextlib.ExitStack() as exits:
        parent = Path(tempfile.mkdtemp(dir=scratch))
        exits.callback(run, "rm", "-rf", "--one-file-system", parent)
        (homes := parent / "homes").mkdir()
        local = [home_new(homes) for _ in range(clones)]
        layer = str(image.directory) if stack.place == LOCAL else image.layer
        uppers = str(homes)
        if stack.kind and stack.place == CEPH:
            uppers = exits.enter_context(copy(homes))
        elif not stack.kind and changes_image:
            layer = exits.enter_context(copy(image.directory))
        written = [f"{uppers}/{x.name}/upper" if stack.kind else layer for x in local]
        running = exits.enter_context(contextlib.ExitStack())
        if stack.client:
            cephfs = running.enter_context(stack.client(parent / "cephfs"))
            layer, uppers = (ceph.path_below(cephfs, each) for each in (layer, uppers))
        host = Host(stack.place, [], layer, parent, uppers=written, running=running)
        if stack.kind:
            host.union = union = running.enter_context(stack.kind())
            host.clones = [union.mounted(layer, f"{uppers}/{x.name}", x / "root") for x in local]
            # As ceph-fuse is, the daemon and its client are running before anything is timed.
            if isinstance(union, Tenantfs):
                (empty := parent / "empty").mkdir()
                lower = str(empty)
                if stack.place != LOCAL:
                    lower = running.enter_context(ceph.layer_copy(empty))
                running.enter_context(union.mounted(lower, None, home_new(parent) / "root"))
        elif stack.client:
            host.clones = [bound(Path(layer), each / "root") for each in local]
        run("sync", "--file-system", scratch)
        yield host


@contextlib.contextmanager
def bound(directory: Path, root: Path) -> Iterator[Path]:
    run("mount", "--bind", directory, root)
    try:
        yield root
    finally:
        run("umount", root)
