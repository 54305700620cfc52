# SPDX-License-Identifier: Apache-2.0
"""Summaries of samples, the machine that they were taken on, and tables."""

import math
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass
class Summary:
    median: float
    least: float
    most: float
    samples: list[float]

    @classmethod
    def of(cls, values: Iterable[float]) -> Self:
        samples = list(values)
        return cls(statistics.median(samples), min(samples), max(samples), samples)

    def interval(self, confidence: float = 0.95) -> tuple[float, float] | None:
        """Where the true median is, by the sign test. None if there are too few samples."""
        ordered, count = sorted(self.samples), len(self.samples)
        found, outcomes = None, 0
        for rank in range(count // 2):
            outcomes += math.comb(count, rank)
            if 2 * outcomes / 2**count > 1 - confidence:
                break
            found = ordered[rank], ordered[-1 - rank]
        return found

    def text(self, digits: int = 0) -> str:
        if self.least == self.most:
            return f"{self.median:,.{digits}f}"
        return f"{self.median:,.{digits}f} ({self.least:,.{digits}f}-{self.most:,.{digits}f})"


class Samples(defaultdict[str, list[float]]):
    """One contender's measurements, by quantity."""

    def __init__(self) -> None:
        super().__init__(list)

    def summaries(self) -> dict[str, Summary]:
        return {quantity: Summary.of(values) for quantity, values in self.items()}

    def median(self, quantity: str) -> float:
        return statistics.median(self[quantity])

    def text(self, quantity: str, digits: int = 0) -> str:
        """An empty cell if the contender has no such quantity."""
        return Summary.of(self[quantity]).text(digits) if quantity in self else ""


@dataclass
class Machine:
    kernel: str
    cpu: str
    cpus: int
    emulated: bool

    @classmethod
    def current(cls) -> Self:
        model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        cpu = model[1] if model else os.uname().machine
        return cls(os.uname().release, cpu, len(os.sched_getaffinity(0)), "QEMU TCG" in cpu)

    def __str__(self) -> str:
        note = "; times are emulated" if self.emulated else ""
        return f"Linux {self.kernel}, {self.cpus} x {self.cpu}{note}"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Markdown that is also aligned as text: the first column to the left, the others right."""
    lines = [heading, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines.insert(1, rule)

    def render(line: Sequence[str]) -> str:
        cells = [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]
        return f"| {' | '.join(cells)} |"

    return "\n".join(map(render, lines))
