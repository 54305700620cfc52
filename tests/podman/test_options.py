# SPDX-License-Identifier: Apache-2.0
"""The other options that podman passes, in mounts that are made without it."""

import errno
import itertools
import os
import shutil
import stat
from pathlib import Path

import pytest

from failover.crashes import Crashes
from harness import kernel
from podman.ids import ACL, acl, owner_of, shell_as

pytestmark = pytest.mark.spares_guest

OVERRIDE = "user.containers.override_stat"
# The suite's bpf=on would be refused.
MASKED = "xattr_permissions=2,bpf=auto"


def mode_of(path):
    return os.lstat(path).st_mode


def masked(store, values):
    """A layer as podman unpacks it under a force_mask. A directory's name ends in a slash."""
    layer = store.layer(dict.fromkeys(values, ""))
    for name, value in values.items():
        layer.set(name, mode=0o700, xattrs={OVERRIDE: value.encode()})
    return layer


def test_owners_modes_and_types_are_read_from_the_xattr(store, mount, tenant):
    values = {"old": "7:8:0640", "new": "7:8:4755:file", "dir/": "9:10:1777:dir"}
    image = masked(store, values | {"null": "0:0:0666:char-1-3", "fifo": "7:8:0600:pipe"})
    image.file("plain", owner=(3, 4), mode=0o604)
    plain, clone = mount(image), mount(image, options=MASKED)
    assert plain.snapshot()["old"].owner == (0, 0)

    shown = {name: (e.type, e.mode, e.owner, e.xattrs) for name, e in clone.snapshot().items()}
    assert shown == {
        ".": ("d", 0o755, (0, 0), {}),
        "old": ("-", 0o640, (7, 8), {}),
        "new": ("-", 0o4755, (7, 8), {}),
        "dir": ("d", 0o1777, (9, 10), {}),
        "null": ("c", 0o666, (0, 0), {}),
        "fifo": ("p", 0o600, (7, 8), {}),
        "plain": ("-", 0o604, (3, 4), {}),
    }
    assert os.lstat(clone / "null").st_rdev == os.makedev(1, 3)
    assert {each.name for each in os.scandir(clone) if each.is_file()} == {"old", "new", "plain"}
    (status,) = [
        each for each in tenant.status()["mounts"] if each["mountpoint"] == str(clone.path)
    ]
    assert not status["fast_path"]
    assert "xattr_permissions" in status["no_fast_path"]


def test_changes_go_to_the_xattr_and_match_a_plain_directory(store, mount, scratch):
    script = """
        umask 027; echo >file; mkdir dir; mkfifo fifo; ln -s file link; ln file twin
        echo >setuid; chmod 6755 setuid; echo >>setuid
        echo >setgid; chmod 2644 setgid; truncate -s9 setgid
        chmod 604 fifo; chgrp 8 dir; touch -d @5 file
    """
    plain = scratch / "plain"
    clone = mount(masked(store, {"top/": "0:9:2777"}), options=MASKED)
    (plain / "top").mkdir(parents=True)
    os.chown(plain / "top", 0, 9)
    (plain / "top").chmod(0o2777)
    listings = []
    for top in plain / "top", clone / "top":
        shell_as((7, 8), top, script)
        os.mknod(top / "disk", stat.S_IFBLK | 0o600, os.makedev(8, 300))
        os.chown(top / "twin", 20, 21)
        listings.append(
            shell_as((0, 0), top, "stat -c '%n %A %u:%g %t,%T' *; stat -c %Y file").stdout
        )
    assert listings[0] == listings[1]

    clone.tenant.sync()
    for name, value in ("file", b"20:21:0640"), ("disk", b"0:9:0600:block-8-300"):
        stored = clone.upper / "top" / name
        assert os.getxattr(stored, OVERRIDE) == value
        assert (owner_of(stored), mode_of(stored)) == ((0, 0), stat.S_IFREG | 0o600)


@pytest.mark.once
def test_the_xattr_cannot_be_forged_and_a_damaged_one_gives_eio(store, mount):
    damaged = {"short": "7:8", "word": "7:x:0644", "huge": "4294967296:0:0644", "empty": ""}
    image = masked(store, damaged | {"device": "0:0:0644:char-1", "good": "7:8:0644"})
    clone = mount(image, options=MASKED, checked=None)
    for change in (
        lambda path: os.setxattr(path, OVERRIDE, b"0:0:4755"),
        lambda path: os.removexattr(path, OVERRIDE),
        lambda path: os.setxattr(path, ACL, acl([1], [])),
    ):
        with pytest.raises(OSError) as refusal:
            change(clone / "good")
        assert refusal.value.errno == errno.EOPNOTSUPP
    assert owner_of(clone / "good") == (7, 8)
    for name in *damaged, "device":
        with pytest.raises(OSError) as refusal:
            os.lstat(clone / name)
        assert refusal.value.errno == errno.EIO
    assert f"{OVERRIDE} is damaged" in clone.tenant.log()


