# SPDX-License-Identifier: Apache-2.0
"""Passthrough: which files clones map as one, and that no write reaches such a file."""

import contextlib
import ctypes
import errno
import mmap
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import images, kernel
from harness.programs import run, wait_until

from .pages import are_shared, elf, frames, mapped

# Tiny maps have few shares, and the other tests of that tenant may hold them.
roomy = pytest.mark.modes("off", "on")

SIZE = 300_000
OLD = elf(SIZE)
DATA = images.noise(SIZE, 1)


@roomy
@pytest.mark.parametrize(
    ("options", "programs", "data"),
    [
        ("", True, False),
        ("share=all", True, True),
        ("ro", True, True),
        ("share=none", False, False),
    ],
)
def test_the_mode_and_the_content_decide_what_is_shared(store, mount, options, programs, data):
    image = store.layer()
    image.file("library", OLD, mode=0o644)
    image.file("script", DATA, mode=0o755)
    first, second = mount(image, options=options), mount(image, options=options)
    assert (first / "script").read_bytes() == DATA

    assert are_shared(first / "library", second / "library") == programs
    wait_until(lambda: are_shared(first / "script", second / "script") == data, "the release")
    assert (second / "library").read_bytes() == OLD


@roomy
def test_images_with_a_layer_in_common_share_its_pages(store, mount):
    base = store.layer({"library": OLD})
    first, second = mount(store.layer({"a": ""}), base), mount(store.layer({"b": ""}), base)
    (second / "library").chmod(0o600)
    assert are_shared(first / "library", second / "library")


@roomy
def test_a_running_program_is_shared_and_cannot_be_written(store, mount):
    image = store.layer()
    shutil.copy("/bin/busybox", image / "busybox")
    first, second = mount(image), mount(image)
    with mapped(first / "busybox"):
        result = run(second / "busybox", "sh", "-c", f"echo >>{second / 'busybox'}", check=False)
        assert os.strerror(errno.ETXTBSY) in result.stderr
        assert are_shared(first / "busybox", second / "busybox")


@pytest.mark.once
@pytest.mark.stores("local")
def test_reading_a_shared_local_file_leaves_its_atime(store, mount):
    image = store.layer()
    image.file("library", OLD, mtime_ns=10**18)
    assert (mount(image, checked=None) / "library").read_bytes() == OLD
    assert (image / "library").stat().st_atime_ns == 10**18


def overwrite(path):
    with open(path, "r+b") as file:
        file.write(b"new!")
    return b"new!" + OLD[4:]


def replace(path):
    path.write_bytes(b"new")
    return b"new"


def append(path):
    with open(path, "ab") as file:
        file.write(b"new")
    return OLD + b"new"


def truncate(path):
    os.truncate(path, 10)
    return OLD[:10]


def truncate_as_a_reader(path):
    os.close(os.open(path, os.O_RDONLY | os.O_TRUNC))
    return b""


