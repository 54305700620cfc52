# SPDX-License-Identifier: Apache-2.0
"""What tenantctl reports."""

import json
import os
import re

import pytest

from harness import images, kernel

TOTALS = ["upcalls", "bpf_answers", "backend_read_bytes", "backend_write_bytes"]
TOTALS += ["net_rx_bytes", "net_tx_bytes", "map_evictions", "map_overflows"]
SIZE = 1 << 20


@pytest.mark.once
def test_status_describes_the_mounts_and_the_features(store, mount, tenant):
    image = store.layer()
    writable, read_only = mount(image), mount(image, upper=False, options="bpf=off")

    status = tenant.status()
    assert status["tenant"] == tenant.name
    assert status["pid"] in tenant.processes()
    mounts = {entry["mountpoint"]: entry for entry in status["mounts"]}
    first, second = mounts[str(writable.path)], mounts[str(read_only.path)]
    assert image.spec in first["options"]
    assert (first["read_only"], first["fast_path"]) == (False, tenant.bpf == "on")
    assert (second["read_only"], second["fast_path"]) == (True, False)

    assert status["features"].keys() >= {"bpf", "passthrough"}
    assert status["features"]["bpf"]["enabled"] == kernel.has_hook()
    assert all(feature["enabled"] or feature["reason"] for feature in status["features"].values())


@pytest.mark.once
def test_stats_has_the_totals_and_they_add_up(store, mount, tenant):
    mount(images.add_every_kind(store.layer())).snapshot()
    stats = tenant.stats()
    assert all(stats[total] >= 0 for total in TOTALS)
    ops = stats["ops"]
    assert ops.keys() >= {"lookup", "getattr", "open", "read", "write", "forget", "statx"}
    awaited = ops.keys() - {"forget", "batch_forget", "interrupt"}
    assert stats["upcalls"] == sum(ops[op]["upcalls"] for op in awaited) > 0
    assert stats["bpf_answers"] == sum(counts["bpf_answers"] for counts in ops.values())


@pytest.mark.once
@pytest.mark.parametrize("verb", ["status", "stats"])
def test_reports_cover_all_tenants_and_come_as_text_too(store, mount, tenant, new_tenant, verb):
    image, other = store.layer(), new_tenant()
    clone = mount(image)
    mount(image, tenant=other)

    reports = json.loads(tenant.run("tenantctl", verb, "--json").stdout)
    assert {tenant.name, other.name} <= {report["tenant"] for report in reports}
    text = tenant.run("tenantctl", verb, tenant.name).stdout
    assert (str(clone.path) if verb == "status" else "upcalls") in text


@pytest.mark.once
@pytest.mark.parametrize("verb", ["status", "stats", "sync", "stop"])
def test_a_tenant_without_a_daemon_is_an_error(new_tenant, verb):
    tenant = new_tenant()
    result = tenant.run("tenantctl", verb, tenant.name, check=False)
    assert result.returncode > 0
    assert re.fullmatch(rf"tenantctl: .*{tenant.name}.*\n", result.stderr)
    assert tenant.processes() == []


@pytest.mark.once
@pytest.mark.parametrize("arguments", ["", "frobnicate", "stop", "status --jsno", "status a/b"])
def test_bad_arguments_are_an_error(tenant, arguments):
    result = tenant.run("tenantctl", *arguments.split(), check=False)
    assert result.returncode > 0
    assert result.stderr
    assert not result.stdout


@pytest.mark.guest_once
def test_each_request_counts_once(store, mount, tenant):
    clone = mount(store.layer())
    with tenant.counting() as counts:
        for number in range(7):
            os.mkdir(clone / str(number))
        for number in range(3):
            os.rmdir(clone / str(number))
    assert (counts.upcalls["mkdir"], counts.upcalls["rmdir"]) == (7, 3)

    with tenant.counting() as idle:
        pass
    assert idle["upcalls"] == idle["bpf_answers"] == 0


@pytest.mark.modes("off", "on")
def test_byte_counters_follow_the_traffic(store, mount, tenant):
    clone = mount(store.layer({"file": images.noise(SIZE)}), options="share=none")
    with tenant.counting() as reading:
        (clone / "file").read_bytes()
    with tenant.counting() as writing:
        (clone / "new").write_bytes(images.noise(SIZE))
        tenant.sync()

    assert reading["backend_write_bytes"] == writing["backend_read_bytes"] == 0
    if store.kind == "ceph":
        # Once to the log, and once to the file.
        assert 2 * SIZE < writing["backend_write_bytes"] < 2.1 * SIZE
        assert reading["backend_read_bytes"] == SIZE
        assert SIZE <= reading["net_rx_bytes"] < 2 * SIZE
        assert 2 * SIZE <= writing["net_tx_bytes"] < 3 * SIZE
    else:
        assert writing["backend_write_bytes"] == SIZE
        # BPF reads a local layer without the daemon.
        assert reading["backend_read_bytes"] + reading["bpf_read_bytes"] >= SIZE
        assert reading["backend_read_bytes"] <= SIZE
        assert reading["net_rx_bytes"] < SIZE > writing["net_tx_bytes"]


@pytest.mark.stores("ceph")
@pytest.mark.guest_once
def test_a_second_clone_fetches_nothing_from_ceph(store, mount, tenant):
    image = store.layer({"small": "small", "large": images.noise(SIZE)})
    expected = mount(image, upper=False).snapshot()
    with tenant.counting() as counts:
        assert mount(image, upper=False).snapshot() == expected
    assert counts["backend_read_bytes"] == 0
