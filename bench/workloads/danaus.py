# SPDX-License-Identifier: Apache-2.0
"""Danaus: a file server, sequential I/O, RocksDB, and starting web servers."""

from pathlib import Path

from rig import timed
from rig.pattern import KIB, MIB
from rig.process import RunError, run
from rig.stacks import Host
from workloads import containers
from workloads.base import TIME, Figures, FileSet, Workload, scaled, timed_command

PAPER = "Danaus"
SERVER_THREADS = 4
VALUE_SIZE = 128 * KIB


def fileserver(scale: float) -> Workload:
    row = "Fileserver, 1,000 operations"

    def measure(host: Host) -> Figures:
        files = scaled(256, scale)
        with (
            host.clones[0] as root,
            timed.prepared("fileserver", root, SERVER_THREADS, files) as it,
        ):
            return {(row, TIME): 1e6 / it.run(max(10 * scale, 0.3)).operations}

    return Workload(PAPER, row, measure)


def rocksdb(scale: float) -> list[Workload]:
    count = scaled(2048, scale)
    put_row, get_row = (f"RocksDB, {count:,} {what}" for what in ("puts", "gets"))

    def command(root: Path, benchmark: str) -> list[str]:
        sizes = f"--num={count}", f"--value_size={VALUE_SIZE}", "--compression_type=none"
        return ["db_bench", f"--db={root}/db", f"--benchmarks={benchmark}", "--seed=1", *sizes]

    def build(image: Path) -> None:
        run(*command(image, "fillseq,flush"))

    def put(host: Host) -> Figures:
        with host.clones[0] as root:
            return timed_command(put_row, *command(root, "fillrandom,flush"))[0]

    def get(host: Host) -> Figures:
        with host.clones[0] as root:
            flags = "--use_existing_db", "--readonly"
            figures, output = timed_command(get_row, *command(root, "readrandom"), *flags)
        if f"({count} of {count} found)" not in output:
            raise RunError(f"db_bench missed keys: {output.splitlines()[-2:]}")
        return figures

    return [Workload(PAPER, put_row, put), Workload(PAPER, get_row, get, build, only_reads=True)]


def workloads(scale: float) -> list[Workload]:
    size = scaled(256, scale)
    large = FileSet(1, size * MIB, size * MIB)
    return [
        fileserver(scale),
        large.workload(PAPER, {"write-synced": f"Sequential write, {size} MiB"}),
        large.workload(PAPER, {"read": f"Sequential read, {size} MiB"}),
        *rocksdb(scale),
        *(
            containers.web_servers(PAPER, n)
            for n in sorted({1, scaled(16, scale), scaled(256, scale)})
        ),
    ]
