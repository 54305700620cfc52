# SPDX-License-Identifier: Apache-2.0
"""Fixtures for stating a behaviour as "the same as in a plain directory"."""

import contextlib
import errno
import os

import pytest

from model import layers, runner


class Twin:
    """A clone and a plain directory, to which model.operations.Actor's operations apply at once."""

    def __init__(self, run):
        self._run = run
        self._pair = run.pairs[0]
        self.clone = self._pair.clone

    def attempt(self, *operation, user="root"):
        """The result or the errno's name, which must be the same for both."""
        try:
            return self._pair.apply(user, *operation)
        except AssertionError as error:
            raise AssertionError(f"{user}'s {operation}: {error}") from None

    def __call__(self, *operation, user="root"):
        """The result of an operation that must succeed."""
        result = self.attempt(*operation, user=user)
        assert result not in errno.errorcode.values(), f"{user}'s {operation} gave {result}"
        return result

    def event(self, *names):
        """Go through some of model.runner.EVENTS."""
        for name in names:
            self._run.step(0, name)


@pytest.fixture
def twin(store, tenant, scratch):
    """`with twin(top, bottom) as both:` takes model.layers entries, and compares at the end."""

    @contextlib.contextmanager
    def make(*stack, upper=None, cow="block"):
        clone = {"lowers": range(len(stack)), "upper": upper or {}, "cow": cow}
        with runner.running({"layers": stack, "clones": [clone]}, store, tenant, scratch) as run:
            yield Twin(run)

    return make


@pytest.fixture
def layer(store):
    """Makes a harness.store.Layer from entries as in model.layers."""

    def make(entries):
        made = store.layer()
        layers.write_layer(made.path, entries)
        return made

    return make


@pytest.fixture
def stored(tenant):
    """Lists what a clone's upper layer holds, markers included."""

    def names(clone):
        tenant.sync()
        return sorted(
            os.path.relpath(f"{parent}/{name}", clone.upper.path)
            for parent, directories, files in os.walk(clone.upper.path)
            for name in directories + files
        )

    return names
