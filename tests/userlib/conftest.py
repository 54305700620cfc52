# SPDX-License-Identifier: Apache-2.0

import tempfile
from pathlib import Path

import pytest

from .driver import Mirrorfs
from .outbox import Outbox


@pytest.fixture
def source(scratch):
    (scratch / "source").mkdir()
    return scratch / "source"


@pytest.fixture
def start(source):
    """Starts mirrorfs processes on one source. Each must end well, and without a word."""
    started = []

    def make(wrapper=()):
        started.append(Mirrorfs(source, wrapper))
        return started[-1]

    yield make
    for each in started:
        if each.process.returncode is None:
            assert each.close() == ""


@pytest.fixture
def new_fs(start):
    def make(**options):
        made = start()
        assert made.new(**options) == 0
        return made

    return make


@pytest.fixture(scope="module")
def spare():
    """Holds an empty mirrorfs between tests, since loading is slow under emulation."""
    held = []
    yield held
    for each in held:
        assert each.close() == ""


@pytest.fixture
def fs(spare, source):
    """With a timeout of 0, so that the kernel asks again each time."""
    if spare:
        made = spare.pop()
        made.source = source
    else:
        made = Mirrorfs(source)
        assert made.new() == 0
    yield made
    made.reset()
    spare.append(made)


@pytest.fixture
def pins():
    return Path(tempfile.mkdtemp(dir="/sys/fs/bpf"))


@pytest.fixture(scope="package")
def caching():
    """One mirrorfs whose answers the kernel keeps, since its daemon cannot find a posted name."""
    made = Mirrorfs(None)
    assert made.new(timeout=3600, pins=Path(tempfile.mkdtemp(dir="/sys/fs/bpf"))) == 0
    yield made
    assert made.close() == ""


@pytest.fixture
def new_box(caching, source):
    """Mounts, and gives a driver for an outbox that has yet to be made."""
    caching.source = source
    yield lambda: Outbox(caching, caching.mount())
    caching.reset()


@pytest.fixture
def box(new_box):
    return new_box().start()
