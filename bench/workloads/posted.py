# SPDX-License-Identifier: Apache-2.0
"""The workloads that show what posting saves, each for a fresh clone of an empty image."""

import contextlib
import functools
import os
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rig import cores, timed, trees
from rig.pattern import KIB
from rig.process import RunError, run
from rig.stacks import Host
from rig.unions import Tenantfs
from workloads import defuse
from workloads.base import FileSet, scaled
from workloads.changes import UNPACKED, Commands
from workloads.installs import GitClone, PipInstall

FILE_SIZE, PER_DIRECTORY = 4 * KIB, 50
# A burst's data is half of the default ring.
BURST_FILES, SUSTAINED_RINGS = 1024, 10
FIRST_BURST, NEXT_BURST, SUSTAINED, BUSY = "first burst", "next burst", "sustained", ", busy CPUs"
CALLER, SYNCED, CALLER_CPU, DAEMON_CPU = "caller", "with sync", "caller's CPU", "daemon's CPU"
# Nobody waits for these requests.
UNANSWERED = "forget", "batch_forget", "interrupt"
# What the "chmod" of bench/files.c sets, and of about how many files that is checked.
NEW_MODE, MODES_CHECKED = 0o600, 50


@dataclass
class Sample:
    """Of one step of a workload."""

    name: str
    # That it handles, or 0 for a program whose files are not counted.
    files: int = 0
    is_change: bool = True
    # By operation.
    round_trips: Counter[str] = field(default_factory=Counter)
    milliseconds: dict[str, float] = field(default_factory=dict)


@dataclass
class Meter:
    """Takes samples on one clone."""

    host: Host
    root: Path
    samples: list[Sample] = field(default_factory=list)

    @contextlib.contextmanager
    def counting(self, sample: Sample) -> Iterator[Sample]:
        assert self.host.union
        before = self.host.union.counters()
        yield sample
        for key, count in (self.host.union.counters() - before).items():
            kind, _, operation = key.partition(".")
            if kind == "upcalls" and operation and operation not in UNANSWERED:
                sample.round_trips[operation] = count
        self.samples.append(sample)

    def command(self, name: str, command: list[str | Path]) -> None:
        with self.counting(Sample(name)):
            run(*command)

    def phase(self, name: str, files: FileSet, phase: str) -> None:
        with self.counting(Sample(name, files.count, is_change=phase not in ("read", "stat"))):
            files.phases(self.root, phase)

    def timed_write(self, name: str, files: FileSet, directory: Path, busy: bool) -> None:
        """It ends with a sync, until which the daemon's CPU time is counted."""
        daemon = self.host.tenant.process() if isinstance(self.host.union, Tenantfs) else None
        self.host.sync(self.root)
        with (
            self.counting(Sample(name + BUSY * busy, files.count)) as sample,
            timed.cpus_busy() if busy else contextlib.nullcontext(),
        ):
            used = cores.used_seconds(daemon) if daemon else 0
            [phase] = files.phases(directory, "write")
            self.host.sync(self.root)
            sample.milliseconds = {
                CALLER: phase.length_ns / 1e6,
                SYNCED: (time.monotonic_ns() - phase.start_ns) / 1e6,
                CALLER_CPU: phase.cpu_ns / 1e6,
            }
            if daemon:
                sample.milliseconds[DAEMON_CPU] = (cores.used_seconds(daemon) - used) * 1000


@dataclass
class Work:
    name: str
    run: Callable[[Meter], None]
    # Is given the upper layer as a plain tree, since the mount may answer without the daemon.
    check: Callable[[Path], None]


def files_check(files: FileSet, directory: Path) -> None:
    files.phases(directory, "stat", "read")


def written_and_read(name: str, files: FileSet) -> Work:
    def measure(meter: Meter) -> None:
        meter.phase(f"write {name}", files, "write")
        meter.phase(f"read {name}", files, "read")
        with meter.counting(Sample(f"list {name}", files.count, is_change=False)):
            if sorted(map(int, os.listdir(meter.root))) != list(range(files.count)):
                raise RunError(f"the listing of {name} is wrong")
        meter.phase(f"stat {name}", files, "stat")

    return Work(f"write {name}", measure, functools.partial(files_check, files))


def metadata(files: FileSet) -> Work:
    name = f"{files.count:,} files"

    def measure(meter: Meter) -> None:
        meter.phase(f"create {name}", files, "write")
        meter.phase(f"chmod {name}", files, "chmod")
        for number in range(0, files.count, files.count // MODES_CHECKED + 1):
            if stat.S_IMODE((meter.root / str(number)).stat().st_mode) != NEW_MODE:
                raise RunError(f"file {number} has the wrong mode")
        meter.phase(f"unlink {name}", files, "unlink")

    def check(upper: Path) -> None:
        if left := os.listdir(upper):
            raise RunError(f"unlinking left {len(left):,} files")

    return Work(f"create, chmod and unlink {name}", measure, check)


def of_defuse(scale: float) -> list[Work]:
    sets = [written_and_read(*each) for each in defuse.many_files(scale).items()]
    return [*sets, metadata(defuse.empty_files(scale))]


class Programs:
    """Their inputs are in a directory that the host fills, which would take a guest long."""

    NAMES = "untar", "git clone", "pip install"

    def __init__(self, inputs: Path) -> None:
        self.source, self.archive = inputs / "tree", inputs / "tree.tar"
        self.git, self.pip = GitClone(inputs / "repository"), PipInstall(inputs / "environment")

    def prepare(self, entries: int | None) -> None:
        trees.python_unpack(self.source, entries)
        trees.Tree(self.source).archived(self.archive)
        self.git.prepare(entries)
        self.pip.prepare()

    @functools.cached_property
    def tar(self) -> Commands:
        return Commands(trees.Tree(self.source), self.archive)

    def works(self) -> list[Work]:
        untar, clone, install = self.NAMES
        return [
            Work(
                untar,
                lambda meter: self.tar.untar(meter.root, meter.command),
                lambda upper: self.tar.tree.check(upper / UNPACKED),
            ),
            Work(clone, lambda meter: self.git.run(meter.root, meter.command), self.git.check),
            Work(install, lambda meter: self.pip.run(meter.root, meter.command), self.pip.check),
        ]


def small_files(count: int) -> FileSet:
    return FileSet(count, FILE_SIZE, FILE_SIZE, per_directory=PER_DIRECTORY)


def burst_files(scale: float) -> FileSet:
    return small_files(scaled(BURST_FILES, scale))


def sustained_files(ring_size: int) -> FileSet:
    return small_files(SUSTAINED_RINGS * ring_size // FILE_SIZE)


def load(name: str, steps: list[str], files: FileSet, busy: bool) -> Work:
    """Each step writes the files once more, in a directory of its own."""

    def measure(meter: Meter) -> None:
        for step in steps:
            (meter.root / step).mkdir()
            meter.timed_write(step, files, meter.root / step, busy)

    def check(upper: Path) -> None:
        for step in steps:
            files_check(files, upper / step)

    return Work(name + BUSY * busy, measure, check)


def bursts(files: FileSet, busy: bool) -> Work:
    """The first has to earn the mount its outbox, and the next finds it there."""
    return load("burst", [FIRST_BURST, NEXT_BURST], files, busy)


def sustained(files: FileSet, busy: bool) -> Work:
    return load(SUSTAINED, [SUSTAINED], files, busy)
