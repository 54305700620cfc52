# SPDX-License-Identifier: Apache-2.0
"""A fault at any step of a change to a partial file leaves each block old or new."""

import contextlib
import itertools
import os
from typing import NamedTuple

import pytest

from blocks import partial
from blocks.partial import BLOCK, MANY_UNITS, MIB, UNIT, assert_bytes, patched, scattered
from crash.shim import Fault, Shim, failover_under
from harness.images import noise
from harness.programs import wait_until
from model.effort import guest_once, patient, scaled
from model.syscalls import CAPABILITY, NET_RAW, opened, outcome, punch_hole

pytestmark = [patient, guest_once, pytest.mark.spares_guest]

SMALL = 2 * UNIT + 100
LARGE = (MANY_UNITS + 1) * UNIT
SYNC, FLATTEN = ("sync",), ("flatten",)


def writes(*pieces):
    return [("write", *piece) for piece in pieces]


class Scenario(NamedTuple):
    size: int
    setup: list
    actions: list


FIRST = writes((5, b"first"))
SCENARIOS = {
    "first-write": Scenario(SMALL, [], [*writes((UNIT - 9, noise(BLOCK + 20, 1))), SYNC]),
    "later-write": Scenario(SMALL, FIRST, [*writes((9, b"x" * 9000)), SYNC, *writes((UNIT, b"y"))]),
    "append": Scenario(SMALL, [], [*writes((SMALL, noise(9000, 1))), SYNC]),
    "cut-and-grow": Scenario(SMALL, FIRST, [("resize", UNIT + 7), ("resize", SMALL), SYNC]),
    "punch": Scenario(SMALL, FIRST, [("punch", 9000, UNIT), SYNC]),
    "last-write": Scenario(SMALL, writes((0, b"x" * 2 * UNIT)), [*writes((2 * UNIT, b"y")), SYNC]),
    "spill": Scenario(LARGE, writes(*scattered()[:20]), [*writes(*scattered()[20:27]), SYNC]),
    "flatten": Scenario(SMALL, FIRST, [FLATTEN]),
    "flatten-slices": Scenario(33 * MIB, writes(*scattered()), [FLATTEN]),
}
SHORT = ["first-write", "flatten"]


def result_of(data, kind, *arguments):
    if kind == "write":
        return patched(data, arguments)
    if kind == "punch":
        return patched(data, (arguments[0], bytes(arguments[1])))
    return data[: arguments[0]].ljust(arguments[0], b"\0") if kind == "resize" else data


def perform(clone, fd, kind, *arguments):
    if kind == "write":
        if os.pwrite(fd, arguments[1], arguments[0]) < len(arguments[1]):
            raise OSError("a short write")
    elif kind == "flatten":
        if clone.tenant.run("tenantctl", "flatten", clone.path, check=False).returncode:
            raise OSError("flatten failed")
    else:
        {"punch": punch_hole, "resize": os.ftruncate, "sync": os.fsync}[kind](fd, *arguments)


def check_blocks(actual, versions):
    """Zeros pass only where one of the versions has them."""
    assert min(map(len, versions)) <= len(actual) <= max(map(len, versions))
    for at in range(0, len(actual), BLOCK):
        block = actual[at : at + BLOCK]
        assert any(block == version[at : at + len(block)] for version in versions), at


