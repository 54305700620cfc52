# SPDX-License-Identifier: Apache-2.0
"""The memory that the machine, a process and its BPF maps hold, in bytes."""

import contextlib
import re
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from rig.pattern import KIB
from rig.process import say

# Cached includes shared memory.
MACHINE_FIELDS = "Cached", "AnonPages", "Slab", "KernelStack", "PageTables", "Percpu"
STEADY_BYTES = 64 * KIB
STEADY_SECONDS = 0.25
STEADY_TRIES = 16
SAMPLE_SECONDS = 0.1
# What the kernel cannot take back from a process.
HELD = "RssAnon and RssShmem"


def numbers_in(path: Path) -> dict[str, int]:
    """The decimal fields of a file in /proc."""
    found = re.findall(r"^(\w+):\s+(\d+)( kB)?$", path.read_text(), re.MULTILINE)
    return {name: int(value) * (KIB if unit else 1) for name, value, unit in found}


def slab_unused() -> int:
    """A new clone would fill the gaps that earlier ones left in slabs, and so seem free."""
    caches = (line.split()[1:4] for line in Path("/proc/slabinfo").read_text().splitlines()[2:])
    return sum((int(total) - int(used)) * int(size) for used, total, size in caches)


def machine_now() -> Counter[str]:
    # Each CPU keeps its latest changes to itself until it is asked.
    Path("/proc/sys/vm/stat_refresh").write_text("1")
    fields = numbers_in(Path("/proc/meminfo"))
    fields["Slab"] -= slab_unused()
    return Counter({name: fields[name] for name in MACHINE_FIELDS})


def machine_steady() -> Counter[str]:
    """Waits for what has exited or been unmounted to be freed, which the kernel defers."""
    latest = machine_now()
    for _ in range(STEADY_TRIES):
        time.sleep(STEADY_SECONDS)
        earlier, latest = latest, machine_now()
        if abs(latest.total() - earlier.total()) <= STEADY_BYTES:
            return latest
    say("the machine's memory keeps changing, so this sample is noisy")
    return latest


def maps_of(process: Path) -> list[Path]:
    """An fdinfo file for each BPF map that the process has open."""
    maps = {}
    for path in (process / "fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "map_type" in (fields := numbers_in(path)):
                maps[fields["map_id"]] = path
    return list(maps.values())


@contextlib.contextmanager
def peaks_of(process: Path) -> Iterator[Counter[str]]:
    """The most RssAnon, RssFile, HELD and memory in "maps" that were seen during the block."""
    peaks: Counter[str] = Counter()
    maps, done = maps_of(process), Event()

    def sample() -> None:
        now = numbers_in(process / "status")
        now["maps"] = sum(numbers_in(each)["memlock"] for each in maps)
        now[HELD] = now["RssAnon"] + now["RssShmem"]
        for name in "RssAnon", "RssFile", HELD, "maps":
            peaks[name] = max(peaks[name], now.get(name, 0))

    def watch() -> None:
        while not done.wait(SAMPLE_SECONDS):
            sample()
        sample()

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield peaks
        finally:
            done.set()
        watcher.result()
