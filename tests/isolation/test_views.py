# SPDX-License-Identifier: Apache-2.0
"""`tenantctl top` and `tenantctl metrics`."""

import itertools
import os
import re
import threading

import pytest

from harness import images
from harness.programs import cached_tool, run

from .rows import row_of

pytestmark = pytest.mark.once

COLUMNS = "OPS/S READ/S WRITE/S BPF P99 CEPH/S CACHE THROTTLED BACKLOG AGE MOUNT"
HOSTILE = '-"quote\\ \x1b[2J\u009b é{a=b},'


def samples_of(text):
    """(name, labels, value) for each sample."""
    for line in text.split("\n"):
        if line and not line.startswith("#"):
            name, labels, value = re.fullmatch(r"(\w+)\{(.*)\} (\S+)", line).groups()
            pairs = re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels)
            plain = {k: re.sub(r"\\(.)", lambda m: m[1].replace("n", "\n"), v) for k, v in pairs}
            yield name, plain, float(value)


@pytest.fixture
def hostile(store, mount, new_tenant, new_cgroup, scratch):
    """A tenant, a clone and a container, the last two with names that need escaping."""
    tenant, at = new_tenant(ceph_ops_per_second=5000), scratch / f"new\nline{HOSTILE}"
    at.mkdir()
    image = store.layer({"file": images.noise(1 << 20)})
    clone = mount(image, tenant=tenant, at=at, options="share=none")
    return tenant, clone, new_cgroup(HOSTILE)


def test_metrics_agree_with_stats_and_escape_names(hostile):
    tenant, clone, container = hostile
    with container.entered():
        for number in range(3):
            os.mkdir(clone / str(number))
    samples = list(samples_of(tenant.run("tenantctl", "metrics", tenant.name).stdout))
    row = row_of(tenant, container)

    def value(name, **wanted):
        (found,) = [v for n, labels, v in samples if n == name and wanted.items() <= labels.items()]
        return found

    own = {
        "cgroup": container.name.replace("\x1b", "?"),
        "mountpoint": str(clone.path).replace("\x1b", "?"),
    }
    assert value("tenantfs_upcalls_total", operation="mkdir") == 3
    assert value("tenantfs_container_upcalls_total", operation="mkdir", **own) == 3
    histogram = "tenantfs_container_upcall_duration_seconds"
    assert value(f"{histogram}_bucket", le="+Inf", **own) == row["upcalls"]
    assert value(f"{histogram}_count", **own) == row["upcalls"]
    assert value(f"{histogram}_sum", **own) == row["upcall_latency"]["sum_ns"] / 1e9
    assert value("tenantfs_ceph_operations_per_second_limit") == 5000
    assert value("tenantfs_cache_limit_bytes") == 4 << 30
    assert len({(name, *labels.items()) for name, labels, _ in samples}) == len(samples)


@pytest.mark.spares_guest
def test_promtool_accepts_the_metrics(hostile, store, mount, new_tenant, new_cgroup):
    tenant, clone, container = hostile
    mount(store.layer(), tenant=new_tenant())
    # Neither name is UTF-8, and the two are shown alike.
    for cgroup in (container, new_cgroup("\udcfe"), new_cgroup("\udcff")):
        with cgroup.entered():
            clone.snapshot()
    metrics = tenant.run("tenantctl", "metrics").stdout
    assert metrics.count("tenantfs_up{") >= 2
    promtool = cached_tool("promtool", "promtool/usr/bin")
    run(promtool, "check", "metrics", input=metrics)
    assert run(promtool, "check", "metrics", input=metrics + 'a{b="\n', check=False).returncode


def test_top_shows_who_is_busy(hostile, new_cgroup):
    tenant, clone, container = hostile
    idle, stopping = new_cgroup(), threading.Event()
    with idle.entered():
        os.listdir(clone.path)

    def work():
        for number in itertools.takewhile(lambda _: not stopping.is_set(), itertools.count()):
            (clone / f"f{number % 4}").write_bytes(bytes(4096))

    worker = threading.Thread(target=work)
    with container.entered():
        worker.start()
        try:
            text = tenant.run("tenantctl", "top", "-n", "2", "--interval=0.5", tenant.name).stdout
        finally:
            stopping.set()
            worker.join()

    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text)
    heading, total, busy, *others = text.split("\n\n")[1].splitlines()
    assert " ".join(heading[28:].split()) == COLUMNS
    assert total.split()[0] == tenant.name and total.split()[-3] == "0%"
    assert "quote" in busy[:28]
    operations, _, written, _, p99, *_ = busy[28:].split()
    assert float(operations) > 0 and written != "0" and re.fullmatch(r"[\d.]+[um]?s", p99)
    (quiet,) = [line for line in others if idle.name[-12:] in line]
    assert quiet[28:].split()[:5] == ["0", "0", "0", "-", "-"]


@pytest.mark.parametrize(
    "arguments",
    ["top -n 0", "top -d x", "top a b", "top absent", "metrics --json", "set a", "reload"],
)
def test_bad_arguments_are_an_error(tenant, arguments):
    result = tenant.run("tenantctl", *arguments.split(), check=False)
    assert result.returncode > 0 and result.stderr.count("\n") == 1 and not result.stdout
