# SPDX-License-Identifier: Apache-2.0
"""What containerd unpacks is imported, and gives the same tree."""

import ctypes
import dataclasses
import json
import struct
import tarfile

import pytest

from harness import images, tree
from images import archives, oracle
from images.archives import MTIME, Files, Image, compress, directory, entry, hard_link, symlink, tar

pytestmark = pytest.mark.host_only("importing does not depend on the kernel")

NET_RAW = {"security.capability": struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)}
NAME = {archives.REF_NAME: "localhost/app:latest"}

BASE = tar(
    directory("tmp", mode=0o1777),
    directory("root", mode=0o700, xattrs={"user.note": b"private"}),
    directory("home", mode=0o711),
    directory("home/user", mode=0o750, uid=1000, gid=1000),
    entry("home/user/old", b"old"),
    directory("cleared", mode=0o710, uid=3),
    entry("cleared/old", b"old"),
    directory("deleted", mode=0o700),
    entry("file", b"file", mode=0o600, uid=4),
    directory("usr"),
    directory("usr/lib"),
    entry("usr/lib/old", b"old"),
)
IMPLIED = [
    BASE,
    tar(entry("tmp/a"), entry("root/a"), entry("cleared/.wh..wh..opq"), entry(".wh.deleted")),
    tar(entry("home/user/.wh.old"), entry("root/new/a"), entry("deleted/a"), entry("file/a")),
    tar(entry("tmp/b"), entry("usr/lib/a"), directory("usr", mode=0o750)),
]
LINKS = tar(
    directory("usr"),
    directory("usr/lib"),
    symlink("lib", "usr/lib", mode=0o600),
    symlink("usr/lib64", "/lib"),
    symlink("usr/lib/up", "../../../.."),
    symlink("dangling", "made/on/the/way"),
    entry("lib/relative", b"relative"),
    entry("usr/lib64/absolute", b"absolute"),
    entry("lib/up/clamped", b"clamped"),
    entry("dangling/file"),
    entry("lib/.wh.old"),
    entry("lib/../lexical"),
    entry("../../climbed"),
    directory("lib/sub", mode=0o700),
    hard_link("through", "usr/lib64/relative"),
    hard_link("lib/from-above", "../../climbed"),
    hard_link("twin", "lib"),
    entry("twin/by-twin"),
    entry("changed", b"x", mode=0o4755, xattrs=NET_RAW | {"user.first": b"1"}),
    hard_link("changer", "changed", mode=0o640, uid=5, mtime=MTIME + 1, xattrs={"user.more": b"2"}),
    entry("ping", b"x", xattrs=NET_RAW),
    hard_link("ping6", "ping", xattrs=NET_RAW),
    entry(".wh..wh.plnk/12.34", b"aufs"),
    hard_link("from-aufs", ".wh..wh.plnk/12.34"),
    symlink("replaced", "usr"),
    directory("replaced"),
    symlink("/", "usr"),
)
HEADERS = tar(
    entry("first", b"first", pax={"comment": "makes the archive a pax one"}),
    hard_link("sized", "first", size=700),
    hard_link("sized-by-pax", "first", pax={"size": "70000"}),
    symlink("sized-symlink", "first", size=5),
    directory("twice", size=4096, xattrs={"user.a": b"1", "user.b": b"1"}),
    directory("twice", mode=0o700, xattrs={"user.b": b"2"}),
    entry("acl", pax={"SCHILY.acl.access": "not an ACL", "SCHILY.fflags": "odd", "VENDOR.x": "y"}),
    entry("xattrs", xattrs={"com.apple.provenance": b"x", "user." + "n" * 123: b"long"}),
    entry("masked", mode=0o670, pax={"SCHILY.acl.access": "u::rw-,u:9:rwx,g::r--,m::rwx,o::---"}),
    entry("device", kind=tarfile.CHRTYPE, devmajor=1, devminor=3, pax={"SCHILY.devminor": "5"}),
    entry("typed", mode=0o100640),
    entry("nanoseconds", pax={"mtime": f"{MTIME}.1234567891"}),
    entry("fifo", kind=tarfile.FIFOTYPE),
    archives.sparse("sparse", 70_000, {600: b"data", 70_000: b""}),
    entry("last", b"last"),
)
UNPADDED = tar(entry("first", b"first"), entry("unpadded", images.noise(700)))
ENDINGS = [
    UNPADDED[: 3 * 512 + 700],
    tar(entry("half-padded", b"x"))[:600],
    tar(entry("no-end", b"x"))[:1024],
    tar(entry("half-an-end", b"x"))[:1536],
    tar(entry("trailed", b"x")) + b"anything",
    tar(entry("linked", b"x"), hard_link("sized-and-last", "linked", size=5000))[:2560],
]
IMAGES = {
    "implied-parents": IMPLIED,
    "links": [BASE, LINKS],
    "headers": [BASE, HEADERS],
    "sized-link-in-ustar": [
        BASE,
        tar(entry("a"), hard_link("b", "a", size=9, mode=0o600), entry("c")),
    ],
    "endings": [BASE, *ENDINGS],
}


@pytest.fixture(scope="module")
def containerd(session_dir):
    (session_dir / "oracle").mkdir(exist_ok=True)
    with oracle.containerd(session_dir / "oracle") as made:
        yield made


def comparable(snapshot):
    """containerd leaves a directory that it has made or changed with the time of the import."""
    return {
        name: dataclasses.replace(each, mtime=0) if each.type == "d" else each
        for name, each in snapshot.items()
    }


