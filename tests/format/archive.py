# SPDX-License-Identifier: Apache-2.0
"""Fixtures: directory trees as JSON, one name to a line. Bytes are spelt as Latin-1."""

import json
import os
import re
import stat
from pathlib import Path

from harness.programs import CHECKOUT

MARKER_H = (CHECKOUT / "daemon/layer/marker.h").read_text()
VERSION = int(re.search(r"#define FORMAT_VERSION (\d+)", MARKER_H)[1])
VERSION_WITH_LOG = int(re.search(r"#define FORMAT_WITH_LOG (\d+)", MARKER_H)[1])
PREFIX = "trusted.overlay."
INTENT = PREFIX + "tenantfs.intent"
# The lower layers of a fixture, topmost first. It also has "upper", "work" and what they "show".
LOWERS = "top", "base"
# Each version has a fixture from each store, since some markers are written on one of them only.
WRITERS = "local", "ceph"


def path_of(version, writer):
    return Path(__file__).with_name(f"v{version}-{writer}.json")


def load(version, writer):
    return json.loads(path_of(version, writer).read_text())


def save(version, writer, trees):
    def lines(entries):
        return ",\n".join(f"\t{json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())

    text = ",\n".join(f'"{role}": {{\n{lines(entries)}\n}}' for role, entries in trees.items())
    with path_of(version, writer).open("x") as stream:
        stream.write(f"{{\n{text}\n}}\n")


def pack(root):
    """Every name from `root` down, each directory before what it holds."""
    paths = [root, *sorted(root.rglob("*"))]
    return {str(path.relative_to(root)): _describe(path) for path in paths}


def unpack(entries, root):
    """Fill the directory `root`. Returns the new inode number for each of the old ones."""
    first_names = {}
    for name, entry in entries.items():
        first = first_names.setdefault(entry["ino"], root / name)
        if first == root / name:
            _create(first, entry)
        else:
            os.link(first, root / name, follow_symlinks=False)
    for name, entry in entries.items():
        os.utime(root / name, ns=(entry["mtime"],) * 2, follow_symlinks=False)
    return {ino: path.lstat().st_ino for ino, path in first_names.items()}


def renumber_intent(work_area, numbers):
    """The record names inodes by number, which is the one thing that unpacking cannot keep."""
    fields = os.getxattr(work_area, INTENT).decode().split("\0")
    fields[0] = str(numbers[int(fields[0])])
    text = re.sub(r"(?<=\0M)\d+", lambda old: str(numbers[int(old[0])]), "\0".join(fields))
    os.setxattr(work_area, INTENT, text.encode())


def _describe(path):
    status = path.lstat()
    entry = {
        "ino": status.st_ino,
        "mode": f"{status.st_mode:o}",
        "owner": [status.st_uid, status.st_gid],
        "mtime": status.st_mtime_ns,
    }
    if stat.S_ISREG(status.st_mode):
        runs = re.finditer(r"[^\0]+", path.read_bytes().decode("latin-1"))
        entry |= {"size": status.st_size, "data": [[run.start(), run[0]] for run in runs]}
    elif stat.S_ISLNK(status.st_mode):
        entry["target"] = os.readlink(path)
    elif stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
        entry["device"] = [os.major(status.st_rdev), os.minor(status.st_rdev)]
    for key in sorted(os.listxattr(path, follow_symlinks=False)):
        value = os.getxattr(path, key, follow_symlinks=False)
        entry.setdefault("xattrs", {})[key] = value.decode("latin-1")
    return entry


def _create(path, entry):
    mode = int(entry["mode"], 8)
    if stat.S_ISDIR(mode):
        path.mkdir(exist_ok=True)
    elif stat.S_ISREG(mode):
        with path.open("wb") as stream:
            for offset, text in entry["data"]:
                stream.seek(offset)
                stream.write(text.encode("latin-1"))
            stream.truncate(entry["size"])
    elif stat.S_ISLNK(mode):
        path.symlink_to(entry["target"])
    else:
        os.mknod(path, mode, os.makedev(*entry.get("device", (0, 0))))
    os.lchown(path, *entry["owner"])
    if not stat.S_ISLNK(mode):
        path.chmod(stat.S_IMODE(mode))
    for key, value in entry.get("xattrs", {}).items():
        os.setxattr(path, key, value.encode("latin-1"), follow_symlinks=False)
