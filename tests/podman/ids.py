# SPDX-License-Identifier: Apache-2.0
"""Owners, the xattrs that hold ids, and acting as another user."""

import os
import struct
from pathlib import Path

from harness.programs import Result, run

ACL = "system.posix_acl_access"
DEFAULT_ACL = "system.posix_acl_default"
CAPABILITY = "security.capability"

NO_ID = 0xFFFFFFFF
NET_RAW = 1 << 13


def acl(users: list[int], groups: list[int]) -> bytes:
    """It lets those users and groups read, and others do nothing."""
    entries = [(0x01, 7, NO_ID), *((0x02, 5, uid) for uid in users), (0x04, 0, NO_ID)]
    entries += [*((0x08, 5, gid) for gid in groups), (0x10, 5, NO_ID), (0x20, 0, NO_ID)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)


def capability(root: int = 0) -> bytes:
    """CAP_NET_RAW, in the user namespaces of that root."""
    sets = struct.pack("<4I", NET_RAW, 0, 0, 0)
    if root:
        return struct.pack("<I", 0x03000001) + sets + struct.pack("<I", root)
    return struct.pack("<I", 0x02000001) + sets


def owner_of(path: Path) -> tuple[int, int]:
    status = os.lstat(path)
    return status.st_uid, status.st_gid


def shell_as(owner: tuple[int, int], directory: Path, script: str, check: bool = True) -> Result:
    uid, gid = owner
    return run(
        "sh", "-ec", script, user=uid, group=gid, extra_groups=[], cwd=directory, check=check
    )
