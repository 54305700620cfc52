# SPDX-License-Identifier: Apache-2.0
"""Run a case on clones and on plain directories, and compare them as it goes.

A case is a dict of "layers", "clones" and "steps". A step is [clone, user, operation, argument...]
for an operation of model.operations.Actor, or [clone, event] for one of EVENTS.
"""

import contextlib
import os
import random
import shutil
import stat
import tempfile
from pathlib import Path

from harness import kernel, tree
from harness.clone import Mounter
from model import generate, layers, trees
from model.operations import Actor
from model.syscalls import CAPABILITY

# Name: weight in a hundred steps. Comparing warms every cache, so it has to be rare.
EVENTS = {"drop_caches": 4, "remount": 1, "commit": 0.6, "compare": 0.4, "restart": 0.1}
PROBES = [layers.expand(name) for name in generate.ALL_NAMES]


class Pair:
    """A clone, and the plain directory that it must behave like."""

    def __init__(self, clone, plain):
        self.clone = clone
        self.plain = plain
        self.subject = self.oracle = None
        self.inodes = {}  # the plain directory's numbers to the clone's
        self.pins = {}  # keep the former from being used again

    def attach(self):
        self.clone.mount()
        self.open()

    def open(self):
        self.subject, self.oracle = Actor(self.clone.path), Actor(self.plain)

    def release(self):
        actors, self.subject, self.oracle = (self.oracle, self.subject), None, None
        for actor in filter(None, actors):
            actor.release()

    def detach(self):
        self.release()
        self.clone.unmount()

    def forget_inodes(self):
        for fd in self.pins.values():
            os.close(fd)
        self.inodes, self.pins = {}, {}

    def _would_open_a_node(self, name, args):
        if name not in ("open", "reopen", "get", "put") or (name == "open" and "PATH" in args[1]):
            return False
        try:
            mode = os.stat(self.oracle.target(args[0])).st_mode
        except OSError:
            return False
        return not stat.S_ISREG(mode) and not stat.S_ISDIR(mode)

    def apply(self, user, name, *args, may_be_full=False):
        """With `may_be_full`, the clone may refuse the operation, or write only a first part."""
        if self._would_open_a_node(name, args):
            return None
        actual = self.subject.run(user, name, *args)
        if may_be_full and actual == "ENOSPC":
            if name in ("write", "pwrite"):
                self._drop_privileges_alike(args[0])
            return actual
        has_written = name in ("write", "pwrite", "copy") and isinstance(actual, int) and actual > 0
        if may_be_full and has_written:
            *where, what = args
            args = *where, min(what, actual) if name == "copy" else layers.content(what)[:actual]
        expected = self.oracle.run(user, name, *args)
        assert actual == expected, f"the result is {actual!r}, not {expected!r}"
        if name == "stat" and isinstance(expected, dict):
            self._check_inode(args[0], self.subject.status(args[0]).st_ino)
        return actual

    def _drop_privileges_alike(self, slot):
        """On any filesystem they go before the write is tried."""
        subject, oracle = self.subject.fd(slot), self.oracle.fd(slot)
        mode = stat.S_IMODE(os.fstat(oracle).st_mode)
        if lost := mode & ~os.fstat(subject).st_mode & (stat.S_ISUID | stat.S_ISGID):
            os.chmod(oracle, mode & ~lost)
        if CAPABILITY in set(os.listxattr(oracle)) - set(os.listxattr(subject)):
            os.removexattr(oracle, CAPABILITY)

    def _check_inode(self, target, ino):
        plain = self.oracle.status(target).st_ino
        if plain not in self.pins:
            where = self.oracle.target(target)
            held = isinstance(where, int)
            self.pins[plain] = os.dup(where) if held else os.open(where, os.O_PATH | os.O_NOFOLLOW)
        known = self.inodes.setdefault(plain, ino)
        assert ino == known, f"st_ino of {target!r} was {known:#x} and is {ino:#x}"
        return plain

    def compare(self, probes=PROBES):
        actual, inodes = trees.survey(self.clone.path, probes)
        trees.assert_same(actual, trees.snapshot(self.plain))
        for slot in self.oracle.descriptors:
            for name in ("stat", "listxattr"):
                found, wanted = (a.run("root", name, slot) for a in (self.subject, self.oracle))
                assert found == wanted, f"{name} of slot {slot} is {found!r}, not {wanted!r}"
            inodes[slot] = self.subject.status(slot).st_ino
        owners = {}
        for target, ino in inodes.items():
            plain = self._check_inode(target, ino)
            other, other_plain = owners.setdefault(ino, (target, plain))
            assert plain == other_plain, f"{target!r} and {other!r} share st_ino {ino:#x}"


