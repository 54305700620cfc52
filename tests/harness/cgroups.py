# SPDX-License-Identifier: Apache-2.0
"""Cgroups (v2) that stand for containers, or that a tenant is given."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from harness.programs import wait_until

ROOT = Path("/sys/fs/cgroup")
if not (ROOT / "cgroup.procs").exists():
    ROOT /= "unified"

_numbers = itertools.count()


def name_of(pid: int | str) -> str:
    match = re.search(r"^0::(.*)", Path(f"/proc/{pid}/cgroup").read_text(), re.MULTILINE)
    assert match, "cgroup v2 is not in use"
    return match[1]


def has_controller(name: str) -> bool:
    return name in (ROOT / "cgroup.controllers").read_text().split()


class Cgroup:
    """`name` is as in /proc, and `cgroup / "file"` is the path of one of its files."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.path = ROOT / name.lstrip("/")

    @classmethod
    def make(cls, suffix: str = "", parent: str = "") -> Cgroup:
        made = cls(f"{parent}/tenantfs-test-{os.getpid()}-{next(_numbers)}{suffix}")
        made.path.mkdir()
        return made

    def __truediv__(self, file: str) -> Path:
        return self.path / file

    def read(self, file: str) -> str:
        return (self / file).read_text().strip()

    def field(self, file: str, key: str) -> int:
        return int(dict(line.split() for line in self.read(file).splitlines())[key])

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Run the block, and all of this process, in the cgroup."""
        origin = Cgroup(name_of("self"))
        (self / "cgroup.procs").write_text("0")
        try:
            yield
        finally:
            (origin / "cgroup.procs").write_text("0")

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        (self / "cgroup.freeze").write_text("1")
        try:
            wait_until(lambda: self.field("cgroup.events", "frozen"), "the cgroup to freeze")
            yield
        finally:
            (self / "cgroup.freeze").write_text("0")

    def remove(self) -> None:
        """Remove it and those below it, if it exists, once their processes have ended."""
        with contextlib.suppress(FileNotFoundError):
            wait_until(lambda: not self.field("cgroup.events", "populated"), "an empty cgroup")
            for directory, _, _ in os.walk(self.path, topdown=False):
                os.rmdir(directory)
