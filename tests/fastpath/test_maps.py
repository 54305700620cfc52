# SPDX-License-Identifier: Apache-2.0
"""The maps: what happens when they are full, and how an operator reads them."""

import json
import os

import pytest

from harness import images
from harness.programs import bpftool, run, wait_until
from harness.tenant import TINY_MAPS
from harness.tree import assert_same_tree

pytestmark = pytest.mark.hook


def by_name(clone, names):
    return {name: (clone / name).read_bytes() for name in names}


@pytest.mark.modes("tiny")
def test_eviction_costs_round_trips_and_nothing_else(store, mount, tenant):
    names = [f"d{a}/f{b}" for a in range(TINY_MAPS["map_entries"]) for b in range(4)]
    files = {name: images.noise(3000, seed) for seed, name in enumerate(names)}
    image = store.layer(files)
    first, second = mount(image), mount(image)

    with tenant.counting() as counts:
        for clone in (first, second, first):
            clone.drop_caches()
            assert by_name(clone, names) == files
            assert not any((clone / f"{name}-absent").exists() for name in names)
    assert counts["map_evictions"] and counts["bpf_answers"], counts


@pytest.mark.modes("tiny")
def test_a_directory_larger_than_the_map_keeps_all_its_names(store, fresh):
    files = {f"f{n}": str(n).encode() for n in range(3 * TINY_MAPS["map_entries"])}
    clone = fresh(store.layer(files))
    assert by_name(clone, files) == files


@pytest.mark.modes("tiny")
def test_a_node_outlives_its_eviction(store, fresh):
    image = store.layer({f"d{n}/file": str(n) for n in range(3 * TINY_MAPS["map_entries"])})
    clone = fresh(image)
    with open(clone / "d0/file") as held:
        assert_same_tree(clone.path, image.path, ignore=["mtime"])
        assert held.read() == "0"
        os.fchmod(held.fileno(), 0o600)
    assert (clone / "d0/file").stat().st_mode & 0o777 == 0o600


@pytest.mark.once
def test_deleted_files_stay_deleted_when_withdrawals_overflow(store, mount, new_tenant):
    """The image's entries all fit, so BPF would find any name that was not withdrawn."""
    tenant = new_tenant(map_withdrawals=TINY_MAPS["map_withdrawals"])
    files = {f"d{a}/f{b}": b"content" for a in range(6) for b in range(4)}
    image = store.layer(files)
    sibling, clone = mount(image, tenant=tenant), mount(image, tenant=tenant)
    sibling.snapshot()

    with tenant.counting() as counts:
        for deleted, name in enumerate(files, 1):
            (clone / name).unlink()
            clone.drop_caches()
            assert [each for each in files if (clone / each).exists()] == list(files)[deleted:]
    assert counts["map_overflows"], counts

    sibling.drop_caches()
    with tenant.counting() as counts:
        assert by_name(sibling, files) == files
    assert counts.answers["lookup"] and not counts.upcalls, counts

    # The map is full of the other clone's withdrawals.
    (sibling / "d0/f0").unlink()
    sibling.drop_caches()
    assert not (sibling / "d0/f0").exists()


@pytest.mark.once
def test_bpftool_shows_names_and_fields(store, mount, new_tenant):
    tenant = new_tenant(map_entries=64)
    image = store.layer({"a-telling-name": bytes(1234)})
    mount(image, tenant=tenant).snapshot()

    dumps = [
        json.loads(run(bpftool(), "-j", "map", "dump", "pinned", pin).stdout)
        for pin in tenant.pin_dir.iterdir()
    ]
    text = json.dumps(dumps)
    assert '"a-telling-name"' in text
    assert '"size": 1234' in text


@pytest.mark.once
def test_the_maps_are_shared_by_a_tenants_mounts_and_go_with_its_daemon(store, mount, new_tenant):
    def loaded():
        return {entry["id"] for entry in json.loads(run(bpftool(), "-j", "map", "show").stdout)}

    def held():
        """Other tests make maps meanwhile, so this asks the daemon's descriptors."""
        found = run("grep", "-rhs", "^map_id:", f"/proc/{tenant.pid}/fdinfo", check=False)
        return {int(line.split()[1]) for line in found.stdout.splitlines()}

    tenant, image = new_tenant(), store.layer({"file": ""})
    mount(image, tenant=tenant)
    pinned = {
        json.loads(run(bpftool(), "-j", "map", "show", "pinned", pin).stdout)["id"]
        for pin in tenant.pin_dir.iterdir()
    }
    with_one_mount = held()
    assert pinned and pinned <= with_one_mount

    mount(image, tenant=tenant)
    assert len(held() - with_one_mount) <= 1, "a mount needs only its struct_ops map"
    tenant.stop()
    wait_until(lambda: not pinned & loaded(), "the maps to be freed")
