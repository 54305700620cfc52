#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Sequential reads: how fast a fresh clone reads a large file that a sibling has already read.

docs/internals/benchmarks.md has the method.
"""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from rig.driver import Report, in_turns, layers_of, parser_new, rerun_in_guest
from rig.pattern import MIB, pattern_bytes, pattern_write, read_through
from rig.process import RunError, positive, run, run_main, say, scratch_directory
from rig.report import OURS, Kind, Samples, Table
from rig.stacks import CEPH_IMAGE, LOCAL
from rig.unions import Overlayfs, Tenantfs, Union, home_new

FILE = "large"
# Checking all of every clone would take an emulated guest longer than the measurements do.
CHECK_EVERY = 16 * MIB
# Held at once if no clone shares its pages: the layer, the cache file, two siblings and the reader.
GUEST_COPIES = 5
GUEST_BASE_MIB = 2048


@dataclass
class Contender:
    place: str
    name: str
    union: Union
    lower: str
    options: tuple[str, ...] = ()
    read_only: bool = False
    samples: Samples = field(default_factory=Samples)

    def clone(self, scratch: Path) -> contextlib.AbstractContextManager[Path]:
        home = home_new(scratch)
        upper = None if self.read_only else home
        return self.union.mounted(self.lower, upper, home / "root", *self.options)


def check(path: Path, size: int, step: int) -> None:
    with path.open("rb", buffering=0) as stream:
        for offset in [*range(0, size, step), size - MIB]:
            if os.pread(stream.fileno(), MIB, offset) != pattern_bytes(offset, MIB):
                raise RunError(f"{path} has the wrong bytes in the MiB at {offset}")
        if os.pread(stream.fileno(), 1, size):
            raise RunError(f"{path} is too long")


def measure(contender: Contender, size: int, scratch: Path) -> None:
    with contender.clone(scratch) as root:
        before = contender.union.counters()
        contender.samples["ms"].append(1000 * size / MIB / read_through(root / FILE)[0])
        if before:
            moved = contender.union.counters() - before
            contender.samples["Round trips"].append(moved["upcalls"])
            contender.samples["MiB from Ceph"].append(moved["net_rx_bytes"] / MIB)
        check(root / FILE, size, CHECK_EVERY)


def contenders_of(stack: contextlib.ExitStack, image: Path, layers: list[str]) -> list[Contender]:
    contenders = [Contender(LOCAL, "overlayfs", stack.enter_context(Overlayfs()), str(image))]
    for place, lower in zip([LOCAL, CEPH_IMAGE], [str(image), *layers], strict=False):
        tenant = stack.enter_context(Tenantfs())
        contenders += [
            Contender(place, OURS, tenant, lower),
            Contender(place, f"{OURS}, share=all", tenant, lower, options=("share=all",)),
            Contender(place, f"{OURS}, read-only", tenant, lower, read_only=True),
        ]
    return contenders


def publish(report: Report, contenders: list[Contender]) -> None:
    """overlayfs, which reads the local image, is the peer of both places."""
    overlayfs, *ours = contenders
    times, counts = Table("Sequential reads", Kind.COMPARISON), Table("", Kind.DETAIL)
    for each in ours:
        row = f"{each.place}: read a large cached file, ms"
        times.add(row, each.name, *each.samples["ms"])
        times.rows[row][overlayfs.name] = overlayfs.samples["ms"]
        counts.rows[f"{each.place}: {each.name}"] = each.samples.only(
            "Round trips", "MiB from Ceph"
        )
        # The defaults have a target only with the fast path, and the options only without it.
        if (each.name == OURS) != bool(report.result.fast_path_off):
            speed = times.ratio(row, overlayfs.name, each.name)
            report.target_at_least(0.8, f"{each.place}, {each.name}: speed / overlayfs's", speed)
    report.publish(f"a file of {report.arguments.size:,} MiB", times, counts)


def main() -> int:
    parser = parser_new(__doc__, rounds=5)
    parser.add_argument("--size", type=positive, default=1024, metavar="MIB", help="of the file")
    arguments = parser.parse_args()
    size, report = arguments.size * MIB, Report(arguments)
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        say("writing the image")
        (image := scratch / "image").mkdir()
        pattern_write(image / FILE, size)
        layers = layers_of(stack, arguments, image)
        if arguments.guest and arguments.in_guest is None:
            memory = GUEST_BASE_MIB + GUEST_COPIES * arguments.size
            os.environ.setdefault("TENANTFS_VM_MEMORY", f"{memory}M")
            return rerun_in_guest(*layers)

        contenders = contenders_of(stack, image, layers)
        for contender in contenders:
            say(f"warming a sibling: {contender.place}, {contender.name}")
            check(stack.enter_context(contender.clone(scratch)) / FILE, size, MIB)
            report.note(contender.union)
        # Write the cache file back now, rather than during some round.
        run("sync", "--file-system", scratch)
        for contender in in_turns(contenders, arguments.rounds):
            measure(contender, size, scratch)
        publish(report, contenders)
    return 0


if __name__ == "__main__":
    run_main(main)
