# SPDX-License-Identifier: Apache-2.0
"""Granting and revoking an outbox's nodes and names, and what BPF answers from them."""

import errno
import itertools
import mmap
import os
import stat

import pytest

from model.syscalls import getdents, opened, outcome, read_directory

from .outbox import (
    BYTES_PER_SLOT,
    FIRST_ID,
    FIRST_INO,
    INO_STEP,
    LISTING,
    PUBLISHED,
    ROOT,
    create,
    created,
    is_posted,
)

pytestmark = pytest.mark.hook

SMALL = mmap.PAGESIZE
SLOTS = SMALL // BYTES_PER_SLOT
LONGEST = "n" * 87
DT_DIR, DT_REG, DT_LNK = 4, 8, 10


def hash_of(name):
    """As docs/internals/pinned-maps.md has it."""
    value = 0
    for at in range(0, len(name), 8):
        word = int.from_bytes(name[at : at + 8].encode(), "little")
        value = (value ^ word) * 0x9E3779B97F4A7C15 % 2**64
        value ^= value >> 32
    return value


def offset_of(name):
    return hash_of(name) * 0xFF51AFD7ED558CCD % 2**64 >> 2 | 4


def colliding_names():
    """Their second words cancel the difference that their first words make."""
    letters = [code for code in range(0x21, 0x7F) if chr(code) not in '/"\\']
    pairs = {a ^ b: (chr(a), chr(b)) for a in letters for b in letters}
    for number in itertools.count(1):
        starts = "00000000", f"{number:08}"
        difference = (hash_of(starts[0]) ^ hash_of(starts[1])).to_bytes(8, "little")
        if all(byte in pairs for byte in difference):
            return [starts[n] + "".join(pairs[byte][n] for byte in difference) for n in (0, 1)]


def listing(path):
    """mirrorfs lists nothing, so a listing that BPF passes gives ENOSYS."""
    with opened(path) as fd:
        return outcome(read_directory, fd)


def test_a_revoked_node_takes_no_change_but_keeps_its_names(box):
    with created(box / "file") as fd:
        box.do("revoke_node", ROOT)
        assert box.mkdirs("dir") == [False]
        assert not is_posted(os.unlink, box / "file")
        assert box.call("has_names", ROOT)
        assert box.fs.who_finds(box / "missing") == "bpf"
        assert is_posted(os.write, fd, b"its own grant is left")

        assert box.grant_node(ROOT) == 0
        assert box.mkdirs("dir") == [True]
        box.do("revoke_node", FIRST_ID)
        assert not is_posted(os.write, fd, b"revoked")
    assert [post["opcode"] for post in box.take()] == ["create", "write", "mkdir"]


def test_revoking_spares_another_node_in_the_same_slot(new_box):
    box = new_box().start(SMALL)
    box.do("revoke_node", ROOT + SLOTS)
    box.do("revoke_node", 0)
    assert box.mkdirs("dir") == [True]


def test_a_file_of_the_filesystem_is_changed_once_it_and_its_name_are_granted(new_box):
    box = new_box()
    box.fs.write({"file": b"x", "spare": b"x"})
    box.start()
    # One of the two may have the root's slot.
    name = next(each for each in ("file", "spare") if slot_of(box.fs.ino(each), 2048) != ROOT)
    node = box.fs.ino(name)
    assert not is_posted(os.chmod, box / name, 0o600)
    assert not is_posted(os.unlink, box / name)

    assert box.grant_node(node, name) == 0
    assert is_posted(os.chmod, box / name, 0o600)
    box.do("grant_name", ROOT, name, 0, stat.S_IFREG)
    assert not is_posted(os.unlink, box / name)
    box.do("grant_name", ROOT, name, node, stat.S_IFREG)
    assert is_posted(os.unlink, box / name)
    assert box.fs.who_finds(box / name) == "bpf"
    assert not (box / name).exists()


def slot_of(node, slots):
    return (node + ((node >> 24) * 0x9E3779B97F4A7C15 % 2**64 >> 40)) % slots


