# SPDX-License-Identifier: Apache-2.0
"""Mounting images by name, listing them and removing them."""

import json
import os
import shutil

import pytest

from harness import images
from harness.programs import BIN, run, wait_until
from images import archives
from images.archives import Image, entry, layer, tar
from model.effort import LONG

BASE = layer(base="base")
APP = Image(BASE, layer(app="app"))
OTHER = Image(BASE, layer(other="other"), names=["example.com/team/other:2", "other:old"])
NOBODY = 65534


@pytest.mark.guest_once
@pytest.mark.timeout(300)
def test_a_mount_keeps_its_image_through_failovers_though_the_name_moves(
    image_store, store, new_tenant
):
    large = images.noise(300_000)
    old = Image(BASE, tar(*(entry(f"dir{n}/file", large) for n in range(3))))
    image_store.add(old)
    tenant = new_tenant()
    clone = image_store.mount(tenant=tenant, checked=None)
    (clone / "base").write_text("changed")
    image_store.add(APP)

    for number, change in enumerate([tenant.fail_over, tenant.restart, tenant.fail_over]):
        change()
        assert (clone / f"dir{number}/file").read_bytes() == large
        assert {each["id"][7:] for each in image_store.images() if each["in_use"]} == {old.id}
    assert (clone / "base").read_text() == "changed"
    assert not (clone / "app").exists()
    # The MDS waits a minute for a dead client, and so would the tests beside this one.
    if store.kind == "local" or LONG:
        with tenant.without_daemon():
            assert "in use" in image_store.refusal("rmi", old.id)
            assert not image_store.run("rmi", "--unused").stdout

    clone.unmount()
    tenant.run("tenantctl", "rebase", "-o", clone.option_string())
    assert sorted(os.listdir(clone.mount())) == ["app", "base"]
    tenant.sync()
    wait_until(
        lambda: sum(each["in_use"] for each in image_store.images()) == 1, "the old one's release"
    )
    image_store.run("rmi", "--unused")
    assert image_store.stored("layers") == set(APP.diff_ids)


@pytest.mark.spares_guest
def test_a_layer_is_stored_once_and_goes_with_its_last_image(image_store):
    image_store.add(APP)
    first = (image_store.path / "layers" / APP.diff_ids[0] / "tree").stat()
    image_store.add(OTHER)
    assert (image_store.path / "layers" / APP.diff_ids[0] / "tree").stat().st_ino == first.st_ino
    clone = image_store.mount("other:2")

    assert "other:old is in use" in image_store.refusal("rmi", "app", "other:old")
    assert "no image 'typo'" in image_store.refusal("rmi", "app", "typo")
    assert len(image_store.names()) == 3
    assert image_store.run("rmi", "app").stdout.splitlines() == [
        "removed name localhost/app:latest",
        f"removed image sha256:{APP.id}",
        f"removed layer sha256:{APP.diff_ids[1]}",
    ]
    assert (clone / "base").read_text() == "base"

    clone.unmount()
    image_store.tenant.sync()
    image_store.run("rmi", OTHER.id[:12])
    assert image_store.is_empty()


@pytest.mark.stores("ceph")
@pytest.mark.spares_guest
def test_a_key_that_may_only_read_the_store_keeps_an_image_in_use(image_store, new_tenant, scratch):
    image_store.add(APP)
    tenant, path = new_tenant(), image_store.options.removeprefix("store=ceph@").split("/a\\,b")[0]
    run(
        "ceph", "fs", "authorize", "cephfs", f"client.{tenant.name}", path, "r", "-o", scratch / "k"
    )
    key = f"ceph_id={tenant.name},ceph_keyring={scratch / 'k'}"
    clone = image_store.mount(tenant=tenant, upper=False, options=key)
    assert (clone / "app").read_text() == "app"
    assert "in use" in image_store.refusal("rmi", "app")
    assert "localhost/app" in image_store.run("images", "-o", key).stdout
    assert "Permission denied" in image_store.refusal("import", "-o", key, image_store.save(OTHER))


@pytest.mark.once
@pytest.mark.spares_guest
def test_the_list(image_store):
    assert "No such file" in image_store.refusal("images")
    image_store.path.mkdir(parents=True)
    assert image_store.images() == []
    replaced = Image(layer(old="old"))
    for image in replaced, APP, OTHER:
        image_store.add(image)
    image_store.mount()

    assert {each["id"]: each for each in image_store.images()}[f"sha256:{APP.id}"] == {
        "id": f"sha256:{APP.id}",
        "names": ["localhost/app:latest"],
        "created": "2024-05-06T07:08:09Z",
        "size": sum(map(len, APP.layers)),
        "layers": [f"sha256:{each}" for each in APP.diff_ids],
        "in_use": True,
        "upper_layers": [],
    }
    assert [line.split() for line in image_store.run("images").stdout.splitlines()[1:]] == [
        [name, image.id[:12], "2024-05-06", str(len(image.layers)), "0.0", "MiB", in_use]
        for name, image, in_use in [
            ("<none>", replaced, "no"),
            ("example.com/team/other:2", OTHER, "no"),
            ("localhost/app:latest", APP, "yes"),
            ("other:old", OTHER, "no"),
        ]
    ]
    image_store.run("rmi", "other:old")
    assert image_store.stored("images") == {APP.id, OTHER.id, replaced.id}
    assert image_store.names().keys() == {"localhost/app:latest", "example.com/team/other:2"}


