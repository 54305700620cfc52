# SPDX-License-Identifier: Apache-2.0
"""The first-touch workload: many small files, each opened and read once."""

import random
import uuid
from dataclasses import dataclass
from pathlib import Path

from rig.process import BUILD, RunError, run

FILE_SIZE = 4096
FILES_PER_DIRECTORY = 50


@dataclass
class Sample:
    us_per_file: float
    waits: int


class Workload:
    """An image of distinct random files, three directories deep, and the walk over it."""

    def __init__(self, files: int, miss_each: bool) -> None:
        self.miss_each = miss_each
        self.contents = random.Random(0).randbytes(files * FILE_SIZE)
        self.paths = []
        for number in range(files):
            leaf = number // FILES_PER_DIRECTORY
            self.paths.append(f"top{leaf // 25}/mid{leaf // 5 % 5}/leaf{leaf % 5}/file{number}")

    def contents_of(self, number: int) -> bytes:
        return self.contents[number * FILE_SIZE : (number + 1) * FILE_SIZE]

    def write_image(self, directory: Path) -> None:
        for number, path in enumerate(self.paths):
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_bytes(self.contents_of(number))

    def walk(self, root: Path) -> Sample:
        unseen = uuid.uuid4().hex[:8]
        lines: list[str] = []
        for path in self.paths:
            if self.miss_each or not lines:
                lines.append(f"!{path}.{unseen}\n")
            lines.append(f"{path}\n")
        program = BUILD / "bench/first_touch"
        output = run(program, root, str(FILE_SIZE), stdin="".join(lines).encode())
        figures, _, contents = output.partition(b"\n")
        if contents != self.contents:
            raise RunError(f"the files under {root} gave the wrong contents")
        nanoseconds, waits = map(int, figures.split())
        return Sample(nanoseconds / 1000 / len(self.paths), waits)
