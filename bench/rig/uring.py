# SPDX-License-Identifier: Apache-2.0
"""The module parameter without which the kernel offers no FUSE over io_uring."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

PARAMETER = Path("/sys/module/fuse/parameters/enable_uring")


@contextlib.contextmanager
def parameter(enabled: bool) -> Iterator[None]:
    """It is the whole host's, so those who set it take turns, and put back what they found."""
    with PARAMETER.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        # The module fusebpf has its own.
        paths = Path("/sys/module").glob("fuse*/parameters/enable_uring")
        before = {path: path.read_text() for path in paths}
        try:
            for path in before:
                path.write_text("Y" if enabled else "N")
            yield
        finally:
            for path, value in before.items():
                path.write_text(value)
