# SPDX-License-Identifier: Apache-2.0
"""What every benchmark does alike: its options, its rounds and the frame of its report."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from rig import ceph
from rig.process import RunError, commit, positive, run_in_guest, say
from rig.report import Machine, Result, Table, Target
from rig.unions import FuseUnion, Tenantfs, Union


def parser_new(description: str | None, rounds: int | None) -> argparse.ArgumentParser:
    formatter = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser(description=description, formatter_class=formatter)
    if rounds:
        parser.add_argument("--rounds", type=positive, default=rounds, help="samples of each row")
    parser.add_argument("--guest", action="store_true", help="measure with the fast path, in QEMU")
    parser.add_argument(
        "--instructions", action="store_true", help="with --guest, count these in place of time"
    )
    parser.add_argument("--dir", type=Path, help="where the local layers go")
    parser.add_argument("--json", type=Path, metavar="FILE", help="append the results as one line")
    parser.add_argument("--in-guest", nargs="*", help=argparse.SUPPRESS)
    return parser


def rerun_in_guest(*layers: str) -> int:
    """The second half of --guest, which finds these layers in `in_guest`."""
    say("booting the guest")
    if "--instructions" in sys.argv:
        # With one processor, the count includes whatever the daemon does meanwhile.
        os.environ.update(TENANTFS_VM_ACCEL="icount", TENANTFS_VM_CPUS="1")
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
    return [stack.enter_context(ceph.image_copy(image))]


def has_cluster() -> bool:
    return bool(os.environ.get("CEPH_CONF"))


def cluster_require() -> None:
    if not has_cluster():
        raise RunError("this needs a cluster; run it under tools/with-ceph")


def rotated[T](contenders: Sequence[T], number: int) -> list[T]:
    """The order of a round. Nobody always goes first."""
    first = number % len(contenders)
    return [*contenders[first:], *contenders[:first]]


def in_turns[T](contenders: Sequence[T], rounds: int) -> Iterator[T]:
    for number in range(rounds):
        say(f"round {number + 1} of {rounds}")
        yield from rotated(contenders, number)


class Report:
    """Gathers a run's result, and the conditions that it was taken under."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.result = Result(Path(sys.argv[0]).stem, arguments.guest, commit(), Machine.current())

    def note(self, union: Union) -> None:
        """Call it while the union has a clone: only a running daemon knows its features."""
        if isinstance(union, Tenantfs):
            self.note_fast_path(union.fast_path_off())
        elif isinstance(union, FuseUnion) and union.name not in self.result.versions:
            self.result.versions[union.name] = union.version()

    def note_fast_path(self, why_off: str) -> None:
        if self.arguments.guest and why_off:
            raise RunError(f"the fast path is off: {why_off}")
        self.result.fast_path_off = self.result.fast_path_off or why_off

    def target_at_most(self, bound: float, text: str, value: float) -> None:
        self.result.targets.append(Target(text, value, bound, is_upper_bound=True))

    def target_at_least(self, bound: float, text: str, value: float) -> None:
        self.result.targets.append(Target(text, value, bound, is_upper_bound=False))

    def publish(self, conditions: str, *tables: Table) -> None:
        result = self.result
        if rounds := vars(self.arguments).get("rounds"):
            conditions += f"; {rounds} round{'s' * (rounds > 1)}"
        result.conditions, result.tables = conditions, list(tables)
        if self.arguments.instructions:
            result.rename_times_to_instructions()
        if has_cluster():
            result.versions["Ceph"] = ceph.version()
        if self.arguments.json:
            with self.arguments.json.open("a") as output:
                print(result.to_json(), file=output)

        versions = {"tenantfs": result.commit} | result.versions
        off = result.fast_path_off
        print(f"# {result.benchmark}\n")
        print(f"- Machine: {result.machine}")
        print(f"- Versions: {', '.join(map(' '.join, versions.items()))}")
        print(f"- Fast path: off, {off}" if off else "- Fast path: on")
        print("- Figures: the median ± half the range\n")
        print(result.markdown(details=True))
