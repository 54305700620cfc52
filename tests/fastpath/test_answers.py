# SPDX-License-Identifier: Apache-2.0
"""Each operation that BPF answers gives what the layer holds, without waking the daemon."""

import ctypes
import errno
import mmap
import os
import random
import struct

import pytest

from harness import images, kernel
from harness.programs import run

BLOCK = 128 << 10
AT_STATX_FORCE_SYNC = 0x2000
STATX_BASIC_STATS = 0x7FF
STATX_BTIME = 0x800


def attributes(path):
    status = os.lstat(path)
    fields = ["mode", "nlink", "uid", "gid", "rdev", "size", "mtime_ns", "ctime_ns"]
    return {field: getattr(status, f"st_{field}") for field in fields}


def statx(path, mask):
    """Owner, mode, inode number, size and birth time, whatever the kernel has cached."""
    buffer = ctypes.create_string_buffer(256)
    flags = AT_STATX_FORCE_SYNC
    kernel.checked(kernel.libc.statx(kernel.AT_FDCWD, bytes(path), flags, mask, buffer), path)
    return struct.unpack_from("20xIIH2xQQ32xqI", buffer)


def test_lookups_find_every_kind_of_object(store, fresh, by_bpf):
    image = images.add_every_kind(store.layer({"n" * 255: "longest", "n" * 254: "next"}))
    names = [name for name, entry in image.snapshot().items() if entry.type != "d"]
    clone = fresh(image)
    with by_bpf("lookup"):
        found = [attributes(clone / name) for name in names]
    assert found == [attributes(image / name) for name in names]


def test_names_that_nobody_asked_for_are_missing(store, fresh, by_bpf):
    top = store.layer({"empty/": "", "etc/file": ""})
    top.whiteout("etc/hidden")
    clone = fresh(top, store.layer({"etc/hidden": "", "etc/lower": ""}))
    with by_bpf("lookup"):
        for name in ("absent", "empty/absent", "etc/hidden", "etc/fil", "etc/file2", "n" * 255):
            with pytest.raises(FileNotFoundError):
                os.lstat(clone / name)
        os.lstat(clone / "etc/lower")


@pytest.mark.guest_once
def test_getattr_and_statx_match_the_daemons(store, mount, fresh, by_bpf):
    image = images.add_every_kind(store.layer())
    clone, slow = fresh(image), mount(image, options="bpf=off")
    queries = [
        (name, mask)
        for name in ("etc/motd", "tmp", "dev/null")
        for mask in (STATX_BASIC_STATS, STATX_BASIC_STATS | STATX_BTIME)
    ]
    with by_bpf("getattr", "statx"):
        found = [statx(clone / name, mask) for name, mask in queries]
    assert found == [statx(slow / name, mask) for name, mask in queries]


def test_links_are_read(store, fresh, by_bpf):
    image = store.layer({"dir/file": "content"})
    targets = {"short": "dir", "long": "x/" * 2000}
    for name, target in targets.items():
        image.symlink(name, target)
    clone = fresh(image)
    with by_bpf("readlink"):
        assert {name: os.readlink(clone / name) for name in targets} == targets
        assert (clone / "short/file").read_text() == "content"


@pytest.mark.parametrize("writable", [True, False], ids=["writable", "read-only"])
def test_files_of_every_size_are_read(store, mount, by_bpf, writable):
    sizes = 0, 1, 4095, 4096, 4097, BLOCK - 1, BLOCK, BLOCK + 1, 9 * BLOCK + 5
    files = {str(size): images.noise(size, seed=size) for size in sizes}
    image = store.layer(files)
    sibling, clone = mount(image, upper=writable), mount(image, upper=writable)
    sibling.snapshot()
    with by_bpf("read"):
        assert [name for name in files if (clone / name).read_bytes() != files[name]] == []


