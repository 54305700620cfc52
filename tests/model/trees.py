# SPDX-License-Identifier: Apache-2.0
"""Describe a tree in a form that is equal for two trees that no program could tell apart."""

import os
import stat
import zlib

from model.syscalls import opened, outcome, read_directory

# Tests set times before this. Any later one was read from the clock, which two trees never share.
SET_TIMES_END = 1_500_000_000 * 10**9


def checksum(data):
    return data if len(data) <= 24 else f"{len(data)} bytes, crc {zlib.crc32(data):08x}"


def attributes(status):
    found = {
        "mode": stat.filemode(status.st_mode),
        "owner": (status.st_uid, status.st_gid),
        "nlink": status.st_nlink,
        "mtime": status.st_mtime_ns if status.st_mtime_ns < SET_TIMES_END else "recent",
    }
    if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
        found["rdev"] = status.st_rdev
    elif not stat.S_ISDIR(status.st_mode):
        found["size"] = status.st_size
    return found


def xattrs(path):
    names = sorted(os.listxattr(path, follow_symlinks=False))
    return [(name, checksum(os.getxattr(path, name, follow_symlinks=False))) for name in names]


def _read(path):
    with open(path, "rb") as stream:
        return checksum(stream.read())


def describe(path, status):
    found = attributes(status) | {"xattrs": outcome(xattrs, path)}
    if stat.S_ISREG(status.st_mode):
        found["data"] = outcome(_read, path)
    elif stat.S_ISLNK(status.st_mode):
        found["target"] = outcome(os.readlink, path)
    return found


def _listing(path, status, parent, probes):
    """The status of each name in a directory, checked against what getdents says of it."""
    found = {name for name in probes if os.path.lexists(f"{path}/{name}")}
    with opened(path, os.O_RDONLY | os.O_DIRECTORY) as fd:
        entries = read_directory(fd)
    names = [name for name, *_ in entries]
    assert len(names) == len(set(names)), f"{path} lists a name twice: {sorted(names)}"
    assert found | {".", ".."} <= set(names), f"{path} lists only {names} but has {found}"
    children = {}
    for name, ino, kind, _ in sorted(entries):
        if name in (".", ".."):
            child = status if name == "." else parent
        else:
            child = children[name] = os.lstat(f"{path}/{name}")
        if child:
            listed, expected = (ino, kind), (child.st_ino, stat.S_IFMT(child.st_mode) >> 12)
            assert listed == expected, f"{path}/{name}: (d_ino, d_type) {listed}, not {expected}"
    return children


def walk(root, probes=()):
    """Yield (path, status) for a tree. Probes are names to look up before each listing."""
    pending = [(".", os.stat(root), None)]
    while pending:
        path, status, parent = pending.pop()
        yield path, status
        if stat.S_ISDIR(status.st_mode):
            children = _listing(f"{root}/{path}", status, parent, probes)
            for name, child in reversed(children.items()):
                pending.append((os.path.normpath(f"{path}/{name}"), child, status))


def survey(root, probes=()):
    """Return a description and an inode number for each path."""
    tree, inodes, first_names = {}, {}, {}
    for path, status in walk(root, probes):
        tree[path] = describe(f"{root}/{path}", status)
        tree[path]["same as"] = first_names.setdefault((status.st_dev, status.st_ino), path)
        inodes[path] = status.st_ino
    return tree, inodes


def snapshot(root):
    return survey(root)[0]


def differences(actual, expected):
    """One line for each way in which two snapshots differ."""
    lines = []
    for path in sorted(actual.keys() | expected.keys()):
        if path not in actual or path not in expected:
            lines.append(f"{path!r} is {'missing' if path in expected else 'unexpected'}")
            continue
        for key in sorted(actual[path].keys() | expected[path].keys()):
            found, wanted = actual[path].get(key), expected[path].get(key)
            if found != wanted:
                lines.append(f"{path!r}: {key} is {found!r}, not {wanted!r}")
    return lines


def assert_same(actual, expected, context="the trees differ"):
    lines = differences(actual, expected)
    assert not lines, "\n  ".join([f"{context}:", *lines[:20]])
