# SPDX-License-Identifier: Apache-2.0
"""What root's podman does with its storage: diff, commit and build. No container is started."""

import os
import stat
from pathlib import Path

import pytest

from harness import kernel, tree
from limits.usage import fill
from podman import changes
from podman.engine import BASE
from podman.ids import owner_of

pytestmark = [pytest.mark.once, pytest.mark.spares_guest, pytest.mark.timeout(600)]


def test_a_commit_has_the_tree_of_the_container_and_none_of_its_markers(podman):
    container = podman.create(BASE)
    assert podman.chroot(container, changes.SCRIPT + changes.DESCRIBE) == changes.expected()
    podman("commit", "--quiet", container, "localhost/next")

    upper = podman.upper(container)
    assert "trusted.overlay.tenantfs.blocks" in os.listxattr(upper / "data/large")
    assert "trusted.overlay.metacopy" in os.listxattr(upper / "data/mode")
    assert "trusted.overlay.redirect" in os.listxattr(upper / "data/renamed")
    listed = set(podman("diff", container).splitlines())
    assert {"D /data/gone", "C /data/large", "A /data/renamed/deep/file", "C /data/twin"} <= listed
    assert not [line for line in listed if "/bin" in line]
    podman("rm", container)

    assert podman.chroot(podman.create("localhost/next"), changes.DESCRIBE) == changes.expected()
    layer = podman.top_layer("localhost/next")
    assert {"data/.wh.gone", "data/.wh.dir", "data/emptied/.wh.old"} <= layer.keys()
    assert not [name for name in layer if "tenantfs" in name or name.startswith("bin")]
    assert not [key for entry in layer.values() for key in entry.pax_headers if "xattr" in key]
    assert not podman.status()["mounts"]


def test_what_podman_saves_is_imported_as_the_same_tree(podman, scratch):
    container = podman.create(BASE)
    podman.chroot(container, changes.SCRIPT)
    podman("commit", "--quiet", container, "localhost/next")
    expected = tree.snapshot(Path(podman("image", "mount", "localhost/next").strip()))
    podman("image", "unmount", "localhost/next")
    tenant = podman.tenant
    (root := scratch / "root").mkdir()
    for kind in "docker-archive", "oci-archive", "oci-dir":
        saved, place = scratch / kind, f"store={scratch}/{kind}.store"
        podman("save", "--quiet", f"--format={kind}", f"--output={saved}", "localhost/next")
        tenant.run("tenantctl", "import", "-o", place, saved)
        tenant.run("tenantfs", root, "-o", f"tenant={tenant.name},{place},image=next")
        # No layer of podman's has an entry for the root.
        tree.assert_same_tree(tree.snapshot(root) | {".": expected["."]}, expected)
        kernel.umount(root)


def test_an_image_is_the_same_after_podman_has_mounted_its_layer_as_an_upper(podman):
    container = podman.create(BASE)
    with podman.mounted(container) as root:
        os.unlink(root / "data/gone")
        podman("commit", "--quiet", container, "localhost/next")
    before = podman.top_layer("localhost/next").keys()
    assert "D /data/gone" in podman("image", "diff", "localhost/next").splitlines()
    assert podman.top_layer("localhost/next").keys() == before
    with podman.mounted(podman.create("localhost/next")) as root:
        assert not [name for name in os.listdir(root / "data") if "gone" in name]


def test_a_build_of_several_steps_and_stages_gives_the_tree(podman):
    steps = "".join(f"RUN cd /data; {line}\n" for line in changes.SCRIPT.splitlines()[2:4])
    rest = "; ".join(changes.SCRIPT.splitlines()[4:])
    podman.build(
        "localhost/built",
        f"FROM {BASE} AS first\n{steps}RUN set -e; cd /data; {rest}\n"
        "FROM first\nCOPY --from=first /data/large /copy\nCOPY --chown=1000:50 note /\n",
        {"note": "noted\n"},
    )
    script = changes.DESCRIBE + "cmp /copy large; cat /note; stat -c %u:%g /note"
    tree = podman.chroot(podman.create("localhost/built"), script)
    assert tree == changes.expected() + "noted\n1000:50\n"


@pytest.mark.parametrize(
    ("length", "option", "user"),
    [(5000, "uidmapping=:0:200000:5000", 201000), (1, "squash_to_uid=200000", 200000)],
    ids=["shifted", "squashed"],
)
def test_a_user_namespace_has_its_own_ids_and_commits_those_of_the_image(
    podman, length, option, user
):
    root = 200000
    container = podman.create(BASE, f"--uidmap=0:{root}:{length}", f"--gidmap=0:{root}:{length}")
    with podman.mounted(container) as top:
        assert owner_of(top / "bin/busybox") == (root, root)
        assert owner_of(top / "home/user") == (user, user)
        assert (top / "data/twin").read_text() == "linked\n"
        (top / "made").write_text("made")
        os.chown(top / "made", root, root)
        os.chown(top / "data/owner", user, root)
    assert option in podman.mount_options()

    podman("commit", "--quiet", container, "localhost/next")
    with podman.mounted(podman.create("localhost/next")) as top:
        assert owner_of(top / "made") == owner_of(top / "bin/busybox") == (0, 0)
        assert owner_of(top / "home/user") == (1000, 1000)
        assert owner_of(top / "data/owner") == (1000 if user != root else 0, 0)


def test_with_a_force_mask_owners_and_modes_come_from_xattrs(new_podman):
    podman = new_podman(storage='force_mask = "0755"')
    container = podman.create(BASE)
    assert podman.chroot(container, changes.SCRIPT + changes.DESCRIBE) == changes.expected()
    assert "xattr_permissions=2" in podman.mount_options()
    stored = podman.upper(container) / "data/owner"
    assert (owner_of(stored), stat.S_IMODE(stored.stat().st_mode)) == ((0, 0), 0o755)

    # podman 4.3 cannot unpack one under a mask.
    podman.chroot(container, "rm /data/fifo")
    podman("commit", "--quiet", container, "localhost/next")
    layer = podman.top_layer("localhost/next")
    assert (layer["data/owner"].uid, layer["data/owner"].gid) == (1000, 50)
    assert layer["data/mode"].mode & 0o7777 == 0o4710
    assert not [key for entry in layer.values() for key in entry.pax_headers if "xattr" in key]


def test_limits_in_mountopt_bind_a_container_and_spare_its_image(new_podman):
    podman = new_podman(storage='mountopt = "nodev,size=4MB,inodes=500"')
    assert (Path(podman("image", "mount", BASE).strip()) / "bin/busybox").exists()
    podman("image", "unmount", BASE)
    with podman.mounted(podman.create(BASE)) as root:
        assert os.statvfs(root).f_files == 500
        assert fill(root / "filler") == 4 << 20
