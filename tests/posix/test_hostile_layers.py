# SPDX-License-Identifier: Apache-2.0
"""Nothing in a layer leads out of the mount's layers, and damage stays with the damaged file."""

import os
import stat

import pytest

from model.effort import guest_once
from model.syscalls import outcome

pytestmark = guest_once

REDIRECT = "trusted.overlay.redirect"
METACOPY = "trusted.overlay.metacopy"
ORIGIN = "trusted.overlay.tenantfs.origin"
SECRET = b"secret"
MTIME = 1_000_000_000_000_000_005


@pytest.fixture
def outside(store):
    """A directory beside the layers, which must stay unread and unchanged."""
    layer = store.layer(name="outside")
    for name in "file", "dir/file":
        layer.file(name, SECRET, mtime_ns=MTIME)
    before = layer.snapshot()
    yield layer
    assert layer.snapshot() == before


@pytest.fixture
def bottom(store, outside):
    layer = store.layer({"fine": "fine", "dir/": ""})
    layer.file("data", b"public", mtime_ns=MTIME)
    layer.symlink("relative", f"../{outside.path.name}")
    layer.symlink("absolute", outside.spec.removeprefix("ceph@"))
    layer.symlink("direct", f"../{outside.path.name}/file")
    layer.node("pipe", stat.S_IFIFO)
    return layer


@pytest.fixture(params=["lower", "upper"])
def mount_over(request, mount, bottom):
    """Mounts a layer over `bottom`, in either role."""
    if request.param == "lower":
        return lambda layer: mount(layer, bottom, checked=None)
    return lambda layer: mount(bottom, upper=layer, checked=None)


def escapes(outside, name):
    """References to a name in `outside`."""
    beside, absolute = f"../{outside.path.name}", outside.spec.removeprefix("ceph@")
    starts = [beside, f"/{beside}", f"/dir/../{beside}", absolute, f"/{absolute}"]
    return [f"{start}/{name}".encode() for start in [*starts, "/relative", "/absolute"]]


def stub(layer, name, xattrs):
    """A file that holds only attributes, and says where its data is."""
    os.truncate(layer.file(name), len(SECRET))
    layer.set(name, xattrs={METACOPY: b"", **xattrs})


def origin(path, size=6, mtime="1000000000.000000005"):
    return f"{size} {mtime} ".encode() + path


def append(path):
    with open(path, "ab", buffering=0) as stream:
        stream.write(b"!")


def test_sound_references_are_followed(store, bottom, mount_over):
    """Shows that the layers of the other tests are wrong only where they mean to be."""
    top = store.layer()
    bottom.file("dir/inside", "inside")
    top.dir("absolute-dir", xattrs={REDIRECT: b"/dir"})
    top.whiteout("dir")
    stub(top, "moved", {REDIRECT: b"/data", ORIGIN: origin(b"/data")})
    top.whiteout("data")
    bottom.file("other", b"second")
    stub(top, "renamed", {REDIRECT: b"other"})
    top.whiteout("other")
    clone = mount_over(top)
    assert os.listdir(clone / "absolute-dir") == ["inside"]
    assert [(clone / name).read_text() for name in ("moved", "renamed")] == ["public", "second"]


def test_no_redirect_leads_outside(store, outside, mount_over):
    top, references = store.layer(), [*escapes(outside, "dir"), b"relative", b"absolute", b".."]
    for n, reference in enumerate(references):
        top.dir(f"d{n}", xattrs={REDIRECT: reference})
    clone = mount_over(top)
    for n, reference in enumerate(references):
        assert outcome(os.listdir, clone / f"d{n}") in ([], "EIO"), reference
        assert outcome(os.unlink, clone / f"d{n}/file") in ("ENOENT", "EIO"), reference


@pytest.mark.parametrize("marker", ["redirect", "origin", "both"])
def test_no_reference_to_data_leads_outside(store, outside, mount_over, marker):
    top, references = store.layer(), [*escapes(outside, "file"), b"/direct"]
    for n, reference in enumerate(references):
        xattrs = {} if marker == "origin" else {REDIRECT: reference}
        stub(top, f"f{n}", xattrs | ({} if marker == "redirect" else {ORIGIN: origin(reference)}))
    clone = mount_over(top)
    for n, reference in enumerate(references):
        assert outcome((clone / f"f{n}").read_bytes) == "EIO", reference
        assert outcome(append, clone / f"f{n}") == "EIO", reference


DAMAGED_FILES = {
    "no-data-below": {},
    "missing": {REDIRECT: b"/missing"},
    "directory": {REDIRECT: b"/dir"},
    "fifo": {REDIRECT: b"/pipe"},
    "empty-origin": {REDIRECT: b"/data", ORIGIN: b""},
    "binary-origin": {REDIRECT: b"/data", ORIGIN: bytes(range(256))},
    "short-origin": {REDIRECT: b"/data", ORIGIN: b"6 1000000000"},
    "huge-origin": {REDIRECT: b"/data", ORIGIN: origin(b"/data", size="9" * 40)},
    "another-size": {REDIRECT: b"/data", ORIGIN: origin(b"/data", size=7)},
    "another-time": {REDIRECT: b"/data", ORIGIN: origin(b"/data", mtime="5.000000000")},
}
DAMAGED_REDIRECTS = {
    "empty": b"",
    "nul": b"/dir\0/x",
    "dots": b"/dir/../dir",
    "relative-path": b"dir/sub",
    "long-name": b"/" + b"n" * 300,
}


