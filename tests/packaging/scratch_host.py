# SPDX-License-Identifier: Apache-2.0
"""This machine, as a mount namespace in which software can be installed and leaves no trace."""

import contextlib
import os
import subprocess
from pathlib import Path

from harness.programs import run

SYSTEM = ["/usr", "/etc", "/var/lib", "/var/cache", "/var/log"]


class ScratchHost:
    def __init__(self, pid, env):
        self._pid = pid
        self.env = env

    def run(self, *command, **options):
        return run("nsenter", "--mount", "--target", self._pid, *command, env=self.env, **options)

    def path(self, path):
        """How this process reaches a path of the namespace. It must cross no absolute link."""
        return Path(f"/proc/{self._pid}/root{path}")

    def hide(self, directory):
        if os.path.isdir(directory):
            self.run("mount", "-t", "tmpfs", "hidden", directory)


@contextlib.contextmanager
def scratch_host(directory, env):
    """What is written to the system's directories goes to `directory`."""
    command = ["unshare", "--mount", "--propagation=private", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline(), "cannot make a mount namespace"
        host = ScratchHost(holder.pid, env)
        directory.mkdir()
        # The test's own directory may be on overlayfs, which cannot be an upper layer.
        host.hide(directory)
        for number, lower in enumerate(SYSTEM):
            upper, work = directory / f"upper{number}", directory / f"work{number}"
            host.run("mkdir", upper, work)
            options = f"lowerdir={lower},upperdir={upper},workdir={work}"
            host.run("mount", "-t", "overlay", "overlay", lower, "-o", options)
        # Or the package's scripts would speak to this machine's service manager.
        host.hide("/run/systemd")
        yield host
