# SPDX-License-Identifier: Apache-2.0
"""The union's basic promises: merging, copy-up, whiteouts and read-only mounts."""

import errno
import mmap
import os
import shutil
import stat

import pytest

from harness import images
from harness.programs import run
from harness.tree import assert_same_tree


def test_one_layer_shows_as_it_is_stored(store, mount):
    image = images.add_every_kind(store.layer())
    assert_same_tree(mount(image, upper=False).path, image.path)


def test_the_topmost_layer_wins_and_directories_merge(store, mount):
    top = store.layer({"etc/both": "top", "etc/top": ""})
    middle = store.layer({"etc/both": "middle", "etc/lower": "middle"})
    bottom = store.layer({"etc/both": "bottom", "etc/lower": "bottom", "etc/bottom": ""})
    top.set("etc", mode=0o750)

    etc = mount(top, middle, bottom) / "etc"
    assert (etc / "both").read_text() == "top"
    assert (etc / "lower").read_text() == "middle"
    assert stat.S_IMODE(etc.stat().st_mode) == 0o750
    assert sorted(os.listdir(etc)) == ["both", "bottom", "lower", "top"]


def test_reading_leaves_the_upper_layer_empty(store, mount):
    clone = mount(images.add_every_kind(store.layer()))
    clone.snapshot()
    os.close(os.open(clone / "etc/motd", os.O_RDWR))
    clone.tenant.sync()
    assert os.listdir(clone.upper.path) == []


def test_a_write_copies_the_file_up(store, mount):
    image = store.layer()
    image.file("etc/motd", "hello", mode=0o640, owner=(12, 34))
    clone = mount(image)
    with open(clone / "etc/motd", "a") as motd:
        motd.write(", world")

    clone.tenant.sync()
    for copy in (clone / "etc/motd", clone.upper / "etc/motd"):
        assert copy.read_text() == "hello, world"
        status = copy.stat()
        assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o640, 12, 34)


def test_deleting_leaves_a_whiteout_only_over_a_lower_name(store, mount):
    clone = mount(store.layer({"file": "", "tree/leaf": "", "kept": ""}))
    (clone / "own").touch()
    (clone / "own").unlink()
    (clone / "file").unlink()
    shutil.rmtree(clone / "tree")
    assert os.listdir(clone) == ["kept"]

    clone.tenant.sync()
    stored = {name: (entry.type, entry.content) for name, entry in clone.upper.snapshot().items()}
    assert stored == {".": ("d", None), "file": ("c", "0:0"), "tree": ("c", "0:0")}


def test_an_upper_layer_serves_as_a_lower_one(store, mount):
    image = images.add_every_kind(store.layer())
    first = mount(image)
    (first / "etc/tagged").write_text("rewritten")
    (first / "usr/lib/empty").unlink()
    (first / "usr/lib/large").chmod(0o600)
    (first / "run").rename(first / "var")
    expected = first.snapshot()
    first.unmount()
    first.tenant.sync()

    assert_same_tree(mount(first.upper, image, upper=False).path, expected)


def test_a_mount_without_an_upper_layer_is_read_only(store, mount):
    clone = mount(store.layer({"file": "old"}), upper=False)
    assert os.statvfs(clone).f_flag & os.ST_RDONLY
    for change in (
        lambda: (clone / "file").write_text("new"),
        lambda: (clone / "file").chmod(0o600),
        lambda: (clone / "file").unlink(),
        lambda: (clone / "directory").mkdir(),
    ):
        with pytest.raises(OSError) as refusal:
            change()
        assert refusal.value.errno == errno.EROFS


@pytest.mark.once
def test_remounting_cannot_make_a_lower_layer_writable(store, mount):
    clone = mount(store.layer({"file": "old"}), upper=False)
    run("mount", "-i", "-o", "remount,rw", clone.path)
    with pytest.raises(OSError) as refusal:
        (clone / "file").write_text("new")
    assert refusal.value.errno == errno.EROFS


@pytest.mark.guest_once
def test_layers_of_both_kinds_mix(store, local_store, ceph_store, mount):
    top = local_store.layer({"etc/local": "local"})
    top.whiteout("etc/hidden")
    bottom = ceph_store.layer({"etc/ceph": images.noise(200_000), "etc/hidden": ""})

    clone = mount(top, bottom)
    assert sorted(os.listdir(clone / "etc")) == ["ceph", "local"]
    for name, layer in (("etc/local", top), ("etc/ceph", bottom)):
        with open(clone / name, "ab") as file:
            file.write(b"!")
        assert (clone / name).read_bytes() == (layer / name).read_bytes() + b"!"


def test_a_shared_mapping_writes_to_its_own_clone_only(store, mount):
    content = images.noise(20_000)
    image = store.layer({"file": content})
    clone, sibling = mount(image), mount(image)
    assert (sibling / "file").read_bytes() == content

    with open(clone / "file", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[5000:5003] = b"new"
    sibling.drop_caches()
    assert (clone / "file").read_bytes() == content[:5000] + b"new" + content[5003:]
    assert (sibling / "file").read_bytes() == content
