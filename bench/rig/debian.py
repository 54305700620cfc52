# SPDX-License-Identifier: Apache-2.0
"""A real Debian root with lighttpd and python3, and running programs in its clones."""

import functools
import hashlib
import os
from pathlib import Path

from rig.process import CHECKOUT, RunError, run, say

# The packages whose files the workloads load.
PACKAGES = "lighttpd", "libc6:*", "libsqlite3*", "*python3*"
WORKLOAD = "lighttpd -v; python3 -c 'import json, sqlite3, http.server'"


@functools.cache
def archive() -> Path:
    return Path(os.fsdecode(run(CHECKOUT / "tools/dev/debian-root").rstrip(b"\n")))


@functools.cache
def archived(name: str) -> bytes:
    return run("tar", "--extract", "--to-stdout", "--file", archive(), f"./{name}")


def unpack(directory: Path) -> Path:
    say("unpacking the Debian root")
    directory.mkdir()
    run("tar", "--extract", "--numeric-owner", "--file", archive(), "--directory", directory)
    return directory


def command_in(root: Path, *command: str) -> list[str | Path]:
    """Without the caller's environment, which could send a program to other files."""
    return ["env", "-i", "PATH=/usr/sbin:/usr/bin", "chroot", root, *command]


def start_programs(root: Path) -> None:
    output = run(*command_in(root, "sh", "-ec", WORKLOAD))
    if not output.startswith(b"lighttpd/"):
        raise RunError(f"the workload printed {output!r}")


def verify(root: Path) -> None:
    """Compare files with the checksums that their packages came with."""
    for package in PACKAGES:
        lists = list((root / "var/lib/dpkg/info").glob(f"{package}.md5sums"))
        if not lists:
            raise RunError(f"{root} has no package {package}")
        for line in "".join(each.read_text() for each in lists).splitlines():
            expected, name = line.split(maxsplit=1)
            if hashlib.md5((root / name).read_bytes()).hexdigest() != expected:
                raise RunError(f"{root / name} has the wrong bytes")
