# SPDX-License-Identifier: Apache-2.0
import pytest

from crash.shim import Shim


@pytest.fixture
def shim(scratch):
    return Shim(scratch)


@pytest.fixture
def tenant(store, new_tenant, shim):
    return new_tenant(env=shim.environment)
