# SPDX-License-Identifier: Apache-2.0
"""Where the programs under test are, and how to run and wait for things."""

import contextlib
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = (CHECKOUT / os.environ.get("TENANTFS_BUILD", "build")).resolve()
BIN = BUILD / "bin"
IN_GUEST = os.environ.get("TENANTFS_GUEST") == "1"
LONG = os.environ.get("TENANTFS_LONG") == "1"

Result = subprocess.CompletedProcess[str]


def run(*command: object, check: bool = True, timeout: float = 100, **options: Any) -> Result:
    """Run a command and capture its output as text. With `check`, it must succeed."""
    words = [str(word) for word in command]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run(
        words, capture_output=True, text=True, timeout=timeout, check=False, **options
    )
    if check and result.returncode != 0:
        raise AssertionError(f"{' '.join(words)} gave {result.returncode}: {result.stderr}")
    return result


def cached_tool(name: str, directory: str) -> str:
    """The private copy in that directory of the build cache, or else the system's."""
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache = os.environ.get("TENANTFS_BUILD_CACHE") or f"{caches}/tenantfs-build"
    found = shutil.which(name, path=f"{cache}/{directory}:{os.environ['PATH']}:/usr/sbin")
    assert found, f"{name} is missing; run `make setup`"
    return found


def bpftool() -> str:
    return cached_tool("bpftool", "deps/bin")


def ask_threads[T](pid: int, question: Callable[[int], T]) -> list[T]:
    """The answer for each thread's id, but for those that end before they are asked."""
    answers = []
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            answers.append(question(int(thread)))
    return answers


def wait_until(condition: Callable[[], object], what: str, timeout: float = 30) -> None:
    """Poll until `condition()` is true. `what` completes "timed out waiting for"."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
