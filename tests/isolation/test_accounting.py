# SPDX-License-Identifier: Apache-2.0
"""What BPF counts, against workloads whose requests are known."""

import errno
import json
import mmap
import os
import socket
from collections import Counter

import pytest

from harness import images, kernel
from harness.programs import IN_GUEST, bpftool, run, wait_until

from .rows import requests_of, row_of, rows_of

MIB = 1 << 20
GONE = -1

pytestmark = pytest.mark.once


def make_directories(clone, prefix, count):
    for number in range(count):
        os.mkdir(clone / f"{prefix}{number}")


def dump(tenant, name):
    entries = json.loads(
        run(bpftool(), "-j", "map", "dump", "pinned", tenant.pin_dir / name).stdout
    )
    gone = {"error": os.strerror(errno.ENOENT)}  # deleted between bpftool's two calls
    return [entry["formatted"] for entry in entries if entry.get("value") != gone]


def test_each_container_is_charged_its_own_operations_on_each_mount(
    store, mount, tenant, new_cgroup
):
    image, web, db = store.layer(), new_cgroup(), new_cgroup()
    first, second = mount(image), mount(image)
    with web.entered():
        make_directories(first, "web", 7)
        make_directories(second, "web", 2)
    with db.entered():
        make_directories(first, "db", 5)
        os.rmdir(first / "web0")

    charged = {
        (row["cgroup"], row["mountpoint"]): (requests_of(row)["mkdir"], requests_of(row)["rmdir"])
        for row in rows_of(tenant, web) + rows_of(tenant, db)
    }
    assert charged == {
        (web.name, str(first.path)): (7, 0),
        (web.name, str(second.path)): (2, 0),
        (db.name, str(first.path)): (5, 1),
    }


def test_the_rows_add_up_to_what_the_daemon_and_the_fast_path_counted(store, mount, new_tenant):
    tenant, image = new_tenant(), images.add_every_kind(store.layer())
    for _ in range(2):
        clone = mount(image, tenant=tenant)
        clone.snapshot()
        (clone / "new").write_text("new")
    tenant.sync()

    stats = tenant.stats()
    for kind in ("upcalls", "bpf_answers"):
        charged = Counter()
        for row in stats["containers"]:
            charged.update({op: counts[kind] for op, counts in row["ops"].items()})
        unmetered = ("init", "forget", "batch_forget")
        counted = Counter({op: n[kind] for op, n in stats["ops"].items() if op not in unmetered})
        assert +charged == +counted
    assert bool(stats["bpf_answers"]) == kernel.has_hook()


def test_bytes_and_latencies_are_those_of_the_requests(store, mount, new_tenant, new_cgroup):
    tenant, container, data = new_tenant(), new_cgroup(), images.noise(3 * MIB + 5)
    image = store.layer({"file": data} | {f"small{n}": "x" for n in range(200)})
    clone = mount(image, tenant=tenant, options="share=none")
    with container.entered():
        assert (clone / "file").read_bytes() == data
        (clone / "new").write_bytes(data[:70_000])
        assert all((clone / f"small{n}").read_text() == "x" for n in range(200))
    tenant.sync()

    row = row_of(tenant, container)
    assert row["upcall_read_bytes"] + row["bpf_read_bytes"] == len(data) + 200
    assert row["write_bytes"] == 70_000
    buckets, total = row["upcall_latency"]["buckets"], row["upcall_latency"]["sum_ns"]
    assert sum(buckets) == row["upcalls"]
    most = sum(count * 1000 << index for index, count in enumerate(buckets))
    assert most / 2 - 500 * buckets[0] < total <= most
    if kernel.has_hook():
        assert 0 < sum(row["bpf_latency"]["buckets"]) <= row["bpf_answers"] / 64 + len(row["ops"])


