# SPDX-License-Identifier: Apache-2.0
"""A process that is not the test's child."""

import contextlib
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness.programs import wait_until
from rig import calls

STUTTER = """
import os, random, select, signal, sys, time
while not select.select([0], [], [], random.uniform(0, 0.02))[0]:
    os.kill(int(sys.argv[1]), signal.SIGSTOP)
    time.sleep(random.uniform(0, 0.04))
    os.kill(int(sys.argv[1]), signal.SIGCONT)
"""


class Process:
    """It is held by a descriptor, so that no signal can reach a later owner of its number."""

    _pidfd = -1

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._pidfd = calls.pidfd_open(pid)

    def __del__(self) -> None:
        if self._pidfd >= 0:
            os.close(self._pidfd)

    def send(self, signal_number: int) -> None:
        """Does nothing if it has ended."""
        with contextlib.suppress(ProcessLookupError):
            calls.pidfd_send_signal(self._pidfd, signal_number)

    def has_exited(self, within: float = 0) -> bool:
        poller = select.poll()
        poller.register(self._pidfd, select.POLLIN)
        return bool(poller.poll(within * 1000))

    def wait(self, what: str) -> None:
        assert self.has_exited(within=30), f"timed out waiting for {what} to exit"

    def stuttering(self) -> subprocess.Popen[bytes]:
        """In a `with` block, it is stopped and continued at random, and stopped most of the time.

        A thread would not do, since a page fault that waits for a daemon holds the interpreter.
        """
        command = sys.executable, "-c", STUTTER, str(self.pid)
        return subprocess.Popen(command, stdin=subprocess.PIPE)

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        status = Path(f"/proc/{self.pid}/status")
        self.send(signal.SIGSTOP)
        try:
            wait_until(lambda: "State:\tT" in status.read_text(), "the process to stop")
            yield
        finally:
            self.send(signal.SIGCONT)
