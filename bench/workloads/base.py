# SPDX-License-Identifier: Apache-2.0
"""What a workload is, the two ways to time one, and its rounds on several filesystems."""

import argparse
import contextlib
import re
import resource
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from rig.driver import Report, rotated
from rig.process import BUILD, RunError, run
from rig.stacks import Host, Image, Stack, cold_host

# Values by row and unit. Less is better in all of them.
Figures = dict[tuple[str, str], float]
TIME, WAITS = "ms", "waits"


@dataclass
class Workload:
    paper: str
    name: str
    measure: Callable[[Host], Figures]
    # Fills its image. Workloads with the same function share that image.
    build: Callable[[Path], None] | None = None
    clones: int = 1
    changes_image: bool = True
    # Whether it can call libcephfs in place of a mount.
    has_direct_form: bool = False
    only_reads: bool = False


def among_add(parser: argparse.ArgumentParser) -> None:
    """The option that `samples_of` reads."""
    parser.add_argument(
        "--among", default="", metavar="REGEX", help="filesystems whose 'PLACE NAME' has it"
    )


def chosen_among(stacks: list[Stack], pattern: str) -> list[Stack]:
    return [x for x in stacks if re.search(pattern, f"{x.place} {x.name}", re.IGNORECASE)]


def samples_of(
    workload: Workload, image: Image, stacks: list[Stack], report: Report, scratch: Path
) -> dict[tuple[Stack, str, str], list[float]]:
    """By stack, row and unit."""
    if not (stacks := chosen_among(stacks, report.arguments.among)):
        raise RunError(f"no filesystem's place and name have '{report.arguments.among}'")
    samples = defaultdict(list)
    for number in range(report.arguments.rounds):
        for stack in rotated(stacks, number):
            if stack.is_direct and not workload.has_direct_form:
                continue
            shape = workload.clones, workload.changes_image
            try:
                with cold_host(stack, image, *shape, scratch) as host:
                    if host.union and not number:
                        report.note(host.union)
                    for (row, unit), value in workload.measure(host).items():
                        samples[stack, row, unit].append(value)
            except (RunError, OSError) as error:
                raise RunError(f"{stack.name}, {stack.place}: {error}") from error
    return samples


def on_warm_image(cold: Workload) -> Workload:
    """The same in new clones, once another has run it. That one stays mounted."""

    def measure(host: Host) -> Figures:
        first, *others = host.clones
        with first as root:
            cold.measure(replace(host, clones=[contextlib.nullcontext(root)]))
            figures = cold.measure(replace(host, clones=others))
        return {(f"{row}, warm", unit): value for (row, unit), value in figures.items()}

    return replace(cold, name=f"{cold.name}, warm", measure=measure, clones=cold.clones + 1)


def fraction(text: str) -> float:
    """The type of a scale among a program's arguments."""
    if not 0 < float(text) <= 100:
        raise ValueError(text)
    return float(text)


def scaled(count: int, scale: float) -> int:
    return max(1, round(count * scale))


def timed_command(row: str, *command: str | Path) -> tuple[Figures, str]:
    """Also returns its output."""
    waits = resource.getrusage(resource.RUSAGE_CHILDREN).ru_nvcsw
    start = time.perf_counter()
    output = run(*command)
    milliseconds = (time.perf_counter() - start) * 1000
    waits = resource.getrusage(resource.RUSAGE_CHILDREN).ru_nvcsw - waits
    return {(row, TIME): milliseconds, (row, WAITS): waits}, output.decode()


def command_ms(*command: str | Path) -> float:
    return timed_command("", *command)[0]["", TIME]


@dataclass
class Phase:
    """What bench/files.c prints of one."""

    start_ns: int  # as time.monotonic_ns() counts
    length_ns: int
    cpu_ns: int
    waits: int


@dataclass
class FileSet:
    """The arguments of bench/files.c."""

    count: int
    least: int
    most: int
    steps: int = 0
    per_directory: int = 0

    def phases(self, root: str | Path, *names: str) -> list[Phase]:
        numbers = map(str, (self.count, self.per_directory, self.least, self.most, self.steps))
        lines = run(BUILD / "bench/files", root, *numbers, *names).splitlines()
        return [Phase(*map(int, line.split())) for line in lines]

    def run(self, root: str | Path, rows: dict[str, str]) -> Figures:
        """`rows` names each phase."""
        figures: Figures = {}
        for row, phase in zip(rows.values(), self.phases(root, *rows), strict=True):
            figures |= {(row, TIME): phase.length_ns / 1e6, (row, WAITS): phase.waits}
        return figures

    def build(self, image: Path) -> None:
        self.run(image, {"write": ""})

    def workload(self, paper: str, rows: dict[str, str]) -> Workload:
        """Unless the first phase writes them, the image has the files."""

        def measure(host: Host) -> Figures:
            if not host.clones:
                return self.run(host.layer, rows)
            with host.clones[0] as root:
                return self.run(root, rows)

        first = next(iter(rows))
        return Workload(
            paper,
            rows[first],
            measure,
            build=None if first.startswith("write") else self.build,
            changes_image=not first.endswith("read"),
            has_direct_form=not first.startswith("map"),
            only_reads=first.endswith("read"),
        )
