# SPDX-License-Identifier: Apache-2.0
"""Another client's change, placed exactly between two steps of the daemon."""

import errno
import os
import signal
from concurrent.futures import ThreadPoolExecutor

from crash.shim import Fault, Shim
from harness.programs import wait_until

NEVER = 1 << 32


def outcome(operation):
    """The name of the error, or "done"."""
    try:
        operation()
    except OSError as error:
        return errno.errorcode[error.errno]
    return "done"


class Races:
    """Make it before the tenant's first mount."""

    def __init__(self, tenant, directory):
        self._tenant, self._directory = tenant, directory
        self._shim = Shim(directory)
        tenant.env |= self._shim.environment

    def steps(self, operation):
        """The names of the steps that the operation takes."""
        with self._shim.armed(Fault.KILL, NEVER):
            operation()
        return self._shim.trace

    def interleave(self, operation, step, rival, *, dies=False):
        """Call `rival` before that step on CephFS. With `dies` the daemon then never takes it."""
        shim = self._shim
        with ThreadPoolExecutor(1) as pool:
            with shim.armed(Fault.HOLD, step):
                result = pool.submit(outcome, operation)
                wait_until(lambda: shim.hit or result.done(), f"step {step}")
                assert shim.hit, shim.trace
                rival()
                if dies:
                    self._shim = Shim(self._directory)
                    os.kill(self._tenant.pid, signal.SIGKILL)
                    self._tenant.expect_successor()
            return result.result()

    def interleave_and_die_later(self, operation, step, rival, later):
        """Call `rival` before that step on CephFS. The daemon dies `later` steps after it."""
        doomed = self._shim
        with ThreadPoolExecutor(1) as pool, doomed.armed(Fault.HOLD, step):
            result = pool.submit(outcome, operation)
            wait_until(lambda: doomed.hit or result.done(), f"step {step}")
            assert doomed.hit, doomed.trace
            rival()
            self._shim = Shim(self._directory)
            with doomed.armed(Fault.KILL, later):
                self._tenant.expect_successor()
            return result.result()

    def fail_over(self, operation, step, rival):
        """The daemon dies before that step in a local store, and `rival` precedes its successor."""
        doomed, self._shim = self._shim, Shim(self._directory)
        with ThreadPoolExecutor(1) as pool:
            with self._tenant.keeper.stopped(), doomed.armed(Fault.KILL, step):
                result = pool.submit(outcome, operation)
                self._tenant.daemon.wait("the daemon")
                rival()
            self._tenant.expect_successor()
            return result.result()
