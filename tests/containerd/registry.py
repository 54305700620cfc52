# SPDX-License-Identifier: Apache-2.0
"""A registry on loopback that serves images from memory, and notes which layers it has sent."""

import gzip
import hashlib
import io
import json
import ssl
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness.programs import run

OCI = "application/vnd.oci.image"
ARCHITECTURE = run("dpkg", "--print-architecture").stdout.strip()


def digest_of(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Link(str):
    """As a file's content: it is a hard link to that name."""


def archive(files):
    """A layer. A name that ends in a slash is a directory."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.mode, entry.mtime = 0o755, 1_000_000_000
            if name.endswith("/"):
                entry.type = tarfile.DIRTYPE
            elif isinstance(content, Link):
                entry.type, entry.linkname = tarfile.LNKTYPE, content
            else:
                entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content) if entry.size else None)
    return output.getvalue()


def shell_layer():
    return archive({"bin/": b"", "bin/sh": Path("/bin/busybox").read_bytes()})


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        found = self.server.objects.get(self.path.rpartition("/")[2])
        kind, data = found or ("text/plain", b"")
        self.send_response(200 if found else 404)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Docker-Content-Digest", digest_of(data))
        self.end_headers()
        return kind, data

    def do_GET(self):
        kind, data = self.do_HEAD()
        if ".layer." in kind:
            layer = gzip.decompress(data)
            self.server.downloads.append(layer)
            if barrier := self.server.barriers.get(layer):
                barrier.wait()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Registry(ThreadingHTTPServer):
    """It has a `certificate`, since containerd 1.7's transfer service speaks nothing but TLS."""

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.barriers, self.downloads = {}, {}, []
        self.certificate, key = directory / "certificate", directory / "key"
        request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=registry"
        request += " -addext subjectAltName=IP:127.0.0.1"
        run("openssl", *request.split(), "-out", self.certificate, "-keyout", key)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def hold_back(self, layer, clients):
        """Send the layer only once that many are asking for it."""
        self.barriers[layer] = threading.Barrier(clients, timeout=90)

    def take_downloads(self):
        """The digests of the layers that were sent since the last call, sorted."""
        sent, self.downloads = self.downloads, []
        return digests(*sent)

    def add(self, *layers, claimed=None, annotations=None):
        """Returns the new image's name. `claimed` are the layers that its configuration names."""
        rootfs = {"type": "layers", "diff_ids": [digest_of(each) for each in claimed or layers]}
        config = {"architecture": ARCHITECTURE, "os": "linux", "rootfs": rootfs}
        config["config"] = {"Env": ["PATH=/bin"]}
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{OCI}.manifest.v1+json",
            "config": self._store(f"{OCI}.config.v1+json", json.dumps(config).encode()),
            "layers": [
                self._store(f"{OCI}.layer.v1.tar+gzip", gzip.compress(layer, 1, mtime=0))
                | {"annotations": annotations or {}}
                for layer in layers
            ],
        }
        stored = self._store(manifest["mediaType"], json.dumps(manifest).encode())
        tag = f"v{len(self.objects)}"
        self.objects[tag] = self.objects[stored["digest"]]
        return f"127.0.0.1:{self.server_port}/app:{tag}"

    def _store(self, kind, data):
        self.objects[digest_of(data)] = kind, data
        return {"mediaType": kind, "digest": digest_of(data), "size": len(data)}


def digests(*layers):
    return sorted(map(digest_of, layers))
