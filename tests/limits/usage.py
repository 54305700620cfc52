# SPDX-License-Identifier: Apache-2.0
"""Reading a mount's count, and making the daemon count a layer afresh."""

import os
from typing import NamedTuple

from harness.programs import wait_until
from model.syscalls import opened, outcome

KIB, MIB = 1 << 10, 1 << 20
BLOCK = 4 * KIB
LEAST = 512  # what an empty object is charged
LINK = 256
AMPLE = "size=1T"


class Usage(NamedTuple):
    bytes: int
    inodes: int


def reported(clone):
    """The field of `tenantctl status`."""
    mounts = clone.tenant.status()["mounts"]
    (found,) = [each for each in mounts if each["mountpoint"] == str(clone.path)]
    return found["usage"]


def usage_of(clone):
    found = reported(clone)
    return found and Usage(found["bytes"], found["inodes"])


def await_usage(clone, *expected):
    """The kernel lets go of a deleted file just after the call that ends its use."""
    wait_until(lambda: usage_of(clone) == expected, f"a usage of {expected}")


def owner_record(clone):
    """Unmounts. Returns the name of the xattr."""
    clone.unmount()
    clone.tenant.sync()
    (name,) = [name for name in os.listxattr(clone.upper.path) if ".owner." in name]
    return name


def take_note(clone):
    """Unmounts, and takes away the count that the mount has left."""
    name = owner_record(clone)
    state, note = os.getxattr(clone.upper.path, name).split()
    os.setxattr(clone.upper.path, name, state)
    return Usage(*map(int, note.split(b",")[:2]))


def assert_exact(clone):
    """The running count equals a fresh one. The clone ends up unmounted, with that as its note."""
    running, options = take_note(clone), clone.options
    clone.options = f"{options},{AMPLE}"
    fresh = usage_of(clone.mount())
    clone.unmount()
    clone.options = options
    assert running == fresh, f"the count is {running}, and a walk finds {fresh}"


def fill(path, chunk=MIB):
    """Append until the first refusal. Returns how many bytes were accepted."""
    total = 0
    with opened(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        while isinstance(result := outcome(os.write, fd, b"x" * chunk), int):
            total += result
            assert total < 256 * MIB, "the limit does not bind"
    assert result == "ENOSPC"
    return total
