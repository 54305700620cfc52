# SPDX-License-Identifier: Apache-2.0
"""This release opens a store of every version, also once it has been copied, and adds to it."""

import json

import pytest

from format import archive
from images import record
from images.archives import Image, layer

pytestmark = pytest.mark.spares_guest


@pytest.mark.parametrize("version", range(1, record.VERSION + 1))
def test_an_old_store_works(depot, version):
    depot.path.mkdir(parents=True)
    archive.unpack(json.loads(record.path_of(version).read_text()), depot.path)

    listed = sorted((each["names"], len(each["layers"]), each["size"]) for each in depot.images())
    named = [(["example.com/base:1"], 1, 10240), (["localhost/app:latest"], 2, 20480)]
    assert listed == [([], 2, 20480), *named]
    depot.add(Image(layer(new="new"), names=["new"]))
    assert depot.run("rmi", "--unused", "base:1").stdout.count("removed layer") == 1

    assert depot.texts("new") == {"new": "new"}
    clone = depot.mount()
    shown = clone.snapshot()
    assert shown.keys() == {".", "kept", "opaque", "opaque/new", ".snap", "link", "device"}
    new = shown["opaque/new"]
    assert (new.mode, new.owner, new.xattrs) == (0o4750, (5, 6), {"user.overlay.x": b"y"})
    assert (new.links, shown["device"].content) == ((".snap", "opaque/new"), "0:0")
    assert ((clone / "link").read_text(), (clone / ".snap").read_text()) == ("base", "top")


def test_importing_again_upgrades_a_layer_or_says_why_it_cannot(depot):
    depot.path.mkdir(parents=True)
    archive.unpack(json.loads(record.path_of(1).read_text()), depot.path)
    assert "upgrading" in depot.add(Image(record.BASE, names=["again"])).stderr
    assert len(depot.stored("layers")) == 3
    # Version 1 took no notice of the mode and the owner in the header of a hard link.
    refusal = depot.refusal("import", depot.save(Image(record.BASE, record.TOP)))
    assert "unpacked /opaque/new differently" in refusal
    assert depot.mount().snapshot()["opaque/new"].mode == 0o4750