class Trials:
    def __init__(self, name, fault, store, mount, new_tenant, scratch):
        self.scenario, self.mount, self.image = SCENARIOS[name], mount, store.layer()
        self.shim = Shim(scratch)
        self.tenant = new_tenant(env=self.shim.environment, failover=failover_under(fault))
        size = self.scenario.size
        pieces = [(0, noise(SMALL - 100)), (size - 100, noise(100))]
        self.start = partial.sparse(self.image, "file", size, *pieces).read_bytes()
        for action in self.scenario.setup:
            self.start = result_of(self.start, *action)

    def prepare(self):
        clone = self.mount(self.image, tenant=self.tenant, checked=None)
        with opened(clone / "file", os.O_WRONLY) as fd:
            for action in self.scenario.setup:
                perform(clone, fd, *action)
        if FLATTEN in self.scenario.actions:
            os.chmod(clone / "file", 0o4755)
            os.setxattr(clone / "file", CAPABILITY, NET_RAW)
        self.tenant.sync()
        return clone

    def act(self, clone, fd):
        """Returns the versions that a block may have: the last that was synced, and later ones."""
        versions = [self.start]
        with contextlib.suppress(OSError):
            for action in self.scenario.actions:
                versions.append(result_of(versions[-1], *action))
                perform(clone, fd, *action)
                if action in (SYNC, FLATTEN):
                    del versions[:-1]
        return versions

    def run(self, fault):
        for step in itertools.count(1):
            clone = self.prepare()
            before = (clone / "file").stat()
            fd = os.open(clone / "file", os.O_WRONLY)
            with self.shim.armed(fault, step):
                versions = self.act(clone, fd)
            print(step, *self.shim.trace)
            if fault == Fault.KILL:
                self.tenant.kill()
            outcome(os.close, fd)
            clone.remount()
            self.check(clone, versions, before)
            clone.unmount()
            if not self.shim.hit:
                assert step > 2
                return

    def check(self, clone, versions, before):
        found = (clone / "file").read_bytes()
        check_blocks(found, versions)
        # Nothing that the fault left in the copy may show once that is whole.
        self.tenant.run("tenantctl", "flatten", clone.path)
        if (clone.stored / "file").exists():
            assert_bytes(partial.stored_bytes(clone, "file"), found)
        assert not partial.map_files(clone) and not clone.leftovers()
        if FLATTEN in self.scenario.actions:
            after = (clone / "file").stat()
            assert (after.st_mode, os.getxattr(clone / "file", CAPABILITY)) == (0o104755, NET_RAW)
            assert after.st_mtime_ns == before.st_mtime_ns


@pytest.mark.parametrize("fault", [Fault.KILL, Fault.FAIL], ids=["kill", "enospc"])
@pytest.mark.parametrize("name", scaled(guest=SHORT, host=list(SCENARIOS)[:-1], long=SCENARIOS))
def test_each_block_is_old_or_new_and_what_was_synced_is_new(
    store, mount, new_tenant, scratch, name, fault
):
    if store.kind == "ceph" and name not in scaled(guest=SHORT, host=SHORT, long=SCENARIOS):
        pytest.skip("a daemon starts slowly on CephFS; TENANTFS_LONG=1 runs this")
    Trials(name, fault, store, mount, new_tenant, scratch).run(fault)


@pytest.mark.hook
@pytest.mark.stores("local")
@pytest.mark.parametrize("fault", [Fault.KILL, Fault.FAIL], ids=["kill", "enospc"])
def test_a_fault_while_blocks_are_joined_changes_nothing(store, mount, new_tenant, scratch, fault):
    shim, old, pieces = Shim(scratch), noise(SMALL), partial.comb(1)
    tenant = new_tenant(env=shim.environment, failover=failover_under(fault))
    image, new = store.layer({"file": old}), patched(old, *pieces)

    def trial(step):
        clone = mount(image, tenant=tenant, checked=None)
        partial.write(clone / "file", *pieces, sync=True)
        mtime = (clone / "file").stat().st_mtime_ns
        clone.remount()
        with shim.armed(fault, step):
            with opened(clone / "file", os.O_RDONLY | os.O_DIRECT) as fd:
                for _ in range(3):
                    assert_bytes(partial.read_direct(fd, UNIT, UNIT), new[UNIT : 2 * UNIT])
            wait_until(lambda: shim.hit or "removexattr" in " ".join(shim.trace), "the joining")
        trace = shim.trace
        if fault == Fault.KILL and shim.hit:
            tenant.kill()
        clone.remount()
        assert (clone / "file").stat().st_mtime_ns == mtime
        assert_bytes(partial.read(clone / "file", 0, SMALL + 1), new)
        clone.unmount()
        tenant.sync()
        return trace

    steps = trial(1000)
    kinds = [next((k for k in ("write", "sync", "setxattr") if k in s), "") for s in steps]
    assert [kind for kind, _ in itertools.groupby(filter(None, kinds))] == [
        *("setxattr", "write", "sync", "setxattr")
    ]
    # Of the many writes, the first and the last will do.
    for step in range(len(steps)):
        if kinds[max(step - 1, 0) : step + 2] != 3 * ["write"]:
            trial(step + 1)


