# SPDX-License-Identifier: Apache-2.0
"""What fsync acknowledged is there after a crash, and what it could not store it reports."""

import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from crash.shim import Fault, Shim
from harness.programs import wait_until
from model import layers, trees
from model.effort import guest_once, heavy, scaled
from model.operations import Actor
from model.syscalls import opened, outcome

pytestmark = [guest_once, pytest.mark.spares_guest]

IMAGE = {
    **{f"d/{name}": layers.file((1, 20_000)) for name in ("written", "mapped", "cut", "chmodded")},
    "d/deleted": layers.file(),
    "d/replaced": layers.file("old"),
}
FILE, DIRECTORY = 0, 1
SYNCED = {
    "write": [("open", "d/written", "RDWR", "0", FILE), ("pwrite", FILE, 19_000, (2, 5000))],
    "store": [("open", "d/mapped", "RDWR", "0", FILE), ("store", FILE, 5, "through a mapping")],
    "truncate": [("open", "d/cut", "RDWR", "0", FILE), ("truncate", FILE, 10)],
    "attributes": [
        ("open", "d/chmodded", "RDONLY", "0", FILE),
        ("chown", FILE, 5, 6),
        ("chmod", FILE, "600"),
        ("setxattr", FILE, "user.a", "b", 0),
        ("utime", FILE, 7),
    ],
    "by another descriptor": [
        ("open", "d/written", "RDONLY", "0", FILE),
        ("put", "d/written", "WRONLY", "0", 0, "new"),
    ],
    "replace": [
        ("open", "d/temporary", "WRONLY|CREAT", "644", FILE),
        ("write", FILE, (3, 100_000)),
        ("fsync", FILE),
        ("rename", "d/temporary", "d/replaced", ""),
        ("unlink", "d/deleted"),
        ("open", "d", "RDONLY", "0", DIRECTORY),
        ("chmod", DIRECTORY, "700"),
        ("fsync", DIRECTORY),
    ],
}


@pytest.mark.parametrize("change", scaled(guest=["replace"], host=SYNCED, long=SYNCED))
def test_what_fsync_acknowledged_outlives_the_daemon(store, mount, new_tenant, scratch, change):
    image, upper = store.layer(), store.layer()
    layers.write_layer(image.path, IMAGE)
    layers.write_layer(upper.path, {})
    clone = mount(image, upper=upper, tenant=new_tenant())
    plain = layers.write_merged(scratch / "plain", [IMAGE])
    with Actor(plain) as oracle, Actor(clone.path) as subject:
        for actor, operation in itertools.product([oracle, subject], SYNCED[change]):
            assert not isinstance(actor.run("root", *operation), str)
        subject.fsync(FILE)
        clone.tenant.kill()
    clone.remount()
    trees.assert_same(trees.snapshot(clone.path), trees.snapshot(plain))


@pytest.mark.stores("local")
def test_a_write_that_the_store_loses_is_reported(store, mount, new_tenant, scratch):
    """A staged store loses none: see test_backlog.py."""
    shim = Shim(scratch)
    clone = mount(store.layer(), tenant=new_tenant(env=shim.environment), options="share=none")
    for step in itertools.count(1):
        with opened(clone / str(step), os.O_WRONLY | os.O_CREAT) as fd:
            with shim.armed(Fault.FAIL, step):
                results = outcome(os.write, fd, b"data"), outcome(os.fsync, fd)
            assert ("ENOSPC" in results) == shim.hit, shim.trace
        if not shim.hit:
            break
    assert step > 2


@heavy
def test_a_crash_under_load_keeps_every_acknowledged_replacement(store, mount, new_tenant):
    """Each writer keeps replacing one file of the image, as editors and package managers do."""
    writers, rng = range(3), random.Random(1)

    def version(number):
        return f"{number:10}".encode() * 1000

    clone = mount(store.layer({f"{w}/file": version(0) for w in writers}), tenant=new_tenant())
    acknowledged = [0 for _ in writers]

    def replace(writer):
        while True:
            with opened(clone / f"{writer}/next", os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as fd:
                os.write(fd, version(acknowledged[writer] + 1))
                os.fsync(fd)
            os.rename(clone / f"{writer}/next", clone / f"{writer}/file")
            with opened(clone / str(writer)) as fd:
                os.fsync(fd)
            acknowledged[writer] += 1

    for _ in range(scaled(guest=1, host=2, long=50)):
        goal = sum(acknowledged) + rng.randrange(1, 20)
        with ThreadPoolExecutor(len(writers)) as pool:
            results = pool.map(lambda writer: outcome(replace, writer), writers)
            try:
                wait_until(lambda goal=goal: sum(acknowledged) >= goal, "the writers")
            finally:
                clone.tenant.kill()
            assert set(results) <= {"ENOTCONN", "ECONNABORTED"}
        clone.remount()
        for writer, number in enumerate(acknowledged):
            assert (clone / f"{writer}/file").read_bytes() in (version(number), version(number + 1))
