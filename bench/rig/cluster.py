# SPDX-License-Identifier: Apache-2.0
"""The daemons that tools/with-ceph started for this run. No other cluster's are touched."""

import contextlib
import json
import os
from collections.abc import Iterator, Set
from pathlib import Path

from rig import cores
from rig.process import RunError, run

DAEMONS = "ceph-mon", "ceph-osd", "ceph-mds"


def is_throwaway() -> bool:
    return os.environ.get("TENANTFS_THROWAWAY_CEPH") == "1"


def process_named(name: str) -> Path:
    """The one process with this run's network namespace and CEPH_CONF whose name starts so."""
    if not is_throwaway():
        raise RunError("this needs a throw-away cluster; run it under tools/with-ceph")
    setting = b"CEPH_CONF=" + os.environb[b"CEPH_CONF"]
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            if (
                (process / "comm").read_text().startswith(name)
                and (process / "ns/net").samefile("/proc/self/ns/net")
                and setting in (process / "environ").read_bytes().split(b"\0")
            ):
                found.append(process)
    if len(found) != 1:
        raise RunError(f"this run has {len(found)} processes called {name}, not one")
    return found[0]


class Cluster:
    def __init__(self) -> None:
        self.daemons = [process_named(name) for name in DAEMONS]

    def used_seconds(self) -> float:
        return sum(map(cores.used_seconds, self.daemons))

    @contextlib.contextmanager
    def confined(self, allowed: Set[int]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for daemon in self.daemons:
                stack.callback(cores.confine, daemon, cores.allowed(daemon))
                cores.confine(daemon, allowed)
            yield


def mds_requests() -> int | None:
    """The clients' requests so far, if the MDS has its admin socket in the cluster's directory."""
    socket = next(Path(os.environ["CEPH_CONF"]).parent.glob("*mds.*.asok"), None)
    if not socket or not is_throwaway():
        return None
    counters = json.loads(run("ceph", "--admin-daemon", socket, "perf", "dump", "mds_server"))
    return int(counters["mds_server"]["handle_client_request"])