@pytest.mark.once
@pytest.mark.spares_guest
def test_an_image_is_found_by_name_by_ending_or_by_id(image_store):
    image_store.add(archives.docker(APP, OTHER))
    image_store.add(APP, "--name", f"sha256:{OTHER.id}")
    for name in "example.com/team/other:2", "team/other:2", OTHER.id[:12], f"sha256:{OTHER.id}":
        assert "other" in image_store.texts(name)
    image_store.add(APP, "--name", "example.org/other:2")
    for name, cause in [
        ("other:2", "could be example.com/team/other:2 or example.org/other:2"),
        ("other", "no image 'other'"),
        ("pp", "no image 'pp'"),
        ("../lock", "bad image name"),
    ]:
        assert cause in image_store.prepare(name).try_mount().stderr


@pytest.mark.spares_guest
def test_a_mount_names_what_is_wrong_with_the_store(image_store):
    def refusal(**keywords):
        clone = image_store.prepare(**keywords)
        result = clone.try_mount()
        assert result.returncode and not clone.is_mounted()
        return result.stderr

    assert "No such file" in refusal()
    image_store.path.mkdir(parents=True)
    assert "nothing has been imported" in refusal()
    image_store.add(APP)
    assert "cannot go with 'lowerdir'" in refusal(options="lowerdir=/")
    shutil.rmtree(image_store.path / "layers" / APP.diff_ids[1])
    assert f"{APP.diff_ids[1]}/tree: No such file" in refusal()
    (image_store.path / "images" / APP.id).write_text("{")
    assert "is damaged" in refusal()
    # Nothing tells which layers a damaged image needs.
    assert "is damaged" in image_store.refusal("rmi", "--unused")
    assert image_store.stored("layers") == {APP.diff_ids[0]}

    image_store.add(APP)
    assert image_store.texts() == {"base": "base", "app": "app"}
    (image_store.path / "format").write_text("tenantfs image store 2\n")
    for line in (
        refusal(),
        image_store.refusal("images"),
        image_store.refusal("import", image_store.save(APP)),
    ):
        assert "version 2 is newer" in line


@pytest.mark.spares_guest
def test_check_and_warm_take_an_image(image_store, store, new_tenant):
    large, tenant = images.noise(1 << 20), new_tenant()
    image_store.add(Image(BASE, tar(entry("large", large))))
    tenant.run("tenantctl", "warm", "-o", f"image=app,{image_store.options},tenant={tenant.name}")
    clone = image_store.mount(tenant=tenant)
    with tenant.counting() as counts:
        assert (clone / "large").read_bytes() == large
    assert store.kind == "local" or counts["backend_read_bytes"] == 0
    (clone / "large").chmod(0o600)
    clone.unmount()
    assert clone.check()["problems"] == []
    image_store.add(Image(BASE, tar(entry("large", b"another"))))
    assert clone.check()["problems"] == []
    tenant.run("tenantctl", "rebase", "--force", "-o", clone.option_string())
    assert [each["kind"] for each in clone.check()["problems"]] == ["lost_origin"]


@pytest.mark.once
@pytest.mark.spares_guest
def test_the_default_store(image_store, new_tenant, scratch):
    tenant, var = new_tenant(), scratch / "var"
    (scratch / "root").mkdir()
    var.mkdir()
    script = f"""mount --bind {var} /var/lib; tenantctl images --json
        tenantctl import -q {image_store.save(APP)} >/dev/null
        tenantfs root -o image=app,tenant={tenant.name}; cat root/app
        tenantctl stop {tenant.name}"""
    env = tenant.env | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    assert run("unshare", "-m", "sh", "-ec", script, env=env, cwd=scratch).stdout == "[]\napp"
    assert os.listdir(var / "tenantfs/store/images") == [APP.id]


@pytest.mark.once
@pytest.mark.spares_guest
def test_a_user_imports_only_what_can_be_stored_faithfully(image_store, scratch):
    home = scratch / "home"
    home.mkdir()
    os.chown(home, NOBODY, NOBODY)
    for program in "tenantctl", "tenantfs-images":
        shutil.copy(BIN / program, scratch)
    env = {"HOME": str(home), "ASAN_OPTIONS": "detect_leaks=0"}

    def user(*arguments):
        ids = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        return run(scratch / "tenantctl", *arguments, env=env, check=False, **ids)

    assert "without root" in user("import", image_store.save(APP)).stderr
    own = {"uid": NOBODY, "gid": NOBODY}
    closed = archives.directory("closed", mode=0o500, **own), entry("closed/f", b"f", mode=0, **own)
    image = Image(tar(archives.directory(".", **own), *closed, entry("closed/.wh..wh..opq")))
    assert user("import", image_store.save(image)).returncode == 0
    assert json.loads(user("images", "--json").stdout)[0]["id"] == f"sha256:{image.id}"
    store = home / ".local/share/tenantfs/store"
    tree = store / "layers" / image.diff_ids[0] / "tree"
    assert os.getxattr(tree / "closed", "user.overlay.opaque") == b"y"
    assert user("rmi", "app").returncode == 0
    assert os.listdir(store / "layers") == os.listdir(store / "staging") == []
