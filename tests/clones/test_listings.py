# SPDX-License-Identifier: Apache-2.0
"""Listings of an image's directories: who answers them, and that they are never stale."""

import os

import pytest

from model.syscalls import opened, read_directory

# Enough for several replies.
NAMES = [f"file-{n}" for n in range(200)]
LONG_NAME = "n" * 200


def listing(path):
    """Names, inode numbers, types and offsets, in order and with the dots."""
    with opened(path) as fd:
        return read_directory(fd)


@pytest.fixture
def image(store):
    return store.layer({**{f"dir/{name}": "" for name in NAMES}, "dir/sub/file": "", "to/": ""})


@pytest.mark.hook
@pytest.mark.once
def test_bpf_lists_what_a_sibling_has_listed(image, mount, tenant):
    sibling, clone = mount(image), mount(image)
    expected = [listing(sibling / name) for name in (".", "dir", "to")]
    with tenant.counting() as counts:
        assert [listing(clone / name) for name in (".", "dir", "to")] == expected
    assert counts.answers["readdir"] and counts.answers["readdirplus"], counts
    assert not counts.upcalls, counts


@pytest.mark.guest_once
def test_a_listing_spares_the_lookups_that_follow_it(store, mount, tenant):
    clone = mount(store.layer({f"dir/{name}": "" for name in NAMES[:10]}))
    names = os.listdir(clone / "dir")
    with tenant.counting() as counts:
        assert all((clone / "dir" / name).stat().st_size == 0 for name in names)
    assert not counts.upcalls["lookup"] and not counts.answers["lookup"], counts


@pytest.mark.guest_once
def test_a_name_that_the_maps_cannot_hold_is_listed_in_its_place(image, mount):
    image.file(f"dir/{LONG_NAME}")
    sibling, clone = mount(image), mount(image)
    assert listing(sibling / "dir") == listing(clone / "dir")
    assert sorted(os.listdir(clone / "dir")) == sorted([*NAMES, LONG_NAME, "sub"])


@pytest.mark.guest_once
def test_a_listing_shows_every_change_of_its_own_mount(store, mount):
    image = store.layer({f"{top}/{name}": "old" for top in "abc" for name in "xy"})
    image.link("d/linked", "c/x")
    sibling, clone = mount(image), mount(image)
    sibling.snapshot()
    (clone / "a/x").unlink()
    (clone / "b/z").touch()
    (clone / "new").touch()
    (clone / "c/x").write_text("longer")

    for _ in range(2):
        clone.drop_caches()
        shown = {name: sorted(os.listdir(clone / name)) for name in ".abd"}
        assert shown == {".": [*"abcd", "new"], "a": ["y"], "b": [*"xyz"], "d": ["linked"]}
        assert (clone / "d/linked").stat().st_size == len("longer")
        assert not (clone / "a/x").exists()
        clone.remount()
    assert sorted(os.listdir(sibling / "a")) == ["x", "y"]


@pytest.mark.guest_once
def test_a_moved_directory_lists_its_new_parent(image, mount):
    sibling, clone = mount(image), mount(image)
    listing(sibling / "dir/sub")
    (clone / "dir/sub").rename(clone / "to/sub")
    for _ in range(2):
        numbers = {name: number for name, number, *_ in listing(clone / "to/sub")}
        assert numbers[".."] == (clone / "to").stat().st_ino
        clone.remount()


@pytest.mark.guest_once
def test_a_listing_in_progress_does_not_bring_a_deleted_name_back(image, mount):
    many = [f"more-{n}-{'x' * 100}" for n in range(600)]
    clone = mount(image.add({f"dir/{name}": "" for name in many}), checked=None)
    (clone / "dir/new").touch()
    names = os.listdir(clone / "dir")
    assert sorted(names) == sorted([*NAMES, *many, "new", "sub"])
    last = [name for name in names if name in many][-5:]
    clone.drop_caches()
    with os.scandir(clone / "dir") as entries:
        next(entries)
        for name in last:
            (clone / "dir" / name).unlink()
        clone.drop_caches()
        clone.tenant.sync()
        # Lookups between the replies make the kernel ask for attributes with the names.
        for entry in entries:
            os.path.lexists(entry.path)
    assert not any((clone / "dir" / name).exists() for name in last)
