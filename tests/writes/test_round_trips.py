# SPDX-License-Identifier: Apache-2.0
"""Writing takes no request that carries no work."""

import mmap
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


@pytest.mark.stores("local")
@pytest.mark.modes("off")
@pytest.mark.parametrize(
    ("name", "access", "flushes"),
    [("new", os.O_WRONLY, False), ("new", os.O_RDWR, True), ("old", os.O_WRONLY, True)],
)
def test_a_close_is_a_request_only_if_it_may_have_work(store, mount, tenant, name, access, flushes):
    clone = mount(store.layer({"old": "old"}))
    with tenant.counting() as counts, opened(clone / name, access | os.O_CREAT) as fd:
        os.write(fd, b"new")
    assert ("flush" in counts.upcalls) == flushes, counts
    assert (clone.upper / name).read_bytes() == b"new"


@pytest.mark.stores("local")
def test_a_close_stores_what_a_mapping_has_changed(store, mount):
    clone = mount(store.layer())
    (clone / "new").write_bytes(b"old")
    with opened(clone / "new", os.O_RDWR) as fd, mmap.mmap(fd, 0) as pages:
        pages[:] = b"new"
        os.close(os.dup(fd))
        assert (clone.upper / "new").read_bytes() == b"new"
