# SPDX-License-Identifier: Apache-2.0
"""The first-touch workload: many files, each opened and read once."""

import os
import random
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rig.process import BUILD, RunError, run

FILE_SIZE = 4096
FILES_PER_DIRECTORY = 50


@dataclass
class Sample:
    us_per_file: float
    waits: int


@dataclass
class Walk:
    """Reads the start of each file."""

    paths: list[str]
    contents: bytes
    miss_each: bool = False

    @classmethod
    def of_tree(cls, tree: Path) -> Walk:
        """The regular files that any user may read, in the order of their names."""
        command = "find", tree, "!", "-perm", "-o=r", "-prune", "-o", "-type", "f", "-printf"
        paths = sorted(os.fsdecode(run(*command, "%P\\n")).splitlines())

        def start_of(path: str) -> bytes:
            with (tree / path).open("rb") as file:
                return file.read(FILE_SIZE)

        return cls(paths, b"".join(map(start_of, paths)))

    def walk(self, root: Path, user: int = 0, prefix: Sequence[str | Path] = ()) -> Sample:
        unseen = uuid.uuid4().hex[:8]
        lines: list[str] = []
        for path in self.paths:
            if self.miss_each or not lines:
                lines.append(f"!{path}.{unseen}\n")
            lines.append(f"{path}\n")
        command = BUILD / "bench/first_touch", root, str(FILE_SIZE), str(user)
        output = run(*prefix, *command, stdin=os.fsencode("".join(lines)))
        figures, _, contents = output.partition(b"\n")
        if contents != self.contents:
            raise RunError(f"the files under {root} gave the wrong contents")
        nanoseconds, waits = map(int, figures.split())
        return Sample(nanoseconds / 1000 / len(self.paths), waits)


class Workload(Walk):
    """An image of distinct random files, three directories deep, and the walk over it."""

    def __init__(self, files: int, miss_each: bool) -> None:
        super().__init__([], random.Random(0).randbytes(files * FILE_SIZE), miss_each)
        for number in range(files):
            leaf = number // FILES_PER_DIRECTORY
            self.paths.append(f"top{leaf // 25}/mid{leaf // 5 % 5}/leaf{leaf % 5}/file{number}")

    def contents_of(self, number: int) -> bytes:
        return self.contents[number * FILE_SIZE : (number + 1) * FILE_SIZE]

    def write_image(self, directory: Path) -> None:
        for number, path in enumerate(self.paths):
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_bytes(self.contents_of(number))
