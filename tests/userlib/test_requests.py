# SPDX-License-Identifier: Apache-2.0
"""What the program answers, compared with the source directory, and what it leaves alone."""

import ctypes
import errno
import fcntl
import os
import random
import stat
import struct

import pytest

from harness import kernel
from harness.programs import wait_until

from .driver import BLOCK, BTIME, DATA, DIRECT_IO, OPEN, SPACE, UNKNOWN, WHOLE, read_at

pytestmark = pytest.mark.hook

STATX_BTIME = 0x800


def noise(size):
    return random.Random(size).randbytes(size)


def attributes(path):
    found = os.lstat(path)
    names = "ino mode nlink uid gid rdev size blocks atime_ns mtime_ns ctime_ns"
    return {name: getattr(found, f"st_{name}") for name in names.split()}


def statx(path):
    """Whether there is a birth time, and the bytes of the fields from stx_nlink to stx_rdev."""
    found = ctypes.create_string_buffer(256)
    kernel.checked(kernel.libc.statx(kernel.AT_FDCWD, bytes(path), 0, 0xFFF, found), path)
    return bool(struct.unpack_from("I", found)[0] & STATX_BTIME), found[16:56] + found[64:136]


def getxattr(path, name, size):
    """The value, its size if `size` is 0, or a negative errno."""
    value = ctypes.create_string_buffer(size)
    result = kernel.libc.getxattr(bytes(path), name.encode(), value, ctypes.c_size_t(size))
    return -ctypes.get_errno() if result < 0 else value[:result] if size else result


def test_attributes_match_the_source(fs):
    fs.write({"dir/file": noise(5000)})
    os.chown(fs.source / "dir/file", 12, 34)
    os.utime(fs.source / "dir/file", ns=(-1_000_000_001, 2**33 * 10**9 + 5))
    os.mknod(fs.source / "device", stat.S_IFCHR | 0o640, os.makedev(300, 70000))
    fs.publish(flags=BTIME)
    fs.publish_node("", flags=BTIME)
    mount = fs.mount()
    for name in ("", "dir/file", "device"):
        assert attributes(mount / name) == attributes(fs.source / name)
        assert statx(mount / name) == statx(fs.source / name)
    assert fs.counts("statx") == [3, 0]
    assert fs.counts("lookup")[1] == fs.counts("getattr")[1] == 0

    fs.publish_node("device", flags=0)
    assert not statx(mount / "device")[0]


def test_names_of_every_length_are_told_apart(fs):
    names = ["n" * length for length in (1, 38, 39, 40, 41, 254, 255)] + ["...", ".x", "é"]
    fs.write(dict.fromkeys(names, b""))
    fs.publish()
    mount = fs.mount()
    for name in names:
        assert os.stat(mount / name).st_ino == fs.ino(name)
        assert not (mount / (name[:-1] + "m")).exists()
    assert fs.counts("lookup") == [2 * len(names), 0]
    assert fs.who_finds(mount / ("n" * 256)) == "daemon"


def test_a_miss_is_answered_only_in_a_complete_directory(fs):
    fs.write({"known": b"", "unknown": b""})
    fs.publish_node("known")
    fs.do("publish_name", fs.ino(), "known", fs.ino("known"))
    mount = fs.mount()
    assert fs.who_finds(mount / "known") == "bpf"
    assert fs.who_finds(mount / "unknown") == fs.who_finds(mount / "missing") == "daemon"
    assert fs.call("wants_dir", fs.ino(), 2)

    fs.do("publish_dir", fs.ino(), fs.source)
    assert not fs.call("wants_dir", fs.ino(), 2)
    assert fs.who_finds(mount / "known") == fs.who_finds(mount / "missing") == "bpf"
    assert fs.who_finds(mount / "unknown") == "daemon", "its node is not published"


def test_the_kernel_keeps_answers_for_the_timeout(new_fs):
    fs = new_fs(timeout=3600)
    fs.write({"file": b""})
    fs.publish()
    mount = fs.mount()
    assert fs.who("getattr", os.stat, mount.path) == "bpf"
    assert fs.who("getattr", os.stat, mount.path) == ""
    for name in ("file", "missing"):
        assert fs.who_finds(mount / name) == "bpf"
        assert fs.who_finds(mount / name) == ""


