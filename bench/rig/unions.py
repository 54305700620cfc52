# SPDX-License-Identifier: Apache-2.0
"""tenantfs and its peers behind one interface, each with its default settings."""

import abc
import contextlib
import itertools
import json
import os
import re
import resource
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from rig.process import BUILD, CHECKOUT, RunError, run, wait_for_process_with
from rig.trees import fetched


def escape(layer: str | Path) -> str:
    return re.sub(r"([\\:,])", r"\\\1", str(layer))


def home_new(parent: Path) -> Path:
    """A new directory that holds an empty "upper" and "work", and the mount point "root"."""
    home = Path(tempfile.mkdtemp(prefix="clone-", dir=parent))
    for name in "upper", "work", "root":
        (home / name).mkdir()
    return home


class Union(abc.ABC):
    """A kind of union mount. Use it in a `with` block, which outlasts its clones."""

    name: str

    def __enter__(self) -> Self:
        if os.geteuid():
            raise RunError(f"mounting {self.name} needs root")
        return self

    def __exit__(self, *exception: object) -> None:  # noqa: B027
        """Release what the clones shared."""

    @abc.abstractmethod
    def mount(self, options: str, mountpoint: Path) -> None: ...

    def unmount(self, mountpoint: Path) -> None:
        """Return once the mount's teardown can no longer disturb a measurement."""
        run("umount", mountpoint)

    def counters(self) -> Counter[str]:
        """The running totals of a filesystem that keeps any."""
        return Counter()

    def layers(self, lower: str, home: str | Path | None) -> str:
        """How `mount` is told of the layers."""
        writable = f",upperdir={escape(home)}/upper,workdir={escape(home)}/work" if home else ""
        return f"lowerdir={escape(lower)}{writable}"

    @contextlib.contextmanager
    def mounted(
        self, lower: str, home: str | Path | None, root: Path, *options: str
    ) -> Iterator[Path]:
        """Mount the layer under the upper one in `home`, or without one read-only."""
        self.mount(",".join([self.layers(lower, home), *options]), root)
        try:
            yield root
        finally:
            self.unmount(root)

    def clone(self, lower: str, scratch: Path) -> contextlib.AbstractContextManager[Path]:
        """Mount the layer under a new, empty upper layer in scratch, and yield the root."""
        home = home_new(scratch)
        return self.mounted(lower, home, home / "root")


class Overlayfs(Union):
    name = "overlayfs"

    def mount(self, options: str, mountpoint: Path) -> None:
        run("mount", "-t", "overlay", "overlay", "-o", options, mountpoint)


class FuseUnion(Union):
    """A peer that runs a daemon for each mount."""

    def unmount(self, mountpoint: Path) -> None:
        super().unmount(mountpoint)
        wait_for_process_with(mountpoint)

    def program(self) -> Path:
        return Path(self.name)

    def version(self) -> str:
        program = self.program()
        found = re.search(rf"{program.name}:? version:? (\S+)", run(program, "--version").decode())
        return found[1] if found else "unknown"


class FuseOverlayfs(FuseUnion):
    name = "fuse-overlayfs"

    def mount(self, options: str, mountpoint: Path) -> None:
        run(self.program(), "-o", options, mountpoint)


class FuseOverlayfs2(FuseOverlayfs):
    """It opens every file for passthrough, where the kernel has that."""

    name = "fuse-overlayfs 2"

    def __init__(self) -> None:
        # Found now, since mounting may be timed.
        self.directory = fetched("fuse-overlayfs")

    def program(self) -> Path:
        return self.directory / "bin/fuse-overlayfs"


class UnionfsFuse(FuseUnion):
    """With the options of the example in its manual."""

    name = "unionfs-fuse"

    def layers(self, lower: str, home: str | Path | None) -> str:
        return f"{home}/upper=RW:{lower}=RO" if home else f"{lower}=RO"

    def mount(self, options: str, mountpoint: Path) -> None:
        # It cannot start if it may not raise its limit that far.
        files = min(32768, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        advised = f"cow,max_files={files},allow_other,use_ino,suid,dev,nonempty"
        run(self.name, "-o", advised, options, mountpoint)


class Tenantfs(Union):
    """A tenant of its own, whose daemon starts with the first clone."""

    name = "tenantfs"
    programs = BUILD / "bin"
    _numbers = itertools.count()

    def __init__(self, *options: str) -> None:
        self.tenant = f"bench-{os.getpid()}-{next(self._numbers)}"
        self.options = [f"tenant={self.tenant}", *options]
        self.started = False

    def __exit__(self, *exception: object) -> None:
        if self.started:
            self.control("stop")

    def control(self, *arguments: str) -> bytes:
        return run(self.programs / "tenantctl", *arguments, self.tenant)

    def status(self) -> dict[str, Any]:
        return dict(json.loads(self.control("status", "--json")))

    def set(self, **settings: str | int) -> None:
        """Change settings of the running daemon."""
        changes = (f"{key}={value}" for key, value in settings.items())
        run(self.programs / "tenantctl", "set", self.tenant, *changes)

    def mount(self, options: str, mountpoint: Path) -> None:
        run(self.programs / "tenantfs", mountpoint, "-o", ",".join([options, *self.options]))
        self.started = True

    def unmount(self, mountpoint: Path) -> None:
        super().unmount(mountpoint)
        self.control("sync")

    def counters(self) -> Counter[str]:
        stats: dict[str, Any] = json.loads(self.control("stats", "--json"))
        totals = {key: value for key, value in stats.items() if isinstance(value, int)}
        return Counter(totals | {f"upcalls.{op}": n["upcalls"] for op, n in stats["ops"].items()})

    def process(self) -> Path:
        """The daemon's directory in /proc."""
        return Path(f"/proc/{self.status()['pid']}")

    def fast_path_off(self) -> str:
        """Why BPF is not answering requests, or nothing if it is."""
        bpf = self.status()["features"]["bpf"]
        return "" if bpf["enabled"] else str(bpf.get("reason") or "no reason given")


def tenantfs_at(revision: str) -> type[Tenantfs]:
    """With the programs of a git revision. Its name says which."""
    directory = Path(os.fsdecode(run(CHECKOUT / "tools/dev/revision-build", revision).strip()))

    class Earlier(Tenantfs):
        name = f"tenantfs {directory.name[:7]}"
        programs = directory

        def mount(self, options: str, mountpoint: Path) -> None:
            super().mount(options, mountpoint)
            if not (self.process() / "exe").samefile(directory / "tenantfsd"):
                raise RunError(f"{self.name} started another revision's daemon")

    return Earlier
