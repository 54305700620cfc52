# SPDX-License-Identifier: Apache-2.0
"""The daemon's memory and descriptors level off, and one clone cannot use them up for the rest."""

import contextlib
import os
import re
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.programs import BIN, run, wait_until
from harness.store import Layer
from model.effort import heavy, patient, scaled
from model.syscalls import outcome

pytestmark = [heavy, patient]

MIB = 1 << 20


@pytest.fixture
def measured(new_tenant):
    """A tenant whose use of memory means something, under AddressSanitizer too."""
    tenant = new_tenant(cache_size="16M", map_entries=4096, map_inline_size="1M", threads=4)
    tenant.env["ASAN_OPTIONS"] += ":quarantine_size_mb=0:malloc_context_size=0"
    return tenant


def descriptors(tenant):
    return len(os.listdir(f"/proc/{tenant.pid}/fd"))


def memory(tenant):
    return (
        int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{tenant.pid}/status").read_text())[1]) << 10
    )


def settle(clone):
    clone.drop_caches()
    clone.tenant.sync()


def test_churn_leaves_nothing_behind(store, mount, measured):
    clone = mount(store.layer({"d/": ""}), tenant=measured)
    count = scaled(guest=100, host=500 if store.kind == "local" else 100, long=20_000)

    def churn(prefix):
        for n in range(count):
            path = clone / f"d/{prefix}-{n:0200}"
            path.mkdir()
            (path / "a").write_text("data")
            (path / "a").rename(path / "b")
            assert os.listdir(path) == ["b"]
            (path / "b").unlink()
            path.rmdir()
        settle(clone)

    churn("warm")
    before = descriptors(measured), memory(measured)
    for prefix in "ab":
        churn(prefix)
    wait_until(lambda: descriptors(measured) <= before[0] + 8, "descriptors to be closed")
    assert memory(measured) - before[1] < (4 if store.kind == "local" else 32) * MIB
    wait_until(lambda: not clone.leftovers(), "the work directory to empty")


def test_mounting_and_unmounting_leaves_nothing_behind(store, mount, measured):
    image = store.layer({f"d/{n}": "data" for n in range(20)})
    clone = mount(image, tenant=measured)

    def cycle():
        clone.snapshot()
        clone.remount()
        measured.sync()

    for _ in range(3):
        cycle()
    before = descriptors(measured), memory(measured)
    for _ in range(scaled(guest=5, host=12, long=2000)):
        cycle()
    wait_until(lambda: descriptors(measured) <= before[0] + 2, "descriptors to be closed")
    assert memory(measured) - before[1] < 16 * MIB


def test_walking_a_large_tree_levels_off(store, mount, measured):
    """The second half of the tree must cost much less than it would if all were kept."""
    local = store.kind == "local"
    files = scaled(guest=2000, host=10_000 if local else 1000, long=1_000_000 if local else 50_000)
    image, parts = store.layer(), [f"d{n}" for n in range(files // 500)]
    for part in parts:
        directory = image.dir(part)
        for n in range(500):
            os.mknod(f"{directory}/{n}")
    clone = mount(image, tenant=measured, checked=None)

    def walk(some):
        for part in some:
            assert sum(entry.stat().st_nlink for entry in os.scandir(clone / part)) == 500
            assert descriptors(measured) < 2048
            clone.drop_caches()
        settle(clone)

    walk(parts[: len(parts) // 2])
    before = memory(measured)
    walk(parts[len(parts) // 2 :])
    assert memory(measured) - before < 32 * MIB


@pytest.mark.stores("local")
def test_the_table_of_descriptors_is_grown_before_any_request(store, mount, new_tenant):
    clone = mount(store.layer(), tenant=new_tenant())
    status = Path(f"/proc/{clone.tenant.pid}/status").read_text()
    _, allowed = resource.getrlimit(resource.RLIMIT_NOFILE)
    assert int(re.search(r"FDSize:\s*(\d+)", status)[1]) >= min(allowed, 4096)


@contextlib.contextmanager
def many_descriptors():
    limits, held = resource.getrlimit(resource.RLIMIT_NOFILE), []
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    try:
        yield held
    finally:
        for fd in held:
            os.close(fd)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_clone_that_holds_many_files_open_leaves_its_siblings_working(store, mount, new_tenant):
    limit, tenant = 512, new_tenant()
    image = store.layer({"d/file": "old", **{f"many/{n}": "x" for n in range(limit)}})
    greedy, sibling, late = (mount.prepare(image, tenant=tenant, checked="d") for _ in range(3))
    # The first mount starts the daemon, here with a limit that it cannot raise.
    confined = ["setpriv", "--bounding-set=-sys_resource", "prlimit", f"--nofile={limit}"]
    run(*confined, BIN / "tenantfs", greedy.path, "-o", greedy.option_string(), env=tenant.env)
    sibling.mount()
    assert resource.prlimit(tenant.pid, resource.RLIMIT_NOFILE) == (limit, limit)

    def hold(path, flags, use):
        held.append(os.open(path, flags))
        use(held[-1])

    with many_descriptors() as held:
        results = set()
        for n in range(limit):
            results.add(outcome(hold, greedy / f"many/{n}", os.O_RDONLY, lambda fd: os.read(fd, 1)))
            flags = os.O_RDWR | os.O_CREAT
            results.add(
                outcome(hold, greedy / f"many/new{n}", flags, lambda fd: os.write(fd, b"x"))
            )
        assert results <= {None, "EMFILE", "ENFILE"}
        assert len(held) >= 32
        for clone in sibling, late.mount():
            (clone / "d/file").write_text("new")
            (clone / "d").rename(clone / "moved")
            (clone / "moved").rename(clone / "d")
            assert [path.read_text() for path in (clone / "d").iterdir()] == ["new"]


@pytest.mark.stores("local")
def test_a_clone_whose_requests_are_stuck_leaves_threads_for_its_siblings(store, mount, new_tenant):
    """Its lower layer is a mount of another tenant, whose daemon is frozen."""
    frozen = mount(store.layer({f"d{n}/file": "x" for n in range(8)}), tenant=new_tenant())
    tenant = new_tenant(threads=4)
    stuck = mount(Layer(store, frozen.path), tenant=tenant, checked=None)
    sibling = mount(store.layer({"file": "content"}), tenant=tenant)
    os.kill(frozen.tenant.pid, signal.SIGSTOP)
    with ThreadPoolExecutor(9) as pool:
        try:
            with tenant.counting() as counts:
                readers = [pool.submit((stuck / f"d{n}/file").read_text) for n in range(8)]
                time.sleep(0.5)
            assert counts["upcalls"] >= 2
            assert pool.submit((sibling / "file").read_text).result(20) == "content"
            assert not any(reader.done() for reader in readers)
        finally:
            os.kill(frozen.tenant.pid, signal.SIGCONT)
    assert {reader.result() for reader in readers} == {"x"}
    stuck.unmount()
    tenant.sync()
