#!/usr/bin/python3
# SPDX-License-Identifier: Apache-2.0
"""The steps of tools/with-ceph that talk to the cluster named by CEPH_CONF.

usage: ceph-setup.py create OSD_UUID | wait

One connection serves them all: the ceph command takes half a second to start.
"""

import json
import sys
import time

import cephfs
import rados

# A monitor that is still starting refuses connections, and the default retry comes after 3 s.
EAGER = {"ms_initial_backoff": "0.02", "ms_max_backoff": "0.1", "mon_client_hunt_interval": "0.5"}


def command(cluster: rados.Rados, prefix: str, **arguments: object) -> bytes:
    status, output, message = cluster.mon_command(json.dumps({"prefix": prefix, **arguments}), b"")
    if status:
        sys.exit(f"{prefix}: {message}")
    return bytes(output)


def create(cluster: rados.Rados, osd_uuid: str) -> None:
    command(cluster, "osd new", uuid=osd_uuid, id=0)
    command(cluster, "osd pool create", pool="cephfs_metadata", pg_num=2)
    command(cluster, "osd pool create", pool="cephfs_data", pg_num=4)
    command(cluster, "fs new", fs_name="cephfs", metadata="cephfs_metadata", data="cephfs_data")


def wait(cluster: rados.Rados) -> None:
    while b"up:active" not in command(cluster, "mds stat"):
        time.sleep(0.05)
    filesystem = cephfs.LibCephFS(rados_inst=cluster)
    filesystem.mount()
    filesystem.shutdown()


def main() -> None:
    with rados.Rados(conffile="", conf=EAGER) as cluster:
        match sys.argv[1:]:
            case ["create", osd_uuid]:
                create(cluster, osd_uuid)
            case ["wait"]:
                wait(cluster)
            case _:
                sys.exit(__doc__)


if __name__ == "__main__":
    main()
