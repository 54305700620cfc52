# SPDX-License-Identifier: Apache-2.0
"""The states that a tree has passed through, and which of them a lost host may leave.

A state maps each path to its description. The plain directory gives all of that but the inode
number and the exact mtime, which are the mount's own.
"""

import dataclasses
import os
import stat
import time
from collections import Counter
from pathlib import Path

from model import trees

# Changes that are closer together than this may get the same ctime.
CLOCK_TICK_NS = 20_000_000


@dataclasses.dataclass
class State:
    step: object  # that led to it
    began: int  # that step, by the clock
    ended: int
    tree: dict
    data: dict  # of each regular file, by path


@dataclasses.dataclass
class _Inode:
    ctime: int | None  # in the plain directory; None if a later change might not move it
    description: dict
    data: bytes | None


def _identity(status):
    return {"ino": status.st_ino, "mtime": status.st_mtime_ns}


def survey(root):
    """The state of a mount, as in State.tree."""
    return {
        path: trees.describe(f"{root}/{path}", status) | _identity(status)
        for path, status in trees.walk(root)
    }


class History:
    """It asks the mount only about what has changed, so as to leave its caches cold."""

    def __init__(self, plain, mounted):
        self.plain = plain
        self.mounted = mounted
        self.states = []  # from the oldest that may be left
        self._inodes = {}
        self.note("the start", time.time_ns())

    def _look_at(self, path, status):
        known = self._inodes.get(status.st_ino)
        if known and known.ctime == status.st_ctime_ns:
            return known
        settled = status.st_ctime_ns < time.time_ns() - CLOCK_TICK_NS
        shown = os.lstat(f"{self.mounted}/{path}")
        found, wanted = trees.attributes(shown), trees.attributes(status)
        assert found == wanted, f"{path!r} is {found}, not {wanted}"
        assert not known or known.description["ino"] == shown.st_ino, f"{path!r} has a new st_ino"
        return _Inode(
            status.st_ctime_ns if settled else None,
            trees.describe(f"{self.plain}/{path}", status) | _identity(shown),
            Path(self.plain, path).read_bytes() if stat.S_ISREG(status.st_mode) else None,
        )

    def note(self, step, began):
        state, inodes = State(step, began, time.time_ns(), {}, {}), {}
        for path, status in trees.walk(self.plain):
            if status.st_ino not in inodes:
                inodes[status.st_ino] = self._look_at(path, status)
            inode = inodes[status.st_ino]
            state.tree[path], state.data[path] = inode.description, inode.data
        self._inodes = inodes
        if not self.states or state.tree != self.states[-1].tree:
            self.states.append(state)

    def synced(self, state=None):
        """No state before this one, by default the latest, may be left any more."""
        for index, each in enumerate(self.states):
            if each is (state or self.states[-1]):
                del self.states[:index]
                return

    def synced_inode(self, ino):
        """An fsync covers the inode's own last change, and so all that came before that."""

        def seen_in(state):
            found = [each for each in state.tree.values() if each["ino"] == ino]
            return found and found[0] | {"nlink": None}

        latest = seen_in(self.states[-1])
        first = len(self.states) - 1
        while first and seen_in(self.states[first - 1]) == latest:
            first -= 1
        if latest:
            del self.states[:first]

    def check_latest(self, root):
        trees.assert_same(survey(root), self.states[-1].tree)

    def check_survivor(self, root):
        """Returns whether it is the "latest" state, an "earlier" one, or a "partial" step on."""
        tree = survey(root)
        if tree == self.states[-1].tree:
            return "latest"
        if any(tree == state.tree for state in self.states):
            return "earlier"
        steps = zip(self.states, self.states[1:], strict=False)
        if any(_is_between(root, tree, before, after) for before, after in steps):
            return "partial"
        raise AssertionError(self._explain(tree))

    def _explain(self, tree):
        differences = [trees.differences(tree, state.tree) for state in self.states]
        nearest = min(range(len(differences)), key=lambda index: len(differences[index]))
        lines = [f"the tree is none of the {len(self.states)} states since the last sync"]
        for index in range(max(nearest - 1, 0), min(nearest + 3, len(self.states))):
            lines.append(f"state {index}, after {self.states[index].step}:")
            lines += [f"  {line}" for line in differences[index][:8]]
        return "\n".join(lines)


def _is_partly_written(data, old, new):
    """Whether it has the new bytes up to some point, and the old ones from there."""
    if not min(len(old), len(new)) <= len(data) <= max(len(old), len(new)):
        return False
    same, most = 0, min(len(data), len(new))
    while same < most:
        middle = (same + most + 1) // 2
        same, most = (middle, most) if data[:middle] == new[:middle] else (same, middle - 1)
    return data[same:] == old.ljust(len(data), b"\0")[same : len(data)]


def _is_between(root, tree, before, after):
    """Only a write, or a change of several attributes of one inode, may be partly there."""
    numbers = [
        {path: each["ino"] for path, each in state.items()}
        for state in (tree, before.tree, after.tree)
    ]
    if not numbers[0] == numbers[1] == numbers[2]:
        return False
    for path, found in tree.items():
        old, new = before.tree[path], after.tree[path]
        odd = {key for key in found if found[key] not in (old[key], new[key])}
        if old["mtime"] != new["mtime"] and old.get("data") != new.get("data"):
            data = Path(root, path).read_bytes()
            if _is_partly_written(data, before.data[path], after.data[path]):
                odd -= {"data", "size"}
            if after.began - CLOCK_TICK_NS <= found["mtime"] <= after.ended:
                odd -= {"mtime"}
        either = set(old["xattrs"]), set(new["xattrs"])
        if either[0] & either[1] <= set(found["xattrs"]) <= either[0] | either[1]:
            odd -= {"xattrs"}
        if odd:
            return False
    return True


def write_copy(source, folder):
    """Copy a mount to a plain directory, which is returned. Hidden names keep the link counts."""
    root, first_names, names = f"{folder}/tree", {}, Counter()
    entries = list(trees.walk(source))
    os.mkdir(folder)
    for path, status in entries:
        target = os.path.normpath(f"{root}/{path}")
        names[status.st_ino] += 1
        if first_names.setdefault(status.st_ino, target) != target:
            os.link(first_names[status.st_ino], target, follow_symlinks=False)
        elif stat.S_ISDIR(status.st_mode):
            os.mkdir(target)
        elif stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(f"{source}/{path}"), target)
        elif stat.S_ISREG(status.st_mode):
            Path(target).write_bytes(Path(source, path).read_bytes())
        else:
            os.mknod(target, status.st_mode, status.st_rdev)
    for path, status in reversed(entries):
        target = os.path.normpath(f"{root}/{path}")
        while not stat.S_ISDIR(status.st_mode) and names[status.st_ino] < status.st_nlink:
            names[status.st_ino] += 1
            hidden = f"{folder}/{status.st_ino}.{names[status.st_ino]}"
            os.link(target, hidden, follow_symlinks=False)
        _copy_attributes(f"{source}/{path}", status, target)
    return root


def _copy_attributes(source, status, target):
    os.chown(target, status.st_uid, status.st_gid, follow_symlinks=False)
    for name in os.listxattr(source, follow_symlinks=False):
        value = os.getxattr(source, name, follow_symlinks=False)
        os.setxattr(target, name, value, follow_symlinks=False)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(target, stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
