# SPDX-License-Identifier: Apache-2.0
"""An upper layer keeps the image that it was written over."""

import fcntl
import hashlib
import os
import shutil
import socket
import struct
import subprocess

import pytest

from harness import images
from harness.programs import run, wait_until
from harness.store import Layer
from images import archives
from images.archives import Image, directory, entry, layer, tar

pytestmark = pytest.mark.spares_guest

PREFIX = "trusted.overlay.tenantfs."
RECORD = PREFIX + "image"
DATA = images.noise(300_000)
EDITED = b"EDIT" + DATA[4:]
OLD = Image(tar(entry("data", DATA), entry("version", b"old")))
NEW = Image(tar(entry("data", images.noise(300_000, seed=1)), entry("version", b"new")))
OTHER = Image(layer(other="other"), names=["other"])


def stop(clone):
    clone.unmount()
    clone.tenant.sync()
    return clone


def edited(image_store, **keywords):
    """A stopped container of the old image, which borrows most of a file from it."""
    clone = image_store.mount("app", **keywords)
    with open(clone / "data", "r+b") as file:
        file.write(b"EDIT")
    return stop(clone)


def over(image_store, clone, name, **keywords):
    """The same upper layer with another image=."""
    return image_store.prepare(name, upper=clone.upper, work=clone.work, **keywords)


def assert_is_whole(clone):
    clone.mount()
    assert ((clone / "data").read_bytes(), (clone / "version").read_text()) == (EDITED, "old")
    stop(clone)


def ctl(clone, verb, *arguments):
    return clone.tenant.run("tenantctl", verb, "-o", clone.option_string(), *arguments, check=False)


def uppers_of(image_store, image):
    return next(each["upper_layers"] for each in image_store.images() if each["id"][7:] == image.id)


def test_a_name_that_has_moved_still_gives_a_container_its_image(image_store, scratch):
    image_store.add(OLD)
    clone = edited(image_store)
    image_store.add(NEW)
    for name in "app", OLD.id[:12], "localhost/app:latest":
        assert_is_whole(over(image_store, clone, name))
    assert clone.check()["problems"] == []
    assert ctl(clone, "export", scratch / "layer.tar").returncode == 0
    run("tar", "-C", scratch, "-xf", scratch / "layer.tar", "data")
    assert (scratch / "data").read_bytes() == EDITED
    assert (image_store.mount("app") / "version").read_text() == "new"


@pytest.mark.once
def test_a_name_that_has_been_removed_does_too(image_store):
    image_store.add(Image(*OLD.layers, names=["localhost/app", "spare"]))
    clone = edited(image_store)
    image_store.run("rmi", "app")
    assert_is_whole(clone)


def test_another_image_is_refused_by_name(image_store, mount, store, scratch):
    image_store.add(archives.docker(OLD, OTHER))
    clone = edited(image_store)
    wrong = over(image_store, clone, "other")
    plain = mount.prepare(store.layer(), upper=clone.upper, work=clone.work)
    own = f"image {OLD.id[:12]} (localhost/app:latest)"
    for each, name in (wrong, f"{OTHER.id[:12]} (other:latest)"), (plain, "lowerdir"):
        for result in [
            each.try_mount(),
            each.try_check(),
            each.try_check("--repair"),
            ctl(each, "export", scratch / "layer.tar"),
        ]:
            assert result.returncode == 1
            assert own in result.stderr
            assert name in result.stderr
    assert_is_whole(clone)


@pytest.mark.once
def test_an_emptied_upper_layer_takes_any_image(image_store):
    image_store.add(OLD)
    clone = edited(image_store)
    image_store.add(NEW)
    (clone.upper / "data").unlink()
    assert uppers_of(image_store, OLD) == []
    assert (clone.mount() / "version").read_text() == "new"
    (clone / "file").touch()
    assert len(uppers_of(image_store, NEW)) == 1


def test_a_flattened_layer_can_be_moved_to_another_image(image_store, mount, store):
    image_store.add(OLD)
    clone = edited(image_store)
    image_store.add(NEW)
    assert "/data borrows" in ctl(clone, "rebase").stderr
    assert_is_whole(clone)

    clone.tenant.run("tenantctl", "flatten", clone.mount().path)
    assert str(clone.path) in ctl(clone, "rebase").stderr
    assert ctl(stop(clone), "rebase").returncode == 0
    assert (len(uppers_of(image_store, OLD)), len(uppers_of(image_store, NEW))) == (0, 1)
    clone.mount()
    assert ((clone / "data").read_bytes(), (clone / "version").read_text()) == (EDITED, "new")

    plain = mount.prepare(store.layer(), upper=stop(clone).upper, work=clone.work)
    assert ctl(plain, "rebase").returncode == 0
    assert os.listdir(plain.mount()) == ["data"]


