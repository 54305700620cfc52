# SPDX-License-Identifier: Apache-2.0
"""A process that is not the test's child."""

import contextlib
import os
import select
import signal
from collections.abc import Iterator
from pathlib import Path

from harness.programs import wait_until


class Process:
    """It is held by a descriptor, so that no signal can reach a later owner of its number."""

    _pidfd = -1

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._pidfd = os.pidfd_open(pid)

    def __del__(self) -> None:
        if self._pidfd >= 0:
            os.close(self._pidfd)

    def send(self, signal_number: int) -> None:
        """Does nothing if it has ended."""
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._pidfd, signal_number)

    def has_exited(self, within: float = 0) -> bool:
        poller = select.poll()
        poller.register(self._pidfd, select.POLLIN)
        return bool(poller.poll(within * 1000))

    def wait(self, what: str) -> None:
        assert self.has_exited(within=30), f"timed out waiting for {what} to exit"

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        status = Path(f"/proc/{self.pid}/status")
        self.send(signal.SIGSTOP)
        try:
            wait_until(lambda: "State:\tT" in status.read_text(), "the process to stop")
            yield
        finally:
            self.send(signal.SIGCONT)
