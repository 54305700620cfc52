# SPDX-License-Identifier: Apache-2.0
"""tools/with-ceph: a real cluster that only the command can reach, and that goes with it."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from harness.programs import CHECKOUT, run, wait_until

pytestmark = pytest.mark.host_only("it starts clusters of its own")

WITH_CEPH = CHECKOUT / "tools/with-ceph"
MONITOR = "10.213.0.1", 3300

USE_CLUSTER = """
import cephfs, json, os, socket, subprocess, sys
with cephfs.LibCephFS(conffile=os.environ["CEPH_CONF"]) as fs:
    fd = fs.open("/file", "w", 0o644)
    fs.write(fd, b"stored", 0)
    fs.fsync(fd, False)
    size = fs.stat("/file").st_size
subprocess.Popen(["sleep", "600"], start_new_session=True)
print(json.dumps({
    "size": size,
    "conf": os.environ["CEPH_CONF"],
    "namespace": os.readlink("/proc/self/ns/net"),
    "interfaces": [name for _, name in socket.if_nameindex()],
    "input": sys.stdin.read(),
    "arguments": sys.argv[1:],
}))
print("complaint", file=sys.stderr)
sys.exit(42)
"""


def assert_nothing_is_left(conf, namespace):
    assert not Path(conf).parent.exists()
    for link in Path("/proc").glob("[0-9]*/ns/net"):
        with contextlib.suppress(OSError):
            assert os.readlink(link) != namespace, f"{link.parents[1]} still runs"


def test_the_command_gets_a_private_cluster_that_is_then_removed():
    arguments = ["two words", "", "$HOME"]
    command = WITH_CEPH, "/usr/bin/python3", "-c", USE_CLUSTER, *arguments
    result = run(*command, input="typed", check=False)
    assert (result.returncode, result.stderr) == (42, "complaint\n")

    seen = json.loads(result.stdout)
    assert (seen["size"], seen["input"], seen["arguments"]) == (6, "typed", arguments)
    assert seen["conf"] != os.environ.get("CEPH_CONF")
    assert seen["namespace"] != os.readlink("/proc/self/ns/net")
    assert "lo" in seen["interfaces"]
    assert not any(name.startswith(("eth", "en", "wl")) for name in seen["interfaces"])
    assert_nothing_is_left(seen["conf"], seen["namespace"])


def test_a_signal_removes_the_cluster_too():
    script = 'echo "$CEPH_CONF" "$(readlink /proc/self/ns/net)"; exec sleep 600'
    with subprocess.Popen([WITH_CEPH, "sh", "-c", script], stdout=subprocess.PIPE) as process:
        conf, namespace = process.stdout.readline().decode().split()
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert_nothing_is_left(conf, namespace)


def test_faults_are_refused_outside_the_clusters_namespace(tmp_path):
    with subprocess.Popen(["sleep", "600"]) as bystander:
        (tmp_path / "mds.a.pid").write_text(str(bystander.pid))
        (tmp_path / "with-ceph.pid").write_text(str(bystander.pid))
        environment = os.environ | {"CEPH_CONF": str(tmp_path / "ceph.conf")}
        command = "unshare", "--net", CHECKOUT / "tools/ceph-fault", "stop", "mds"
        result = run(*command, env=environment, check=False)
        survived = bystander.poll() is None
        bystander.kill()
    assert survived and "only inside" in result.stderr


def test_a_restarted_daemon_goes_with_the_cluster():
    fault = CHECKOUT / "tools/ceph-fault"
    script = f"{fault} stop mds && {fault} start mds && "
    script += 'kill -0 "$(cat "${CEPH_CONF%/*}/mds.a.pid")" && '
    script += 'echo "$CEPH_CONF" "$(readlink /proc/self/ns/net)" && exit 7'
    result = run(WITH_CEPH, "sh", "-c", script, check=False)
    assert (result.returncode, result.stderr) == (7, "")
    assert_nothing_is_left(*result.stdout.split())


def changed_settings(cluster, daemon):
    return set(cluster.ceph("tell", daemon, "config", "diff")["diff"])


def timers_among(settings):
    return {name for name in settings if re.search("interval|wait|grace|timeout|tick|delay", name)}


@pytest.mark.own_cluster(mds_cache_trim_interval=2)
def test_the_cluster_has_only_the_timers_and_the_version_asked_for(own_cluster):
    for daemon in "mon.a", "osd.0", "mds.a":
        assert timers_among(changed_settings(own_cluster, daemon)) == {"mds_cache_trim_interval"}
    wrong = run(CHECKOUT / "tools/dev/lib/ceph-setup.py", "check", 1, check=False)
    assert wrong.returncode == 1 and "wanted Ceph 1, but this is libcephfs" in wrong.stderr


def active_ranks(cluster):
    daemons = cluster.ceph("fs", "get", "cephfs")["mdsmap"]["info"].values()
    return {each["rank"]: each for each in daemons if each["state"] == "up:active"}


@pytest.mark.own_cluster(mds=2, paxos_propose_interval=0.01)
def test_each_of_two_ranks_restarts_without_the_other(own_cluster):
    for rank, name in enumerate("ab"):
        before = active_ranks(own_cluster)
        assert before[rank]["name"] == name
        with own_cluster.without(f"mds.{name}"):
            pass
        old = before[rank]
        wait_until(
            lambda old=old: active_ranks(own_cluster).get(old["rank"], old)["gid"] != old["gid"],
            f"rank {rank} to return",
        )
        assert active_ranks(own_cluster)[1 - rank]["gid"] == before[1 - rank]["gid"]


def seconds_to_connect(timeout=30):
    start = time.monotonic()
    socket.create_connection(MONITOR, timeout).close()
    return time.monotonic() - start


@pytest.mark.own_cluster(rtt=20_000)
def test_a_delay_holds_every_round_trip_and_outlasts_a_cut(own_cluster, store, mount):
    # Only a lower bound, which no load on the machine can break.
    assert min(seconds_to_connect() for _ in range(5)) >= 0.02
    with own_cluster.unreachable(), pytest.raises(OSError):
        seconds_to_connect(timeout=0.5)
    assert seconds_to_connect() >= 0.02
    assert (mount(store.layer({"file": "far"})) / "file").read_text() == "far"


@pytest.mark.parametrize(
    "name, value",
    [
        ("MDS", "3"),
        ("RTT", "1ms"),
        ("RTT", "-1"),
        ("VERSION", "19"),
        ("CONFIG", "mds_tick_interval"),
    ],
)
def test_a_bad_variable_is_named(name, value):
    result = run(WITH_CEPH, "true", env=os.environ | {f"TENANTFS_CEPH_{name}": value}, check=False)
    assert result.returncode > 0
    assert f"TENANTFS_CEPH_{name}" in result.stderr and f"'{value}'" in result.stderr


def test_a_setting_that_ceph_does_not_know_is_named():
    environment = os.environ | {"TENANTFS_CEPH_CONFIG": "mds_tock=1"}
    result = run(WITH_CEPH, "true", env=environment, check=False)
    assert result.returncode > 0 and "mds_tock" in result.stderr


def test_no_command_is_an_error():
    result = run(WITH_CEPH, check=False)
    assert result.returncode > 0
    assert "usage" in result.stderr
