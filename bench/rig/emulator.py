# SPDX-License-Identifier: Apache-2.0
"""What a guest cannot do for itself: hold its processors to the host's cores, and time the cluster.

The two sides talk through files in a directory of the host's, which the guest sees uncached.
"""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from rig import cores
from rig.cluster import Cluster, process_named
from rig.process import RunError, scratch_directory

BOOTED, CLUSTER_SECONDS = "booted", "cluster-seconds"
POLL_SECONDS = 0.05
SPIN_SECONDS = 0.5
ANSWER_SECONDS = 10


def processors_pin(host_cores: Sequence[int]) -> None:
    """QEMU's threads have no names. Its processors are the busiest but the first, made in order."""
    qemu = process_named("qemu-system")
    used = {}
    for thread in cores.threads_of(qemu)[1:]:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            used[thread] = cores.used_seconds(qemu / f"task/{thread}")
    busiest = sorted(used, key=used.__getitem__)[-len(host_cores) :]
    for thread, core in zip((each for each in used if each in busiest), host_cores, strict=True):
        os.sched_setaffinity(thread, {core})


@contextlib.contextmanager
def host_side(cluster: Cluster, host_cores: Sequence[int]) -> Iterator[Path]:
    """Yields the directory for a guest that starts in the block, with a processor for each core."""
    os.environ["TENANTFS_VM_CPUS"] = str(len(host_cores))
    done = Event()

    def serve(directory: Path) -> None:
        while not (directory / BOOTED).exists():
            if done.wait(POLL_SECONDS):
                return
        processors_pin(host_cores)
        while not done.wait(POLL_SECONDS):
            # A fixed width, since over 9p one file's size may come with the next one's data.
            (directory / "next").write_text(f"{cluster.used_seconds():16.2f}")
            (directory / "next").replace(directory / CLUSTER_SECONDS)

    with scratch_directory(Path("/tmp")) as directory, ThreadPoolExecutor(1) as pool:
        server = pool.submit(serve, directory)
        try:
            yield directory
        finally:
            done.set()
        server.result()


class GuestSide:
    """Once it is made, the processors are pinned."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # One that has had little to do so far would not stand out among QEMU's threads.
        for core in os.sched_getaffinity(0):
            with cores.running_on(core):
                deadline = time.monotonic() + SPIN_SECONDS
                while time.monotonic() < deadline:
                    pass
        (directory / BOOTED).touch()
        self.used_seconds()

    def used_seconds(self) -> float:
        """The cluster's CPU time, as of a moment ago."""
        deadline = time.monotonic() + ANSWER_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(FileNotFoundError, ValueError):
                return float((self.directory / CLUSTER_SECONDS).read_text())
            time.sleep(POLL_SECONDS)
        raise RunError("the host does not report the cluster's time")
