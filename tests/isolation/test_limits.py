# SPDX-License-Identifier: Apache-2.0
"""Limits on Ceph and on memory, and siblings' shares of them.

A slow machine only makes a limited workload slower, so these check the least time that it may take.
bench/limits.py measures how close it comes.
"""

import contextlib
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import images, kernel
from harness.programs import wait_until

pytestmark = [pytest.mark.once, pytest.mark.stores("ceph")]

MIB = 1 << 20
# What an idle tenant has saved up, and its first turn.
BURST = 0.11


@contextlib.contextmanager
def held_to(tenant, total, rate):
    start = time.monotonic()
    with tenant.counting() as counts:
        yield counts
    assert rate <= counts[total] <= rate * (time.monotonic() - start + BURST) + 1


def test_reads_and_writes_keep_to_the_limit_on_bytes(store, mount, new_tenant):
    tenant, data = new_tenant(ceph_bytes_per_second="1M"), images.noise(2 * MIB)
    clone = mount(store.layer({"file": data}), tenant=tenant, checked=None)
    with held_to(tenant, "ceph_bytes", MIB) as counts:
        assert (clone / "file").read_bytes() == data
    assert counts["ceph_bytes"] == len(data) and counts["throttled_ns"] > 0
    with held_to(tenant, "ceph_bytes", MIB) as counts:
        (clone / "new").write_bytes(data)
        tenant.sync()
    # A part of it goes through the log.
    assert len(data) < counts["ceph_bytes"] < 2 * len(data)

    clone.drop_caches()
    with tenant.counting() as counts:
        assert (clone / "file").read_bytes() == data
    assert counts["ceph_bytes"] == counts["throttled_ns"] == 0, "the cache is not limited"


def test_changes_keep_to_the_limit_on_operations(store, mount, new_tenant):
    tenant = new_tenant()
    clone = mount(store.layer(), tenant=tenant, checked=None)
    tenant.set(ceph_ops_per_second=20)
    with held_to(tenant, "ceph_ops", 20) as counts:
        for number in range(20):
            os.mkdir(clone / str(number))
        tenant.sync()
    assert counts["throttled_ns"] > 0


def test_lifting_a_limit_or_stopping_frees_those_that_wait(store, mount, new_tenant):
    tenant, data = new_tenant(ceph_bytes_per_second="4K"), images.noise(4 * MIB)
    clone = mount(store.layer({"file": data}), tenant=tenant, checked=None)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit((clone / "file").read_bytes)
        wait_until(lambda: tenant.stats()["throttled_ns"], "the read to be held back")
        tenant.set(ceph_bytes_per_second="none")
        assert reading.result() == data

    tenant.set(ceph_bytes_per_second="4K")
    before = tenant.stats()["ceph_bytes"]
    with subprocess.Popen(
        [
            "dd",
            f"if={clone / 'file'}",
            f"of={clone / 'new'}",
            "bs=512K",
            "count=1",
            "iflag=fullblock",
            "status=none",
        ]
    ):
        wait_until(lambda: tenant.stats()["ceph_bytes"] > before, "the write to be held back")
        tenant.stop()
    assert (clone.upper / "new").read_bytes() == data[: MIB // 2]


# A process of its own, since each child of the test's would wait to close the flood's files.
FLOOD = """
import os, sys, threading
directory, threads, block = sys.argv[1], int(sys.argv[2]), bytes(int(sys.argv[3]))

def work(fd):
    while True:
        os.pwrite(fd, block, 0)
        os.write(1, b".")

flags = os.O_CREAT | os.O_WRONLY | os.O_DSYNC
files = [os.open(f"{directory}/{n}", flags) for n in range(threads)]
os.write(1, b"!")
os.read(0, 1)
for fd in files:
    threading.Thread(target=work, args=(fd,)).start()
"""


@contextlib.contextmanager
def flood(clone, threads, size, limit):
    """Write and sync without pause, under a limit. Yields a function that counts the writes."""
    tally = clone.path.with_suffix(".tally")
    command = [sys.executable, "-c", FLOOD, clone.path, str(threads), str(size)]
    with (
        tally.open("wb") as out,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out) as child,
    ):
        try:
            wait_until(tally.read_bytes, "the flood to open its files")
            clone.tenant.set(ceph_bytes_per_second=limit)
            child.stdin.close()
            yield lambda: tally.stat().st_size - 1
        finally:
            child.kill()
            clone.tenant.set(ceph_bytes_per_second="none")


