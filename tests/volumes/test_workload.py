# SPDX-License-Identifier: Apache-2.0
"""Busy programs on a volume notice nothing of kills at random moments."""

import random

import pytest

from model.effort import heavy, patient, scaled
from rig import kills, mixed

pytestmark = [patient, heavy, pytest.mark.stores("ceph")]


@pytest.mark.parametrize(
    "consistency",
    scaled(guest=[], host=["strict"], long=["strict", "close-to-open", "exclusive"]),
)
def test_a_mixed_workload_sees_no_error_and_loses_nothing(volume, new_tenant, consistency):
    tenant, count = new_tenant(), scaled(guest=0, host=4, long=30)
    v = volume(consistency, tenant=tenant, mounted=False)
    mixed.write_image(v.other.path)
    with mixed.Workload(v.mount().path) as workload:
        list(kills.at_random(workload, tenant.status, count, random.Random(1)))
    tenant.expect_successor(deaths=count)
    assert workload.errors == []
    v.unmount()
    tenant.sync()
    assert not +workload.lost(v.other.path)
