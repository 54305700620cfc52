# SPDX-License-Identifier: Apache-2.0
"""HP-Mapper: copy-on-write, servers whose files come with the image, and what clones cost."""

from rig.pattern import KIB, MIB
from workloads import containers
from workloads.base import FileSet, Workload, scaled

PAPER = "HP-Mapper"


def first_write(size: int) -> Workload:
    text = f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"
    return FileSet(1, size, size).workload(PAPER, {"first-write": f"First write to {text}"})


def workloads(scale: float) -> list[Workload]:
    table, steps = scaled(256, scale) * MIB, scaled(1000, scale)
    mailboxes = FileSet(steps, 4 * KIB, 28 * KIB, steps)
    return [
        *map(first_write, sorted({4 * KIB, MIB, table})),
        mailboxes.workload(PAPER, {"varmail": f"Varmail, {steps:,} steps"}),
        FileSet(1, table, table, steps).workload(PAPER, {"oltp": f"OLTP, {steps:,} updates"}),
        containers.clones(PAPER, max(2, scaled(64, scale))),
    ]
