# SPDX-License-Identifier: Apache-2.0

import tempfile
from pathlib import Path

import pytest

from .driver import Mirrorfs


@pytest.fixture
def start(scratch):
    """Starts mirrorfs processes on one source. Each must end well, and without a word."""
    started = []
    (scratch / "source").mkdir()

    def make(wrapper=()):
        started.append(Mirrorfs(scratch / "source", wrapper))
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


@pytest.fixture
def fs(new_fs):
    """With a timeout of 0, so that the kernel asks again each time."""
    return new_fs()


@pytest.fixture
def pins():
    return Path(tempfile.mkdtemp(dir="/sys/fs/bpf"))
