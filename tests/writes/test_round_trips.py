# SPDX-License-Identifier: Apache-2.0
"""Writing takes no request that carries no work."""

import os

import pytest

from model.syscalls import opened

pytestmark = pytest.mark.guest_once


@pytest.mark.parametrize("name", ["old", "new"])
def test_only_the_first_write_asks_for_capabilities(store, mount, tenant, name):
    clone = mount(store.layer({"old": "old"}))
    with opened(clone / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        os.write(fd, b"first")
        with tenant.counting() as counts:
            for _ in range(50):
                os.write(fd, b"more")
    assert not {"getxattr", "getattr"} & set(counts.upcalls), counts
    assert (clone / name).read_bytes().endswith(b"first" + 50 * b"more")
