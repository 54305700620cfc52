# SPDX-License-Identifier: Apache-2.0
"""An imported layer shows what its archive holds."""

import os
import stat
import struct
import tarfile

import pytest

from harness import images, tree
from harness.programs import run
from images import archives
from images.archives import Image, directory, entry, hard_link, sparse, symlink, tar

pytestmark = pytest.mark.spares_guest

NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
ACL = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHi", *item)
    for item in ((1, 7, -1), (2, 5, 1000), (4, 5, -1), (0x10, 5, -1), (0x20, 0, -1))
)


def test_every_kind_of_object_keeps_its_attributes(image_store, local_store):
    plain = images.add_every_kind(local_store.layer())
    (plain / "run/socket").unlink()
    plain.file("bin/ping", "ping", owner=(3, 4), xattrs={"security.capability": NET_RAW})
    plain.file("bin/su", "su", mode=0o6755, owner=(70000, 3_000_000_000))
    plain.file("bin/old", "old", mode=0, mtime_ns=-86400 * 10**9)
    plain.file("bin/late", "late", mtime_ns=(2**32 + 5) * 10**9 + 7)
    plain.file(
        "big", images.noise(2_500_000) + bytes(1_200_000) + b"end" + bytes(9000), mode=0o4711
    )
    plain.file("shared/before", "no ACL")
    acls = {"system.posix_acl_access": ACL, "system.posix_acl_default": ACL}
    plain.dir("shared", mode=0o2750, owner=(8, 9), xattrs=acls)
    plain.link("lib64", "lib")
    plain.node("dev/zero-zero", stat.S_IFCHR)
    plain.dir("forged", xattrs={"trusted.overlay.opaque": b"y", "user.binary": bytes(range(256))})
    for name in ".snap/x", "n" * 255, "e\u0301", "\xe9", os.fsdecode(b"\xff\xfe"), "a\nb":
        plain.file(name, "odd")
    plain.set(".", mode=0o751, owner=(1, 2), mtime_ns=5)

    image_store.add(Image(archives.tar_of(plain.path)))
    tree.assert_same_tree(image_store.mount(upper=False).path, plain.path)


def test_whiteouts_hide_only_what_is_below(image_store):
    names = "gone", "kept", "dir/old", "opaque/old", "again/old", "late/old", "file/old", "twin"
    base = tar(*(entry(name, b"base") for name in names))
    top = tar(
        entry(".wh.gone"),
        entry(".wh.dir"),
        entry("dir/.wh.old"),
        entry("opaque/new", b"top"),
        entry("opaque/.wh..wh..opq"),
        entry(".wh.again"),
        entry("again/new", b"top"),
        entry("late/new", b"top"),
        entry(".wh.late"),
        entry("file", b"top"),
        entry("twin", b"top"),
        entry(".wh.twin"),
        entry(".wh.never"),
    )
    image = Image(base, top)
    image_store.add(image)
    expected = {"kept": "base", "file": "top", "twin": "top"}
    for name in "opaque", "again", "late":
        expected |= {name: None, f"{name}/new": "top"}
    assert image_store.texts() == expected

    stored = image_store.path / "layers" / image.diff_ids[1]
    assert (stored / "index").stat().st_size
    assert os.getxattr(stored / "tree", "trusted.overlay.tenantfs.format") == b"1"
    assert os.getxattr(stored / "tree/opaque", "trusted.overlay.opaque") == b"y"
    whiteout = (stored / "tree/gone").lstat()
    assert (stat.S_IFMT(whiteout.st_mode), whiteout.st_rdev) == (stat.S_IFCHR, 0)
    assert not list(stored.rglob(".wh.*"))


@pytest.mark.once
def test_an_opaque_root_and_a_marker_in_an_xattr(image_store):
    forged = directory("dir", xattrs={"trusted.overlay.opaque": b"y", "ceph.quota.max_files": b"1"})
    layers = archives.layer(lowest="x"), tar(entry(".wh..wh..opq"), entry("dir/seen", b"y"))
    assert "left out 1 xattrs" in image_store.add(Image(*layers, tar(forged))).stderr
    assert image_store.texts() == {"dir": None, "dir/seen": "y"}


def test_a_later_entry_replaces_an_earlier_one_as_in_tar(image_store):
    layer = tar(
        entry("first", b"old"),
        hard_link("second", "first"),
        hard_link("/sub/third", "./second"),
        entry("first", b"new"),
        entry("was-dir/inner", b"lost"),
        hard_link("rescued", "was-dir/inner"),
        symlink("was-dir", "first"),
        entry("was-file", b"lost"),
        directory("was-file"),
        entry("same/inner", b"kept"),
        directory("same", mode=0o700),
        entry("/absolute", b"inside"),
    )
    image_store.add(Image(layer))
    assert image_store.texts() == {
        **dict.fromkeys(["sub", "was-file", "same"]),
        "first": "new",
        "second": "old",
        "sub/third": "old",
        "rescued": "lost",
        "was-dir": "new",
        "same/inner": "kept",
        "absolute": "inside",
    }
    shown = image_store.mount().snapshot()
    assert (shown["second"].links, shown["second"].nlink) == (("second", "sub/third"), 2)
    assert (shown["same"].mode, shown["sub"].mode, shown["was-dir"].type) == (0o700, 0o755, "l")


def test_holes_stay_holes(image_store, store):
    size, pieces = 1 << 36, {0: b"start", (1 << 20) - 3: b"across", 1 << 35: images.noise(5000)}
    layer = tar(sparse("sparse", size, pieces), entry("zeros", bytes(8 << 20)), entry("x", b"x"))
    image = Image(layer)
    image_store.add(image)
    clone = image_store.mount(checked=None)
    with open(clone / "sparse", "rb") as file:
        assert os.fstat(file.fileno()).st_size == size
        for offset, data in pieces.items():
            assert os.pread(file.fileno(), len(data) + 9, offset) == data + bytes(9)
        assert os.pread(file.fileno(), 99, size - 9) == bytes(9)
    assert (clone / "zeros").read_bytes() == bytes(8 << 20)
    if store.kind == "local":
        assert int(run("du", "-sk", image_store.path).stdout.split()[0]) < 1024


def test_a_store_hands_down_no_group_and_no_acl(image_store):
    image_store.path.mkdir(parents=True)
    os.chown(image_store.path, 0, 55)
    image_store.path.chmod(0o2755)
    os.setxattr(image_store.path, "system.posix_acl_default", ACL)
    image_store.add(Image(tar(entry("dir/file", mode=0o666), entry("fifo", kind=tarfile.FIFOTYPE))))
    shown = image_store.mount(upper=False).snapshot()
    modes = {".": 0o755, "dir": 0o755, "dir/file": 0o666, "fifo": 0o644}
    assert {name: each.mode for name, each in shown.items()} == modes
    assert all(each.owner == (0, 0) and not each.xattrs for each in shown.values())
    # The set-id programs and devices of an image are for its containers alone.
    assert not (image_store.path / "layers").stat().st_mode & 0o077


@pytest.mark.once
def test_empty_and_repeated_layers_and_the_most_that_an_image_may_have(image_store):
    first, second = archives.layer(file="first"), archives.layer(file="second", other="other")
    image_store.add(archives.oci(Image(first, b"", second, *[bytes(1024)] * 496, first)))
    assert image_store.texts() == {"file": "first", "other": "other"}
    assert len(image_store.stored("layers")) == 4
