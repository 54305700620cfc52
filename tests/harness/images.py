# SPDX-License-Identifier: Apache-2.0
"""Contents for layers."""

import random
import re
import shutil
import stat
from pathlib import Path

from harness.programs import run
from harness.store import Layer

STATIC_PROGRAM = "/bin/busybox"
DYNAMIC_PROGRAM = "/bin/cat"


def noise(size: int, seed: int = 0) -> bytes:
    """Repeatable bytes in which a misplaced range shows."""
    return random.Random(seed).randbytes(size)


def add_every_kind(layer: Layer) -> Layer:
    """One object of each type, with attributes that are not the defaults."""
    layer.file("etc/motd", "hello", mode=0o640, owner=(12, 34), mtime_ns=1_234_567_890_123_456_789)
    layer.file("etc/tagged", "tagged", xattrs={"user.note": b"kept", "user.empty": b""})
    layer.file("usr/lib/empty")
    layer.file("usr/lib/large", noise(300_001), mode=0o4755)
    layer.link("usr/lib/alias", "etc/motd")
    layer.symlink("lib", "usr/lib", owner=(5, 6))
    layer.node("dev/null", stat.S_IFCHR, (1, 3))
    layer.node("dev/loop", stat.S_IFBLK, (7, 300))
    layer.node("run/fifo", stat.S_IFIFO)
    layer.node("run/socket", stat.S_IFSOCK)
    layer.dir("tmp", mode=0o1777, xattrs={"user.note": b"directory"})
    return layer


def add_program(layer: Layer, program: str) -> None:
    """Copy one of this machine's programs, and any libraries it needs, to the same paths."""
    libraries = re.findall(r"(/\S+) \(0x", run("ldd", program, check=False).stdout)
    for path in map(Path, [program, *libraries]):
        shutil.copy(path, layer.dir(str(path.parent.relative_to("/"))))
