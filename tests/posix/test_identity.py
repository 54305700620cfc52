# SPDX-License-Identifier: Apache-2.0
"""Inode numbers are unique and last, and hard links stay one file.

model.runner compares st_ino with d_ino, and with what it was before, in every test that has a twin.
"""

import os

import pytest

from harness import kernel
from harness.store import Layer, Store
from model import trees
from model.effort import guest_once
from model.layers import directory, file, link, node, symlink

pytestmark = guest_once

LINKED = {"a/one": file("shared"), "b/two": link("a/one"), "c/deep/three": link("a/one")}


def assert_unique_numbers(clone, count):
    inodes = trees.survey(clone.path)[1]
    assert len(inodes) == len(set(inodes.values())) == count
    assert 0 < min(inodes.values()) <= max(inodes.values()) < 2**53


def test_numbers_hold_across_copy_up_rename_eviction_and_remount(twin):
    image = {"d/file": file("x"), "d/link": symlink("file"), "d/pipe": node("fifo")}
    with twin(image, {"d/sub/deep": file("y"), "e": directory()}) as both:
        both("mknod", "new", "file")
        both.event("compare")
        both("put", "d/file", "WRONLY", "0", 0, "changed")
        for name in "file", "link", "pipe", "sub":
            both("chown", f"d/{name}", 1, 1)
            both("rename", f"d/{name}", f"e/{name}", "")
        both("rename", "new", "d/file", "")
        both.event("compare", "drop_caches", "compare", "remount", "compare")


def test_numbers_hold_across_a_restart_whatever_is_looked_up_first(layer, mount, new_tenant):
    clone = mount(layer({"d/a": file(), **LINKED}), layer({"d/b": file()}), tenant=new_tenant())
    (clone / "d/b").write_text("changed")
    (clone / "d/new").touch()
    inodes = trees.survey(clone.path)[1]
    clone.tenant.stop()
    clone.mount()
    assert {path: (clone / path).stat().st_ino for path in reversed(inodes)} == inodes


@pytest.mark.stores("local")
def test_numbers_are_unique_across_filesystems_that_use_the_same(scratch, mount):
    made = []
    for n in range(3):
        (scratch / f"fs{n}").mkdir()
        kernel.mount("tmpfs", scratch / f"fs{n}", "tmpfs")
        made.append(Store(scratch / f"fs{n}").layer({f"dir{n}/file": "x"}))
    assert len({(each / f"dir{n}/file").stat().st_ino for n, each in enumerate(made)}) == 1
    assert_unique_numbers(mount(*made[1:], upper=made[0]), 7)


@pytest.mark.parametrize("count", [1, 20])
def test_numbers_fit_32_bits_where_the_layers_own_allow(store, mount, count):
    lowers = [store.layer({f"dir/{n}": ""}) for n in range(count)]
    clone = mount(*lowers, upper=store.layer({"found": ""}))
    (clone / "dir/new").touch()
    assert_unique_numbers(clone, count + 4)

    def own(path):
        return path.stat().st_ino ^ (2**40 if store.kind == "ceph" else 0)

    # These are the numbers of docs/internals/format.md, which later releases must keep.
    for n, lower in enumerate(lowers):
        expected = own(lower / f"dir/{n}") * (count + 1) + count - n + 1
        assert (clone / f"dir/{n}").stat().st_ino == expected
    index = own(clone.stored / "found") * (2 if store.kind == "ceph" else 1)
    assert (clone / "found").stat().st_ino == index * (count + 1) + 1
    index, level = divmod((clone / "dir/new").stat().st_ino - 1, count + 1)
    assert level == 0
    assert index % 2 == 1 if clone.is_staged else index == own(clone.upper / "dir/new")


@pytest.mark.stores("local")
def test_numbers_fit_a_double_where_the_layers_own_do_not(scratch, store, mount):
    """With xino, overlayfs puts the number of a layer in the top bits of st_ino."""
    for name in "one", "two", "overlay":
        (scratch / name).mkdir()
    for name in "one", "two":
        kernel.mount("tmpfs", scratch / name, "tmpfs")
        Layer(store, scratch / name).add({f"{name}{n}": "" for n in range(50)})
    options = f"xino=on,lowerdir={scratch}/one:{scratch}/two"
    kernel.mount("overlay", scratch / "overlay", "overlay", 0, options)
    assert (scratch / "overlay/two0").stat().st_ino > 2**53
    assert_unique_numbers(mount(Layer(store, scratch / "overlay")), 101)


