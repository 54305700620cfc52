# SPDX-License-Identifier: Apache-2.0
"""The page of figures and the README's table say what the results say, and of which commit."""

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
    command = next(x.command for x in plan.PLAN if (x.benchmark, x.guest) == (benchmark, guest))
    tables = [Table("", Kind.COMPARISON, rows)]
    return Result(benchmark, guest, commit, machine, tables=tables, command=command)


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
    page = text.page_of([result := result_of("real_trees", {})])
    lacking = re.findall(r"^`(.*)` failed or had no time", page, re.MULTILINE)
    assert sorted(lacking) == sorted(x.command for x in plan.PLAN if x.command != result.command)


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
    assert len(headlines.split()) <= 180
    readme = text.readme_with(f"before\n{text.BEGIN}old\n{text.END}after\n", headlines)
    assert readme == f"before\n{text.BEGIN}\n{headlines}\n{text.END}after\n"


def test_a_part_that_is_measured_again_leaves_the_others_and_their_commit():
    kept = [result_of(x, {f"{x}, ms": {"tenantfs": [1]}}) for x in ("everyday", "clones")]
    new = result_of("everyday", {"everyday, ms": {"tenantfs": [2]}}, commit="def5678")
    page = text.page_of(plan.merged(kept, [new]))
    assert "- Commits: tenantfs def5678, abc1234." in page
    for result, figure in (new, "2"), (kept[1], "1"):
        assert cells_of(page, f"{result.benchmark}, ms")[0] == figure
        assert cells_of(page, f"`{result.command}`")[0] == result.commit
        above = page[: page.index(f"| {result.benchmark}, ms")]
        assert re.findall(r"\*\*Host, commit (\w+):", above)[-1] == result.commit


def test_a_result_of_a_command_that_has_left_the_plan_is_not_kept():
    result = result_of("clones", {})
    result.command += " --clones 1"
    assert plan.merged([result], []) == []


def test_parts_are_chosen_by_their_commands_and_a_text_that_none_has_is_refused():
    chosen = plan.runs_with(["tree python", "first_touch"])
    assert sorted(x.benchmark for x in chosen) == ["first_touch"] * 3 + ["real_trees"]
    with pytest.raises(RunError, match="has 'frist_touch'"):
        plan.runs_with(["clones", "frist_touch"])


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
