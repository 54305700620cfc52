# SPDX-License-Identifier: Apache-2.0
"""The benchmark of posting judges each row by its own target, and plans what it is asked for."""

import argparse
import runpy
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from rig.process import CHECKOUT, RunError

pytestmark = pytest.mark.host_only("it mounts nothing")


@pytest.fixture(scope="module")
def bench():
    # By its path, since the tests of posting have that name too.
    return SimpleNamespace(**runpy.run_path(str(CHECKOUT / "bench/posting.py")))


def targets_of(bench, samples):
    figures = bench.Figures()
    for column, sample in samples:
        figures.add("Local", column, sample)
    report = bench.Report(argparse.Namespace(guest=True))
    figures.targets_add(report)
    return {each.text: (each.value, each.bound) for each in report.result.targets}


def timed(bench, name):
    times = {bench.OURS: (10, 60), bench.NO_POSTING: (100, 120), bench.PEER: (40, 30)}
    return [
        (column, bench.Sample(name, 1, milliseconds={"caller": caller, "with sync": synced}))
        for column, (caller, synced) in times.items()
    ]


def test_changes_are_judged_by_the_file_and_programs_against_no_posting(bench):
    samples = [
        (bench.OURS, bench.Sample("write", 100, round_trips=Counter(create=2, write=1))),
        (bench.OURS, bench.Sample("read", 100, is_change=False, round_trips=Counter(open=9))),
        (bench.OURS, bench.Sample("untar", round_trips=Counter(lookup=5))),
        (bench.NO_POSTING, bench.Sample("untar", round_trips=Counter(lookup=20))),
    ]
    assert targets_of(bench, samples) == {
        "Local: write: round trips for each file": (0.03, 0.02),
        "Local: untar: round trips / no posting": (0.25, 0.1),
    }


def test_a_burst_ends_with_its_caller_and_a_sustained_load_with_its_sync(bench):
    names = "first burst", "sustained", "first burst, busy CPUs", "sustained, busy CPUs"
    assert targets_of(bench, [each for name in names for each in timed(bench, name)]) == {
        "Local: first burst, caller: time / overlayfs's": (0.25, 0.5),
        "Local: sustained, with sync: time / overlayfs's": (2, 1.5),
        "Local: first burst, busy CPUs, caller: time / no posting": (0.1, 1),
        "Local: sustained, busy CPUs, with sync: time / no posting": (0.5, 1),
    }


def test_a_row_without_its_peer_has_no_target(bench):
    assert targets_of(bench, timed(bench, "sustained")[:2]) == {}


def test_workloads_are_chosen_by_place_and_name_and_an_empty_choice_is_refused(bench, monkeypatch):
    def chosen(only):
        monkeypatch.setattr(sys, "argv", ["posting.py", "--only", only])
        plan = bench.plan_of(bench.arguments_parse(), bench.Programs(Path("inputs")))
        return [(series.place, work.name) for series in plan for work in series.works]

    assert chosen("local: (untar|burst$)") == [("Local", "untar"), ("Local", "burst")]
    with pytest.raises(RunError, match="nothing to measure"):
        chosen("brust")