def test_only_read_only_opens_of_marked_nodes_are_answered(fs):
    def try_open(name, flags):
        try:
            os.close(os.open(mount / name, flags))
        except OSError as error:
            assert error.errno == errno.EROFS

    fs.write({"marked": b"x", "plain": b"x"})
    fs.publish()
    fs.publish_node("plain", flags=0)
    mount = fs.mount()
    assert fs.who("open", try_open, "marked", os.O_RDONLY) == "bpf"
    assert fs.who("open", try_open, "plain", os.O_RDONLY) == "daemon"
    for flags in (os.O_WRONLY, os.O_RDWR, os.O_RDONLY | os.O_TRUNC):
        assert fs.who("open", try_open, "marked", flags) == "daemon"
    assert fs.who_reads(mount, "plain") == "bpf", "a read is answered whatever its handle"


def test_only_a_handle_without_state_is_closed_by_the_program(fs):
    fs.write({"marked": b"x", "plain": b"x"})
    fs.publish()
    fs.publish_node("plain", flags=0)
    mount = fs.mount()
    with open(mount / "marked"):
        fs.do("withdraw_node", mount, fs.ino("marked"), DATA)
    assert (fs.counts("flush"), fs.counts("release")) == ([0, 0], [1, 0])

    open(mount / "plain").close()
    wait_until(lambda: fs.counts("release") == [1, 1], "the daemon's release")
    assert fs.counts("flush") == [0, 1]

    fs.do("set_handle", 0)
    open(mount / "plain").close()
    assert (fs.counts("flush"), fs.counts("release")) == ([1, 1], [2, 1])

    with open(mount / "plain") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
    wait_until(lambda: fs.counts("release") == [2, 2], "the release that unlocks")


@pytest.mark.parametrize("flags", [OPEN, OPEN | DIRECT_IO], ids=["cached", "direct"])
def test_reads_match_the_source_at_every_boundary(fs, flags):
    edges = [172, 612, 1124, 2148, 4096]
    sizes = [0, 1, *edges, *(edge + 1 for edge in edges), 3 * BLOCK + 5]
    fs.write({str(size): noise(size) for size in sizes})
    fs.publish(flags=flags)
    mount = fs.mount()
    for size in sizes:
        with open(mount / str(size), "rb") as file:
            for offset in (0, 1, 171, 172, 173, 700, max(size - 1, 0), size, size + 1, 2**40):
                for length in (1, 256, 257, 1 << 20):
                    found = os.pread(file.fileno(), length, offset)
                    assert found == noise(size)[offset : offset + length], (size, offset, length)
    assert fs.counts("read")[1] == 0
    assert fs.who_reads(mount, "4096") == ("bpf" if flags & DIRECT_IO else "")


def test_bytes_read_are_counted(fs):
    fs.write({"small": noise(100), "large": noise(10000)})
    fs.publish()
    mount = fs.mount()
    assert fs.who_reads(mount, "small") == fs.who_reads(mount, "large", offset=1000) == "bpf"
    assert fs.stat("read_bytes") == 9100


def test_without_its_data_only_the_end_of_a_file_is_known(fs):
    fs.write({"file": b"abc", "other": b"abcd"})
    fs.publish_node("file")
    mount = fs.mount()
    assert fs.who_reads(mount, "file") == "daemon"
    assert fs.who_reads(mount, "file", offset=3) == "bpf"
    fs.do("publish_bytes", SPACE, fs.ino("file"), fs.source / "other")
    assert fs.who_reads(mount, "file") == "daemon", "the sizes disagree"


def test_a_partial_file_is_read_only_where_it_is_filled(fs):
    def fill(block, length):
        fs.do("publish_file", SPACE, fs.ino("file"), fs.source / "file", block * BLOCK, length)

    fs.write({"file": noise(66 * BLOCK + 10)})
    fs.publish_node("file")
    mount = fs.mount()
    fill(1, BLOCK)
    fill(63, 1)
    assert fs.who_reads(mount, "file", BLOCK, BLOCK) == "bpf"
    for offset in (BLOCK - 1, 2 * BLOCK - 1, 64 * BLOCK - 1):
        assert fs.who_reads(mount, "file", 2, offset) == "daemon"
    fill(62, 3 * BLOCK)
    fill(66, 10)
    for offset in (BLOCK, 63 * BLOCK - 1, 64 * BLOCK - 1, 66 * BLOCK):
        assert fs.who_reads(mount, "file", 100, offset) == "bpf"
    assert fs.who_reads(mount, "file", 2, 65 * BLOCK) == "daemon"
    fill(0, WHOLE)
    assert fs.who_reads(mount, "file", 2, 65 * BLOCK) == "bpf"


