# SPDX-License-Identifier: Apache-2.0
"""Which files clones map as one, and that no write reaches such a file.

Most of this is about passthrough, which serves where there is no fast path. test_mappings.py has
the fast path's own promises.
"""

import contextlib
import errno
import functools
import mmap
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import images, kernel
from harness.programs import run, wait_until
from model.syscalls import opened

from .changes import (
    OLD,
    ROUTES,
    SIZE,
    overwrite,
    store_through_a_mapping,
    truncate_as_a_reader,
    watching,
)
from .pages import are_shared, elf, frames, mapped, mapped_bytes

# Tiny maps soon evict a content, and a later mapping then waits for the daemon.
roomy = pytest.mark.modes("off", "on")
by_passthrough = pytest.mark.modes("off")

MNT_FORCE = 1
DATA = images.noise(SIZE, 1)


@by_passthrough
@pytest.mark.guest_once
@pytest.mark.parametrize(
    ("options", "upper", "programs", "data"),
    [
        ("", True, False, False),
        ("", False, True, True),
        ("share=mapped", True, True, False),
        ("share=all", True, True, True),
        ("share=none", False, False, False),
    ],
)
def test_the_mode_and_the_content_decide_what_is_shared(
    store, mount, options, upper, programs, data
):
    image = store.layer()
    image.file("library", OLD, mode=0o644)
    image.file("script", DATA, mode=0o755)
    first, second = (mount(image, options=options, upper=upper) for _ in range(2))
    assert (first / "script").read_bytes() == DATA

    assert are_shared(first / "library", second / "library") == programs
    wait_until(lambda: are_shared(first / "script", second / "script") == data, "the release")
    assert (second / "library").read_bytes() == OLD


@roomy
def test_images_with_a_layer_in_common_share_its_pages(store, mount):
    base = store.layer({"library": OLD})
    first, second = (mount(store.layer({top: ""}), base, options="share=mapped") for top in "ab")
    (second / "library").chmod(0o600)
    assert are_shared(first / "library", second / "library")


@roomy
def test_a_running_program_is_shared_and_cannot_be_written(store, mount):
    image = store.layer()
    shutil.copy("/bin/busybox", image / "busybox")
    first, second = (mount(image, options="share=mapped") for _ in range(2))
    with mapped(first / "busybox"):
        result = run(second / "busybox", "sh", "-c", f"echo >>{second / 'busybox'}", check=False)
        assert os.strerror(errno.ETXTBSY) in result.stderr
        assert are_shared(first / "busybox", second / "busybox")


@pytest.mark.once
@pytest.mark.stores("local")
def test_reading_a_shared_local_file_leaves_its_atime(store, mount):
    image = store.layer()
    image.file("library", OLD, mtime_ns=10**18)
    assert (mount(image, upper=False, checked=None) / "library").read_bytes() == OLD
    assert (image / "library").stat().st_atime_ns == 10**18


def assert_busy(change, *arguments):
    with pytest.raises(OSError) as refusal:
        change(*arguments)
    assert refusal.value.errno == errno.ETXTBSY


@roomy
@pytest.mark.parametrize("options", ["share=mapped", "share=all,cow=file"])
@pytest.mark.guest_once
def test_a_shared_file_can_be_written_while_only_others_have_it_open(store, mount, options):
    # Its own open would share the file before the truncation is asked for.
    routes = [route for route in ROUTES if route is not truncate_as_a_reader]
    image = store.layer({route.__name__: OLD for route in routes})
    clone, sibling = (mount(image, options=options) for _ in range(2))
    for route in routes:
        path = clone / route.__name__
        with opened(sibling / route.__name__) as elsewhere, watching(path) as watch:
            number = path.stat().st_ino
            assert are_shared(path, sibling / route.__name__)
            new = route(path)
            assert path.read_bytes() == new, route
            assert (path.stat().st_size, path.stat().st_ino) == (len(new), number)
            assert route is store_through_a_mapping or os.read(watch, 4096)
            assert os.pread(elsewhere, SIZE, 0) == OLD, route


@by_passthrough
@pytest.mark.once
def test_a_shared_file_is_busy_while_its_mount_has_it_open(store, mount):
    image = store.layer({"library": OLD})
    image.link("link", "library")
    clone, sibling = (mount(image, options="share=mapped") for _ in range(2))
    with opened(clone / "library") as reader, ThreadPoolExecutor(len(ROUTES)) as pool:
        # Each refusal takes a second.
        list(pool.map(lambda route: assert_busy(route, clone / "link"), ROUTES))
        assert not {"library", "link"} & set(os.listdir(clone.upper / "."))
        os.fchmod(reader, 0o600)
        assert os.pread(reader, SIZE, 0) == OLD
        assert are_shared(clone / "library", sibling / "library")
    assert overwrite(clone / "link") == (clone / "library").read_bytes()


def test_readers_that_come_after_a_writer_see_its_writes(store, mount):
    image = store.layer({"library": OLD})
    clone, sibling = (mount(image, options="share=mapped") for _ in range(2))
    with (
        open(sibling / "library", "rb") as elsewhere,
        open(clone / "library", "r+b", buffering=0) as writer,
        open(clone / "library", "rb", buffering=0) as reader,
    ):
        writer.write(b"new!")
        assert (reader.read(4), elsewhere.read(4)) == (b"new!", OLD[:4])