@pytest.mark.stores("ceph")
def test_numbers_are_unique_across_snapshots_of_one_file(store, mount):
    live = store.layer({"first": "old"})
    live.dir(".snap/one")
    os.rename(live / "first", live / "second")
    (live / "second").write_text("newer")
    live.dir(".snap/two")
    try:
        clone = mount(*(Layer(store, live / f".snap/{name}") for name in ("two", "one")))
        assert_unique_numbers(clone, 3)
        os.chmod(clone / "first", 0o600)
        assert [(clone / name).read_text() for name in ("first", "second")] == ["old", "newer"]
        clone.check_fresh_mount()
        clone.unmount()
    finally:
        for name in "one", "two":
            os.rmdir(live / f".snap/{name}")


def test_a_file_that_two_layers_share_on_disk_behaves_as_one_or_as_two(store, mount):
    """Stores that deduplicate link files between layers. What matters is that st_ino tells."""
    top, bottom = store.layer({"a": "old"}), store.layer()
    os.link(top / "a", bottom / "b")
    clone = mount(top, bottom)
    same = os.path.samefile(clone / "a", clone / "b")
    (clone / "a").write_text("new")
    clone.remount()
    assert os.path.samefile(clone / "a", clone / "b") == same
    assert (clone / "b").read_text() == ("new" if same else "old")


@pytest.mark.parametrize("event", ["drop_caches", "remount", "commit"])
def test_a_link_not_yet_seen_finds_the_copy(twin, event):
    with twin(LINKED) as both:
        both("put", "a/one", "WRONLY", "0", 0, "S")
        both("unlink", "a/one")
        both.event(event)
        assert both("get", "b/two") == b"Shared"
        both("chmod", "b/two", "600")
        both.event(event)
        status = both("stat", "c/deep/three")
        assert (status["mode"], status["nlink"]) == ("-rw-------", 2)


@pytest.mark.parametrize("event", ["drop_caches", "remount", "commit"])
def test_the_link_count_follows_every_change(twin, event):
    with twin(LINKED | {"other": file()}) as both:
        for operation, count in [
            (("unlink", "a/one"), 2),
            (("link", "b/two", "four"), 3),
            (("rename", "other", "b/two", ""), 2),
            (("rename", "four", "five", ""), 2),
            (("rename", "c", "moved", ""), 2),
            (("unlink", "five"), 1),
        ]:
            both(*operation)
            both.event(event)
            survivor = "c/deep/three" if "c" in both("listdir", ".") else "moved/deep/three"
            assert both("stat", survivor)["nlink"] == count


def test_the_link_count_is_the_layers_own(twin):
    with twin({"b/.wh.two": file(), "c/deep/three": file("covers")}, LINKED) as both:
        assert both("stat", "a/one")["nlink"] == 3
        both("link", "a/one", "four")
        assert both("stat", "a/one")["nlink"] == 4


def gain_a_link(image):
    image.link("new/name", "a/one")
    return ["b/two", "c/deep/three", "new/name"]


def lose_a_link(image):
    (image / "c/deep/three").unlink()
    return ["b/two"]


def trade_a_link(image):
    (image / "b/two").rename(image / "b/other")
    return ["b/other", "c/deep/three"]


def lose_all_links(image):
    for name in "b/two", "c/deep/three":
        (image / name).unlink()
    return []


@pytest.mark.spares_guest
@pytest.mark.parametrize("change", [gain_a_link, lose_a_link, trade_a_link, lose_all_links])
def test_a_copy_stays_while_it_has_a_name_though_the_image_changes(layer, mount, change):
    image = layer(LINKED)
    clone = mount(image)
    (clone / "a/one").write_text("changed")
    clone.unmount()
    names = ["a/one", *change(image)]
    while names:
        clone.remount()
        assert (clone / names[-1]).read_text() == "changed"
        assert (clone / names[-1]).stat().st_nlink == len(names)
        (clone / names.pop()).rename(clone / "moved")
        (clone / "moved").unlink()
    clone.unmount()
    clone.tenant.sync()
    assert os.listdir(clone.upper / ".wh..wh.tenantfs/index") == []


@pytest.mark.spares_guest
def test_a_name_whose_other_links_have_left_the_image_can_be_renamed(layer, mount):
    image = layer(LINKED)
    clone = mount(image)
    (clone / "a/one").write_text("changed")
    clone.unmount()
    clone.tenant.sync()
    # As after a crash between making the copy and linking its names.
    (clone.upper / "a/one").unlink()
    lose_all_links(image)
    (clone.mount() / "a/one").rename(clone / "moved")
    assert (clone / "moved").read_text() == "changed"


def test_a_directory_counts_the_subdirectories_that_it_shows(twin):
    top = {"d/a": directory(), "d/b": directory(), "d/.wh.c": file(), "d/e": file()}
    with twin(top, {f"d/{name}": directory() for name in "bcef"}) as both:
        assert both("stat", "d")["nlink"] == 5
        both("rmdir", "d/b")
        both("rename", "d/f", "f", "")
        assert (both("stat", "d")["nlink"], both("stat", ".")["nlink"]) == (3, 4)
