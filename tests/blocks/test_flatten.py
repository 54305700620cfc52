# SPDX-License-Identifier: Apache-2.0
"""tenantctl flatten."""

import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from blocks import partial
from blocks.partial import BLOCK, MIB, UNIT, assert_bytes, patched, write
from harness import tree
from harness.images import noise
from harness.programs import BIN
from model.effort import guest_once, heavy
from model.syscalls import CAPABILITY, NET_RAW, opened

pytestmark = [guest_once, pytest.mark.spares_guest]

OLD = noise(2 * UNIT)


def flatten(clone, path=None, check=True):
    return clone.tenant.run("tenantctl", "flatten", path or clone.path, check=check)


def test_a_flat_layer_shows_its_files_without_the_image(store, mount):
    names = "written", "moved", "dir/chmodded", "linked/a", "capable", "setuid"
    image = store.layer(dict.fromkeys(names, OLD))
    image.link("linked/b", "linked/a")
    image.set("capable", xattrs={CAPABILITY: NET_RAW})
    clone = mount(image)
    write(clone / "written", (UNIT, b"new"))
    write(clone / "linked/a", (UNIT, b"new"))
    os.rename(clone / "moved", clone / "dir/moved")
    os.rename(clone / "linked/b", clone / "b")
    for name, mode in ("dir/chmodded", 0o400), ("capable", 0o755), ("setuid", 0o6755):
        os.chmod(clone / name, mode)
    before = clone.snapshot()
    clone.remount()

    assert flatten(clone).stdout.splitlines()[-1] == "6 of 6 files, 6.0 of 6.0 MiB"
    clone.drop_caches()
    assert not tree.differences(clone.snapshot(), before, ignore={"ctime"})
    assert flatten(clone).stdout == "0 of 0 files, 0.0 of 0.0 MiB\n"
    clone.unmount()
    clone.lowers = [store.layer()]
    tree.assert_same_tree(clone.mount().path, before)


def test_holes_stay_holes(store, mount, tenant):
    image = store.layer()
    partial.sparse(image, "file", 40 * MIB, (35 * MIB, b"origin"))
    clone = mount(image)
    write(clone / "file", (MIB, b"new"))
    tenant.sync()
    with tenant.counting() as counts:
        flatten(clone)
    # A log has a few records for each step.
    assert counts["backend_write_bytes"] <= (MIB if clone.is_staged else 64 * 1024)
    expected = patched(bytes(40 * MIB), (MIB, b"new"), (35 * MIB, b"origin"))
    assert_bytes(partial.stored_bytes(clone, "file"), expected)


def test_what_a_crash_left_in_a_hole_does_not_come_back(store, mount, tenant):
    image = store.layer()
    partial.sparse(image, "file", 2 * UNIT)
    clone = mount(image)
    write(clone / "file", (0, b"new"))
    clone.unmount()
    tenant.sync()
    write(clone.upper / "file", (UNIT, b"never saved"))
    flatten(clone.mount())
    assert_bytes((clone / "file").read_bytes(), b"new".ljust(2 * UNIT, b"\0"))


def test_a_file_without_its_origin_is_named_and_the_others_are_completed(store, mount):
    image = store.layer({"dir/lost": OLD, "other": OLD})
    clone = mount(image, checked=None)
    for name in "dir/lost", "other":
        write(clone / name, (0, b"new"))
    clone.unmount()
    (image / "dir/lost").unlink()
    result = flatten(clone.mount(), check=False)
    assert result.returncode == 1
    assert "cannot complete 1 of its files; the first is /dir/lost" in result.stderr
    assert partial.is_partial(clone, "dir/lost") and not partial.is_partial(clone, "other")


@heavy
def test_writers_may_go_on_meanwhile(store, mount):
    expected = bytearray(noise(70 * MIB))
    clone, rng = mount(store.layer({"file": bytes(expected)}), checked=None), random.Random(1)
    with opened(clone / "file", os.O_WRONLY) as fd, ThreadPoolExecutor() as pool:
        os.fchmod(fd, 0o600)
        flattening = pool.submit(flatten, clone)
        while not flattening.done():
            offset, data = rng.randrange(len(expected) - 2 * BLOCK), rng.randbytes(BLOCK + 1)
            os.pwrite(fd, data, offset)
            expected[offset : offset + len(data)] = data
        flattening.result()
        mtime = os.fstat(fd).st_mtime_ns
    assert not partial.is_partial(clone, "file")
    clone.remount()
    assert_bytes((clone / "file").read_bytes(), expected)
    assert (clone / "file").stat().st_mtime_ns == mtime


@pytest.mark.stores("local")
def test_a_file_that_keeps_moving_is_not_overlooked(store, mount):
    directories, rng = [f"d{number}" for number in range(300)], random.Random(1)
    clone = mount(store.layer({"file": OLD}), checked=None)
    for name in directories:
        (clone / name).mkdir()
    with ThreadPoolExecutor() as pool:
        path, flattening = (clone / "file").rename(clone / "d0/file"), pool.submit(flatten, clone)
        while not flattening.done():
            path = path.rename(clone / rng.choice(directories) / "file")
    if flattening.exception():
        assert "keep changing or moving files" in str(flattening.exception())
    else:
        assert not partial.is_partial(clone, path.relative_to(clone.path))


@heavy
@pytest.mark.stores("local")
def test_a_capability_that_is_set_meanwhile_stays(store, mount):
    clone = mount(store.layer({"file": noise(MIB) * 100}), checked=None)
    os.chmod(clone / "file", 0o755)
    with ThreadPoolExecutor() as pool:
        flattening = pool.submit(flatten, clone)
        while not flattening.done() and (clone.upper / "file").stat().st_blocks < 2048:
            pass
        os.setxattr(clone / "file", CAPABILITY, NET_RAW)
        flattening.result()
    assert os.getxattr(clone / "file", CAPABILITY) == NET_RAW


@pytest.mark.stores("ceph")
@pytest.mark.parametrize("how", ["interrupt", "unmount"])
def test_it_ends_with_its_caller_or_its_mount(store, mount, tenant, how):
    """CephFS tells no holes, so this file would take hours."""
    image = store.layer()
    partial.sparse(image, "file", partial.HUGE)
    clone = mount(image, checked=None)
    write(clone / "file", (MIB, b"new"))
    command = [BIN / "tenantctl", "flatten", clone.path]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=tenant.env, **pipes) as caller:
        try:
            assert caller.stdout.readline() == "0 of 1 files, 0.0 of 1048576.0 MiB\n"
            assert caller.stdout.readline().startswith("0 of 1 files")
            if how == "unmount":
                clone.unmount()
                assert "unmounted meanwhile" in caller.communicate(timeout=60)[1]
        finally:
            caller.terminate()

    def is_idle():
        with tenant.counting() as counts:
            tenant.sync()
        return not counts["backend_read_bytes"]

    assert any(is_idle() for _ in range(50))
    clone.remount()
    assert partial.read(clone / "file", MIB - 1, 5) == b"\0new\0"


@pytest.mark.once
def test_what_cannot_be_flattened_is_refused(store, mount, scratch):
    image = store.layer({"dir/": ""})
    clone, read_only = mount(image), mount(image, upper=False)
    for path, cause in (
        (scratch / "missing", "No such file"),
        (scratch, "is not the mount point"),
        (clone / "dir", "is not the mount point"),
        (read_only.path, "it has no upper layer"),
        ("--json", "usage: tenantctl flatten MOUNTPOINT"),
    ):
        result = flatten(clone, path, check=False)
        assert (result.returncode, result.stdout) == (1, "")
        assert cause in result.stderr
