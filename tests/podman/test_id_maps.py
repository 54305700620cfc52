# SPDX-License-Identifier: Apache-2.0
"""uidmapping, gidmapping and the squash options, in mounts that are made without podman."""

import errno
import os
import shutil

import pytest

from harness.programs import run
from podman.ids import ACL, CAPABILITY, DEFAULT_ACL, acl, capability, owner_of, shell_as

pytestmark = pytest.mark.guest_once

MAPS = "uidmapping=:0:100000:1000:5000:7000:10,gidmapping=:0:200000:1000"
OTHER_MAPS = "uidmapping=0:300000:1000,gidmapping=0:400000:1000"
ROOT, USER, NOBODY = (100000, 200000), (100007, 200008), (65534, 65534)


@pytest.fixture
def image(store):
    layer = store.layer({"dir/root": "root"})
    layer.file("dir/user", "user", owner=(7, 8), mode=0o600)
    layer.file("dir/far", owner=(5009, 999))
    layer.file("dir/outside", owner=(5010, 1000))
    layer.file("dir/granted", "granted", xattrs={ACL: acl([7, 4000], [9])})
    layer.file("dir/capable", xattrs={CAPABILITY: capability()})
    layer.symlink("dir/link", "user", owner=(7, 8))
    layer.dir("tmp", mode=0o1777)
    return layer


def facts(clone):
    """All the ids in the image, through listings, lookups and xattrs."""
    found = {}
    for entry in os.scandir(clone / "dir"):
        status = entry.stat(follow_symlinks=False)
        found[entry.name] = status.st_uid, status.st_gid
    # This one asks for the attributes again, and by STATX.
    fresh = run(
        "stat", "--cached=never", "-c", "%u %g %W", clone / "dir", clone / "dir/user"
    ).stdout
    return found | {
        "fresh": [tuple(map(int, line.split()[:2])) for line in fresh.splitlines()],
        "acl": os.getxattr(clone / "dir/granted", ACL),
        "capability": os.getxattr(clone / "dir/capable", CAPABILITY),
    }


def shifted(uid, gid, far, outside, granted):
    root, user = (uid, gid), (uid + 7, gid + 8)
    return dict.fromkeys(["root", "granted", "capable"], root) | {
        "user": user,
        "link": user,
        "far": (far, gid + 999),
        "outside": outside,
        "fresh": [root, user],
        "acl": acl(granted, [gid + 9]),
        "capability": capability(uid),
    }


AS_STORED = shifted(0, 0, 5009, (5010, 1000), [7, 4000])
AS_MAPPED = shifted(*ROOT, 7009, NOBODY, [100007])
AS_OTHER = shifted(300000, 400000, 65534, NOBODY, [300007])


def test_mounts_of_one_image_each_show_their_own_ids(mount, image):
    views = [(MAPS, AS_MAPPED), ("", AS_STORED), (OTHER_MAPS, AS_OTHER)]
    # The second round finds what the first has left in the maps.
    for upper in True, False:
        for options, expected in views:
            clone = mount(image, upper=upper, options=options)
            assert facts(clone) == expected
            clone.drop_caches()
            assert facts(clone) == expected


@pytest.mark.hook
@pytest.mark.modes("on")
def test_a_second_clone_with_the_same_map_is_served_by_bpf(mount, tenant, image):
    def look(clone):
        owners = owner_of(clone / "dir/user"), owner_of(clone / "dir/root")
        return owners, (clone / "dir/user").read_text()

    look(mount(image))
    look(mount(image, options=MAPS))
    second = mount(image, options=MAPS)
    second.path.stat()
    with tenant.counting() as counts:
        assert look(second) == ((USER, ROOT), "user")
    assert counts.answers["lookup"] and counts.answers["read"]
    assert not counts.upcalls.keys() & {"lookup", "open", "read"}


def test_changes_are_stored_with_the_ids_of_the_image(mount, tenant, image):
    clone = mount(image, options=MAPS)
    shell_as(USER, clone / "tmp", "echo >file; mkdir dir; ln -s file link; mkfifo fifo")
    os.chown(clone / "dir/root", 7003, -1)
    os.link(clone / "dir/user", clone / "linked")
    os.setxattr(clone / "tmp/dir", DEFAULT_ACL, acl([7001], [200005]))
    shell_as(USER, clone / "tmp", "echo >dir/heir")
    os.setxattr(clone / "tmp/file", CAPABILITY, capability(100000))
    os.setxattr(clone / "dir/far", CAPABILITY, capability(100003))
    # As a runtime does, whose own ids are not in the map.
    (clone / "mountpoint").mkdir()

    made = ["tmp/file", "tmp/dir", "tmp/link", "tmp/fifo", "linked"]
    assert {owner_of(clone / name) for name in made} == {USER}
    assert (owner_of(clone / "dir/root"), owner_of(clone / "mountpoint")) == ((7003, 200000), ROOT)
    assert "user:7001:r-x" in run("getfacl", "-n", clone / "tmp/dir/heir").stdout
    clone.check_fresh_mount()

    plain = mount.above(clone)
    assert {owner_of(plain / name) for name in made} == {(7, 8)}
    assert (owner_of(plain / "dir/root"), owner_of(plain / "mountpoint")) == ((5003, 0), (0, 0))
    assert os.getxattr(plain / "tmp/dir", DEFAULT_ACL) == acl([5001], [5])
    assert os.getxattr(plain / "tmp/file", CAPABILITY) == capability()
    assert os.getxattr(plain / "dir/far", CAPABILITY) == capability(3)


