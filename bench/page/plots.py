# SPDX-License-Identifier: Apache-2.0
"""Comparisons as bars: tenantfs's figure over its best peer's, on a scale that favours neither."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from page.text import Plot
from rig.report import OURS, Table

WIN, LOSS, INK = "#56a7d8", "#ee8a4a", "#222222"
MARKERS = {
    "overlayfs": "s",
    "fuse-overlayfs": "o",
    "fuse-overlayfs 2": "X",
    "unionfs-fuse": "^",
    "ceph-fuse": "D",
    "libcephfs": "v",
    "kernel client": "P",
}
MARKER_STYLE: dict[str, Any] = {
    "color": INK,
    "markerfacecolor": "white",
    "markersize": 5,
    "linestyle": "",
}
# In inches.
WIDTH, LINE_HEIGHT, LEGEND_HEIGHT, FRAME_HEIGHT = 9.6, 0.235, 0.45, 1.1


def ratio_text(ratio: float) -> str:
    if ratio < 0.1:
        return f"1/{1 / ratio:,.0f}"
    return f"{ratio:,.{(ratio < 1) + (ratio < 10)}f}"


def row_draw(axes: Axes, line: int, figures: Table, row: str) -> list[float]:
    """Returns the ratios that must be in view."""
    (best, ratio), *others = figures.peer_ratios(row).items()
    axes.barh(line, ratio - 1, left=1, height=0.72, color=LOSS if ratio > 1 else WIN, zorder=2)
    ours = [sample / figures.median(row, best) for sample in figures.rows[row][OURS]]
    axes.hlines(line, min(ours), max(ours), INK, linewidth=1, zorder=3)
    for peer, other in others:
        axes.plot(other, line, marker=MARKERS[peer], zorder=4, **MARKER_STYLE)
    label = f"{ratio_text(ratio)} x {best}"
    axes.text(1.015, line, label, transform=axes.get_yaxis_transform(), va="center", fontsize=9)
    return [ratio, *(other for _, other in others)]


def scale_set(axes: Axes, ratios: list[float]) -> None:
    """The same reach to both sides, so that a loss is as long as an equal win."""
    reach = 1.3 * max(2, max(ratios), 1 / min(ratios))
    steps = [2, 5, 10] if reach < 20 else [3, 10, 30, 100] if reach < 150 else [10, 100, 1000]
    steps = [step for step in steps if step < reach]
    ticks = {1.0: "1"} | {float(x): str(x) for x in steps} | {1 / x: f"1/{x}" for x in steps}
    axes.set_xscale("log")
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xlim(1 / reach, reach)
    axes.minorticks_off()
    axes.set_xlabel("← tenantfs wins      tenantfs / the best peer      tenantfs loses →")
    axes.axvline(1, color=INK, linewidth=0.8, zorder=3)
    axes.grid(color="#e8e8e8", zorder=0)


def draw(plot: Plot, path: Path) -> None:
    # Each is a row of a table, or with no row that table's heading.
    lines: list[tuple[Table, str]] = []
    for figures in plot.tables:
        lines += [(figures, "")] if len(plot.tables) > 1 else []
        lines += [(figures, row) for row in figures.rows if figures.peer_ratios(row)]

    heights = [LINE_HEIGHT * len(lines), LEGEND_HEIGHT]
    figure = Figure(figsize=(WIDTH, sum(heights) + FRAME_HEIGHT), layout="constrained")
    axes, below = figure.subplots(2, height_ratios=heights)
    ratios = [x for n, (of, row) in enumerate(lines) if row for x in row_draw(axes, n, of, row)]
    scale_set(axes, ratios)
    axes.set_yticks(range(len(lines)), [row.rpartition(", ")[0] or of.title for of, row in lines])
    axes.set_ylim(len(lines) - 0.4, -0.6)
    axes.tick_params(labelsize=9, left=False, labeltop=len(lines) > 30)
    for label, (_, row) in zip(axes.get_yticklabels(), lines, strict=True):
        label.set_fontweight("normal" if row else "bold")

    marked = {peer for of, row in lines if row for peer in list(of.peer_ratios(row))[1:]}
    keys = [Line2D([], [], color=INK, linewidth=1, label="range of tenantfs's samples")]
    keys += [
        Line2D([], [], marker=marker, label=f"against {peer}", **MARKER_STYLE)
        for peer, marker in MARKERS.items()
        if peer in marked
    ]
    below.set_axis_off()
    below.legend(handles=keys, loc="center", ncols=3, fontsize=9, frameon=False).set_in_layout(
        False
    )
    axes.set_title(plot.title, fontweight="bold")
    figure.savefig(path, dpi=100, metadata={"Software": None})