class Run:
    """The mounts and directories of one case. Any difference is an AssertionError."""

    def __init__(self, setup, store, tenant, scratch):
        self.setup = setup
        self.store = store
        self.tenant = tenant
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.pairs = []
        self.made = []
        self.lowers = {}

    def start(self):
        mounter = Mounter(self.folder, self.store, self.tenant)
        written = [self._new_layer(layer) for layer in self.setup["layers"]]
        self.lowers = {layer: layer.snapshot() for layer in written}
        for index, spec in enumerate(self.setup["clones"]):
            clone = mounter.prepare(
                *(written[i] for i in spec["lowers"]),
                upper=self._new_layer(spec["upper"]),
                work=self._new_layer({}),
                options=f"cow={spec['cow']}",
                checked=None,
            )
            stack = [spec["upper"], *(self.setup["layers"][i] for i in spec["lowers"])]
            self.pairs.append(
                Pair(clone, layers.write_merged(self.folder / f"plain{index}", stack))
            )
            self.pairs[-1].attach()

    def _new_layer(self, entries):
        self.made.append(self.store.layer())
        layers.write_layer(self.made[-1].path, entries)
        return self.made[-1]

    def step(self, index, *action):
        if len(action) == 1:
            getattr(self, action[0])(self.pairs[index])
        else:
            self.pairs[index].apply(*action)

    def finish(self):
        for pair in self.pairs:
            pair.compare()
        for pair in self.pairs:
            self.remount(pair)
            pair.compare(probes=())
        for pair in self.pairs:
            pair.detach()
            problems = pair.clone.check()["problems"]
            assert not problems, f"tenantctl check finds {problems}"
        for layer, before in self.lowers.items():
            changes = tree.differences(layer.snapshot(), before)
            assert not changes, f"a lower layer changed: {changes}"

    def clean(self):
        for pair in self.pairs:
            pair.release()
            pair.forget_inodes()
        for point in kernel.mounts_below(self.folder):
            kernel.umount(point, kernel.MNT_DETACH)
        self.tenant.run("tenantctl", "sync", self.tenant.name, check=False)
        for path in [self.folder, *(layer.path for layer in self.made)]:
            shutil.rmtree(path, ignore_errors=True)

    # Events

    def drop_caches(self, pair):
        pair.clone.drop_caches()

    def compare(self, pair):
        pair.compare()

    def remount(self, pair):
        pair.detach()
        pair.attach()

    def restart(self, _pair):
        for pair in self.pairs:
            pair.detach()
        self.tenant.stop()
        for pair in self.pairs:
            pair.attach()

    def commit(self, pair):
        """Make the upper layer a lower one, under a new upper that has the same root."""
        pair.detach()
        pair.forget_inodes()
        clone, committed = pair.clone, pair.clone.upper
        clone.lowers.insert(0, committed)
        clone.upper, clone.work = self._new_layer({}), self._new_layer({})
        status = os.stat(pair.plain)
        os.chown(clone.upper.path, status.st_uid, status.st_gid)
        os.chmod(clone.upper.path, stat.S_IMODE(status.st_mode))
        os.utime(clone.upper.path, ns=(status.st_atime_ns, status.st_mtime_ns))
        for name in os.listxattr(pair.plain):
            os.removexattr(pair.plain, name)
        pair.attach()
        self.lowers[committed] = committed.snapshot()


@contextlib.contextmanager
def running(setup, *where):
    run = Run(setup, *where)
    try:
        run.start()
        yield run
        run.finish()
    finally:
        run.clean()


def _describe(error, step):
    reason = str(error).split("\nassert ")[0] if isinstance(error, AssertionError) else repr(error)
    return f"{'at the end' if step is None else f'at {step!r}'}: {reason}"


def explore(seed, length, *where):
    """Make up a case while running it. Returns the case, and what went wrong or None."""
    rng = random.Random(seed)
    case, step = generate.random_setup(rng) | {"steps": []}, None
    choosers = [generate.Chooser(rng) for _ in case["clones"]]
    try:
        with running(case, *where) as run:
            for _ in range(length):
                # The first clone gets far from its image while the others stay close to it.
                index = rng.choice([0, 0, *range(len(choosers))])
                if rng.uniform(0, 100) < sum(EVENTS.values()):
                    step = [index, *rng.choices(list(EVENTS), list(EVENTS.values()))]
                else:
                    step = [index, *choosers[index].choose(run.pairs[index].oracle)]
                case["steps"].append(step)
                run.step(*step)
            step = None
    except (AssertionError, OSError) as error:
        return case, _describe(error, step)
    return case, None


def replay(case, *where):
    """Returns what went wrong, or None."""
    step = None
    try:
        with running(case, *where) as run:
            for step in case["steps"]:
                run.step(*step)
            step = None
    except (AssertionError, OSError) as error:
        return _describe(error, step)
    return None
