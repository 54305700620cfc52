# SPDX-License-Identifier: Apache-2.0
"""A successor removes its predecessor's cache files, but only once it serves the mounts."""

import pytest

from failover.crashes import started, wait_until_blocked
from harness.images import noise
from harness.programs import wait_until

pytestmark = [pytest.mark.stores("ceph"), pytest.mark.spares_guest]


def test_only_the_predecessors_files_are_removed(store, mount, tenant):
    def cached():
        return {path.name: path.read_bytes() for path in tenant.cache_dir.glob("*/*")}

    files = {"old": noise(20_000, 1), "new": noise(20_000, 2)}
    clone = mount(store.layer(files))
    assert (clone / "old").read_bytes() == files["old"]
    wait_until(lambda: files["old"] in cached().values(), "the file to be cached")
    before = cached()
    with started("sh", "-c", f"read _; exec cat {clone / 'new'}") as reader:
        with tenant.without_daemon():
            reader.stdin.write(b"\n")
            wait_until_blocked(reader)
        assert reader.communicate()[0] == files["new"]
    assert not before.keys() & cached().keys()
    wait_until(lambda: list(cached().values()) == [files["new"]], "the successor's own file")
