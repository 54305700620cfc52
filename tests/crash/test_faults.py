# SPDX-License-Identifier: Apache-2.0
"""Whichever step of an operation the daemon dies at, or fails in, all of it happens or none.

In CephFS its steps only make records. So a crash leaves some of those, and none of them fails.
"""

import itertools
import re

import pytest

from crash import backlogs
from crash.scenarios import IMAGE, SCENARIOS
from crash.shim import LIBRARY, Fault, Shim, failover_under
from harness import kernel
from harness.programs import BIN, run
from model import layers, trees
from model.effort import guest_once, heavy, patient, scaled
from model.operations import Actor
from staged import log

pytestmark = [patient, guest_once]

# A daemon's start costs most, on CephFS above all, so short runs kill it in fewer scenarios.
FEW = ["rename-dir-over-emptied", "unlink-linked"]
SOME = [
    *FEW,
    "copy-up-by-write",
    "rename-file-over-file",
    "exchange-files",
    "link-file",
    "mkdir-over-whiteout",
]


def scenarios(*, guest=(), host):
    """Run a test in these scenarios, and in a long run in all of them."""
    return pytest.mark.parametrize("scenario", scaled(guest=guest, host=host, long=SCENARIOS))


class Bench:
    """Runs one scenario again and again, each time on a new upper layer."""

    def __init__(self, name, store, mount, new_tenant, scratch):
        self.scenario = SCENARIOS[name]
        self.shim = Shim(scratch)
        self.new_tenant = new_tenant
        self.mount = mount
        self.store = store
        self.image = store.layer()
        layers.write_layer(self.image.path, IMAGE)
        self.pristine = self.image.snapshot()
        self.problems = []
        self.tenant = self.clone = self.inodes = self.where = None

        plain = layers.write_merged(scratch / "plain", [{}, IMAGE])
        with self._prepared(plain) as actor:
            self.before = trees.snapshot(plain)
            self.success = actor.run("root", *self.scenario.operation)
            self.after = trees.snapshot(plain)
        assert self.before != self.after

    def _prepared(self, root):
        actor = Actor(root)
        for operation in self.scenario.setup:
            assert not isinstance(actor.run("root", *operation), str), operation
        return actor

    def _start_trial(self):
        """Returns the actor that has done the scenario's setup on a new upper layer."""
        upper = self.store.layer()
        layers.write_layer(upper.path, {})
        options = {"tenant": self.tenant, "options": self.scenario.options, "checked": None}
        self.clone = self.mount(self.image, upper=upper, **options)
        actor = self._prepared(self.clone.path)
        self.inodes = trees.survey(self.clone.path)[1]
        self.tenant.sync()
        return actor

    def _finish(self):
        assert self.image.snapshot() == self.pristine
        if self.problems:
            pytest.fail("\n".join(self.problems), pytrace=False)

    def trials(self, fault):
        """Yield the operation's result with the fault at each step, and lastly with none."""
        self.tenant = self.new_tenant(env=self.shim.environment, failover=failover_under(fault))
        for step in itertools.count(1):
            with self._start_trial() as actor:
                with self.shim.armed(fault, step):
                    result = actor.run("root", *self.scenario.operation)
                if fault == Fault.KILL:
                    self.tenant.kill()
            hit, self.where = self.shim.hit, f"step {step} of {' '.join(self.shim.trace)}"
            try:
                yield result
            finally:
                self.clone.unmount()
            if not hit:
                break
        assert step > 1 or fault == Fault.FILL, "the shim saw no step"
        print(f"{step - 1} steps: {' '.join(self.shim.trace)}")
        self._finish()

    def _logged_changes(self):
        """Leave the operation in the log alone, by a crash. Returns the log and its changes."""
        while True:
            with self._start_trial() as actor:
                actor.run("root", *self.scenario.operation)
                backlogs.ship(self.clone)
                self.tenant.kill()
            self.clone.unmount()
            # The next daemon ends the dead one's session, which would hold up other clients.
            self.mount(self.image, upper=False, tenant=self.tenant, checked=None).unmount()
            left = log.Log(self.clone.work)
            # Or else this took so long that the applier had begun.
            if left.records and not any(log.SEAL in each.kinds for each in left.records):
                return left, [each for each in left.records if each.time]

    def cuts(self):
        """Yield with the log cut before each change that the operation makes in a staged store."""
        self.tenant = self.new_tenant(failover="off")
        for kept in itertools.count():
            left, changes = self._logged_changes()
            self.where = f"with {kept} of {len(changes)} changes"
            if kept < len(changes):
                position = changes[kept].position
                left.overwrite(position, bytes(left.records[-1].end - position))
            yield kept >= len(changes)
            self.clone.unmount()
            if kept >= len(changes):
                break
        assert kept, "the log had no change"
        self._finish()

    def report(self, problem):
        self.problems.append(f"{self.where}: {problem}")

    def check(self, when, *allowed):
        """The tree must be in one of the states. Returns the one that it is in."""
        tree, inodes = trees.survey(self.clone.path)
        if tree not in allowed:
            closest = min((trees.differences(tree, state) for state in allowed), key=len)
            self.report(f"{when}, {'; '.join(closest[:6])}")
            return None
        if tree == self.before and inodes != self.inodes:
            self.report(f"{when}, inode numbers changed")
        return tree

    def check_fresh_mount(self, *allowed):
        """Nothing may be left over, in sight or in the way of a second attempt."""
        self.clone.unmount()
        kinds = [problem["kind"] for problem in self.clone.check()["problems"]]
        if kinds and kinds[0] != "unfinished_change":
            self.report(f"tenantctl check finds {kinds}")
        self.clone.mount()
        if left := self.clone.leftovers():
            self.report(f"the work directory holds {sorted(left)}")
        state = self.check("in a fresh mount", *allowed)
        needs_descriptor = isinstance(self.scenario.operation[1], int)
        if state == self.before and not needs_descriptor:
            with Actor(self.clone.path) as actor:
                result = actor.run("root", *self.scenario.operation)
            self.check(f"after a second attempt that gave {result}", self.after)


