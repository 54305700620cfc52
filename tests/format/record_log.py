# SPDX-License-Identifier: Apache-2.0
"""The fixture of a layer whose changes are all still in its log. record.py runs this."""

import contextlib
import os
from pathlib import Path

from crash.backlogs import ship
from format import archive
from harness.clone import Mounter
from model.syscalls import opened, punch_hole
from staged import log

MIB = 1 << 20
ALL_KINDS = set(range(1, log.SEAL + 1))


def make_upper(store):
    """A stored inode number would not survive unpacking, so the daemon has made none of these."""
    upper = store.layer({"old/kept": "kept", "old/cut": "x" * 100, "old/deleted": "deleted"})
    upper.set("old/cut", xattrs={"user.removed": b"1", "user.kept": b"2"})
    return upper


def change(root):
    with contextlib.chdir(root):
        os.mkdir("new")
        Path("new/file").write_text("new")
        os.link("new/file", "link")
        os.symlink("new/file", "symlink")
        os.rename("old", "new/moved")
        os.unlink("new/moved/deleted")
        os.unlink("lower")
        os.removexattr("new/moved/cut", "user.removed")
        os.setxattr("new/file", "user.added", b"3")
        os.chown("new/moved/kept", 12, 34)
        with opened("new/moved/cut", os.O_WRONLY) as fd:
            os.ftruncate(fd, 50)
            punch_hole(fd, 10, 10)
        with opened("new", os.O_TMPFILE | os.O_WRONLY):
            pass
        with opened("stream", os.O_WRONLY | os.O_CREAT) as fd:
            for number in range(3):
                os.write(fd, f"piece {number}".encode().ljust(MIB, b"\0"))


def record_log(directory, store, tenant):
    directory.mkdir()
    base = store.layer({"lower": "deleted", "shown": "shown"})
    clone = Mounter(directory, store, tenant).prepare(base, upper=make_upper(store), checked=None)
    change(clone.mount().path)
    ship(clone)
    shown = archive.pack(clone.path)
    tenant.kill()
    clone.unmount()
    found = log.Log(clone.work)
    assert found.start == 0, "the applier was quicker"
    # A seal comes only with time. The mount that opens the fixture adds one.
    assert {log.SEAL}.union(*(each.kinds for each in found.records)) == ALL_KINDS
    layers = {"base": base, "upper": clone.upper, "work": clone.work}
    return {role: archive.pack(layer.path) for role, layer in layers.items()} | {"show": shown}
