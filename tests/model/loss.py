# SPDX-License-Identifier: Apache-2.0
"""One seed of the test of lost hosts: rounds of random operations, each ended by a fault."""

import contextlib
import dataclasses
import math
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path

from cephstore.servers import server
from crash.shim import Fault, Shim
from harness import kernel
from harness.clone import Mounter
from harness.cluster import Cluster
from harness.programs import BIN, wait_until
from harness.store import Store
from model import generate, history, hosts, layers, syscalls, trees
from model.runner import Pair
from model.single_steps import StepChooser
from staged import log

# Name: weight. Each is a method of Life.
FAULTS = {
    "loss": 8,
    "loss_while_applying": 8,
    "loss_while_recovering": 3,
    "old_owner_returns": 3,
    "kill": 2,
    "kill_while_applying": 5,
    "kill_while_recovering": 3,
    "remount": 3,
    "move": 2,
    "sync": 2,
    "eviction": 1.5,
    "mds_crash": 0.5,
    "mds_crash_and_kill": 0.5,
    "mds_crash_and_loss": 0.5,
    "full_pool": 0.5,
}


@dataclasses.dataclass
class World:
    """What all seeds share."""

    cluster: Cluster
    ranks: int
    store: Store
    scratch: Path
    new_tenant: Callable
    end_tenant: Callable
    helpers: Executor
    counts: Counter


