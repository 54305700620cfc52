#!/usr/bin/python3 -B
# SPDX-License-Identifier: Apache-2.0
"""Write the results of bench/papers.py into docs/internals/papers.md, as tables and plots."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from rig.process import CHECKOUT, RunError, run_main
from rig.report import Machine, Summary
from workloads.base import TIME
from workloads.results import OURS, Result, distinct, grid, tables

PAGE = CHECKOUT / "docs/internals/papers.md"
PLOTS = "papers"
MARK = "<!-- bench/papers_page.py writes what follows. -->\n"
MARKERS = {
    "overlayfs": ("s", "#0072b2"),
    "fuse-overlayfs": ("o", "#d55e00"),
    "unionfs-fuse": ("^", "#009e73"),
    "ceph-fuse": ("D", "#cc79a7"),
    "libcephfs": ("x", "#000000"),
}


def plot(title: str, results: list[Result], path: Path) -> None:
    """Each peer's time over tenantfs's median, with a line from its least to its most."""
    rows = grid(results)
    figure = Figure(figsize=(9, 1.6 + 0.26 * len(rows)), layout="constrained")
    axes = figure.subplots()
    peers = distinct(each.stack for each in results if each.stack != OURS)
    for index, peer in enumerate(peers):
        shift = 0.18 * (index - (len(peers) - 1) / 2)
        marker, colour = MARKERS[peer]
        points = []
        for line, cells in enumerate(rows.values()):
            if theirs := cells.get(peer):
                ours, height = cells[OURS].median, line + shift
                points.append((theirs.median / ours, height))
                axes.hlines(height, theirs.least / ours, theirs.most / ours, colour, lw=0.8)
        axes.plot(*zip(*points, strict=True), marker, color=colour, markersize=4, label=peer)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(rows)), [label.removesuffix(f", {TIME}") for label in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlabel("The peer's time / tenantfs's. Left of 1, tenantfs loses.")
    axes.set_title(title)
    axes.grid(color="#e5e5e5")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    figure.savefig(path, dpi=90)


def section(record: dict[str, Any]) -> Iterator[str]:
    rows = record["results"]["rows"]
    results = [Result(**row | {"summary": Summary(**row["summary"])}) for row in rows]
    machine = Machine(**record["machine"])
    name = "Guest" if record["guest"] else "Host"
    title = name + (", emulated" if machine.emulated else "")
    versions = ", ".join(map(" ".join, record["versions"].items()))
    yield f"## {title}"
    yield (
        f"- Machine: {machine}\n- Versions: {versions}\n"
        f"- Fast path: {'on' if record['fast_path'] else 'off'}\n"
        f"- Scale {record['scale']:g}; median (least-most) of {record['rounds']} rounds"
    )
    for place in distinct(each.place for each in results):
        here = [each for each in results if each.place == place]
        path = Path(PLOTS, f"{name} {place}.png".lower().replace(" ", "-"))
        plot(f"{place} ({title})", [each for each in here if each.unit == TIME], PAGE.parent / path)
        yield f"![{place}: each peer's time over tenantfs's]({path})"
        yield from tables(here)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="what bench/papers.py --json wrote")
    path = parser.parse_args().results
    try:
        records = [json.loads(line) for line in path.read_text().splitlines()]
        # The last run of each machine counts.
        last = {each["guest"]: each for each in records if each["benchmark"] == "papers"}
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path} is not what --json writes: {error}") from error
    if not last:
        raise RunError(f"{path} has no run of bench/papers.py")
    method, mark, _ = PAGE.read_text().partition(MARK)
    if not mark:
        raise RunError(f"{PAGE} lacks the line {MARK.strip()}")
    (PAGE.parent / PLOTS).mkdir(exist_ok=True)
    parts = [part for guest in sorted(last) for part in section(last[guest])]
    PAGE.write_text("\n\n".join([method + mark.strip(), *parts]) + "\n")
    return 0


if __name__ == "__main__":
    run_main(main)