@pytest.mark.stores("ceph")
def test_a_cold_read_is_charged_to_its_tenant_and_not_to_an_idle_one(store, mount, new_tenant):
    size = 8 * MIB
    busy, idle, image = new_tenant(), new_tenant(), store.layer({"file": images.noise(size)})
    clone = mount(image, tenant=busy, checked=None)
    mount(image, tenant=idle, checked=None)
    assert busy.status()["features"]["traffic_accounting"]["enabled"]

    rows = rows_of(idle)
    with idle.counting() as bystander, busy.counting() as counts:
        assert len((clone / "file").read_bytes()) == size
    assert size <= counts["net_rx_bytes"] <= 1.1 * size
    assert counts["ceph_bytes"] == size
    assert rows_of(idle) == rows
    # Its session's heartbeats go on.
    assert {key for key, n in bystander.totals.items() if n} <= {"net_rx_bytes", "net_tx_bytes"}
    assert bystander["net_rx_bytes"] + bystander["net_tx_bytes"] < size / 200


@pytest.mark.stores("ceph")
def test_others_in_a_given_cgroup_add_nothing_to_its_traffic(store, mount, new_tenant, new_cgroup):
    cgroup = new_cgroup()
    tenant = new_tenant(cgroup=cgroup.name)
    clone = mount(store.layer({"file": images.noise(MIB)}), tenant=tenant, checked=None)
    with tenant.counting() as counts, cgroup.entered():
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as own:
            own.bind(("127.0.0.1", 0))
            for _ in range(64):
                own.sendto(bytes(32768), own.getsockname())
                assert len(own.recv(65536)) == 32768
        (clone / "file").read_bytes()
    assert tenant.status()["features"]["traffic_accounting"]["enabled"]
    assert MIB <= counts["net_rx_bytes"] < 1.5 * MIB
    assert counts["net_tx_bytes"] < MIB / 2


@pytest.mark.modes("off")
def test_calls_that_passthrough_hides_are_counted(store, mount, new_tenant, new_cgroup):
    containers = new_cgroup()
    inside, outside = new_cgroup(parent=containers.name), new_cgroup()
    tenant, other = new_tenant(containers_cgroup=containers.name), new_tenant()
    image = store.layer({"program": b"\x7fELF" + images.noise(MIB), "plain": images.noise(MIB)})
    clone, foreign = (mount(image, tenant=each, options="share=mapped") for each in (tenant, other))
    feature = tenant.status()["features"]["passthrough_accounting"]
    if not feature["enabled"]:
        assert not IN_GUEST and "lsm_cgroup" in feature["reason"]
        pytest.skip(f"{feature['reason']}; `make test-guest` runs this")

    def use(path):
        with open(path, "rb", buffering=0) as file:
            for _ in range(5):
                file.read(100)
            for _ in range(2):
                mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ).close()

    with inside.entered():
        for path in (clone / "program", clone / "plain", foreign / "program", image / "program"):
            use(path)
    with outside.entered():
        use(clone / "program")
    row = row_of(tenant, inside)
    assert (row["passthrough_reads"], row["passthrough_maps"]) == (5, 2)
    assert tenant.stats()["passthrough_reads"] == 5


def test_the_containers_cgroup_may_be_made_later(store, mount, new_tenant, new_cgroup):
    containers = new_cgroup()
    containers.remove()
    tenant = new_tenant(containers_cgroup=containers.name)
    mount(store.layer(), tenant=tenant)

    def reason():
        return tenant.status()["features"]["passthrough_accounting"].get("reason", "")

    assert containers.name in reason()
    containers.path.mkdir()
    wait_until(lambda: containers.name not in reason(), "the daemon to find the cgroup")
    assert not (IN_GUEST and reason())


def test_bpftool_reads_the_counters_of_each_cpu(store, mount, new_tenant, new_cgroup):
    tenant, container = new_tenant(), new_cgroup()
    clone, mkdir = mount(store.layer(), tenant=tenant), 9
    allowed = os.sched_getaffinity(0)
    expected = {cpu: 3 + index for index, cpu in enumerate(sorted(allowed)[:2])}
    with container.entered():
        for cpu, count in expected.items():
            os.sched_setaffinity(0, {cpu})
            make_directories(clone, f"on{cpu}-", count)
        os.sched_setaffinity(0, allowed)

    (row,) = [
        r for r in dump(tenant, "usage") if r["key"]["cgroup"] == container.path.stat().st_ino
    ]
    assert row["key"]["mount"] == tenant.status()["mounts"][0]["id"]
    counts = {each["cpu"]: each["value"]["upcalls"][mkdir] for each in row["values"]}
    assert {cpu: count for cpu, count in counts.items() if count} == expected
    assert dump(tenant, "usage_layout")[0]["value"] == {"version": 1}


