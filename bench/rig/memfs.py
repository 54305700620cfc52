# SPDX-License-Identifier: Apache-2.0
"""libfusebpf's example filesystem, userlib/example/memfs.c."""

import os
import subprocess
import time
from pathlib import Path
from typing import Self

from rig.process import BUILD, RunError

PLAIN, FAST = BUILD / "example/memfs", BUILD / "example/memfs-fast"
PATIENCE_SECONDS = 100


class Memfs:
    """Mounted at `root` within a `with` block. After it, `messages` has what the program said."""

    def __init__(self, program: Path, source: Path, root: Path) -> None:
        self.command = [program, source, root]
        self.root = root
        self.messages = ""

    def __enter__(self) -> Self:
        self.root.mkdir(exist_ok=True)
        self.process = subprocess.Popen(self.command, stderr=subprocess.PIPE, text=True)
        try:
            self.wait_until_mounted()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def wait_until_mounted(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.root.is_mount():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RunError(f"{self.command[0]} did not mount")
            time.sleep(0.005)

    def stop(self) -> None:
        # Unmounting, unlike a signal, cannot come just before the program waits for a request.
        if subprocess.run(["umount", "--lazy", self.root], capture_output=True).returncode:
            self.process.terminate()
        try:
            self.messages = self.process.communicate(timeout=PATIENCE_SECONDS)[1]
        finally:
            self.process.kill()
        if self.process.returncode:
            name = self.command[0].name
            raise RunError(f"{name} gave status {self.process.returncode}: {self.messages}")

    def requests(self) -> int:
        """How many the program has answered, not counting these questions."""
        return int(os.getxattr(self.root, "memfs.requests"))