def test_one_thread_gets_as_much_of_a_limit_as_a_siblings_flood(store, mount, new_tenant):
    tenant, image, block = new_tenant(), store.layer(), bytes(8192)
    noisy, quiet = (mount(image, tenant=tenant, checked=None) for _ in range(2))
    with flood(noisy, 12, len(block), "160K") as writes, open(quiet / "own", "wb", 0) as own:
        wait_until(lambda: writes() >= 12, "the flood to start")
        before = writes()
        for _ in range(20):
            own.write(block)
            os.fsync(own.fileno())
        # In order of arrival they would get 240.
        assert writes() - before < 80


def test_a_flood_that_is_stuck_leaves_threads_for_its_siblings(store, mount, new_tenant):
    tenant, image = new_tenant(threads=8), store.layer({"file": "bytes"})
    noisy, quiet = (mount(image, tenant=tenant, checked=None) for _ in range(2))
    assert (noisy / "file").read_text() == "bytes"
    with flood(noisy, 24, MIB // 2, "4K") as writes:
        wait_until(lambda: tenant.stats()["ops"]["write"]["upcalls"] >= 3, "the flood to start")
        for number in range(10):
            (quiet / str(number)).write_text((quiet / "file").read_text())
        assert not writes()


@pytest.mark.timeout(300)
@pytest.mark.parametrize("limited_by", ["setting", "owner"])
def test_a_tenant_at_its_memory_limit_sheds_cache_and_lives(
    store, mount, new_tenant, new_cgroup, controllers, scratch, limited_by
):
    """With its owner's hard limit it would be killed, and a cache on tmpfs cannot be reclaimed."""
    limit, cgroup, chunk = 96 * MIB, new_cgroup(), images.noise(MIB)
    image = store.layer()
    for number in range(16):
        os.truncate(image.file(f"f{number}", chunk), 8 * MIB)
    settings = {"cgroup": cgroup.name, "map_entries": 262144}
    if limited_by == "owner":
        (cgroup / "memory.max").write_text(str(limit))
        (scratch / "cache").mkdir()
        kernel.mount("tmpfs", scratch / "cache", "tmpfs")
        settings["cache_dir"] = scratch / "cache"
    tenant = new_tenant(**settings)
    clone = mount(image, tenant=tenant, checked=None)
    if limited_by == "setting":
        tenant.set(memory_limit=limit)

    for number in range(16):
        assert (clone / f"f{number}").read_bytes() == chunk + bytes(7 * MIB)
    with open(clone / "new", "wb") as new:
        for _ in range(96):
            new.write(chunk)
        os.fsync(new.fileno())

    assert cgroup.field("memory.events", "oom") == 0
    assert int(cgroup.read("memory.current")) <= 1.05 * limit
    if limited_by == "owner":
        assert tenant.stats()["cache_evictions"] > 0
    else:
        assert cgroup.field("memory.events", "high") + tenant.stats()["memory_reliefs"] > 0
    tenant.stop()


@pytest.mark.hook
@pytest.mark.stores("local")
def test_the_maps_shrink_with_the_memory_limit(store, mount, new_tenant, controllers):
    tenant = new_tenant()
    files = {f"f{n}": images.noise(4096, n) for n in range(1200)}
    clone = mount(store.layer(files), tenant=tenant, checked=None)
    assert {name: (clone / name).read_bytes() for name in files} == files
    assert tenant.stats()["map_evictions"] == 0
    tenant.set(memory_limit="64M")
    assert tenant.stats()["map_evictions"] > 0
    clone.drop_caches()
    assert {name: (clone / name).read_bytes() for name in files} == files