@pytest.mark.once
def test_an_id_map_applies_to_the_xattr_and_both_outlive_the_daemon(store, mount, new_tenant):
    name, tenant = "security.fuseoverlayfs.override_stat", new_tenant()
    image = store.layer()
    image.file("file", xattrs={name: b"7:8:0644"})
    options = "xattr_permissions=1,bpf=auto,uidmapping=0:1000:100"
    clone = mount(image, tenant=tenant, options=options)
    tenant.fail_over()
    tenant.restart()
    assert owner_of(clone / "file") == (1007, 8)
    os.chown(clone / "file", 1009, -1)
    assert os.getxattr(clone.upper / "file", name) == b"9:8:0644"


@pytest.mark.once
def test_a_new_object_gets_its_xattr_whichever_step_the_daemon_dies_at(
    store, mount, new_tenant, scratch
):
    crashes = Crashes(new_tenant(), scratch)
    clone = mount(masked(store, {"top/": "0:9:2777"}), tenant=crashes.tenant, options=MASKED)
    (clone / "top/first").touch()
    steps = []
    for step in itertools.count(1):
        with crashes.at(step):
            os.mkfifo(clone / f"top/{step}", 0o604)
        made = clone / f"top/{step}"
        assert (mode_of(made), owner_of(made)) == (stat.S_IFIFO | 0o604, (0, 9)), crashes.where
        if not crashes.hit:
            break
        steps.append(crashes.where)
    assert "setxattr" in steps[-1]


@pytest.mark.stores("ceph")
@pytest.mark.once
@pytest.mark.parametrize("option", ["volatile", "fsync=0"])
def test_a_volatile_mount_does_not_sync_and_still_outlives_its_daemon(
    store, mount, new_tenant, option
):
    def cost_of_syncs(clone):
        with open(clone / "file", "wb") as file, tenant.counting() as counts:
            for _ in range(200):
                os.pwrite(file.fileno(), b"written", 0)
                os.fsync(file.fileno())
        return counts["ceph_ops"]

    tenant, image = new_tenant(ceph_ops_per_second=1000000), store.layer()
    plain, clone = (mount(image, tenant=tenant, options=options) for options in ("", option))
    assert cost_of_syncs(plain) >= 200 > cost_of_syncs(clone)
    tenant.fail_over()
    clone.drop_caches()
    assert (clone / "file").read_bytes() == b"written"
    tenant.restart()
    assert cost_of_syncs(clone) < 200


@pytest.mark.once
def test_a_label_is_left_out_for_a_kernel_without_selinux(store, mount):
    if "selinuxfs" in Path("/proc/filesystems").read_text():
        pytest.skip("this kernel has SELinux, whose policy decides which labels exist")
    options = ',context="system_u:object_r:container_file_t:s0:c1,c2",uidmapping=,gidmapping='
    assert (mount(store.layer({"file": "text"}), options=options) / "file").read_text() == "text"


@pytest.mark.once
def test_an_overlay_on_a_mount_of_the_tenant_goes_to_another(store, mount, new_tenant, scratch):
    outer, point = new_tenant(), scratch / "overlay"
    shutil.copy(outer.config_file, outer.home / f"{outer.name}-nested.conf")
    image = mount(store.layer({"file": "text"}), tenant=outer, upper=False)
    point.mkdir()
    outer.run("tenantfs", "-o", f"tenant={outer.name},lowerdir={image.path},private", point)
    try:
        assert (point / "file").read_text() == "text"
    finally:
        outer.run("tenantctl", "stop", f"{outer.name}-nested")
    assert not kernel.mounts_below(point)


@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("uidmapping=0:1", "must be STORED:SHOWN:LENGTH"),
        ("uidmapping=0:1:2:", "must be STORED:SHOWN:LENGTH"),
        ("uidmapping=0:-1:2", "must be STORED:SHOWN:LENGTH"),
        ("gidmapping=0:4294967296:1", "must be STORED:SHOWN:LENGTH"),
        ("gidmapping=0:1:0", "range 1 is empty"),
        ("gidmapping=0:4294967290:6", "goes past the id 4294967294"),
        ("uidmapping=0:100:10:9:200:1", "ranges 1 and 2 overlap"),
        ("uidmapping=0:100:10:10:91:10", "ranges 1 and 2 overlap"),
        ("uidmapping=0:1:1,uidmapping=1:2:1", "given twice"),
        pytest.param(
            "uidmapping=" + "".join(f":{n}:{n}:1" for n in range(341)), "limit is 340", id="many"
        ),
        ("squash_to_uid=root", "must be a number"),
        ("squash_to_gid=4294967295", "must be a number"),
        ("xattr_permissions=3", "must be 0, 1 or 2"),
        ("xattr_permissions=2,bpf=on", "bpf=on, but with xattr_permissions"),
        ("fsync=no", "must be 0 or 1"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(store, mount, options, cause):
    clone = mount.prepare(store.layer(), options=options)
    assert cause in clone.try_mount().stderr
    assert not clone.is_mounted()


@pytest.mark.once
@pytest.mark.parametrize("option", ["uidmapping=0:1:1", "squash_to_root", "volatile"])
def test_a_volume_refuses_them(store, tenant, scratch, option):
    options = f"tenant={tenant.name},volume={store.layer().spec},{option}"
    assert "is for unions" in tenant.run("tenantfs", scratch, "-o", options, check=False).stderr
