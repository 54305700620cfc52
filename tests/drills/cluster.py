# SPDX-License-Identifier: Apache-2.0
"""A cluster that a test may disturb."""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import kernel
from harness.programs import CHECKOUT, run

CLONE_NEWNET = 0x40000000
FAULT = CHECKOUT / "tools/ceph-fault"

DRILL = [
    pytest.mark.stores("ceph"),
    pytest.mark.host_only("it starts a cluster of its own"),
]


def _enter_network(fd: int) -> None:
    kernel.checked(kernel.libc.setns(fd, CLONE_NEWNET))


class Cluster:
    """A tools/with-ceph whose command only waits. Its methods work while it is `entered`."""

    def __init__(self) -> None:
        command = [str(CHECKOUT / "tools/with-ceph"), "sh", "-c", 'echo "$CEPH_CONF"; exec cat']
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        assert self._process.stdout
        self.conf = self._process.stdout.readline().strip()
        assert self.conf, "the cluster did not start"

    def close(self) -> None:
        self._process.communicate(timeout=60)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """This thread, and what it starts, see this cluster in place of the suite's."""
        with (
            open("/proc/thread-self/ns/net", "rb") as outside,
            open(f"/proc/{self._process.pid}/ns/net", "rb") as inside,
            pytest.MonkeyPatch.context() as patch,
        ):
            patch.setenv("CEPH_CONF", self.conf)
            _enter_network(inside.fileno())
            try:
                yield
            finally:
                _enter_network(outside.fileno())

    def ceph(self, *arguments: object) -> Any:
        """Run the ceph command, and return what it prints as JSON."""
        assert os.environ["CEPH_CONF"] == self.conf
        return json.loads(run("ceph", "--format=json", *arguments).stdout.strip() or "null")

    def fault(self, *arguments: object) -> None:
        assert os.environ["CEPH_CONF"] == self.conf
        run(FAULT, *arguments)

    @contextlib.contextmanager
    def without(self, daemon: str) -> Iterator[None]:
        """The "mds" or the "osd" is down during the block, and starts again after it."""
        self.fault("stop", daemon)
        try:
            yield
        finally:
            self.fault("start", daemon)

    @contextlib.contextmanager
    def unreachable(self) -> Iterator[None]:
        self.fault("cut")
        try:
            yield
        finally:
            self.fault("mend")

    def evict(self, pid: int) -> None:
        self.fault("evict", pid)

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
        self.ceph("tell", "mds.a", "client", "evict")

    def make_key(self, name: str, keyring: Path, osd: str = "allow rw tag cephfs data=*") -> None:
        """A new key that may use the filesystem, and nothing else."""
        caps = "mon", "allow r", "mds", "allow rw", "osd", osd
        run("ceph", "auth", "get-or-create", f"client.{name}", *caps, "-o", keyring)
