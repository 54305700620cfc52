# SPDX-License-Identifier: Apache-2.0
"""Whatever is exported can be imported, and gives the tree that the mount showed."""

import hashlib
import os
import stat
import subprocess

import pytest

from harness import images, tree
from harness.programs import run
from images import archives
from images.conftest import ImageStore
from model.effort import LONG

pytestmark = [pytest.mark.once, pytest.mark.spares_guest]


@pytest.fixture
def image_store(store, tenant, mount, scratch):
    return ImageStore(store, tenant, mount, scratch)


def reimport(image_store, base, clone, scratch, suffix="zst"):
    """A mount of the image that has the clone's export on top of `base`."""
    clone.unmount()
    exported = scratch / f"layer.tar.{suffix}"
    command = [image_store.tenant.bin / "tenantctl", "export", "-o", clone.option_string()]
    run(*command, exported, env=image_store.tenant.env)
    with subprocess.Popen(
        [*command, "-"], env=image_store.tenant.env, stdout=subprocess.PIPE
    ) as plain:
        digest = hashlib.file_digest(plain.stdout, "sha256").hexdigest()
    image = archives.Image(base, names=["changed"])
    image.config = image.config.replace(b'"]', f'", "sha256:{digest}"]'.encode())
    image_store.add(archives.oci(image, blobs=[base, exported.read_bytes()]))
    return image_store.mount("changed", upper=False, checked=None)


def test_every_kind_of_change(image_store, local_store, scratch):
    plain = images.add_every_kind(local_store.layer())
    base = archives.tar_of(plain.file("n" * 255).parent)
    image_store.add(archives.Image(base))
    clone = image_store.mount()
    (clone / "usr/lib").rename(clone / "moved")
    (clone / ("n" * 255)).unlink()
    os.chown(clone / "etc/motd", 2**32 - 2, 3_000_000_000)
    run("setcap", "cap_net_raw=ep", clone / "etc/motd")
    os.link(clone / "lib", clone / "linked-symlink", follow_symlinks=False)
    os.mknod(clone / "device", stat.S_IFCHR | 0o600, os.makedev(0xFFF, 0xFFFFF))
    os.symlink("t" * 4095, clone / "long-target")
    for number, time in enumerate([-1_500_000_001, 0, (2**33) * 10**9 + 1]):
        (clone / f"time{number}").touch()
        os.utime(clone / f"time{number}", ns=(time, time))
    for name in ".snap", os.fsdecode(b"\xff\xfe"), "é", "a\nb", "back\\slash":
        (clone / name).write_text("odd")
        os.setxattr(clone / name, "trusted.empty", b"")
    shown = clone.snapshot()
    tree.assert_same_tree(reimport(image_store, base, clone, scratch).snapshot(), shown)


def test_a_path_of_any_length_and_a_file_that_is_mostly_a_hole(image_store, scratch):
    base, size, half = archives.layer(base="base"), 1200 << 20, ("d" * 200 + "/") * 15
    image_store.add(archives.Image(base))
    clone = image_store.mount(checked=None)
    run("sh", "-ec", 'mkdir -p "$0$0"; cd "$0"; echo deep >"$0/file"', half, cwd=clone)
    with open(clone / "lastlog", "wb") as file:
        os.pwrite(file.fileno(), b"end", size)
    again = reimport(image_store, base, clone, scratch)
    assert run("env", "-C", half, "cat", f"{half}file", cwd=again).stdout == "deep\n"
    with open(again / "lastlog", "rb") as file:
        assert os.pread(file.fileno(), 9, size - 1) == b"\0end"


@pytest.mark.parametrize("suffix", ["gz", "zst"])
def test_repetitive_data_is_not_packed_into_a_bomb(image_store, scratch, suffix):
    """Import allows 100 times the archive's size, and an allowance that the base may have used."""
    base, data = archives.layer(base="base"), b"x" * (16 << 20)
    image_store.add(archives.Image(base))
    clone = image_store.mount()
    (clone / "filled").write_bytes(data)
    with open(clone / "sparse", "wb") as file:
        file.truncate(4 * len(data))
    assert (reimport(image_store, base, clone, scratch, suffix) / "filled").read_bytes() == data
    exported = scratch / f"layer.tar.{suffix}"
    assert len(data) <= 100 * exported.stat().st_size < 2 * len(data)
    run("gzip" if suffix == "gz" else "zstd", "--test", exported)


@pytest.mark.skipif(not LONG, reason="it writes 3 GB; TENANTFS_LONG=1 runs it")
def test_more_repetitive_data_than_the_allowance(image_store, scratch):
    base, piece, count = archives.layer(base="base"), b"x" * (1 << 20), 1500
    image_store.add(archives.Image(base))
    clone = image_store.mount(checked=None)
    with open(clone / "filled", "wb") as file:
        file.writelines([piece] * count)
    assert (reimport(image_store, base, clone, scratch) / "filled").stat().st_size == count * len(
        piece
    )
