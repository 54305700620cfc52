# SPDX-License-Identifier: Apache-2.0
"""After any fault, an upper layer in CephFS has a state that a plain directory passed through.

That state is no older than the last sync. Unless the host was lost, it is the latest.

TENANTFS_MODEL_SECONDS  try seeds for this long on each cluster, instead of a fixed few
TENANTFS_MODEL_SEED     the first seed

A seed fixes the layers, the operations and the faults, but not how far the daemon has got at each.
"""

import itertools
import os
import random
import subprocess
import threading
import time
import traceback
from collections import Counter

import pytest

from model import hosts
from model.effort import MODEL_SECONDS
from model.loss import FAULTS, Life, World

ROUNDS = 12
MOST_FAILURES = 3
STUCK_SECONDS = 300  # for one seed
QUICK = {
    "paxos_propose_interval": 0.01,
    "paxos_min_wait": 0.005,
    "mds_reconnect_timeout": 2,
    "mds_beacon_interval": 0.5,
    "mds_beacon_grace": 600,
    "osd_heartbeat_interval": 1,
    "osd_mon_report_interval": 1,
}
CLUSTERS = [
    pytest.param(1, marks=pytest.mark.own_cluster(**QUICK), id="one-rank"),
    pytest.param(
        2, marks=pytest.mark.own_cluster(mds=2, mds_tick_interval=0.5, **QUICK), id="two-ranks"
    ),
]


def plans(ranks):
    """Yield each seed with its faults."""
    first = int(os.environ.get("TENANTFS_MODEL_SEED", ranks * 100_000))
    if not MODEL_SECONDS:
        # The two clusters share the slow ones.
        slow = [name for name, weight in FAULTS.items() if weight < 1]
        faults = [name for name in FAULTS if name not in slow[ranks - 1 :: 2]]
        yield first, random.Random(first).sample(faults, len(faults))
        quick = ["loss", "loss_while_applying", "loss", "kill_while_applying"] * 2
        yield from ((seed, quick) for seed in (first + 1, first + 2))
        return
    deadline = time.monotonic() + MODEL_SECONDS
    for seed in itertools.count(first):
        if time.monotonic() < deadline:
            yield seed, random.Random(seed).choices(list(FAULTS), list(FAULTS.values()), k=ROUNDS)
        else:
            return


def live(seed, faults, world):
    """Returns what went wrong, or None."""
    life = Life(seed, world)
    watchdog = threading.Timer(STUCK_SECONDS, life.abort)
    watchdog.start()
    try:
        life.start()
        for fault in faults:
            life.round(fault)
        life.finish()
    except AssertionError, OSError, subprocess.TimeoutExpired:
        logs = [host.tenant.log()[-3000:] for host in life.hosts]
        lines = [f"seed {seed}, after:", *map(str, life.trace[-12:]), traceback.format_exc(), *logs]
        return "\n".join(lines)
    finally:
        watchdog.cancel()
        life.clean()
    life.remove_layers()
    return None


@pytest.mark.stores("ceph")
@pytest.mark.modes("off")
@pytest.mark.timeout(MODEL_SECONDS + 600)
@pytest.mark.parametrize("ranks", CLUSTERS)
def test_a_fault_leaves_a_state_that_a_plain_directory_passed_through(
    ranks, own_cluster, store, new_tenant, private_tenants, scratch, capsys
):
    def end_tenant(tenant):
        tenant.log_file.unlink(missing_ok=True)
        problems = private_tenants.pop(tenant.name).close()
        assert not problems, "\n".join(problems)

    failures, counts = [], Counter()
    with hosts.start_helpers() as helpers, hosts.servers_supervised(helpers, counts):
        world = World(own_cluster, ranks, store, scratch, new_tenant, end_tenant, helpers, counts)
        for seed, faults in plans(ranks):
            world.counts["seeds"] += 1
            if problem := live(seed, faults, world):
                failures.append(problem)
            if len(failures) == MOST_FAILURES:
                break
    with capsys.disabled():
        print(f"\n{ranks} rank(s), up to seed {seed}:", dict(sorted(world.counts.items())))
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
