# SPDX-License-Identifier: Apache-2.0
"""With the fast path, clones share the pages of their mappings, and can still write the files."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import time
from mmap import MAP_PRIVATE, MAP_SHARED

import pytest

from harness.images import noise
from harness.programs import wait_until
from model.syscalls import opened

from .changes import OLD, ROUTES, SIZE, overwrite, store_through_a_mapping, watching
from .pages import are_shared, frames, mapped, mapped_bytes

pytestmark = pytest.mark.hook
roomy = pytest.mark.modes("on")

DATA = noise(SIZE, 1)
# After this the kernel stops waiting for the daemon, and gives a mapping pages of its own.
DEADLINE_SECONDS = 2


@roomy
@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "upper", "private", "shared"),
    [
        ("", True, True, False),
        ("", False, True, True),
        ("share=all", True, True, True),
        ("share=none", False, False, False),
    ],
)
def test_the_mode_and_the_kind_of_mapping_decide_what_is_shared(
    store, mount, options, upper, private, shared
):
    image = store.layer({"library": OLD, "data": DATA})
    first, second = (mount(image, options=options, upper=upper) for _ in range(2))
    for name in "library", "data":
        assert are_shared(first / name, second / name, MAP_PRIVATE) == private
        assert are_shared(first / name, second / name, MAP_SHARED) == shared


@roomy
def test_the_first_mapping_of_a_file_is_shared_and_later_ones_need_no_daemon(store, mount, tenant):
    image = store.layer({str(attempt): DATA for attempt in range(5)})
    first, second = mount(image), mount(image)
    for name in os.listdir(first):
        began = time.monotonic()
        with mapped(first / name, MAP_PRIVATE) as early:
            if time.monotonic() - began >= DEADLINE_SECONDS:
                continue
            with tenant.counting() as counts, mapped(second / name, MAP_PRIVATE) as late:
                assert frames(*early) == frames(*late)
                assert ctypes.string_at(*late) == DATA
        assert not counts.upcalls and not counts["backend_read_bytes"], counts
        assert counts.answers["mmap"] == 1, counts
        assert not {"open", "read", "release"} & counts.answers.keys(), counts
        return
    pytest.fail("the daemon never answered in time")


@roomy
def test_sharing_outlasts_a_change_of_attributes_a_failover_and_a_remount(store, mount, new_tenant):
    image, tenant = store.layer({"data": DATA}), new_tenant()
    clone, sibling = mount(image, tenant=tenant), mount(image, tenant=tenant)

    def is_shared(name="data"):
        # So that no mapping has to wait for a fetch.
        assert (sibling / "data").read_bytes() == mapped_bytes(clone / name) == DATA
        return are_shared(clone / name, sibling / "data")

    (clone / "data").chmod(0o600)
    os.chown(clone / "data", 5, 6)
    assert is_shared()
    with opened(clone / "data") as held, mapped(clone / "data", MAP_PRIVATE) as untouched:
        tenant.fail_over()
        assert ctypes.string_at(*untouched) == DATA
        assert is_shared() and are_shared(f"/proc/self/fd/{held}", sibling / "data")
    (clone / "data").rename(clone / "moved")
    clone.remount()
    assert is_shared("moved")


def test_a_file_that_is_mapped_and_open_can_be_changed(store, mount):
    image = store.layer({route.__name__: OLD for route in ROUTES})
    clone, sibling = mount(image), mount(image)
    for route in ROUTES:
        path, elsewhere = clone / route.__name__, sibling / route.__name__
        assert path.read_bytes() == OLD
        with opened(path) as early, watching(path) as watch, mapped(path, MAP_PRIVATE) as before:
            fcntl.flock(early, fcntl.LOCK_EX)
            assert are_shared(path, elsewhere)
            new = route(path)

            assert os.pread(early, 2 * SIZE, 0) == new, route
            assert route is store_through_a_mapping or os.read(watch, 4096)
            with opened(path) as late, pytest.raises(BlockingIOError):
                fcntl.flock(late, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if new:
                with mmap.mmap(early, 0, MAP_PRIVATE, mmap.PROT_READ) as after:
                    assert after[:] == mapped_bytes(path) == new, route
            assert ctypes.string_at(*before) == mapped_bytes(elsewhere) == OLD, route


@pytest.mark.once
def test_a_private_mapping_has_what_another_has_yet_to_write_back(store, mount):
    path = mount(store.layer({"file": OLD})) / "file"
    with opened(path) as early, opened(path, os.O_RDWR) as fd, mmap.mmap(fd, 0) as dirty:
        dirty[:4] = b"new!"
        with mmap.mmap(early, 0, MAP_PRIVATE, mmap.PROT_READ) as pages:
            assert pages[:] == mapped_bytes(path) == b"new!" + OLD[4:]


@pytest.mark.once
def test_a_file_that_is_cut_and_regrown_is_not_mapped_as_it_was(store, mount):
    path = mount(store.layer({"file": OLD})) / "file"
    assert mapped_bytes(path) == OLD
    os.truncate(path, 5000)
    os.truncate(path, SIZE)
    assert mapped_bytes(path) == OLD[:5000].ljust(SIZE, b"\0")


@pytest.mark.once
def test_a_shared_mapping_follows_a_write_and_a_private_one_is_its_own(store, mount):
    image = store.layer({"file": OLD})
    clone, sibling = mount(image), mount(image)
    with (
        mapped(clone / "file", MAP_SHARED) as shared,
        opened(clone / "file") as fd,
        mmap.mmap(fd, 0, MAP_PRIVATE) as private,
    ):
        private[:4] = b"mine"
        assert ctypes.string_at(*shared) == mapped_bytes(sibling / "file") == OLD
        new = overwrite(clone / "file")
        assert (ctypes.string_at(*shared), private[:4]) == (new, b"mine")


@pytest.mark.modes("tiny")
def test_more_files_can_be_mapped_than_the_maps_have_room_for(store, mount, new_tenant):
    tenant = new_tenant(map_withdrawals=1000)
    files = {f"f{n}": noise(5000, n) for n in range(40)}
    image = store.layer(files)
    with contextlib.ExitStack() as stack:
        held = [
            {name: stack.enter_context(mapped(clone / name, MAP_PRIVATE)) for name in files}
            for clone in (mount(image, tenant=tenant) for _ in range(2))
        ]
        for name, content in files.items():
            assert ctypes.string_at(*held[1][name]) == content
            assert frames(*held[0][name]) == frames(*held[1][name])


@roomy
@pytest.mark.stores("ceph")
def test_a_mapped_file_stays_in_the_cache_until_it_is_unmapped(store, mount, new_tenant):
    tenant, image = new_tenant(cache_size="1M"), store.layer({"data": DATA})
    first, second = (mount(image, tenant=tenant, checked=None) for _ in range(2))

    def files_kept():
        tenant.set(cache_size="4K")
        kept = tenant.status()["cache"]["files"]
        tenant.set(cache_size="1M")
        return kept

    tenant.run("tenantctl", "warm", first.path)
    with mapped(first / "data", MAP_PRIVATE) as early:
        assert files_kept() == 1
        with tenant.counting() as counts, mapped(second / "data", MAP_PRIVATE) as late:
            assert frames(*early) == frames(*late)
        assert not counts["backend_read_bytes"]
    wait_until(lambda: not files_kept(), "the file to leave the cache")


@roomy
@pytest.mark.once
def test_mmap_returns_while_the_daemon_is_stopped(store, mount, new_tenant):
    clone = mount(store.layer({"file": OLD}), tenant=new_tenant())
    # Only the daemon knows whether a copy still has the image's bytes.
    (clone / "file").chmod(0o600)
    with opened(clone / "file") as fd, contextlib.ExitStack() as stack:
        os.fstat(fd)
        with clone.tenant.daemon.stopped():
            pages = stack.enter_context(mmap.mmap(fd, 0, MAP_PRIVATE, mmap.PROT_READ))
        assert pages[:] == OLD


@roomy
@pytest.mark.stores("ceph")
def test_mmap_returns_while_ceph_is_too_slow_for_the_fetch(store, mount, new_tenant):
    tenant, content = new_tenant(), noise(5 << 20)
    image = store.layer({"file": content})
    clone, sibling = (mount(image, tenant=tenant, checked=None) for _ in range(2))
    tenant.set(ceph_bytes_per_second="4K")
    with mapped(clone / "file", MAP_PRIVATE) as early:
        tenant.set(ceph_bytes_per_second="1G")
        assert ctypes.string_at(*early) == content
        with mapped(sibling / "file", MAP_PRIVATE) as late:
            assert not set(frames(*early)) & set(frames(*late)), "it has waited for the fetch"
    assert are_shared(clone / "file", sibling / "file")
