# SPDX-License-Identifier: Apache-2.0
"""Deaths of the daemon at chosen steps, and callers that wait for its successor."""

import contextlib
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from crash.shim import Fault, Shim, Steps
from harness import kernel
from harness.programs import BUILD, wait_until

NEVER = 1 << 32


class Crashes:
    """Make it before the tenant's first mount. A step is as in crash.shim, or else a reply.

    `among` says which steps count, and may be changed.
    """

    def __init__(self, tenant, directory):
        self.tenant, self._directory = tenant, directory
        self.shim = Shim(directory)
        self.among = Steps.CHANGES
        self.hit = self.hit_successor = False
        self.where = ""
        tenant.env |= self.shim.environment
        tenant.env["LD_PRELOAD"] += f":{BUILD}/tests/replies.so"

    @contextlib.contextmanager
    def at(self, step, successor_step=None):
        """The daemon dies at that step of the block, or else after it, and is then replaced.

        Its successor dies too, if it gets to `successor_step` before the block has ended.
        """
        assert not self.tenant.daemon.has_exited(), "the daemon died"
        doomed, self.shim = self.shim, Shim(self._directory)
        with self._killing(successor_step) if successor_step else contextlib.nullcontext():
            try:
                with doomed.armed(Fault.KILL, step, self.among):
                    yield
            finally:
                self.hit = doomed.hit
                self.where = f"step {step} of {' '.join(doomed.trace)}"
            self.tenant.daemon.send(signal.SIGKILL)
            self.tenant.daemon.wait("the daemon")
            # Not `status`: starting a program could hold up the thread that disarms.
            for point in kernel.mounts_below(self._directory) if successor_step else ():
                os.statvfs(point)
        self.hit_successor = self.shim.hit
        if successor_step:
            self.where += f", then step {successor_step} of {' '.join(self.shim.trace)}"
        # Several threads of one successor may hit, so its deaths cannot be counted.
        self.tenant.expect_successor(None if self.hit_successor else 1)

    @contextlib.contextmanager
    def tracing(self):
        """Nobody dies. `shim.trace` then names the steps of the block."""
        with self.shim.armed(Fault.KILL, NEVER, self.among):
            yield

    def once(self, trial, step):
        """Call `trial(step)`, which must use `at`, until the daemon dies within its block."""
        # Late replies to earlier requests are steps too, so a run may have fewer than its trace.
        for each in range(step, 0, -1):
            trial(each)
            if self.hit:
                return
        raise AssertionError("the shim saw no step")

    @contextlib.contextmanager
    def _killing(self, step):
        """Left armed, the shim would kill every later successor too."""
        armed, done = threading.Event(), threading.Event()

        def arm_until_hit():
            with self.shim.armed(Fault.KILL, step, self.among):
                armed.set()
                while not self.shim.hit and not done.wait(0.001):
                    pass

        with ThreadPoolExecutor(1) as pool:
            pool.submit(arm_until_hit)
            armed.wait()
            try:
                yield
            finally:
                done.set()


@contextlib.contextmanager
def started(*command, **options):
    """A program with pipes for its input and output, which does not outlive the block."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def wait_until_blocked(child):
    """Wait until a program waits for the answer to a FUSE request."""

    def is_blocked():
        assert child.poll() is None, f"{child.args} gave {child.returncode} with no daemon"
        place = Path(f"/proc/{child.pid}/wchan").read_text()
        return "request_wait_answer" in place or "fuse" in place

    wait_until(is_blocked, "the program to wait for the daemon")
