# SPDX-License-Identifier: Apache-2.0
import contextlib
import gc
import itertools

import pytest

from volumes.rig import Locker, Volume


@pytest.fixture
def volume(store, tenant, scratch):
    """Makes volumes.rig.Volume objects, of the layer `of` or of a new one with `files`."""
    made, numbers = [], itertools.count()

    def make(consistency=None, files=None, *, of=None, tenant=tenant, options="", mounted=True):
        path = scratch / f"volume{next(numbers)}"
        path.mkdir()
        layer = of or store.layer(files, name="volume")
        made.append(Volume(path, tenant, layer, consistency, options))
        return made[-1].mount() if mounted else made[-1]

    yield make
    gc.collect(1)
    for each in made:
        each.detach()


@pytest.fixture
def locker(volume):
    """Makes volumes.rig.Locker objects, which end before the volumes."""
    with contextlib.ExitStack() as stack:
        yield lambda path: stack.enter_context(Locker(path))
