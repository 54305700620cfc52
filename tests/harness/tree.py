# SPDX-License-Identifier: Apache-2.0
"""Snapshots of directory trees, and their comparison."""

import dataclasses
import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path


@dataclasses.dataclass
class Entry:
    """One name of a tree. A directory's size and link count depend on the store, so both are 0."""

    type: str  # as in the first column of `ls -l`
    mode: int
    owner: tuple[int, int]
    size: int
    nlink: int
    mtime: int  # nanoseconds
    ctime: int
    ino: int
    content: str | None  # a file's digest, a link's target or a device's numbers
    xattrs: dict[str, bytes]
    links: tuple[str, ...] = ()  # all names of this inode within the tree


Snapshot = dict[str, Entry]


def snapshot(root: Path) -> Snapshot:
    """Every name below `root`, by relative path. The root itself is "."."""
    tree: Snapshot = {}
    names_of = defaultdict(list)
    pending = ["."]
    while pending:
        name = pending.pop()
        path = f"{root}/{name}"
        assert name not in tree, f"{path} is listed twice"
        tree[name] = entry = _entry(path)
        names_of[entry.ino].append(name)
        if entry.type == "d":
            prefix = "" if name == "." else f"{name}/"
            pending += [prefix + child for child in os.listdir(path)]
    for entry in tree.values():
        entry.links = tuple(sorted(names_of[entry.ino]))
    return tree


def differences(actual: Snapshot, expected: Snapshot, ignore: Collection[str] = ()) -> list[str]:
    """One line for each difference, leaving out the fields of Entry that `ignore` names."""
    lines = [f"{name}: missing" for name in expected.keys() - actual.keys()]
    lines += [f"{name}: unexpected" for name in actual.keys() - expected.keys()]
    for name in actual.keys() & expected.keys():
        wanted = vars(expected[name])
        lines += [
            f"{name}: {field} is {value!r:.200}, not {wanted[field]!r:.200}"
            for field, value in vars(actual[name]).items()
            if field not in ignore and value != wanted[field]
        ]
    return sorted(lines)


def assert_same_tree(
    actual: Path | Snapshot, expected: Path | Snapshot, ignore: Collection[str] = ()
) -> None:
    """Compare two trees in all but `ignore`, inode numbers and ctime, which no copy can keep."""
    trees = [snapshot(tree) if isinstance(tree, Path) else tree for tree in (actual, expected)]
    lines = differences(trees[0], trees[1], {"ino", "ctime", *ignore})
    assert not lines, "the trees differ:\n" + "\n".join(lines[:30])


def _entry(path: str) -> Entry:
    status = os.lstat(path)
    is_dir = stat.S_ISDIR(status.st_mode)
    return Entry(
        type=stat.filemode(status.st_mode)[0],
        mode=stat.S_IMODE(status.st_mode),
        owner=(status.st_uid, status.st_gid),
        size=0 if is_dir else status.st_size,
        nlink=0 if is_dir else status.st_nlink,
        mtime=status.st_mtime_ns,
        ctime=status.st_ctime_ns,
        ino=status.st_ino,
        content=_content(path, status),
        xattrs={
            name: os.getxattr(path, name, follow_symlinks=False)
            for name in os.listxattr(path, follow_symlinks=False)
        },
    )


def _content(path: str, status: os.stat_result) -> str | None:
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(path)
    if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
        return f"{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}"
    if not stat.S_ISREG(status.st_mode):
        return None
    digest = hashlib.md5(usedforsecurity=False)
    fd = os.open(path, os.O_RDONLY)
    try:
        while chunk := os.read(fd, min(status.st_size + 1, 1 << 20)):
            digest.update(chunk)
    finally:
        os.close(fd)
    return digest.hexdigest()
