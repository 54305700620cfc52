# SPDX-License-Identifier: Apache-2.0
"""A guest that stays up and runs one shell command after another."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from harness.programs import BIN, CHECKOUT, IN_GUEST

END = "end-of-command"
IMAGE = "/run/scratch/image"


def run_by(target):
    wanted = "TENANTFS_MODULE_TESTS" in os.environ and not IN_GUEST
    return pytest.mark.skipif(not wanted, reason=f"`make {target}` runs this")


class Guest:
    def __init__(self, kernel="module"):
        env = os.environ | {"TENANTFS_KERNEL": str(kernel), "LC_ALL": "C"}
        env["PATH"] = f"{BIN}:/usr/sbin:/usr/bin:/sbin:/bin"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, CHECKOUT / "tools/vm-run", "sh"]
        self._shell = subprocess.Popen(command, env=env, text=True, **pipes)
        self.run(f"mkdir {IMAGE} && echo content >{IMAGE}/file")

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        with self._shell:
            if failure:
                self._shell.terminate()
        assert failure or self._shell.returncode == 0, "the guest's kernel reported a fault"

    def attempt(self, script):
        """The status, and the output with the errors."""
        # A file, since a daemon that the script starts would keep a pipe open.
        line = f"sh -ec {shlex.quote(script)} </dev/null >/run/output 2>&1; status=$?"
        print(f"{line}; cat /run/output; echo; echo {END} $status", file=self._shell.stdin)
        self._shell.stdin.flush()
        lines = []
        for line in self._shell.stdout:
            if line.startswith(END):
                return int(line.split()[1]), "".join(lines).strip()
            lines.append(line)
        raise AssertionError(f"the guest ended during: {script}")

    def run(self, script):
        status, output = self.attempt(script)
        assert status == 0, f"{script} gave {status}: {output}"
        return output

    def has_module_loaded(self):
        return self.attempt("test -d /sys/module/fusebpf")[0] == 0

    def mount(self, tenant, program="tenantfs"):
        """A clone of the image, with no option for the fast path. Returns its path."""
        home = self.run("mktemp -d -p /run/scratch")
        options = f"lowerdir={IMAGE},upperdir={home}/upper,workdir={home}/work"
        options += f",tenant={tenant}" if tenant else ""
        self.run(f"cd {home}; mkdir upper work root; {program} -o {options} {home}/root")
        assert self.run(f"cat {home}/root/file") == "content"
        return f"{home}/root"

    def features(self, tenant):
        return json.loads(self.run(f"tenantctl status --json {tenant}"))["features"]

    def stop(self, tenant):
        self.run(f"tenantctl stop {tenant}")

    def doctor(self, wrapper=""):
        """What it finds about the fast path."""
        report = self.attempt(f"{wrapper} tenantctl doctor --json 2>/dev/null")[1]
        return json.loads(report)["features"]["bpf"]
