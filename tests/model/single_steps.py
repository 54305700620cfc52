# SPDX-License-Identifier: Apache-2.0
"""Random operations that each change the tree at most once, so that every state can be noted."""

import os
import stat

from model import generate

SPARE_SLOT = generate.SLOTS
APPEND_SIZES = [70_000, 300_000, 1 << 20, 1_300_001]
LARGEST_FILE = 6 << 20
# These change nothing that a lost host could lose.
LOOKS = ["readlink", "listdir", "stat", "access", "getxattr", "listxattr", "get", "load", "map"]


class StepChooser(generate.Chooser):
    def __init__(self, rng):
        super().__init__(rng)
        for name in LOOKS:
            self.weights[name] /= 3
        self.weights["fsync"] = self.pick(0.5, 2, 6)
        self.streaming = self.pick(0.005, 0.02, 0.06)

    def steps(self, actor):
        """A few steps. Each must be run before the next is asked for."""
        self.actor = actor
        if self.rng.random() < self.streaming:
            yield from self._stream()
            return
        user, name, *args = self.choose(actor)
        if name == "put":
            path, flags, mode, offset, data = args
            yield user, "open", path, flags, mode, SPARE_SLOT
            yield user, "pwrite", SPARE_SLOT, offset, data
            yield user, "close", SPARE_SLOT
        elif name == "empty":
            yield from self._empty(*args)
        else:
            yield user, name, *args

    def _stream(self):
        """Enough appends to bypass the log. The file stays open for other operations."""
        slot = self.rng.randrange(generate.SLOTS)
        yield "root", "open", self.pick(self.file, self.new)(), "RDWR|CREAT", "666", slot
        for _ in range(self.rng.randint(2, 6)):
            if slot not in self.held(stat.S_IFREG):
                return
            size = self.actor.status(slot).st_size
            if size < LARGEST_FILE:
                yield "root", "pwrite", slot, size, (self.rng.randrange(1000), self.append_size())

    def append_size(self):
        return self.rng.choice(APPEND_SIZES)

    def _empty(self, path):
        if os.path.isdir(self.actor.path(path)) and not os.path.islink(self.actor.path(path)):
            for child, kind in reversed(list(self._paths(f"{path}/"))):
                yield "root", "rmdir" if kind == stat.S_IFDIR else "unlink", child
