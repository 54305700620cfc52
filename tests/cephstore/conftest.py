# SPDX-License-Identifier: Apache-2.0
import pytest

from volumes.conftest import volume

__all__ = ["volume"]


@pytest.fixture
def tenant(store, new_tenant):
    return new_tenant()