@roomy
@pytest.mark.stores("ceph")
@pytest.mark.parametrize("failover", ["never", "before", "meanwhile"])
def test_an_aborted_mount_leaves_no_file_open(store, mount, new_tenant, failover):
    tenant, image = new_tenant(), store.layer({"library": OLD})
    stays, aborted = (
        mount(image, tenant=tenant, options="share=mapped", checked=None) for _ in "ab"
    )
    with opened(aborted / "library"), opened(aborted / "library"):
        if failover == "before":
            tenant.fail_over()
        pause = tenant.without_daemon if failover == "meanwhile" else contextlib.nullcontext
        with pause(), pytest.raises(OSError, match="busy"):
            kernel.umount(aborted.path, MNT_FORCE)
    aborted.unmount()
    tenant.sync()

    # It takes the place of the aborted one in the fast path.
    later = mount(image, tenant=tenant, options="share=mapped", checked=None)
    os.close(os.open(later / "library", os.O_WRONLY))
    assert (stays / "library").read_bytes() == OLD

    def is_evicted():
        tenant.run("tenantctl", "set", tenant.name, "cache_size=0")
        return not tenant.status()["cache"]["files"]

    wait_until(is_evicted, "the file to leave the cache")


@by_passthrough
@pytest.mark.stores("ceph")
def test_a_file_is_shared_once_it_is_whole_and_has_no_other_opens(store, mount):
    image = store.layer({"data": DATA})
    first, second, third = (mount(image, options="share=all") for _ in range(3))
    with open(first / "data", "rb") as early:
        assert (second / "data").read_bytes() == DATA
        wait_until(lambda: are_shared(second / "data", third / "data"), "the release")
        assert not are_shared(first / "data", third / "data")
        assert early.read() == DATA
    wait_until(lambda: are_shared(first / "data", third / "data"), "the release")


@pytest.mark.stores("ceph")
def test_opens_survive_eviction_and_a_wiped_cache(store, mount, new_tenant):
    """A second backing file for an inode that is open would give EIO."""
    tenant = new_tenant(cache_size="1M")
    files = {f"f{n}": elf(SIZE, n) for n in range(8)}
    clone = mount(store.layer(files), tenant=tenant, options="share=mapped")
    with open(clone / "f0", "rb") as held:
        for _ in range(2):
            assert {name: (clone / name).read_bytes() for name in files} == files
            shutil.rmtree(tenant.cache_dir)
        assert held.read() == files["f0"]
    assert tenant.stats()["cache_evictions"]


@pytest.mark.stores("ceph")
@pytest.mark.once
def test_a_library_that_is_only_mapped_is_not_evicted(store, mount, new_tenant):
    tenant = new_tenant(cache_size="1M")
    files = {f"f{n}": elf(SIZE, n) for n in range(8)}
    image = store.layer({"library": OLD, **files})
    first, second = (
        mount(image, tenant=tenant, options="share=mapped", checked=None) for _ in range(2)
    )
    with mapped(first / "library", mmap.MAP_PRIVATE) as early:
        assert {name: (first / name).read_bytes() for name in files} == files
        with mapped(second / "library", mmap.MAP_PRIVATE) as late:
            assert frames(*early) == frames(*late)
    assert tenant.stats()["cache_evictions"]


@pytest.mark.guest_once
def test_racing_readers_and_writers_get_no_other_error_and_no_foreign_byte(
    store, mount, new_tenant, mode
):
    tenant = new_tenant(cache_size="1M")
    files = {f"f{n}": elf(SIZE, n) for n in range(12)}
    image = store.layer(files)
    clone, sibling = (mount(image, tenant=tenant, options="share=all") for _ in range(2))
    start = threading.Barrier(4, timeout=60)

    def read(root, heads):
        for name, old in files.items():
            start.wait()
            for fetch in 2 * [Path.read_bytes, mapped_bytes]:
                found = fetch(root / name)
                assert found[:4] in heads and found[4:] == old[4:]

    def can_overwrite(path):
        try:
            return overwrite(path)
        except OSError as error:
            assert error.errno == errno.ETXTBSY and mode == "off"
            return False

    def write():
        for name in files:
            start.wait()
            (clone / name).read_bytes()
            wait_until(functools.partial(can_overwrite, clone / name), "the readers to close")
            assert (clone / name).read_bytes()[:4] == b"new!"

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(read, clone, (OLD[:4], b"new!")) for _ in range(2)]
        jobs += [pool.submit(read, sibling, (OLD[:4],)), pool.submit(write)]
        for job in jobs:
            job.add_done_callback(lambda done: done.exception() and start.abort())
    errors = [job.exception() for job in jobs if job.exception()]
    assert not errors


@pytest.mark.once
def test_status_tells_what_each_mount_shares(store, mount, new_tenant, mode):
    tenant, image = new_tenant(), store.layer()
    for options in "", "ro", "share=none", "share=mapped", "share=all":
        mount(image, tenant=tenant, options=options)
    mount(image, tenant=tenant, upper=False)
    status = tenant.status()
    assert status["features"]["passthrough"] == {"enabled": True}
    default = "none" if mode == "off" else "mapped"
    shown = [each["share"] for each in status["mounts"]]
    assert shown == [default, default, "none", "mapped", "all", "all"]
