#!/usr/bin/python3
# SPDX-License-Identifier: Apache-2.0
"""The steps of tools/with-ceph that talk to the cluster named by CEPH_CONF.

usage: ceph-setup.py create OSD_UUID RANKS [NAME=VALUE...]
       ceph-setup.py wait RANKS
       ceph-setup.py finish RANKS [NAME=VALUE...]
       ceph-setup.py check MAJOR_VERSION

One connection serves them all: the ceph command takes half a second to start.
"""

import ctypes
import json
import sys
import time

import cephfs
import rados

# A monitor that is still starting refuses connections, and the default retry comes after 3 s.
EAGER = {"ms_initial_backoff": "0.02", "ms_max_backoff": "0.1", "mon_client_hunt_interval": "0.5"}
# Each step of the start waits for a proposal. These hold only until the cluster is up.
QUICK_PAXOS = {"paxos_propose_interval": "0.01", "paxos_min_wait": "0.005"}


def command(cluster: rados.Rados, prefix: str, **arguments: object) -> bytes:
    status, output, message = cluster.mon_command(json.dumps({"prefix": prefix, **arguments}), b"")
    if status:
        sys.exit(f"{prefix}: {message}")
    return bytes(output)


def parse_settings(words: list[str]) -> dict[str, str]:
    return dict(word.split("=", 1) for word in words)


def create(cluster: rados.Rados, osd_uuid: str, ranks: int, settings: dict[str, str]) -> None:
    for name, value in (QUICK_PAXOS | settings).items():
        command(cluster, "config set", who="global", name=name, value=value)
    command(cluster, "osd new", uuid=osd_uuid, id=0)
    command(cluster, "osd pool create", pool="cephfs_metadata", pg_num=2)
    command(cluster, "osd pool create", pool="cephfs_data", pg_num=4)
    command(cluster, "fs new", fs_name="cephfs", metadata="cephfs_metadata", data="cephfs_data")
    if ranks > 1:
        command(cluster, "fs set", fs_name="cephfs", var="max_mds", val=str(ranks))


def wait(cluster: rados.Rados, ranks: int) -> None:
    while command(cluster, "mds stat").count(b"up:active") < ranks:
        time.sleep(0.05)


def finish(cluster: rados.Rados, ranks: int, settings: dict[str, str]) -> None:
    wait(cluster, ranks)
    filesystem = cephfs.LibCephFS(rados_inst=cluster)
    filesystem.mount()
    filesystem.shutdown()
    # The interval goes last, since a removal is a proposal too.
    for name in reversed(QUICK_PAXOS):
        if name not in settings:
            command(cluster, "config rm", who="global", name=name)


def check(cluster: rados.Rados, major: str) -> None:
    """Print the versions of the library that programs load here, and of the running daemons."""
    library = ctypes.CDLL("libcephfs.so.2")
    library.ceph_version.restype = ctypes.c_char_p
    found = [("libcephfs", library.ceph_version(None, None, None).decode())]
    running = json.loads(command(cluster, "versions"))
    for kind in "mon", "osd", "mds":
        # Each is like "ceph version 18.2.7 (COMMIT) reef (stable)".
        found += [(kind, text.split()[2]) for text in running[kind]]
    summary = ", ".join(f"{name} {version}" for name, version in found)
    if any(version.split(".")[0] != major for _, version in found):
        sys.exit(f"with-ceph: wanted Ceph {major}, but this is {summary}")
    print(f"with-ceph: {summary}")


def main() -> None:
    with rados.Rados(conffile="", conf=EAGER) as cluster:
        match sys.argv[1:]:
            case ["create", osd_uuid, ranks, *settings]:
                create(cluster, osd_uuid, int(ranks), parse_settings(settings))
            case ["wait", ranks]:
                wait(cluster, int(ranks))
            case ["finish", ranks, *settings]:
                finish(cluster, int(ranks), parse_settings(settings))
            case ["check", major]:
                check(cluster, major)
            case _:
                sys.exit(__doc__)


if __name__ == "__main__":
    main()
