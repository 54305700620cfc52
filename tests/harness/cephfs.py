# SPDX-License-Identifier: Apache-2.0
"""A mount of the cluster in CEPH_CONF, by a client that shares no code with tenantfs's store."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import kernel
from harness.programs import wait_until


@contextlib.contextmanager
def mounted(mountpoint: Path) -> Iterator[None]:
    """Keep the root of CephFS mounted on a new directory."""
    mountpoint.mkdir()
    log = mountpoint.with_suffix(".log")
    command = ["ceph-fuse", "-f", str(mountpoint), "--client_acl_type=posix_acl"]
    command += ["--fuse_default_permissions=false", "--client_permissions=false"]
    with log.open("w") as output:
        client = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        wait_until(lambda: client.poll() is not None or os.path.ismount(mountpoint), "ceph-fuse")
        assert client.poll() is None, f"ceph-fuse failed: {log.read_text()}"
        yield
    finally:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            kernel.umount(mountpoint, kernel.MNT_DETACH)
            client.wait(10)
        client.kill()
        client.wait()
