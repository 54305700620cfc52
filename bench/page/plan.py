# SPDX-License-Identifier: Apache-2.0
"""The runs behind the page, and the tree that they may be made from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rig.process import RunError, commit, run
from rig.report import Result

PAGE, README = "docs/internals/benchmarks.md", "README.md"
# Holds the plots and the results.
ASSETS = "docs/internals/benchmarks"
DELAY_US = 500
BOTH_DELAYS = f"--rtt {DELAY_US} 2000"


@dataclass(frozen=True)
class Run:
    benchmark: str
    arguments: str

    @property
    def guest(self) -> bool:
        return "--guest" in self.arguments.split()

    @property
    def has_own_cluster(self) -> bool:
        return "--rtt" in self.arguments.split()

    @property
    def command(self) -> str:
        return f"bench/{self.benchmark}.py {self.arguments}"


# Sized to take about 70 minutes on two cores, with an emulated guest. The README's come first,
# and the others by importance, since a run that is short of time leaves out the last.
PLAN = [
    Run("everyday", f"--rtt {DELAY_US} --rounds 1"),
    Run("real_trees", f"--tree python {BOTH_DELAYS} --rounds 1"),
    Run("syncs", f"{BOTH_DELAYS} --operations 100 --seconds 3 --rounds 1"),
    Run("copy_up", "--files 100 --rounds 3"),
    Run("backlog", f"{BOTH_DELAYS} --fleeting 5000 --rounds 1"),
    Run("kernel_client", f"--guest {BOTH_DELAYS} --rounds 1"),
    Run("stream", f"{BOTH_DELAYS} --rounds 1"),
    Run("real_trees", f"--tree installs {BOTH_DELAYS} --rounds 1"),
    Run("real_trees", f"--tree node {BOTH_DELAYS} --unstaged-up-to {DELAY_US} --rounds 1"),
    Run("real_trees", f"--tree node {BOTH_DELAYS} --back-to-back --no-local-upper --rounds 1"),
    Run("posting", "--guest --rounds 3"),
    Run("clones", "--clones 4 --rounds 3"),
    Run("copy_on_write", "--largest 256 --rounds 3"),
    Run("first_touch", "--guest --rounds 5"),
    Run("first_touch", "--guest --instructions --files 2000 --rounds 1"),
    Run("warm_image", "--guest --rounds 3"),
    Run("warm_image", "--guest --instructions --rounds 1"),
    Run("round_trip", "--set-parameter --calls 10000 --files 2000 --rounds 7"),
    Run("first_touch", "--rounds 3"),
    Run("papers", "--scale 0.05 --rounds 2"),
    Run("cold_start", "--rounds 3"),
    Run("clones", "--guest --clones 4 --rounds 2"),
    Run("sequential", "--size 256 --rounds 5"),
    Run("failover", "--kills 12"),
    Run("web_servers", "--rounds 2"),
    Run("example", "--guest --files 2000 --rounds 3"),
    Run("large_image", "--files 200000 --ceph-files 5000 --rounds 5"),
    Run("limits", "--rates 8 --flood-seconds 1 --rounds 2"),
    Run("contention", "--seconds 2 --io-size 256 --rounds 2"),
    Run("accounting", "--rounds 30"),
    Run("accounting", "--guest --rounds 30"),
    Run("sequential", "--guest --size 128 --rounds 5"),
    Run("copy_on_write", "--guest --largest 256 --rounds 3"),
    Run("failover", "--guest --kills 6"),
    Run("large_image", "--guest --files 20000 --ceph-files 1000 --map-entries 8192 --rounds 3"),
    Run("papers", "--guest --among Local --only '^(read|mmap).*warm' --rounds 2"),
]


def runs_with(texts: Sequence[str]) -> list[Run]:
    """Those whose command has one of the texts."""
    for text in texts:
        if not any(text in run.command for run in PLAN):
            raise RunError(f"no command of bench/page/plan.py has '{text}'")
    return [run for run in PLAN if any(text in run.command for text in texts)]


def merged(kept: Sequence[Result], new: Sequence[Result]) -> list[Result]:
    """The latest result of each run, in the plan's order. Each still has its own commit."""
    latest = {each.command: each for each in (*kept, *new)}
    return [latest[run.command] for run in PLAN if run.command in latest]


def clean_commit(checkout: Path) -> str:
    """The commit whose code the checkout holds. Only the generated files may differ."""
    outputs = (f":!{path}" for path in (PAGE, README, ASSETS))
    status = run("git", "-C", checkout, "status", "--porcelain", "-uall", "--", ".", *outputs)
    if changed := [line[3:] for line in status.decode().splitlines()]:
        raise RunError(f"figures must be of a commit, but these differ: {', '.join(changed)}")
    return commit(checkout)
