# SPDX-License-Identifier: Apache-2.0
"""pgbench, on a server that listens only on a socket in a directory of its own."""

import contextlib
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from rig import trees
from rig.process import RunError, run

# PostgreSQL refuses to run as root.
NOBODY = 65534
AS_NOBODY = "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"
START_SECONDS = 60
TOTALS = """SELECT (SELECT count(*) FROM pgbench_history),
    (SELECT sum(abalance) FROM pgbench_accounts) - (SELECT sum(delta) FROM pgbench_history)"""


class Postgres:
    """`template` is a data directory with pgbench's tables, for the caller to copy."""

    def __init__(self, scratch: Path) -> None:
        """Any user must be able to reach `scratch`."""
        self.home = scratch / "postgres"
        # The cache is likely to be in a home directory that is closed to other users.
        run("cp", "-r", trees.fetched("postgresql"), self.home)
        run("chown", f"{NOBODY}:{NOBODY}", self.home)
        self.home.chmod(0o700)
        [self.programs] = self.home.glob("usr/lib/postgresql/*/bin")
        self.template = self.home / "template"
        run(*self.command("initdb"), "--no-sync", "--auth=trust", self.template)
        with self.serving(self.template):
            run(*self.command("pgbench"), "--initialize")

    def command(self, program: str) -> list[str | Path]:
        where = f"PGHOST={self.home}", "PGDATABASE=postgres"
        return ["env", "-i", "-C", self.home, *where, *AS_NOBODY, self.programs / program]

    def version(self) -> str:
        return run(*self.command("postgres"), "--version").split()[2].decode()

    @contextlib.contextmanager
    def serving(self, data: Path) -> Iterator[None]:
        command = [*self.command("postgres"), "-D", data, "-h", "", "-k", self.home]
        log = self.home / "log"
        with log.open("wb") as output, subprocess.Popen(command, stderr=output) as server:
            try:
                deadline = time.monotonic() + START_SECONDS
                while subprocess.run([*self.command("pg_isready"), "--quiet"]).returncode:
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RunError(f"PostgreSQL did not start: {log.read_text()}")
                    time.sleep(0.1)
                yield
            finally:
                server.send_signal(signal.SIGINT)
        if server.returncode:
            raise RunError(f"PostgreSQL did not stop cleanly: {log.read_text()}")

    def bench(self, seconds: int) -> tuple[int, float]:
        """The transactions, and the milliseconds that each took."""
        output = run(*self.command("pgbench"), "--no-vacuum", f"--time={seconds}").decode()
        found = re.search(r"actually processed: (\d+).*^tps = ([\d.]+)", output, re.S | re.M)
        if not found:
            raise RunError(f"pgbench printed {output!r}")
        return int(found[1]), 1000 / float(found[2])

    def check(self, transactions: int) -> None:
        totals = run(*self.command("psql"), "-XAtc", TOTALS).decode().strip()
        if totals != f"{transactions}|0":
            raise RunError(f"after {transactions} transactions, the count and the gap are {totals}")