def test_a_directory_counts_its_grants_until_it_has_names(box):
    box.do("revoke_all")
    assert box.call("grant_names", ROOT, box.fs.source) == -errno.ENOENT
    assert [box.grant_node(ROOT) for _ in range(3)] == [1, 2, 3]
    box.do("grant_no_names", ROOT)
    assert box.grant_node(ROOT) == 1
    box.do("grant_name", ROOT, "ignored", 7, stat.S_IFREG)
    assert not box.call("has_names", ROOT)
    assert box.mkdirs("dir") == [False]

    box.do("grant_names", ROOT, box.fs.source)
    assert box.call("has_names", ROOT)
    assert box.grant_node(ROOT) == 0
    assert box.mkdirs("dir", "ignored") == [True, True]


def test_a_revoked_name_is_left_to_the_filesystem_until_it_is_granted(box):
    box.do("revoke_name", ROOT, "name")
    assert box.fs.who_finds(box / "name") == "daemon"
    assert box.mkdirs("name", "other") == [False, True]
    assert listing(box.mount.path) == "ENOSYS"
    box.do("grant_name", ROOT, "name", 0, 0)
    assert box.mkdirs("name") == [True]
    assert sorted(os.listdir(box.mount.path)) == ["name", "other"]


def test_a_node_takes_the_slot_of_another_unless_that_is_published(new_box):
    box = new_box().start(SMALL)
    assert box.grant_node(ROOT + SLOTS) == 1
    assert not box.call("has_names", ROOT)
    assert box.mkdirs("dir") == [False]
    box.grant_root(PUBLISHED)
    assert box.grant_node(ROOT + SLOTS) == -errno.ENOSPC
    assert box.mkdirs("dir") == [True]


def test_a_grant_hides_published_names_that_posts_may_have_changed(new_box):
    box = new_box()
    fs = box.fs
    fs.write({"kept": b"", "revoked": b"", "gone": b""})
    fs.publish()
    box.start()
    box.grant_root(PUBLISHED)
    box.do("grant_name", ROOT, "kept", 0, stat.S_IFREG)
    box.do("grant_name", ROOT, "gone", 0, 0)
    assert [fs.who_finds(box / name) for name in ("kept", "gone")] == ["bpf", "bpf"]
    assert [(box / name).exists() for name in ("kept", "gone")] == [True, False]
    assert fs.who_finds(box / "revoked") == "daemon", "it was granted with its node"


def test_slots_for_names_run_out_until_all_is_revoked(new_box):
    box = new_box().start(SMALL)
    names = [str(number) for number in range(SLOTS - 1)]
    for name in names:
        os.mkdir(box / name)
        os.rmdir(box / name)
        box.take()
    assert box.mkdirs("new", names[0]) == [False, True]
    assert box.call("grant_name", ROOT, "new", 7, stat.S_IFREG) == -errno.ENOSPC
    assert not box.call("has_names", ROOT)
    assert box.fs.who_finds(box / "missing") == "daemon"

    box.take()
    box.do("revoke_all")
    box.fs.write(dict.fromkeys([*names, "one too many"], b""))
    assert box.grant_node(ROOT) == 1
    assert box.call("grant_names", ROOT, box.fs.source) == -errno.ENOSPC
    assert not box.call("has_names", ROOT)
    (box.fs.source / "one too many").unlink()
    box.grant_root()
    assert sorted(os.listdir(box.mount.path)) == sorted(names)


def test_a_long_name_is_left_to_the_filesystem(box):
    assert box.mkdirs(LONGEST, LONGEST + "n", "n" * 255) == [True, False, False]
    assert box.names_taken() == [LONGEST]
    assert os.listdir(box.mount.path) == [LONGEST]
    assert not is_posted(os.rename, box / LONGEST, box / (LONGEST + "n"))

    # BPF must not take the directory for empty, or list it without the name.
    box.do("grant_name", FIRST_ID, LONGEST + "n", 7, stat.S_IFREG)
    assert not is_posted(os.rmdir, box / LONGEST)
    assert listing(box / LONGEST) == "ENOSYS"
    assert box.mkdirs(f"{LONGEST}/short") == [True]


