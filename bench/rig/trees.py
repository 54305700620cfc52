# SPDX-License-Identifier: Apache-2.0
"""Real trees and other inputs, and the comparison of a tree with its original."""

import functools
import hashlib
import os
import stat
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from rig import debian
from rig.process import CHECKOUT, RunError, run

# Of a larger tree every name is compared, but only about this many entries' attributes and bytes.
MOST_COMPARED = 1500


@functools.cache
def fetched(name: str) -> Path:
    """The directory of an input that tools/dev/bench-input knows."""
    return Path(os.fsdecode(run(CHECKOUT / "tools/dev/bench-input", name).rstrip(b"\n")))


def python_unpack(directory: Path, entries: int | None = None) -> None:
    """Python's library, from the Debian root."""
    with tarfile.open(debian.archive()) as source:
        members = [each for each in source if each.name.startswith("./usr/lib/python3.")]
        top = members[0].name
        for each in members:
            each.name = directory.name + each.name.removeprefix(top)
        members = members[:entries]
        source.extractall(directory.parent, members, numeric_owner=True, filter="fully_trusted")


def node_unpack(directory: Path, entries: int | None = None) -> None:
    source = fetched("node") / "node_modules"
    names = b"\0".join(map(bytes, sorted(names_in(source))[:entries]))
    archive = run("tar", "-c", "-C", source, "--no-recursion", "--null", "-T", "-", stdin=names)
    directory.mkdir(parents=True)
    run("tar", "-x", "-C", directory, "--no-same-owner", stdin=archive)


def names_in(top: Path) -> set[PurePath]:
    """With no stat of each, which would take long on a mount."""

    def fail(error: OSError) -> None:
        raise error

    names = set()
    for parent, directories, files in os.walk(top, onerror=fail):
        below = PurePath(parent).relative_to(top)
        names |= {below / name for name in directories + files}
    return names


@dataclass(frozen=True)
class Entry:
    mode: int
    owner: tuple[int, int]
    # A link's target, or a regular file's checksum.
    content: str = ""
    # Only of a regular file.
    seconds: int = 0

    @classmethod
    def of(cls, path: Path) -> Entry:
        status = path.lstat()
        entry = cls(status.st_mode, (status.st_uid, status.st_gid))
        if stat.S_ISLNK(status.st_mode):
            return replace(entry, content=str(path.readlink()))
        if stat.S_ISREG(status.st_mode):
            checksum = hashlib.sha1(path.read_bytes()).hexdigest()
            return replace(entry, content=checksum, seconds=int(status.st_mtime))
        return entry


class Tree:
    """A tree on the local disk, which copies of it must equal."""

    def __init__(self, top: Path) -> None:
        self.top, self.names = top, names_in(top)
        compared = sorted(self.names)[:: len(self.names) // MOST_COMPARED + 1]
        self.entries = {name: Entry.of(top / name) for name in compared}

    def archived(self, archive: Path) -> str:
        """Returns its size in words."""
        run("tar", "-cf", archive, "-C", self.top, ".")
        return f"{len(self.names):,} entries, {archive.stat().st_size >> 20} MiB"

    def check(self, copy: Path, owner: tuple[int, int] | None = None) -> None:
        for name in sorted(names_in(copy) ^ self.names):
            raise RunError(f"{copy / name} is {'missing' if name in self.names else 'unexpected'}")
        for name, entry in self.entries.items():
            expected = replace(entry, owner=owner or entry.owner)
            if (found := Entry.of(copy / name)) != expected:
                raise RunError(f"{copy / name} is {found}, not {expected}")

    def links_check(self, copy: Path, links: Path) -> None:
        for name, entry in self.entries.items():
            if stat.S_ISREG(entry.mode) and not (links / name).samefile(copy / name):
                raise RunError(f"{links / name} is not a hard link")
