# SPDX-License-Identifier: Apache-2.0
"""tenantctl export: podman makes of the layer the tree that the mount showed."""

import os
import random
import shutil
import socket
import stat
import struct
import subprocess
import tarfile

import pytest

from export.archives import write_image
from harness import kernel, tree
from harness.programs import run, wait_until
from model import generate, runner

pytestmark = pytest.mark.host_only("it reads layers that are not mounted, and podman is slow there")

MIB = 1 << 20
LARGE = random.Random(1).randbytes(3 * MIB)
NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)


def try_export(clone, *arguments, **options):
    command = "tenantctl", "export", "-o", clone.option_string(), *arguments
    return clone.tenant.run(*command, check=False, **options)


def export(clone, path, *flags):
    clone.unmount()
    result = try_export(clone, *flags, path)
    assert (result.returncode, result.stderr) == (0, "")
    return path


def members(archive):
    with tarfile.open(archive) as layer:
        return {member.name: member for member in layer}


def below_root(snapshot):
    """podman gives the root attributes of its own."""
    return {name: entry for name, entry in snapshot.items() if name != "."}


def write_at(path, offset, data):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), data, offset)


def new_image(store):
    names = "gone", "mode", "moved", "to-dir", "kept", "n" * 255, "to-file/a", "tree/sub/a"
    image = store.layer({name: name for name in names})
    image.add({"emptied/old": "", "from/sub/a": "a", "from/b": "b", "from/c": "c", "onto/x": ""})
    image.add({"large": LARGE, "cut": LARGE, "one/a": "1", "two/b": "2", "quiet/deep/file": "q"})
    for name in "written", "chmodded", "lessened", "carried", "untouched":
        image.file(f"links/{name}", name)
        image.link(f"far/away/{name}", f"links/{name}")
    image.link("from/carried", "links/carried")
    return image


def change_names(root):
    for name in "gone", "n" * 255, "to-dir":
        (root / name).unlink()
    for name in "tree", "emptied", "to-file", "onto":
        shutil.rmtree(root / name)
    for name in "emptied", "to-dir", "new/empty":
        (root / name).mkdir(parents=True)
    for name in "emptied/new", "to-file", "caf\udce9 \n", "new/" + "l" * 255:
        (root / name).write_text("new")
    (root / "moved").rename(root / "new/moved")
    (root / "from").rename(root / "onto")
    (root / "onto/c").unlink()
    for old, new in ("one", "spare"), ("two", "one"), ("spare", "two"):
        (root / old).rename(root / new)
    (root / "new/symlink").symlink_to("t" * 300)
    os.mkfifo(root / "new/fifo")
    os.mknod(root / "new/null", stat.S_IFCHR | 0o666, os.makedev(1, 3))


def change_files(root):
    write_at(root / "large", MIB + 5, b"changed")
    os.truncate(root / "cut", MIB)
    os.truncate(root / "cut", 2 * MIB)
    os.chown(root / "mode", 3_000_000, 34)
    (root / "mode").chmod(0o4711)
    os.setxattr(root / "mode", "user.binary", b"\0\xff\n")
    os.utime(root / "mode", ns=(0, 1234567890123456789))
    write_at(root / "links/written", 0, b"W")
    os.setxattr(root / "links/written", "security.capability", NET_RAW)
    (root / "links/chmodded").chmod(0o600)
    (root / "links/lessened").unlink()
    os.link(root / "kept", root / "new/kept")
    os.link(root / "to-file", root / "new/twin")


def test_podman_loads_each_kind_of_change_to_the_same_tree(store, mount, scratch, podman_tree):
    image = new_image(store)
    clone = mount(image)
    change_names(clone.path)
    change_files(clone.path)
    shown = below_root(clone.snapshot())
    clone.unmount()
    clone.tenant.sync()
    stored = clone.upper.snapshot(), clone.work.snapshot()

    layer = export(clone, scratch / "layer.tar")
    # Through ceph-fuse the size of a directory may change while tar reads it.
    loaded = podman_tree(mount(image, upper=False, checked=None).path, layer)
    tree.assert_same_tree(below_root(tree.snapshot(loaded)), shown)
    assert (clone.upper.snapshot(), clone.work.snapshot()) == stored
    assert b"overlay" not in layer.read_bytes() and b"tenantfs" not in layer.read_bytes()
    held = members(layer)
    assert not [name for name in held if "quiet" in name or "untouched" in name]
    # With overlayfs a link cannot lead into another layer.
    assert {member.linkname for member in held.values() if member.islnk()} <= held.keys()
    assert export(clone, scratch / "again.tar").read_bytes() == layer.read_bytes()


