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


@pytest.mark.parametrize("call", ["create", "mkdir", "mkfifo", "link"])
def test_a_link_that_appears_in_an_upper_layer_is_not_followed(store, mount, tenant, call):
    clone, outside = mount(store.layer()), store.layer(name="outside")
    # The daemon trusts what it knows of a directory that it has made.
    (clone / "dir").mkdir()
    (clone / "dir/file").touch()
    tenant.sync()
    (clone.upper / "dir/name").symlink_to(f"../../{outside.path.name}/made")
    CREATE[call](clone / "dir/name")
    result = tenant.run("tenantctl", "sync", tenant.name, check=False)
    assert result.returncode == 1 and "'name'" in result.stderr, result.stderr
    assert os.listdir(outside.path) == []
    (clone.upper / "dir/name").unlink()
    tenant.sync()
    assert (clone.upper / "dir/name").exists() and os.listdir(outside.path) == []
