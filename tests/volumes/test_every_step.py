# SPDX-License-Identifier: Apache-2.0
"""Whichever call to a store the daemon dies at, an operation on a shared volume happens once."""

import itertools
import os

import pytest

from failover.crashes import Crashes
from model.syscalls import renameat2
from volumes.rig import NOREPLACE, opened, usual_modes

pytestmark = [usual_modes, pytest.mark.spares_guest]


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()


def append(v, held):
    os.write(held, b" more")
    os.fsync(held)


def replace_linked(v, _):
    os.link(v / "held", v / "link")
    (v / "file").rename(v / "held")


def make_and_move(v, _):
    (v / "dir").mkdir(0o700)
    renameat2(v / "dir", v / "moved", NOREPLACE)
    assert (v / "moved").stat().st_mode == 0o40700
    (v / "moved").rmdir()


OPERATIONS = {
    "replace-linked": (replace_linked, {"held": "file", "link": "held"}),
    "append": (append, {"held": "held more", "file": "file"}),
    "create": (
        lambda v, _: (v / "new").touch(0o644, False),
        {"held": "held", "file": "file", "new": ""},
    ),
    "noreplace": (
        lambda v, _: renameat2(v / "held", v / "new", NOREPLACE),
        {"new": "held", "file": "file"},
    ),
    "symlink": (
        lambda v, _: (v / "new").symlink_to("file"),
        {"held": "held", "file": "file", "new": "file"},
    ),
    "directory": (make_and_move, {"held": "held", "file": "file"}),
    "unlink": (lambda v, _: (v / "held").unlink(), {"file": "file"}),
    "replace": (lambda v, _: (v / "file").rename(v / "held"), {"held": "file"}),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_happens_once_whichever_step_the_daemon_dies_at(volume, tenant, scratch, name):
    operation, expected = OPERATIONS[name]
    crashes = Crashes(tenant, scratch)
    for step in itertools.count(1):
        v = volume(files={"held": "held", "file": "file"})
        with opened(v / "held", os.O_RDWR | os.O_APPEND) as held:
            with crashes.at(step):
                operation(v, held)
            assert os.pread(held, 4, 0) == b"held", crashes.where
        tenant.sync()
        v.await_names(*expected)
        assert {name: (v.other / name).read_text() for name in expected} == expected, crashes.where
        v.unmount()
        if not crashes.hit:
            break
    assert step > 1
