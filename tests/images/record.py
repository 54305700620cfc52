# SPDX-License-Identifier: Apache-2.0
"""Record the fixture of the store's current version, as root, and never replace one.

After `make test-programs`: tools/with-ceph env PYTHONPATH=tests:bench python3 -m images.record
"""

import json
import re
import tarfile
import tempfile
from pathlib import Path

from format import archive
from harness.programs import BIN, CHECKOUT, run
from images import archives
from images.archives import Image, entry, hard_link, symlink, tar

HEADER = (CHECKOUT / "daemon/image_store/image_store.h").read_text()
VERSION = int(re.search(r"#define IMAGE_STORE_VERSION (\d+)", HEADER)[1])

BASE = tar(*(entry(name, b"base") for name in ("kept", "gone", "opaque/old")))
TOP = tar(
    entry(".wh.gone"),
    entry("opaque/.wh..wh..opq"),
    entry("opaque/new", b"top", mode=0o4750, uid=5, gid=6, xattrs={"user.overlay.x": b"y"}),
    hard_link(".snap", "opaque/new"),
    symlink("link", "kept"),
    entry("device", kind=tarfile.CHRTYPE),
)


def path_of(version):
    return Path(__file__).with_name(f"v{version}.json")


def record(scratch):
    replaced = Image(BASE, archives.layer(replaced="replaced"))
    for images in [replaced], [Image(BASE, TOP), Image(BASE, names=["example.com/base:1"])]:
        (scratch / "images.tar").write_bytes(archives.docker(*images).tar())
        run(BIN / "tenantctl", "import", "-o", f"store={scratch}/store", scratch / "images.tar")
    entries = archive.pack(scratch / "store").items()
    with path_of(VERSION).open("x") as stream:
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in entries)
        stream.write(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        record(Path(directory))
