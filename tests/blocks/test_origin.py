# SPDX-License-Identifier: Apache-2.0
"""A file that borrows, and its origin: when that is the same one, and what happens if not."""

import ctypes
import os
import shutil
import struct

import pytest

from blocks import partial
from blocks.partial import BLOCK, UNIT, assert_bytes, patched, read, write
from harness import images, kernel
from harness.images import noise
from harness.programs import run
from harness.store import Layer
from model.effort import guest_once
from model.syscalls import outcome

pytestmark = guest_once

OLD = noise(3 * UNIT)
PIECE = UNIT, noise(BLOCK, 1)
TAIL = b"appended"
MTIME = 1_000_000_000_123_456_789
PROOF = partial.PREFIX + "tenantfs.proof"


@pytest.fixture
def clone(store, mount):
    """Not mounted, with a partial file."""
    image = store.layer()
    image.file("dir/file", OLD, mtime_ns=MTIME)
    made = mount(image, checked=None)
    write(made / "dir/file", PIECE, (len(OLD), TAIL))
    made.unmount()
    made.tenant.sync()
    return made


def write_and_hide_it(path):
    write(path, (UNIT // 3, b"changed"), sync=True)
    os.utime(path, ns=(MTIME, MTIME))


def replace_with_a_twin(path):
    twin = path.with_name("twin")
    twin.write_bytes(noise(len(OLD), 2))
    os.utime(twin, ns=(MTIME, MTIME))
    twin.rename(path)


def replace_with_a_near_twin(path):
    twin = path.with_name("twin")
    twin.write_bytes(patched(OLD, (UNIT // 3, b"changed")))
    os.utime(twin, ns=(MTIME, MTIME))
    twin.rename(path)


def replace_with_a_link(path):
    path.rename(path.with_name("moved"))
    path.symlink_to("moved")


CHANGES = {
    "deleted": os.unlink,
    "written": lambda path: write(path, (5, b"changed")),
    "shortened": lambda path: os.truncate(path, UNIT),
    "written, with its mtime put back": write_and_hide_it,
    "replaced, with the same size and mtime": replace_with_a_twin,
    "replaced, with a few bytes different": replace_with_a_near_twin,
    "a symbolic link": replace_with_a_link,
}


@pytest.mark.spares_guest
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("role", ["upper", "lower"])
def test_a_changed_origin_fails_the_missing_blocks_alone(clone, mount, tenant, change, role):
    CHANGES[change](clone.lowers[0] / "dir/file")
    clone = clone.mount() if role == "upper" else mount.above(clone, checked=None)
    path = clone / "dir/file"

    assert path.stat().st_size == len(OLD) + len(TAIL)
    for offset in 0, UNIT - BLOCK, UNIT + BLOCK, len(OLD) - 1:
        assert outcome(read, path, offset, 1) == "EIO"
    assert read(path, UNIT, BLOCK) == PIECE[1]
    assert read(path, len(OLD), 100) == TAIL
    assert outcome(write, path, (5, b"x")) == "EIO"
    assert "/dir/file: its origin has changed or gone" in tenant.log()

    path.write_text("anew")
    clone.remount()
    assert path.read_text() == "anew"


@pytest.mark.spares_guest
def test_an_origin_that_comes_back_is_used_again(clone, store):
    image, clone.lowers = clone.lowers, [store.layer()]
    write(clone.mount() / "dir/file", (0, noise(BLOCK, 2)))
    clone.unmount()
    clone.lowers = image
    expected = patched(OLD, PIECE, (0, noise(BLOCK, 2))) + TAIL
    assert_bytes((clone.mount() / "dir/file").read_bytes(), expected)


@pytest.mark.spares_guest
@pytest.mark.parametrize("change", [write_and_hide_it, replace_with_a_near_twin])
@pytest.mark.parametrize("role", ["upper", "lower"])
def test_a_file_with_no_bytes_of_its_own_never_shows_those_of_another(store, mount, change, role):
    image = store.layer()
    for name in "renamed", "chmodded", "linked":
        image.file(name, OLD, mtime_ns=MTIME)
    image.link("unseen/name", "linked")
    clone = mount(image, checked=None)
    (clone / "renamed").rename(clone / "backup")
    (clone / "chmodded").chmod(0o600)
    (clone / "linked").chmod(0o600)
    clone.unmount()
    clone.tenant.sync()
    for name in "renamed", "chmodded", "linked":
        change(image / name)
    clone = clone.mount() if role == "upper" else mount.above(clone, checked=None)
    for name in "backup", "chmodded", "linked":
        assert outcome(read, clone / name, 0, 1) == "EIO", name


@pytest.mark.spares_guest
@pytest.mark.parametrize("change", ["copied", "chmodded"])
def test_an_origin_that_is_not_proved_serves_once_it_is_trusted(clone, mount, local_store, change):
    if change == "copied":
        copy = local_store.layer()
        run("cp", "-a", clone.lowers[0] / "dir", copy.path)
        clone.lowers = [copy]
    else:
        (clone.lowers[0] / "dir/file").chmod(0o600)
    assert outcome(read, clone.mount() / "dir/file", 0, 1) == "EIO"
    clone.unmount()
    for flags in [], ["--repair"]:
        problems = clone.check(*flags)["problems"]
        assert [(each["kind"], each["repair"]) for each in problems] == [("unproven_origin", None)]

    report = clone.check("--repair", "--trust-origins")
    assert (report["repaired"], report["remaining"]) == (1, 0)
    expected = patched(OLD, PIECE) + TAIL
    assert_bytes((clone.mount() / "dir/file").read_bytes(), expected)
    assert_bytes((mount.above(clone) / "dir/file").read_bytes(), expected)


@pytest.mark.spares_guest
def test_the_copies_of_the_first_release_get_proofs_as_they_are_used(store, mount):
    image, names = store.layer(), ["partial", "chmodded", "linked"]
    for name in names:
        image.file(name, OLD, mtime_ns=MTIME)
    image.link("unseen/name", "linked")
    clone = mount(image, checked=None)
    write(clone / "partial", PIECE)
    for name in names:
        (clone / name).chmod(0o600)
    clone.unmount()
    clone.tenant.sync()
    for name in names:
        os.removexattr(clone.upper / name, PROOF)

    clone.mount()
    assert [read(clone / name, 0, 9) for name in names] == [OLD[:9]] * 3
    clone.unmount()
    for name in names:
        replace_with_a_near_twin(image / name)
    clone.mount()
    assert [outcome(read, clone / name, 0, 9) for name in names] == ["EIO"] * 3


@pytest.mark.spares_guest
def test_a_damaged_proof_proves_nothing(clone):
    os.setxattr(clone.upper / "dir/file", PROOF, b"nonsense")
    assert outcome(read, clone.mount() / "dir/file", 0, 1) == "EIO"


@pytest.mark.stores("local")
@pytest.mark.spares_guest
def test_a_proof_is_spelt_as_the_format_says(clone):
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    xxh3.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64
    xxh3.restype = ctypes.c_uint64
    fields = run("stat", "-c", "%i.%.9W.%.9Z", clone.lowers[0] / "dir/file").stdout
    inode = xxh3(struct.pack("<5Q", *map(int, fields.split("."))), 40, 0)
    identity = xxh3(struct.pack("<Q", inode), 8, 0)
    assert os.getxattr(clone.upper / "dir/file", PROOF) == b"%016x %016x" % (identity, 0)


@pytest.mark.stores("local")
@pytest.mark.spares_guest
def test_an_origin_whose_ctime_tells_nothing_is_copied_whole(store, mount, scratch):
    """Like squashfs, ext4 with small inodes has no birth time, and a ctime that can be anything."""
    disk, point = scratch / "disk", scratch / "point"
    point.mkdir()
    source = store.layer()
    source.file("file", OLD, mtime_ns=MTIME)
    run("mkfs.ext4", "-q", "-I", "128", "-O", "^has_journal", "-d", source.path, disk, "8M")
    run("debugfs", "-w", "-R", f"set_inode_field file ctime @{MTIME // 10**9}", disk)
    run("mount", "-o", "loop,ro", disk, point)
    clone = mount(Layer(store, point))
    (clone / "file").chmod(0o600)
    clone.tenant.sync()
    assert_bytes((clone.upper / "file").read_bytes(), OLD)


@pytest.mark.spares_guest
@pytest.mark.parametrize("value", [b"", b"nonsense", None], ids=["empty", "head", "item"])
def test_a_damaged_marker_gives_eio(clone, tenant, value):
    stored = clone.upper / "dir/file"
    value = os.getxattr(stored, partial.MARKER) + b"7-6\n" if value is None else value
    os.setxattr(stored, partial.MARKER, value)
    assert outcome(read, clone.mount() / "dir/file", 0, 1) == "EIO"
    assert "/dir/file: damaged" in tenant.log()


def test_partial_files_stack(clone, mount):
    """Each layer shortens the file, lengthens it, changes a block and renames it."""
    expected, name = patched(OLD, PIECE) + TAIL, "dir/file"
    for level in 1, 2, 3:
        clone = mount.above(clone)
        piece = level * 100_000, noise(5000, level)
        os.truncate(clone / name, len(OLD) - level * 5000)
        write(clone / name, piece, (len(OLD), TAIL))
        os.rename(clone / name, clone / (name := f"level{level}"))
        expected = patched(expected[: len(OLD) - level * 5000], piece).ljust(len(OLD), b"\0") + TAIL
        assert partial.is_partial(clone, name)
    clone.remount()
    assert_bytes((clone / name).read_bytes(), expected)


def test_a_partial_program_runs(store, mount):
    image = store.layer()
    shutil.copy(images.STATIC_PROGRAM, image / "busybox")
    clone = mount(image)
    at = (clone / "busybox").read_bytes().index(b"multi-call binary")
    write(clone / "busybox", (at, b"MULTI"))
    assert partial.is_partial(clone, "busybox")
    for _ in range(2):
        assert "MULTI-call binary" in run(clone / "busybox", "--help").stdout
        clone.remount()


@pytest.mark.stores("local")
@pytest.mark.host_only("overlayfs logs its refusal, and in the guest any warning is a failure")
def test_overlayfs_does_not_show_the_origin_in_its_place(clone, scratch):
    if kernel.VERSION < (6, 6):
        pytest.skip("overlayfs ignores the value of a metacopy marker before Linux 6.6")
    (scratch / "overlay").mkdir()
    options = f"metacopy=on,lowerdir={clone.upper.spec}:{clone.lowers[0].spec}"
    kernel.mount("overlay", scratch / "overlay", "overlay", 0, options)
    assert outcome(read, scratch / "overlay/dir/file", UNIT, 1) == "EIO"


@pytest.mark.parametrize(
    "seconds, raised_by, is_known",
    [(1_000_000_000, 1, True), (1_000_000_000, -1, False), (4_000_000_000, 1, False)],
    ids=["raised", "lowered", "raised past its ctime"],
)
def test_an_origin_whose_mtime_alone_has_moved(store, mount, seconds, raised_by, is_known):
    """Only an MDS can do that to the origin, so this moves the time that the copy has noted."""
    image = store.layer()
    image.file("file", OLD, mtime_ns=seconds * 10**9)
    clone = mount(image, checked=None)
    write(clone / "file", PIECE)
    clone.unmount()
    clone.tenant.sync()
    copy, marker = clone.upper / "file", partial.PREFIX + "tenantfs.origin"
    noted, time = os.getxattr(copy, marker), b" %d." % seconds
    assert time in noted
    os.setxattr(copy, marker, noted.replace(time, b" %d." % (seconds - raised_by)))
    clone.mount()
    assert outcome(read, clone / "file", 0, BLOCK) == (OLD[:BLOCK] if is_known else "EIO")
