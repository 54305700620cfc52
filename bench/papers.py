#!/usr/bin/python3 -B
# SPDX-License-Identifier: Apache-2.0
"""The workloads of Danaus, DEFUSE and HP-Mapper, on tenantfs and its peers.

docs/internals/papers.md has the method.
"""

import argparse
import contextlib
import dataclasses
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from rig import ceph, stacks
from rig.driver import Report, cluster_require, parser_new, rerun_in_guest, rotated
from rig.process import RunError, run, run_main, say, scratch_directory
from rig.report import Summary
from rig.stacks import Image, Stack
from workloads import danaus, defuse, hp_mapper
from workloads.base import Workload, on_warm_image
from workloads.results import Result, tables

QUICK_SCALE, GUEST_SCALE = 0.01, 0.05


def fraction(text: str) -> float:
    if not 0 < float(text) <= 100:
        raise ValueError(text)
    return float(text)


class Images:
    """Each is built at its first use, and stays for the run."""

    def __init__(self, exits: contextlib.ExitStack, scratch: Path) -> None:
        self.exits, self.scratch = exits, scratch
        self.known: dict[Callable[[Path], None] | None, Image] = {}

    def of(self, workload: Workload) -> Image:
        if workload.build not in self.known:
            directory = Path(tempfile.mkdtemp(dir=self.scratch))
            if workload.build:
                workload.build(directory)
            layer = self.exits.enter_context(ceph.layer_copy(directory))
            self.known[workload.build] = Image(directory, layer)
        return self.known[workload.build]


def measure(workload: Workload, image: Image, report: Report, scratch: Path) -> list[Result]:
    contenders = stacks.IN_GUEST if report.arguments.guest else stacks.ON_HOST
    contenders = [each for each in contenders if workload.has_direct_form or not each.is_direct]
    named = re.compile(report.arguments.among, re.IGNORECASE).search
    contenders = [each for each in contenders if named(f"{each.place} {each.name}")]
    samples: dict[tuple[Stack, str, str], list[float]] = defaultdict(list)
    for number in range(report.arguments.rounds):
        for stack in rotated(contenders, number):
            shape = workload.clones, workload.changes_image
            try:
                with stacks.cold_host(stack, image, *shape, scratch) as host:
                    if host.union and not number:
                        report.note(host.union)
                    for (row, unit), value in workload.measure(host).items():
                        samples[stack, row, unit].append(value)
            except RunError as error:
                raise RunError(f"{stack.name}, {stack.place}: {error}") from error
    return [
        Result(workload.paper, row, unit, stack.place, stack.name, Summary.of(values))
        for (stack, row, unit), values in samples.items()
    ]


def parse_arguments() -> argparse.Namespace:
    parser = parser_new(__doc__, rounds=3)
    parser.add_argument("--scale", type=fraction, help="of every count and size (default: 1)")
    parser.add_argument("--quick", action="store_true", help=f"--scale {QUICK_SCALE} --rounds 2")
    parser.add_argument("--only", default="", metavar="REGEX", help="workloads whose name has it")
    parser.add_argument(
        "--among", default="", metavar="REGEX", help="filesystems whose 'PLACE NAME' has it"
    )
    if parser.parse_args().quick:
        parser.set_defaults(rounds=2, scale=QUICK_SCALE)
    arguments = parser.parse_args()
    arguments.scale = arguments.scale or (GUEST_SCALE if arguments.guest else 1)
    return arguments


def main() -> int:
    arguments = parse_arguments()
    cluster_require()
    if arguments.guest and arguments.in_guest is None:
        return rerun_in_guest()
    report, scale, results = Report(arguments), arguments.scale, []
    with contextlib.ExitStack() as exits:
        scratch = exits.enter_context(scratch_directory(arguments.dir))
        images = Images(exits, scratch)
        every = danaus.workloads(scale) + defuse.workloads(scale, scratch)
        every += hp_mapper.workloads(scale)
        if arguments.guest:
            every += [on_warm_image(each) for each in every if each.only_reads]
        chosen = [each for each in every if re.search(arguments.only, each.name, re.IGNORECASE)]
        if not chosen:
            raise RunError(f"no workload's name has '{arguments.only}'")
        for workload in chosen:
            say(f"{workload.paper}: {workload.name}")
            results += measure(workload, images.of(workload), report, scratch)
    report.versions["Ceph"] = ceph.version()
    report.versions["RocksDB"] = run("dpkg-query", "-Wf${Version}", "rocksdb-tools").decode()
    report.show(f"The papers' workloads, at {scale:g} of their size", *tables(results))
    rows = [dataclasses.asdict(each) for each in results]
    report.save({"rows": rows}, guest=arguments.guest, scale=scale, rounds=arguments.rounds)
    return 0


if __name__ == "__main__":
    run_main(main)
