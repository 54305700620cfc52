# SPDX-License-Identifier: Apache-2.0
"""A log that is damaged, missing or another layer's is never taken for a shorter one."""

import os
import shutil

import pytest

from harness.images import noise
from harness.programs import run
from staged import log
from staged.rig import STAGED, lose_host, write_synced

pytestmark = STAGED

FILES = {f"file{number}": noise(3000, number) for number in range(5)}
APPLIED = {"applied": b"in the tree", "old": b"in the image"}


@pytest.fixture
def pending(store, mount, tenant):
    """Makes the clone of a lost host. It has APPLIED, and FILES are only in its log."""

    def make():
        clone = mount(store.layer({"old": APPLIED["old"]}), checked=None)
        (clone / "applied").write_bytes(APPLIED["applied"])
        tenant.sync()
        for name, data in FILES.items():
            write_synced(clone / name, data)
        lose_host(clone)
        # The tenant's next daemon ends the dead one's session, which would hold up other clients.
        mount(*clone.lowers, upper=False, checked=None).unmount()
        # The applier begins after some seconds, which a slow machine may have taken.
        return clone if not FILES.keys() & os.listdir(clone.upper.path) else make()

    return make


def contents(clone):
    return {path.name: path.read_bytes() for path in clone.path.iterdir()}


def assert_refused(clone, cause):
    """Neither a mount nor a check may get past it, or change the log."""

    def log_files():
        return {path: path.read_bytes() for path in log.directory_of(clone.work).glob("*")}

    before = log_files()
    result = clone.try_mount()
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1, result.stderr
    assert cause in result.stderr and "tenantctl check --repair" in result.stderr, result.stderr
    assert clone.try_check().returncode != 0
    assert log_files() == before


def assert_repair_leaves(clone, expected):
    assert clone.check("--repair")["remaining"] == 0
    assert log.format_version(clone.upper) == 1
    assert contents(clone.mount()) == expected
    write_synced(clone / "later", b"works")
    clone.remount()
    assert contents(clone) == expected | {"later": b"works"}
    assert len({path.stat().st_ino for path in clone.path.iterdir()}) == len(expected) + 1


@pytest.mark.parametrize("where", ["data", "size", "whole record"])
def test_a_damaged_log_is_refused_and_its_repair_keeps_all_before_the_damage(pending, where):
    clone = pending()
    found = log.Log(clone.work)
    position = found.find(FILES["file2"])
    (record,) = [each for each in found.records if each.position <= position < each.end]
    damage = {
        "data": (position, bytes([FILES["file2"][0] ^ 1])),
        "size": (record.position + 24, b"\xff" * 8),
        "whole record": (record.position, bytes(record.end - record.position)),
    }
    found.overwrite(*damage[where])
    assert_refused(clone, "damaged")
    kept = {name: FILES[name] for name in ("file0", "file1")}
    assert_repair_leaves(clone, APPLIED | kept | {"file2": b""})


@pytest.mark.parametrize("how", ["damaged head", "no head", "no segment", "no log"])
def test_a_log_that_lacks_a_part_is_refused_until_it_is_given_up(pending, how):
    clone = pending()
    directory = log.directory_of(clone.work)
    if how == "damaged head":
        with (directory / "head").open("r+b") as head:
            os.pwrite(head.fileno(), b"\xff", 41)
    elif how == "no log":
        shutil.rmtree(directory)
    else:
        (directory / ("head" if how == "no head" else "0" * 16)).unlink()
    assert_refused(clone, "damaged" if how in ("damaged head", "no segment") else "does not have")
    assert_repair_leaves(clone, APPLIED)


def test_a_layer_with_a_log_needs_its_own_work_directory(store, pending):
    first, second = pending(), pending()
    own = first.work
    first.work = store.layer()
    assert_refused(first, "does not have")
    first.work = second.work
    assert_refused(first, "does not have")
    first.work = own
    assert contents(first.mount()) == contents(second.mount()) == APPLIED | FILES


def test_a_new_layer_may_not_use_a_work_directory_with_another_layers_log(mount, pending):
    old = pending()
    result = mount.prepare(*old.lowers, work=old.work).try_mount()
    assert result.returncode == 1 and "log of another upper layer" in result.stderr
    assert contents(old.mount()) == APPLIED | FILES


def test_a_copy_of_a_layer_and_its_log_is_refused(store, mount, pending):
    original = pending()
    copy = mount.prepare(*original.lowers, checked=None)
    for source, target in (original.upper, copy.upper), (original.work, copy.work):
        run("cp", "-aT", source.path, target.path)
    assert_refused(copy, "copied")
    assert_repair_leaves(copy, APPLIED)
    assert contents(original.mount()) == APPLIED | FILES
