# SPDX-License-Identifier: Apache-2.0
"""The test's side of faults.c."""

import contextlib
import ctypes
import enum
import mmap

from harness.programs import BUILD

LIBRARY = BUILD / "tests/faults.so"


class Fault(enum.IntEnum):
    NONE = 0
    KILL = 1
    FAIL = 2
    FILL = 3
    HOLD = 4


class Steps(enum.IntFlag):
    """Which calls count as steps."""

    LOCAL = 1  # changes of a local store, and replies if failover/replies.c is there
    CEPH = 2
    FLUSHES = 4  # waits for whatever the Ceph client has buffered
    RECORDS = 8  # changes of a staged store, which cannot be made to fail
    DISK_SYNCS = 16  # of a whole local store
    CHANGES = LOCAL | CEPH
    # With a staged store: what a request does, and what comes of that later.
    OF_A_REQUEST = LOCAL | RECORDS
    OF_A_BACKLOG = CEPH | FLUSHES


def failover_under(fault):
    """The setting for a test that examines what the fault leaves to the next mount."""
    return "off" if fault == Fault.KILL else "on"


class _Control(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("fault", "at", "classes", "steps", "hits", "reads")),
        ("trace", ctypes.c_char * 24 * 256),
    )


class Shim:
    """Steers the daemons that start with `environment`. A step is a call that changes a store.

    A later shim in the same directory takes over the daemons that start after it was made.
    """

    def __init__(self, directory):
        assert LIBRARY.exists(), f"{LIBRARY} is missing; `make test-programs` builds it"
        path = directory / "faults"
        path.unlink(missing_ok=True)
        path.write_bytes(bytes(ctypes.sizeof(_Control)))
        with path.open("r+b") as stream:
            self._control = _Control.from_buffer(mmap.mmap(stream.fileno(), 0))
        self.environment = {"LD_PRELOAD": str(LIBRARY), "TENANTFS_FAULTS": str(path)}

    @contextlib.contextmanager
    def armed(self, fault, step, among=Steps.CHANGES):
        """The fault takes the place of that step of the block, counted from 1."""
        self._control.steps = self._control.hits = 0
        self._control.at, self._control.classes = step, among
        self._control.fault = fault
        try:
            yield
        finally:
            self._control.fault = Fault.NONE

    @property
    def hit(self):
        """Whether the last block got as far as its fault."""
        return self._control.hits > 0

    @property
    def trace(self):
        """The steps of the last block."""
        return [name.value.decode() for name in self._control.trace[: self._control.steps]]

    @property
    def reads(self):
        """How many directory entries and attributes the daemon has asked its stores for."""
        return self._control.reads
