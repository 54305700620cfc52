# SPDX-License-Identifier: Apache-2.0
"""The README's path from an archive of docker save to a running container, word for word."""

import os
import re
from pathlib import Path

import pytest

from harness import images, kernel
from harness.programs import BIN, CHECKOUT, run
from images import archives

SRV = Path("/srv")
RELEASE = 'PRETTY_NAME="An image of the tests"\n'


def readme_script():
    section = (CHECKOUT / "README.md").read_text().split("\n## Use it\n")[1].split("\n## ")[0]
    blocks = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    (script,) = [block for block in blocks if "tenantctl import" in block]
    return script


def docker_save(store):
    base = store.layer({"proc/": "", "etc/os-release": "replaced by the next layer"})
    base.dir("tmp", mode=0o1777)
    images.add_program(base, images.STATIC_PROGRAM)
    for applet in "sh", "cat", "tee":
        base.symlink(f"bin/{applet}", "busybox")
    top = archives.tar(archives.entry("etc/os-release", RELEASE.encode()))
    return archives.docker(archives.Image(archives.tar_of(base.path), top)).tar()


@pytest.mark.stores("ceph")
@pytest.mark.once
@pytest.mark.timeout(300)
def test_the_readme_leads_from_an_archive_to_a_container(store, local_store, new_tenant, scratch):
    script, tenant = readme_script(), new_tenant()
    if "TENANTFS_THROWAWAY_CEPH" not in os.environ:
        pytest.skip("the README writes to the root of CephFS; run this under tools/with-ceph")
    (name,) = set(re.findall(r"tenant=(\w+)", script))
    (tenant.home / f"{name}.conf").write_text(tenant.config_file.read_text())
    (scratch / "app.tar").write_bytes(docker_save(local_store))
    # The suite is root already, and the real sudo would drop the way to its cluster.
    (scratch / "sudo").write_text('#!/bin/sh\nexec "$@"\n')
    (scratch / "sudo").chmod(0o755)
    env = tenant.env | {"PATH": f"{scratch}:{BIN}:{os.environ['PATH']}:/bin"}
    srv = local_store.layer(name="srv").path

    kernel.mount(srv, SRV, flags=kernel.MS_BIND)
    try:
        output = run("sh", "-ec", script, env=env, cwd=scratch, timeout=280).stdout
        assert not [row for row in kernel.mounts() if str(row[0]).startswith("/srv/")]
        assert not tenant.processes()
    finally:
        tenant.run("tenantctl", "stop", name, check=False)
        kernel.umount(SRV, kernel.MNT_DETACH)

    assert re.search(r"^localhost/app:latest +\w{12} ", output, re.MULTILINE)
    assert f"{RELEASE}hello from process 1\n" in output
    assert (srv / "web1/upper/tmp/hello").read_text() == "hello from process 1\n"
