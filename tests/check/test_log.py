# SPDX-License-Identifier: Apache-2.0
"""A log that cannot be applied is refused, and a repair keeps what can be kept."""

import os
import shutil

import pytest

from harness.programs import run
from mount import backlogs
from mount.backlogs import FILES, files_in, has_log

pytestmark = [pytest.mark.stores("ceph"), pytest.mark.once, pytest.mark.spares_guest]


@pytest.fixture
def logged(store, mount, new_tenant):
    """An unmounted clone with "old" in its tree, and backlogs.FILES in its log."""
    clone = mount(store.layer(), tenant=new_tenant(), checked=None)
    (clone / "old").write_text("applied")
    clone.unmount()
    clone.tenant.sync()
    return backlogs.leave_log(clone)


def repair(clone, kind):
    for result in clone.try_mount(), clone.try_check():
        assert result.returncode == 1 and "log" in result.stderr, result.stderr
    report = clone.check("--repair")
    assert [problem["kind"] for problem in report["problems"]] == [kind]
    assert not report["remaining"] and not has_log(clone.upper)
    assert clone.check()["problems"] == []
    assert (clone.mount() / "old").read_text() == "applied"


def test_a_repair_applies_a_sound_log(logged):
    assert logged.check("--repair")["problems"] == []
    backlogs.assert_plain(logged.upper)


def test_a_repair_keeps_the_changes_before_the_damage(logged):
    (segment,) = [
        path
        for path in (logged.work / "tenantfs/log").iterdir()
        if path.is_file() and b"number 700" in path.read_bytes() and not path.name.startswith("i")
    ]
    offset = segment.read_bytes().index(b"number 700")
    with segment.open("r+b") as file:
        file.seek(offset)
        file.write(b"damage")
        file.flush()
        os.fsync(file.fileno())
    repair(logged, "damaged_log")
    kept = files_in(logged.path)
    assert kept.pop("file700", "") == ""
    assert kept == dict(list(FILES.items())[:700])


def test_a_repair_gives_up_a_log_that_is_gone(logged):
    shutil.rmtree(logged.work / "tenantfs")
    repair(logged, "lost_log")


def test_files_that_an_interrupted_repair_rescued_wait_for_the_next(store, mount, new_tenant):
    clone = mount(store.layer(), tenant=new_tenant(), checked=None)
    clone.unmount()
    clone.settle()
    clone.work.file("tenantfs/i2a", "on its way")
    clone.mount().unmount()
    report = clone.check("--repair")
    assert [problem["kind"] for problem in report["problems"]] == ["lost_log"]
    assert (clone.mount() / "lost+found/i2a").read_text() == "on its way"
    assert clone.leftovers() == []


def test_a_repair_gives_up_the_log_of_a_local_copy(logged, local_store, mount):
    copy = mount.prepare(*logged.lowers, upper=local_store.layer(), checked=None)
    for old, new in (logged.upper, copy.upper), (logged.work, copy.work):
        run("cp", "-aT", old.path, new.path)
    copy.work.file("tenantfs/log/i2a", "on its way")
    repair(copy, "lost_log")
    assert (copy / "lost+found/i2a").read_text() == "on its way"
