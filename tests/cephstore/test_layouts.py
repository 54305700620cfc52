# SPDX-License-Identifier: Apache-2.0
"""A file is stored in the pool and namespace of the directory where it ends up."""

import os

import pytest

from harness.images import noise
from harness.programs import run
from volumes.rig import opened

pytestmark = [pytest.mark.stores("ceph"), pytest.mark.modes("off"), pytest.mark.spares_guest]


def set_namespace(directory, name):
    os.setxattr(directory, "ceph.dir.layout.pool_namespace", name.encode())


def namespace_of(path):
    layout = dict(
        word.split("=") for word in os.getxattr(path, "ceph.file.layout").decode().split()
    )
    return layout.get("pool_namespace", "")


def prepare_in_work(directory):
    """Each way in which a file comes out of the work area. Returns their names."""
    for name in "whole", "partial":
        with opened(directory / name) as file:
            os.write(file, b"changed")
    (directory / "attributes").chmod(0o600)
    (directory / "deleted").unlink()
    (directory / "deleted").write_text("again")
    with opened(directory, os.O_TMPFILE | os.O_WRONLY) as file, opened(directory, 0) as parent:
        os.write(file, b"temporary")
        os.link(f"/proc/self/fd/{file}", "linked", dst_dir_fd=parent, follow_symlinks=True)
    return ["whole", "partial", "attributes", "deleted", "linked"]


@pytest.mark.parametrize(
    ("work", "upper", "inner"),
    [("work", "", None), ("", "upper", None), ("", "", "inner"), ("both", "both", "")],
)
def test_files_from_the_work_area_get_the_layout_of_their_directory(
    store, mount, tenant, work, upper, inner
):
    files = {"whole": "small", "partial": noise(2 << 20), "attributes": "a", "deleted": "d"}
    clone = mount.prepare(store.layer({f"dir/sub/{name}": data for name, data in files.items()}))
    for layer, namespace in (clone.work, work), (clone.upper, upper):
        if namespace:
            set_namespace(layer.path, namespace)
    if inner is not None:
        set_namespace(clone.upper.dir("dir"), inner or "none")
    if inner == "":
        os.removexattr(clone.upper / "dir", "ceph.dir.layout.pool_namespace")
    names = prepare_in_work(clone.mount() / "dir/sub")
    tenant.sync()
    found = {name: namespace_of(clone.upper / "dir/sub" / name) for name in names}
    assert found == dict.fromkeys(names, upper if inner is None else inner)


def test_a_stream_gets_the_layout_of_its_directory_and_the_log_that_of_the_layer(
    store, mount, tenant
):
    clone, data = mount.prepare(store.layer()), noise(6 << 20)
    set_namespace(clone.upper.path, "upper")
    set_namespace(clone.upper.dir("dir"), "inner")
    (clone.mount() / "dir/new").mkdir()
    names = {"stream": "upper", "dir/stream": "inner", "dir/new/stream": "inner"}
    for name in names:
        with opened(clone / name, os.O_WRONLY | os.O_CREAT) as file, opened(clone.path, 0) as root:
            # In several rounds, before the file has its name in CephFS.
            for offset in range(0, len(data), 2 << 20):
                os.write(file, data[offset : offset + (2 << 20)])
                os.fsync(root)
    tenant.sync()
    assert {name: namespace_of(clone.upper / name) for name in names} == names
    assert all((clone.upper / name).read_bytes() == data for name in names)
    (head,) = (each for layer in (clone.upper, clone.work) for each in layer.path.glob("**/head"))
    assert {namespace_of(each) for each in head.parent.iterdir()} == {"upper"}


@pytest.mark.host_only("it runs the ceph command")
def test_a_usual_key_is_enough_for_the_layout_of_the_upper_layer(store, mount, tenant, scratch):
    """Such a key may not set layouts, and sees only its own filesystem in the monitors' map."""
    keyring = scratch / "keyring"
    run("ceph", "fs", "authorize", "cephfs", f"client.{tenant.name}", "/", "rw", "-o", keyring)
    options = f"ceph_id={tenant.name},ceph_keyring={keyring}"
    clone = mount.prepare(store.layer({"file": "image"}), options=options)
    set_namespace(clone.upper.path, "upper")
    (clone.mount() / "file").write_text("changed")
    tenant.sync()
    assert namespace_of(clone.upper / "file") == "upper"
    assert "cannot" not in tenant.log() and "may not" not in tenant.log()


def test_a_deleted_file_outlasts_a_failover_after_the_layout_has_changed(store, mount, tenant):
    clone = mount(store.layer())
    (clone / "file").write_text("data")
    with opened(clone / "file", os.O_RDONLY | os.O_DIRECT) as file:
        (clone / "file").unlink()
        tenant.sync()
        set_namespace(clone.upper.path, "later")
        tenant.fail_over()
        assert os.read(file, 4096) == b"data"
