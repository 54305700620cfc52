# SPDX-License-Identifier: Apache-2.0
"""A change takes off the fast path only what it affects."""

import os

import pytest

from harness import kernel

NAMES = [f"etc/file{number}" for number in range(10)]


@pytest.fixture
def image(store):
    return store.layer({name: name for name in [*NAMES, "etc/edited", "etc/gone", "etc/sub/leaf"]})


def read_the_rest(clone, by_bpf):
    """The directory itself has changed, so the daemon describes it. Its other names have not."""
    clone.drop_caches()
    etc = os.open(clone / "etc", os.O_PATH)
    try:
        os.fstat(etc)
        with by_bpf("lookup", "read"):
            assert [(clone / name).read_text() for name in NAMES] == NAMES
            assert not (clone / "etc/never-seen").exists()
    finally:
        os.close(etc)


def test_other_names_of_a_changed_directory_stay_fast(image, fresh, by_bpf):
    clone = fresh(image)
    (clone / "etc/created").write_text("created")
    (clone / "etc/edited").write_text("edited")
    (clone / "etc/gone").unlink()
    read_the_rest(clone, by_bpf)


def test_changes_that_the_upper_holds_at_mount_hide_the_image(store, image, fresh):
    upper = store.layer({"etc/created": "created", "etc/edited": "edited"})
    upper.whiteout("etc/gone")
    upper.opaque("etc/sub")
    clone = fresh(image, upper=upper)

    assert not (clone / "etc/gone").exists()
    assert not (clone / "etc/sub/leaf").exists()
    assert (clone / "etc/edited").read_text() == "edited"
    assert (clone / "etc/created").read_text() == "created"


def test_a_remounted_clone_keeps_untouched_directories_fast(store, fresh, by_bpf):
    clone = fresh(store.layer({"etc/edited": "old", "usr/lib/file": "content"}))
    (clone / "etc/edited").write_text("new")
    clone.remount()
    os.stat(clone / "usr")
    with by_bpf("lookup", "read"):
        assert (clone / "usr/lib/file").read_text() == "content"
    assert (clone / "etc/edited").read_text() == "new"


def test_a_changed_directory_shows_its_new_times_and_link_count(image, fresh):
    clone = fresh(image)
    before = os.stat(clone / "etc/sub")
    (clone / "etc/sub/directory").mkdir()
    after = os.stat(clone / "etc/sub")
    assert after.st_mtime_ns > before.st_mtime_ns

    clone.drop_caches()
    again = os.stat(clone / "etc/sub")
    assert (again.st_mtime_ns, again.st_nlink) == (after.st_mtime_ns, after.st_nlink)


@pytest.mark.guest_once
def test_a_new_mount_inherits_no_withdrawal_from_an_old_one(image, mount, fresh, by_bpf):
    old = fresh(image)
    for name in NAMES:
        (old / name).unlink()
    kernel.umount(old.path)
    old.tenant.sync()

    new = mount(image)
    with by_bpf("lookup", "read"):
        assert [(new / name).read_text() for name in NAMES] == NAMES
