# SPDX-License-Identifier: Apache-2.0
"""The short form of bench/failover.py: busy programs notice nothing of kills or restarts."""

import os
import random

import pytest

from model.effort import patient, scaled
from rig import kills, mixed

pytestmark = [patient, pytest.mark.stores("ceph")]


@pytest.fixture
def clone(store, mount, scratch):
    mixed.write_image(scratch / "image")
    files = (path for path in (scratch / "image").rglob("*") if path.is_file())
    image = {str(path.relative_to(scratch / "image")): path.read_bytes() for path in files}
    return mount(store.layer(image), checked=None)


def assert_nothing_lost(clone, workload):
    assert workload.errors == []
    for forget in clone.drop_caches, clone.remount:
        forget()
        assert not +workload.lost(clone.path)
    clone.unmount()
    assert clone.check()["problems"] == []


def test_a_mixed_workload_sees_no_error_and_loses_nothing_under_kills(clone, tenant):
    count = scaled(guest=3, host=10, long=100)
    with mixed.Workload(clone.path) as workload:
        outages = list(kills.at_random(workload, tenant.status, count, random.Random(1)))
    tenant.expect_successor(deaths=count)
    assert any(outage.kills > 1 for outage in outages), "no kill fell into a recovery"
    assert_nothing_lost(clone, workload)


@pytest.mark.spares_guest
def test_nor_under_restarts(clone, tenant):
    with mixed.Workload(clone.path) as workload:
        for _ in range(scaled(guest=1, host=3, long=30)):
            workload.await_progress()
            tenant.restart()
        workload.await_progress()
    assert_nothing_lost(clone, workload)


@pytest.mark.spares_guest
def test_the_workload_notices_a_change_to_any_programs_files(clone):
    with mixed.Workload(clone.path) as workload:
        workload.await_progress()
        (clone / "image reads/file").write_text("changed")
        workload.await_progress()
    assert [error.split(",")[0] for error in workload.errors] == ["image reads"]
    for path in list(clone.path.rglob("*")):
        if path.is_file():
            os.truncate(path, path.stat().st_size // 2)
    assert (+workload.lost(clone.path)).keys() == mixed.PROGRAMS.keys()
