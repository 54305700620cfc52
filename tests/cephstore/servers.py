# SPDX-License-Identifier: Apache-2.0
"""The daemons of a test's own cluster."""

from pathlib import Path

from harness.process import Process
from harness.programs import wait_until


def server(cluster, name):
    return Process(int(Path(cluster.conf).with_name(f"{name}.pid").read_text()))


def restart_mds(cluster, name="mds.a"):
    """It crashes, unless it has already, and is active again."""

    def active():
        daemons = cluster.ceph("fs", "get", "cephfs")["mdsmap"]["info"].values()
        return {each["gid"] for each in daemons if each["state"] == "up:active"}

    with cluster.without(name):
        before = active()
    wait_until(lambda: active() - before, "the MDS")