def test_a_damaged_marker_gives_eio_for_its_file_and_a_log_line(store, tenant, mount_over):
    top = store.layer({"in/sound": "sound"})
    for name, xattrs in DAMAGED_FILES.items():
        stub(top, f"in/file-{name}", xattrs)
    for name, value in DAMAGED_REDIRECTS.items():
        top.dir(f"in/dir-{name}", xattrs={REDIRECT: value})
    clone = mount_over(top)
    results = {f"file-{n}": outcome((clone / f"in/file-{n}").read_bytes) for n in DAMAGED_FILES}
    results |= {f"dir-{n}": outcome(os.listdir, clone / f"in/dir-{n}") for n in DAMAGED_REDIRECTS}
    assert results == dict.fromkeys(results, "EIO")
    assert [name for name in results if name not in tenant.log()] == []
    assert sorted(os.listdir(clone / "in")) == sorted([*results, "sound"])
    assert (clone / "in/sound").read_text() == "sound"
    (clone / "in/new").touch()


def test_redirects_cannot_make_a_tree_endless(store, mount):
    stack = [store.layer({"a/b/file": "x"}) for _ in range(3)]
    for each in stack:
        each.dir("a/b/up", xattrs={REDIRECT: b"/a"})
        each.dir("a/root", xattrs={REDIRECT: b"/"})
        each.dir("self", xattrs={REDIRECT: b"/self"})
    clone = mount(*stack, checked=None)
    for parent, _, _ in os.walk(clone):
        assert len(os.path.relpath(parent, clone).split("/")) < 12
    assert (clone / "a/b/file").read_text() == "x"


def test_a_directory_does_not_merge_with_what_a_symlink_below_it_names(store, mount_over):
    clone = mount_over(store.layer({"relative/dir/": "", "absolute/dir/": ""}))
    for name in "relative", "absolute":
        assert os.listdir(clone / name) == ["dir"]
        assert os.listdir(clone / name / "dir") == []
        (clone / name / "dir/file").write_text("own")


def test_changing_a_symlink_leaves_its_target_alone(bottom, mount):
    clone = mount(bottom)
    for name in "relative", "absolute", "direct":
        os.lchown(clone / name, 5, 5)
        os.utime(clone / name, (1, 1), follow_symlinks=False)
        os.setxattr(clone / name, "trusted.a", b"b", follow_symlinks=False)
        os.link(clone / name, clone / f"{name}-linked", follow_symlinks=False)
        os.rename(clone / name, clone / f"{name}-moved")
        assert os.readlink(clone / f"{name}-moved") == os.readlink(bottom / name)


@pytest.mark.parametrize("place", ["work/tenantfs", "work/tenantfs/left", "upper/.wh..wh.tenantfs"])
def test_a_symlink_among_the_mounts_own_files_is_not_followed(store, outside, mount, place):
    image = store.layer({"a": "old"})
    image.link("b", "a")
    clone = mount.prepare(image, checked=None)
    clone.upper.set(".", xattrs={"trusted.overlay.tenantfs.format": b"1"})
    role, _, name = place.partition("/")
    getattr(clone, role).symlink(name, "../" * (name.count("/") + 1) + outside.path.name)
    result = clone.try_mount()
    if result.returncode == 0:
        assert outcome(append, clone / "a") in (None, "EIO")
        clone.unmount()
        clone.tenant.sync()
    else:
        assert len(result.stderr.splitlines()) == 1


def indexed(store, name, links=b"1"):
    """An upper layer, and the path of an entry in its index that claims to be a copy of `name`."""
    upper = store.layer()
    upper.set(".", xattrs={"trusted.overlay.tenantfs.format": b"1"})
    marks = {ORIGIN: origin(b"/" + name), "trusted.overlay.tenantfs.links": links}
    return upper, ".wh..wh.tenantfs/index/entry", marks


def test_a_forged_copy_of_a_symlink_stays_in_its_clone(store, mount):
    image = store.layer()
    image.symlink("link", "honest", mtime_ns=MTIME)
    upper, entry, marks = indexed(store, b"link")
    upper.symlink(entry, "forged", xattrs=marks)
    hostile, sibling = mount(image, upper=upper), mount(image)
    assert [os.readlink(clone / "link") for clone in (hostile, sibling)] == ["forged", "honest"]


def test_a_damaged_copy_does_not_let_its_origin_show_through(store, mount, bottom):
    upper, entry, marks = indexed(store, b"data", links=b"many")
    upper.file(entry, "changed", xattrs=marks)
    assert outcome((mount(bottom, upper=upper, checked=None) / "data").read_bytes) == "EIO"
