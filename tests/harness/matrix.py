# SPDX-License-Identifier: Apache-2.0
"""Which stores and modes a test runs in."""

from typing import NamedTuple

import pytest

from harness import kernel
from harness.programs import IN_GUEST


class Configuration(NamedTuple):
    store: str
    mode: str

    def __str__(self) -> str:
        return f"{self.store}-{self.mode}"


# In order of preference, for tests that run once.
ALL = [Configuration(store, mode) for mode in ("on", "tiny", "off") for store in ("local", "ceph")]
# The guest is slow, so by default it leaves bpf=off to the host and overflows maps on one store.
GUEST = ALL[:3]


def configurations(test: pytest.Item, full: bool) -> list[Configuration]:
    """The configurations that the test's markers allow. `full` lifts the guest's economies."""
    chosen = ALL
    if marker := test.get_closest_marker("stores"):
        chosen = [each for each in chosen if each.store in marker.args]
    if test.get_closest_marker("own_cluster"):
        chosen = [each for each in chosen if each.store == "ceph"]
    if marker := test.get_closest_marker("modes"):
        chosen = [each for each in chosen if each.mode in marker.args]
    if test.get_closest_marker("hook"):
        chosen = [each for each in chosen if each.mode != "off"]
    assert chosen, f"the markers of {test.name} allow no configuration"

    # On a stock kernel, a test that needs the hook stays in once, to be skipped with its reason.
    if not IN_GUEST and not kernel.has_hook():
        chosen = [each for each in chosen if each.mode == "off"] or chosen[:1]
    if test.get_closest_marker("once"):
        return chosen[:1]
    if IN_GUEST and not full:
        chosen = [each for each in chosen if each in GUEST] or chosen
        return chosen[:1] if test.get_closest_marker("guest_once") else chosen
    return chosen
