# SPDX-License-Identifier: Apache-2.0
"""Random operations give what a plain directory gives, though daemons die in and between them."""

import contextlib
import os
import random
import zlib

import pytest

from crash.shim import Steps
from model import generate, runner
from model.effort import patient, scaled

SEEDS = scaled(guest=1, host=2, long=50)
STEPS = scaled(guest=60, host=200, long=300)
DEATHS = scaled(guest=3, host=10, long=30)
EVENTS = {"drop_caches": 5, "remount": 1, "compare": 1}


@patient
@pytest.mark.spares_guest
@pytest.mark.parametrize("number", range(SEEDS))
def test_random_operations_match_a_plain_directory_across_failovers(
    configuration, store, tenant, crashes, scratch, number
):
    own = zlib.crc32(str(configuration).encode()) % 1000 * 100_000
    seed = int(os.environ.get("TENANTFS_MODEL_SEED", own)) + number
    rng = random.Random(seed)
    setup = generate.random_setup(rng)
    choosers = [generate.Chooser(rng) for _ in setup["clones"]]
    print(f"seed {seed}")
    crashes.among = Steps.OF_A_REQUEST | Steps.OF_A_BACKLOG

    def operate(run):
        index = rng.choice([0, 0, *range(len(choosers))])
        step = [index, *choosers[index].choose(run.pairs[index].oracle)]
        print(step)
        run.step(*step)

    with runner.running(setup, store, tenant, scratch) as run:
        for _ in range(DEATHS):
            # A mount that is under way may fail, so only operations run while a death is due.
            with contextlib.ExitStack() as stack:
                stack.callback(lambda: print(f"a death at {crashes.where}"))
                stack.enter_context(crashes.at(rng.randint(1, 2 * STEPS // DEATHS)))
                for _ in range(STEPS // DEATHS):
                    operate(run)
            step = [rng.randrange(len(choosers)), *rng.choices(list(EVENTS), list(EVENTS.values()))]
            print(step)
            run.step(*step)
