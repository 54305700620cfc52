# SPDX-License-Identifier: Apache-2.0
"""A layer with an inventory needs no walk of the MDS, and shows what it would show without one."""

import ctypes
import errno
import json
import os
import random
import shutil
import socket
import stat
import struct

import pytest

from harness import tree
from harness.programs import BIN, run, wait_until
from harness.store import Layer

pytestmark = [pytest.mark.stores("ceph"), pytest.mark.once, pytest.mark.spares_guest]

MARKER = "trusted.overlay.tenantfs.inventory"
SMALL = 128 << 10
PAGE = 256 << 10
REFUSAL = "not using its inventory"


def new_layer(store, files=None):
    """A layer in a directory of its own, which has room for an inventory."""
    return Layer(store, store.layer().dir("tree")).add(files or {})


def take_inventory(layer):
    run(BIN.parent / "tests/take-inventory", layer.spec.removeprefix("ceph@"))
    return layer


def statuses(root):
    """What a snapshot leaves out."""
    fields = "st_nlink", "st_size", "st_blocks", "st_atime_ns"
    return {
        name: [getattr(os.lstat(root / name), field) for field in fields]
        for name in tree.snapshot(root)
    }


class Counted:
    """A tenant whose Ceph client tells how many requests it has made."""

    def __init__(self, new_tenant, scratch, name):
        self.path = scratch / name
        self.tenant = new_tenant(env={"CEPH_ARGS": f"--admin-socket={self.path}"})

    def requests(self):
        """To the MDS, and to the OSDs."""
        with socket.socket(socket.AF_UNIX) as admin:
            admin.connect(str(self.path))
            admin.sendall(b'{"prefix": "perf dump"}\0')
            (length,) = struct.unpack(">I", admin.recv(4, socket.MSG_WAITALL))
            counters = json.loads(admin.recv(length, socket.MSG_WAITALL))
        return counters["client"]["reply"]["avgcount"], counters["objecter"]["op"]


def test_reading_a_whole_tree_takes_a_few_requests(store, mount, new_tenant, scratch):
    layer = new_layer(store, {f"d{n % 100}/f{n}": f"text {n}" for n in range(200)})
    layer.symlink("d1/link", "f1")
    layer.set("d2/f2", xattrs={"user.colour": b"red"})

    def cost(name):
        counted = Counted(new_tenant, scratch, name)
        clone = mount(layer, upper=False, tenant=counted.tenant, checked=None)
        before = counted.requests()
        assert len(clone.snapshot()) == 302
        return [now - then for now, then in zip(counted.requests(), before, strict=True)]

    walked = cost("without")
    take_inventory(layer)
    listed = cost("with")
    assert walked[0] >= 100 and walked[1] >= 200
    # Opening the data takes two, and the daemon asks after its session every few seconds.
    assert listed[0] <= 25 and listed[1] == 1


def test_a_directory_that_is_being_read_is_read_ahead(store, mount, new_tenant):
    files = {f"d/{n}": random.Random(n).randbytes(SMALL) for n in range(24)}
    layer = take_inventory(new_layer(store, files | {"other/file": bytes(SMALL + 1)}))
    clone = mount(layer, upper=False, tenant=new_tenant())
    # In the order in which they are stored, so these fill only the first four pages.
    for name in [f"d/{each}" for each in os.listdir(layer / "d")][:7]:
        assert (clone / name).read_bytes() == files[name]
    whole = sum((layer.path.parent / name).stat().st_size for name in ("index", "index.data"))
    wait_until(lambda: clone.tenant.stats()["backend_read_bytes"] == whole, "the other pages")


@pytest.mark.modes("off")
def test_a_large_file_is_known_for_a_program_without_a_read(store, mount, new_tenant):
    layer = new_layer(store, {"program": b"\x7fELF" + bytes(SMALL), "data": bytes(2 * SMALL)})
    clone = mount(take_inventory(layer), tenant=new_tenant(), options="share=mapped")
    if not clone.tenant.status()["features"]["passthrough"]["enabled"]:
        pytest.skip("without passthrough no file is told from another")
    for name, fetched in ("data", 0), ("program", SMALL + 4):
        with clone.tenant.counting() as counts:
            os.close(os.open(clone / name, os.O_RDONLY))
        assert counts["backend_read_bytes"] == fetched


