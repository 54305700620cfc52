# SPDX-License-Identifier: Apache-2.0
"""Fixtures of the tests of posting."""

import pytest

IMAGE = {"etc/motd": "old", "etc/conf.d/one": "1", "usr/bin/tool": "tool"}


@pytest.fixture
def posting(store, mount):
    """Makes a clone whose changes BPF is posting. It takes the keywords of `mount`."""

    def make(**keywords):
        clone = mount(store.layer(IMAGE), **keywords)
        clone.start_posting()
        return clone

    return make
