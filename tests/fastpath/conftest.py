# SPDX-License-Identifier: Apache-2.0
"""Fixtures of the fast path's tests.

These tests reach files by name. A listing would fill the kernel's own caches, so that BPF would not
be asked for the lookups.
"""

import contextlib

import pytest


@pytest.fixture
def fresh(mount):
    """Makes a clone that has seen nothing, after a sibling that stays mounted has read it all."""

    def make(*lowers, **keywords):
        mount(*lowers, tenant=keywords.get("tenant")).snapshot()
        return mount(*lowers, **keywords)

    return make


@pytest.fixture
def by_bpf(tenant, mode):
    """`with by_bpf("lookup"):` asserts that BPF answers these operations during the block.

    Unless `alone` is false, no request may reach the daemon. In other modes than "on" the block
    just runs.
    """

    @contextlib.contextmanager
    def expect(*operations, alone=True):
        if mode != "on":
            yield
            return
        with tenant.counting() as counts:
            yield
        assert all(counts.answers[operation] for operation in operations), counts
        assert not (alone and counts.upcalls), counts

    return expect
