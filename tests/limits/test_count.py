# SPDX-License-Identifier: Apache-2.0
"""The count outlives daemons and mounts, and is made afresh only if it may be wrong."""

import itertools
import os
import random

import pytest

from crash import scenarios
from crash.scenarios import Scenario, create
from failover.crashes import Crashes
from harness.images import noise
from limits.usage import AMPLE, BLOCK, KIB, LEAST, assert_exact, owner_record, usage_of
from model import generate, layers
from model.effort import guest_once, patient, scaled
from model.layers import file
from model.operations import Actor

pytestmark = [patient, guest_once, pytest.mark.spares_guest]

FILES = 40  # more than a mount with no limit counts
LARGE = {f"large{n}": file((n, 300_000), mode=0o666) for n in range(4)}
OPEN = (("open", "large0", "RDWR", "0", 0),)
OWN = {
    "write-block": Scenario(("pwrite", 0, 5000, "new"), OPEN),
    "append-to-partial": Scenario(("pwrite", 0, 300_000, (1, 9000)), OPEN),
    "allocate-partial": Scenario(("allocate", 0, 5000, 9000), OPEN),
    "cut-partial": Scenario(("truncate", 0, 9000), (*OPEN, ("pwrite", 0, 200_000, "new"))),
    "create": Scenario(create("new")),
    "create-temporary": Scenario(("open", ".", "RDWR|TMPFILE", "644", 0)),
    "link": Scenario(("link", "new", "other"), (create("new"),)),
    "unlink": Scenario(("unlink", "new"), (create("new"),)),
    "tag-root": Scenario(("setxattr", ".", "user.a", "value", 0)),
}
SCENARIOS = scenarios.SCENARIOS | OWN
QUICK = {
    "local": [*OWN, "mkdir-over-whiteout", "unlink-last-link", "link-temporary"],
    "ceph": ["create"],
}


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()


@pytest.fixture
def used(store, mount):
    """A clone with no limit and FILES empty files."""
    clone = mount(store.layer())
    for n in range(FILES):
        os.mknod(clone / f"{n}")
    return clone


def add_unseen(clone):
    """Give the unmounted layer a file that only a walk would find."""
    os.mknod(clone.upper / "unseen")
    clone.options = AMPLE


def test_a_clean_remount_takes_the_count_over_with_no_walk(used):
    used.remount()
    (used / "0").write_text("x")
    owner_record(used)
    assert used.check()["problems"] == []
    add_unseen(used)
    assert usage_of(used.mount()) == (BLOCK + (FILES - 1) * LEAST, FILES)


def test_a_successor_takes_the_count_over_with_no_walk(used, tenant):
    tenant.sync()
    add_unseen(used)
    tenant.fail_over()
    assert usage_of(used) == (FILES * LEAST, FILES)
    used.checked = None


def crash(clone):
    clone.remount()
    clone.tenant.sync()
    clone.tenant.kill()
    clone.unmount()


def repair(clone):
    clone.unmount()
    clone.check("--repair")


def mount_without_counting(clone):
    """What any owner does to the record, if it knows of no note."""
    name = owner_record(clone)
    prefix, epoch = name.rsplit(".", 1)
    os.setxattr(clone.upper.path, f"{prefix}.{int(epoch) + 1}", b"free")


def garble(clone):
    name = owner_record(clone)
    os.setxattr(clone.upper.path, name, b"free 12,x")


@pytest.mark.parametrize("event", [crash, repair, mount_without_counting, garble])
def test_a_count_that_may_be_wrong_is_made_afresh_for_a_limit(used, event):
    event(used)
    assert usage_of(used.mount()) is None
    owner_record(used)
    add_unseen(used)
    assert usage_of(used.mount()) == ((FILES + 1) * LEAST, FILES + 1)