def remove_what_oci_lacks(root):
    """And times before 1970, which podman does not set."""
    for parent, dirs, files in os.walk(root, topdown=False):
        for name in dirs + files:
            path = os.path.join(parent, name)
            status = os.lstat(path)
            is_whiteout = stat.S_ISCHR(status.st_mode) and not status.st_rdev
            if name.startswith(".wh.") or stat.S_ISSOCK(status.st_mode) or is_whiteout:
                (shutil.rmtree if stat.S_ISDIR(status.st_mode) else os.unlink)(path)
                continue
            if status.st_mtime_ns < 0:
                os.utime(path, follow_symlinks=False)
            remove_markers(path)
    remove_markers(root)


def remove_markers(path):
    for name in os.listxattr(path, follow_symlinks=False):
        if "overlay" in name:
            os.removexattr(path, name, follow_symlinks=False)


@pytest.mark.once
@pytest.mark.parametrize("seed", range(int(os.environ.get("TENANTFS_EXPORT_SEEDS", "4"))))
def test_podman_loads_random_changes_to_the_same_tree(
    store, tenant, mount, scratch, podman_tree, seed
):
    rng = random.Random(seed)
    setup = generate.random_setup(rng)
    with runner.running(setup | {"clones": setup["clones"][:1]}, store, tenant, scratch) as model:
        pair, chooser = model.pairs[0], generate.Chooser(rng)
        for _ in range(200):
            pair.apply(*chooser.choose(pair.oracle))
        pair.release()
        remove_what_oci_lacks(pair.clone.path)
        shown = below_root(pair.clone.snapshot())
        base = mount(*pair.clone.lowers, upper=False, checked=None)
        loaded = podman_tree(base.path, export(pair.clone, scratch / "layer.tar"))
        base.unmount()
        model.pairs.clear()
    # podman keeps only some kinds of xattr. A link count may include names that a layer hides.
    found = below_root(tree.snapshot(loaded))
    for entry in *found.values(), *shown.values():
        entry.links = entry.links if entry.type == "-" else ()  # vfs copies the others apart.
    tree.assert_same_tree(found, shown, ignore={"xattrs", "nlink"})


@pytest.fixture
def changed(store, mount):
    clone = mount(store.layer({"large": LARGE, "dir/file": "old"}), checked=None)
    write_at(clone / "large", 0, b"new")
    return clone


@pytest.mark.once
@pytest.mark.parametrize(("suffix", "magic"), [("gz", b"\x1f\x8b"), ("zst", b"\x28\xb5\x2f\xfd")])
def test_podman_loads_a_compressed_layer(changed, scratch, podman_tree, suffix, magic):
    shown = below_root(changed.snapshot())
    layer = export(changed, scratch / f"layer.tar.{suffix}")
    assert layer.read_bytes().startswith(magic)
    loaded = podman_tree(changed.lowers[0].path, layer)
    tree.assert_same_tree(below_root(tree.snapshot(loaded)), shown)
    flag = "--compress=" + {"gz": "gzip", "zst": "zstd"}[suffix]
    assert export(changed, scratch / "named", flag).read_bytes() == layer.read_bytes()


def test_a_layer_goes_onto_the_image_that_was_imported(
    store, local_store, tenant, scratch, podman_tree
):
    base = local_store.layer({"large": LARGE, "dir/small": "s", "dir/gone": "g"})
    run("tar", "--format=posix", "-C", base.path, "-cf", scratch / "base.tar", ".")
    write_image(scratch / "image.tar", "localhost/base:1", [scratch / "base.tar"])
    place = f"store={store.layer().spec}"
    tenant.run("tenantctl", "import", "--quiet", "-o", place, scratch / "image.tar")
    options = f"image=localhost/base:1,{place},tenant={tenant.name}"
    options += f",upperdir={store.layer().spec},workdir={store.layer().spec}"
    (root := scratch / "root").mkdir()
    tenant.run("tenantfs", root, "-o", options)
    tenant.watch()
    write_at(root / "large", MIB, b"new")
    (root / "dir/gone").unlink()
    (root / "dir").rename(root / "moved")
    shown = below_root(tree.snapshot(root))
    kernel.umount(root)

    tenant.run("tenantctl", "export", "-o", options, scratch / "layer.tar")
    loaded = podman_tree(base.path, scratch / "layer.tar")
    tree.assert_same_tree(below_root(tree.snapshot(loaded)), shown)


def start_export(clone, target):
    command = clone.tenant.bin / "tenantctl", "export", "-o", clone.option_string(), target
    return subprocess.Popen(command, env=clone.tenant.env, stdout=subprocess.PIPE)


@pytest.mark.once
def test_it_writes_to_a_pipe_and_frees_the_layer_if_the_reader_goes(changed, scratch):
    expected = export(changed, scratch / "layer.tar").read_bytes()
    with start_export(changed, "-") as whole:
        assert whole.stdout.read() == expected
    assert whole.returncode == 0

    with start_export(changed, "-") as abandoned:
        abandoned.stdout.read(1)
        assert "in use" in changed.try_mount().stderr
    assert abandoned.returncode != 0
    wait_until(lambda: changed.try_mount().returncode == 0, "the layer to be free")