def test_names_with_one_offset_are_never_taken_for_each_other(box):
    first, second = colliding_names()
    assert box.call("name_offset", first) == box.call("name_offset", second)
    create(box / first)
    assert box.fs.who_finds(box / second) == "daemon"
    assert box.mkdirs(second) == [False]

    box.do("grant_name", ROOT, second, 7, stat.S_IFDIR)
    assert not is_posted(os.unlink, box / first)
    box.do("grant_name", ROOT, second, 0, 0)
    assert not is_posted(os.unlink, box / first)
    assert listing(box.mount.path) == "ENOSYS"
    assert box.mkdirs("other") == [True]


def test_a_listing_is_in_the_order_of_the_offsets(box):
    os.mkdir(box / "dir")
    makers = {DT_REG: create, DT_DIR: os.mkdir, DT_LNK: lambda path: os.symlink("target", path)}
    expected = []
    for length, kind in zip(range(1, len(LONGEST) + 1), itertools.cycle(makers)):
        name = LONGEST[:length]
        makers[kind](box / "dir" / name)
        assert box.call("name_offset", name) == offset_of(name)
        expected.append((name, FIRST_INO + length * INO_STEP, kind, offset_of(name)))
    os.unlink(box / "dir" / expected.pop(0)[0])
    expected.sort(key=lambda entry: entry[-1])
    dots = [(".", FIRST_INO, DT_DIR, 1), ("..", box.fs.ino(), DT_DIR, 2)]
    assert listing(box / "dir") == dots + expected


def test_a_listing_goes_on_after_the_names_that_it_gave_are_deleted(box):
    names = {f"{number:050}" for number in range(200)}
    for name in names:
        create(box / name)
    seen = []
    with opened(box.mount.path) as fd:
        while batch := [name for name, *_ in getdents(fd, 1024)]:
            seen += batch
            for name in names.intersection(batch):
                os.unlink(box / name)
    assert sorted(seen) == sorted({".", "..", *names})


def test_flags_say_whether_bpf_lists_a_directory_and_its_xattrs(box):
    def who_lists_xattrs():
        return box.fs.who("listxattr", os.listxattr, box.mount.path)

    assert who_lists_xattrs() == "bpf"
    box.grant_root(0)
    assert (listing(box.mount.path), who_lists_xattrs()) == ("ENOSYS", "daemon")
    box.grant_root(LISTING)
    assert listing(box.mount.path) == [
        (".", box.fs.ino(), DT_DIR, 1),
        ("..", box.fs.ino(".."), DT_DIR, 2),
    ]


def test_bad_grants_are_refused(box):
    box.fs.write({"file": b""})
    assert box.grant_node(0, "file") == -errno.EINVAL
    for flag in 1, 2, 32:
        assert box.grant_node(7, "file", flag) == -errno.EINVAL
    for bit in stat.S_ISUID, stat.S_ISGID:
        (box.fs.source / "file").chmod(0o755 | bit)
        assert box.grant_node(7, "file") == -errno.EINVAL
    assert box.call("grant_names", 7, box.fs.source) == -errno.ENOENT


@pytest.mark.parametrize(
    "growth, added, result",
    [(8, 0, 0), (8, 1, -errno.EINVAL), (-8, 0, -errno.EINVAL), (1 << 20, 0, -errno.EINVAL)],
    ids=["later", "later and used", "too small", "too large"],
)
def test_a_structure_may_be_larger_if_the_rest_is_zero(box, growth, added, result):
    os.mkdir(box / "posted")
    box.fs.write({"first": b"", "second": b""})
    box.do("revoke_all")
    assert box.grant_node(ROOT) == 1
    box.do("grow", growth, added)
    assert box.call("grant_names", ROOT, box.fs.source) == result
    assert box.grant_node(ROOT) == result
    assert box.call("grant_name", ROOT, "third", 7, stat.S_IFREG) == result
    assert box.grant_room() == result
    if not result:
        assert sorted(os.listdir(box.mount.path)) == ["first", "second", "third"]
    # The library fills this one in, so what it held does not matter.
    assert (box.peek() == -errno.EINVAL) == (growth != 8)
