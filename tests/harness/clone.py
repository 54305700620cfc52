# SPDX-License-Identifier: Apache-2.0
"""Mounts of tenantfs, and the two checks that end every test."""

import errno
import gc
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import kernel, tree
from harness.programs import Result, wait_until
from harness.store import Layer, Store
from harness.tenant import Tenant


class LowerGuard:
    """Checks that a lower layer does not change from its first mount to its last unmount."""

    def __init__(self) -> None:
        self._held: dict[Path, tuple[tree.Snapshot, set[Clone]]] = {}

    def hold(self, path: Path, clone: Clone) -> None:
        if path not in self._held:
            self._held[path] = tree.snapshot(path), set()
        self._held[path][1].add(clone)

    def release(self, clone: Clone) -> None:
        changes = []
        for path, (before, users) in list(self._held.items()):
            users.discard(clone)
            if not users:
                del self._held[path]
                changes += [f"{path}/{x}" for x in tree.differences(tree.snapshot(path), before)]
        assert not changes, "a lower layer changed:\n" + "\n".join(changes[:30])


class Clone:
    """One mount. `path` is its mount point, and `clone / "a/b"` is a path in it.

    `lowers` (topmost first), `upper`, `work`, `options` and `tenant` may be changed while it is
    not mounted. The final checks cover the subtree `checked`; None turns them off.
    """

    def __init__(
        self,
        path: Path,
        tenant: Tenant,
        guard: LowerGuard,
        lowers: Sequence[Layer],
        upper: Layer | None,
        work: Layer | None,
        options: str,
        checked: str | None,
    ) -> None:
        self.path = path
        self.tenant = tenant
        self.lowers = list(lowers)
        self.upper = upper
        self.work = work
        self.options = options
        self.checked = checked
        self._guard = guard

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def __fspath__(self) -> str:
        return str(self.path)

    def option_string(self) -> str:
        """What follows `-o`."""
        parts = ["lowerdir=" + ":".join(layer.spec for layer in self.lowers)]
        parts += [f"upperdir={self.upper.spec}"] if self.upper else []
        parts += [f"workdir={self.work.spec}"] if self.work else []
        parts += [f"tenant={self.tenant.name}", f"bpf={self.tenant.bpf}"]
        parts += [self.tenant.mount_options, self.options]
        return ",".join(filter(None, parts))

    def is_mounted(self) -> bool:
        return any(row[:2] == (self.path, "fuse.tenantfs") for row in kernel.mounts())

    def try_mount(self) -> Result:
        """Run the mount helper, which may refuse."""
        if self.checked is not None:
            for layer in self.lowers:
                if os.path.isdir(layer / self.checked):
                    self._guard.hold(layer / self.checked, self)
        result = self.tenant.run("tenantfs", self.path, "-o", self.option_string(), check=False)
        if result.returncode == 0:
            self.tenant.watch()
        else:
            self._guard.release(self)
        return result

    def mount(self) -> Clone:
        result = self.try_mount()
        assert result.returncode == 0, f"the mount failed: {result.stderr}"
        return self

    def unmount(self) -> None:
        """Unmount, if mounted. Lowers that no other clone uses are checked, and may then change."""
        if self.is_mounted():
            try:
                kernel.umount(self.path)
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
                gc.collect()  # A file that only garbage refers to may still be open.
                kernel.umount(self.path)
        self._guard.release(self)

    def remount(self) -> None:
        """Replace the mount with a fresh one of the same layers."""
        if self.is_mounted():
            kernel.umount(self.path)
        self.mount()

    def try_check(self, *flags: str) -> Result:
        """Run `tenantctl check` on the layers, which may refuse."""
        arguments = "check", *flags, "-o", self.option_string()
        return self.tenant.run("tenantctl", *arguments, check=False)

    def check(self, *flags: str) -> Any:
        """Its report."""
        result = self.try_check("--json", *flags)
        assert result.stdout, f"the check failed: {result.stderr}"
        report = json.loads(result.stdout)
        assert result.returncode == (2 if report["remaining"] else 0), result.stderr
        return report

    def drop_caches(self) -> None:
        """Make the kernel forget every dentry, inode and page of this mount that is not in use."""
        kernel.drop_caches(self.path)

    def snapshot(self) -> tree.Snapshot:
        return tree.snapshot(self.path)

    @property
    def is_staged(self) -> bool:
        """Whether its changes reach `upper` and `work` only some time after they are made."""
        return self.upper is not None and self.upper.store.kind == "ceph"

    def start_posting(self, directory: str = ".") -> None:
        """Make and remove files in `directory` until BPF posts such changes. It leaves none."""

        def is_posted() -> bool:
            with self.tenant.counting() as counts:
                for _ in range(8):
                    (self / directory / "warm-up").touch()
                    (self / directory / "warm-up").unlink()
            return counts.answers["create"] == counts.answers["unlink"] == 8

        wait_until(is_posted, "BPF to post changes")

    def settle(self) -> None:
        """Wait until `upper` and `work` have every change so far. It may be unmounted."""
        if (self.is_staged or self.tenant.mode != "off") and self.tenant.daemon:
            self.tenant.sync()

    @property
    def stored(self) -> Layer:
        """`upper`, settled. Use this to look at the layer, or change it, behind the daemon."""
        assert self.upper
        self.settle()
        return self.upper

    def leftovers(self) -> list[str]:
        """What the settled work area holds besides its reserve and the log of a live mount."""
        assert self.work
        self.settle()
        area = self.work / "tenantfs"
        names = [name for name in os.listdir(area) if name != "reserve"]
        if "log" in names and self.is_staged and self.is_mounted():
            names.remove("log")
            names += [f"log/{name}" for name in os.listdir(area / "log") if name.startswith("i")]
        return names

    def check_fresh_mount(self) -> None:
        """A fresh mount must show the same tree, inode numbers included.

        A backlog is seen twice: as a mount takes it over, and then as it has been applied.
        """
        assert self.checked is not None
        before = tree.snapshot(self / self.checked)
        gc.collect(1)
        self._check_remount(before, "a fresh mount")
        if self.is_staged and self._has_backlog():
            self.settle()
            self._check_remount(before, "a mount of the drained layer")

    def _has_backlog(self) -> bool:
        return self.tenant.stats()["backlog"]["bytes"] > 0

    def _check_remount(self, before: tree.Snapshot, what: str) -> None:
        assert self.checked is not None
        self.remount()
        changes = tree.differences(tree.snapshot(self / self.checked), before, ignore={"ctime"})
        assert not changes, f"{what} shows another tree:\n" + "\n".join(changes[:30])