def test_any_range_is_read(store, fresh, by_bpf):
    files = {"small": images.noise(3000), "large": images.noise(5 * BLOCK + 77)}
    clone, chance = fresh(store.layer(files)), random.Random(1)
    with by_bpf("read"):
        for name, content in files.items():
            end = len(content)
            ranges = [(0, 1), (end - 1, 10), (end, 10), (1 << 40, 10), (BLOCK - 1, 2), (1, end)]
            ranges += [(chance.randrange(end), chance.randrange(end // 2)) for _ in range(10)]
            for flags in (0, os.O_DIRECT):
                with open(os.open(clone / name, os.O_RDONLY | flags), "rb") as file:
                    for offset, size in ranges:
                        found = os.pread(file.fileno(), size, offset)
                        assert found == content[offset : offset + size], (name, offset, size)


@pytest.mark.stores("ceph")
def test_ranges_that_nobody_has_fetched_are_not_read_as_holes(store, mount, by_bpf):
    content = images.noise(64 * BLOCK)
    image = store.layer({"file": content, "other/": ""})
    first, second = (mount(image, checked="other") for _ in range(2))

    def assert_reads(clone, offset):
        with open(clone / "file", "rb") as file:
            assert os.pread(file.fileno(), 100, offset) == content[offset : offset + 100]

    assert_reads(first, 40 * BLOCK + 1)
    with by_bpf("read"):
        assert_reads(second, 40 * BLOCK + 1)
    for block in (41, 40, 1, 63):
        assert_reads(second, block * BLOCK - 50)


def test_mappings_are_filled(store, fresh, by_bpf):
    files = {"small": images.noise(100), "large": images.noise(3 * BLOCK + 100)}
    clone = fresh(store.layer(files))
    with by_bpf("read", "mmap"):
        for name, content in files.items():
            for flags in (mmap.MAP_SHARED, mmap.MAP_PRIVATE):
                with (
                    open(clone / name, "rb") as file,
                    mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ) as mapping,
                ):
                    assert mapping[:] == content


def test_a_bad_buffer_is_the_callers_fault(store, fresh):
    clone = fresh(store.layer({"small": "x" * 100, "large": bytes(BLOCK)}))
    for name in ("small", "large"):
        with open(clone / name, "rb") as file, pytest.raises(OSError) as failure:
            kernel.checked(kernel.libc.read(file.fileno(), ctypes.c_void_p(4096), 100))
        assert failure.value.errno == errno.EFAULT


@pytest.mark.parametrize(
    "command",
    [(images.STATIC_PROGRAM, "cat"), (images.DYNAMIC_PROGRAM,)],
    ids=["static", "dynamic"],
)
def test_an_unmodified_program_starts_in_a_second_clone(store, mount, by_bpf, command):
    image = store.layer({"etc/motd": "hello"})
    images.add_program(image, command[0])
    first, second = mount(image), mount(image)
    assert run("/usr/sbin/chroot", first.path, *command, "/etc/motd").stdout == "hello"
    with by_bpf("lookup", "read", "mmap"):
        assert run("/usr/sbin/chroot", second.path, *command, "/etc/motd").stdout == "hello"


@pytest.mark.hook
@pytest.mark.once
def test_a_mount_with_bpf_off_is_left_to_the_daemon(store, fresh, tenant):
    clone = fresh(store.layer({"file": "content"}), options="bpf=off")
    with tenant.counting() as counts:
        assert (clone / "file").read_text() == "content"
    assert counts.upcalls["lookup"] and not counts.answers, counts


def test_images_that_share_a_layer_keep_their_own_names(store, mount, by_bpf):
    base = store.layer({"etc/file": "base", "etc/shared": "shared"})
    covering, hiding = store.layer({"etc/file": "top"}), store.layer()
    hiding.whiteout("etc/file")
    clones = [mount(base), mount(covering, base), mount(hiding, base)]
    for clone in clones:
        clone.snapshot()
        clone.drop_caches()

    with by_bpf("lookup", "read"):
        assert [(clone / "etc/shared").read_text() for clone in clones] == ["shared"] * 3
        assert [(clone / "etc/file").read_text() for clone in clones[:2]] == ["base", "top"]
        assert not (clones[2] / "etc/file").exists()
