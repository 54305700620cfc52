# SPDX-License-Identifier: Apache-2.0
"""What every benchmark does alike: its options, its rounds and the frame of its report."""

import argparse
import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from rig import ceph
from rig.process import RunError, positive, run_in_guest, say
from rig.report import Machine
from rig.unions import Tenantfs, Union

T = TypeVar("T")


def parser_new(description: str | None, rounds: int | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    if rounds:
        parser.add_argument("--rounds", type=positive, default=rounds)
    parser.add_argument("--guest", action="store_true", help="measure on the patched kernel")
    parser.add_argument("--dir", type=Path, help="where the local layers go")
    parser.add_argument("--json", type=Path, metavar="FILE", help="append the results as one line")
    parser.add_argument("--in-guest", nargs="*", help=argparse.SUPPRESS)
    return parser


def rerun_in_guest(*layers: str) -> int:
    """The second half of --guest, which finds these layers in `in_guest`."""
    say("booting the patched kernel")
    return run_in_guest(*sys.argv, "--in-guest", *layers)


def layers_of(stack: contextlib.ExitStack, arguments: argparse.Namespace, image: Path) -> list[str]:
    """The image's copy in CephFS, if there is a cluster.

    The host makes it for the guest, since an emulated Ceph client would take minutes over it.
    """
    if arguments.in_guest is not None:
        return list(arguments.in_guest)
    if not has_cluster():
        return []
    say("copying the image to CephFS")
    return [stack.enter_context(ceph.layer_copy(image))]


def has_cluster() -> bool:
    return bool(os.environ.get("CEPH_CONF"))


def cluster_require() -> None:
    if not has_cluster():
        raise RunError("this needs a cluster; run it under tools/with-ceph")


def rotated(contenders: Sequence[T], number: int) -> list[T]:
    """The order of a round. Nobody always goes first."""
    first = number % len(contenders)
    return [*contenders[first:], *contenders[:first]]


def in_turns(contenders: Sequence[T], rounds: int) -> Iterator[T]:
    for number in range(rounds):
        say(f"round {number + 1} of {rounds}")
        yield from rotated(contenders, number)


class Report:
    """Results, and the conditions that they were taken under."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.machine = Machine.current()
        self.versions: dict[str, str] = {}
        self.fast_path_off = ""

    def note(self, union: Union) -> None:
        """Call it while the union has a clone: only a running daemon knows its features."""
        if union.name not in self.versions:
            self.versions[union.name] = union.version()
        if isinstance(union, Tenantfs):
            self.fast_path_off = self.fast_path_off or union.fast_path_off()
        if self.arguments.guest and self.fast_path_off:
            raise RunError(f"the fast path is off: {self.fast_path_off}")

    def show(self, title: str, *tables: str, figures: str = "") -> None:
        off = self.fast_path_off
        print(f"{title}\n")
        print(f"- Machine: {self.machine}")
        print(f"- Versions: {', '.join(map(' '.join, self.versions.items()))}")
        print(f"- Fast path: off, {off}" if off else "- Fast path: on")
        figures = figures or f"median (least-most) of {self.arguments.rounds} rounds"
        print(f"- Figures: {figures}\n")
        print("\n\n".join(tables))

    def save(self, results: Mapping[str, object], **settings: object) -> None:
        if not self.arguments.json:
            return
        record = {
            "benchmark": Path(sys.argv[0]).stem,
            **settings,
            "machine": self.machine,
            "versions": self.versions,
            "fast_path": not self.fast_path_off,
            "results": results,
        }
        with self.arguments.json.open("a") as output:
            print(json.dumps(record, default=dataclasses.asdict), file=output)
