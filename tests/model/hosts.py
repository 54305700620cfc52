# SPDX-License-Identifier: Apache-2.0
"""A clone that moves from host to host, and what may be done to those and to their cluster."""

import contextlib
import json
import multiprocessing
import os
import signal
import subprocess
import threading
import time
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from harness.cluster import FAULT
from harness.process import Process
from harness.programs import BIN, run, wait_until


def start_helpers():
    """Processes in which to run programs.

    A child of the test would close its copies of the files that are open in a mount, and so wait
    for a daemon that may be down.
    """
    helpers = ProcessPoolExecutor(4, multiprocessing.get_context("fork"))
    helpers.submit(int).result()
    return helpers


def _ceph(*arguments):
    return json.loads(run("ceph", "--format=json", *arguments).stdout.strip() or "null")


def _active_servers():
    daemons = _ceph("fs", "get", "cephfs")["mdsmap"]["info"].values()
    return {each["name"]: each["gid"] for each in daemons if each["state"] == "up:active"}


def revive_mds(name):
    """Start one that has been killed, and wait until it is active."""
    run(FAULT, "stop", f"mds.{name}")
    dead = _active_servers().get(name)
    run(FAULT, "start", f"mds.{name}")
    wait_until(lambda: _active_servers().get(name, dead) != dead, "the MDS", timeout=90)


def _revive_aborted_servers():
    logs = Path(os.environ["CEPH_CONF"]).parent.glob("mds.?.log")
    aborted = [log for log in logs if "end dump of recent" in run("tail", "-n1", log).stdout]
    for log in aborted:
        revive_mds(log.suffixes[0][1:])
    return len(aborted)


@contextlib.contextmanager
def servers_supervised(helpers, counts):
    """An MDS may fail an assertion of its own when a client dies. A real one would be restarted."""
    is_over = threading.Event()

    def supervise():
        while not is_over.wait(5):
            counts["aborts of an MDS"] += helpers.submit(_revive_aborted_servers).result()

    with ThreadPoolExecutor() as pool:
        supervising = pool.submit(supervise)
        try:
            yield
        finally:
            is_over.set()
        supervising.result()


def evict(hostname):
    run("ceph", "tell", "mds.a", "client", "evict", f"client_metadata.hostname={hostname}")


def set_full(is_full, delay=0):
    time.sleep(delay)
    for kind in "nearfull", "backfillfull", "full":
        _ceph("osd", f"set-{kind}-ratio", 0.0000001 if is_full else 0.95)
    wait_until(
        lambda: ("full" in _ceph("osd", "dump")["osds"][0]["state"]) == is_full,
        "the OSD to look at its space",
        timeout=60,
    )


class Host:
    """A tenant under a host name and boot id of its own, which runs programs through the helpers.

    It shares the test's process ids, since a daemon looks up its callers' groups and capabilities.
    """

    def __init__(self, tenant, helpers):
        self.tenant = tenant
        self.name = tenant.name
        self._helpers = helpers
        self._kills = 0
        self._started = []
        (boot_id := tenant.home / "boot_id").write_text(f"{uuid.uuid4()}\n")
        script = """echo "$0" >/proc/sys/kernel/hostname &&
            mount --bind "$1" /proc/sys/kernel/random/boot_id && echo up && read -r _"""
        self._holder = subprocess.Popen(
            ["unshare", "--uts", "--mount", "sh", "-c", script, self.name, boot_id],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"up\n"
        self.root = Path(f"/proc/{self._holder.pid}/root")

    def start(self, *command, check=True):
        enter = "nsenter", f"--target={self._holder.pid}", "--uts", "--mount"
        started = self._helpers.submit(run, *enter, *command, env=self.tenant.env, check=check)
        self._started.append(started)
        return started

    def run(self, *command, check=True):
        return self.start(*command, check=check).result()

    def options(self, clone):
        return clone.option_string().replace(clone.tenant.name, self.tenant.name)

    def mount(self, clone):
        """Returns the way to the mount from here."""
        self.run(BIN / "tenantfs", clone.path, "-o", self.options(clone))
        return Path(f"{self.root}{clone.path}")

    def status(self):
        return json.loads(self.run(BIN / "tenantctl", "status", "--json", self.name).stdout)

    def start_sync(self):
        return self.start(BIN / "tenantctl", "sync", self.name, check=False)

    def take_over(self, clone):
        self.run(BIN / "tenantctl", "takeover", "-o", self.options(clone))

    def daemons(self):
        found = []
        for pid in self.tenant.processes():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/exe").endswith("/tenantfsd"):
                    found.append(Process(pid))
        return found

    def kill_daemon(self):
        wait_until(self.daemons, "a daemon")
        for daemon in self.daemons():
            self._kills += 1
            daemon.send(signal.SIGKILL)
            daemon.wait("the daemon")

    def signal_daemon(self, number):
        for daemon in self.daemons():
            daemon.send(number)

    def has_failed(self):
        return self.status()["mounts"][0]["state"] == "failed"

    def crash(self):
        # A program may still be waiting for a helper, and would start after the crash.
        while not all(each.done() for each in self._started) or self.tenant.processes():
            self.tenant.abort()
        if self._holder.poll() is None:
            self._holder.communicate(timeout=60)

    def lose(self):
        """All that it has goes. No daemon may have died of its own accord."""
        self.crash()
        log = self.tenant.log()
        assert log.count("the daemon died") <= self._kills, f"a daemon died:\n{log}"


class MovingClone:
    """What runner.Pair needs of a clone, on whichever `host` has it now."""

    def __init__(self, clone, host):
        self.layers = clone
        self.host = host

    @property
    def path(self):
        return Path(f"{self.host.root}{self.layers.path}")

    def mount(self):
        self.host.mount(self.layers)

    def unmount(self):
        self.host.run("umount", self.layers.path)