@pytest.mark.stores("local")
def test_a_count_that_was_not_synced_is_good_only_until_the_host_restarts(used):
    name = owner_record(used)
    note = os.getxattr(used.upper.path, name)
    with open("/proc/sys/kernel/random/boot_id", "rb") as source:
        boot = source.read().strip()
    os.setxattr(used.upper.path, name, note.replace(boot, boot[::-1]))
    add_unseen(used)
    assert usage_of(used.mount()).inodes == FILES + 1
    assert boot not in os.getxattr(used.upper.path, owner_record(used))


@pytest.mark.stores("local")
def test_writes_by_passthrough_leave_no_count(used):
    used.options = "upper_passthrough"
    used.remount()
    (used / "0").write_bytes(noise(40 * KIB))
    used.options = AMPLE
    used.remount()
    assert usage_of(used) == (40 * KIB + (FILES - 1) * LEAST, FILES)


@pytest.mark.parametrize("name", scaled(guest=["create"], host=QUICK["local"], long=SCENARIOS))
def test_the_count_is_exact_whichever_step_the_daemon_dies_at(store, tenant, mount, scratch, name):
    if name not in scaled(guest=[name], host=QUICK[store.kind], long=[name]):
        pytest.skip("a daemon starts slowly on CephFS; TENANTFS_LONG=1 runs this")
    crashes, scenario, image = Crashes(tenant, scratch), SCENARIOS[name], store.layer()
    layers.write_layer(image.path, scenarios.IMAGE | LARGE)
    for step in itertools.count(1):
        clone = mount(image, options=f"{AMPLE},{scenario.options}", checked=None)
        with Actor(clone.path) as actor:
            for operation in scenario.setup:
                actor.run("root", *operation)
            with crashes.at(step):
                assert not isinstance(actor.run("root", *scenario.operation), str)
        print(crashes.where)
        assert_exact(clone)
        if not crashes.hit:
            break
    assert step > 1, "the shim saw no step"


@pytest.mark.stores("local")
def test_a_repeated_request_is_not_refused_the_room_that_it_has_taken(
    store, tenant, mount, scratch
):
    crashes, image = Crashes(tenant, scratch), store.layer()
    for step in itertools.count(1):
        clone = mount(image, options="size=4K,inodes=1", checked=None)
        with crashes.at(step):
            (clone / "file").write_bytes(bytes(BLOCK))
        assert usage_of(clone) == (BLOCK, 1)
        clone.unmount()
        if not crashes.hit:
            break
    assert step > 2, "the shim saw no step"


def would_open_a_node(actor, name, target=None, *_):
    """A FIFO would wait for ever."""
    if name not in ("open", "reopen", "get", "put"):
        return False
    target = actor.target(target)
    return os.path.exists(target) and not os.path.isfile(target) and not os.path.isdir(target)


@pytest.mark.parametrize("seed", range(scaled(guest=1, host=3, long=60)))
def test_the_running_count_equals_a_fresh_one_after_random_operations(
    store, tenant, mount, scratch, seed
):
    rng, crashes, image = random.Random(seed), Crashes(tenant, scratch), store.layer()
    layers.write_layer(image.path, generate.random_layer(rng) | LARGE)
    limits = ["size=200K", "inodes=12", "volatile"][seed % 3]
    clone = mount(image, options=f"{limits},cow={rng.choice(['block'] * 3 + ['file'])}")
    clone.path.chmod(0o777)
    chooser = generate.Chooser(rng)

    def operate(actor):
        for _ in range(60):
            operation = chooser.choose(actor)
            if not would_open_a_node(actor, *operation[1:]):
                print(operation, actor.run(*operation))

    for _ in range(scaled(guest=1, host=2, long=4)):
        with Actor(clone.path) as actor:
            operate(actor)
            clone.drop_caches()
            with crashes.at(rng.randint(1, 120)):
                operate(actor)
            print(f"a death at {crashes.where}")
            operate(actor)
        assert_exact(clone)
        clone.mount()
