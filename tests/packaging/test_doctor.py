# SPDX-License-Identifier: Apache-2.0
"""`tenantctl doctor` says what a daemon would find."""

import json
import os
import shutil
from pathlib import Path

import pytest

from harness import cgroups, kernel
from harness.programs import BIN, IN_GUEST, run

NOBODY = 65534
CACHE_ON_OVERLAY = """mount -t tmpfs none /var/cache && cd /var/cache && mkdir l u w &&
    mount -t overlay -o lowerdir=l,upperdir=u,workdir=w none /var/cache"""
UNABLE_TO_LIFT = "setpriv --bounding-set -sys_resource"
host_only = pytest.mark.host_only("it does not depend on the kernel")


def doctor(*wrapper, programs=BIN, status=0, **options):
    result = run(*wrapper, programs / "tenantctl", "doctor", "--json", check=False, **options)
    assert result.returncode == status, result.stderr
    features = json.loads(result.stdout)["features"]
    for finding in features.values():
        assert finding["purpose"]
        assert finding["available"] or (finding["reason"] and finding["remedy"])
    return features


def available(features):
    return {name: finding["available"] for name, finding in features.items()}


def after(command):
    """A wrapper that first changes a mount namespace of its own."""
    return "unshare", "--mount", "sh", "-c", f'{command} && exec "$@"', "sh"


@pytest.fixture(scope="module")
def found():
    return available(doctor())


@pytest.mark.once
@pytest.mark.stores("local")
def test_it_agrees_with_a_running_daemon(found, store, mount, tenant):
    mount(store.layer())
    features = tenant.status()["features"]
    # Which depends on its cache_dir, and is not the host's.
    if "the cache is off" in features["passthrough"].get("reason", ""):
        features["passthrough"]["enabled"] = True
    del features["cache"]
    assert {name: found[name] for name in features} == {
        name: feature["enabled"] for name, feature in features.items()
    }
    assert found["bpf"] == kernel.has_hook()
    assert found["memory_limit"] == cgroups.has_controller("memory")
    assert found["cpu_weight"] == cgroups.has_controller("cpu")
    if IN_GUEST:
        assert all(found[name] for name in features)


@host_only
def test_the_kernels_version_plays_no_part(found):
    assert available(doctor("setarch", "--uname-2.6")) == found


@host_only
def test_it_leaves_nothing_behind(scratch):
    listing = "cat /proc/self/mounts; find /sys/fs/bpf /run/tenantfs /var/cache"
    script = f"""
        mount -t bpf bpf /sys/fs/bpf && mount -t tmpfs none /run && mount -t tmpfs none /var/cache
        ({listing}) >before 2>&1; "$0" doctor || exit; ({listing}) >after 2>&1; cmp before after
    """
    assert run("unshare", "--mount", "sh", "-c", script, BIN / "tenantctl", cwd=scratch).stdout


@host_only
def test_the_text_has_each_feature_with_its_reason_and_remedy():
    lines = run(BIN / "tenantctl", "doctor").stdout.splitlines()
    for name, finding in doctor().items():
        assert lines.pop(0).split()[:2] == [name, "yes" if finding["available"] else "no"]
        if not finding["available"]:
            assert lines.pop(0).endswith(finding["reason"])
            assert lines.pop(0).endswith(finding["remedy"])
    assert not lines


@host_only
@pytest.mark.parametrize(
    "change, feature, reason, status",
    [
        ("mount -t tmpfs none /dev", "fuse", "/dev/fuse: No such file", 1),
        ("mount -t tmpfs none /sys/fs/cgroup", "cgroup", "cgroup v2 is not mounted", 0),
        (f"mount -o remount,bind,ro {cgroups.ROOT}", "cgroup", "Read-only", 0),
        (CACHE_ON_OVERLAY, "cache", "/var/cache is on overlayfs", 0),
        (f'ulimit -f 100000 && set -- {UNABLE_TO_LIFT} "$@"', "failover", "ulimit -f", 0),
        ("export CEPH_CONF=/absent", "ceph", "/absent", 0),
        ("PATH=/absent", "rootless", "fusermount3", 0),
    ],
    ids=lambda value: value if str(value).isidentifier() else "",
)
def test_it_names_what_has_been_taken_away(change, feature, reason, status):
    assert reason in doctor(*after(change), status=status)[feature]["reason"]


@host_only
def test_a_daemon_that_does_not_run_is_fatal(scratch):
    shutil.copy(BIN / "tenantctl", scratch)
    shutil.copy("/bin/false", scratch / "tenantfsd")
    assert "tenantfsd does not run" in doctor(programs=scratch, status=1)["daemon"]["reason"]


@host_only
@pytest.mark.parametrize(
    "name, text, encoding, reason",
    [
        ("acme.conf", "# Café\r\ncache_size = 1 GiB\r\n", "utf-8-sig", None),
        ("acme.conf.dpkg-old", "anything", "utf-8", None),
        ("acme.conf", "cache_size = 1G\r\n", "utf-16", "acme.conf:1: not UTF-8"),
        ("acme.conf", "\ncache_dir = /café\n", "latin-1", "acme.conf:2: not UTF-8"),
        ("acme.conf.txt", "cache_size = 1G\n", "utf-8", "acme.conf.txt is not read"),
        (os.fsdecode(b"caf\xe9.conf"), "", "utf-8", "bad tenant name"),
    ],
    ids=["windows", "backup", "utf-16", "latin-1", "txt", "name"],
)
def test_it_reads_each_configuration_file(scratch, name, text, encoding, reason):
    (scratch / name).write_bytes(text.encode(encoding))
    finding = doctor("env", f"TENANTFS_CONFIG_DIR={scratch}")["configuration"]
    assert reason in finding["reason"] if reason else finding["available"]


def test_another_user_is_told_what_needs_root(scratch):
    for name in "tenantctl", "tenantfsd", "tenantfs-keeper":
        shutil.copy(BIN / name, scratch)
    may_mount = bool(Path("/dev/fuse").stat().st_mode & 0o002)
    env = {"PATH": "/usr/bin:/bin", "HOME": "/nonexistent"}
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": "/", "env": env}
    features = doctor(programs=scratch, status=0 if may_mount else 1, **user)
    assert features["fuse"]["available"] == features["rootless"]["available"] == may_mount
    for name in "passthrough", "cgroup", "request_accounting":
        assert features[name]["remedy"] == "Run as root."
    if IN_GUEST:
        assert features["bpf"]["remedy"] == "Run as root."
        assert features["failover"]["available"]