@pytest.mark.once
def test_a_layer_is_not_moved_while_a_crash_hides_a_file_that_borrows(image_store):
    image_store.add(OLD)
    clone = edited(image_store)
    image_store.add(NEW)
    (clone.upper / "own").touch()
    number = (clone.upper / "data").stat().st_ino
    (clone.upper / "data").rename(clone.work / "tenantfs/1")
    intent = f"{clone.upper.path.stat().st_ino}\0M{number}.000000000\0u/data\0w/1\0end\0"
    os.setxattr(clone.work / "tenantfs", PREFIX + "intent", intent.encode())
    assert "tenantctl check" in ctl(clone, "rebase").stderr
    assert_is_whole(clone)


@pytest.mark.once
def test_trying_an_image_repairs_nothing(image_store):
    image_store.add(OLD)
    clone = edited(image_store)
    image_store.add(NEW)
    blocks = os.getxattr(clone.upper / "data", PREFIX + "blocks")
    os.setxattr(clone.upper / "data", PREFIX + "blocks", b"damaged")
    assert "cannot tell whether /data borrows" in ctl(clone, "rebase").stderr
    os.removexattr(clone.upper.path, RECORD)
    stop(over(image_store, clone, OLD.id, checked=None).mount())
    assert "lost+found" not in os.listdir(clone.upper.path)
    os.setxattr(clone.upper / "data", PREFIX + "blocks", blocks)
    assert_is_whole(over(image_store, clone, OLD.id))


def lock_name(file, name):
    """As docs/images.md specifies. Closing the file lets go."""
    offset = int(hashlib.sha256(name.encode()).hexdigest()[:15], 16)
    request = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0)
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, request)


@pytest.mark.stores("local")
def test_an_image_stays_if_its_other_name_moves_during_rmi(image_store):
    image_store.add(Image(*OLD.layers, names=["localhost/app", "first", "second"]))
    clone = edited(image_store)
    command = image_store.command("rmi", "first", "second")
    with open(image_store.path / "lock", "r+b") as lock:
        # rmi will wait here, having decided what may go.
        lock_name(lock, "second:latest")
        rmi = subprocess.Popen(command, env=image_store.tenant.env, stdout=subprocess.DEVNULL)
        wait_until(lambda: len(image_store.stored("names")) == 2, "rmi to remove a name")
        image_store.add(NEW)
    assert rmi.wait() == 0
    assert image_store.stored("images") == {OLD.id, NEW.id}
    assert len(uppers_of(image_store, OLD)) == 1
    assert_is_whole(clone)


@pytest.mark.once
def test_rmi_removes_only_what_it_is_asked_to(image_store):
    for image in OLD, NEW, OTHER:
        image_store.add(image)
    image_store.run("rmi", "other")
    assert image_store.stored("images") == {OLD.id, NEW.id}
    image_store.run("rmi", "--unused")
    assert image_store.stored("images") == {NEW.id}


@pytest.mark.parametrize("kind", ["local", "ceph"])
def test_an_image_stays_until_its_upper_layer_is_deleted(image_store, request, kind):
    image_store.add(OLD)
    upper = request.getfixturevalue(f"{kind}_store").layer(name="an upper")
    clone = edited(image_store, upper=upper)
    place = upper.spec if kind == "ceph" else f"{socket.gethostname()}:{upper.path}"
    assert uppers_of(image_store, OLD) == [place]
    assert place in image_store.refusal("rmi", "app")
    image_store.add(NEW)
    assert f"kept image sha256:{OLD.id}" in image_store.run("rmi", "--unused").stdout

    moved = upper.path.rename(f"{upper.path} moved")
    assert "is needed by" in image_store.refusal("rmi", OLD.id)
    run("cp", "-a", moved, upper.path)
    assert_is_whole(clone)
    shutil.rmtree(moved)
    assert "is needed by" in image_store.refusal("rmi", OLD.id)

    shutil.rmtree(upper.path)
    image_store.run("rmi", "--unused")
    assert (image_store.stored("images"), image_store.stored("holds")) == ({NEW.id}, set())


