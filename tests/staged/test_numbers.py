# SPDX-License-Identifier: Apache-2.0
"""An object gets its inode number before Ceph has seen it, and keeps that number."""

import os
import stat

from harness.programs import run
from model import trees
from staged.rig import MIB, STAGED, fsync, lose_host

pytestmark = STAGED


def make_every_kind(directory):
    directory.mkdir()
    (directory / "empty").touch()
    (directory / "file").write_text("data")
    (directory / "bulk").write_bytes(bytes(3 * MIB))
    (directory / "dir").mkdir()
    (directory / "dir/link").hardlink_to(directory / "file")
    (directory / "symlink").symlink_to("file")
    os.mkfifo(directory / "fifo")
    os.mknod(directory / "device", stat.S_IFCHR | 0o600, os.makedev(1, 3))


def numbers(clone):
    """By path. Only the names of one file may share a number."""
    clone.drop_caches()
    found = dict(trees.walk(clone.path))
    inodes = [status.st_ino for status in found.values()]
    for path, status in found.items():
        is_dir = stat.S_ISDIR(status.st_mode)
        assert inodes.count(status.st_ino) == (1 if is_dir else status.st_nlink), path
        assert path.endswith("device") or status.st_rdev == 0, path
        assert not os.listxattr(clone / path, follow_symlinks=False), path
    return {path: status.st_ino for path, status in found.items()}


def test_numbers_last_and_are_not_given_twice(store, mount, tenant):
    clone = mount(store.layer({"old": "image"}))
    (clone / "old").chmod(0o600)

    def forget():
        tenant.sync()
        clone.drop_caches()
        # These push the others out of the memory that is kept for idle inodes.
        tenant.set(backlog_size="8M")
        ballast = [clone / f"ballast{number}" for number in range(100)]
        for path in ballast:
            path.touch()
            os.setxattr(path, "user.ballast", bytes(20_000))
        clone.drop_caches()
        tenant.sync()
        for path in ballast:
            path.unlink()

    def apply_and_fail_over():
        tenant.sync()
        tenant.fail_over()

    def sync_and_lose_host():
        fsync(clone)
        lose_host(clone)
        clone.mount()

    events = tenant.sync, tenant.fail_over, apply_and_fail_over, clone.remount, sync_and_lose_host
    for index, event in enumerate((*events, forget)):
        make_every_kind(clone / str(index))
        before = numbers(clone)
        event()
        assert numbers(clone) == before, event


def test_numbers_stay_unique_when_another_client_brings_files_in(store, mount, tenant):
    clone, other = mount(store.layer()), mount(store.layer())
    for each in clone, other:
        make_every_kind(each / "own")
    before = numbers(clone)
    for each in clone, other:
        each.unmount()
    tenant.sync()

    # Both layers have counted from the same start, and a copy keeps the xattrs.
    run("cp", "-a", clone.upper / "own", clone.upper / "copied")
    run("cp", "-a", other.upper / "own", clone.upper / "foreign")
    (other.upper / "own").rename(clone.upper / "moved")
    make_every_kind(clone.upper / "made")
    make_every_kind(clone.mount() / "later")
    after = numbers(clone)
    assert {path: after[path] for path in before} == before
    assert len(after) == 6 * (len(before) - 1) + 1
