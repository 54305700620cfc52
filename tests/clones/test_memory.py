# SPDX-License-Identifier: Apache-2.0
"""The watermarks, and the memory that a large image takes."""

import ctypes
import os
import re
from pathlib import Path

import pytest

from harness import images, kernel
from harness.programs import run, wait_until

from .pages import count_resident, mapped

pytestmark = pytest.mark.once

MIB = 1 << 20
# Under pressure that it cannot relieve, the daemon backs off to one turn in 64 seconds.
TURN = 70


def resident_pages(path):
    with mapped(path) as mapping:
        return count_resident(*mapping)


def page_cache_of(cgroup):
    return int(re.search(r"^file (\d+)", (cgroup / "memory.stat").read_text(), re.M)[1])


@pytest.mark.stores("ceph")
@pytest.mark.timeout(300)
def test_under_pressure_duplicates_go_and_then_cold_pages(store, mount, new_tenant):
    tenant, data = new_tenant(memory_high="0%"), images.noise(MIB, 0)
    clone = mount(store.layer({"data": data}), tenant=tenant)
    with open(clone / "new", "w+b") as new, mapped(clone / "data") as mapping:
        new.write(data)
        new.flush()
        assert ctypes.string_at(*mapping) == data
        (cached,) = [path for path in tenant.cache_dir.glob("*/*") if "catalog" not in path.name]
        run("sync", cached)
        wait_until(lambda: not count_resident(*mapping), "the clone's pages to go", TURN)
        wait_until(lambda: not resident_pages(cached), "the cache's pages to go", 2 * TURN)
    assert (clone / "data").read_bytes() == data
    assert tenant.stats()["backend_read_bytes"] < 2.1 * MIB


@pytest.mark.stores("local")
@pytest.mark.spares_guest
def test_with_no_keeper_the_daemon_leaves_a_clones_pages_to_the_kernel(store, mount, new_tenant):
    """Dropping them takes a process that would keep the mount hanging if the daemon died."""
    tenant, data = new_tenant(memory_high="0%", failover="off"), images.noise(MIB, 0)
    clone = mount(store.layer({"data": data}), tenant=tenant)
    with mapped(clone / "data") as mapping:
        assert ctypes.string_at(*mapping) == data
        before = tenant.stats()["memory_reliefs"]
        wait_until(lambda: tenant.stats()["memory_reliefs"] > before, "a relief", TURN)
        assert count_resident(*mapping)


@pytest.mark.stores("ceph")
def test_a_cgroup_sheds_from_its_high_watermark_to_its_low_one(
    store, mount, new_tenant, controllers
):
    """Dropping the clone's duplicates is enough here, so the tenant's copy must stay."""
    # A daemon that starts with a tight limit holds little freed heap, which may go any time.
    tenant = new_tenant(memory_limit="256M", memory_low="50%", memory_high="50%")
    size = 16 * MIB
    image = store.layer({"data": images.noise(size, 0)})
    clone = mount(image, tenant=tenant, checked=None)
    cgroup = tenant.cgroup.path
    assert tenant.status()["memory"]["of"] == "cgroup"

    # A file that is open for writing is read through the clone's page cache on either kernel.
    run("sh", "-c", f"echo $$ >{cgroup}/cgroup.procs; cat <>{clone / 'data'} >/dev/null")
    (cached,) = [path for path in tenant.cache_dir.glob("*/*") if "catalog" not in path.name]
    run("sync", cached)
    used, pages = int((cgroup / "memory.current").read_text()), page_cache_of(cgroup)
    assert tenant.stats()["memory_reliefs"] == 0

    (cgroup / "memory.max").write_text(str(2 * (used - size // 2)))
    wait_until(lambda: tenant.stats()["memory_reliefs"], "the daemon to notice")
    assert int((cgroup / "memory.current").read_text()) < used - size // 2
    assert page_cache_of(cgroup) < pages - size // 2
    assert resident_pages(cached) == size // 4096


def catalog_memory(tenant):
    """The bytes of its catalogs that the daemon has mapped in, and their size."""
    smaps = Path(f"/proc/{tenant.pid}/smaps").read_text()
    mapped_in = re.findall(r"/catalog-\d+\n(?:.*\n)*?Rss: +(\d+) kB", smaps)
    sizes = [path.stat().st_size for path in tenant.cache_dir.glob("*/catalog-*")]
    return sum(map(int, mapped_in)) << 10, sum(sizes)


@pytest.mark.stores("local")
@pytest.mark.host_only("it takes many files, and has nothing to do with the fast path")
def test_a_walk_keeps_within_catalog_memory(store, mount, new_tenant):
    tenant, image = new_tenant(catalog_memory="1M"), store.layer()
    kernel.mount("tmpfs", image.path, "tmpfs")
    for directory in range(100):
        (image / f"d/{directory}").mkdir(parents=True)
        for number in range(200):
            os.mknod(image / f"d/{directory}/{number}")
    clone = mount(image, tenant=tenant, checked=None)
    assert catalog_memory(tenant)[1] < MIB, "mounting reads only the root"

    for _ in range(2):
        clone.drop_caches()
        assert run("find", clone.path, "-size", "0", "-type", "f").stdout.count("\n") == 20_000
        resident, size = catalog_memory(tenant)
        assert size > 6 * MIB and 0 < resident <= 1.5 * MIB
    kernel.umount(image.path, kernel.MNT_DETACH)
