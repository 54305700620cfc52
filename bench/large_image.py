#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Large image: the time to mount very many files, and the daemon's memory while they are walked.

docs/internals/benchmarks.md has the method.
"""

import argparse
import contextlib
import itertools
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from rig import memory
from rig.driver import Report, in_turns, layers_of, parser_new, rerun_in_guest
from rig.pattern import MIB
from rig.process import RunError, positive, run, run_main, say, scratch_directory
from rig.report import Kind, Samples, Table
from rig.unions import Tenantfs, home_new

FILES_PER_DIRECTORY = 1000
WALKS = "first walk", "second walk"
MOUNT = "Mount, ms"

# The daemon's defaults.
CATALOG_MIB = 64
MAP_ENTRIES = 262_144
HOST_DEFAULTS = {"files": 1_000_000, "ceph_files": 20_000, "map_entries": MAP_ENTRIES}
# A million files take an emulated guest too long, so smaller maps stand in for a larger image.
GUEST_DEFAULTS = {"files": 50_000, "ceph_files": 5_000, "map_entries": MAP_ENTRIES // 16}
# A name, a node and a content, as docs/internals/fast-path.md prices them.
ENTRY_BYTES = 128 + 256 + 256


@dataclass
class Contender:
    store: str
    files: int
    lower: str
    tenant: Tenantfs
    samples: Samples = field(default_factory=Samples)

    @property
    def name(self) -> str:
        what = f"{self.files:,} files" if self.files else "the large one's root alone"
        return f"{self.store}: {what}"


def image_write(directory: Path, files: int) -> None:
    """Empty files. The time of each is its name, so that a walk can check what lstat gave."""
    directory.mkdir(parents=True)
    for first in range(0, files, FILES_PER_DIRECTORY):
        if first % 100_000 == 0 and files > FILES_PER_DIRECTORY:
            say(f"making files: {first:,} of {files:,}")
        (directory / str(first)).mkdir()
        fd = os.open(directory / str(first), os.O_DIRECTORY)
        for number in range(first, min(first + FILES_PER_DIRECTORY, files)):
            os.mknod(str(number), dir_fd=fd)
            os.utime(str(number), (number, number), dir_fd=fd)
        os.close(fd)


def images_write(directory: Path, files: int) -> Path:
    """The idle one starts a tenant's daemon and Ceph client without teaching them anything."""
    for name, count in ("idle", 0), ("small", small_of(files)), ("large", files):
        image_write(directory / name, count)
    for first in range(0, files, FILES_PER_DIRECTORY):
        (directory / "root" / str(first)).mkdir(parents=True)
    return directory


