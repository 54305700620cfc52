# SPDX-License-Identifier: Apache-2.0
"""Descriptors, locks and mappings outlast a copy-up, and a file outlasts its last name."""

import fcntl
import mmap
import os
import socket
import stat
import struct

import pytest

from harness.programs import wait_until
from model.effort import guest_once
from model.layers import directory, file, link, node
from model.syscalls import opened, outcome

pytestmark = guest_once

COPY_UPS = [
    ("put", "WRONLY", "0", 5000, "new"),
    ("put", "WRONLY|APPEND", "0", 0, "more"),
    ("put", "WRONLY|TRUNC", "0", 0, "short"),
    ("truncate", 100),
    ("chmod", "600"),
    ("chown", 1001, 1001),
    ("utime", 5),
    ("setxattr", "user.a", "b", 0),
    ("link", "linked"),
]


@pytest.mark.parametrize("cow", ["block", "file"])
def test_descriptors_and_mappings_see_what_is_written_after_a_copy_up(twin, cow):
    image = {f"d/{n}": file((n, 20_000)) for n in range(len(COPY_UPS))}
    with twin(image, cow=cow) as both:
        for n, (operation, *arguments) in enumerate(COPY_UPS):
            both("open", f"d/{n}", "RDONLY", "0", 0)
            both("open", f"d/{n}", "RDWR", "0", 1)
            both("map", 0)
            before = both("load", 0)
            both(operation, f"d/{n}", *arguments)
            both("put", f"d/{n}", "WRONLY", "0", 2, "by name")
            assert both("load", 0) != before
            both("pwrite", 1, 20, "by descriptor")
            both("store", 1, 40, "by mapping")
            for check in ("forget_pages", 0), ("load", 0), ("stat", 0), ("pread", 0, 0, 30_000):
                both(*check)
            both("unmap", 0)


def test_a_descriptor_follows_a_write_through_another_name_of_the_file(twin):
    with twin({"a/one": file("old"), "b/two": link("a/one")}) as both:
        both("open", "a/one", "RDONLY", "0", 0)
        assert both("pread", 0, 0, 9) == b"old"
        both("put", "b/two", "WRONLY", "0", 0, "newer")
        assert both("pread", 0, 0, 9) == b"newer"


def test_a_writable_mapping_of_an_image_file_changes_only_its_clone(store, mount):
    image = store.layer({"data": bytes(8192)})
    first, second = mount(image), mount(image)
    with opened(first / "data", os.O_RDWR) as fd, opened(second / "data") as other:
        mapping, others = mmap.mmap(fd, 0), mmap.mmap(other, 0, prot=mmap.PROT_READ)
    with mapping, others:
        assert others[4096:4099] == bytes(3)
        mapping[4096:4099] = b"new"
        assert (first / "data").read_bytes()[4096:4099] == b"new"
        assert others[4096:4099] == bytes(3)
    first.drop_caches()
    assert (first / "data").read_bytes() == bytes(4096) + b"new" + bytes(4093)


def record_lock(fd):
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0))


def file_lock(fd):
    fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.parametrize("lock", [record_lock, file_lock])
def test_a_lock_holds_across_copy_up_and_rename_and_for_every_name(layer, mount, lock):
    image = layer({"db": file("old"), "sub/alias": link("db")})
    clone, sibling = mount(image), mount(image)

    def attempt(path):
        with opened(path, os.O_RDWR) as fd:
            return outcome(lock, fd)

    with opened(clone / "db", os.O_RDWR) as fd:
        lock(fd)
        (clone / "db").write_text("new")
        (clone / "db").rename(clone / "moved")
        clone.drop_caches()
        assert attempt(clone / "moved") == attempt(clone / "sub/alias") == "EAGAIN"
        assert attempt(sibling / "db") is None
    assert attempt(clone / "moved") is None


