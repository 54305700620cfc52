# SPDX-License-Identifier: Apache-2.0
"""A volume withdraws only what it has published itself, so nothing older may stay in the maps."""

import os

import pytest

from harness import kernel
from harness.programs import wait_until

pytestmark = [pytest.mark.hook, pytest.mark.modes("on")]


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()


def test_a_change_shows_though_a_predecessor_published_the_file(volume, tenant):
    def bpf_answers():
        with tenant.counting() as counts:
            assert os.getxattr(v / "file", "user.turn") == value
            assert (v / "file").read_bytes() == value
        return counts.answers["getxattr"]

    v = volume("exclusive", {"file": "data"})
    for value in b"first", b"second", b"third":
        os.setxattr(v / "file", "user.turn", value)
        (v / "file").write_bytes(value)
        kernel.drop_caches(v.path)
        wait_until(bpf_answers, "BPF to answer")
        tenant.fail_over()
