# SPDX-License-Identifier: Apache-2.0

import pytest

from containerd.host import Fleet
from containerd.registry import Registry


@pytest.fixture
def registry(scratch):
    made = Registry(scratch)
    yield made
    made.close()


@pytest.fixture
def fleet(new_tenant, new_cgroup, store, registry):
    made = Fleet(new_tenant, new_cgroup, store.layer(name="containerd"), registry)
    with made.closing:
        yield made