@pytest.mark.parametrize("origin", ["image", "metadata copy", "copy", "new"])
def test_a_deleted_file_works_until_its_last_close(twin, origin):
    image = {f"d/{name}": file((1, 9000)) for name in ("unlinked", "replaced", "other")}
    with twin({"d": directory()} if origin == "new" else image) as both:
        for path in image:
            if origin == "metadata copy":
                both("chmod", path, "640")
            elif origin != "image":
                both("put", path, "WRONLY|CREAT", "644", 10, "written")
        both("open", "d/unlinked", "RDWR", "0", 0)
        both("open", "d/replaced", "RDONLY", "0", 1)
        both("unlink", "d/unlinked")
        both("rename", "d/other", "d/replaced", "")
        assert both("listdir", "d") == ["replaced"]
        both("unlink", "d/replaced")
        both("rmdir", "d")
        both.event("drop_caches")
        both("reopen", 1, "RDWR", 2)
        for slot in 0, 2:
            assert both("stat", slot)["nlink"] == 0
            both("pread", slot, 0, 10_000)
            both("chmod", slot, "600")
            both("setxattr", slot, "user.a", "b", 0)
            both("pwrite", slot, 4000, "after")
            both("truncate", slot, 5000)
            both("fsync", slot)
            assert both.attempt("link", slot, "back") == "ENOENT"
        for slot in 0, 1, 2:
            both("forget_pages", slot)
            both("pread", slot, 0, 10_000)
        assert both("listdir", ".") == []


def test_a_deleted_directory_that_is_open_is_empty_and_takes_no_names(twin):
    with twin({"old/x": file()}) as both:
        both("mkdir", "new", "755")
        both("unlink", "old/x")
        for slot, path in enumerate(["old", "new"]):
            both("open", path, "RDONLY|DIRECTORY", "0", slot)
            both("rmdir", path)
            both("mkdir", path, "700")
            both("mknod", f"{path}/x", "file")
            assert both("stat", slot)["nlink"] == 0
            assert both.attempt("mkdir", f"{slot}:y", "755") == "ENOENT"
            both("chmod", slot, "711")


def test_a_deleted_file_gives_its_space_back_at_its_last_close(store, mount, tenant):
    clone = mount(store.layer())

    def kept():
        tenant.sync()
        trees = clone.upper.snapshot(), clone.work.snapshot()
        return any(entry.size == 123_456 for tree in trees for entry in tree.values())

    with opened(clone / "file", os.O_RDWR | os.O_CREAT) as fd:
        os.write(fd, bytes(123_456))
        assert kept()
        os.unlink(clone / "file")
    wait_until(lambda: not kept(), "the deleted file to go")


def test_a_temporary_file_is_nameless_until_it_is_linked(twin):
    with twin({"d/gone": file("old"), "d/taken": file()}) as both:
        both("unlink", "d/gone")
        for slot, flags in enumerate(["RDWR|TMPFILE", "RDWR|TMPFILE", "RDWR|TMPFILE|EXCL"]):
            both("open", "d", flags, "640", slot)
            both("write", slot, f"file {slot}")
        assert both("listdir", "d") == ["taken"]
        assert both.attempt("link", 0, "d/taken") == "EEXIST"
        assert both.attempt("link", 2, "d/never") == "ENOENT"
        both("link", 0, "d/gone")
        both("link", 0, "again")
        both("write", 0, " and more")
        assert both("get", "d/gone") == b"file 0 and more"


@pytest.mark.parametrize("origin", ["image", "new"])
def test_a_fifo_joins_its_names_across_copy_up(layer, mount, origin):
    clone = mount(layer({"pipe": node("fifo"), "alias": link("pipe")} if origin == "image" else {}))
    if origin == "new":
        os.mkfifo(clone / "pipe")
        os.link(clone / "pipe", clone / "alias")
    with opened(clone / "pipe", os.O_RDONLY | os.O_NONBLOCK) as reader:
        os.chmod(clone / "pipe", 0o600)
        os.link(clone / "pipe", clone / "linked")
        os.rename(clone / "pipe", clone / "moved")
        clone.drop_caches()
        for name in "alias", "linked", "moved":
            with opened(clone / name, os.O_WRONLY | os.O_NONBLOCK) as writer:
                os.write(writer, name.encode())
                assert os.read(reader, 100) == name.encode()


def test_a_socket_is_reached_through_links_and_after_a_rename(layer, mount):
    clone = mount(layer({"run/socket": node("socket")}))
    with opened(clone / "run") as fd, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        run = f"/proc/self/fd/{fd}"  # An address holds only 108 bytes.
        assert outcome(server.bind, f"{run}/socket") == "EADDRINUSE"
        os.unlink(f"{run}/socket")
        server.bind(f"{run}/socket")
        os.link(f"{run}/socket", f"{run}/hard")
        os.rename(f"{run}/socket", f"{run}/moved")
        os.symlink("moved", f"{run}/soft")
        clone.drop_caches()
        for name in "hard", "moved", "soft":
            assert stat.S_ISSOCK(os.stat(f"{run}/{name}").st_mode)
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
                client.sendto(name.encode(), f"{run}/{name}")
            assert server.recv(100) == name.encode()