@pytest.mark.stores("ceph")
def test_it_fails_if_another_tenant_mounts_the_layer_meanwhile(changed, new_tenant):
    changed.unmount()
    with start_export(changed, "-") as stalled:
        stalled.stdout.read(1)
        changed.tenant = new_tenant()
        changed.mount()
        written = stalled.stdout.read()
    assert stalled.returncode == 1 and not written.endswith(bytes(1024))


@pytest.mark.once
def test_a_mount_over_the_layer_keeps_its_lock_after_the_export(changed, mount, new_tenant):
    changed.unmount()
    with start_export(changed, "-") as stalled:
        stalled.stdout.read(1)
        mount(changed.upper, *changed.lowers, checked=None)
        stalled.stdout.read()
    assert stalled.returncode == 0
    changed.tenant = new_tenant()
    assert "in use" in changed.try_mount().stderr


def test_owners_modes_and_types_come_from_podmans_xattr(store, mount, scratch):
    image = store.layer({"old": "text"})
    clone = mount(image, options="xattr_permissions=2,bpf=auto", checked=None)
    os.mkfifo(clone / "fifo", 0o640)
    os.chown(clone / "fifo", 7, 8)
    (clone / "old").chmod(0o4711)
    found = members(export(clone, scratch / "layer.tar"))
    fifo, old = found["fifo"], found["old"]
    assert fifo.isfifo() and (fifo.mode, fifo.uid, fifo.gid) == (0o640, 7, 8)
    assert (old.mode, old.size) == (0o4711, 4)
    assert not [key for each in found.values() for key in each.pax_headers if "xattr" in key]


@pytest.mark.once
def test_a_failure_leaves_a_stream_without_an_end(changed):
    (changed / "dir/.wh.x").touch()
    changed.unmount()
    with start_export(changed, "-") as failing:
        written = failing.stdout.read()
    assert failing.returncode == 1 and not written.endswith(bytes(1024))


@pytest.mark.once
def test_a_daemon_that_it_started_is_gone_afterwards(changed, scratch, new_tenant):
    changed.unmount()
    changed.tenant.sync()
    changed.tenant = new_tenant()
    assert set(members(export(changed, scratch / "layer.tar"))) == {".", "large"}
    assert not changed.tenant.processes()


@pytest.mark.once
def test_a_socket_is_left_out_with_a_warning(changed, scratch):
    (changed / "dir/file").unlink()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(changed / "dir/file"))
    changed.unmount()
    result = try_export(changed, scratch / "layer.tar")
    assert result.returncode == 0 and "warning: /dir/file: left out" in result.stderr
    assert set(members(scratch / "layer.tar")) == {".", "large", "dir", "dir/.wh.file"}


def replace_origin(clone):
    clone.unmount()
    clone.lowers[0].file("large", "another")


REFUSALS = {
    "/dir/.wh.x: an OCI layer cannot hold a name": lambda c: (c / "dir/.wh.x").touch(),
    "/zero: an OCI layer cannot hold the device": lambda c: os.mknod(c / "zero", stat.S_IFCHR),
    "own xattr user.overlay.opaque": lambda c: os.setxattr(c / "dir", "user.overlay.opaque", b"y"),
    "the xattr 'user.a=b'": lambda c: os.setxattr(c / "dir", "user.a=b", b"c"),
    "damaged at /large; see tenantctl check": replace_origin,
}


@pytest.mark.once
@pytest.mark.parametrize("cause", REFUSALS, ids=["name", "device", "marker", "xattr", "damage"])
def test_what_cannot_be_exported_is_named_and_leaves_no_file(changed, scratch, cause):
    REFUSALS[cause](changed)
    changed.unmount()
    (scratch / "out").mkdir()
    (target := scratch / "out/layer.tar").write_text("earlier")
    result = try_export(changed, target)
    assert result.returncode == 1 and cause in result.stderr and result.stderr.count("\n") == 1
    assert list(target.parent.iterdir()) == [target] and target.read_text() == "earlier"
    changed.mount()


@pytest.mark.once
def test_bad_requests_are_refused(changed, scratch):
    assert "in use" in try_export(changed, scratch / "layer.tar").stderr
    changed.unmount()
    assert "No space left" in try_export(changed, "/dev/full").stderr
    assert "No such file" in try_export(changed, scratch / "missing/layer.tar").stderr
    assert "not 'xz'" in try_export(changed, "--compress=xz", scratch / "layer.tar").stderr
    assert "expected one file" in try_export(changed).stderr
    changed.upper = changed.work = None
    assert "need upperdir" in try_export(changed, scratch / "layer.tar").stderr
    assert not list(scratch.glob("layer.tar*"))
    assert "tenantctl export -o" in run(changed.tenant.bin / "tenantctl", "export", "--help").stdout
