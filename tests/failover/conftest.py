# SPDX-License-Identifier: Apache-2.0
"""Fixtures of the failover tests."""

import shutil

import pytest

from failover.crashes import Crashes
from harness.programs import BIN


@pytest.fixture
def tenant(new_tenant):
    """These tests kill daemons, so each has a tenant of its own, which `mount` then uses."""
    return new_tenant()


@pytest.fixture
def crashes(tenant, scratch):
    """A failover.crashes.Crashes for the test's tenant."""
    return Crashes(tenant, scratch)


@pytest.fixture
def install(scratch):
    """Makes a copy of the programs, for Tenant.bin."""
    return lambda name: shutil.copytree(BIN, scratch / name)
