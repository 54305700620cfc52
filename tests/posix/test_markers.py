# SPDX-License-Identifier: Apache-2.0
"""Markers in a layer are honoured, and inside a mount nothing is a marker."""

import os

import pytest

from model.effort import guest_once
from model.generate import MOUNT_NAMES, MOUNT_XATTRS
from model.layers import OPAQUE_NAME, OPAQUE_XATTRS, directory, file, node, symlink

pytestmark = guest_once

DEPTHS = ["", "a/", "a/b/c/d/"]
PLACES = ["top", "middle", "upper"]


def stacked(twin, place, marked, bottom):
    """The marked layer over the bottom one, as the top lower, under another, or as the upper."""
    if place == "upper":
        return twin(bottom, upper=marked)
    return twin(*([{"a/b/c/d": directory()}] if place == "middle" else []), marked, bottom)


@pytest.mark.parametrize("place", PLACES)
def test_whiteouts_hide_files_and_directories_at_any_depth(twin, place):
    marked, bottom, hidden = {}, {}, ["file1", "dir1", "file2", "dir2"]
    for at in DEPTHS:
        bottom |= {f"{at}{name}": file("x") for name in ("file1", "dir1/x", "file2", "dir2/x")}
        bottom[f"{at}kept"] = file("kept")
        marked |= {f"{at}{name}": node("whiteout") for name in ("file1", "dir1", "nothing1")}
        marked |= {f"{at}.wh.{name}": file() for name in ("file2", "dir2", "nothing2")}
    with stacked(twin, place, marked, bottom) as both:
        assert both("listdir", "a/b/c/d") == ["kept"]
        for at in DEPTHS:
            for name in *hidden, ".wh.file2", "nothing1":
                assert both.attempt("stat", at + name) == "ENOENT"
        for name in hidden:
            both("mkdir", f"a/{name}", "755")
            assert both("listdir", f"a/{name}") == []


@pytest.mark.parametrize("place", PLACES)
def test_opaque_directories_hide_all_below_at_any_depth(twin, place):
    marked, bottom, opaque = {}, {}, []
    for at in DEPTHS:
        for marker in OPAQUE_NAME, *OPAQUE_XATTRS:
            path = f"{at}by{marker}"
            opaque.append(path)
            marked[path] = directory(xattrs={} if marker == OPAQUE_NAME else {marker: "y"})
            marked[f"{path}/sub/own"] = file("own")
            bottom |= {f"{path}/hidden": file(), f"{path}/sub/hidden": file()}
        marked[f"{at}by{OPAQUE_NAME}/{OPAQUE_NAME}"] = file()
    with stacked(twin, place, marked, bottom) as both:
        for path in opaque:
            assert both.attempt("stat", f"{path}/sub/hidden") == "ENOENT"
            assert both("listdir", path) == ["sub"]
            assert both("listxattr", path) == []
        for path in opaque[4:8]:
            both("mknod", f"{path}/sub/new", "file")


def test_an_opaque_marker_in_the_root_of_a_layer_hides_the_layers_below(twin):
    with twin({"top": file()}, {OPAQUE_NAME: file(), "own": file()}, {"hidden": file()}) as both:
        assert both("listdir", ".") == ["own", "top"]


def test_a_name_marker_spares_its_own_layer(twin):
    top = {".wh.f": file(), "f": file("new"), ".wh.d": file(), "d/new": file()}
    with twin(top, {"f": file("old"), "d/old": file()}) as both:
        assert both("get", "f") == b"new"
        assert both("listdir", "d") == ["new"]


def test_a_directory_of_markers_is_empty(twin):
    top = {"d/.wh.a": file(), "d/b": node("whiteout"), f"e/{OPAQUE_NAME}": file()}
    bottom = {"d/a": file(), "d/b": file(), "e/c": file()}
    for arguments in {"upper": top}, {}:
        with twin(*([] if arguments else [top]), bottom, **arguments) as both:
            both("rename", "d", "e", "")
            both("rmdir", "e")


