# SPDX-License-Identifier: Apache-2.0
"""Giving an upper layer in CephFS a backlog that lasts, and looking at it."""

import contextlib
import os
from pathlib import Path

from harness.programs import wait_until
from model.syscalls import outcome

FORMAT = "trusted.overlay.tenantfs.format"
OWNER = "trusted.overlay.tenantfs.owner."
WANTED = "trusted.overlay.tenantfs.wanted"
# At that rate the files take minutes to apply.
SLOW = {"ceph_ops_per_second": 30}
FILES = {f"file{number}": f"number {number}" for number in range(800)}


def sync_dir(path):
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def fill(root):
    """Make FILES in the directory "new" of a mount, and ship them."""
    (root / "new").mkdir()
    for name, text in FILES.items():
        (root / "new" / name).write_text(text)
    sync_dir(root / "new")


def files_in(root):
    return {path.name: path.read_text() for path in (root / "new").iterdir()}


def has_log(layer):
    return os.getxattr(layer.path, FORMAT) == b"2"


def assert_plain(layer):
    assert not has_log(layer)
    assert files_in(layer.path) == FILES


def record_of(layer):
    """A new owner adds its record and then removes the old one."""
    while True:
        names = [name for name in os.listxattr(layer.path) if name.startswith(OWNER)]
        assert names
        if len(names) == 1 and (record := outcome(os.getxattr, layer.path, names[0])) != "ENODATA":
            return names[0], record


def backlogs_of(tenant):
    return tenant.status()["backlog"]["mounts"]


def leave_draining(clone):
    """Mount, fill and unmount a clone of a private tenant, which is slow from now on."""
    clone.mount()
    clone.tenant.set(**SLOW)
    fill(clone.path)
    clone.unmount()
    wait_until(lambda: record_of(clone.upper)[1].startswith(b"leaving"), "the owner to leave")
    return clone


def hurry(tenant):
    tenant.set(ceph_ops_per_second="none")


def leave_log(clone):
    """The same, but the owner then makes way for a mount that never comes."""
    epoch = record_of(leave_draining(clone).upper)[0].removeprefix(OWNER)
    os.setxattr(clone.upper.path, WANTED, f"{epoch} {clone.work.path.stat().st_ino}".encode())
    wait_until(lambda: record_of(clone.upper)[1].startswith(b"free"), "the owner to make way")
    hurry(clone.tenant)
    assert has_log(clone.upper)
    return clone


def obstruct(root, stored):
    """Make a change in the mount at `root` that its upper layer, `stored`, has no room for.

    The mount must have a file "full", which has been applied. `unobstruct` makes the room.
    """
    (root / "full").chmod(0o600)
    os.setxattr(stored / "full", "user.unseen", bytes(40_000))
    os.setxattr(root / "full", "user.pending", bytes(40_000))


def unobstruct(stored):
    os.removexattr(stored / "full", "user.unseen")


def ledger_bytes(tenant):
    """The memory that the daemon's ledger takes."""
    for pid in tenant.processes():
        with contextlib.suppress(FileNotFoundError):
            for fd in Path(f"/proc/{pid}/fd").iterdir():
                if "ledger" in os.readlink(fd):
                    return fd.stat().st_blocks * 512
    raise AssertionError("the tenant has no ledger")
