# SPDX-License-Identifier: Apache-2.0
"""A cluster that a test may disturb."""

from pathlib import Path
from typing import Any

import pytest

from harness import cluster
from harness.programs import run

DRILL = [
    pytest.mark.stores("ceph"),
    pytest.mark.host_only("it starts a cluster of its own"),
]


class Cluster(cluster.Cluster):
    """With what the drills ask of the monitor and the MDS."""

    def mds(self) -> Any:
        """What the monitor knows of it."""
        ranks = self.ceph("fs", "get", "cephfs")["mdsmap"]["info"].values()
        return next(iter(ranks), {"gid": None, "state": "down"})

    def sessions(self) -> list[Any]:
        return list(self.ceph("tell", "mds.a", "session", "ls"))

    def address_of(self, pid: int) -> str:
        (found,) = [s for s in self.sessions() if s["client_metadata"].get("pid") == str(pid)]
        return "{addr}/{nonce}".format(**found["entity"]["addr"])

    def blocklist(self, address: str) -> None:
        self.ceph("osd", "blocklist", "add", address)

    def blocklisted(self) -> set[str]:
        return set(self.ceph("osd", "dump")["blocklist"])

    def evict_all(self) -> None:
        """Also after each test, or the next would wait a minute for the clients that it killed."""
        # Ceph 20 wants a filter, and 16 does not know its "id=*".
        self.ceph("tell", "mds.a", "client", "evict", "reconnecting=false")

    def make_key(self, name: str, keyring: Path, osd: str = "allow rw tag cephfs data=*") -> None:
        """A new key that may use the filesystem, and nothing else."""
        caps = "mon", "allow r", "mds", "allow rw", "osd", osd
        run("ceph", "auth", "get-or-create", f"client.{name}", *caps, "-o", keyring)
