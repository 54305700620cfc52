# SPDX-License-Identifier: Apache-2.0
"""What stands for another host."""

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.clone import Clone
from harness.programs import BIN, Result, run, wait_until
from harness.tenant import Tenant

NAME = "far-away"


class Host:
    """A tenant under another host name, whose processes this host cannot tell to be alive or dead.

    It keeps a copy of each mount that exists when it starts.
    """

    def __init__(self, tenant: Tenant) -> None:
        self.tenant = tenant
        script = f"echo {NAME} >/proc/sys/kernel/hostname && echo up && read -r _"
        command = ["unshare", "--pid", "--uts", "--mount-proc", "--kill-child"]
        self._parent = subprocess.Popen(
            [*command, "bash", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._parent.stdout and self._parent.stdout.readline() == b"up\n"
        pid = self._parent.pid
        self._init = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

    def run(self, *command: object, check: bool = True) -> Result:
        enter = "nsenter", f"--target={self._init}", "--pid", "--uts", "--mount"
        return run(*enter, *command, env=self.tenant.env, check=check)

    def try_mount(self, clone: Clone) -> Result:
        """Mount the clone's layers at its path, but there."""
        options = clone.option_string().replace(clone.tenant.name, self.tenant.name)
        return self.run(BIN / "tenantfs", clone.path, "-o", options, check=False)

    def mount(self, clone: Clone) -> Path:
        """Returns the way to the mount from here."""
        result = self.try_mount(clone)
        assert result.returncode == 0, result.stderr
        return Path(f"/proc/{self._init}/root{clone.path}")

    def status(self) -> Any:
        return json.loads(self.run(BIN / "tenantctl", "status", "--json", self.tenant.name).stdout)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Its connections stay open, but nothing comes from it."""
        pids = self.tenant.processes()
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)

    def crash(self) -> None:
        """All of its processes end at once."""
        if self._parent.poll() is None:
            self._parent.communicate(timeout=60)
        wait_until(lambda: not self.tenant.processes(), "the host's processes to end")
