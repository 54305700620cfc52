# SPDX-License-Identifier: Apache-2.0
"""A mount of the cluster in CEPH_CONF, through which tests build and inspect layers."""

import configparser
import contextlib
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import kernel
from harness.programs import IN_GUEST, wait_until


def mounted(mountpoint: Path) -> contextlib.AbstractContextManager[None]:
    """Keep the root of CephFS mounted on a new directory."""
    mountpoint.mkdir()
    # Under emulation the kernel's client is far faster. Other kernels may not have it.
    return _kernel_client(mountpoint) if IN_GUEST else _fuse_client(mountpoint)


def _section(path: str, name: str) -> configparser.SectionProxy:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(re.sub(r"(?m)^\s+", "", Path(path).read_text()))
    return parser[name]


@contextlib.contextmanager
def _kernel_client(mountpoint: Path) -> Iterator[None]:
    settings = _section(os.environ["CEPH_CONF"], "global")
    (monitor,) = re.findall(r"v1:([\d.:]+)", settings["mon_host"])
    secret = _section(settings["keyring"], "client.admin")["key"]
    # Without wsync it guesses the times of a new file, and later takes the MDS's. And in 6.12 a
    # dirty page that is truncated stays counted, which makes the unmount time out with a warning.
    options = f"name=admin,secret={secret},wsync"
    kernel.mount(f"{monitor}:/", mountpoint, "ceph", kernel.MS_SYNCHRONOUS, options)
    try:
        yield
    finally:
        kernel.umount(mountpoint, kernel.MNT_DETACH)


@contextlib.contextmanager
def _fuse_client(mountpoint: Path) -> Iterator[None]:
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
