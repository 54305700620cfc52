# SPDX-License-Identifier: Apache-2.0
"""Programs that keep changing a mount, and know from their count of steps what it must hold."""

import abc
import contextlib
import mmap
import multiprocessing
import os
import random
import signal
import sqlite3
import time
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Self

from rig.process import RunError

PAGE = 4096
# Large enough to be copied by blocks.
IMAGE_BYTES = 40 * PAGE + 100
REST_SECONDS = 0.005
STALL_SECONDS = 120


def noise(seed: int, size: int) -> bytes:
    return random.Random(seed).randbytes(size)


ORIGINAL = noise(-1, IMAGE_BYTES)


class LossError(RunError):
    """A program read something else than it had written."""


def wrong_bytes(found: bytes, expected: bytes) -> int:
    if found == expected:
        return 0
    return abs(len(found) - len(expected)) + sum(map(int.__ne__, found, expected, strict=False))


def expect(found: bytes, expected: bytes) -> None:
    if wrong := wrong_bytes(found, expected):
        raise LossError(f"{wrong} of {len(expected)} bytes are wrong")


def read_anew(path: Path, offset: int = 0) -> bytes:
    """From the filesystem, as far as the kernel can drop its own pages."""
    with path.open("rb", buffering=0) as stream:
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        stream.seek(offset)
        return stream.readall()


def wrong_in(path: Path, expected: bytes) -> int:
    try:
        return wrong_bytes(read_anew(path), expected)
    except FileNotFoundError:
        return len(expected)


class Program(abc.ABC):
    """It has a directory to itself, in which the image holds ORIGINAL as "file"."""

    @abc.abstractmethod
    def steps(self, home: Path) -> Generator[None]:
        """Yield after each step. A step checks whatever it is about to overwrite."""

    @abc.abstractmethod
    def lost(self, home: Path, steps: int) -> int:
        """How many bytes differ from what that many steps leave."""


class Appends(Program):
    def __init__(self, synced: bool) -> None:
        self.synced = synced

    @staticmethod
    def record(number: int) -> bytes:
        return noise(number, 1 + number * 397 % 1500)

    def steps(self, home: Path) -> Generator[None]:
        with (home / "file").open("ab", buffering=0) as log:
            number, size = 0, IMAGE_BYTES
            while True:
                log.write(record := self.record(number))
                if self.synced:
                    os.fsync(log.fileno())
                if number % 16 == 0:
                    expect(read_anew(home / "file", size), record)
                number, size = number + 1, size + len(record)
                yield

    def lost(self, home: Path, steps: int) -> int:
        return wrong_in(home / "file", ORIGINAL + b"".join(map(self.record, range(steps))))


class Renames(Program):
    """Each of its calls would fail if it ran twice. Nothing is synced."""

    SLOTS = 8
    SIZE = 3000

    def steps(self, home: Path) -> Generator[None]:
        (home / "at-0").mkdir()
        (home / "file").rename(home / "at-0/file")
        number = 0
        while True:
            slot = home / f"slot-{number % self.SLOTS}"
            with (home / "next").open("xb") as stream:
                stream.write(noise(number, self.SIZE))
            if number >= self.SLOTS:
                os.link(slot, home / "previous")
            (home / "next").rename(slot)
            if number >= self.SLOTS:
                expect(read_anew(home / "previous"), noise(number - self.SLOTS, self.SIZE))
                (home / "previous").unlink()
            (home / f"at-{number}").rename(home / f"at-{number + 1}")
            number += 1
            yield

    def lost(self, home: Path, steps: int) -> int:
        latest = range(max(steps - self.SLOTS, 0), steps)
        files = {f"slot-{number % self.SLOTS}": noise(number, self.SIZE) for number in latest}
        strays = set(os.listdir(home)) - {*files, f"at-{steps}"}
        files[f"at-{steps}/file"] = ORIGINAL
        wrong = sum(wrong_in(home / name, content) for name, content in files.items())
        return wrong + sum(map(len, strays))


class Database(Program):
    SIZE = 700

    def __init__(self, journal_mode: str, synchronous: str) -> None:
        self.settings = f"PRAGMA journal_mode={journal_mode}; PRAGMA synchronous={synchronous};"

    def steps(self, home: Path) -> Generator[None]:
        with contextlib.closing(sqlite3.connect(home / "db")) as database:
            database.executescript(f"""
                {self.settings}
                PRAGMA cache_size=10;
                PRAGMA wal_autocheckpoint=100;
                CREATE TABLE rows (number INTEGER PRIMARY KEY, data BLOB);
                CREATE TABLE total AS SELECT 0 AS rows;
            """)
            while True:
                with database:
                    [(number,)] = database.execute("SELECT rows FROM total")
                    row = number, noise(number, self.SIZE)
                    database.execute("INSERT INTO rows VALUES (?, ?)", row)
                    database.execute("UPDATE total SET rows = rows + 1")
                yield

    def lost(self, home: Path, steps: int) -> int:
        try:
            with contextlib.closing(sqlite3.connect(home / "db")) as database:
                verdict = database.execute("PRAGMA integrity_check").fetchall()
                rows = database.execute("SELECT data FROM rows ORDER BY number").fetchall()
        except sqlite3.DatabaseError:
            verdict, rows = [], []
        expected = b"".join(noise(number, self.SIZE) for number in range(steps))
        found = b"".join(data for (data,) in rows) if verdict == [("ok",)] else b""
        return wrong_bytes(found, expected)


