# SPDX-License-Identifier: Apache-2.0
"""Running programs, and a run's own start and end."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

from rig import calls

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = CHECKOUT / (os.environ.get("TENANTFS_BUILD") or "build")


class RunError(Exception):
    """The run cannot go on, or its results would mean nothing."""


def run(*command: str | Path, stdin: bytes = b"") -> bytes:
    """Return the output of a command that must succeed."""
    result = subprocess.run(command, input=stdin, capture_output=True)
    if result.returncode:
        reason = result.stderr.decode(errors="replace").strip()
        raise RunError(f"{Path(command[0]).name} gave status {result.returncode}: {reason}")
    return result.stdout


def commit(checkout: Path = CHECKOUT) -> str:
    """A tree that was unpacked from an archive has none."""
    with contextlib.suppress(OSError, RunError):
        return run("git", "-C", checkout, "rev-parse", "HEAD").decode()[:7]
    return "unknown"


def run_in_guest(*command: str) -> int:
    """Return the status of a command in the guest, with its output passed on."""
    with subprocess.Popen([CHECKOUT / "tools/vm-run", *command]) as guest:
        try:
            return guest.wait()
        finally:
            guest.terminate()


def wait_for_process_with(argument: Path) -> None:
    """Wait for the exit of a daemon that has left its parent, and is known by an argument."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if bytes(argument) in (process / "cmdline").read_bytes().split(b"\0"):
                with open(calls.pidfd_open(int(process.name)), "rb", buffering=0) as exited:
                    select.select([exited], [], [], 30)


def say(message: str) -> None:
    """Show progress, apart from the results."""
    print(f"{Path(sys.argv[0]).stem}: {message}", file=sys.stderr)


@contextlib.contextmanager
def scratch_directory(parent: Path | None = None) -> Iterator[Path]:
    """A directory on a local disk, unless the caller chooses the place."""
    place = parent or os.environ.get("TENANTFS_SCRATCH") or "/var/tmp"
    directory = Path(tempfile.mkdtemp(prefix="tenantfs-", dir=place)).resolve()
    try:
        yield directory
    finally:
        run("rm", "-rf", "--one-file-system", directory)


def positive(text: str) -> int:
    """The type of a count among a program's arguments."""
    if int(text) <= 0:
        raise ValueError(text)
    return int(text)


def run_main(main: Callable[[], int]) -> NoReturn:
    """Call a program's main function, so that signals unwind it and errors take one line."""
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        sys.exit(main())
    except (RunError, OSError) as error:
        sys.exit(f"{Path(sys.argv[0]).stem}: {error}")