@pytest.mark.stores("local")
def test_data_is_synced_before_the_map_that_names_it(store, mount, new_tenant, scratch):
    """A killed daemon cannot show this, since the page cache outlives it."""
    shim = Shim(scratch)
    clone = mount(store.layer({"file": noise(SMALL)}), tenant=new_tenant(env=shim.environment))
    partial.write(clone / "file", (0, b"first"), sync=True)
    with shim.armed(Fault.FAIL, 1000):
        partial.write(clone / "file", (UNIT, noise(BLOCK)), sync=True)
    kinds = [next(k for k in ("write", "sync", "setxattr") if k in step) for step in shim.trace]
    assert [kind for kind, _ in itertools.groupby(kinds)] == ["write", "sync", "setxattr", "sync"]


def test_blocks_whose_sync_failed_are_not_saved_by_the_next(store, mount, new_tenant, scratch):
    shim, old = Shim(scratch), noise(SMALL)
    clone = mount(store.layer({"file": old}), tenant=new_tenant(env=shim.environment))
    partial.write(clone / "file", (0, b"first"), sync=True)
    with opened(clone / "file", os.O_WRONLY) as fd:
        os.pwrite(fd, noise(BLOCK, 1), UNIT)
        with shim.armed(Fault.FAIL, 1):
            synced = outcome(os.fsync, fd)
        os.fsync(fd)
    if "setxattr" not in " ".join(shim.trace) and len(partial.items(clone, "file")) == 2:
        pytest.skip("the periodic save came between the write and its fsync")
    clone.remount()
    assert synced == "ENOSPC"
    assert_bytes((clone / "file").read_bytes(), patched(old, (0, b"first")))


def test_a_write_that_is_never_synced_or_closed_is_saved_soon(store, mount, new_tenant):
    clone = mount(store.layer({"file": noise(SMALL)}), tenant=new_tenant())
    fd = os.open(clone / "file", os.O_WRONLY)
    os.pwrite(fd, b"new", UNIT)
    wait_until((clone.upper / "file").exists, "the copy")
    wait_until(lambda: partial.MARKER in os.listxattr(clone.upper / "file"), "the map")
    clone.tenant.kill()
    outcome(os.close, fd)
    clone.remount()
    assert partial.read(clone / "file", UNIT, 3) == b"new"


@pytest.mark.stores("local")
def test_a_write_that_is_dropped_after_its_close_fails_the_next_sync(
    store, mount, new_tenant, scratch
):
    shim = Shim(scratch)
    clone = mount(store.layer({"file": noise(SMALL)}), tenant=new_tenant(env=shim.environment))
    fd = os.open(clone / "file", os.O_WRONLY)
    os.pwrite(fd, noise(BLOCK, 1), UNIT)
    with shim.armed(Fault.FAIL, 1):
        os.close(fd)
        wait_until(lambda: shim.hit, "the map's save")
    result = clone.tenant.run("tenantctl", "sync", clone.tenant.name, check=False)
    assert "No space left" in result.stderr
    assert "/file: cannot save its block map" in clone.tenant.log()
    clone.tenant.sync()
    clone.drop_caches()


@pytest.mark.stores("local")
def test_a_file_that_goes_on_after_a_failed_truncation_shows_no_cut_bytes(
    store, mount, new_tenant, scratch
):
    shim, old = Shim(scratch), noise(SMALL)
    image, tenant = store.layer({"file": old}), new_tenant(env=shim.environment)
    for step in itertools.count(1):
        clone = mount(image, tenant=tenant, checked=None)
        partial.write(clone / "file", (UNIT + BLOCK, old[UNIT + BLOCK :][:1]), sync=True)
        with shim.armed(Fault.FAIL, step):
            failed = outcome(os.truncate, clone / "file", UNIT)
        partial.write(clone / "file", (SMALL, b"end"), sync=True)
        clone.remount()
        kept = old if failed else old[:UNIT].ljust(SMALL, b"\0")
        assert_bytes((clone / "file").read_bytes(), kept + b"end")
        if not shim.hit:
            break
    assert step > 2
