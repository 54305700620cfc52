# SPDX-License-Identifier: Apache-2.0
"""Containers that podman really starts, as root and rootless. Each command is slow in the guest."""

import os
import shutil
from pathlib import Path

import pytest

from harness.programs import BIN, IN_GUEST, run
from podman import changes
from podman.engine import BASE, user_env

pytestmark = [pytest.mark.once, pytest.mark.timeout(900)]

NOBODY = 65534
ROOT_TYPE = "awk '$2 == \"/\" { print $3 }' /proc/mounts\n"


@pytest.fixture
def runtime():
    if not Path("/sys/fs/cgroup/cgroup.controllers").exists():
        assert not IN_GUEST, "the guest lacks cgroup v2"
        pytest.skip("crun starts no container beside cgroup v1; the guest runs this")


@pytest.fixture
def programs(scratch):
    """A copy that another user can reach, wherever the checkout is, and can mount with."""
    if Path("/dev/fuse").stat().st_mode & 0o006 != 0o006:
        assert not IN_GUEST, "the guest keeps /dev/fuse from ordinary users"
        pytest.skip("this machine keeps /dev/fuse from ordinary users; the guest runs this")
    (scratch / "bin").mkdir()
    for name in "tenantfs", "tenantfsd", "tenantfs-keeper", "tenantctl":
        shutil.copy(BIN / name, scratch / "bin")
    return scratch / "bin"


@pytest.fixture
def rootless(runtime, programs, new_podman, cover, scratch):
    (scratch / "subids").write_text("nobody:200000:65536\n")
    cover(scratch / "subids", "/etc/subuid")
    cover(scratch / "subids", "/etc/subgid")
    return new_podman(programs=programs, user=NOBODY)


@pytest.mark.usefixtures("runtime")
def test_root_runs_a_container_in_a_user_namespace_and_commits_it(new_podman, scratch):
    podman = new_podman()
    mapped = "--name=one", "--uidmap=0:200000:5000", "--gidmap=0:300000:5000"
    script = ROOT_TYPE + changes.SCRIPT + changes.DESCRIBE
    assert podman.shell(BASE, script, *mapped) == "fuse.tenantfs\n" + changes.expected()
    podman.tenant.watch()
    # podman has opened its directories by now. Inside a container, crun resets the flags.
    for container in "one", podman.create(BASE):
        with podman.mounted(container) as root:
            flags = os.statvfs(root).f_flag
        assert flags & (os.ST_NODEV | os.ST_NOSUID) == os.ST_NODEV
    podman("commit", "--quiet", "one", "localhost/next")

    volume = scratch / "volume"
    volume.mkdir()
    (volume / "file").write_text("old\n")
    overlays = f"--volume={volume}:/volume:O", f"--mount=type=image,src={BASE},dst=/image"
    script = changes.DESCRIBE + "echo new >>/volume/file; cat /volume/file /image/data/gone"
    output = podman.shell("localhost/next", script, "--rm", *overlays)
    assert output == changes.expected() + "old\nnew\ngone\n"
    assert (volume / "file").read_text() == "old\n"
    assert {"volatile", "private", "gidmapping=:0:300000:5000"} <= set(podman.mount_options())


def test_a_user_runs_commits_and_builds_without_root(rootless):
    podman = rootless
    script = ROOT_TYPE + changes.SCRIPT + changes.DESCRIBE
    assert podman.shell(BASE, script, "--name=one") == "fuse.tenantfs\n" + changes.expected()
    podman("commit", "--quiet", "one", "localhost/next")
    podman.build("localhost/built", "FROM localhost/next\nRUN chown 1000 /data; echo built >/note")

    status = podman.status()
    assert status["features"]["cache"]["enabled"] and status["features"]["failover"]["enabled"]
    mapped = "--rm", "--uidmap=0:1:5000", "--gidmap=0:1:5000"
    script = changes.DESCRIBE + "cat /note; stat -c %u /data"
    assert podman.shell("localhost/built", script, *mapped) == changes.expected() + "built\n1000\n"
    assert "uidmapping=:0:1:5000" in podman.mount_options()

    # For this map podman changes the owners in a new layer, which it then moves to be a lower.
    kept = podman.shell(BASE, "stat -c %u /data/twin /home/user", "--rm", "--userns=keep-id")
    assert kept == "0\n1000\n"


def test_a_daemon_serves_only_namespaces_that_have_its_ids(programs, new_tenant, scratch):
    tenant, runtime_dir = new_tenant(), scratch / "runtime"
    runtime_dir.mkdir()
    (scratch / "image").mkdir()
    run("chown", "-R", f"{NOBODY}:{NOBODY}", runtime_dir, tenant.home)
    env = user_env(tenant) | {"XDG_RUNTIME_DIR": str(runtime_dir)}
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": scratch, "env": env}
    mount = programs / "tenantfs", "image", "-o", f"lowerdir=image,tenant={tenant.name}"

    # Each is a new namespace, like podman's after its pause process has ended.
    for _ in range(2):
        run("unshare", "--map-root-user", "--mount", *mount, **user)
    assert "user namespace with other ids" in run(*mount, check=False, **user).stderr
    run(programs / "tenantctl", "stop", tenant.name, **user)
