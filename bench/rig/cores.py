# SPDX-License-Identifier: Apache-2.0
"""Which cores processes may run on, and the time that they and the cores have been busy."""

import contextlib
import os
import re
from collections.abc import Iterator, Set
from pathlib import Path

TICKS = os.sysconf("SC_CLK_TCK")


def cpu_list(text: str) -> set[int]:
    """The type of a list such as 0,2-3 among a program's arguments."""
    cores: set[int] = set()
    for part in text.split(","):
        first, dash, last = part.partition("-")
        span = range(int(first), int(last if dash else first) + 1)
        if not span:
            raise ValueError(text)
        cores.update(span)
    return cores


def cpu_text(cores: Set[int]) -> str:
    return ",".join(map(str, sorted(cores)))


def threads_of(process: Path) -> list[int]:
    """In the order of their creation. `process` is a directory in /proc."""
    return [int(name) for name in os.listdir(process / "task")]


def allowed(process: Path) -> set[int]:
    """The cores that any of its threads may use."""
    cores: set[int] = set()
    for thread in threads_of(process):
        with contextlib.suppress(ProcessLookupError):
            cores |= os.sched_getaffinity(thread)
    return cores


def confine(process: Path, cores: Set[int]) -> None:
    # The second pass is for threads that were started during the first.
    for _ in range(2):
        for thread in threads_of(process):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, cores)


@contextlib.contextmanager
def running_on(core: int) -> Iterator[None]:
    """Confine this thread for the block, and for good what it starts meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def used_seconds(task: Path) -> float:
    """The CPU time of a process or a thread, by its directory in /proc."""
    user, system = (task / "stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / TICKS


def busy_seconds() -> dict[int, float]:
    """Of each core, with interrupts, and without the time that a hypervisor took away."""
    busy = {}
    for core, fields in re.findall(r"^cpu(\d+) (.*)", Path("/proc/stat").read_text(), re.MULTILINE):
        user, nice, system, _idle, _iowait, irq, softirq = map(int, fields.split()[:7])
        busy[int(core)] = (user + nice + system + irq + softirq) / TICKS
    return busy
