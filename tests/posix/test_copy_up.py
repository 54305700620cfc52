# SPDX-License-Identifier: Apache-2.0
"""A copy-up changes nothing but what was asked for, and nobody sees it half done."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from model import trees
from model.effort import guest_once, scaled
from model.layers import content, directory, file, node, symlink
from model.syscalls import ACL_ACCESS, ACL_DEFAULT, CAPABILITY, opened

pytestmark = guest_once

MIB = 1 << 20
ACL = "u::rwx,u:1002:r-x,g::r-x,g:2000:rwx,m::rwx,o::--x"
CHANGES = [
    ("put", "WRONLY", "0", 3, "x"),
    ("truncate", 2),
    ("chmod", "4750"),
    ("chown", 5, 6),
    ("utime", 7),
    ("setxattr", "trusted.new", "x", 0),
    ("removexattr", "trusted.a"),
    ("link", "linked"),
    ("rename", "renamed", ""),
]


def adorned(n, **xattrs):
    keys = {"owner": (1001 + n, 2000 + n), "mtime": 1_234_567_890_987_654_321 + n}
    return keys | {"xattrs": {"trusted.a": "b", **xattrs}}


def parents(top):
    xattrs = {ACL_ACCESS: ACL, ACL_DEFAULT: ACL, "user.large": (1, 2500)}
    return {
        top: directory(mode=0o3771, **adorned(1, **xattrs)),
        f"{top}/sub": directory(mode=0o500, **adorned(2)),
    }


@pytest.mark.parametrize("cow", ["block", "file"])
def test_attributes_survive_on_the_file_and_on_its_parents(twin, cow):
    xattrs = {ACL_ACCESS: ACL, CAPABILITY: "", "user.large": (2, 2500), "user.empty": ""}
    image = {}
    for n in range(len(CHANGES)):
        image |= parents(f"d{n}")
        image[f"d{n}/sub/file"] = file((n, 5000), mode=0o6775, **adorned(3, **xattrs))
    with twin(image, cow=cow) as both:
        for n, (operation, *arguments) in enumerate(CHANGES):
            both(operation, f"d{n}/sub/file", *arguments)


def test_attributes_survive_on_every_type_of_file(twin):
    entries = {kind: node(kind, mode=0o751, **adorned(4)) for kind in ("fifo", "socket", "device")}
    entries |= {"symlink": symlink("n*255/n*255", **adorned(5)), "dir": directory(**adorned(6))}
    image = parents("d") | {f"d/sub/{name}": entry for name, entry in entries.items()}
    with twin(image) as both:
        for name in entries:
            both("setxattr", f"d/sub/{name}", "trusted.new", "x", 0)


@pytest.mark.stores("ceph")
def test_an_xattr_larger_than_a_block_survives(layer, mount):
    """Only on CephFS, since ext4 keeps all of a file's xattrs in one block."""
    clone = mount(layer({"file": file("old", xattrs={"user.large": (1, 40_000)})}))
    (clone / "file").write_text("new")
    assert os.getxattr(clone / "file", "user.large") == content((1, 40_000))


def test_reading_and_opening_for_writing_copy_nothing(twin, stored):
    with twin({"d/file": file("data", xattrs={"user.a": "b"}), "d/link": symlink("file")}) as both:
        both("open", "d/file", "RDWR", "0", 0)
        both("read", 0, 10)
        both("fsync", 0)
        both("close", 0)
        assert both.attempt("removexattr", "d/file", "user.absent") == "ENODATA"
        assert both.attempt("rmdir", "d") == "ENOTEMPTY"
        assert both.attempt("mkdir", "d/file", "755") == "EEXIST"
        both.event("compare")
        assert stored(both.clone) == []


def test_changing_attributes_or_names_copies_no_data(layer, mount, tenant):
    clone = mount(layer({"file": file((1, 2 * MIB))}))
    with tenant.counting() as counts:
        os.chown(clone / "file", 5, 6)
        os.chmod(clone / "file", 0o600)
        os.utime(clone / "file", (1, 2))
        os.setxattr(clone / "file", "user.a", b"b")
        os.rename(clone / "file", clone / "moved")
        os.link(clone / "moved", clone / "linked")
        tenant.sync()
    # In CephFS the log's records count too.
    limit = 16384 if clone.is_staged else 4096
    assert counts["backend_read_bytes"] + counts["backend_write_bytes"] < limit
    if clone.upper.store.kind == "local":
        assert (clone.upper / "moved").stat().st_blocks * 512 < 16384
    assert (clone / "linked").read_bytes() == content((1, 2 * MIB))


