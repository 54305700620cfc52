# SPDX-License-Identifier: Apache-2.0
"""A cluster that a test may configure and disturb, unlike the one that the suite shares."""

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


def _enter_network(fd: int) -> None:
    kernel.checked(kernel.libc.setns(fd, CLONE_NEWNET))


class Cluster:
    """A tools/with-ceph whose command only waits. Its methods work while it is `entered`."""

    def __init__(self, mds: int = 1, rtt: int = 0, **settings: object) -> None:
        """`mds` counts the active ones, `rtt` is in microseconds, and the rest are Ceph's."""
        environment = os.environ | {
            "TENANTFS_CEPH_MDS": str(mds),
            "TENANTFS_CEPH_RTT": str(rtt),
            "TENANTFS_CEPH_CONFIG": " ".join(f"{name}={value}" for name, value in settings.items()),
        }
        command = [str(CHECKOUT / "tools/with-ceph"), "sh", "-c", 'echo "$CEPH_CONF"; exec cat']
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        assert self._process.stdout
        self.conf = self._process.stdout.readline().strip()
        assert self.conf, "the cluster did not start"

    def logs(self) -> str:
        """The end of each daemon's log and any crash in it. They go when the cluster does."""
        logs = sorted(Path(self.conf).parent.glob("*.log"))
        crash = "FAILED ceph_assert|Caught signal"
        crashes = run("grep", "-hEm1", "-A15", crash, *logs, check=False)
        return run("tail", "-n", 30, *logs).stdout + crashes.stdout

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
        """The "osd", every "mds", or "mds.a" or "mds.b" is down during the block."""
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