def test_data_that_comes_back_in_another_file_has_only_its_new_ranges(fs):
    content = noise(2 * BLOCK)
    fs.write({"file": content, "a": content[:BLOCK], "b": bytes(BLOCK) + content[BLOCK:]})
    fs.publish_node("file")
    mount = fs.mount()
    fs.do("publish_file", SPACE, fs.ino("file"), fs.source / "a", 0, BLOCK)
    fs.do("drop_data", SPACE, fs.ino("file"))
    fs.do("publish_file", SPACE, fs.ino("file"), fs.source / "b", BLOCK, BLOCK)
    (fs.source / "b").unlink()
    assert fs.who_reads(mount, "file", BLOCK, 0) == "daemon"
    assert fs.who_reads(mount, "file", BLOCK, BLOCK) == "bpf"


def test_a_backing_file_that_is_too_short_is_not_believed(fs):
    fs.write({"file": noise(9000), "torn": noise(9000)[:5000]})
    fs.publish_node("file")
    fs.do("publish_file", SPACE, fs.ino("file"), fs.source / "torn", 0, WHOLE)
    assert fs.who_reads(fs.mount(), "file") == "daemon"


def test_bad_publications_are_refused(fs):
    fs.write({"file": noise(4097)})
    file = fs.source / "file"
    assert fs.call("publish_bytes", SPACE, 1, file) == -errno.E2BIG
    assert fs.call("publish_file", SPACE, 1, file, 1, 1) == -errno.EINVAL
    assert fs.call("publish_file", SPACE, 1, file, BLOCK, WHOLE - 1) == -errno.EINVAL
    assert fs.call("publish_file", SPACE, 1, file, 0, 2**60) == -errno.E2BIG
    assert fs.call("publish_file", SPACE, 2, fs.source, 0, WHOLE) < 0
    assert fs.call(*fs.node_command(file, flags=128)) == -errno.EINVAL
    for name in ("", ".", "..", "n" * 256):
        assert fs.call("publish_name", 5, name, 6) == -errno.EINVAL


def test_nodes_with_one_data_id_share_its_bytes(fs):
    fs.write({"a": b"first", "b": b"other"})
    fs.publish("a")
    fs.do("publish_node", SPACE, fs.ino("a"), fs.source / "b", OPEN | DIRECT_IO, 0)
    assert read_at(fs.mount() / "b", 100, 0) == b"first"


def test_link_targets_are_answered_once_published(fs):
    targets = {"short": "x", "long": "t" * 4000}
    for name, target in targets.items():
        (fs.source / name).symlink_to(target)
    fs.publish_node("short")
    mount = fs.mount()
    assert fs.who("readlink", os.readlink, mount / "short") == "daemon"
    fs.publish()
    assert {name: os.readlink(mount / name) for name in targets} == targets
    assert fs.counts("readlink") == [2, 1]


def test_xattrs_are_answered_only_as_far_as_they_are_known(fs):
    long_name = "user." + "n" * 60
    values = {"user.a": b"value", "user.empty": b"", "user.big": noise(141), long_name: b"x"}
    fs.write({"file": b""})
    for name, value in values.items():
        os.setxattr(fs.source / "file", name, value)
    bits = {1 << fs.call("xattr_bit", name) for name in values}
    assert 1 << fs.call("xattr_bit", "user.missing") not in bits
    fs.publish_node("file", xattrs=sum(bits))
    mount = fs.mount()

    def who_gets(name):
        def get():
            for size in (0, 1, 5, 1000):
                expected = getxattr(fs.source / "file", name, size)
                assert getxattr(mount / "file", name, size) == expected

        return fs.who("getxattr", get)

    assert who_gets("user.missing") == "bpf"
    for name, fits in zip(values, (True, True, False, False), strict=True):
        assert who_gets(name) == "daemon"
        result = fs.call("publish_xattr", fs.ino("file"), fs.source / "file", name)
        assert (result, who_gets(name)) == ((0, "bpf") if fits else (-errno.E2BIG, "daemon"))
    assert fs.who("listxattr", os.listxattr, mount / "file") == "daemon"
    fs.publish_node("file", xattrs=UNKNOWN)
    assert who_gets("user.missing") == "daemon"


def test_a_node_without_xattrs_says_so(fs):
    fs.publish()
    mount = fs.mount()
    assert getxattr(mount.path, "user.a", 10) == -errno.ENODATA
    assert os.listxattr(mount.path) == []
    assert kernel.libc.listxattr(bytes(mount.path), None, ctypes.c_size_t(0)) == 0
    assert (fs.counts("getxattr"), fs.counts("listxattr")) == ([1, 0], [2, 0])