@pytest.mark.once
def test_a_layer_that_cannot_be_checked_keeps_its_image(image_store, local_store):
    """Another host cannot tell that it was deleted, nor can this one without its filesystem."""

    def on_another_host(*arguments):
        renamed = "unshare", "--uts", "sh", "-c", 'hostname elsewhere && exec "$@"', "sh"
        return run(
            *renamed,
            *image_store.command("rmi", *arguments),
            env=image_store.tenant.env,
            check=False,
        )

    image_store.add(OLD)
    disk = local_store.layer(name="disk")
    clone = edited(image_store, upper=Layer(local_store, disk.dir("upper")))
    run("mount", "-t", "tmpfs", "tmpfs", disk.path)
    try:
        assert "cannot be checked from here" in image_store.refusal("rmi", "app")
    finally:
        run("umount", disk.path)
    assert_is_whole(clone)

    shutil.rmtree(clone.upper.path)
    assert "cannot be checked from here" in on_another_host("app").stderr
    image_store.run("rmi", "--unused")
    assert on_another_host("app").returncode == 0
    assert image_store.is_empty()


@pytest.mark.once
def test_a_forced_removal_is_named_at_the_next_mount_and_can_be_undone(image_store):
    image_store.add(OLD)
    clone = edited(image_store)
    image_store.add(NEW)
    assert "only to images that you name" in image_store.refusal("rmi", "--force", "--unused")
    image_store.run("rmi", "--force", OLD.id)
    assert not image_store.stored("holds")
    assert f"does not have image {OLD.id[:12]} (localhost/app:latest)" in clone.try_mount().stderr
    image_store.add(OLD, "--name", "again")
    assert_is_whole(clone)
    assert len(uppers_of(image_store, OLD)) == 1


def test_a_layer_without_a_record_gets_one_only_for_an_image_that_fits(image_store):
    image_store.add(OLD)
    clone = edited(image_store)
    os.removexattr(clone.upper.path, RECORD)
    shutil.rmtree(image_store.path / "holds")
    image_store.add(NEW)
    assert (
        f"/data borrows from a file that is not in image {NEW.id[:12]}" in clone.try_mount().stderr
    )
    assert_is_whole(over(image_store, clone, OLD.id))
    assert "is needed by" in image_store.refusal("rmi", OLD.id)


@pytest.mark.once
def test_a_damaged_record_is_refused_until_a_rebase(image_store):
    image_store.add(OLD)
    clone = edited(image_store)
    os.setxattr(clone.upper.path, RECORD, b"")
    assert "record of its image is damaged" in clone.try_mount().stderr
    assert "is needed by" in image_store.refusal("rmi", "app")
    assert ctl(clone, "rebase").returncode == 0
    assert_is_whole(clone)


@pytest.mark.stores("ceph")
def test_a_key_that_may_only_read_the_store(image_store, new_tenant, local_store, scratch):
    image_store.add(archives.docker(OLD, Image(*OTHER.layers, names=["other", "spare"])))
    tenant, path = new_tenant(), image_store.options.removeprefix("store=ceph@").split("/a\\,b")[0]
    name, keyring = f"client.{tenant.name}", scratch / "keyring"
    run("ceph", "fs", "authorize", "cephfs", name, path, "r", "-o", keyring)
    key = f"ceph_id={tenant.name},ceph_keyring={keyring}"
    clone = edited(image_store, tenant=tenant, upper=local_store.layer(), options=key)
    image_store.add(NEW)
    assert_is_whole(clone)
    assert uppers_of(image_store, OLD) == []
    assert ctl(over(image_store, clone, OLD.id), "rebase").returncode == 0
    assert "is needed by" in image_store.refusal("rmi", OLD.id)
    assert_is_whole(clone)


def make_version_1(image_store, digest):
    """A stored layer as it was before implied directories had a marker."""
    stored = image_store.path / "layers" / digest
    (stored / "version").unlink()
    for path, _, _ in os.walk(stored / "tree"):
        for name in os.listxattr(path):
            if name.endswith(("tenantfs.implied", "tenantfs.inventory")):
                os.removexattr(path, name)


def test_importing_again_mends_an_old_layer_under_its_containers(image_store):
    base = tar(directory("tmp", mode=0o1777), directory("root", mode=0o700))
    image = Image(base, tar(entry("data", DATA), entry("version", b"old"), entry("root/file")))
    image_store.add(image)
    make_version_1(image_store, image.diff_ids[1])
    clone = edited(image_store)
    assert clone.mount().snapshot()["root"].mode == 0o755
    stop(clone)

    assert "upgrading" in image_store.add(image).stderr
    assert_is_whole(clone)
    assert clone.mount().snapshot()["root"].mode == 0o700
    assert image_store.add(image).stderr.count("already stored") == 2
