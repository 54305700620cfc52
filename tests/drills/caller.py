# SPDX-License-Identifier: Apache-2.0
"""The test's side of store_call.c."""

import subprocess

from harness.programs import BUILD


class Caller:
    """A client with one open file."""

    def __init__(self, layer, name, *key):
        layer.file(name)
        command = [BUILD / "tests/store-call", layer.spec.removeprefix("ceph@"), name, *key]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        self.address = self.process.stdout.readline().strip()
        assert ":0/" in self.address, self.address

    def __call__(self, name):
        print(name, file=self.process.stdin)
        return self.process.stdout.readline().strip()
