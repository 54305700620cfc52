# SPDX-License-Identifier: Apache-2.0
"""A real containerd with its default snapshotter, as the judge of what an archive means."""

import contextlib
import itertools
import subprocess
from pathlib import Path

from harness import tree
from harness.programs import cached_tool, run, wait_until

CONFIG = """
version = 2
root = "{home}/root"
state = "{home}/state"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt",
    "io.containerd.snapshotter.v1.aufs"]
[grpc]
  address = "{home}/s"
"""


class Containerd:
    def __init__(self, home, tools):
        self._home = home
        self._tools = tools
        self._numbers = itertools.count()

    def tree_of(self, archive, *flags, name="localhost/app:latest"):
        """A snapshot of the image as containerd imports and mounts it."""
        number = next(self._numbers)
        ctr = self._tools / "ctr", "--address", self._home / "s", "--namespace", f"n{number}"
        point = self._home / f"mount{number}"
        point.mkdir()
        run(*ctr, "image", "import", *flags, archive)
        run(*ctr, "image", "mount", *flags, name, point)
        try:
            return tree.snapshot(point)
        finally:
            run("umount", point)


@contextlib.contextmanager
def containerd(home):
    tools = Path(cached_tool("containerd", "deps/containerd")).parent
    (home / "config.toml").write_text(CONFIG.format(home=home))
    command = tools / "containerd", "--config", home / "config.toml"
    with open(home / "log", "w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            wait_until(
                lambda: "successfully booted" in (home / "log").read_text(), "containerd", 90
            )
            yield Containerd(home, tools)
        finally:
            process.kill()
