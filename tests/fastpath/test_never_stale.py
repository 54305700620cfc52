# SPDX-License-Identifier: Apache-2.0
"""After any change, its clone sees the new state and the siblings see the old one.

A plain directory is the oracle. Each kind of change has a directory of its own in one image, since
mounting costs far more than changing.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

import changes
import pytest
from changes import CHANGES, view

from harness import kernel


@pytest.fixture(scope="module")
def oracle(local_store):
    """The old and the new view, by change."""
    return {change: changes.views_around(change, local_store.layer()) for change in CHANGES}


@pytest.fixture
def image(store):
    image = store.layer()
    for change in CHANGES:
        changes.populate(image, change)
    return image


def stale(clone, oracle, new, only=CHANGES):
    """The probes that do not see the new state, or the old one."""
    return [
        f"{change}: {which[0].__name__}({which[1]}) is {seen}, not {oracle[change][new][which]}"
        for change in only
        for which, seen in view(clone / change).items()
        if seen != oracle[change][new][which]
    ]


def test_a_change_shows_in_its_own_clone_only(image, oracle, mount, by_bpf):
    sibling, clone = mount(image, checked="write"), mount(image)
    assert not stale(sibling, oracle, new=False)
    with by_bpf("lookup", "read", "readlink", "getxattr"):
        assert not stale(clone, oracle, new=False)

    for name, change in CHANGES.items():
        change(clone / name)
        assert not stale(clone, oracle, new=True, only=[name])

    clone.drop_caches()
    with by_bpf("lookup", "read", alone=False):
        assert not stale(clone, oracle, new=True)
    sibling.drop_caches()
    with by_bpf("lookup", "read"):
        assert not stale(sibling, oracle, new=False)

    # The maps still hold the image, and the new mount learns of the changes from its upper alone.
    clone.remount()
    with by_bpf("lookup", "read", alone=False):
        assert not stale(clone, oracle, new=True)


def race(pool, clone, sibling, name, old, new):
    """Make one change while readers of both clones probe what it affects."""
    affected = [which for which in new if new[which] != old[which]]
    reading, changed = threading.Barrier(3), threading.Event()

    def read(top, expected, settled_at_once):
        reading.wait(60)
        settled_rounds = 0
        while settled_rounds < 2:
            settled_rounds += changed.is_set()
            kernel.drop_caches(top.parent)
            for which in affected:
                settled = settled_at_once or changed.is_set()
                seen = changes.probe(top, which)
                assert not settled or seen == expected[which], f"{name}: {which} in {top}"

    readers = [
        pool.submit(read, clone / name, new, settled_at_once=False),
        pool.submit(read, sibling / name, old, settled_at_once=True),
    ]
    try:
        reading.wait(60)
        CHANGES[name](clone / name)
    finally:
        changed.set()
    for reader in readers:
        reader.result()


@pytest.mark.parametrize("start", ["warm", "cold"])
def test_racing_readers_never_see_the_old_state_again(image, oracle, mount, by_bpf, start):
    """From a cold start, the readers also make the daemon publish while the change is made."""
    sibling, clone = mount(image, checked="write"), mount(image, checked="write")
    if start == "warm":
        assert not stale(sibling, oracle, new=False)

    with by_bpf("lookup", "read", alone=False), ThreadPoolExecutor(2) as pool:
        for name in CHANGES:
            race(pool, clone, sibling, name, *oracle[name])
    clone.drop_caches()
    assert not stale(clone, oracle, new=True)


def test_publishing_after_a_change_does_not_bring_the_old_state_back(image, oracle, mount, by_bpf):
    clone, sibling = mount(image, checked="write"), mount(image, checked="write")
    for name, change in CHANGES.items():
        change(clone / name)
    assert not stale(sibling, oracle, new=False)

    clone.drop_caches()
    with by_bpf("lookup", "read", alone=False):
        assert not stale(clone, oracle, new=True)


def test_a_descriptor_that_the_daemon_never_saw_follows_a_copy_up(store, fresh, by_bpf):
    clone = fresh(store.layer({"small": "old", "large": changes.LARGE}))
    for name in ("small", "large"):
        with by_bpf("read"):
            reader = open(clone / name, "rb", buffering=0)  # noqa: SIM115
            old = reader.read()
        with reader:
            changes.write(clone / name, 1)
            reader.seek(0)
            assert reader.read() == old[:1] + b"new" + old[4:]
