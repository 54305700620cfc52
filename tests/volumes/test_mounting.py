# SPDX-License-Identifier: Apache-2.0
"""What can be mounted as a volume, and what is refused."""

import os

import pytest

from harness.programs import run
from harness.store import Layer
from volumes.rig import usual_modes

pytestmark = [usual_modes, pytest.mark.spares_guest]


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "No such file"), ("file", "Not a directory")]
)
def test_a_volume_must_be_a_directory(volume, store, name, cause):
    layer = Layer(store, store.layer({"file": ""}) / name)
    result = volume(of=layer, mounted=False).try_mount()
    assert result.returncode != 0
    assert f"volume {layer.spec}: {cause}" in result.stderr


@pytest.mark.once
@pytest.mark.parametrize("verb", ["warm", "flatten"])
def test_jobs_on_an_image_refuse_a_volume(volume, tenant, verb):
    result = tenant.run("tenantctl", verb, volume().path, check=False)
    assert result.returncode != 0
    assert "it is a volume" in result.stderr


@pytest.mark.stores("ceph")
def test_a_snapshot_is_a_volume_too(volume, store):
    live = store.layer({"dir/file": "then"})
    (live / ".snap/one").mkdir()
    live.file("dir/file", "now")
    v = volume(of=Layer(store, live / ".snap/one"), options="ro")
    assert os.listdir(v / "dir") == ["file"]
    assert (v / "dir/file").read_text() == "then"
    v.unmount()
    (live / ".snap/one").rmdir()


@pytest.mark.stores("ceph")
def test_a_key_for_the_volume_alone_can_lock(volume, store, new_tenant, locker, scratch):
    layer, tenant = store.layer({"dir/file": ""}), new_tenant()
    caps = "mon", "allow r", "osd", "allow rw tag cephfs data=*"
    caps += "mds", f"allow rw path={layer.spec.removeprefix('ceph@')}"
    run("ceph", "auth", "get-or-create", f"client.{tenant.name}", *caps, "-o", scratch / "key")
    options = f"ceph_id={tenant.name},ceph_keyring={scratch / 'key'}"
    v = volume(of=layer, tenant=tenant, options=options)
    assert locker(v / "dir/file").takes("flock")
    assert not locker(layer / "dir/file").takes("flock")