def varied_layers(store):
    rng = random.Random(1)
    sizes = 0, 1, 4096, SMALL - 1, SMALL, SMALL + 1, 3 * SMALL
    bottom = new_layer(store, {f"sizes/{size}": rng.randbytes(size) for size in sizes})
    bottom.add({f"pages/{n}": rng.randbytes(SMALL - n) for n in range(6)})
    bottom.add({"gone": "x", "hidden/a": "x", "also/a": "x", "merged/a": "x", "empty/": ""})
    bottom.file("n" * 255, "long", mode=0o4711, owner=(12, 34), mtime_ns=1234567890123456789)
    bottom.file("caf\udce9 \n", "odd", xattrs={"user.big": b"v" * 30000, "user.empty": b""})
    bottom.link("merged/twin", "sizes/4096")
    bottom.symlink("link", "t" * 1000, owner=(5, 6))
    bottom.node("null", stat.S_IFCHR, (1, 3))
    bottom.node("fifo", stat.S_IFIFO)
    top = new_layer(store, {".wh.gone": "", "hidden/.wh..wh..opq": "", "merged/b": "y"})
    top.opaque("also", xattrs={"trusted.overlay.overlay.opaque": b"a user's"})
    top.whiteout("merged/a")
    top.dir("moved", xattrs={"trusted.overlay.redirect": b"/hidden"})
    top.dir(".", mode=0o751, xattrs={"user.root": b"top"})
    return top, bottom


def test_results_are_the_same_with_and_without_it(store, mount, new_tenant):
    layers = [take_inventory(layer) for layer in varied_layers(store)]
    listed = mount(*layers, upper=False, tenant=new_tenant())
    seen = listed.snapshot(), statuses(listed.path), os.statvfs(listed).f_bsize
    assert "moved/a" in seen[0] and "gone" not in seen[0]
    assert REFUSAL not in listed.tenant.log()

    for layer in layers:
        (layer.path.parent / "index").rename(layer.path.parent / "aside")
    walked = mount(*layers, upper=False, tenant=new_tenant())
    assert (walked.snapshot(), statuses(walked.path), os.statvfs(walked).f_bsize) == seen
    assert walked.tenant.log().count(REFUSAL) == 2


def test_copies_and_a_successor_keep_their_origins(store, mount, new_tenant):
    large = random.Random(2).randbytes(1 << 20)
    layer = new_layer(store, {"d/small": "abc", "d/large": large, "d/mode": "m", "e/later": "l"})
    layer.set("d/small", xattrs={"user.kept": b"1"})
    clone = mount(take_inventory(layer), tenant=new_tenant())
    for name in "d/small", "d/large":
        with (clone / name).open("r+b") as file:
            file.write(b"X")
    (clone / "d/mode").chmod(0o600)
    clone.tenant.fail_over()
    assert (clone / "e/later").read_text() == "l"
    assert (clone / "d/small").read_text() == "Xbc"
    assert os.getxattr(clone / "d/small", "user.kept") == b"1"
    assert REFUSAL not in clone.tenant.log()

    (layer.path.parent / "index").unlink()
    clone.remount()
    assert (clone / "d/large").read_bytes() == b"X" + large[1:]
    assert (clone / "d/mode").read_text() == "m"


def flip(path, offset):
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), offset)


def with_index_damaged_in_the_middle(layer):
    flip(layer.path.parent / "index", 100)
    return layer, "it is damaged"


def with_index_cut_at_a_page(layer):
    os.truncate(layer.path.parent / "index", PAGE)
    return layer, "it is damaged"


def with_data_damaged(layer):
    flip(layer.path.parent / "index.data", 0)
    return layer, "it is damaged"


def with_the_index_of_another_layer(layer):
    other = take_inventory(new_layer(layer.store, {"other": ""}))
    shutil.copyfile(other.path.parent / "index", layer.path.parent / "index")
    return layer, "that of another layer"


def copied_elsewhere(layer):
    copy = layer.store.layer()
    run("cp", "-a", f"{layer.path.parent}/.", copy.path)
    return Layer(layer.store, copy / "tree"), "is a copy"


