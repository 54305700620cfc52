# SPDX-License-Identifier: Apache-2.0
"""The first change to a small file of the image does not wait for a local disk."""

import os

import pytest

from blocks.partial import is_partial, write
from crash.disks import ThinDisk
from crash.shim import Fault, Shim
from harness.images import noise
from harness.programs import run

pytestmark = [pytest.mark.stores("local"), pytest.mark.once]

OLD = noise(5000)
NEVER = 1 << 60
SYNCS = {"fsync", "fdatasync"}


@pytest.fixture
def image(store):
    return store.layer({"file": OLD})


@pytest.fixture
def steps_of(image, mount, new_tenant, scratch):
    """The calls by which the daemon changes its store for a change to the file."""

    def trace(change):
        shim = Shim(scratch)
        clone = mount(image, tenant=new_tenant(env=shim.environment))
        with shim.armed(Fault.FAIL, NEVER):
            change(clone / "file")
        return shim.trace

    return trace


def append(path):
    write(path, (len(OLD), b"more"))


def test_a_chmod_takes_few_steps_and_no_sync(steps_of):
    steps = steps_of(lambda path: path.chmod(0o600))
    assert 0 < len(steps) <= 11 and not SYNCS & set(steps), steps


def test_an_append_is_written_before_any_copying_or_sync(steps_of):
    """What follows its write may be a checkpoint's."""
    steps = steps_of(append)
    before = steps[: steps.index("pwrite64")]
    assert "renameat2" in before and not SYNCS & set(before), steps


def test_an_overwrite_hides_the_origin_only_with_a_synced_copy(steps_of):
    steps = steps_of(lambda path: write(path, (1, b"new")))
    assert steps.index("fsync") < steps.index("renameat2"), steps


@pytest.mark.parametrize("then", ["sync", "unmount", "fail_over"])
def test_a_file_that_was_appended_to_ends_up_whole(image, mount, new_tenant, then):
    clone = mount(image, tenant=new_tenant())
    append(clone / "file")
    mtime = (clone / "file").stat().st_mtime_ns
    getattr(clone if then == "unmount" else clone.tenant, then)()
    assert not is_partial(clone, "file")
    assert (clone.upper / "file").read_bytes() == OLD + b"more"
    assert (clone.upper / "file").stat().st_mtime_ns == mtime


@pytest.mark.parametrize("overwrites", [False, True])
def test_the_changes_outlive_the_daemon_and_its_keeper(image, mount, new_tenant, overwrites):
    clone = mount(image, tenant=new_tenant())
    with open(clone / "file", "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"more", len(OLD))
        if overwrites:
            file.write(b"new")
        clone.tenant.kill()
        with pytest.raises(OSError, match="not connected"):
            file.close()
    run("umount", "--lazy", clone.path)
    clone.mount()
    assert (clone / "file").read_bytes() == (b"new" + OLD[3:] if overwrites else OLD) + b"more"


def test_an_intent_record_takes_no_new_block_of_ext4(image, mount, scratch):
    """Freeing that block again may wait for the disk to discard it."""
    clone = mount(image, upper=ThinDisk(scratch).store.layer())
    area, name = clone.work / "tenantfs", "trusted.overlay.tenantfs.intent"
    before = area.stat().st_blocks
    os.setxattr(area, name, bytes(500))
    assert area.stat().st_blocks == before
    os.removexattr(area, name)
