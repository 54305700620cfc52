# SPDX-License-Identifier: Apache-2.0
"""The form in which every benchmark gives its results, and that form as Markdown."""

import dataclasses
import enum
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, Self

OURS = "tenantfs"
INSTRUCTIONS = ", in instructions"


def number(value: float) -> str:
    """Three significant digits, but every digit before the point and at most three after it."""
    if value == int(value):
        return f"{value:,.0f}"
    return f"{value:,.{decimals_of(value)}f}"


def decimals_of(value: float) -> int:
    return min(3, max(0, 2 - math.floor(math.log10(abs(value))))) if value else 0


def cell(samples: Sequence[float]) -> str:
    """The median, and half the distance from the least sample to the most."""
    if not samples:
        return ""
    middle = median(samples)
    decimals = 0 if middle == int(middle) else decimals_of(middle)
    spread = round((max(samples) - min(samples)) / 2, decimals)
    return number(middle) + (f" ±{spread:,.{decimals}f}" if spread else "")


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Markdown that is also aligned as text: the first column to the left, the others right."""
    lines = [heading, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines.insert(1, rule)

    def render(line: Sequence[str]) -> str:
        cells = [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:], strict=False)]
        return f"| {' | '.join(cells)} |"

    return "\n".join(map(render, lines))


class Samples(defaultdict[str, list[float]]):
    """One contender's measurements, by quantity."""

    def __init__(self) -> None:
        super().__init__(list)

    def median(self, quantity: str) -> float:
        return median(self[quantity])

    def only(self, *quantities: str) -> dict[str, list[float]]:
        """A row of a table, without the quantities that this contender lacks."""
        return {quantity: self[quantity] for quantity in quantities if quantity in self}


class Kind(enum.StrEnum):
    FIGURES = enum.auto()
    # The columns are filesystems, each row's label ends in ", UNIT", and less is better.
    # A column whose name starts with OURS is not a peer. The page plots these tables.
    COMPARISON = enum.auto()
    # Printed and saved, but left off the page.
    DETAIL = enum.auto()


@dataclass
class Table:
    title: str
    kind: Kind = Kind.FIGURES
    # Every sample, by row and column.
    rows: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def add(self, row: str, column: str, *samples: float) -> None:
        self.rows.setdefault(row, {}).setdefault(column, []).extend(samples)

    def median(self, row: str, column: str) -> float:
        return median(self.rows[row][column])

    def ratio(self, row: str, column: str, other: str) -> float:
        return self.median(row, column) / self.median(row, other)

    def peer_ratios(self, row: str) -> dict[str, float]:
        """tenantfs's median over each peer's, with the best peer first.

        Noise can make a growth of memory zero or negative, and such a row has no ratios.
        """
        medians = {name: median(samples) for name, samples in self.rows[row].items()}
        if OURS not in medians or min(medians.values()) <= 0:
            return {}
        peers = sorted((x for x in medians if not x.startswith(OURS)), key=medians.__getitem__)
        return {peer: medians[OURS] / medians[peer] for peer in peers}

    def markdown(self) -> str:
        columns = list(dict.fromkeys(name for cells in self.rows.values() for name in cells))
        if self.kind == Kind.COMPARISON:
            columns.sort(key=lambda name: not name.startswith(OURS))
        heading = [self.title, *columns]
        lines = [[row, *(cell(of.get(x, [])) for x in columns)] for row, of in self.rows.items()]
        if self.kind == Kind.COMPARISON:
            heading.append(f"{OURS} / best peer")
            for line in lines:
                ratios = self.peer_ratios(line[0])
                line.append(number(max(ratios.values())) if ratios else "")
        return table(heading, lines)


@dataclass
class Target:
    text: str
    value: float
    bound: float
    is_upper_bound: bool

    @property
    def is_met(self) -> bool:
        return self.value <= self.bound if self.is_upper_bound else self.value >= self.bound


def targets_markdown(title: str, targets: Iterable[Target]) -> str:
    def line(target: Target) -> list[str]:
        bound = f"{'≤' if target.is_upper_bound else '≥'} {number(target.bound)}"
        return [target.text, bound, number(target.value), "yes" if target.is_met else "**no**"]

    return table([title, "Target", "Measured", "Met"], map(line, targets))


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


@dataclass
class Result:
    """One run of one benchmark."""

    benchmark: str
    guest: bool
    commit: str
    machine: Machine
    # Of the peers and of Ceph.
    versions: dict[str, str] = field(default_factory=dict)
    # The reason, or nothing if the fast path was on.
    fast_path_off: str = ""
    # The sizes and the rounds, in words.
    conditions: str = ""
    tables: list[Table] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    # bench/figures.py fills these in.
    command: str = ""
    seconds: int = 0

    def rename_times_to_instructions(self) -> None:
        """For a guest whose clock has counted a nanosecond for each."""

        def renamed(label: str) -> str:
            label = re.sub(", µs$", ", thousand instructions", label)
            return re.sub(", ms$", ", million instructions", label)

        for each in self.tables:
            each.rows = {renamed(row): cells for row, cells in each.rows.items()}
            if each.kind == Kind.COMPARISON:
                each.title += INSTRUCTIONS
        for target in self.targets:
            target.text = target.text.replace("time /", "instructions /")

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), ensure_ascii=False)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        parts = {
            "machine": Machine(**record["machine"]),
            "tables": [Table(x["title"], Kind(x["kind"]), x["rows"]) for x in record["tables"]],
            "targets": [Target(**x) for x in record["targets"]],
        }
        return cls(**{**record, **parts})

    def markdown(self, details: bool) -> str:
        shown = [each for each in self.tables if details or each.kind != Kind.DETAIL]
        where = "Guest" if self.guest else "Host"
        parts = [f"**{where}, commit {self.commit}:** {self.conditions}."]
        parts += [each.markdown() for each in shown if each.rows]
        if self.targets:
            parts.append(targets_markdown("", self.targets))
        return "\n\n".join(parts)
