# SPDX-License-Identifier: Apache-2.0
"""Killing a tenant's daemon under a workload."""

import contextlib
import os
import random
import select
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig import calls
from rig.mixed import Workload
from rig.process import RunError

MOST_CALM_SECONDS = 1.0
PATIENCE_SECONDS = 60
# Every so many outages, from the second on, a successor is killed too.
DOUBLE_EVERY = 3


@dataclass
class Outage:
    kills: int
    # In seconds: from the first kill until the mount answers, and any program's longest step.
    pause: float
    step: float


def kill(pid: int) -> None:
    with open(calls.pidfd_open(pid), "rb", buffering=0) as process:
        calls.pidfd_send_signal(process.fileno(), signal.SIGKILL)
        if not select.select([process], [], [], PATIENCE_SECONDS)[0]:
            raise RunError("the daemon outlives SIGKILL")


def successor_of(keeper: int) -> int:
    """The keeper's living child. `status` would name it only once it is well under way."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                name, _, rest = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")
                state, parent, *_ = rest.split()
                if name.endswith("(tenantfsd") and int(parent) == keeper and state not in "ZX":
                    return int(pid)
        time.sleep(0.002)
    raise RunError("the keeper starts no successor")


def status_once_served(status: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        now = status()
        if not (waiting := [mount for mount in now["mounts"] if mount["state"] != "served"]):
            return now
        if time.monotonic() > deadline:
            raise RunError(f"a mount is {waiting[0]['state']}: {waiting[0]['cause']}")
        time.sleep(0.02)


def at_random(
    workload: Workload, status: Callable[[], Any], kills: int, rng: random.Random
) -> Iterator[Outage]:
    """Kill that many daemons, and check that no other dies. `status` gives the tenant's."""
    now, recovery, number = status(), 0.0, 0
    workload.await_progress()
    while kills:
        before, number = now, number + 1
        count = min(kills, 2 if number % DOUBLE_EVERY == 2 else 1)
        time.sleep(rng.uniform(0, MOST_CALM_SECONDS))
        workload.take_longest_step()
        began = time.monotonic()
        kill(before["pid"])
        if count == 2:
            successor = successor_of(before["keeper_pid"])
            time.sleep(rng.uniform(0, recovery))
            kill(successor)
        killed = time.monotonic()
        # Only a daemon answers this, and it asks Ceph.
        os.statvfs(workload.root)
        pause = time.monotonic() - began
        now = status_once_served(status)
        recovery = time.monotonic() - killed
        # A successor that is killed before it has the ledger is not counted.
        if not 0 < (deaths := now["restarts"] - before["restarts"]) <= count:
            raise RunError(f"{deaths} daemons died of {count} kills")
        workload.await_progress()
        kills -= count
        yield Outage(count, pause, workload.take_longest_step())
