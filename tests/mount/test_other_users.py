# SPDX-License-Identifier: Apache-2.0
"""What a user other than root can do, and cannot."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest

from harness import kernel
from harness.programs import BIN, IN_GUEST, bpftool, run

pytestmark = pytest.mark.once

NOBODY = 65534


def as_nobody(*command, **options):
    return run(*command, user=NOBODY, group=NOBODY, extra_groups=[], cwd="/", **options)


@pytest.fixture(scope="module")
def programs(session_dir):
    """A copy that every user can reach, wherever the checkout is."""
    return shutil.copytree(BIN, session_dir / "bin")


@pytest.fixture
def running(store, mount, new_tenant):
    tenant = new_tenant()
    mount(store.layer({"file": "content"}), tenant=tenant).snapshot()
    return tenant


def plain_env(tenant, runtime_dir):
    """Without the sanitizers' files, which another user may be unable to reach."""
    env = {key: value for key, value in tenant.env.items() if not key.endswith("SAN_OPTIONS")}
    return {**env, "XDG_RUNTIME_DIR": str(runtime_dir)}


def test_file_permissions_apply_to_other_users(store, mount):
    image = store.layer({"public": "public"})
    image.file("private", "private", mode=0o600)
    clone = mount(image)
    clone.snapshot()
    clone.drop_caches()
    result = as_nobody("cat", clone / "public", clone / "private", check=False)
    assert result.stdout == "public"
    assert "Permission denied" in result.stderr


@pytest.mark.spares_guest
def test_another_user_cannot_use_the_socket(running, programs):
    assert stat.S_IMODE(running.run_dir.stat().st_mode) == 0o700
    env = plain_env(running, "/run")

    def assert_refused():
        for verb in ("status", "stop"):
            result = as_nobody(programs / "tenantctl", verb, running.name, env=env, check=False)
            assert result.returncode > 0
            assert not result.stdout
        assert running.status()["mounts"]

    assert_refused()
    # The daemon checks its peer too, so a slip in the modes gives nothing away.
    for path in (running.run_dir.parent, running.run_dir):
        path.chmod(0o755)
    (running.run_dir / "control").chmod(0o666)
    assert_refused()


@pytest.mark.hook
def test_another_user_cannot_use_the_maps(running, scratch):
    assert stat.S_IMODE(running.pin_dir.stat().st_mode) == 0o700
    pins = list(running.pin_dir.iterdir())
    assert pins
    assert not any(pin.stat().st_mode & 0o077 for pin in pins)

    command = shutil.copy(bpftool(), scratch), "map", "show", "pinned", pins[0]
    run(*command)
    assert "Permission denied" in as_nobody(*command, check=False).stderr


@pytest.mark.stores("ceph")
def test_another_user_cannot_read_the_cache(store, mount, tenant):
    (mount(store.layer({"file": bytes(300_000)})) / "file").read_bytes()
    assert run("find", tenant.cache_dir, "-type", "f").stdout
    assert not as_nobody("find", tenant.cache_dir, "-type", "f", "-readable", check=False).stdout


@pytest.fixture
def fuse_for_everyone():
    device = Path("/dev/fuse")
    mode = stat.S_IMODE(device.stat().st_mode)
    if mode & 0o006 == 0o006:
        yield
    elif IN_GUEST:
        device.chmod(0o666)
        yield
        device.chmod(mode)
    else:
        pytest.skip("this machine keeps /dev/fuse from ordinary users; the guest runs this")


@pytest.mark.modes("off")
@pytest.mark.usefixtures("fuse_for_everyone")
def test_a_user_mounts_without_root(store, mount, new_tenant, programs, scratch):
    tenant, image = new_tenant(), store.layer({"file": "old", "gone": "", "dir/inner": ""})
    image.file("large", b"old".ljust(1 << 20))
    clone = mount.prepare(image, tenant=tenant, options="bpf=auto")
    runtime_dir = scratch / "runtime"
    runtime_dir.mkdir(0o700)
    directories = (
        tenant.home,
        runtime_dir,
        clone.path,
        image.path,
        clone.upper.path,
        clone.work.path,
    )
    run("chown", "-R", f"{NOBODY}:{NOBODY}", *directories)
    before = image.snapshot()

    def user(*command):
        return as_nobody(*command, env=plain_env(tenant, runtime_dir)).stdout

    def shell(script):
        return user("sh", "-ec", f'cd "$0"; {script}', clone.path)

    user(programs / "tenantfs", clone.path, "-o", clone.option_string())
    shell("echo new >>file; rm -r gone dir; mkdir dir")
    # Its block map must be saved although the mode no longer lets the daemon set an xattr.
    shell("exec 3<>large; chmod 4555 large; printf new >&3; chmod 4555 large")
    status = json.loads(user(programs / "tenantctl", "status", "--json", tenant.name))
    assert (runtime_dir / "tenantfs" / tenant.name / "control").is_socket()
    assert not status["features"]["bpf"]["enabled"]
    assert status["features"]["bpf"]["reason"]

    user("fusermount3", "-u", clone.path)
    user(programs / "tenantfs", clone.path, "-o", clone.option_string())
    assert shell("cat file; ls . dir").split() == ["oldnew", ".:", "dir", "file", "large", "dir:"]
    assert "user.overlay.tenantfs.blocks" in os.listxattr(clone.upper / "large")
    user(programs / "tenantctl", "flatten", clone.path)
    assert (clone.upper / "large").read_bytes() == b"new".ljust(1 << 20)
    assert (clone.upper / "large").stat().st_mode == 0o104555
    user(programs / "tenantctl", "stop", tenant.name)
    assert not kernel.mounts_below(clone.path)
    assert os.getxattr(clone.upper.path, "user.overlay.tenantfs.format") == b"1"
    assert image.snapshot() == before

    # A layer that root wrote has markers which this user could not see.
    clone.lowers = [mount(image).upper]
    refused = as_nobody(
        programs / "tenantfs",
        clone.path,
        "-o",
        clone.option_string(),
        env=plain_env(tenant, runtime_dir),
        check=False,
    )
    assert "only root" in refused.stderr
