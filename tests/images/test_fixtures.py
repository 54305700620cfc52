# SPDX-License-Identifier: Apache-2.0
"""This release opens a store of every version, also once it has been copied, and adds to it."""

import json

import pytest

from format import archive
from images import record
from images.archives import Image, layer

pytestmark = pytest.mark.spares_guest


@pytest.mark.parametrize("version", range(1, record.VERSION + 1))
def test_an_old_store_works(image_store, version):
    image_store.path.mkdir(parents=True)
    archive.unpack(json.loads(record.path_of(version).read_text()), image_store.path)

    listed = sorted(
        (each["names"], len(each["layers"]), each["size"]) for each in image_store.images()
    )
    named = [(["example.com/base:1"], 1, 10240), (["localhost/app:latest"], 2, 20480)]
    assert listed == [([], 2, 20480), *named]
    image_store.add(Image(layer(new="new"), names=["new"]))
    assert image_store.run("rmi", "--unused", "base:1").stdout.count("removed layer") == 1

    assert image_store.texts("new") == {"new": "new"}
    clone = image_store.mount()
    shown = clone.snapshot()
    assert shown.keys() == {".", "kept", "opaque", "opaque/new", ".snap", "link", "device"}
    new = shown["opaque/new"]
    assert (new.mode, new.owner, new.xattrs) == (0o4750, (5, 6), {"user.overlay.x": b"y"})
    assert (new.links, shown["device"].content) == ((".snap", "opaque/new"), "0:0")
    assert ((clone / "link").read_text(), (clone / ".snap").read_text()) == ("base", "top")


def test_importing_again_upgrades_a_layer_or_says_why_it_cannot(image_store):
    image_store.path.mkdir(parents=True)
    archive.unpack(json.loads(record.path_of(1).read_text()), image_store.path)
    assert "upgrading" in image_store.add(Image(record.BASE, names=["again"])).stderr
    assert len(image_store.stored("layers")) == 3
    # Version 1 took no notice of the mode and the owner in the header of a hard link.
    refusal = image_store.refusal("import", image_store.save(Image(record.BASE, record.TOP)))
    assert "unpacked /opaque/new differently" in refusal
    assert image_store.mount().snapshot()["opaque/new"].mode == 0o4750
