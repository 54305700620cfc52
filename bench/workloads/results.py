# SPDX-License-Identifier: Apache-2.0
"""The papers' results, and their tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rig.report import Summary, table
from workloads.base import WAITS

OURS = "tenantfs"


@dataclass
class Result:
    paper: str
    row: str
    unit: str
    place: str
    stack: str
    summary: Summary


def distinct(words: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(words))


def grid(results: Iterable[Result]) -> dict[str, dict[str, Summary]]:
    """By row and stack. They must be of one place."""
    rows: dict[str, dict[str, Summary]] = {}
    for each in results:
        label = each.row if each.unit == WAITS else f"{each.row}, {each.unit}"
        rows.setdefault(label, {})[each.stack] = each.summary
    return rows


def figures_table(place: str, results: list[Result]) -> str:
    """The best median of a row is bold."""
    names, lines = distinct(each.stack for each in results), []
    for label, cells in grid(results).items():
        best = min(each.median for each in cells.values())
        texts = {name: each.text(digits=int(best < 100)) for name, each in cells.items()}
        texts |= {name: f"**{texts[name]}**" for name in cells if cells[name].median == best}
        lines.append([label, *(texts.get(name, "") for name in names)])
    return table([place, *names], lines)


def waits_table(place: str, results: list[Result]) -> str:
    names = distinct(each.stack for each in results)
    lines = [
        [label, *(f"{cells[name].median:,.0f}" if name in cells else "" for name in names)]
        for label, cells in grid(results).items()
    ]
    return table([f"{place}: waits", *names], lines)


def tables(results: list[Result]) -> Iterator[str]:
    for place in distinct(each.place for each in results):
        here = [each for each in results if each.place == place]
        yield figures_table(place, [each for each in here if each.unit != WAITS])
        if waits := [each for each in here if each.unit == WAITS]:
            yield waits_table(place, waits)
