# SPDX-License-Identifier: Apache-2.0
"""A fresh clone of a warm image reads 5,000 files without waiting for the daemon."""

import re

import pytest

from harness.programs import BUILD, run

NAMES = [f"d{a}/d{b}/f{c}" for a in range(10) for b in range(10) for c in range(50)]


def waits_of_first_touch(clone):
    result = run(BUILD / "tests/first_touch", clone.path, input="\n".join(NAMES), timeout=500)
    return int(re.fullmatch(rf"{len(NAMES)} files, (\d+) waits\n", result.stdout)[1])


@pytest.mark.hook
@pytest.mark.modes("on")
@pytest.mark.guest_once
@pytest.mark.timeout(600)
def test_a_fresh_clone_waits_at_most_20_times(store, mount, tenant):
    image = store.layer({name: name.encode().ljust(4096, b"\0") for name in NAMES})
    warm = mount(image, checked="d0/d0")
    assert waits_of_first_touch(warm) > 20, "the workload does not notice waiting"

    clone = mount(image, checked="d0/d0")
    with tenant.counting() as counts:
        waits = waits_of_first_touch(clone)
    assert waits <= 20, counts
    assert counts["upcalls"] <= 20, counts
    assert all(counts.answers[op] >= len(NAMES) for op in ("lookup", "read")), counts
    assert counts["bpf_answers"] < 2.1 * len(NAMES), "a file takes more than a lookup and a read"
