# SPDX-License-Identifier: Apache-2.0
"""Anything renames onto anything, whichever layers the two come from."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from model.effort import guest_once, heavy, scaled
from model.layers import directory, file, link, symlink
from model.syscalls import outcome, renameat2

pytestmark = guest_once

# What a name can be: its entries in the image, and the operations that then make it so.
STATES = {
    "absent": ({}, []),
    "deleted-file": ({"": file("deleted")}, [("unlink", "")]),
    "deleted-dir": ({"/gone": file()}, [("unlink", "/gone"), ("rmdir", "")]),
    "image-file": ({"": file("image")}, []),
    "image-symlink": ({"": symlink("nowhere")}, []),
    "linked-file": ({"": file("linked"), "-alias": link("")}, []),
    "chmodded-file": ({"": file("chmodded")}, [("chmod", "", "600")]),
    "written-file": ({"": file("written")}, [("put", "", "WRONLY", "0", 0, "W")]),
    "new-file": ({}, [("put", "", "WRONLY|CREAT", "644", 0, "new")]),
    "image-dir": ({"/sub/deep": file("deep")}, []),
    "empty-image-dir": ({"": directory()}, []),
    "merged-dir": ({"/old": file("old"), "/gone": file()}, [("unlink", "/gone")]),
    "emptied-dir": ({"/gone": file()}, [("unlink", "/gone")]),
    "new-dir": ({}, [("mkdir", "", "755"), ("mknod", "/new", "file")]),
    "remade-dir": ({"/gone": file()}, [("unlink", "/gone"), ("rmdir", ""), ("mkdir", "", "755")]),
}
SOURCES = [name for name in STATES if name != "absent" and not name.startswith("deleted")]
FEW_SOURCES = ["image-file", "linked-file", "new-file", "merged-dir", "new-dir"]


def entries_at(path, state):
    entries = {}
    for suffix, entry in STATES[state][0].items():
        if entry["kind"] == "file":
            entry = file(f"{path}{suffix}")
        entries[path + suffix] = link(path) if entry["kind"] == "link" else entry
    return entries


@pytest.mark.parametrize("flag", ["", "exchange"], ids=["replace", "exchange"])
@pytest.mark.parametrize(
    "source", scaled(guest=["merged-dir"], host=FEW_SOURCES, long=SOURCES), ids=str
)
def test_a_rename_onto_each_kind_of_name_matches_a_plain_directory(twin, source, flag):
    # Every other target is in its source's directory.
    moves = {state: (f"a/{n}", f"{'ab'[n % 2]}/{state}") for n, state in enumerate(STATES)}
    states = {old: source for old, _ in moves.values()} | {moves[s][1]: s for s in STATES}
    image = {"a": directory(), "b": directory()}
    for path, state in states.items():
        image |= entries_at(path, state)
    with twin(image) as both:
        for path, state in states.items():
            for operation, suffix, *arguments in STATES[state][1]:
                both(operation, path + suffix, *arguments)
        results = {both.attempt("rename", old, new, flag) for old, new in moves.values()}
        assert None in results
        both.event("drop_caches", "compare", "commit")


def test_noreplace_sees_names_of_the_image_but_not_deleted_ones(twin):
    with twin({"a": file("a"), "b": file("b"), "c": file("c"), "d/x": file()}) as both:
        assert both.attempt("rename", "a", "b", "noreplace") == "EEXIST"
        assert both.attempt("rename", "a", "d", "noreplace") == "EEXIST"
        both("unlink", "c")
        both("rename", "d", "c", "noreplace")
        both("rename", "a", "d", "noreplace")


def test_renaming_a_name_onto_another_of_the_same_file_does_nothing(twin):
    with twin({"a": file("a"), "d/b": link("a")}) as both:
        both("rename", "a", "d/b", "")
        assert both("stat", "a")["nlink"] == 2


def test_moves_within_moved_directories_hold_through_several_commits(twin):
    top = {"a/b/top": file("top"), "x/other": file("other")}
    with twin(top, {"a/b/c/bottom": file("bottom"), "a/b/c/d/deep": file("deep")}) as both:
        both("rename", "a/b", "x/b", "")
        both("rename", "x/b/c", "c", "")
        both("rename", "x", "c/d/x", "")
        both("mkdir", "a/b", "755")
        both.event("compare", "commit")
        both("rename", "c/d", "a/b/d", "")
        both("rename", "c/bottom", "a/b/d/x/b/bottom", "")
        both.event("compare", "commit")
        both("rename", "a", "x", "")
        both("put", "x/b/d/x/b/bottom", "WRONLY", "0", 0, "B")
        assert both("get", "x/b/d/x/b/bottom") == b"Bottom"


def test_a_directory_with_a_long_path_renames(twin):
    deep = "/".join(["n*255"] * 10)
    with twin({f"{deep}/d/file": file("data")}) as both:
        both("rename", f"{deep}/d", "d", "")
        assert both("get", "d/file") == b"data"


def test_a_caller_cannot_ask_for_a_whiteout(store, mount):
    clone, whiteout = mount(store.layer({"a": "a"})), 4
    result = outcome(renameat2, clone / "a", clone / "b", whiteout)
    # ext4 leaves a 0:0 device, and a filesystem may refuse; either way nothing is hidden.
    assert sorted(os.listdir(clone)) == {None: ["a", "b"], "EINVAL": ["a"]}[result]


def test_renames_leave_no_needless_marker(twin, stored):
    with twin({"d/old": file("old")}) as both:
        both("mknod", "d/f1", "file")
        both("mkdir", "d/d1", "755")
        both("rename", "d/f1", "d/f2", "")
        both("rename", "d/d1", "d2", "")
        assert stored(both.clone) == ["d", "d/f2", "d2"]

        both("rename", "d/old", "d/once", "")
        both("rename", "d/once", "d2/twice", "")
        assert stored(both.clone) == ["d", "d/f2", "d/old", "d2", "d2/twice"]

        both("rename", "d2/twice", "d/old", "")
        both("rename", "d/f2", "d2/f3", "")
        both("unlink", "d2/f3")
        both("rmdir", "d2")
        assert stored(both.clone) == ["d", "d/old"]


@heavy
def test_racing_renames_neither_lose_a_file_nor_deadlock(layer, mount):
    names = [f"{a}/{b}" for a in "abc" for b in "xyz"]
    clone = mount(layer({f"{name}/file": file(name) for name in names}))

    def shuffle(seed):
        rng, moved = random.Random(seed), 0
        for _ in range(scaled(guest=50, host=100, long=5000)):
            old, new = (clone / rng.choice([n, n, n[0], f"{n}/file"]) for n in rng.sample(names, 2))
            result = outcome(renameat2, old, new, 2)
            assert result in (None, "ENOENT", "ENOTDIR", "EINVAL")
            moved += result is None
        return moved

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(shuffle, range(4))) > 0
    clone.drop_caches()
    assert sorted(path.read_text() for path in clone.path.rglob("*") if path.is_file()) == names
