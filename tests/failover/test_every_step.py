# SPDX-License-Identifier: Apache-2.0
"""Whichever store call or reply the daemon dies at, the operation succeeds, and happens once.

In CephFS a store call makes a record, and test_backlog.py has the steps that follow from that.
"""

import contextlib
import itertools
import os
import shutil

import pytest

from blocks import partial
from blocks.partial import assert_bytes
from crash import scenarios, test_blocks
from crash.backlogs import assert_clean
from crash.scenarios import Scenario, create
from crash.shim import Steps
from crash.test_faults import FEW, SOME
from harness.images import noise
from model import layers, trees
from model.effort import guest_once, heavy, patient, scaled
from model.operations import Actor
from model.runner import Pair
from model.syscalls import opened

pytestmark = [patient, guest_once, pytest.mark.spares_guest]

TAGGED = (create("new"), ("setxattr", "new", "user.a", "b", 0))
APPENDING = (("open", "a/file", "WRONLY|APPEND", "0", 0), ("write", 0, "first"))
# These take a single step or few, but would fail or show if they were done twice.
UNREPEATABLE = {
    "create-exclusive": Scenario(("put", "new", "WRONLY|CREAT|EXCL", "644", 0, "created")),
    "create-temporary": Scenario(("open", "a", "RDWR|TMPFILE", "644", 0)),
    "mkdir-new": Scenario(("mkdir", "new", "755")),
    "symlink-new": Scenario(("symlink", "new", "a")),
    "link-new": Scenario(("link", "new", "other"), (create("new"),)),
    "unlink-new": Scenario(("unlink", "new"), (create("new"),)),
    "rmdir-new": Scenario(("rmdir", "new"), (("mkdir", "new", "755"),)),
    "rename-new": Scenario(("rename", "new", "other", "noreplace"), (create("new"),)),
    "exchange-new": Scenario(
        ("rename", "new", "other", "exchange"), (create("new"), ("mkdir", "other", "755"))
    ),
    "setxattr-exclusive": Scenario(("setxattr", "new", "user.b", "c", os.XATTR_CREATE), TAGGED),
    "removexattr": Scenario(("removexattr", "new", "user.a"), TAGGED),
    "append": Scenario(("write", 0, "second"), APPENDING),
    "fsync": Scenario(("fsync", 0), APPENDING),
}
SCENARIOS = scenarios.SCENARIOS | UNREPEATABLE
ON_CEPH = ["copy-up-by-write", "create-exclusive", "link-new", "exchange-new", "append"]


def spare_ceph(store, name, chosen):
    if store.kind == "ceph" and name not in scaled(guest=chosen, host=chosen, long=[name]):
        pytest.skip("a daemon starts slowly on CephFS; TENANTFS_LONG=1 runs this")


def apply_posts(clone):
    """A tiny outbox comes with the first change, so the daemon's steps may follow the call."""
    if clone.tenant.mode == "tiny":
        os.statvfs(clone.path)


@pytest.fixture
def crashes(crashes):
    crashes.among = Steps.OF_A_REQUEST
    return crashes


@pytest.fixture
def image(store):
    made = store.layer()
    layers.write_layer(made.path, scenarios.IMAGE)
    pristine = made.snapshot()
    yield made
    assert made.snapshot() == pristine


@pytest.fixture
def trial(name, store, image, mount, crashes, scratch):
    """Runs the scenario on a new upper layer, with the deaths that Crashes.at takes."""
    scenario = SCENARIOS[name]

    def run(*steps):
        upper = store.layer()
        layers.write_layer(upper.path, {})
        clone = mount.prepare(image, upper=upper, options=scenario.options, checked=None)
        pair = Pair(clone, layers.write_merged(scratch / "plain", [{}, scenarios.IMAGE]))
        with contextlib.ExitStack() as stack:
            stack.callback(lambda: print(crashes.where))
            stack.callback(shutil.rmtree, scratch / "plain")
            stack.callback(pair.forget_inodes)
            stack.callback(pair.release)
            pair.attach()
            for operation in scenario.setup:
                assert not isinstance(pair.apply("root", *operation), str), operation
            pair.compare(probes=())
            apply_posts(clone)
            with crashes.at(*steps):
                assert not isinstance(pair.apply("root", *scenario.operation), str)
                apply_posts(clone)
            pair.compare(probes=())
            clone.drop_caches()
            pair.compare(probes=())
            pair.release()
            assert_clean(clone)
            pair.attach()
            pair.compare(probes=())
        clone.unmount()

    return run


