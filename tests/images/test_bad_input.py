# SPDX-License-Identifier: Apache-2.0
"""A bad archive is refused with its cause, and leaves nothing in the store or outside it."""

import gzip
import json
import os
import tarfile

import pytest

from harness import images, tree
from harness.programs import run
from images import archives
from images.archives import Files, Image, compress, entry, hard_link, layer, symlink, tar

pytestmark = [pytest.mark.once, pytest.mark.spares_guest]

GOOD = layer(good="good")
LAYER = tar(entry("file", images.noise(50_000)))
IMAGE = Image(GOOD, LAYER)


def refusal(image_store, what, *arguments):
    line = image_store.refusal("import", image_store.save(what), *arguments)
    assert image_store.is_empty()
    return line


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize("shape", [archives.oci, archives.docker, archives.old_docker])
def test_a_flipped_bit_in_any_blob_shows(image_store, shape):
    files = shape(IMAGE)
    unread = {"oci-layout", "index.json", "manifest.json", "repositories"}
    for name in files.keys() - unread:
        if shape is not archives.docker or b"schemaVersion" not in files[name]:
            damaged = Files(files, **{name: flip(files[name], len(files[name]) // 2)})
            assert "wrong digest" in refusal(image_store, damaged), name


def test_a_sound_blob_must_be_the_layer_that_the_configuration_names(image_store):
    line = refusal(image_store, archives.oci(IMAGE, blobs=[gzip.compress(GOOD)] * 2))
    assert f"its content has sha256:{IMAGE.diff_ids[0]}, not sha256:{IMAGE.diff_ids[1]}" in line
    assert "wrong digest" in refusal(
        image_store, archives.oci(IMAGE, blobs=[GOOD, LAYER + b"more"])
    )


def test_no_entry_leaves_its_layer(image_store, local_store):
    outside = local_store.layer({"secret": "secret"})
    before, up = outside.snapshot(), "../" * 20 + str(outside.path)
    cases = [
        ("no earlier file", hard_link("link", f"{up}/secret")),
        ("no earlier file", hard_link("link", f"{outside.path}/secret")),
        ("no earlier file", symlink("out", up), hard_link("link", "out/secret")),
        ("names nothing", entry("dir/.wh...")),
    ]
    for cause, *entries in cases:
        assert cause in refusal(image_store, Image(GOOD, tar(*entries)))

    # These lead to the same path from the layer's root.
    escapes = [
        entry(f"{up}/climbed"),
        entry("dir/../../sibling"),
        symlink(".", str(outside.path)),
        symlink("absolute", str(outside.path)),
        entry("absolute/secret", b"changed"),
        symlink("relative", up),
        hard_link("also", "relative"),
        entry("also/new"),
    ]
    image_store.add(Image(tar(*escapes), names=["escapes"]))
    clone = image_store.mount("escapes")
    assert sorted(os.listdir(clone / f".{outside.path}")) == ["climbed", "new", "secret"]
    assert (clone / "sibling").exists()

    over = symlink("secret", f"{outside.path}/secret", uid=7), entry("secret", b"new", mode=0o4777)
    away = symlink("out", str(outside.path), uid=7), entry("out/.wh.secret")
    image_store.add(Image(tar(*over, *away, entry(f"{outside.path}/secret", b"absolute"))))
    clone = image_store.mount()
    assert (clone / "secret").read_text() == "new"
    assert (clone / f".{outside.path}/secret").read_text() == "absolute"
    assert not tree.differences(outside.snapshot(), before)


@pytest.mark.parametrize(
    ("cause", "entries"),
    [
        ("limit for a name", [entry("n" * 256)]),
        ("deeper than the limit", [entry("d/" * 2049 + "f")]),
        ("deeper than the limit", [archives.directory("d/" * 2049)]),
        ("too many symbolic links", [symlink("a", "b"), symlink("b", "a"), entry("a/file")]),
        ("no directory", [entry("file"), entry("file/inner")]),
        ("no earlier file", [entry("dir/file"), hard_link("link", "dir")]),
        ("no earlier file", [hard_link("link", "good")]),
        ("target", [symlink("link", "")]),
        ("owner", [entry("file", uid=2**32)]),
        ("device", [entry("dev", kind=tarfile.BLKTYPE, devmajor=5000)]),
        ("xattr", [entry("file", xattrs={"user.large": b"x" * 70_000})]),
        ("--max-size", [entry("file"), hard_link("link", "file", pax={"size": str(1 << 43)})]),
        ("16 TiB", [archives.sparse("file", 1 << 50, {0: b"x"})]),
        ("'a?[2Jb/.wh.'", [entry("a\x1b[2Jb/.wh.")]),
    ],
)
def test_an_entry_that_cannot_be_stored(image_store, cause, entries):
    assert cause in refusal(image_store, Image(GOOD, tar(*entries)))


def test_the_deepest_layer_can_be_mounted_and_removed(image_store):
    half = "d/" * 1024
    image_store.add(Image(tar(entry(f"{half}{half}f", b"deep"))))
    clone = image_store.mount(checked=None)
    assert run("env", "-C", half, "cat", f"{half}f", cwd=clone).stdout == "deep"
    clone.unmount()
    image_store.tenant.sync()
    image_store.run("rmi", "app")
    assert image_store.is_empty()


def test_an_archive_that_is_not_whole(image_store):
    files = archives.docker(IMAGE)
    blob = f"blobs/sha256/{IMAGE.diff_ids[1]}"
    item = json.loads(files["manifest.json"])[0]

    def with_manifest(**changes):
        return Files(files, **{"manifest.json": json.dumps([item | changes]).encode()})

    cases = [
        ("neither index.json nor manifest.json", b""),
        ("neither index.json nor manifest.json", GOOD),
        ("not a sound tar", images.noise(5000)),
        ("not a sound tar", files.tar()[:30_000]),
        ("not a sound tar", compress(files.tar(), "gzip")[:30_000]),
        ("not a sound tar", Image(LAYER[:30_000])),
        ("not a sound tar", Image(images.noise(5000))),
        ("more than once", compress(compress(files.tar(), "gzip"), "zstd")),
        ("before Docker 1.10", Files(repositories=b"{}")),
        (f"{blob} is missing", Files({k: v for k, v in files.items() if k != blob})),
        ("symbolic links", Files(files, **{blob: f"/{blob}"})),
        ("is not JSON", Files(files, **{"manifest.json": b"[{"})),
        ("lists no image", Files(files, **{"manifest.json": b"[]"})),
        ("not that of docker save", Files(files, **{"manifest.json": b"{}"})),
        ("limit of 4 MiB", Files(files, **{"manifest.json": b" " * (5 << 20)})),
        ("lacks the path", with_manifest(Layers=[1, 2])),
        ("lists 1 layers", with_manifest(Layers=[blob])),
        ("bad image name", with_manifest(RepoTags=["a b"])),
        ("not a sha256 digest", Files().set_index([{"digest": "sha256:../../x"}])),
        ("no root filesystem", with_manifest(Config="oci-layout")),
        ("not a sound tar", Image(LAYER[: 512 + 49_999])),
        ("not a sound tar", Image(GOOD[:500])),
        ("the limit is 500", Image(*[GOOD] * 501)),
    ]
    for cause, what in cases:
        assert cause in refusal(image_store, what)
    assert "No such file" in image_store.refusal("import", "/no/such/archive")


def test_a_layout_cannot_name_a_file_outside_it(image_store, scratch):
    layout = archives.docker(IMAGE).write(scratch / "layout")
    blob = layout / "blobs/sha256" / IMAGE.diff_ids[1]
    blob.rename(scratch / "moved")
    blob.symlink_to(scratch / "moved")
    assert "leads out of the directory" in image_store.refusal("import", layout)
    blob.unlink()
    os.mkfifo(blob)
    assert "not a regular file" in image_store.refusal("import", layout)


def zeros_after(head, mebibytes):
    """A zstd stream of a few bytes for each MiB."""
    return compress(head, "zstd") + compress(bytes(1 << 20), "zstd") * mebibytes


def test_a_bomb_is_refused_by_its_header(image_store):
    """The data stops short, so any refusal that came from reading it would have another cause."""
    info, _ = entry("bomb", size=4 << 30)
    bomb = zeros_after(info.tobuf(tarfile.PAX_FORMAT), 64)
    assert "--max-size" in refusal(image_store, archives.oci(Image(GOOD), blobs=[bomb]))
    assert "--max-size" in refusal(image_store, bomb)


def test_a_bomb_that_is_not_of_zeros_is_refused_as_it_unpacks(image_store):
    info, _ = entry("bomb", size=2 << 30)
    bomb = compress(info.tobuf(), "zstd") + compress(b"x" * (1 << 20), "zstd") * 2048
    assert "--max-size" in refusal(image_store, archives.oci(Image(GOOD), blobs=[bomb]))


def test_a_sparse_file_costs_what_it_would_store(image_store):
    scattered = archives.sparse("file", 1 << 40, {n << 16: b"x" for n in range(50_000)})
    assert "--max-size" in refusal(image_store, archives.oci(Image(tar(scattered))))


def test_a_map_of_holes_cannot_fill_the_memory(image_store):
    info, _ = archives.sparse("file", 1, {})
    info.size = 1 << 29
    bomb = compress(info.tobuf(tarfile.PAX_FORMAT) + b"999999999\n", "zstd")
    bomb += compress(b"0\n" * (1 << 19), "zstd") * 512
    assert "header exceeds" in refusal(image_store, archives.oci(Image(GOOD), blobs=[bomb]))
    assert "header exceeds" in refusal(image_store, bomb)


def test_entries_that_add_no_name_count_too(image_store):
    repeated = Image(tar(*[archives.directory("same")] * 12))
    assert "limit of 11 entries" in refusal(image_store, repeated, "--max-entries=11")


def test_the_limits_cover_the_whole_import_and_can_be_raised(image_store):
    trailing = archives.oci(Image(GOOD), blobs=[zeros_after(GOOD, 100_000)])
    assert "limit of 16777216 bytes" in refusal(image_store, trailing, "--max-size", "16M")
    both = Image(*(tar(entry(name, bytes(600_000))) for name in "ab"))
    assert "--max-size" in refusal(image_store, archives.oci(both), "--max-size=1 MiB")
    assert "must be a size" in refusal(image_store, both, "--max-size=lots")

    implied = Image(*(tar(entry(f"{name}/" * 6)) for name in "ab"))
    assert "limit of 11 entries" in refusal(image_store, implied, "--max-entries=11")
    image_store.add(implied, "--max-entries=12")
    image_store.add(archives.oci(both), "--max-size=2M")


def test_a_directory_with_other_contents_is_not_made_a_store(image_store):
    (image_store.path / "layers" / IMAGE.id).mkdir(parents=True)
    assert "no image store" in image_store.refusal("import", image_store.save(IMAGE))
    assert "nothing has been imported" in image_store.refusal("rmi", "--unused")
    assert os.listdir(image_store.path) == ["layers"]
    assert image_store.stored("layers") == {IMAGE.id}