def store_through_a_mapping(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
        pages[5000:5003] = b"new"
    return OLD[:5000] + b"new" + OLD[5003:]


def allocate(path):
    with open(path, "r+b") as file:
        os.posix_fallocate(file.fileno(), 0, SIZE + 10)
    return OLD + bytes(10)


ROUTES = [
    overwrite,
    replace,
    append,
    truncate,
    truncate_as_a_reader,
    store_through_a_mapping,
    allocate,
]


@pytest.mark.parametrize("options", ["", "cow=file"])
@pytest.mark.parametrize("is_open", [True, False], ids=["open", "closed"])
@pytest.mark.guest_once
def test_no_write_reaches_a_shared_file(store, mount, options, is_open):
    image = store.layer({route.__name__: OLD for route in ROUTES})
    clone, sibling = mount(image, options=options), mount(image)
    for route in ROUTES:
        path = clone / route.__name__
        with open(path, "rb", buffering=0) as reader:
            number = os.fstat(reader.fileno()).st_ino
            if not is_open:
                reader.close()
            new = route(path)
            assert path.read_bytes() == new, route
            assert (path.stat().st_size, path.stat().st_ino) == (len(new), number)
            if is_open:
                assert reader.read() == OLD, route
                assert os.fstat(reader.fileno()).st_size == SIZE
                assert os.lseek(reader.fileno(), 0, os.SEEK_HOLE) == SIZE
        assert (sibling / route.__name__).read_bytes() == OLD, route


def test_a_writer_that_cannot_look_again_is_refused_and_changes_nothing(store, mount, scratch):
    clone = mount(store.layer({"library": OLD}))
    bound = scratch / "bound"
    bound.touch()
    kernel.mount(clone / "library", bound, flags=kernel.MS_BIND)
    with open(clone / "library", "rb") as reader, mapped(clone / "library") as (address, size):
        end = address + -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        routes = [bound, f"/proc/self/fd/{reader.fileno()}"]
        for route in [*routes, f"/proc/self/map_files/{address:x}-{end:x}"]:
            with pytest.raises(OSError) as refusal:
                os.close(os.open(route, os.O_RDWR))
            assert refusal.value.errno == errno.ESTALE
        assert bound.read_bytes() == ctypes.string_at(address, size) == OLD

    def can_write():
        with contextlib.suppress(OSError):
            return overwrite(bound)

    wait_until(can_write, "the release of the last reader")
    assert bound.read_bytes() == (clone / "library").read_bytes() == b"new!" + OLD[4:]
    kernel.umount(bound)


def test_every_name_of_a_shared_file_shows_a_write(store, mount):
    image = store.layer({"a/first": OLD, "alone": OLD})
    image.link("b/second", "a/first")
    clone = mount(image)
    os.link(clone / "alone", clone / "added")
    for written, other in ("a/first", "b/second"), ("added", "alone"):
        with open(clone / other, "rb") as reader:
            new = append(clone / written)
            assert (clone / other).stat().st_size == len(new)
            os.truncate(clone / written, 7)
            assert (clone / other).stat().st_size == 7
            (clone / other).chmod(0o600)
            assert (clone / written).stat().st_mode & 0o777 == 0o600
            assert (clone / other).read_bytes() == OLD[:7]
            assert reader.read() == OLD


def test_removing_a_name_of_the_old_inode_lowers_the_count_of_the_new(store, mount):
    image = store.layer({"first": OLD})
    image.link("second", "first")
    clone = mount(image)
    with open(clone / "second", "rb"):
        overwrite(clone / "first")
        assert (clone / "first").stat().st_nlink == 2
        (clone / "second").unlink()
        assert (clone / "first").stat().st_nlink == 1


def test_an_old_reader_cannot_bring_a_deleted_file_back(store, mount, tenant):
    clone = mount(store.layer({"library": OLD}))
    with open(clone / "library", "rb") as reader:
        overwrite(clone / "library")
        (clone / "library").unlink()
        clone.drop_caches()
        tenant.sync()
        with pytest.raises(OSError) as refusal:
            os.fchmod(reader.fileno(), 0o600)
        assert refusal.value.errno == errno.ESTALE
        assert reader.read() == OLD
    assert not os.listdir(clone)
    wait_until(lambda: not clone.leftovers(), "the deleted copy to go")


def test_readers_that_come_after_a_writer_see_its_writes(store, mount):
    image = store.layer({"library": OLD})
    clone, sibling = mount(image), mount(image)
    with (
        open(sibling / "library", "rb") as elsewhere,
        open(clone / "library", "r+b", buffering=0) as writer,
        open(clone / "library", "rb", buffering=0) as reader,
    ):
        writer.write(b"new!")
        assert (reader.read(4), elsewhere.read(4)) == (b"new!", OLD[:4])


@roomy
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
    clone = mount(store.layer(files), tenant=tenant)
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
    first, second = (mount(image, tenant=tenant, checked=None) for _ in range(2))
    with mapped(first / "library") as early:
        assert {name: (first / name).read_bytes() for name in files} == files
        with mapped(second / "library") as late:
            assert frames(*early) == frames(*late)
    assert tenant.stats()["cache_evictions"]


@pytest.mark.modes("tiny")
@pytest.mark.hook
def test_more_files_can_be_open_than_there_are_shares(store, mount, new_tenant):
    tenant = new_tenant(map_withdrawals=1000)
    files = {f"f{n}": elf(5000, n) for n in range(40)}
    clone = mount(store.layer(files), tenant=tenant)
    with contextlib.ExitStack() as stack:
        for _ in range(2):
            opened = {name: stack.enter_context(open(clone / name, "rb")) for name in files}
            assert {name: file.read() for name, file in opened.items()} == files


@pytest.mark.hook
@pytest.mark.modes("on")
def test_bpf_answers_a_shared_open_and_its_release(store, mount, tenant):
    image = store.layer({"library": OLD})
    first, second = mount(image), mount(image)
    assert (first / "library").read_bytes() == OLD
    with tenant.counting() as counts:
        assert are_shared(first / "library", second / "library")
    assert counts.answers["open"] == counts.answers["release"] == 2, counts
    assert not counts.upcalls and not counts.answers["read"], counts


@pytest.mark.guest_once
def test_racing_readers_and_writers_get_no_error_and_no_foreign_byte(store, mount, new_tenant):
    tenant = new_tenant(cache_size="1M")
    files = {f"f{n}": elf(SIZE, n) for n in range(12)}
    image = store.layer(files)
    clone, sibling = (mount(image, tenant=tenant, options="share=all") for _ in range(2))
    start = threading.Barrier(4, timeout=60)

    def read(root, heads):
        for name, old in files.items():
            start.wait()
            for _ in range(4):
                found = (root / name).read_bytes()
                assert found[:4] in heads and found[4:] == old[4:]

    def write():
        for name in files:
            start.wait()
            (clone / name).read_bytes()
            overwrite(clone / name)
            assert (clone / name).read_bytes()[:4] == b"new!"

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(read, clone, (OLD[:4], b"new!")) for _ in range(2)]
        jobs += [pool.submit(read, sibling, (OLD[:4],)), pool.submit(write)]
        for job in jobs:
            job.add_done_callback(lambda done: done.exception() and start.abort())
    errors = [job.exception() for job in jobs if job.exception()]
    assert not errors


@pytest.mark.once
def test_status_tells_what_each_mount_shares(store, mount, new_tenant):
    tenant, image = new_tenant(), store.layer()
    for options in "", "share=none", "share=all", "ro":
        mount(image, tenant=tenant, options=options)
    status = tenant.status()
    assert status["features"]["passthrough"] == {"enabled": True}
    assert [each["share"] for each in status["mounts"]] == ["mapped", "none", "all", "all"]
