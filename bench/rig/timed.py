# SPDX-License-Identifier: Apache-2.0
"""Workloads that set up once and then run for fixed durations. timed.h has the protocol."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from rig import cores
from rig.pattern import MIB
from rig.process import BUILD, RunError


@dataclass
class Rates:
    """Per second."""

    operations: float
    mib: float


@dataclass
class Timed:
    name: str
    durations: IO[bytes]
    results: IO[bytes]

    def line(self) -> bytes:
        if not (line := self.results.readline()):
            raise RunError(f"{self.name} failed")
        return line

    def rates_after(self, line: bytes) -> Rates:
        self.durations.write(line)
        nanoseconds, operations, size = map(int, self.line().split())
        return Rates(operations * 1e9 / nanoseconds, size / MIB * 1e9 / nanoseconds)

    def run(self, seconds: float) -> Rates:
        return self.rates_after(b"%d\n" % (seconds * 1000))

    def start(self) -> None:
        self.durations.write(b"start\n")

    def stop(self) -> Rates:
        return self.rates_after(b"stop\n")


@contextlib.contextmanager
def prepared(name: str, *arguments: str | int | Path) -> Iterator[Timed]:
    """One of the programs in bench/, once it has set up."""
    command = [str(word) for word in (BUILD / "bench" / name, *arguments)]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdin and process.stdout
            workload = Timed(name, process.stdin, process.stdout)
            workload.line()
            yield workload
        finally:
            process.kill()


@contextlib.contextmanager
def cpus_busy() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for core in os.sched_getaffinity(0):
            with cores.running_on(core):
                stack.enter_context(prepared("neighbour", "spin")).start()
        yield