def test_a_name_may_change_type_between_layers(twin):
    kinds = {"f": file("data"), "s": symlink("ddd"), "w": node("whiteout"), "d": directory()}
    names = [a + b + c for a in kinds for b in kinds for c in "fd"]
    stack = [{name: kinds[name[depth]] for name in names} for depth in range(3)]
    for depth, entries in enumerate(stack):
        entries |= {f"{name}/{depth}": file() for name in names if name[depth] == "d"}
    with twin(*stack) as both:
        assert both("listdir", "ddd") == ["0", "1", "2"]
        assert both("listdir", "dfd") == both("listdir", "dsd") == both("listdir", "dwd") == ["0"]
        both("unlink", "fdd")
        assert both.attempt("stat", "fdd") == "ENOENT"


def test_a_directory_made_anew_is_empty(twin):
    with twin({"d/sub/a": file(), "moved/b": file()}, {"d/sub/c": file(), "d/e": file()}) as both:
        both("empty", "d")
        both("rmdir", "d")
        both("rename", "moved", "elsewhere", "")
        for path in "d", "d/sub", "moved":
            both("mkdir", path, "755")
            assert both("listdir", path) == []
        both.event("compare", "commit")


@pytest.mark.parametrize("kind", ["file", "dir", "symlink", "whiteout"])
def test_no_name_is_reserved(twin, kind):
    names = [*MOUNT_NAMES, "n*255", ".wh..wh.plnk", "tenantfs", "_.snap", "\udcff\n", "..."]
    create = {"dir": ("mkdir", "755"), "symlink": ("symlink", "a")}.get(kind, ("mknod", kind))
    image = {f"{at}{name}": file("kept") for at in ("", "d/") for name in ("a", "b", "w*251")}
    with twin(image) as both:
        both("link", "a", "index")  # The upper layer's own directory now exists too.
        for path in (f"{at}{name}" for at in ("", "d/") for name in names):
            assert both.attempt("stat", path) == "ENOENT"
            both(create[0], path, create[1])
        assert both("get", "d/a") == b"kept"
        both.event("compare", "commit", "compare")
        for name in names:
            both("rename", f"d/{name}", name, "exchange")
            both("rmdir" if kind == "dir" else "unlink", f"d/{name}")


def test_a_name_of_255_bytes_in_an_image_can_be_deleted_and_one_of_256_not_made(twin):
    with twin({"n*255": file("a"), "m*255/x": file("b")}) as both:
        both("unlink", "n*255")
        both("rename", "m*255", "o*255", "")
        assert both.attempt("mkdir", "n*256", "755") == "ENAMETOOLONG"
        assert os.statvfs(both.clone).f_namemax == 255
        both.event("commit")


def test_a_device_numbered_like_a_whiteout_is_a_device(twin):
    with twin({"covered": file("old"), "target": file("old")}) as both:
        both("unlink", "covered")
        for name in "covered", "new":
            both("mknod", name, "whiteout")
        both("link", "new", "linked")
        both("rename", "new", "target", "")
        both.event("compare", "commit")
        both("chmod", "covered", "600")
        both("unlink", "linked")
        assert both("stat", "target")["rdev"] == 0


def test_overlay_xattrs_are_the_users_own(twin):
    names = [name for name in MOUNT_XATTRS if not name.startswith("ceph.")]
    with twin({"d/kept": file("kept"), "f": file("data"), "a/other": file()}) as both:
        both("rename", "a", "moved", "")
        both("chmod", "f", "600")
        for path in ".", "d", "f", "moved":
            assert both("listxattr", path) == []
            for name in names:
                assert both.attempt("removexattr", path, name) == "ENODATA"
                both("setxattr", path, name, "/a" if "redirect" in name else "y", os.XATTR_CREATE)
        both.event("remount", "compare", "commit", "compare")
        assert both("listdir", "d") == ["kept"]
        for name in names:
            both("removexattr", "moved", name)


def test_the_xattrs_of_cephfs_are_out_of_reach(twin):
    with twin({"d/f": file()}) as both:
        assert both.attempt("getxattr", "d", "ceph.dir.entries") == "ENOTSUP"
        assert both.attempt("setxattr", "d", "ceph.quota.max_files", "1", 0) == "ENOTSUP"
