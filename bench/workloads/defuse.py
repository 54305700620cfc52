# SPDX-License-Identifier: Apache-2.0
"""DEFUSE: sets of files, metadata, three applications, and mapped files."""

import filecmp
import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path

from rig import debian
from rig.pattern import KIB, MIB
from rig.process import RunError, run
from rig.stacks import Host
from workloads.base import Figures, FileSet, Workload, scaled, timed_command

PAPER = "DEFUSE"
HEADERS = "fcntl.h", "pthread.h", "signal.h", "stdio.h", "stdlib.h", "string.h", "sys/stat.h"
MAKEFILE = """
CFLAGS = -O1 --sysroot=.
all.a: $(patsubst %.c,%.o,$(wildcard *.c))
\tar rcs $@ $^
"""


def many_files(scale: float) -> dict[str, FileSet]:
    small, mixed = scaled(4096, scale), scaled(2048, scale)
    return {
        f"{small:,} files of 128 B": FileSet(small, 128, 128),
        f"{mixed:,} files of mixed size": FileSet(mixed, 1, 128 * KIB),
    }


def empty_files(scale: float) -> FileSet:
    return FileSet(scaled(10_000, scale), 0, 0)


def file_sets(scale: float) -> list[Workload]:
    size = scaled(128, scale)
    sets = many_files(scale) | {f"one file of {size} MiB": FileSet(1, size * MIB, size * MIB)}
    return [
        files.workload(PAPER, {phase: f"{phase.capitalize()} {name}"})
        for name, files in sets.items()
        for phase in ("write", "read")
    ]


def metadata(scale: float) -> Workload:
    files = empty_files(scale)
    verbs = {"write": "Create", "access": "Access", "chmod": "Chmod", "unlink": "Unlink"}
    rows = {phase: f"{verb} {files.count:,} files" for phase, verb in verbs.items()}
    return files.workload(PAPER, rows)


def mappings(scale: float) -> list[Workload]:
    size, pages = scaled(128, scale) * MIB, scaled(8192, scale)
    mapped = FileSet(1, size, size, pages)
    return [
        mapped.workload(PAPER, {f"map-{verb}": f"mmap, {pages:,} random {verb}s"})
        for verb in ("read", "write")
    ]


def copying(scale: float, scratch: Path) -> list[Workload]:
    """The tree is the first of the Debian root's files under usr/share."""
    count, tree, archive = scaled(3000, scale), scratch / "tree", scratch / "tree.tar"
    with tarfile.open(debian.archive()) as source:
        members = [each for each in source if each.isreg() and "./usr/share/" in each.name][:count]
        source.extractall(tree, members, filter="fully_trusted")
    run("tar", "--create", "--file", archive, "--directory", tree, ".")

    def workload(verb: str, command: Callable[[Path], list[str | Path]]) -> Workload:
        row = f"{verb} {len(members):,} files"

        def measure(host: Host) -> Figures:
            with host.clones[0] as root:
                figures, _ = timed_command(row, *command(root))
                names = [each.name for each in members[:: len(members) // 16 + 1]]
                if filecmp.cmpfiles(tree, root, names, shallow=False)[0] != names:
                    raise RunError(f"{verb} left wrong files")
                return figures

        return Workload(PAPER, row, measure)

    return [
        workload(
            "Untar", lambda root: ["tar", "--extract", "--file", archive, "--directory", root]
        ),
        workload("Rsync", lambda root: ["rsync", "--archive", f"{tree}/", root]),
    ]


def compiling(scale: float) -> Workload:
    count = max(2, scaled(100, scale))
    row = f"Compile {count} files"

    def build(image: Path) -> None:
        includes = "".join(f"#include <{name}>\n" for name in HEADERS)
        for n in range(count):
            body = f'int print{n}(const char *text) {{ return printf("%zu", strlen(text) + {n}); }}'
            (image / f"{n}.c").write_text(f"{includes}{body}\n")
        (image / "Makefile").write_text(MAKEFILE)
        for word in run("cc", "-O1", "-M", image / "0.c").decode().split():
            if word.startswith("/usr/include/"):
                (image / word[1:]).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(word, image / word[1:])

    def measure(host: Host) -> Figures:
        with host.clones[0] as root:
            figures, _ = timed_command(row, "env", "-u", "MAKEFLAGS", "make", "-sj2", "-C", root)
            if run("nm", root / "all.a").count(b" T print") != count:
                raise RunError("the compiled archive lacks functions")
            return figures

    return Workload(PAPER, row, measure, build)


def workloads(scale: float, scratch: Path) -> list[Workload]:
    applications = *copying(scale, scratch), compiling(scale)
    return [*file_sets(scale), metadata(scale), *applications, *mappings(scale)]
