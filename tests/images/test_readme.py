# SPDX-License-Identifier: Apache-2.0
"""The commands of the README and of the tutorial work, word for word."""

import os
import re
from pathlib import Path

import pytest

from harness import images, kernel
from harness.programs import BIN, CHECKOUT, run
from images import archives

pytestmark = [pytest.mark.stores("ceph"), pytest.mark.once, pytest.mark.timeout(300)]

SRV = Path("/srv")
RELEASE = 'PRETTY_NAME="An image of the tests"\n'


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


def docker_save(store):
    base = store.layer({"proc/": "", "etc/os-release": "replaced by the next layer"})
    base.dir("tmp", mode=0o1777)
    images.add_program(base, images.STATIC_PROGRAM)
    for applet in "sh", "cat", "tee":
        base.symlink(f"bin/{applet}", "busybox")
    top = archives.tar(archives.entry("etc/os-release", RELEASE.encode()))
    return archives.docker(archives.Image(archives.tar_of(base.path), top)).tar()


@pytest.fixture
def srv(local_store):
    """The directory that stands in for /srv."""
    path = local_store.layer(name="srv").path
    kernel.mount(path, SRV, flags=kernel.MS_BIND)
    yield path
    kernel.umount(SRV, kernel.MNT_DETACH)


@pytest.fixture
def follow(store, srv, new_tenant, scratch):
    """Run a page's commands in the scratch directory, and return what they print."""
    if "TENANTFS_THROWAWAY_CEPH" not in os.environ:
        pytest.skip("the manual writes to the root of CephFS; run this under tools/with-ceph")
    tenant = new_tenant()
    # The suite is root already, and the real sudo would drop the way to its cluster.
    (scratch / "sudo").write_text('#!/bin/sh\nexec "$@"\n')
    (scratch / "sudo").chmod(0o755)
    env = tenant.env | {"PATH": f"{scratch}:{BIN}:{os.environ['PATH']}:/bin"}

    def run_script(script):
        (name,) = set(re.findall(r"tenant=(\w+)", script))
        (tenant.home / f"{name}.conf").write_text(tenant.config_file.read_text())
        try:
            output = run("bash", "-ec", script, env=env, cwd=scratch, timeout=280).stdout
            assert not [row for row in kernel.mounts() if str(row[0]).startswith("/srv/")]
            assert not tenant.processes()
        finally:
            tenant.run("tenantctl", "stop", name, check=False)
        return output

    return run_script


def test_the_readme_leads_from_an_archive_to_a_container(follow, local_store, srv, scratch):
    (script,) = [block for block in blocks_of("README.md", "sh") if "tenantctl import" in block]
    (scratch / "app.tar").write_bytes(docker_save(local_store))

    output = follow(script)

    assert re.search(r"^localhost/app:latest +\w{12} ", output, re.MULTILINE)
    assert f"{RELEASE}hello from process 1\n" in output
    assert (srv / "web1/upper/tmp/hello").read_text() == "hello from process 1\n"


@pytest.mark.spares_guest
def test_the_tutorial_prints_what_it_shows_and_leaves_nothing(follow, srv):
    # The first block installs tenantfs and starts a cluster, as the suite has done.
    _, *commands = blocks_of("docs/tutorial.md", "sh")
    shown = blocks_of("docs/tutorial.md", "text")

    output = follow("".join(commands))

    assert shown
    for block in shown:
        assert re.search(re.escape(block).replace(r"\.\.\.", r"\d+"), output), block
    assert re.search(r"^[\d.]+K\tweb1/upper/big$", output, re.MULTILINE)
    assert re.search(r"throttled_ns +[1-9]", output)
    assert not list(srv.iterdir())