@pytest.fixture
def bench(scenario, store, mount, new_tenant, scratch):
    return Bench(scenario, store, mount, new_tenant, scratch)


@pytest.mark.stores("local")
@pytest.mark.spares_guest
@scenarios(guest=FEW[1:], host=SOME[:4])
def test_a_crash_at_any_step_leaves_the_state_before_or_after(bench):
    for _ in bench.trials(Fault.KILL):
        bench.check_fresh_mount(bench.before, bench.after)


@pytest.mark.stores("ceph")
@pytest.mark.spares_guest
@scenarios(guest=FEW[1:], host=[FEW[0], "copy-up-by-write"])
def test_a_log_that_ends_at_any_step_leaves_the_state_before_or_after(bench):
    for is_whole in bench.cuts():
        bench.check_fresh_mount(bench.after, *([] if is_whole else [bench.before]))


@heavy
@pytest.mark.stores("local")
@scenarios(guest=FEW[1:], host=FEW[1:])
def test_a_crash_at_any_step_of_the_recovery_does_too(bench):
    for _ in bench.trials(Fault.KILL):
        kernel.umount(bench.clone.path)
        for step in itertools.count(1):
            # Another mount starts the daemon, so that the steps counted are the recovery's.
            starter = bench.mount(bench.image, upper=False, tenant=bench.tenant, checked=None)
            with bench.shim.armed(Fault.KILL, step):
                bench.clone.try_mount()
            starter.unmount()
            if not bench.shim.hit:
                break
            bench.tenant.expect_exit()
            bench.clone.unmount()
        bench.check_fresh_mount(bench.before, bench.after)


@pytest.mark.stores("local")
@scenarios(guest=FEW[:1], host=SOME)
def test_a_step_that_fails_with_enospc_undoes_the_others(bench):
    for result in bench.trials(Fault.FAIL):
        if result not in (bench.success, "ENOSPC"):
            bench.report(f"the operation gave {result}")
        expected = bench.after if result == bench.success else bench.before
        bench.clone.drop_caches()
        bench.check(f"after it gave {result}", expected)
        bench.check_fresh_mount(expected)


@heavy
@pytest.mark.stores("local")
@scenarios(guest=FEW, host=FEW)
def test_a_store_that_stays_full_from_any_step_on_leaves_the_state_before_or_after(bench):
    for result in bench.trials(Fault.FILL):
        allowed = [bench.after] if result == bench.success else [bench.before, bench.after]
        bench.clone.drop_caches()
        seen = bench.check(f"after it gave {result}", *allowed)
        bench.check_fresh_mount(*([seen] if seen else allowed))


def symbols(path, kind):
    return set(re.findall(r" (\w+)(?:@.*)?$", run("nm", "-D", kind, path).stdout, re.MULTILINE))


def test_the_shim_wraps_every_call_by_which_the_daemon_can_change_cephfs():
    harmless = "put getattr getxattr listxattr walk open close opendir releasedir read readlink"
    known = {f"ceph_ll_{name}" for name in [*harmless.split(), "statfs", "lookup_root"]}
    known |= {"ceph_ll_getlk", "ceph_ll_setlk", "ceph_ll_lookup_inode"}
    known |= {"ceph_ll_register_callbacks", "ceph_ll_stripe_unit"}
    used = {name for name in symbols(BIN / "tenantfsd", "--undefined-only") if "ceph_ll_" in name}
    assert used
    assert used - known - symbols(LIBRARY, "--defined-only") == set()
