#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Soak: under endless mounting, churn and unmounting, what a tenant holds must level off.

It fails if anything keeps growing. docs/internals/testing.md has the method.
"""

import contextlib
import itertools
import json
import mmap
import os
import random
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cephfs

from rig import ceph, kills, memory
from rig.driver import Report, cluster_require, parser_new, rerun_in_guest
from rig.mixed import LossError, expect, noise
from rig.pattern import KIB
from rig.process import RunError, positive, run, run_main, say, scratch_directory
from rig.report import Samples, Table
from rig.unions import Tenantfs, home_new

IMAGES = 3
DIRECTORIES = 6
# The cache holds less than the images, so that it keeps evicting.
SETTINGS = {"cache_size": "8M"}
# So does libcephfs's, which remembers every name. Its default would take most of a run to fill.
CEPH_ARGS = "--client_cache_size=512"
FILES = {"small": 300, "medium": 20 * KIB, "large": 300 * KIB, "library": 200 * KIB}
FAILOVERS = 5
SAMPLES = 60
LEAST_SAMPLES = 2
HASH_MAP_TYPES = 1, 5, 9

# By how much a quantity may exceed its earlier peak: this much, and TOLERANCE of that peak.
SLACK = {
    "daemon's memory, KiB": 1024,
    "daemon's shared memory, KiB": 256,
    "keeper's memory, KiB": 64,
    "files that the keeper holds, KiB": 256,
    "daemon's descriptors": 2,
    "keeper's descriptors": 0,
    "daemon's mappings": 8,
    "BPF maps": 0,
    "BPF map entries": 16,
    "cache files": 4,
    "cache, KiB": 512,
}
TOLERANCE = 0.02


def content(directory: int, name: str) -> bytes:
    return (b"\x7fELF" if name == "library" else b"data") + noise(directory, FILES[name])


def write_image(image: Path) -> None:
    for directory, name in itertools.product(range(DIRECTORIES), FILES):
        (image / str(directory)).mkdir(parents=True, exist_ok=True)
        (image / str(directory) / name).write_bytes(content(directory, name))


def read_image(root: Path, mark: str) -> None:
    for directory, name in itertools.product(range(DIRECTORIES), FILES):
        with (
            (root / str(directory) / name).open("rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping,
        ):
            expect(mapping[:] if name == "library" else file.read(), content(directory, name))
    with contextlib.suppress(FileNotFoundError):
        (root / f"0/absent-{mark}").stat()
        raise LossError("a name exists that nobody made")


def churn(root: Path, mark: str) -> None:
    """Leaves the tree as it was, and uses names that were never used before."""
    (work := root / f"work-{mark}").mkdir()
    for number in range(8):
        (work / f"new-{number}").write_bytes(data := noise(number, 64 * KIB))
        os.link(work / f"new-{number}", root / f"0/link-{mark}")
        (work / f"new-{number}").rename(work / "latest")
        with (root / f"0/link-{mark}").open("rb") as file:
            (root / f"0/link-{mark}").unlink()
            expect(file.read(), data)
    with open(os.open(work, os.O_RDWR | os.O_TMPFILE), "wb") as temporary:
        temporary.write(data)
    with (root / "1/large").open("r+b") as large:
        large.write(content(1, "large")[: 8 * KIB])
    shutil.rmtree(work)


def wreck(root: Path) -> None:
    """What a container does to its image."""
    (root / "2").rename(root / "moved")
    (root / "moved/medium").chmod(0o600)
    (root / "3/library").write_bytes(b"replaced")
    shutil.rmtree(root / "4")


def bpftool() -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache = os.environ.get("TENANTFS_BUILD_CACHE") or f"{caches}/tenantfs-build"
    if found := shutil.which("bpftool", path=f"{cache}/deps/bin:{os.environ['PATH']}:/usr/sbin"):
        return found
    raise RunError("bpftool is missing; run `make setup`")


def count_entries(maps: list[Path]) -> int:
    hashes = [x for x in map(memory.numbers_in, maps) if x["map_type"] in HASH_MAP_TYPES]
    dumps = (run(bpftool(), "-j", "map", "dump", "id", str(each["map_id"])) for each in hashes)
    return sum(len(json.loads(dump)) for dump in dumps)


def sizes_of(paths: Iterator[Path]) -> list[int]:
    """The space that each of the regular files among them takes."""
    sizes = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if path.is_file():
                sizes.append(path.stat().st_blocks * 512)
    return sizes


@dataclass
class Soak:
    tenant: Tenantfs
    filesystem: cephfs.LibCephFS
    images: list[str]
    scratch: Path

    @contextlib.contextmanager
    def clone(self, image: str, in_ceph: bool) -> Iterator[Path]:
        local = home_new(self.scratch)
        remote = f"/soak-{local.name}"
        for name in ("upper", "work") if in_ceph else ():
            self.filesystem.mkdirs(f"{remote}/{name}", 0o755)
        home = f"ceph@{remote}" if in_ceph else local
        with self.tenant.mounted(image, home, local / "root") as root:
            yield root
        shutil.rmtree(local)
        if in_ceph:
            ceph.remove_tree(self.filesystem, remote.encode())

    def cycle(self, resident: Path, number: int, fail_over: bool) -> None:
        """Two clones come and go, beside one that stays."""

        def use(root: Path) -> None:
            read_image(root, str(number))
            churn(root, str(number))
            if root != resident:
                wreck(root)

        image = self.images[number % len(self.images)]
        with (
            self.clone(image, in_ceph=True) as first,
            self.clone(image, in_ceph=False) as second,
            ThreadPoolExecutor(3) as pool,
        ):
            daemon = self.tenant.status()["pid"] if fail_over else None
            users = [pool.submit(use, root) for root in (resident, first, second)]
            if daemon:
                time.sleep(random.uniform(0, 0.2))
                kills.kill(daemon)
            for user in users:
                user.result()

    def sample(self, samples: Samples) -> None:
        # This folds the accounts of departed mounts, which the daemon does every five seconds.
        self.tenant.counters()
        status = self.tenant.status()
        daemon, keeper = (Path(f"/proc/{status[key]}") for key in ("pid", "keeper_pid"))
        ours, keepers = (memory.numbers_in(each / "status") for each in (daemon, keeper))
        maps, cached = memory.maps_of(daemon), sizes_of((self.scratch / "cache").rglob("*"))
        found = {
            "daemon's memory, KiB": (ours["RssAnon"] + ours["VmSwap"]) // KIB,
            "daemon's shared memory, KiB": ours["RssShmem"] // KIB,
            "keeper's memory, KiB": (keepers["RssAnon"] + keepers["RssShmem"]) // KIB,
            "files that the keeper holds, KiB": sum(sizes_of((keeper / "fd").iterdir())) // KIB,
            "daemon's descriptors": len(os.listdir(daemon / "fd")),
            "keeper's descriptors": len(os.listdir(keeper / "fd")),
            "daemon's mappings": (daemon / "maps").read_text().count("\n"),
            "BPF maps": len(maps),
            "BPF map entries": count_entries(maps),
            "cache files": len(cached),
            "cache, KiB": sum(cached) // KIB,
        }
        for quantity, value in found.items():
            samples[quantity].append(value)

    def run(self, resident: Path, seconds: float) -> tuple[list[Samples], int, int]:
        """Returns the samples of each sixth of the time, and the cycles and failovers in all."""
        sixths = [Samples() for _ in range(6)]
        start, cycles, failovers, taken = time.monotonic(), 0, 0, 0
        while (done := (time.monotonic() - start) / seconds) < 1:
            # A new daemon starts afresh, so a later failover would hide a leak.
            fail_over = (failovers + 1) / (FAILOVERS + 1) <= 3 * done < 1
            self.cycle(resident, cycles, fail_over)
            cycles, failovers = cycles + 1, failovers + fail_over
            if done * SAMPLES >= taken:
                if not sixths[int(6 * done)]:
                    say(f"{done:.0%} of the time, {cycles} cycles")
                self.sample(sixths[int(6 * done)])
                taken = int(done * SAMPLES) + 1
        if (deaths := self.tenant.status()["restarts"]) != failovers:
            raise RunError(f"{deaths} daemons died of {failovers} kills")
        return sixths, cycles, failovers


def ceiling(quantity: str, sixths: list[Samples]) -> float:
    """For the median of the last sixth: a little more than the peak of the middle third."""
    peak = max(sixths[2][quantity] + sixths[3][quantity])
    return peak * (1 + TOLERANCE) + SLACK[quantity]


def publish(report: Report, sixths: list[Samples], cycles: int, failovers: int) -> int:
    if any(len(sixth["BPF maps"]) < LEAST_SAMPLES for sixth in sixths):
        raise RunError(f"{cycles} cycles are too few to judge by; give it more minutes")
    minutes, figures = report.arguments.minutes, Table("Until minute")
    for quantity in SLACK:
        for number, sixth in enumerate(sixths, 1):
            figures.add(quantity, f"{minutes * number / 6:.3g}", *sixth[quantity])
        last = sixths[-1].median(quantity)
        report.target_at_most(ceiling(quantity, sixths), f"{quantity}, in the last sixth", last)
    mounts = f"{minutes} minutes, {2 * cycles:,} mounts"
    report.publish(f"{mounts}, {failovers} failovers in the first third", figures)
    return 0 if all(target.is_met for target in report.result.targets) else 1


def main() -> int:
    parser = parser_new(__doc__, rounds=None)
    parser.add_argument("--minutes", type=positive, default=30)
    arguments = parser.parse_args()
    cluster_require()
    os.environ["CEPH_ARGS"] = CEPH_ARGS
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        if not (images := arguments.in_guest):
            write_image(scratch / "image")
            images = [
                stack.enter_context(ceph.layer_copy(scratch / "image")) for _ in range(IMAGES)
            ]
            if arguments.guest:
                return rerun_in_guest(*images)
        tenant, report = stack.enter_context(Tenantfs()), Report(arguments)
        settings = {**SETTINGS, "cache_dir": scratch / "cache"}
        lines = (f"{key} = {value}\n" for key, value in settings.items())
        (scratch / "cache").mkdir()
        (scratch / f"{tenant.tenant}.conf").write_text("".join(lines))
        os.environ["TENANTFS_CONFIG_DIR"] = str(scratch)
        soak = Soak(tenant, stack.enter_context(ceph.connection()), images, scratch)
        resident = stack.enter_context(soak.clone(images[0], in_ceph=True))
        report.note(tenant)
        return publish(report, *soak.run(resident, 60 * arguments.minutes))


if __name__ == "__main__":
    run_main(main)
