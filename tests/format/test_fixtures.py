# SPDX-License-Identifier: Apache-2.0
"""This release opens an upper layer of every format version, and goes on writing to it."""

import contextlib
import os
import re
from pathlib import Path

import pytest

from format import archive
from harness import tree
from harness.programs import run
from staged.log import Log

FIXTURES = [(n, writer) for n in range(1, archive.VERSION + 1) for writer in archive.WRITERS]
# A reader of the same version may ignore these, so its released fixtures lack them.
IGNORABLE_MARKERS = {"tenantfs.image", "tenantfs.implied", "tenantfs.proof"}
IGNORABLE_MARKERS |= {"tenantfs.staging", "tenantfs.number", "tenantfs.counter"}

pytestmark = pytest.mark.guest_once


class Unpacked:
    """A fixture's layers on `store`, and what they must show as the local directory `plain`."""

    def __init__(self, version, writer, store, plain):
        trees, layers, numbers = archive.load(version, writer), {}, {}
        for role in *archive.LOWERS, "upper", "work":
            layers[role] = store.layer(name=role)
            numbers |= archive.unpack(trees[role], layers[role].path)
        self.lowers = [layers[role] for role in archive.LOWERS]
        self.upper, self.work, self.plain = layers["upper"], layers["work"], plain
        archive.unpack(trees["show"], plain)
        self.crashed = archive.INTENT in trees["work"].get("tenantfs", {}).get("xattrs", ())
        if self.crashed:
            archive.renumber_intent(self.work / "tenantfs", numbers)
        # A time that CephFS cannot hold is neither unpacked onto it, nor decoded off it.
        self.unspecified = ["before-1970"] if writer != store.kind else []

    def check(self, clone, ignore=()):
        trees = [tree.snapshot(root) for root in (clone.path, self.plain)]
        for each in trees:
            for name in [name for name in each if name.split("/")[0] in self.unspecified]:
                del each[name]
        tree.assert_same_tree(*trees, ignore)

    def check_writing(self, clone):
        go_on_writing(clone.path)
        go_on_writing(self.plain)
        self.check(clone, ignore={"mtime"})


@pytest.fixture(params=FIXTURES, ids=lambda fixture: archive.path_of(*fixture).stem)
def old(request, store, local_store):
    return Unpacked(*request.param, store, local_store.layer(name="plain").path)


def go_on_writing(root):
    with contextlib.chdir(root):
        for name in (
            "chmodded",
            "large",
            "filling",
            "merged/renamed",
            "unseen/c",
            "new-link",
            ".snap",
        ):
            with open(name, "a") as stream:
                stream.write("more\n")
        os.rename("merged/moved", "moved")
        os.rename("replaced", "deleted-dir")
        os.rename("zero-device", "deleted")
        os.link("moved/sub/g", "renamed")
        os.removexattr("merged", "trusted.overlay.opaque")
        run("rm", "-r", "linked", "written", "new-name", ".wh..wh.tenantfs")
        Path("new-name").mkdir()


def test_the_current_format_has_fixtures_with_every_marker():
    found = set()
    for writer in archive.WRITERS:
        assert archive.path_of(archive.VERSION, writer).exists(), "record.py makes the fixtures"
        trees = archive.load(archive.VERSION, writer)
        root = trees["upper"]["."]
        assert root["xattrs"][archive.PREFIX + "tenantfs.format"] == str(archive.VERSION)
        stored = [entry for role in trees if role != "show" for entry in trees[role].values()]
        found |= {key.rstrip("0123456789") for entry in stored for key in entry.get("xattrs", ())}
    keys = re.findall(r'#define MARK_\w+ "(.*)"', archive.MARKER_H)
    keys = set(keys) - IGNORABLE_MARKERS
    assert keys
    assert [key for key in keys if not any(name.endswith(f"overlay.{key}") for name in found)] == []


def test_an_old_layer_recovers_and_works_as_an_upper(old, mount):
    clone = mount(*old.lowers, upper=old.upper, work=old.work)
    old.check(clone)
    old.check_writing(clone)


@pytest.mark.stores("ceph")
def test_an_old_log_is_taken_over_and_applied(store, local_store, mount):
    trees, layers, numbers = archive.load(2, "ceph"), {}, {}
    for role in "base", "upper", "work":
        layers[role] = store.layer(name=role)
        numbers |= archive.unpack(trees[role], layers[role].path)
    Log(layers["work"]).renumber(numbers)
    archive.unpack(trees["show"], plain := local_store.layer(name="plain").path)
    clone = mount(layers["base"], upper=layers["upper"], work=layers["work"])
    tree.assert_same_tree(clone.path, plain)
    clone.unmount()
    clone.tenant.sync()
    tree.assert_same_tree(mount(clone.upper, layers["base"], upper=False).path, plain)


def test_an_old_layer_works_as_a_lower(old, mount):
    if old.crashed:  # Only a mount that has its work directory undoes the rename there.
        old.unspecified.append("interrupted")
    old.check(mount(old.upper, *old.lowers, upper=False))
    old.check_writing(mount(old.upper, *old.lowers))


def test_the_copies_in_an_old_layer_have_the_inode_numbers_of_their_origins(old, mount):
    origins = {name: name for name in ("written", "chmodded", "symlink", "linked/a", "merged")}
    origins |= {"merged/renamed": "renamed", "merged/moved": "moved"}
    image = mount(*old.lowers, upper=False)
    clone = mount(*old.lowers, upper=old.upper, work=old.work)
    for name, origin in origins.items():
        assert (clone / name).lstat().st_ino == (image / origin).lstat().st_ino, name