def small_of(files: int) -> int:
    return min(FILES_PER_DIRECTORY, files // 10)


def config_of(arguments: argparse.Namespace) -> str:
    config = f"map_entries = {arguments.map_entries}\n"
    if arguments.catalog_memory != CATALOG_MIB:
        config += f"catalog_memory = {arguments.catalog_memory}M\n"
    return config


def contenders_of(
    stack: contextlib.ExitStack, store: str, images: str, files: int, config: str, scratch: Path
) -> list[Contender]:
    """Each has a tenant of its own, so that the daemon's memory is that of one image."""
    contenders = []
    for name, count in ("small", small_of(files)), ("large", files):
        tenant = stack.enter_context(Tenantfs())
        (scratch / f"{tenant.tenant}.conf").write_text(config)
        stack.enter_context(tenant.clone(f"{images}/idle", scratch))
        contenders.append(Contender(store, count, f"{images}/{name}", tenant))
    return contenders


def control_of(large: Contender, images: str) -> Contender:
    """The large image's root with nothing below it. It is mounted, and not walked."""
    return Contender(large.store, 0, f"{images}/root", large.tenant)


def measure_mount(contender: Contender, scratch: Path) -> None:
    home = home_new(scratch)
    run("sync", "--file-system", scratch)
    start = time.perf_counter()
    with contender.tenant.mounted(contender.lower, home, home / "root"):
        contender.samples[MOUNT].append((time.perf_counter() - start) * 1000)


def peaks_record(samples: Samples, stage: str, peaks: dict[str, int]) -> None:
    for name, size in peaks.items():
        samples[f"{name} MiB, {stage}"].append(size / MIB)


def measure_walks(contender: Contender, scratch: Path) -> None:
    """Each on a clone of its own: the kernel would answer a second walk of the same mount."""
    samples, daemon = contender.samples, contender.tenant.process()
    with memory.peaks_of(daemon) as peaks:
        pass
    peaks_record(samples, "idle", peaks)
    expected = sorted(b"%d %.10f" % (number, number) for number in range(contender.files))
    with contextlib.ExitStack() as stack:
        for walk in WALKS:
            say(f"{walk}: {contender.name}")
            root = stack.enter_context(contender.tenant.clone(contender.lower, scratch))
            before = contender.tenant.counters()
            with memory.peaks_of(daemon) as peaks:
                start = time.perf_counter()
                # Any other format of a time makes find look up the time zone for each file.
                listing = run("find", root, "-type", "f", "-printf", r"%f %T@\n")
                samples[f"seconds, {walk}"].append(time.perf_counter() - start)
            peaks_record(samples, walk, peaks)
            samples[f"upcalls, {walk}"].append((contender.tenant.counters() - before)["upcalls"])
            if sorted(found := listing.splitlines()) != expected:
                raise RunError(f"{contender.name}: wrong names or times, in {len(found):,} files")


def publish(report: Report, contenders: list[Contender], controls: list[Contender]) -> None:
    arguments, mounts = report.arguments, Table("")
    walks, small_walks = Table("Peaks, measured once"), Table("The small images", Kind.DETAIL)
    allowed = {"RssFile": float(arguments.catalog_memory)}
    if not report.result.fast_path_off:
        allowed["maps"] = arguments.map_entries * ENTRY_BYTES / MIB
    columns = {f"{kind} MiB": f"{kind}, MiB" for kind in ("RssAnon", *allowed)}
    columns |= {"seconds": "Seconds", "upcalls": "Round trips"}

    for small, large, root in zip(contenders[::2], contenders[1::2], controls, strict=True):
        mounts.rows |= {each.name: each.samples.only(MOUNT) for each in (small, large, root)}
        slowdown = large.samples.median(MOUNT) / small.samples.median(MOUNT)
        report.target_at_most(1, f"{large.store}: time to mount the large / the small", slowdown)
        for kind, bound in allowed.items():
            peak = max(large.samples.median(f"{kind} MiB, {walk}") for walk in WALKS)
            growth = peak - large.samples.median(f"{kind} MiB, idle")
            report.target_at_most(bound, f"{large.store}: growth of {kind}, MiB", growth)
        for each, figures in (small, small_walks), (large, walks):
            for stage, key in itertools.product(("idle", *WALKS), columns):
                samples = each.samples.get(f"{key}, {stage}", [])
                figures.add(f"{each.name}, {stage}", columns[key], *samples)
    settings = (
        f"`map_entries={arguments.map_entries}`, `catalog_memory={arguments.catalog_memory}M`"
    )
    report.publish(settings, mounts, walks, small_walks)


def arguments_parse() -> argparse.Namespace:
    parser = parser_new(__doc__, rounds=9)
    parser.add_argument("--files", type=positive, help="in the large local image")
    parser.add_argument("--ceph-files", type=positive, help="in the large image in CephFS")
    parser.add_argument("--map-entries", type=positive, help="of each tenant")
    parser.add_argument(
        "--catalog-memory", type=positive, default=CATALOG_MIB, metavar="MIB", help="of each tenant"
    )
    parser.set_defaults(**GUEST_DEFAULTS if parser.parse_args().guest else HOST_DEFAULTS)
    return parser.parse_args()


def main() -> int:
    arguments = arguments_parse()
    files, ceph_files, report = arguments.files, arguments.ceph_files, Report(arguments)
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        if arguments.in_guest is None:
            images_write(scratch / "copied", ceph_files)
        layers = layers_of(stack, arguments, scratch / "copied")
        if arguments.guest and arguments.in_guest is None:
            return rerun_in_guest(*layers)

        local = str(images_write(scratch / "local", files))
        os.environ["TENANTFS_CONFIG_DIR"], config = str(scratch), config_of(arguments)
        contenders = contenders_of(stack, "Local", local, files, config, scratch)
        controls = [control_of(contenders[-1], local)]
        for layer in layers:
            contenders += contenders_of(stack, "CephFS", layer, ceph_files, config, scratch)
            controls.append(control_of(contenders[-1], layer))
        report.note(contenders[0].tenant)
        for contender in in_turns(contenders + controls, arguments.rounds):
            measure_mount(contender, scratch)
        for contender in contenders:
            measure_walks(contender, scratch)
        publish(report, contenders, controls)
        say("removing the images")
    return 0


if __name__ == "__main__":
    run_main(main)
