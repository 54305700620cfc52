#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Run the benchmarks of page/plan.py, and write the page of figures and the README's table.

Each result is kept as its run ends, so running this again at the same commit does only what is
missing. The page names what is missing, and the status is then 1. With --only, the other runs keep
their published results, and the page gives each result's own commit.
"""

import argparse
import json
import math
import shlex
import subprocess
import time
from pathlib import Path

from page import plots, text
from page.plan import ASSETS, PAGE, PLAN, README, Run, clean_commit, merged, runs_with
from rig.process import BUILD, CHECKOUT, RunError, run_main, say
from rig.report import Result

PUBLISHED = CHECKOUT / ASSETS / "results.json"
# So that a benchmark that hangs does not hold up the others for ever.
RUN_SECONDS = 1800


def results_load(path: Path) -> list[Result]:
    try:
        records = json.loads(path.read_text(), parse_float=lambda x: float(f"{float(x):.5g}"))
        return [Result.from_record(record) for record in records]
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path} does not hold results: {error!r}") from error


def results_save(path: Path, results: list[Result]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    new = path.with_suffix(".new")
    new.write_text("[\n" + ",\n".join(each.to_json() for each in results) + "\n]\n")
    new.replace(path)


def result_of(run: Run, seconds: float, output: Path) -> Result | None:
    """None if the benchmark failed, or was not done in that time."""
    output.unlink(missing_ok=True)
    cluster = [] if run.has_own_cluster else ["tools/with-ceph"]
    command = [*cluster, *shlex.split(run.command), "--json", str(output)]
    start = time.monotonic()
    with subprocess.Popen(command, cwd=CHECKOUT, stdin=subprocess.DEVNULL) as process:
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            say(f"{run.command} is out of time")
            return None
        finally:
            # Not SIGKILL: the benchmark has mounts to undo, and with-ceph a cluster.
            process.terminate()
    if status:
        say(f"{run.command} gave status {status}")
        return None
    result = Result.from_record(json.loads(output.read_text()))
    result.command, result.seconds = run.command, round(time.monotonic() - start)
    return result


def measure(runs: list[Run], minutes: float) -> list[Result]:
    """Returns all results of this commit, those of earlier calls included."""
    commit, deadline = clean_commit(CHECKOUT), time.monotonic() + 60 * minutes
    saved = BUILD / "figures" / f"{commit}.json"
    saved.parent.mkdir(parents=True, exist_ok=True)
    results = results_load(saved) if saved.exists() else []
    for number, run in enumerate(runs, 1):
        left = deadline - time.monotonic()
        if left <= 0 or any(each.command == run.command for each in results):
            continue
        say(f"{number} of {len(runs)}: {run.command}")
        result = result_of(run, min(left, RUN_SECONDS), saved.with_name("latest.json"))
        if clean_commit(CHECKOUT) != commit:
            raise RunError(f"the checkout left commit {commit} during the run")
        if result:
            results.append(result)
            results_save(saved, results)
    if not results:
        raise RunError("no benchmark has given a result")
    # As saved, so that --render gives the same page.
    return results_load(saved)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--minutes", type=float, default=math.inf, help="stop measuring after these"
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--only", nargs="+", metavar="TEXT", help="measure the runs whose command has one of these"
    )
    choice.add_argument(
        "--render", action="store_true", help="from the published results, with no run"
    )
    arguments = parser.parse_args()
    readme = CHECKOUT / README
    # Fails now if the README lacks the table's place, and not after the run.
    text.readme_with(readme.read_text(), "")

    runs = [] if arguments.render else runs_with(arguments.only) if arguments.only else PLAN
    kept = results_load(PUBLISHED) if arguments.render or arguments.only else []
    new = measure(runs, arguments.minutes) if runs else []
    results = merged(kept, new)
    page = text.page_of(results)
    results_save(PUBLISHED, results)
    for stale in PUBLISHED.parent.glob("*.png"):
        stale.unlink()
    for plot in text.plots_of(results):
        plots.draw(plot, PUBLISHED.parent / plot.file)
    (CHECKOUT / PAGE).write_text(page)
    readme.write_text(text.readme_with(readme.read_text(), text.headlines_of(results)))
    say(f"wrote {PAGE}, {ASSETS}/ and the table in {README}")
    for run in (missing := text.missing_of(results)):
        say(f"the page lacks {run.command}")
    outdated = [run for run in text.missing_of(new) if run in runs and run not in missing]
    for run in outdated:
        say(f"the page still has the earlier result of {run.command}")
    return 1 if missing or outdated else 0


if __name__ == "__main__":
    run_main(main)