def assert_agree(image_store, containerd, files, *flags):
    archive = image_store.save(files)
    expected = containerd.tree_of(archive, *flags)
    image_store.run("import", archive, *flags)
    clone = image_store.mount(upper=False)
    tree.assert_same_tree(comparable(clone.snapshot()), comparable(expected))
    clone.unmount()


@pytest.mark.parametrize("kind", IMAGES)
def test_layers_give_containerds_tree(image_store, containerd, kind):
    assert_agree(image_store, containerd, archives.oci(Image(*IMAGES[kind])))


@pytest.mark.once
def test_one_layer_takes_its_parents_from_each_image_that_has_it(image_store, containerd):
    top = tar(entry("tmp/file"))
    for base in BASE, tar(directory("tmp", mode=0o700, gid=9)), archives.layer(other="other"):
        assert_agree(image_store, containerd, archives.oci(Image(base, top)))
    assert len(image_store.stored("layers")) == 4


@pytest.mark.once
@pytest.mark.parametrize("how", ["gzip", "zstd"])
def test_a_layer_that_is_compressed_in_pieces(image_store, containerd, how):
    """As in eStargz and zstd:chunked, of which the second adds frames that are to be skipped."""
    skipped = struct.pack("<II", 0x184D2A50, 4) + b"note" if how == "zstd" else b""
    pieces = [compress(BASE[at : at + 3000], how) for at in range(0, len(BASE), 3000)]
    blob = skipped + b"".join(pieces) + skipped
    assert_agree(image_store, containerd, archives.oci(Image(BASE), how=how, blobs=[blob]))


@pytest.mark.once
def test_the_longest_xattr_name_is_kept_or_else_refused(image_store, containerd):
    files = archives.oci(Image(tar(entry("file", xattrs={"user." + "n" * 250: b"long"}))))
    if ctypes.CDLL("libarchive.so.13").archive_version_number() <= 3_007_004:
        assert_agree(image_store, containerd, files)
    else:
        assert "xattr's name has over 128 bytes" in image_store.refusal(
            "import", image_store.save(files)
        )


def index_of(platforms, is_nested=True):
    """An image for each of OS/ARCH/VARIANT, with a file that says which."""
    files, descriptors = Files(), []
    for text in platforms:
        platform = dict(zip(("os", "architecture", "variant"), text.split("/"), strict=False))
        image = Image(archives.layer(built_for=text), architecture=platform["architecture"])
        descriptors.append(files.add_image(image) | {"platform": platform})
    if is_nested:
        descriptors = [
            files.add_blob({"schemaVersion": 2, "manifests": descriptors}, "index.v1+json")
        ]
    return files.set_index([each | {"annotations": NAME} for each in descriptors])


@pytest.mark.once
@pytest.mark.skipif(archives.ARCHITECTURE != "amd64", reason="the variants are those of amd64")
@pytest.mark.parametrize(
    "platforms",
    [
        ["linux/amd64/v4", "linux/386", "windows/amd64", "linux/amd64", "linux/amd64/v2"],
        ["linux/arm64", "linux/x86_64/v1"],
    ],
)
def test_the_host_gets_the_variant_that_containerd_takes(image_store, containerd, platforms):
    assert_agree(image_store, containerd, index_of(platforms))


@pytest.mark.once
@pytest.mark.parametrize("is_nested", [True, False])
def test_a_platform_gets_the_latest_variant_that_it_can_run(image_store, is_nested):
    offered = "amd64/v4 amd64/v2 amd64 arm/v6 arm/v7 arm/v5 arm64/v9 arm64/v8.2 arm64/v8 386"
    archive = image_store.save(index_of([f"linux/{each}" for each in offered.split()], is_nested))
    chosen = {
        "amd64": "amd64",
        "amd64/v3": "amd64/v2",
        "arm": "arm/v7",
        "arm/v6": "arm/v6",
        "aarch64": "arm64/v8",
        "arm64/v8.4": "arm64/v8.2",
        "arm64/v9.1": "arm64/v9",
    }
    for wanted, variant in chosen.items():
        said = image_store.run("import", archive, f"--platform=linux/{wanted}").stdout
        layer = archives.layer(built_for=f"linux/{variant}")
        assert said.split()[1:] == [f"sha256:{Image(layer, architecture=variant.split('/')[0]).id}"]


@pytest.mark.once
@pytest.mark.skipif(archives.ARCHITECTURE != "amd64", reason="the variants are those of amd64")
def test_a_host_falls_back_to_32_bits_but_never_to_a_later_variant(image_store):
    assert "no image for linux/amd64" in image_store.refusal(
        "import", image_store.save(index_of(["linux/amd64/v4"]))
    )
    archive = image_store.save(index_of(["linux/amd64/v4", "linux/386"]))
    assert "no image for" in image_store.refusal("import", archive, "--platform=linux/amd64")
    image_store.run("import", archive)
    assert image_store.texts() == {"built_for": "linux/386"}


@pytest.mark.parametrize("shape", [archives.oci, archives.old_docker])
def test_an_image_with_no_layers_is_an_empty_root(image_store, shape):
    image = Image()
    config = {"rootfs": {"type": "layers", "diff_ids": None}, "large": 2**70}
    image.config = json.dumps(json.loads(image.config) | config).encode()
    image.id = archives.sha256(image.config)
    image_store.add(shape(image))
    assert [(each["layers"], each["size"]) for each in image_store.images()] == [([], 0)]
    assert image_store.texts() == {}
    clone = image_store.mount()
    (clone / "file").write_text("written")
    clone.remount()
    assert (clone / "file").read_text() == "written"
