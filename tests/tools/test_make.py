# SPDX-License-Identifier: Apache-2.0
"""What a build prints."""

import os

import pytest

from harness.programs import CHECKOUT, run

pytestmark = [pytest.mark.host_only("it runs make"), pytest.mark.once]

TARGETS = {"CC": "obj/daemon/base/error.o", "MAN": "man/tenantfs.8"}


@pytest.fixture
def make(scratch):
    def call(*arguments):
        (scratch / "ready").touch()
        targets = [scratch / target for target in TARGETS.values()]
        command = "make", f"BUILD={scratch}", *arguments, *targets
        return run(*command, cwd=CHECKOUT, env={"PATH": os.environ["PATH"]}).stdout

    return call


def test_each_file_gets_one_short_line(make, scratch):
    lines = sorted(line.split() for line in make().splitlines())
    assert lines == [[verb, str(scratch / target)] for verb, target in TARGETS.items()]


def test_v_shows_the_commands_instead(make):
    output = make("V=1")
    assert " -c daemon/base/error.c " in output and "  CC  " not in output


def test_a_silent_build_prints_nothing(make):
    assert not make("-s")