@pytest.mark.spares_guest
def test_permissions_follow_the_ids_that_are_shown(mount, image):
    image.file("tmp/setgid", owner=(7, 8), mode=0o2644)
    image.file("tmp/foreign", owner=(7, 9), mode=0o2644)
    clone = mount(image, options=MAPS)
    assert shell_as(USER, clone / "dir", "cat user granted").stdout == "usergranted"
    assert not shell_as((7, 8), clone / "dir", "cat user granted", check=False).stdout
    modes = shell_as(USER, clone / "tmp", "truncate -s1 setgid foreign; stat -c %a setgid foreign")
    assert modes.stdout.split() == ["2644", "644"]


@pytest.mark.spares_guest
def test_an_id_that_cannot_be_stored_is_refused_and_changes_nothing(mount, image):
    clone = mount(image, options=MAPS)
    before = clone.snapshot()
    for change in (
        lambda path: os.chown(path, 101000, -1),
        lambda path: os.chown(path, 100001, 7),
        lambda path: os.setxattr(path, ACL, acl([0], [])),
        lambda path: os.setxattr(path, CAPABILITY, capability(7)),
    ):
        with pytest.raises(OSError) as refusal:
            change(clone / "dir/root")
        assert refusal.value.errno == errno.EOVERFLOW
    assert "too large" in shell_as((7, 8), clone / "tmp", "mkdir made", check=False).stderr
    assert clone.snapshot() == before
    assert not os.listdir(clone.upper.path)


@pytest.mark.once
@pytest.mark.spares_guest
def test_an_owner_outside_the_map_is_never_one_inside_it(store, mount):
    image = store.layer()
    image.file("secret", "secret", owner=(70000, 70000), mode=0o600)
    clone = mount(image, options="uidmapping=0:1:65536,gidmapping=0:1:65536", checked=None)
    assert "denied" in shell_as(NOBODY, clone.path, "cat secret", check=False).stderr


@pytest.mark.once
@pytest.mark.spares_guest
def test_a_capability_counts_only_inside_the_container(store, mount):
    image = store.layer()
    shutil.copy("/usr/bin/grep", image / "grep")
    image.set("grep", xattrs={CAPABILITY: capability()})
    script = "./grep CapPrm /proc/self/status"
    assert int(shell_as(USER, mount(image, options="suid").path, script).stdout.split()[1], 16)
    assert not int(shell_as(USER, mount(image, options=MAPS).path, script).stdout.split()[1], 16)


@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "owner"),
    [
        ("squash_to_root", (0, 0)),
        ("squash_to_uid=5,squash_to_gid=6", (5, 6)),
        ("squash_to_uid=5,squash_to_root", (5, 0)),
    ],
)
def test_a_squashed_mount_shows_one_owner_and_keeps_the_stored_ones(mount, image, options, owner):
    mount(image, upper=False).snapshot()
    clone = mount(image, options=options)
    shell_as(owner, clone.path, "echo >made; echo >>dir/user")
    os.chown(clone / "dir/far", *owner)
    assert {entry.owner for entry in clone.snapshot().values()} == {owner}
    stored = [owner_of(clone.upper / name) for name in ("made", "dir/user", "dir/far")]
    assert stored == [(0, 0), (7, 8), (5009, 999)]


def test_a_change_or_an_unmount_leaves_the_ids_of_other_mounts(mount, image):
    changed, twin = mount(image, options=MAPS), mount(image, options=MAPS)
    other = mount(image, options=OTHER_MAPS)
    assert [facts(changed), facts(other)] == [AS_MAPPED, AS_OTHER]
    os.chown(changed / "dir/capable", 100009, -1)
    os.setxattr(changed / "dir/granted", ACL, acl([100009], []))
    for clone in changed, twin, other:
        clone.drop_caches()
    assert owner_of(changed / "dir/capable") == (100009, 200000)
    assert CAPABILITY not in os.listxattr(changed / "dir/capable")
    assert os.getxattr(changed / "dir/granted", ACL) == acl([100009], [])
    assert [facts(twin), facts(other)] == [AS_MAPPED, AS_OTHER]
    assert shell_as(USER, twin / "dir", "cat granted").stdout == "granted"
    for clone in changed, other:
        assert "denied" in shell_as(USER, clone / "dir", "cat granted", check=False).stderr

    for clone in changed, twin:
        clone.unmount()
    other.tenant.sync()
    other.drop_caches()
    assert facts(other) == AS_OTHER
    assert [(other / "dir" / name).read_text() for name in ("root", "link")] == ["root", "user"]


def test_each_mount_keeps_its_map_across_a_failover_and_a_restart(mount, new_tenant, image):
    tenant = new_tenant()
    views = {MAPS: AS_MAPPED, "": AS_STORED, OTHER_MAPS: AS_OTHER}
    clones = [mount(image, tenant=tenant, options=options, checked=None) for options in views]
    facts(clones[0])
    for replace, options in (tenant.fail_over, MAPS), (tenant.restart, OTHER_MAPS):
        replace()
        clones.append(mount(image, tenant=tenant, options=options, checked=None))
        for clone in clones:
            clone.drop_caches()
            assert facts(clone) == views[clone.options]
    assert {each["fast_path"] for each in tenant.status()["mounts"]} == {tenant.bpf == "on"}
    shell_as(USER, clones[0] / "tmp", "echo >made")
    tenant.sync()
    assert owner_of(clones[0].upper / "tmp/made") == (7, 8)