class Life:
    """A clone, from its first mount to its last check. Any difference is an AssertionError."""

    def __init__(self, seed, world):
        self.rng = random.Random(seed)
        # The faults' choices depend on timing, and must not disturb those of the operations.
        self.chooser = StepChooser(random.Random(self.rng.random()))
        self.world = world
        self.folder = Path(tempfile.mkdtemp(dir=world.scratch))
        self.shim = Shim(self.folder)
        self.hosts, self.made, self.trace = [], [], []
        self.clone = self.pair = self.history = None
        self.synced_at = 0  # what was logged by then must not be cut
        self.log_start = None  # and when it was there
        self.is_full = False

    @property
    def host(self):
        return self.pair.clone.host

    def start(self):
        stack = [generate.random_layer(self.rng) for _ in range(self.rng.randint(1, 2))]
        # Large enough to become partial files.
        stack[0] |= {f"big{n}": layers.file((n, 700_000), mode=0o666) for n in range(3)}
        top = {".": layers.directory(mode=0o777)}
        host = self._new_host()
        self.clone = Mounter(self.folder, self.world.store, host.tenant).prepare(
            *map(self._new_layer, stack),
            upper=self._new_layer(top),
            work=self._new_layer({}),
            options=f"cow={self.rng.choice(['block'] * 3 + ['file'])}",
            checked=None,
        )
        plain = layers.write_merged(self.folder / "plain", [top, *stack])
        self.pair = Pair(hosts.MovingClone(self.clone, host), plain)
        self.pair.attach()
        self._begin_history()

    def round(self, fault):
        if self.world.ranks > 1:
            for layer in self.clone.upper, self.clone.work:
                os.setxattr(layer.path, "ceph.dir.pin", self.rng.choice([b"0", b"1"]))
        self.log_start = log.start_of(self.clone.work), time.time_ns()
        self.work(self.rng.choice([5, 20, 40, 80]))
        self.trace.append(fault)
        getattr(self, fault)()
        self.world.counts.update(["rounds", fault])

    def finish(self):
        self.sync()
        self.pair.compare()
        self.pair.detach()
        self._check_sync(self.host.start_sync())
        assert log.format_version(self.clone.upper) == 1
        self.host.run(BIN / "tenantctl", "check", "-o", self.host.options(self.clone))
        stack = [self.clone.upper, *self.clone.lowers]
        self.clone.lowers, self.clone.upper, self.clone.work = stack, None, None
        found = trees.snapshot(self._new_host().mount(self.clone))
        trees.assert_same(found, trees.snapshot(self.pair.plain), "as a lower layer it differs")
        for host in list(self.hosts):
            host.run(BIN / "tenantctl", "stop", host.name, check=False)
            self._lose(host)

    def abort(self):
        """Free an operation that is stuck. It may have left this process without root's rights."""
        self.trace.append("stuck, so the daemons were killed")
        for host in self.hosts:
            self.world.helpers.submit(host.tenant.abort)

    def clean(self):
        for host in self.hosts:
            host.crash()
        if self.pair:
            self.pair.release()
            self.pair.forget_inodes()
        for host in self.hosts:
            self.world.helpers.submit(hosts.evict, host.name).result()
        shutil.rmtree(self.folder)

    def remove_layers(self):
        for layer in self.made:
            shutil.rmtree(layer.path)

    def _new_layer(self, entries):
        self.made.append(self.world.store.layer())
        layers.write_layer(self.made[-1].path, entries)
        return self.made[-1]

    def _new_host(self):
        # The smallest backlog keeps the applier at work all the time.
        settings = self.rng.choice([{}, {}, {"backlog_size": "8M"}])
        tenant = self.world.new_tenant(env=self.shim.environment, **settings)
        self.hosts.append(hosts.Host(tenant, self.world.helpers))
        return self.hosts[-1]

    def _lose(self, host):
        host.lose()
        self.hosts.remove(host)
        self.world.end_tenant(host.tenant)

    def _begin_history(self):
        self.history = history.History(self.pair.plain, self.pair.clone.path)
        self.synced_at = time.time_ns()

    # Operations

    def work(self, count):
        for _ in range(count):
            if self.rng.random() < 0.02:
                kernel.drop_caches(self.pair.clone.path)
            for step in self.chooser.steps(self.pair.oracle):
                self._step(*step)

    def _step(self, user, name, *args):
        step, began = (user, name, *args), time.time_ns()
        self.trace.append(step)
        self.world.counts["operations"] += 1
        result = self.pair.apply(*step, may_be_full=self.is_full)
        self.history.note(step, began)
        if name == "fsync" and result is None:
            self.history.synced_inode(self.pair.subject.status(args[0]).st_ino)
            self.synced_at = time.time_ns()

    def _check_sync(self, syncing):
        result = syncing.result()
        assert result.returncode == 0, f"tenantctl sync failed: {result.stderr}"

    def _pause(self, longest):
        time.sleep(longest * self.rng.random() ** 2)

    @contextlib.contextmanager
    def _held_at_some_step(self, start):
        """Start a command, and enter when the daemon is some way into its changes to Ceph."""
        with self.shim.armed(Fault.HOLD, int(60 ** self.rng.random())):
            command = start()
            while not self.shim.hit and not command.done():
                time.sleep(0.002)
            self.world.counts["faults at a held step"] += self.shim.hit
            self._pause(0.01)
            yield command

    @contextlib.contextmanager
    def _applying(self):
        """The applier is at work when the block begins, or has just been."""
        if self.rng.random() < 0.5:
            with self._held_at_some_step(self.host.start_sync):
                yield
            return
        state, syncing = self.history.states[-1], self.host.start_sync()
        self.work(self.rng.randrange(20))
        if syncing.done():
            self._check_sync(syncing)
            self.history.synced(state)
        yield

    def _maybe_applying(self):
        return self._applying() if self.rng.random() < 0.6 else contextlib.nullcontext()

    # Faults that may lose what was not synced

    def _ship_unacknowledged(self):
        """As if the host were lost during this fsync, which leaves a long tail to cut."""
        if self.rng.random() < 0.8:
            with syscalls.opened(self.pair.clone.path) as root:
                os.fsync(root)

    def _take_over(self):
        self.pair.release()
        self.pair.clone.host = self._new_host()
        self.host.take_over(self.clone)
        if log.format_version(self.clone.upper) > 1:
            self._cut_log()

    def _cut_log(self):
        found = log.Log(self.clone.work)
        start, seen_at = self.log_start
        tail = found.unneeded_tail(self.synced_at, seen_at if found.start == start else math.inf)
        if tail and self.rng.random() < 0.9:
            index = self.rng.randrange(len(tail))
            self.trace.append(f"cut {len(tail) - index} of {len(found.records)} at {tail[index]}")
            found.cut(tail[index], self.rng)
            self.world.counts["cuts"] += 1

    def _go_on_from_survivor(self):
        self.pair.clone.mount()
        survivor = self.history.check_survivor(self.pair.clone.path)
        self.world.counts[f"{survivor} states"] += 1
        self.pair.forget_inodes()
        shutil.rmtree(self.folder / "plain")
        history.write_copy(self.pair.clone.path, self.folder / "plain")
        self.pair.open()
        self._begin_history()
        self.history.check_latest(self.pair.clone.path)

    def loss(self):
        self._ship_unacknowledged()
        self._lose(self.host)
        self._take_over()
        self._go_on_from_survivor()

    def loss_while_applying(self):
        with self._applying():
            self._lose(self.host)
        self._take_over()
        self._go_on_from_survivor()

    def loss_while_recovering(self):
        self._ship_unacknowledged()
        with self._maybe_applying():
            self._lose(self.host)
        self._take_over()
        with self._held_at_some_step(self._start_mount_and_sync):
            name = self.host.name
            self._lose(self.host)
        # It may have a session and yet own nothing, and then no takeover would end that.
        self.world.helpers.submit(hosts.evict, name).result()
        self.synced_at = time.time_ns()
        self._take_over()
        self._go_on_from_survivor()

    def _start_mount_and_sync(self):
        script = '"$0/tenantfs" "$1" -o "$2" && "$0/tenantctl" sync "$3"'
        arguments = BIN, self.clone.path, self.host.options(self.clone), self.host.name
        return self.host.start("sh", "-c", script, *arguments, check=False)

    def old_owner_returns(self):
        old, there = self.host, self.pair.clone.path
        self.pair.release()
        with self._held_at_some_step(old.start_sync):
            old.signal_daemon(self.rng.choice([signal.SIGSTOP, signal.SIGSTOP, 0]))
        self._take_over()
        self._go_on_from_survivor()
        self.work(self.rng.randrange(20))
        self.pair.release()
        old.signal_daemon(signal.SIGCONT)
        late = syscalls.outcome(_write_synced, there / "late")
        assert late == "EIO", f"the old owner's fsync gave {late}"
        wait_until(old.has_failed, "the old owner to give up")
        old.run("umount", self.clone.path)
        old.run(BIN / "tenantctl", "stop", old.name, check=False)
        assert not old.daemons(), "the daemon outlived a stop that reported its loss"
        self._lose(old)
        self.pair.open()
        self.move()

    def mds_crash_and_loss(self):
        with self._maybe_applying():
            name = self._kill_mds()
            self._lose(self.host)
        self.world.helpers.submit(hosts.revive_mds, name).result()
        self._take_over()
        self._go_on_from_survivor()

    # Faults that must lose nothing

    def _check_nothing_lost(self):
        self.work(self.rng.randrange(5))
        kernel.drop_caches(self.pair.clone.path)
        self.history.check_latest(self.pair.clone.path)
        self.pair.compare(probes=())
        assert self.host.status()["losses"] == 0

    def kill(self):
        self.host.kill_daemon()
        self._check_nothing_lost()

    def kill_while_applying(self):
        with self._applying():
            self.host.kill_daemon()
        self._check_nothing_lost()

    def kill_while_recovering(self):
        with self._maybe_applying():
            self.host.kill_daemon()
        for _ in range(self.rng.randint(1, 2)):
            wait_until(self.host.daemons, "a successor")
            self._pause(0.4)
            self.host.kill_daemon()
        self._check_nothing_lost()

    def eviction(self):
        evicting = self.world.helpers.submit(hosts.evict, self.host.name)
        with self._maybe_applying():
            evicting.result()
        self._check_nothing_lost()

    def _kill_mds(self):
        name = self.rng.choice("ab"[: self.world.ranks])
        server(self.world.cluster, f"mds.{name}").send(signal.SIGKILL)
        return name

    def mds_crash(self, with_daemon=False):
        with self._maybe_applying():
            name = self._kill_mds()
            if with_daemon:
                self.host.kill_daemon()
        reviving = self.world.helpers.submit(hosts.revive_mds, name)
        self.work(self.rng.randrange(20))
        reviving.result()
        self._check_nothing_lost()

    def mds_crash_and_kill(self):
        self.mds_crash(with_daemon=True)

    def full_pool(self):
        self.world.helpers.submit(hosts.set_full, True).result()
        # An operation may wait for room.
        emptying = self.world.helpers.submit(hosts.set_full, False, 1.5)
        self.is_full = True
        try:
            syncing = self.host.start_sync()
            self.work(30)
            if self.rng.random() < 0.3:
                self.host.kill_daemon()
        finally:
            emptying.result()
        syncing.result()
        wait_until(lambda: not self.host.start_sync().result().returncode, "a sync to succeed")
        # Each descriptor may report the error once.
        self.pair.release()
        self.is_full = False
        self.pair.open()
        self._check_nothing_lost()

    def remount(self):
        self.pair.detach()
        self.pair.attach()
        self._check_nothing_lost()

    def move(self):
        """To another host, with no takeover."""
        old = self.host
        self.pair.detach()
        self.pair.clone.host = self._new_host()
        self.pair.attach()
        self.history.mounted = self.pair.clone.path
        self.history.synced()
        self.synced_at = time.time_ns()
        old.run(BIN / "tenantctl", "stop", old.name)
        self._lose(old)
        self._check_nothing_lost()

    def sync(self):
        self._check_sync(self.host.start_sync())
        self.history.synced()
        self.synced_at = time.time_ns()


def _write_synced(path):
    with syscalls.opened(path, os.O_WRONLY | os.O_CREAT) as file:
        os.write(file, b"late")
        os.fsync(file)
