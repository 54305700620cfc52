# SPDX-License-Identifier: Apache-2.0
"""A mounted volume, and processes that lock its files."""

import contextlib
import errno
import os
import select
import subprocess
import sys
from pathlib import Path

import pytest

from harness import kernel
from harness.programs import wait_until

# A shared volume does not use the fast path, so the guest leaves most of its tests to the host.
SHARED = [pytest.param(x, marks=pytest.mark.spares_guest) for x in ("strict", "close-to-open")]
every_consistency = pytest.mark.parametrize("consistency", [*SHARED, "exclusive"])
shared_consistency = pytest.mark.parametrize("consistency", SHARED)
both_kinds = pytest.mark.parametrize("kind", ["flock", "lockf"])
usual_modes = pytest.mark.modes("off", "on")
NOREPLACE = 1


class Volume:
    """`volume / "a"` is a path in the mount, and `volume.other / "a"` in the second client."""

    def __init__(self, path, tenant, other, consistency, options):
        self.path = path
        self.tenant = tenant
        self.other = other
        parts = [f"volume={other.spec}", consistency and f"consistency={consistency}"]
        parts += [f"tenant={tenant.name}", f"bpf={tenant.bpf}", options]
        self.options = ",".join(filter(None, parts))

    def __truediv__(self, name):
        return self.path / name

    def try_mount(self):
        result = self.tenant.run("tenantfs", self.path, "-o", self.options, check=False)
        if result.returncode == 0:
            self.tenant.watch()
        return result

    def mount(self):
        result = self.try_mount()
        assert result.returncode == 0, f"the mount failed: {result.stderr}"
        return self

    def unmount(self):
        kernel.umount(self.path)

    def detach(self):
        if self.path in kernel.mounts_below(self.path.parent):
            kernel.umount(self.path, kernel.MNT_DETACH)

    def await_names(self, *names, directory="."):
        """The kernel tells the daemon of a last close without waiting for it."""
        wait_until(lambda: sorted(os.listdir(self.other / directory)) == sorted(names), str(names))


@contextlib.contextmanager
def opened(path, flags=os.O_RDWR, mode=0o644):
    descriptor = os.open(path, flags, mode)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def fails(*numbers):
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno in numbers, errno.errorcode[caught.value.errno]


LOCKER = """
import errno, os, signal, struct, sys
from fcntl import *
def interrupt(*_): raise OSError(errno.EINTR, "")
def test(start, length):
    asked = struct.pack("hhqqi4x", F_WRLCK, 0, start, length, 0)
    kind, _, start, length, pid = struct.unpack("hhqqi4x", fcntl(fd, F_GETLK, asked))
    return None if kind == F_UNLCK else (start, length, pid)
signal.signal(signal.SIGUSR1, interrupt)
path = sys.argv[1]
fd = os.open(path, os.O_RDWR)
for line in sys.stdin:
    try: result = eval(line)
    except OSError as error: result = errno.errorcode[error.errno]
    print(repr(result), flush=True)
"""


class Locker:
    """A process that has a file open as `fd`. An expression that fails gives its errno's name."""

    def __init__(self, path):
        command = [sys.executable, "-ISc", LOCKER, str(path)]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        assert self("fd") == "3"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        with self.process:
            self.process.kill()

    def begin(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def has_result(self):
        return bool(select.select([self.process.stdout], [], [], 0)[0])

    def result(self):
        return self.process.stdout.readline().strip().strip("'")

    def __call__(self, expression):
        self.begin(expression)
        return self.result()

    def takes(self, kind, how="LOCK_EX", length=0, start=0):
        """Whether it gets the lock without waiting. `kind` is "flock" or "lockf"."""
        extent = f", {length}, {start}" if kind == "lockf" else ""
        result = self(f"{kind}(fd, {how} | LOCK_NB{extent})")
        assert result in ("None", "EAGAIN"), result
        return result == "None"

    def unlock(self, kind):
        assert self(f"{kind}(fd, LOCK_UN)") == "None"

    def begin_waiting(self, kind):
        """Ask for the lock, and return once the process sleeps in that request."""
        self.begin(f"{kind}(fd, LOCK_EX)")
        # The second word is the descriptor, which is 0 while it reads its orders.
        call = Path(f"/proc/{self.process.pid}/syscall")
        wait_until(lambda: call.read_text().split()[1:2] == ["0x3"], "the wait for a lock")
        assert not self.has_result()