def steps_of(scenario, clone, crashes):
    actor = Actor(clone.path)
    try:
        for operation in scenario.setup:
            actor.run("root", *operation)
        # As in a trial, or the kernel's lookups would add replies.
        trees.survey(clone.path, ())
        apply_posts(clone)
        with crashes.tracing():
            actor.run("root", *scenario.operation)
            apply_posts(clone)
    finally:
        actor.release()
    clone.unmount()
    clone.tenant.sync()
    return crashes.shim.trace


@pytest.mark.parametrize(
    "name", scaled(guest=["unlink-file"], host=[*SOME, *UNREPEATABLE], long=SCENARIOS)
)
def test_an_operation_happens_once_whichever_step_the_daemon_dies_at(name, store, trial, crashes):
    spare_ceph(store, name, ON_CEPH)
    for step in itertools.count(1):
        trial(step)
        if not crashes.hit:
            break
    assert step > 1, "the shim saw no step"


@heavy
@pytest.mark.stores("ceph")
@pytest.mark.parametrize("name", [name for name in SCENARIOS if name not in ON_CEPH])
def test_an_operation_happens_once_if_the_daemon_dies_just_after_its_change(
    name, image, mount, trial, crashes
):
    """The hardest step: the change shows, but it is not finished and its caller does not know."""
    scenario = SCENARIOS[name]
    steps = steps_of(scenario, mount(image, options=scenario.options, checked=None), crashes)
    changes = [number for number, call in enumerate(steps, 1) if call == "record"]
    crashes.once(trial, changes[-1] + (len(changes) == 1) if changes else len(steps))


@heavy
@pytest.mark.parametrize(
    "name", scaled(guest=[], host=["append"], long=[*FEW, "exchange-new", "append"])
)
def test_it_does_too_whichever_step_the_successor_then_dies_at(name, store, trial, crashes):
    spare_ceph(store, name, [])
    for step in itertools.count(1):
        for successor_step in itertools.count(1):
            trial(step, successor_step)
            if not crashes.hit_successor:
                break
        if not crashes.hit:
            break
        assert successor_step > 1, "the shim saw no step of the successor"


# A flatten is no request of the kernel's, and ends with the daemon.
BLOCKS = [name for name in test_blocks.SCENARIOS if "flatten" not in name]
BLOCKS_ON_CEPH = ["later-write"]


@pytest.fixture
def block_trial(name, store, mount, crashes):
    """Runs the scenario on a new upper layer, with its actions inside that context."""
    size, setup, actions = test_blocks.SCENARIOS[name]
    image = store.layer()
    pieces = (0, noise(test_blocks.SMALL - 100)), (size - 100, noise(100))
    expected = partial.sparse(image, "file", size, *pieces).read_bytes()
    for action in setup + actions:
        expected = test_blocks.result_of(expected, *action)

    def run(context):
        clone = mount(image, checked=None)
        with opened(clone / "file", os.O_WRONLY) as fd:
            for action in setup:
                test_blocks.perform(clone, fd, *action)
            with context:
                for action in actions:
                    test_blocks.perform(clone, fd, *action)
        print(crashes.where)
        clone.drop_caches()
        assert_bytes((clone / "file").read_bytes(), expected)
        assert_clean(clone)
        assert_bytes((clone.mount() / "file").read_bytes(), expected)
        clone.unmount()

    return run


@heavy
@pytest.mark.parametrize(
    "name", scaled(guest=[], host=["later-write", "cut-and-grow"], long=BLOCKS)
)
def test_a_partial_file_gets_every_change_whichever_step_the_daemon_dies_at(
    name, store, block_trial, crashes
):
    spare_ceph(store, name, BLOCKS_ON_CEPH)
    for step in itertools.count(1):
        block_trial(crashes.at(step))
        if not crashes.hit:
            break
    assert step > 2


@heavy
@pytest.mark.stores("ceph")
@pytest.mark.parametrize("name", [name for name in BLOCKS if name not in BLOCKS_ON_CEPH])
def test_a_partial_file_gets_every_change_if_the_daemon_dies_halfway(name, block_trial, crashes):
    block_trial(crashes.tracing())
    crashes.once(lambda step: block_trial(crashes.at(step)), len(crashes.shim.trace) // 2 + 1)
