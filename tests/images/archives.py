# SPDX-License-Identifier: Apache-2.0
"""Layers, and images in the shapes that docker, podman and skopeo save."""

import gzip
import hashlib
import io
import json
import platform
import subprocess
import tarfile

MTIME = 1_700_000_000
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
REF_NAME = "org.opencontainers.image.ref.name"
OCI = "application/vnd.oci.image"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def compress(data, how):
    if how == "zstd":
        return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout
    return gzip.compress(data, 1, mtime=0) if how == "gzip" else data


def entry(name, data=b"", kind=tarfile.REGTYPE, xattrs=None, pax=None, **fields):
    """A header and its data. `fields` are those of TarInfo."""
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, len(data), MTIME
    info.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    info.pax_headers = dict(pax or {})
    for key, value in (xattrs or {}).items():
        info.pax_headers[f"SCHILY.xattr.{key}"] = value.decode(errors="surrogateescape")
    for key, value in fields.items():
        setattr(info, key, value)
    return info, data


def directory(name, **fields):
    return entry(name, kind=tarfile.DIRTYPE, **fields)


def symlink(name, target, **fields):
    return entry(name, kind=tarfile.SYMTYPE, linkname=target, **fields)


def hard_link(name, target, **fields):
    return entry(name, kind=tarfile.LNKTYPE, linkname=target, **fields)


def sparse(name, size, pieces):
    """A file in GNU tar's sparse format 1.0, with the data `pieces` by offset."""
    numbers = [len(pieces), *(n for at, data in pieces.items() for n in (at, len(data)))]
    table = "".join(f"{number}\n" for number in numbers).encode()
    pax = {"major": "1", "minor": "0", "name": name, "realsize": str(size)}
    data = table + bytes(-len(table) % 512) + b"".join(pieces.values())
    return entry("GNUSparseFile.0/x", data, pax={f"GNU.sparse.{k}": v for k, v in pax.items()})


def tar(*entries):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data) if info.isreg() else None)
    return stream.getvalue()


def layer(**files):
    return tar(*(entry(name, text.encode()) for name, text in files.items()))


def tar_of(root):
    """A directory as a layer, with nanosecond times and xattrs. Sockets are left out."""
    command = ["tar", "-c", "--format=pax", "--numeric-owner", "--xattrs", "--xattrs-include=*"]
    return subprocess.run([*command, "-C", root, "."], capture_output=True, check=True).stdout


class Image:
    """`layers` are tar archives, lowest first."""

    def __init__(self, *layers, names=("localhost/app:latest",), architecture=ARCHITECTURE):
        self.layers, self.names, self.architecture = layers, list(names), architecture
        self.diff_ids = [sha256(each) for each in layers]
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{each}" for each in self.diff_ids]}
        config = {"architecture": architecture, "os": "linux", "rootfs": rootfs}
        self.config = json.dumps(config | {"created": "2024-05-06T07:08:09Z"}).encode()
        self.id = sha256(self.config)


class Files(dict):
    """The files of an archive by name. One that is a str is the target of a symbolic link."""

    def add_blob(self, data, kind):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self[f"blobs/sha256/{sha256(data)}"] = data
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{sha256(data)}", "size": len(data)}

    def add_image(self, image, how=None, blobs=None):
        """Returns the descriptor of its manifest."""
        kind = "layer.v1.tar" + (f"+{how}" if how else "")
        blobs = blobs or [compress(each, how) for each in image.layers]
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{OCI}.manifest.v1+json",
            "config": self.add_blob(image.config, "config.v1+json"),
            "layers": [self.add_blob(each, kind) for each in blobs],
        }
        platform = {"os": "linux", "architecture": image.architecture}
        return self.add_blob(manifest, "manifest.v1+json") | {"platform": platform}

    def set_index(self, descriptors):
        self["oci-layout"] = b'{"imageLayoutVersion": "1.0.0"}'
        self["index.json"] = json.dumps({"schemaVersion": 2, "manifests": descriptors}).encode()
        return self

    def set_manifest(self, images, config_path, layer_paths):
        items = [
            {"Config": config_path(each), "RepoTags": each.names, "Layers": layer_paths(each)}
            for each in images
        ]
        self["manifest.json"] = json.dumps(items).encode()
        return self

    def tar(self):
        return tar(*((symlink if isinstance(v, str) else entry)(k, v) for k, v in self.items()))

    def write(self, root):
        for name, data in self.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(data, str):
                (root / name).symlink_to(data)
            else:
                (root / name).write_bytes(data)
        return root


def oci(*images, how="gzip", blobs=None):
    files = Files()
    return files.set_index(
        [
            files.add_image(image, how, blobs) | ({"annotations": {REF_NAME: name}} if name else {})
            for image in images
            for name in image.names or [None]
        ]
    )


def docker(*images):
    """As since Docker 25: an OCI layout, and a manifest of the old kind beside it."""
    return oci(*images, how=None).set_manifest(
        images,
        lambda image: f"blobs/sha256/{image.id}",
        lambda image: [f"blobs/sha256/{each}" for each in image.diff_ids],
    )


def old_docker(*images):
    """As from Docker 1.10 to 24, which saves a layer that comes again as a link to the first."""
    files, first = Files(), {}

    def paths(image):
        return [f"{sha256(f'{image.id}{n}'.encode())}/layer.tar" for n in range(len(image.layers))]

    for image in images:
        files[f"{image.id}.json"] = image.config
        for path, data in reversed(list(zip(paths(image), image.layers, strict=True))):
            files[path] = f"../{first[data]}" if data in first else data
            first.setdefault(data, path)
    files["repositories"] = b"{}"
    return files.set_manifest(images, lambda image: f"{image.id}.json", paths)