def of_a_later_version(layer):
    os.setxattr(layer.path, MARKER, b"2 anything")
    return layer, "its version is 2"


def changed_deep_inside(layer):
    changed = os.stat(layer.file("d/e/new", "new")).st_mtime
    wait_until(
        lambda: float(os.getxattr(layer.path, "ceph.dir.rctime")) >= changed - 0.001,
        "the MDS to pass the change up",
    )
    return layer, "has changed"


@pytest.mark.parametrize(
    "spoil",
    [
        with_index_damaged_in_the_middle,
        with_index_cut_at_a_page,
        with_data_damaged,
        with_the_index_of_another_layer,
        copied_elsewhere,
        of_a_later_version,
        changed_deep_inside,
    ],
)
def test_an_inventory_that_does_not_fit_gives_way_to_a_walk(store, mount, spoil):
    layer = new_layer(store, {"d/e/file": "text"})
    # These fill the first page of the index, which mounting does not read.
    for n in range(6):
        layer.file(f"d/e/wide{n}", xattrs={"user.wide": bytes([n]) * 50000})
    layer, cause = spoil(take_inventory(layer))
    clone = mount(layer, upper=False, checked=None)
    expected = layer.snapshot()
    del expected["."].xattrs[MARKER]
    tree.assert_same_tree(clone.path, expected)
    (line,) = [line for line in clone.tenant.log().splitlines() if REFUSAL in line]
    assert cause in line


@pytest.mark.parametrize("witness", ["first daemon", "successor"])
def test_a_change_that_the_mount_has_missed_gives_an_error_and_no_mixture(
    store, mount, new_tenant, witness
):
    old = random.Random(3).randbytes(8 * SMALL)
    names = "rewritten", "longer", "gone"
    layer = new_layer(store, {f"d/{name}": old for name in (*names, "same")} | {"d/small": "old"})
    clone = mount(take_inventory(layer), tenant=new_tenant(), checked=None)
    with (clone / "d/rewritten").open("rb", buffering=0) as file:
        assert file.read(1) == old[:1]

    # To the mount, this is as if the MDS had been slow to tell of an earlier change.
    before = os.stat(layer / "d/rewritten")
    with (layer / "d/rewritten").open("r+b") as file:
        file.write(bytes(len(old)))
    os.utime(layer / "d/rewritten", ns=(before.st_atime_ns, before.st_mtime_ns))
    (layer / "d/longer").write_bytes(bytes(len(old) + 1))
    (layer / "d/gone").unlink()
    (layer / "d/small").write_text("newer")
    if witness == "successor":
        layer.path.chmod(0o750)
        clone.tenant.fail_over()
        names += ("small",)
    else:
        assert (clone / "d/small").read_text() == "old"

    assert (clone / "d/same").read_bytes() == old
    for name in names:
        with pytest.raises(OSError, match=os.strerror(errno.EIO)):
            (clone / "d" / name).read_bytes()
        assert f"/d/{name} of an imported layer has changed or gone" in clone.tenant.log()


def forge_data(layer, payload):
    """Other bytes in the data's only page, under a good checksum."""
    checksum = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    checksum.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64
    checksum.restype = ctypes.c_uint64
    seed = ~int(os.getxattr(layer.path, MARKER).split()[1], 16)
    page = payload + struct.pack("<Q", checksum(payload, len(payload), seed))
    (layer.path.parent / "index.data").write_bytes(page)


@pytest.mark.parametrize("first", ["forged", "other"])
def test_a_forged_inventory_neither_reads_nor_spoils_the_cache_of_another_layer(
    store, mount, new_tenant, first
):
    layers = {"other": new_layer(store, {"file": "secret"}), "forged": new_layer(store)}
    # The link only serves to get that file's identity into the inventory.
    os.link(layers["other"] / "file", layers["forged"] / "file")
    forge_data(take_inventory(layers["forged"]), b"forged")
    tenant = new_tenant()
    seen = {}
    for name in sorted(layers, key=lambda name: name != first):
        clone = mount(layers[name], upper=False, tenant=tenant, checked=None)
        seen[name] = (clone / "file").read_text()
    assert seen == {"other": "secret", "forged": "forged"}
