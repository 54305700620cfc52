# SPDX-License-Identifier: Apache-2.0
"""Renames with flags, inode numbers, and what listings cost."""

import errno
import os
import stat

import pytest

from crash.shim import Shim
from harness import kernel
from model.syscalls import renameat2
from volumes.rig import NOREPLACE, every_consistency, fails, usual_modes

pytestmark = usual_modes


@every_consistency
def test_noreplace_takes_a_free_name_and_no_other(volume, consistency):
    v = volume(consistency, {"file": "data", "dir/inner": "", "into/": ""})
    (v / "link").symlink_to("nowhere")
    (v / "dangling").symlink_to("nothing")
    os.mkfifo(v / "fifo")
    (v / "empty").mkdir()
    names = "file", "dir", "link", "fifo"
    for name in names:
        before = (v / name).lstat()
        for taken in "empty", "dangling":
            with fails(errno.EEXIST):
                renameat2(v / name, v / taken, NOREPLACE)
        renameat2(v / name, v / "into" / name, NOREPLACE)
        after = (v / "into" / name).lstat()
        assert after[:7] == before[:7]
    v.await_names("dangling", "empty", "into")
    v.await_names(*names, directory="into")
    assert (v / "into/file").read_text() == "data"
    assert os.listdir(v / "into/dir") == ["inner"]


@every_consistency
def test_new_objects_show_no_trace_of_how_they_were_made(volume, consistency):
    v = volume(consistency)
    (v / "dir").mkdir(0o750)
    (v / "file").touch(0o640, exist_ok=False)
    (v / "link").symlink_to("file")
    v.tenant.sync()
    v.await_names("dir", "file", "link")
    for root in v, v.other:
        file, link = (root / "file").stat(), (root / "link").lstat()
        assert (root / "dir").stat().st_mode == stat.S_IFDIR | 0o750
        assert (file.st_mode, file.st_nlink, file.st_rdev) == (stat.S_IFREG | 0o640, 1, 0)
        assert link.st_nlink == 1


def numbers(root):
    found = {".": root.stat().st_ino}
    for directory in root, root / "dir":
        for entry in os.scandir(directory):
            assert entry.inode() == entry.stat(follow_symlinks=False).st_ino
            found[entry.name] = entry.inode()
    return found


@every_consistency
def test_inode_numbers_are_the_stores_own(volume, consistency):
    v = volume(consistency, {"dir/old": ""})
    (v / "new").touch()
    (v / "dir/link").symlink_to("old")
    v.tenant.sync()
    first = numbers(v.path)
    assert first == numbers(v.other.path)
    assert len(set(first.values())) == len(first)
    assert max(first.values()) < 1 << 53
    v.unmount()
    assert numbers(v.mount().path) == first


@pytest.fixture
def overlay(scratch):
    """Mounts a filesystem whose inode numbers use all 64 bits, and whose offsets count entries."""
    lower, upper, work, merged = (scratch / name for name in ("lower", "upper", "work", "merged"))
    for directory in lower, upper, work, merged:
        directory.mkdir()
    kernel.mount("tmpfs", lower, "tmpfs")
    (lower / "dir").mkdir()
    # More than one batch.
    for number in range(300):
        (lower / f"dir/{number}").touch()
    data = f"lowerdir={lower},upperdir={upper},workdir={work},xino=on"
    yield lambda: kernel.mount("overlay", merged, "overlay", data=data) or merged
    for point in merged, lower:
        kernel.umount(point, kernel.MNT_DETACH)


def volume_at(volume, directory, **arguments):
    v = volume(mounted=False, **arguments)
    v.options = v.options.replace(v.other.spec, str(directory))
    return v.mount()


@pytest.mark.stores("local")
@pytest.mark.host_only("the guest's overlayfs adds nothing")
def test_large_inode_numbers_become_small_and_outlast_the_device_number(volume, overlay, tenant):
    merged = overlay()
    if max(numbers(merged).values()) < 1 << 53:
        pytest.skip("this overlayfs does not put the layer into its inode numbers")
    v = volume_at(volume, merged)
    first = numbers(v.path)
    assert len(set(first.values())) == len(first)
    assert max(first.values()) < 1 << 53
    v.unmount()
    # An open directory keeps the old device number taken.
    held = os.open(merged, os.O_RDONLY)
    try:
        kernel.umount(merged, kernel.MNT_DETACH)
        assert numbers(volume_at(volume, overlay()).path) == first
    finally:
        os.close(held)


@pytest.mark.stores("local")
@pytest.mark.host_only("the guest's overlayfs adds nothing")
def test_deleting_while_listing_misses_no_name_where_offsets_shift(volume, overlay):
    v = volume_at(volume, overlay())
    for entry in os.scandir(v / "dir"):
        os.unlink(entry.path)
    (v / "dir").rmdir()


@pytest.mark.stores("local")
@pytest.mark.host_only("the guest's overlayfs adds nothing")
def test_a_first_name_costs_only_the_names_where_offsets_shift(
    volume, overlay, new_tenant, scratch
):
    tenant, shim = new_tenant(), Shim(scratch)
    tenant.env |= shim.environment
    merged = overlay()
    names = sorted(os.listdir(merged / "dir"))
    v = volume_at(volume, merged, tenant=tenant)
    with os.scandir(v / "dir") as listing:
        before = shim.reads
        first = next(listing)
        assert shim.reads - before < len(names) * 3 // 2
        assert sorted(entry.name for entry in (first, *listing)) == names


@pytest.mark.spares_guest
def test_a_first_name_does_not_cost_the_directory(volume, new_tenant, scratch):
    tenant, shim = new_tenant(), Shim(scratch)
    tenant.env |= shim.environment
    v = volume(tenant=tenant)
    names = {f"job-{number}" for number in range(1300)}
    for name in names:
        os.mknod(v / name)
    exclusive = volume("exclusive", of=v.other, tenant=tenant, mounted=False)
    for each in v, exclusive:
        before = shim.reads
        for _ in range(3):
            with os.scandir(each.path) as listing:
                first = next(listing)
            os.unlink(first.path)
            names.remove(first.name)
        assert shim.reads - before < 3 * 400
        assert sorted(os.listdir(each.path)) == sorted(names)
        if each is v:
            v.unmount()
            exclusive.mount()

    seen = []
    for entry in os.scandir(exclusive.path):
        seen.append(entry.name)
        if len(seen) % 100 == 0:
            os.unlink(entry.path)
        if len(seen) == 50:
            tenant.fail_over()
    assert sorted(seen) == sorted(names)
