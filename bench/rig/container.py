# SPDX-License-Identifier: Apache-2.0
"""Running a workload in a cgroup of its own, where the kernel charges it like a container."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def cgroup_prefix() -> Iterator[list[str | Path]]:
    """Yields what to put before a command."""
    root = Path("/sys/fs/cgroup")
    if not (root / "cgroup.controllers").exists():
        root /= "unified"
    if "memory" in (root / "cgroup.controllers").read_text().split():
        (root / "cgroup.subtree_control").write_text("+memory")
    cgroup = root / f"tenantfs-bench-{os.getpid()}"
    cgroup.mkdir()
    try:
        yield ["sh", "-ec", 'echo 0 >"$0"; exec "$@"', cgroup / "cgroup.procs"]
    finally:
        cgroup.rmdir()
