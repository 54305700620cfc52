# SPDX-License-Identifier: Apache-2.0
"""libcephfs 20 follows a symbolic link at a name that it is to create, and makes the target."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from crash.shim import Fault, Shim
from harness.programs import wait_until
from model.syscalls import outcome

pytestmark = [pytest.mark.stores("ceph"), pytest.mark.modes("off"), pytest.mark.spares_guest]

CREATE = {
    "create": lambda path: os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)),
    "mkdir": os.mkdir,
    "mkfifo": os.mkfifo,
    "symlink": lambda path: path.symlink_to("anything"),
    "link": lambda path: os.link(path.with_name("file"), path),
}


@pytest.mark.parametrize("consistency", ["strict", "exclusive"])
def test_a_link_that_another_host_makes_at_any_step_is_not_followed(
    store, volume, new_tenant, scratch, consistency
):
    shim, outside = Shim(scratch), store.layer(name="outside")
    mounted = volume(consistency, {"file": ""}, tenant=new_tenant(env=shim.environment))
    target = f"../{outside.path.name}/made"
    for call, create in CREATE.items():
        for step in itertools.count(1):
            name = f"{call}{step}"
            with ThreadPoolExecutor() as pool, shim.armed(Fault.HOLD, step):
                result = pool.submit(outcome, create, mounted / name)
                wait_until(lambda result=result: shim.hit or result.done(), "the step")
                theirs = outcome((mounted.other / name).symlink_to, target)
            assert os.listdir(outside.path) == [], name
            if theirs == "EEXIST":
                assert step > 1 and result.result() is None, name
                break
            assert result.result() == "EEXIST", name
    assert [name for name in os.listdir(mounted.other.path) if name.startswith(".")] == []
