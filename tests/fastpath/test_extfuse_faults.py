# SPDX-License-Identifier: Apache-2.0
"""Faults of ExtFUSE that a fast path must not have.

ExtFUSE counts lookups by name, invalidates only before a change, and claims that no file has an
xattr and that every flush succeeds. test_never_stale.py races changes against readers and
publishers, which covers the second.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct

import pytest

from harness import images, kernel
from harness.programs import run, wait_until

CAP_NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
NOBODY = 65534


@pytest.fixture
def hold():
    """Opens descriptors until the test ends. List it after the fixture that mounts."""
    with contextlib.ExitStack() as stack:

        def open_until_the_end(path, flags=os.O_RDONLY):
            fd = os.open(path, flags)
            stack.callback(os.close, fd)
            return fd

        yield open_until_the_end


def test_the_daemon_knows_nodes_that_only_bpf_looked_up(store, fresh, by_bpf, hold):
    clone = fresh(store.layer({"a/b/file": "old", "a/b/other": ""}))
    with by_bpf("lookup"):
        directory, file = hold(clone / "a/b", os.O_PATH), hold(clone / "a/b/file")

    os.fchmod(file, 0o600)
    os.mkdir("new", dir_fd=directory)
    assert sorted(os.listdir(f"/proc/self/fd/{directory}")) == ["file", "new", "other"]
    clone.tenant.sync()
    assert (clone.upper / "a/b/file").stat().st_mode & 0o777 == 0o600


def test_forgetting_counts_by_inode_and_by_mount(store, mount, by_bpf, hold):
    image = store.layer({"dir/file": "content"})
    image.link("elsewhere/alias", "dir/file")
    warm, clone = mount(image), mount(image)
    warm.snapshot()

    # Each round ends in a FORGET of more lookups than the daemon has seen.
    with by_bpf("lookup"):
        for _ in range(3):
            assert os.path.samefile(clone / "dir/file", clone / "elsewhere/alias")
            clone.drop_caches()
        held = hold(clone / "elsewhere/alias")
    warm.unmount()
    clone.drop_caches()
    clone.tenant.sync()

    os.fchmod(held, 0o600)
    assert os.read(held, 100) == b"content"
    assert (clone / "dir/file").stat().st_mode & 0o777 == 0o600


def test_a_node_id_never_comes_to_mean_another_object(store, mount, fresh, by_bpf, hold):
    clone = fresh(store.layer({"file": "first"}))
    with by_bpf("lookup"):
        held = hold(clone / "file")
    number = os.fstat(held).st_ino

    (clone / "file").unlink()
    for turn in range(10):
        (clone / "file").write_text(f"turn {turn}")
        assert (clone / "file").stat().st_ino != number
        (clone / "file").unlink()
        clone.drop_caches()
    mount(store.layer({"file": "another image"})).snapshot()
    assert (os.pread(held, 100, 0), os.fstat(held).st_ino) == (b"first", number)


def test_getxattr_gives_what_the_file_has(store, fresh, by_bpf):
    xattrs = {"user.note": b"note", "user.empty": b"", "security.capability": CAP_NET_RAW}
    large = {"user.large": images.noise(2000), "user." + "n" * 250: b"long name"}
    image = store.layer({"bare": ""})
    image.file("tagged", xattrs=xattrs)
    image.file("large", xattrs=large)
    clone = fresh(image)

    with by_bpf("getxattr"):
        assert {name: os.getxattr(clone / "tagged", name) for name in xattrs} == xattrs
        path, buffer = bytes(clone / "tagged"), ctypes.create_string_buffer(3)
        assert kernel.libc.getxattr(path, b"user.note", None, 0) == 4
        assert kernel.libc.getxattr(path, b"user.note", buffer, 3) == -1
        assert ctypes.get_errno() == errno.ERANGE
        with pytest.raises(OSError) as absent:
            os.getxattr(clone / "bare", "security.capability")
        assert absent.value.errno == errno.ENODATA
    assert {name: os.getxattr(clone / "large", name) for name in large} == large


def test_an_xattr_that_nobody_has_read_is_not_reported_missing(store, mount):
    image = store.layer()
    image.file("file", xattrs={"user.note": b"note"})
    first, second = mount(image), mount(image)
    (first / "file").read_bytes()
    assert os.getxattr(second / "file", "user.note") == b"note"


@pytest.mark.guest_once
def test_an_acl_that_denies_access_holds_on_the_fast_path(store, fresh, by_bpf):
    image = store.layer({"open": "open", "denied": "denied"})
    run("setfacl", "-m", f"user:{NOBODY}:---", image / "denied")
    # Without an upper layer, whose root only the daemon can describe.
    clone = fresh(image, upper=False)
    with by_bpf("getxattr"):
        result = run("cat", clone / "open", clone / "denied", user=NOBODY, cwd="/", check=False)
    assert result.stdout == "open"
    assert "Permission denied" in result.stderr


def test_closing_a_handle_with_state_reaches_the_daemon(store, fresh, tenant):
    clone = fresh(store.layer({"file": "old"}))
    releases = tenant.stats()["ops"]["release"]["upcalls"]
    with tenant.counting() as counts, open(clone / "file", "r+b") as file:
        file.write(b"new")
    assert not counts.answers.keys() & {"flush", "release"}, counts
    wait_until(lambda: tenant.stats()["ops"]["release"]["upcalls"] > releases, "the release")


@pytest.mark.guest_once
def test_closing_a_file_that_the_daemon_never_saw_drops_its_lock(store, fresh, hold):
    clone = fresh(store.layer({"file": ""}))
    other = hold(clone / "file")
    with open(clone / "file") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(BlockingIOError):
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
