# SPDX-License-Identifier: Apache-2.0
"""Backlogs of a staged upper layer, which between them need every kind of step to apply."""

import os
from typing import NamedTuple

from blocks.partial import MIB, UNIT
from crash.scenarios import create
from harness import tree
from model import layers, trees
from model.operations import Actor
from model.syscalls import opened

IMAGE = {"image": layers.file((1, UNIT + 100)), "hidden": layers.file()}


class Changes(NamedTuple):
    """Operations of model.operations.Actor: those that are applied first, and the backlog's."""

    applied: list
    pending: list


def put(path, offset, data):
    return ("put", path, "WRONLY|CREAT", "644", offset, data)


CHANGES = {
    "one file": Changes([], [create("one")]),
    "names": Changes(
        [
            ("mkdir", "outer", "755"),
            ("mkdir", "outer/inner", "700"),
            ("mkdir", "gone", "755"),
            create("gone/moved"),
            create("replaced"),
        ],
        [
            ("rename", "outer/inner", "inner", ""),
            ("rename", "outer", "inner/outer", ""),
            ("rename", "gone/moved", "replaced", ""),
            ("link", "replaced", "inner/outer/link"),
            ("rmdir", "gone"),
            ("symlink", "gone", "inner"),
            ("unlink", "hidden"),
        ],
    ),
    "contents": Changes(
        [put("old", 0, (2, 30_000)), ("setxattr", "old", "user.a", "b", 0)],
        [
            ("open", "old", "RDWR", "0", 0),
            ("truncate", 0, 20_000),
            ("pwrite", 0, 25_000, "past a hole"),
            ("punch", 0, 100, 5000),
            ("removexattr", 0, "user.a"),
            ("chown", 0, 5, 6),
            ("utime", 0, 7),
            put("image", 5, "into a partial file"),
        ],
    ),
    "bulk data": Changes([], [put("growing", 0, (3, 3 * MIB)), ("rename", "growing", "grown", "")]),
}


def ship(clone):
    """Put every change so far into the log."""
    with opened(clone.path) as fd:
        os.fsync(fd)


def try_sync(tenant):
    return tenant.run("tenantctl", "sync", tenant.name, check=False)


def assert_clean(clone):
    """The next mount would tidy up, and so hide what was left."""
    clone.unmount()
    clone.tenant.sync()
    assert clone.leftovers() == []
    assert clone.check()["problems"] == []


def _perform(root, operations):
    with Actor(root) as actor:
        for operation in operations:
            result = actor.run("root", *operation)
            assert not isinstance(result, str), f"{operation} gave {result}"


class Backlog:
    """Makes the changes with those names again and again, each time in a new `clone`."""

    def __init__(self, names, store, mount, tenant, scratch):
        self._store, self._mount, self._tenant = store, mount, tenant
        self._applied = [each for name in names for each in CHANGES[name].applied]
        self._pending = [each for name in names for each in CHANGES[name].pending]
        self._image = store.layer()
        layers.write_layer(self._image.path, IMAGE)
        plain = layers.write_merged(scratch / "plain", [{}, IMAGE])
        _perform(plain, self._applied + self._pending)
        self._oracle = trees.snapshot(plain)
        self.clone = self._acknowledged = None

    def prepare(self):
        upper = self._store.layer()
        layers.write_layer(upper.path, {})
        self.clone = self._mount(self._image, upper=upper, tenant=self._tenant, checked=None)
        _perform(self.clone.path, self._applied)
        self._tenant.sync()

    def make(self):
        _perform(self.clone.path, self._pending)
        self._acknowledged = self.clone.snapshot()

    def leave_in_log(self):
        """Both of those, and then a sync and a crash."""
        self.prepare()
        self.make()
        ship(self.clone)
        self._tenant.kill()
        self.clone.unmount()

    def check(self, when):
        """The daemon must show just what it acknowledged, with mtimes and inode numbers."""
        self.clone.drop_caches()
        changes = tree.differences(self.clone.snapshot(), self._acknowledged, ignore={"ctime"})
        assert not changes, f"{when}:\n" + "\n".join(changes)

    def check_to_the_end(self, when):
        """It must now, and once the backlog is applied. That must leave nothing else behind."""
        print(when)
        if not self.clone.is_mounted():
            self.clone.mount()
        self.check(when)
        assert_clean(self.clone)
        self.clone.mount()
        self.check(f"{when}, and then drained")
        trees.assert_same(trees.snapshot(self.clone.path), self._oracle, when)
        self.clone.unmount()
