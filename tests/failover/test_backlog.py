# SPDX-License-Identifier: Apache-2.0
"""Whichever step of a staged store's work in Ceph the daemon dies at, every change stays."""

import itertools

import pytest

from crash.backlogs import CHANGES, Backlog, try_sync
from crash.shim import Steps
from model.effort import heavy, patient, scaled

pytestmark = [patient, heavy, pytest.mark.once, pytest.mark.stores("ceph")]

SEVERAL = [name for name in CHANGES if name != "one file"]


@pytest.fixture
def backlog(name, store, mount, tenant, crashes, scratch):
    crashes.among = Steps.OF_A_BACKLOG
    return Backlog([name], store, mount, tenant, scratch)


@pytest.mark.parametrize("name", scaled(guest=[], host=["names", "contents"], long=SEVERAL))
def test_a_death_at_any_step_of_shipping_or_applying_loses_nothing(backlog, tenant, crashes):
    for step in itertools.count(1):
        backlog.prepare()
        with crashes.at(step):
            backlog.make()
            try_sync(tenant)
        backlog.check_to_the_end(crashes.where)
        if not crashes.hit:
            break
    assert step > 10
    assert tenant.status()["losses"] == 0


@pytest.mark.parametrize("name", ["one file"])
def test_nor_does_one_at_any_step_of_an_unmount(backlog, tenant, crashes):
    for step in itertools.count(1):
        backlog.prepare()
        backlog.make()
        with crashes.at(step):
            backlog.clone.unmount()
            try_sync(tenant)
        tenant.sync()
        assert backlog.clone.leftovers() == [], crashes.where
        backlog.check_to_the_end(crashes.where)
        if not crashes.hit:
            break
    assert step > 10
    assert tenant.status()["losses"] == 0
