#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""A first chmod and a first small append to an image's file, on local layers with every CPU busy.

docs/internals/benchmarks.md has the method.
"""

import os
import stat
import time
from collections.abc import Callable
from pathlib import Path

from rig import stacks, timed
from rig.driver import Report, in_turns, parser_new, rerun_in_guest
from rig.pattern import KIB, MIB, pattern_bytes
from rig.process import RunError, positive, run_main, scratch_directory
from rig.report import OURS, Kind, Table
from rig.stacks import Image, cold_host
from rig.unions import FuseOverlayfs

STACKS = [each for each in stacks.ON_LOCAL if each.name in (OURS, FuseOverlayfs.name)]
SIZES = {"4 KiB": 4 * KIB, "1 MiB": MIB}
OLD_MODE, NEW_MODE = 0o644, 0o600
LINE = b"a line of a log\n"


def chmod(path: Path) -> None:
    path.chmod(NEW_MODE)


def append(path: Path) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_APPEND)
    os.write(fd, LINE)
    os.close(fd)


Change = Callable[[Path], None]
# With the mode and the further bytes that each leaves.
CHANGES: dict[Change, tuple[int, bytes]] = {chmod: (NEW_MODE, b""), append: (OLD_MODE, LINE)}


def paths_of(root: Path, change: Change, size: int, files: int) -> list[Path]:
    return [root / f"{change.__name__}-{size}" / str(number) for number in range(files)]


def change_us(root: Path, change: Change, size: int, files: int) -> float:
    paths = paths_of(root, change, size, files)
    with timed.cpus_busy():
        start = time.perf_counter()
        for path in paths:
            change(path)
        elapsed = time.perf_counter() - start
    mode, added = CHANGES[change]
    expected = mode, pattern_bytes(0, size) + added
    for path in paths:
        if (stat.S_IMODE(path.stat().st_mode), path.read_bytes()) != expected:
            raise RunError(f"{path} has the wrong mode or bytes")
    return elapsed * 1e6 / files


def main() -> int:
    parser = parser_new(__doc__, rounds=5)
    parser.add_argument("--files", type=positive, default=200, help="of each size, for each change")
    arguments = parser.parse_args()
    if arguments.guest and arguments.in_guest is None:
        return rerun_in_guest()

    report, figures = Report(arguments), Table("A first change, with busy CPUs", Kind.COMPARISON)
    rows = {
        f"Local: first {change.__name__} of {name}": (change, size, arguments.files)
        for change in CHANGES
        for name, size in SIZES.items()
    }
    with scratch_directory(arguments.dir) as scratch:
        image = Image(scratch / "image", "")
        for change, size, files in rows.values():
            for path in paths_of(image.directory, change, size, files):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(pattern_bytes(0, size))
                path.chmod(OLD_MODE)
        for stack in in_turns(STACKS, arguments.rounds):
            with cold_host(stack, image, 1, True, scratch) as host, host.clones[0] as root:
                assert host.union
                report.note(host.union)
                for row, case in rows.items():
                    figures.add(f"{row}, µs", stack.name, change_us(root, *case))
                    host.sync(root)
    for row in rows:
        ratio = figures.ratio(f"{row}, µs", OURS, FuseOverlayfs.name)
        report.target_at_most(1, f"{row}: time / fuse-overlayfs's", ratio)
    report.publish(f"{arguments.files} files in each row", figures)
    return 0


if __name__ == "__main__":
    run_main(main)
