# SPDX-License-Identifier: Apache-2.0
"""Random operations on clones of random stacks give what a plain directory gives.

TENANTFS_MODEL_SECONDS  try seeds for this long in each configuration, instead of a fixed few
TENANTFS_MODEL_SEED     the first seed
TENANTFS_MODEL_SHRINK   seconds to spend on shrinking each failure
TENANTFS_MODEL_CASE     a file to replay, instead of those in cases/

A failure is shrunk and printed as JSON. Saved in cases/, it is a regression test.
"""

import itertools
import json
import os
import time
import zlib
from pathlib import Path

import pytest

from model import runner
from model.effort import MODEL_SECONDS, scaled
from model.shrink import Shrinker, dump

SHRINK_SECONDS = float(os.environ.get("TENANTFS_MODEL_SHRINK", "30"))
SEEDS = scaled(guest=1, host=8, long=None)
STEPS = 300
MOST_FAILURES = 3

CASES = sorted(Path(__file__).parent.glob("cases/*.json"))
if "TENANTFS_MODEL_CASE" in os.environ:
    CASES = [Path(os.environ["TENANTFS_MODEL_CASE"])]


def seeds(configuration):
    """By default each configuration has seeds of its own, which makes a run cover more."""
    own = zlib.crc32(str(configuration).encode()) % 1000 * 100_000
    first = int(os.environ.get("TENANTFS_MODEL_SEED", own))
    if not MODEL_SECONDS:
        return range(first, first + (SEEDS or 1))
    deadline = time.monotonic() + MODEL_SECONDS
    return itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(first))


@pytest.mark.timeout(MODEL_SECONDS + MOST_FAILURES * SHRINK_SECONDS + 300)
def test_random_operations_match_a_plain_directory(configuration, store, new_tenant, scratch):
    where = store, new_tenant(), scratch
    tried, failures = [], []
    for seed in seeds(configuration):
        tried.append(seed)
        case, problem = runner.explore(seed, STEPS, *where)
        if not problem:
            continue
        small = Shrinker(case, problem, lambda case: runner.replay(case, *where), SHRINK_SECONDS)
        small.shrink()
        failures.append(f"seed {seed}, {problem}\nshrunk, {small.problem}\n{dump(small.case)}")
        if len(failures) == MOST_FAILURES:
            break
    print(f"{configuration}: seeds {tried[0]} to {tried[-1]}, of {STEPS} steps each")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


@pytest.mark.parametrize("path", CASES, ids=[path.stem for path in CASES])
def test_a_case_that_once_failed_matches(path, store, tenant, new_tenant, scratch):
    case = json.loads(path.read_text())
    restarts = any(step[1] == "restart" for step in case["steps"])
    assert runner.replay(case, store, new_tenant() if restarts else tenant, scratch) is None