class Mounter:
    """The `mount` fixture: makes a test's clones, and checks and unmounts them at its end."""

    def __init__(self, directory: Path, store: Store, tenant: Tenant) -> None:
        self._directory = directory
        self._store = store
        self._tenant = tenant
        self._guard = LowerGuard()
        self._clones: list[Clone] = []

    def prepare(
        self,
        *lowers: Layer,
        upper: Layer | bool = True,
        work: Layer | None = None,
        tenant: Tenant | None = None,
        options: str = "",
        at: Path | None = None,
        checked: str | None = ".",
    ) -> Clone:
        """A clone of `lowers`, topmost first, that is not mounted yet.

        upper:   a layer, True for a new one on the test's store, or False for a read-only mount
        work:    by default a new directory on the upper's store
        tenant:  by default the shared one
        options: more mount options, which come last
        at:      an existing mount point, by default a new one
        checked: the subtree that the final checks cover, for trees too large to read four times;
                 None where the test has made the tree unreadable on purpose
        """
        top = self._store.layer(name="upper") if upper is True else upper or None
        if top and not work:
            work = top.store.layer(name="work")
        if not at:
            at = self._directory / f"mnt{len(self._clones)}"
            at.mkdir()
        tenant = tenant or self._tenant
        self._clones.append(Clone(at, tenant, self._guard, lowers, top, work, options, checked))
        return self._clones[-1]

    def __call__(self, *lowers: Layer, **keywords: object) -> Clone:
        """A mounted clone. The arguments are those of `prepare`."""
        return self.prepare(*lowers, **keywords).mount()  # type: ignore[arg-type]

    def above(self, clone: Clone, **keywords: object) -> Clone:
        """Unmount `clone`, and mount a clone that has all of its layers as lowers."""
        assert clone.upper
        clone.unmount()
        clone.tenant.sync()
        return self(clone.upper, *clone.lowers, **keywords)

    def finish(self) -> None:
        """Run the final checks, newest clone first, since it may be stacked on an older one."""
        for clone in reversed(self._clones):
            if clone.checked is not None and clone.is_mounted():
                clone.check_fresh_mount()
            clone.unmount()
