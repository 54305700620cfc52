# SPDX-License-Identifier: Apache-2.0
"""The page of figures and the README's table say what the results say, and of one commit."""

import json
import re
import subprocess

import pytest

from page import plan, text
from rig.process import RunError
from rig.report import Kind, Machine, Result, Table, Target

pytestmark = pytest.mark.host_only("it only formats text")


def result_of(benchmark, rows, guest=False, commit="abc1234"):
    machine = Machine("6.12", "a processor", 2, emulated=guest)
    return Result(benchmark, guest, commit, machine, tables=[Table("", Kind.COMPARISON, rows)])


def headline_results(ours, theirs):
    rows = {}
    for each in text.HEADLINES:
        found = rows.setdefault((each.benchmark, each.guest), {})
        found.setdefault(each.row, {})["tenantfs"] = [ours]
        for peer in each.peers:
            found.setdefault(peer.row or each.row, {})[peer.column] = [theirs]
    return [result_of(benchmark, found, guest) for (benchmark, guest), found in rows.items()]


def cells_of(markdown, label):
    [line] = [each for each in markdown.splitlines() if each.startswith(f"| {label}")]
    return [cell.strip() for cell in line.split("|")[2:-1]]


def test_a_row_is_compared_with_its_best_peer_and_never_with_an_option_of_tenantfs():
    cells = {"slow": [40], "tenantfs": [18, 20, 26], "tenantfs, tuned": [1], "fast": [8]}
    page = text.page_of([result_of("clones", {"start, ms": cells})])
    assert cells_of(page, "start, ms") == ["20 ±4", "1", "40", "8", "2.50"]


def test_a_negative_growth_of_memory_has_no_ratio():
    page = text.page_of([result_of("clones", {"memory, MiB": {"tenantfs": [3], "peer": [-1]}})])
    assert cells_of(page, "memory, MiB") == ["3", "-1", ""]


def test_a_target_is_judged_by_its_figure():
    result = result_of("clones", {})
    result.targets = [Target("time", 1.3, 1.2, True), Target("speed", 11, 10, False)]
    page = text.page_of([result])
    assert cells_of(page, "time") == ["≤ 1.20", "1.30", "**no**"]
    assert cells_of(page, "speed") == ["≥ 10", "11", "yes"]


def test_the_page_names_each_run_that_it_lacks():
    page = text.page_of([result_of("everyday", {})])
    lacking = re.findall(r"^`(.*)` failed or had no time", page, re.MULTILINE)
    assert sorted(lacking) == sorted(x.command for x in plan.PLAN if x.benchmark != "everyday")


def test_saved_results_give_the_same_page():
    results = headline_results(1.5, 4)
    results[0].targets = [Target("time", 1.3, 1.2, True)]
    loaded = [Result.from_record(json.loads(each.to_json())) for each in results]
    assert text.page_of(loaded) == text.page_of(results)


@pytest.mark.parametrize(
    ("ours", "verdict"), [(10, "3.0x faster"), (31, "about as fast"), (600, "20x slower")]
)
def test_the_readme_gets_a_short_table_that_follows_the_results(ours, verdict):
    headlines = text.headlines_of(headline_results(ours, 30))
    assert headlines.count(verdict) == sum(len(each.peers) for each in text.HEADLINES)
    assert len(headlines.split()) <= 170
    readme = text.readme_with(f"before\n{text.BEGIN}old\n{text.END}after\n", headlines)
    assert readme == f"before\n{text.BEGIN}\n{headlines}\n{text.END}after\n"


def test_results_of_two_commits_are_refused():
    with pytest.raises(RunError, match="abc1234, def5678"):
        text.page_of([result_of("clones", {}), result_of("everyday", {}, commit="def5678")])


def test_only_the_generated_files_may_differ_from_the_commit(tmp_path):
    def git(*arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True)

    git("init", "-q")
    (tmp_path / "main.c").write_text("old")
    git("add", ".")
    git("commit", "-qm", "first")
    (tmp_path / plan.ASSETS).mkdir(parents=True)
    for name in plan.PAGE, plan.README, f"{plan.ASSETS}/results.json":
        (tmp_path / name).write_text("generated")
    assert plan.clean_commit(tmp_path) == git("rev-parse", "HEAD")[:7]
    (tmp_path / "main.c").write_text("new")
    with pytest.raises(RunError, match=r"differ: main\.c$"):
        plan.clean_commit(tmp_path)
