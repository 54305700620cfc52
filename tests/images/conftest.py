# SPDX-License-Identifier: Apache-2.0
import contextlib
import fcntl
import itertools
import json
import os
import re
import struct
import subprocess
import termios

import pytest

from harness.programs import run, wait_until
from images import archives


class ImageStore:
    """A store of images that does not exist until the first import. `path` reaches its files."""

    def __init__(self, store, tenant, mounter, scratch):
        self.path = store.layer(name="images").path / "a,b" / "store"
        self.options = f"store={store.spec_of(self.path)}"
        self.tenant = tenant
        self._mounter = mounter
        self._paths = (scratch / f"archive{number}.tar" for number in itertools.count())

    def command(self, verb, *arguments):
        return [self.tenant.bin / "tenantctl", verb, "-o", self.options, *arguments]

    def run(self, verb, *arguments, env=None, **options):
        return run(*self.command(verb, *arguments), env=self.tenant.env | (env or {}), **options)

    def refusal(self, verb, *arguments, **options):
        """The one line with which the command must fail."""
        quiet = ["--quiet"] if verb == "import" else []
        result = self.run(verb, *quiet, *arguments, check=False, **options)
        assert result.returncode == 1, result
        assert re.fullmatch(r"tenantctl: .*\n", result.stderr), result.stderr
        return result.stderr

    def save(self, what):
        """A file that holds an Image, Files or bytes."""
        files = archives.docker(what) if isinstance(what, archives.Image) else what
        path = next(self._paths)
        path.write_bytes(files if isinstance(files, bytes) else files.tar())
        return path

    def add(self, what, *arguments, **options):
        return self.run("import", self.save(what), *arguments, **options)

    def start(self, archive, *arguments, stderr=subprocess.PIPE):
        command = self.command("import", archive, *arguments)
        return subprocess.Popen(command, env=self.tenant.env, stdout=subprocess.PIPE, stderr=stderr)

    @contextlib.contextmanager
    def paused_import(self, image):
        """An import that has its locks, and waits for room to show its progress."""
        reader, writer = os.pipe()
        filled = fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 1) - 50
        os.write(writer, bytes(filled))

        def has_begun():
            return struct.unpack("i", fcntl.ioctl(reader, termios.FIONREAD, bytes(4)))[0] > filled

        with self.start(self.save(image), stderr=writer) as process, open(reader, "rb") as rest:
            os.close(writer)
            try:
                wait_until(has_begun, "the import to begin", timeout=90)
                yield process
            finally:
                process.said = rest.read()[filled:].decode()

    def images(self):
        return json.loads(self.run("images", "--json").stdout)

    def names(self):
        return {name: each["id"][7:] for each in self.images() for name in each["names"]}

    def stored(self, kind):
        """The entries of one of its directories."""
        return set(os.listdir(self.path / kind)) if (self.path / kind).exists() else set()

    def is_empty(self):
        return not any(map(self.stored, ("names", "images", "layers", "holds", "staging")))

    def prepare(self, name="localhost/app", options="", **keywords):
        """A harness.clone.Clone of an image, not mounted yet."""
        clone = self._mounter.prepare(options=f"image={name},{self.options},{options}", **keywords)
        with_lowerdir = clone.option_string
        clone.option_string = lambda: with_lowerdir().removeprefix("lowerdir=,")
        return clone

    def mount(self, name="localhost/app", **keywords):
        return self.prepare(name, **keywords).mount()

    def texts(self, name="localhost/app"):
        """What a mount of the image shows: the text of each file, and None for anything else."""
        clone = self.mount(name, upper=False, checked=None)
        found = {
            str(path.relative_to(clone.path)): path.read_text() if path.is_file() else None
            for path in clone.path.rglob("*")
        }
        clone.unmount()
        self.tenant.sync()
        return found


@pytest.fixture
def image_store(store, tenant, mount, scratch):
    return ImageStore(store, tenant, mount, scratch)
