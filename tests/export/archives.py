# SPDX-License-Identifier: Apache-2.0
"""Images made of layers that are files already."""

import hashlib
import io
import json
import tarfile

from harness.programs import run


def diff_id(layer):
    unpack = {".gz": "gzip", ".zst": "zstd"}.get(layer.suffix)
    if unpack:
        run(unpack, "--decompress", "--keep", "--force", layer)
        layer = layer.with_suffix("")
    return "sha256:" + hashlib.sha256(layer.read_bytes()).hexdigest()


def write_image(archive, name, layers):
    """An archive as `docker save` makes it, of layers from the bottom up."""
    rootfs = {"type": "layers", "diff_ids": [diff_id(layer) for layer in layers]}
    names = [layer.name for layer in layers]
    documents = {
        "config.json": {"architecture": "amd64", "os": "linux", "rootfs": rootfs},
        "manifest.json": [{"Config": "config.json", "RepoTags": [name], "Layers": names}],
    }
    with tarfile.open(archive, "w") as output:
        for layer in layers:
            output.add(layer, layer.name)
        for path, document in documents.items():
            member = tarfile.TarInfo(path)
            member.size = len(text := json.dumps(document).encode())
            output.addfile(member, io.BytesIO(text))
