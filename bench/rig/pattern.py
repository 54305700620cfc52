# SPDX-License-Identifier: Apache-2.0
"""Large files whose every byte is known without keeping a copy."""

import os
import random
import time
import zlib
from pathlib import Path

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
PATTERN = random.Random(2).randbytes(MIB)


def pattern_bytes(offset: int, size: int) -> bytes:
    """Of a range within one MiB. Each MiB starts with its offset, so that a misplaced one shows."""
    start = offset - offset % MIB
    return (start.to_bytes(8) + PATTERN[8:])[offset - start :][:size]


def pattern_write(path: Path, size: int) -> None:
    with path.open("wb") as stream:
        for offset in range(0, size, MIB):
            stream.write(pattern_bytes(offset, min(size, MIB)))
        stream.flush()
        os.fsync(stream.fileno())


def read_through(path: Path, checked: bool = False) -> tuple[float, int]:
    """Returns MiB per second, and if it is `checked` the file's checksum."""
    buffer, checksum = bytearray(MIB), 0
    start = time.perf_counter()
    with path.open("rb", buffering=0) as stream:
        while stream.readinto(buffer):
            checksum = zlib.crc32(buffer, checksum) if checked else 0
        return stream.tell() / MIB / (time.perf_counter() - start), checksum
