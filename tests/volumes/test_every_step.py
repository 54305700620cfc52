# SPDX-License-Identifier: Apache-2.0
"""Whichever call to a store the daemon dies at, an operation on a shared volume happens once."""

import itertools
import os

import pytest

from failover.crashes import Crashes
from volumes.rig import opened, usual_modes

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


OPERATIONS = {
    "replace-linked": (replace_linked, {"held": "file", "link": "held"}),
    "append": (append, {"held": "held more", "file": "file"}),
    "create": (
        lambda v, _: (v / "new").touch(0o644, False),
        {"held": "held", "file": "file", "new": ""},
    ),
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
        v.await_names(*expected)
        assert {name: (v.other / name).read_text() for name in expected} == expected, crashes.where
        v.unmount()
        if not crashes.hit:
            break
    assert step > 1