class Mapping(Program):
    SIZE = 100

    def change(self, number: int) -> tuple[slice, bytes]:
        offset = number * 7919 % (IMAGE_BYTES - self.SIZE)
        return slice(offset, offset + self.SIZE), noise(number, self.SIZE)

    def steps(self, home: Path) -> Generator[None]:
        with (home / "file").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            number, expected = 0, bytearray(ORIGINAL)
            while True:
                place, data = self.change(number)
                mapping[place] = expected[place] = data
                if number % 4 == 0:
                    mapping.flush()
                    mapping.madvise(mmap.MADV_DONTNEED)
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    expect(mapping[:], bytes(expected))
                number += 1
                yield

    def lost(self, home: Path, steps: int) -> int:
        expected = bytearray(ORIGINAL)
        for place, data in map(self.change, range(steps)):
            expected[place] = data
        return wrong_in(home / "file", bytes(expected))


class Reads(Program):
    def steps(self, home: Path) -> Generator[None]:
        while True:
            expect(read_anew(home / "file"), ORIGINAL)
            yield

    def lost(self, home: Path, steps: int) -> int:
        return wrong_in(home / "file", ORIGINAL)


PROGRAMS = {
    "appends": Appends(synced=False),
    "synced appends": Appends(synced=True),
    "renames": Renames(),
    "SQLite": Database("DELETE", "FULL"),
    "SQLite with WAL": Database("WAL", "NORMAL"),
    "shared mapping": Mapping(),
    "image reads": Reads(),
}


def write_image(image: Path) -> None:
    for name in PROGRAMS:
        (image / name).mkdir(parents=True)
        (image / name / "file").write_bytes(ORIGINAL)


class Worker:
    """Runs a program in a process of its own, since a page fault stops all of Python's threads."""

    def __init__(self, name: str, root: Path) -> None:
        context = multiprocessing.get_context("fork")
        self.name = name
        self.steps = context.RawValue("q", 0)
        self.longest = context.RawValue("d", 0)
        self.stopping = context.RawValue("b", 0)
        self.error = context.RawArray("c", 300)
        self.process = context.Process(target=self._work, args=[root / name], daemon=True)
        self.process.start()

    def _work(self, home: Path) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        steps = PROGRAMS[self.name].steps(home)
        try:
            started = time.monotonic()
            for _ in steps:
                self.longest.value = max(self.longest.value, time.monotonic() - started)
                self.steps.value += 1
                if self.stopping.value:
                    break
                time.sleep(REST_SECONDS)
                started = time.monotonic()
            steps.close()
        except (OSError, sqlite3.Error, LossError) as error:
            self.error.value = f"{type(error).__name__}: {error}".encode()[:299]

    def finish(self) -> str:
        """Returns what went wrong, if anything."""
        self.process.join(STALL_SECONDS)
        status = self.process.exitcode
        if status is None:
            self.process.kill()
            return "it hangs"
        return bytes(self.error.value).decode(errors="replace") or (
            f"it ended with status {status}" if status else ""
        )


class Workload:
    """All the programs, for the length of a `with` block. Each ends at its first error."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.workers = [Worker(name, root) for name in PROGRAMS]
        self.errors: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self.workers:
            worker.stopping.value = 1
        for worker in self.workers:
            if error := worker.finish():
                self.errors.append(f"{worker.name}, after {worker.steps.value} steps: {error}")

    def await_progress(self) -> None:
        """Wait until each program that is still running has made a whole new step."""
        deadline = time.monotonic() + STALL_SECONDS
        for worker, goal in [(each, each.steps.value + 2) for each in self.workers]:
            while worker.steps.value < goal and worker.process.is_alive():
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{worker.name} has made no step in {STALL_SECONDS} s")
                time.sleep(0.01)

    def take_longest_step(self) -> float:
        """In seconds, of all that have ended since the last call."""
        longest = max(float(worker.longest.value) for worker in self.workers)
        for worker in self.workers:
            worker.longest.value = 0
        return longest

    def steps(self) -> dict[str, int]:
        return {worker.name: worker.steps.value for worker in self.workers}

    def lost(self, root: Path) -> Counter[str]:
        """After the block: the bytes in that mount that are not as they were acknowledged."""
        counts = self.steps().items()
        return Counter({name: PROGRAMS[name].lost(root / name, steps) for name, steps in counts})