def test_replacing_the_contents_reads_none_of_the_old(layer, mount, tenant):
    clone = mount(layer({"file": file((1, 2 * MIB))}))
    with tenant.counting() as counts:
        (clone / "file").write_text("new")
        tenant.sync()
    assert counts["backend_read_bytes"] + counts["backend_write_bytes"] < 4096


@pytest.mark.parametrize("cow", ["block", "file"])
def test_holes_stay_holes(store, mount, tenant, cow):
    size, image = scaled(guest=6, host=16, long=256) * MIB, store.layer()
    with opened(image / "sparse", os.O_WRONLY | os.O_CREAT) as fd:
        os.pwrite(fd, b"middle", size // 2)
        os.ftruncate(fd, size)
    clone = mount(image, options=f"cow={cow}", checked=None)
    with tenant.counting() as counts, opened(clone / "sparse", os.O_WRONLY) as fd:
        os.pwrite(fd, b"start", 0)
        tenant.sync()
    # CephFS does not tell where its holes are, so there the bytes written stand in for st_blocks.
    assert counts["backend_write_bytes"] <= 2 * MIB
    if store.kind == "local":
        assert (clone.upper / "sparse").stat().st_blocks * 512 <= 2 * MIB
    clone.remount()
    expected = b"start".ljust(size // 2, b"\0") + b"middle".ljust(size // 2, b"\0")
    assert trees.checksum((clone / "sparse").read_bytes()) == trees.checksum(expected)


def test_readers_never_see_a_copy_half_done(layer, mount):
    count, size = scaled(guest=4, host=12, long=200), 300_000
    keys = {"owner": (5, 6), "mode": 0o640, "xattrs": {"user.a": "b"}}
    image = {f"d{n}": directory(**keys) for n in range(count)}
    clone = mount(layer(image | {f"d{n}/f": file((1, size), **keys) for n in range(count)}))
    data, done, current = content((1, size)), threading.Event(), ["d0"]

    def watch():
        rounds = 0
        while not done.is_set() or not rounds:
            parent = clone / current[0]
            clone.drop_caches()
            for path in parent, parent / "f":
                status = path.stat()
                assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (5, 6, 0o640)
                assert os.listxattr(path) == ["user.a"]
            assert os.listdir(parent) == ["f"]
            assert trees.checksum((parent / "f").read_bytes()) == trees.checksum(data)
            rounds += 1

    with ThreadPoolExecutor() as pool:
        watchers = [pool.submit(watch) for _ in range(2)]
        try:
            for n in range(count):
                current[0] = f"d{n}"
                with opened(clone / f"d{n}/f", os.O_WRONLY) as fd:
                    os.write(fd, data[:1])
        finally:
            done.set()
        for watcher in watchers:
            watcher.result()


def test_racing_writers_share_one_copy(layer, mount):
    """Each comes by its own name, so that the kernel's lock on a path cannot be what saves them."""
    writers, count = 4, scaled(guest=3, host=10, long=200)
    image = layer({f"d0/sub/{n}": file("." * 100_000) for n in range(count)})
    for writer in range(1, writers):
        for n in range(count):
            image.link(f"d{writer}/sub/{n}", f"d0/sub/{n}")
    clone, start = mount(image), threading.Barrier(writers, timeout=60)

    def write(writer):
        for n in range(count):
            start.wait()
            with opened(clone / f"d{writer}/sub/{n}", os.O_WRONLY) as fd:
                os.pwrite(fd, str(writer).encode(), writer)

    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(write, range(writers)))
    clone.drop_caches()
    assert {path.read_text()[:5] for path in clone.path.glob("d*/sub/*")} == {"0123."}


@pytest.mark.parametrize("change", [("unlink", "d/new"), ("rename", "d/new", "new", "")])
def test_a_directory_whose_time_was_set_shows_the_next_change(twin, change):
    with twin({}) as both:
        both("mkdir", "d", "755")
        both("mknod", "d/new", "file")
        both("utime", "d", 7)
        both(*change)
        assert both("stat", "d")["mtime"] == "recent"


def test_times_outside_the_range_of_cephfs_are_kept_until_the_next_write(layer, mount):
    clone = mount(layer({"file": file("old")}))
    for times in (-(10**18), (1 << 32) * 10**9 + 5), (1, 1), ((1 << 33) * 10**9, -7):
        os.utime(clone / "file", ns=times)
        clone.remount()
        status = os.stat(clone / "file")
        assert (status.st_atime_ns, status.st_mtime_ns) == times
    (clone / "file").write_text("new")
    assert trees.attributes(os.stat(clone / "file"))["mtime"] == "recent"
