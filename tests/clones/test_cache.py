# SPDX-License-Identifier: Apache-2.0
"""The tenant's cache of CephFS: what it fetches, what it keeps, and what may befall it."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import images, kernel
from harness.programs import IN_GUEST, wait_until

from .pages import elf

pytestmark = [pytest.mark.stores("ceph"), pytest.mark.once]

MIB = 1 << 20
BLOCK = 128 << 10


def cache_files(tenant):
    return [path for path in tenant.cache_dir.glob("*/*") if not path.name.startswith("catalog")]


def read_all(clone, files):
    assert {name: (clone / name).read_bytes() for name in files} == files


def test_clones_that_ask_at_once_fetch_each_byte_once(store, mount, new_tenant):
    tenant, count = new_tenant(), 8 if IN_GUEST else 64
    files = {"program": elf(3 * MIB), "data": images.noise(2 * MIB, 1), "small": b"small"}
    base = store.layer(files)
    stacks = [(base,), (store.layer({"other": ""}), base)]
    clones = [
        mount(*stacks[n % 2], upper=False, tenant=tenant, options="share=none" * (n % 3 == 0))
        for n in range(count)
    ]
    start = threading.Barrier(count)

    def read(clone):
        start.wait()
        read_all(clone, files)

    with tenant.counting() as counts, ThreadPoolExecutor(count) as pool:
        list(pool.map(read, clones))
    assert counts["backend_read_bytes"] == sum(map(len, files.values()))
    assert counts["net_rx_bytes"] < 1.1 * counts["backend_read_bytes"]
    for clone in clones[2:]:
        clone.unmount()


def test_a_reader_in_order_is_read_ahead_for_and_others_are_not(store, mount, new_tenant):
    tenant, data = new_tenant(), images.noise(8 * MIB, 0)
    clone = mount(store.layer({"data": data}), tenant=tenant, checked=None)
    with open(clone / "data", "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        with tenant.counting() as counts:
            for offset in 7 * MIB, 5 * MIB:
                assert os.pread(file.fileno(), 10, offset) == data[offset : offset + 10]
        assert counts["backend_read_bytes"] == 2 * BLOCK
        for offset in range(0, MIB, BLOCK):
            assert os.pread(file.fileno(), BLOCK, offset) == data[offset : offset + BLOCK]
        wait_until(lambda: tenant.stats()["backend_read_bytes"] > 1.5 * MIB, "the read-ahead")


def test_the_ceph_client_keeps_no_copy(store, mount, new_tenant):
    tenant, files = new_tenant(cache_size=0), {"data": images.noise(MIB, 0)}
    clone = mount(store.layer(files), tenant=tenant, checked=None)
    read_all(clone, files)
    clone.drop_caches()
    with tenant.counting() as counts:
        read_all(clone, files)
    assert counts["net_rx_bytes"] > MIB


def test_cold_files_make_room_and_one_in_use_stays(store, mount, new_tenant):
    """With the fast path only BPF sees the uses of the hot files."""
    tenant = new_tenant(cache_size="2M")
    hot = {"data": images.noise(2 * BLOCK, 0), "program": elf(2 * BLOCK)}
    cold = {f"cold{n}": images.noise(2 * BLOCK, n) for n in range(16)}
    clone = mount(store.layer(hot | cold), tenant=tenant, checked=None)
    with tenant.counting() as counts:
        for name, content in cold.items():
            read_all(clone, hot | {name: content})
            assert sum(path.stat().st_size for path in cache_files(tenant)) <= 2 * MIB
    assert counts["backend_read_bytes"] == 18 * 2 * BLOCK
    assert counts["cache_evictions"] == 10
    assert tenant.status()["cache"] == {"bytes": 2 * MIB, "files": 8, "limit": 2 * MIB}


def test_kept_data_is_used_again_only_if_its_source_is_unchanged(store, mount, new_tenant):
    tenant = new_tenant()
    files = {name: elf(2 * BLOCK, n) for n, name in enumerate(["same", "rewritten", "replaced"])}
    image = store.layer(files)
    clone = mount(image, tenant=tenant)
    read_all(clone, files)
    clone.unmount()

    for seed, name in enumerate(["rewritten", "replaced"], 10):
        mtime_ns = (image / name).stat().st_mtime_ns
        if name == "replaced":
            (image / name).unlink()
        files[name] = elf(2 * BLOCK, seed)
        with open(image / name, "r+b" if name == "rewritten" else "wb") as file:
            file.write(files[name])
        image.set(name, mtime_ns=mtime_ns)
    clone.mount()
    with tenant.counting() as counts:
        read_all(clone, files)
    assert counts["backend_read_bytes"] == 2 * 2 * BLOCK


def test_copying_a_file_up_takes_it_from_the_cache(store, mount, new_tenant):
    tenant, image = new_tenant(), store.layer({"data": images.noise(MIB, 0)})
    clones = [mount(image, tenant=tenant, options="cow=file") for _ in range(3)]
    with tenant.counting() as counts:
        for clone in clones:
            (clone / "data").chmod(0o600)
    assert counts["backend_read_bytes"] == MIB


def test_layers_that_link_one_file_do_not_evict_each_other(store, mount, new_tenant):
    tenant, files = new_tenant(), {"data": images.noise(BLOCK, 0)}
    old, new = store.layer(files), store.layer()
    first = mount(old, tenant=tenant, checked=None)
    read_all(first, files)
    os.link(old / "data", new / "data")
    second = mount(new, tenant=tenant, checked=None)
    with tenant.counting() as counts:
        for clone in [second, first] * 2:
            clone.drop_caches()
            read_all(clone, files)
    assert counts["backend_read_bytes"] <= BLOCK


def scribble(path):
    with open(path, "r+b") as file:
        file.write(bytes(100))


@pytest.mark.parametrize("crashed", [False, True], ids=["unmounted", "crashed"])
@pytest.mark.spares_guest
def test_a_torn_cache_is_not_believed(store, mount, new_tenant, crashed):
    tenant = new_tenant()
    files = {f"f{n}": (elf if n % 2 else images.noise)(2 * BLOCK, n) for n in range(6)}
    clone = mount(store.layer(files), tenant=tenant)
    read_all(clone, files)
    if crashed:
        tenant.kill()
    clone.unmount()
    if not crashed:
        tenant.sync()

    damages = [scribble, lambda path: os.truncate(path, 1000), os.unlink] * 2
    for damage, path in zip(damages, cache_files(tenant), strict=True):
        damage(path)
    read_all(clone.mount(), files)


def test_a_wiped_cache_fills_again(store, mount, new_tenant):
    tenant = new_tenant()
    files = {"program": elf(MIB), "data": images.noise(MIB, 1)}
    image = store.layer(files)
    clone = mount(image, tenant=tenant)
    with open(clone / "data", "rb", buffering=0) as file:
        assert file.read(10) == files["data"][:10]
    shutil.rmtree(tenant.cache_dir)

    for _ in range(2):
        read_all(mount(image, tenant=tenant), files)
    with tenant.counting() as counts:
        read_all(mount(image, tenant=tenant), files)
    assert counts["backend_read_bytes"] == 0


def test_a_full_cache_disk_costs_only_speed(store, mount, new_tenant):
    tenant = new_tenant()
    kernel.mount("tmpfs", tenant.cache_dir, "tmpfs", data="size=1M")
    files = {"huge": elf(2 * MIB), **{f"f{n}": elf(2 * BLOCK, n) for n in range(6)}}
    clone = mount(store.layer(files), tenant=tenant, checked=None)
    read_all(clone, files)

    # The last file has taken the place of others.
    clone.drop_caches()
    with tenant.counting() as counts:
        read_all(clone, {"f5": files["f5"]})
    assert counts["backend_read_bytes"] == 0
    kernel.umount(tenant.cache_dir, kernel.MNT_DETACH)
