# SPDX-License-Identifier: Apache-2.0
"""The page and the README's table as Markdown. What they say of a result is computed from it."""

import re
from dataclasses import dataclass
from pathlib import Path
from string import Template

from page.plan import ASSETS, DELAY_US, PAGE, PLAN, Run
from rig.process import RunError
from rig.report import INSTRUCTIONS, OURS, Kind, Result, Table, number, table

TEMPLATE = Path(__file__).with_name("benchmarks.md.in")
BEGIN, END = "<!-- figures -->\n", "<!-- /figures -->\n"
# The README calls a ratio that is nearer to 1 than this "about as fast".
LEVEL = 1.1


@dataclass
class Plot:
    file: str
    title: str
    tables: list[Table]


def comparisons(results: list[Result]) -> list[Table]:
    """Those of times."""
    tables = (x for each in results for x in each.tables if x.kind == Kind.COMPARISON)
    return [x for x in tables if not x.title.endswith(INSTRUCTIONS)]


def plots_of(results: list[Result]) -> list[Plot]:
    everyday = [each for each in results if each.benchmark in ("everyday", "syncs", "copy_up")]
    papers = [each for each in results if each.benchmark == "papers" and not each.guest]
    host = [each for each in results if not each.guest and each not in everyday + papers]
    guest = [each for each in results if each.guest]
    emulated = ", emulated" * any(each.machine.emulated for each in guest)
    plots = [
        Plot("everyday.png", "Everyday changes, on the host", comparisons(everyday)),
        Plot(
            "host.png", "Starting containers and using their image, on the host", comparisons(host)
        ),
        Plot("guest.png", f"With the fast path, in the guest{emulated}", comparisons(guest)),
        Plot("papers.png", "The papers' workloads, on the host", comparisons(papers)),
    ]
    return [plot for plot in plots if plot.tables]


def missing_of(results: list[Result]) -> list[Run]:
    done = {each.command for each in results}
    return [run for run in PLAN if run.command not in done]


def commits_of(results: list[Result]) -> str:
    commits = list(dict.fromkeys(each.commit for each in results))
    if len(commits) == 1:
        return f"Commit: tenantfs {commits[0]}"
    return f"Commits: tenantfs {', '.join(commits)}. Each table and command names its own."


def conditions_of(results: list[Result]) -> str:
    lines = [f"- {commits_of(results)}"]
    for name, guest in ("Host", False), ("Guest", True):
        here = [each for each in results if each.guest == guest]
        fast_path = "off" if all(each.fast_path_off for each in here) else "on"
        for machine in sorted({str(each.machine) for each in here}):
            lines.append(f"- {name}: {machine}; the fast path is {fast_path}")
    versions = {pair for each in results for pair in each.versions.items()}
    ordered = sorted(map(" ".join, versions), key=str.casefold)
    return "\n".join([*lines, f"- Versions: {', '.join(ordered)}"])


def page_of(results: list[Result]) -> str:
    missing = missing_of(results)
    parts = {
        "conditions": conditions_of(results),
        "plots": "\n\n".join(
            f"![{x.title}]({Path(ASSETS).name}/{x.file})" for x in plots_of(results)
        ),
        "runs": table(
            ["Command", "Commit", "Seconds"],
            ([f"`{x.command}`", x.commit, str(x.seconds)] for x in results),
        ),
    }
    for benchmark in {run.benchmark for run in PLAN}:
        found = sorted((x for x in results if x.benchmark == benchmark), key=lambda x: x.guest)
        blocks = [each.markdown(details=False) for each in found]
        blocks += [
            f"`{run.command}` failed or had no time, so its figures are missing."
            for run in missing
            if run.benchmark == benchmark
        ]
        parts[benchmark] = "\n\n".join(blocks)
    return Template(TEMPLATE.read_text()).substitute(parts)


@dataclass
class Peer:
    name: str
    column: str
    # Unless it is in tenantfs's row.
    row: str = ""


@dataclass
class Headline:
    """A row of the README's table."""

    task: str
    benchmark: str
    row: str
    peers: list[Peer]
    guest: bool = False


ON_LOCAL = [Peer(name, name) for name in ("overlayfs", "fuse-overlayfs")]
STACKED = Peer("fuse-overlayfs on ceph-fuse", "fuse-overlayfs")
HEADLINES = [
    Headline(
        "Start one more Debian container in CephFS",
        "clones",
        "CephFS: further clone, ms",
        [Peer("unionfs-fuse on ceph-fuse", "unionfs-fuse")],
    ),
    Headline(
        "First small write to a 256 MiB image file in CephFS",
        "copy_on_write",
        "CephFS: first write to 256 MiB, ms",
        [STACKED],
    ),
    Headline(
        "A new container reads a small file, with the fast path",
        "first_touch",
        "Small files, as root, µs",
        ON_LOCAL,
        guest=True,
    ),
    Headline(
        "Write 1,024 small files, with the fast path",
        "posting",
        "Local: first burst, caller, ms",
        ON_LOCAL[:1],
        guest=True,
    ),
    # Not the sum of the five: overlayfs copies the data for `chown -R`, which hides the other four.
    Headline("Untar Python's library on a local disk", "everyday", "Local: untar, ms", ON_LOCAL),
    Headline(
        f"Untar, `cp -al`, `chown -R`, SQLite and `rm -rf` in CephFS, {DELAY_US / 1000:g} ms away",
        "everyday",
        "CephFS: all five, ms",
        [
            Peer("overlayfs on a local disk", "overlayfs", "Local: all five, ms"),
            Peer("plain ceph-fuse", "ceph-fuse"),
            STACKED,
        ],
    ),
]


def verdict(time_ratio: float, peer: str) -> str:
    if 1 / LEVEL < time_ratio < LEVEL:
        return f"about as fast as {peer}"
    factor = max(time_ratio, 1 / time_ratio)
    times = f"{factor:,.{int(factor < 10)}f}x"
    return f"**{times} slower** than {peer}" if time_ratio > 1 else f"{times} faster than {peer}"


def headline_row(headline: Headline, result: Result) -> str:
    [figures], row = comparisons([result]), headline.row
    value, unit = figures.median(row, OURS), row.rpartition(", ")[2]
    against = "; ".join(
        verdict(value / figures.median(peer.row or row, peer.column), peer.name)
        for peer in headline.peers
    )
    if unit == "ms" and value >= 1000:
        value, unit = value / 1000, "s"
    emulated = " (emulated)" * result.machine.emulated
    return f"| {headline.task}{emulated} | {number(value)} {unit} | {against} |"


def headlines_of(results: list[Result]) -> str:
    lines = ["| Task | tenantfs takes | That is |", "|---|--:|---|"]
    lines += [
        headline_row(headline, result)
        for headline in HEADLINES
        for result in results
        if (result.benchmark, result.guest) == (headline.benchmark, headline.guest)
        and comparisons([result])
    ]
    source = f"All with default settings. [Benchmarks]({PAGE}) has the method and the rest."
    return "\n".join([*lines, "", source, ""])


def readme_with(readme: str, headlines: str) -> str:
    place = re.search(f"^{BEGIN}(.*?)^{END}", readme, re.MULTILINE | re.DOTALL)
    if not place:
        raise RunError(f"the README lacks the lines {BEGIN.strip()} and {END.strip()}")
    # A table that touches a comment is not a table to every renderer.
    return f"{readme[: place.start(1)]}\n{headlines}\n{readme[place.end(1) :]}"