def test_a_container_that_is_gone_loses_its_row_and_the_totals_stay(
    store, mount, new_tenant, new_cgroup
):
    tenant, container = new_tenant(), new_cgroup()
    clone, cgroup_id = mount(store.layer(), tenant=tenant), container.path.stat().st_ino
    with container.entered():
        make_directories(clone, "d", 4)

    def has_row():
        return any(row["key"]["cgroup"] == cgroup_id for row in dump(tenant, "usage"))

    assert has_row()
    container.remove()
    wait_until(lambda: not has_row(), "the daemon to drop the row unasked")
    (gone,) = [row for row in rows_of(tenant, clone=clone) if row["cgroup_id"] == GONE]
    assert requests_of(gone)["mkdir"] == 4


@pytest.mark.stores("ceph")
def test_the_counts_outlive_the_daemon(store, mount, new_tenant, new_cgroup):
    tenant, container = new_tenant(), new_cgroup()
    clone = mount(store.layer({"file": images.noise(MIB)}), tenant=tenant, checked=None)
    with container.entered():
        make_directories(clone, "old", 4)
        (clone / "file").read_bytes()
    before = tenant.stats()

    tenant.kill()
    assert sum(cpu["value"]["rx_bytes"] for cpu in dump(tenant, "traffic")[0]["values"]) > MIB
    assert (
        mount.prepare(*clone.lowers, upper=False, tenant=tenant, options="cgroup=/absent")
        .try_mount()
        .returncode
    )
    clone.remount()
    with container.entered():
        make_directories(clone, "new", 2)

    after = tenant.stats()
    assert requests_of(after)["mkdir"] == 6
    assert all(after[key] >= before[key] for key in ("upcalls", "bpf_answers", "net_rx_bytes"))
    by_mount = {row["mountpoint"]: requests_of(row)["mkdir"] for row in rows_of(tenant, container)}
    assert by_mount == {None: 4, str(clone.path): 2}


def test_a_frozen_tenant_is_not_charged_for_the_next_user_of_its_device(store, mount, new_tenant):
    old, new, image = new_tenant(), new_tenant(), store.layer()
    mount(image, tenant=new)
    clone = mount(image, tenant=old, upper=False, checked=None)
    device = os.stat(clone.path).st_dev
    with old.cgroup.frozen():
        clone.unmount()
        successors = []
        while len(successors) < 8 and device not in successors:
            successor = mount(image, tenant=new)
            os.mkdir(successor / "made")
            successors.append(os.stat(successor.path).st_dev)
    if device not in successors:
        pytest.skip("another mount on this machine took the device's number")
    assert not any(requests_of(row)["mkdir"] for row in rows_of(old))


def test_accounting_can_be_switched_while_mounted(store, mount, new_tenant, new_cgroup, mode):
    tenant, container = new_tenant(accounting="off"), new_cgroup()
    image = store.layer({"file": "bytes"})
    mount(image, tenant=tenant).snapshot()
    clone = mount(image, tenant=tenant)
    assert not tenant.status()["features"]["request_accounting"]["enabled"]

    def work(prefix, count):
        with container.entered():
            make_directories(clone, prefix, count)
            for _ in range(count):
                with open(clone / "file", "rb", buffering=0) as file:
                    file.read(5)

    work("a", 1)
    tenant.set(accounting="on")
    work("b", 2)
    tenant.set(accounting="off")
    work("c", 4)
    charged = requests_of(row_of(tenant, container))
    # The fast path is asked for each read but no open, and the daemon the other way round.
    assert (charged["mkdir"], charged["open" if mode == "off" else "read"]) == (2, 2)
    assert requests_of(tenant.stats())["mkdir"] == 7
