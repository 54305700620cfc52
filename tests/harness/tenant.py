# SPDX-License-Identifier: Apache-2.0
"""A tenant: its configuration, its daemon and its counters."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harness.cgroups import Cgroup
from harness.process import Process
from harness.programs import BIN, LONG, Result, run, wait_until

TINY_MAPS = {
    "map_entries": 16,
    "map_withdrawals": 4,
    "map_inline_size": "16K",
    "outbox_size": "16K",
}

_numbers = itertools.count()


class Counts:
    """How far the counters moved in a `with tenant.counting()` block, once it has ended.

    `counts["upcalls"]` is a total. `upcalls` and `answers` are Counters by operation; they hold
    only what moved, and `upcalls` leaves out the requests that nobody waits for. It also leaves out
    syncfs, which comes with each drop_caches() and with any sync on the machine.
    """

    def __init__(self) -> None:
        self.totals: dict[str, int] = {}
        self.upcalls: Counter[str] = Counter()
        self.answers: Counter[str] = Counter()

    def __getitem__(self, total: str) -> int:
        return self.totals[total]

    def __repr__(self) -> str:
        return f"Counts(upcalls={dict(self.upcalls)}, answers={dict(self.answers)}, {self.totals})"

    def fill(self, before: dict[str, Any], after: dict[str, Any]) -> None:
        self.totals = {key: n - before[key] for key, n in after.items() if isinstance(n, int)}
        for counter, key in ((self.upcalls, "upcalls"), (self.answers, "bpf_answers")):
            for op, now in after["ops"].items():
                moved = now[key] - before["ops"][op][key]
                if moved and op not in ("forget", "batch_forget", "interrupt", "syncfs"):
                    counter[op] = moved


class Tenant:
    """A uniquely named tenant, whose first mount starts its daemon.

    `mode` is "off", "on" or "tiny". `settings` go into its configuration file. `env` is the
    environment of its programs, and may be changed until the daemon starts. `bin` is where
    they are. Each of its clones gets `mount_options`.
    """

    def __init__(
        self,
        parent: Path,
        mode: str,
        settings: Mapping[str, object] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = f"test-{os.getpid()}-{next(_numbers)}"
        self.mode = mode
        self.bpf = "off" if mode == "off" else "on"
        self.mount_options = ""
        self.home = parent / self.name
        self.config_file = self.home / f"{self.name}.conf"
        self.cache_dir = self.home / "cache"
        self.log_file = self.home / "log"
        self.run_dir = Path("/run/tenantfs", self.name)
        self.pin_dir = Path("/sys/fs/bpf/tenantfs", self.name)
        self.cgroup = Cgroup(f"/tenantfs/{self.name}")
        self.bin = BIN
        self.daemon: Process | None = None
        self.keeper: Process | None = None
        self._restarts = 0
        self._log_offset = 0

        self.cache_dir.mkdir(parents=True)
        lines = {"cache_dir": self.cache_dir, "log_file": self.log_file}.items()
        merged = {**dict(lines), **(TINY_MAPS if mode == "tiny" else {}), **(settings or {})}
        self.config_file.write_text("".join(f"{key} = {value}\n" for key, value in merged.items()))
        self.env = {**os.environ, **self._sanitizer_env(), **(env or {})}
        self.env["TENANTFS_CONFIG_DIR"] = str(self.home)

    def run(self, program: str, *arguments: object, **options: Any) -> Result:
        """Run one of the product's programs in this tenant's environment, as in programs.run."""
        return run(self.bin / program, *arguments, env=self.env, **options)

    def status(self) -> Any:
        return json.loads(self.run("tenantctl", "status", "--json", self.name).stdout)

    def stats(self) -> Any:
        return json.loads(self.run("tenantctl", "stats", "--json", self.name).stdout)

    def set(self, **settings: object) -> None:
        self.run("tenantctl", "set", self.name, *(f"{k}={v}" for k, v in settings.items()))

    def sync(self) -> None:
        """Wait until the stores hold every change, and unmounted clones have drained."""
        self.run("tenantctl", "sync", self.name)

    @contextlib.contextmanager
    def counting(self) -> Iterator[Counts]:
        """Count what the whole tenant does during the block."""
        counts, before = Counts(), self.stats()
        yield counts
        counts.fill(before, self.stats())

    @property
    def pid(self) -> int | None:
        return self.daemon and self.daemon.pid

    def watch(self) -> None:
        """Note the daemon and its keeper, so that a death is a failure. Clone.mount calls this."""
        if not self.daemon:
            self._watch(self.status())

    def stop(self) -> None:
        """`tenantctl stop`, which also unmounts."""
        daemon = self._living_daemon()
        self.run("tenantctl", "stop", self.name)
        assert daemon.has_exited(), "the daemon outlived `tenantctl stop`"
        assert not self.keeper or self.keeper.has_exited(), "the keeper outlived `tenantctl stop`"
        self._unwatch()

    def kill(self, signal_number: int = signal.SIGKILL) -> None:
        """End the daemon with a signal, and its mounts with it. Clone.remount revives a clone.

        SIGKILL takes the keeper too. Without a keeper, the daemon may be dead already.
        """
        self.watch()
        assert self.daemon
        if self.keeper and signal_number == signal.SIGKILL:
            # Each would replace the other.
            self._living_daemon().send(signal.SIGSTOP)
            self.keeper.send(signal.SIGKILL)
        self.daemon.send(signal_number)
        self.expect_exit()

    def expect_exit(self) -> None:
        """Wait for the daemon and its keeper to end, when the test has arranged that they will."""
        assert self.daemon
        self.daemon.wait("the daemon")
        if self.keeper:
            self.keeper.wait("the keeper")
        self._unwatch()

    def fail_over(self) -> None:
        """Kill the daemon, and wait until its successor serves the mounts."""
        self._living_daemon().send(signal.SIGKILL)
        self.expect_successor()

    @contextlib.contextmanager
    def without_daemon(self) -> Iterator[None]:
        """A failover that lasts as long as the block, in which a request to the daemon waits.

        So does starting a program while a file is open in a mount, since it closes its copy.
        """
        daemon = self._living_daemon()
        assert self.keeper
        with self.keeper.stopped():
            daemon.send(signal.SIGKILL)
            daemon.wait("the daemon")
            yield
        self.expect_successor()

    def expect_successor(self, deaths: int | None = 1, recovered: bool = True) -> None:
        """Wait for a new daemon, when the test has arranged for that many to die.

        With `recovered`, also wait until it serves each mount or has given up on it.
        """
        assert self.daemon and self.keeper
        self.daemon.wait("the daemon")
        keeper, before = self.keeper, self._restarts
        self._unwatch()
        status = self.status()
        while recovered and any(mount["state"] == "recovering" for mount in status["mounts"]):
            time.sleep(0.02)
            status = self.status()
        self._watch(status)
        if deaths is not None:
            assert self._restarts - before == deaths, f"{self._restarts - before} daemons died"
            assert not keeper.has_exited(), "the keeper died"

    def restart(self) -> None:
        """`tenantctl restart`, which moves the mounts to the daemon in `bin`."""
        daemon = self._living_daemon()
        self.run("tenantctl", "restart", self.name)
        assert daemon.has_exited(), "the daemon outlived `tenantctl restart`"
        self.expect_successor(deaths=None)

    def replace_keeper(self) -> None:
        """Kill the keeper, and wait for the next."""
        self._living_daemon()
        assert self.keeper
        old = self.keeper
        old.send(signal.SIGKILL)
        wait_until(lambda: self.status()["keeper_pid"] not in (old.pid, 0, None), "a new keeper")
        self.keeper = Process(self.status()["keeper_pid"])

    def processes(self) -> list[int]:
        """The live processes that were started in this tenant's environment, in order."""
        mark = b"TENANTFS_CONFIG_DIR=" + bytes(self.home)
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environ:
                if mark in environ.read().split(b"\0"):
                    found.append(int(pid))
        return sorted(found)

    def log(self) -> str:
        """What the daemon has logged during this test."""
        with contextlib.suppress(FileNotFoundError):
            return self.log_file.read_bytes()[self._log_offset :].decode(errors="replace")
        return ""

    def take_problems(self) -> list[str]:
        """End a test: each unexpected death and any sanitizer reports, each told once."""
        problems = []
        for role, process in ("daemon", self.daemon), ("keeper", self.keeper):
            if process and process.has_exited():
                problems.append(f"the {role} of {self.name} died")
                self._unwatch()
        for report in self.home.glob("sanitizer.*"):
            problems.append(report.read_text(errors="replace"))
            report.unlink()
        if log := self.log():
            print(f"log of {self.name}:\n{log}")
            self._log_offset = self.log_file.stat().st_size
        return problems

    def abort(self) -> None:
        """Kill whatever runs for this tenant, which frees callers stuck in its mounts."""
        # The daemon and the keeper would replace each other.
        for signal_number in signal.SIGSTOP, signal.SIGKILL:
            for pid in self.processes():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal_number)

    def close(self) -> list[str]:
        """Stop the daemon and remove the tenant. Returns the last problems."""
        try:
            problems = self.take_problems()
            if self.pid is not None or self.processes():
                self.stop()
            return problems + self.take_problems()
        finally:
            self.abort()
            for directory in (self.home, self.run_dir, self.pin_dir):
                shutil.rmtree(directory, ignore_errors=True)
            self.cgroup.remove()
            with contextlib.suppress(OSError):  # Other tenants may be in it.
                self.cgroup.path.parent.rmdir()

    def _living_daemon(self) -> Process:
        """A successor would hide a death from the test that goes on to end the daemon itself."""
        self.watch()
        assert self.daemon and not self.daemon.has_exited(), f"the daemon of {self.name} died"
        return self.daemon

    def _watch(self, status: Any) -> None:
        self.daemon = Process(status["pid"])
        self.keeper = Process(status["keeper_pid"]) if status["keeper_pid"] else None
        self._restarts = status["restarts"]

    def _unwatch(self) -> None:
        self.daemon = self.keeper = None

    def _sanitizer_env(self) -> dict[str, str]:
        here = Path(__file__).parent
        log = f"log_path={self.home}/sanitizer"
        # Tests may preload a library that injects faults.
        asan = [log, "handle_abort=1", "verify_asan_link_order=0"]
        if not LONG:
            asan += "malloc_context_size=10", "quarantine_size_mb=32"
            asan.append("detect_stack_use_after_return=0")
            # Looking for leaks doubles the time of a short command. Those that have a file of
            # their name there are spared it, and the daemon is not.
            asan.append(f"include_if_exists={here}/asan/%b")
        return {
            "ASAN_OPTIONS": ":".join(asan),
            "LSAN_OPTIONS": f"suppressions={here}/lsan.supp:print_suppressions=0",
            "UBSAN_OPTIONS": f"{log}:print_stacktrace=1",
            # A stopping daemon starts threads in a child.
            "TSAN_OPTIONS": f"{log}:suppressions={here}/tsan.supp:die_after_fork=0",
        }
