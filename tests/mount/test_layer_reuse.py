# SPDX-License-Identifier: Apache-2.0
"""A lower layer may change whenever no mount uses it, and the next mount must notice."""

import os
import shutil

import pytest

from harness import images, kernel
from harness.tree import assert_same_tree


def rewrite_in_disguise(path, content):
    """Leave the inode number, the size and the mtime as they were."""
    before = path.stat()
    assert len(content) == before.st_size
    with open(path, "r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_changes_to_an_unmounted_lower_show_in_the_next_mount(store, mount):
    image = store.layer({"small": "old", "large": images.noise(300_000), "gone": "", "kind": ""})
    image.file("tagged", xattrs={"user.note": b"old"})
    image.symlink("link", "old")
    clone = mount(image, upper=False)
    clone.snapshot()
    assert not (clone / "added").exists()
    clone.unmount()

    rewrite_in_disguise(image / "small", b"new")
    rewrite_in_disguise(image / "large", images.noise(300_000, seed=1))
    for name in ("gone", "kind", "link"):
        (image / name).unlink()
    image.add({"added": "", "kind/inner": ""})
    image.symlink("link", "new")
    image.set("tagged", mode=0o600, xattrs={"user.note": b"new", "user.more": b""})

    clone.mount()
    # By name first: a listing would come from the daemon and refill the kernel's caches.
    assert (clone / "added").exists()
    assert not (clone / "gone").exists()
    assert (clone / "small").read_text() == "new"
    assert_same_tree(clone.path, image.path)


def test_a_change_straight_after_umount_is_noticed(store, mount):
    image = store.layer({"file": "0"})
    # The final checks would give the daemon time to notice the unmount.
    clone = mount(image, upper=False, checked=None)
    for version in "123":
        (clone / "file").read_text()
        kernel.umount(clone.path)
        rewrite_in_disguise(image / "file", version.encode())
        clone.mount()
        assert (clone / "file").read_text() == version


@pytest.mark.guest_once
def test_a_layer_made_anew_at_the_same_path_is_another_layer(store, mount):
    image = store.layer({"etc/file": "old"})
    clone = mount(image, upper=False)
    clone.snapshot()
    clone.unmount()

    shutil.rmtree(image.path)
    image.add({"etc/file": "new"})
    assert (clone.mount() / "etc/file").read_text() == "new"


@pytest.mark.guest_once
def test_a_layer_changes_while_the_one_below_stays_in_use(store, mount):
    base, top = store.layer({"etc/file": "base"}), store.layer({"etc/other": ""})
    holder, clone = mount(base, upper=False), mount(top, base, upper=False)
    assert (holder / "etc/file").read_text() == (clone / "etc/file").read_text() == "base"
    clone.unmount()

    top.file("etc/file", "top")
    holder.drop_caches()
    assert (clone.mount() / "etc/file").read_text() == "top"
    assert (holder / "etc/file").read_text() == "base"
