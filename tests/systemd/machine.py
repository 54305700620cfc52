# SPDX-License-Identifier: Apache-2.0
"""A Debian system with systemd as process 1. It shares the guest's network and cgroups."""

import json
import os
import subprocess
from pathlib import Path

from harness.programs import BUILD, run, wait_until

PATIENCE = 600
ENV = {"PATH": "/usr/sbin:/usr/bin", "DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_MODE": "a"}
BOOT = """
    cd "$0"
    mount --rbind . .
    cd "$0"
    mount -t proc proc proc
    mount -t sysfs sysfs sys
    mount --rbind /dev dev
    pivot_root . mnt
    umount --lazy mnt
    exec env -i container=test /sbin/init --log-target=journal --show-status=no
"""
# It stands for whichever service manages the network.
NETWORK_UNIT = """
[Unit]
Wants=network.target
Before=network.target network-online.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop=ip link set eth0 down
[Install]
WantedBy=multi-user.target
"""


class Machine:
    """What is written to it lasts from boot to boot. The packages are in /packages."""

    def __init__(self, template, home):
        self.root = home / "root"
        self._unshare = self._init = None
        for name in "root", "upper", "work":
            (home / name).mkdir()
        layers = f"lowerdir={template},upperdir={home}/upper,workdir={home}/work"
        run("mount", "-t", "overlay", "overlay", "-o", layers, self.root)
        # Neither upper layers nor the cache can be on overlayfs.
        for path in "/srv", "/var/cache/tenantfs", "/var/lib/containers":
            (home / Path(path).name).mkdir()
            self._bind(home / Path(path).name, path)
        self._bind(BUILD / "systemd", "/packages")
        cluster = Path(os.environ["CEPH_CONF"])
        self._bind(cluster.parent, cluster.parent)
        self.write("/etc/ceph/ceph.conf", cluster.read_text())
        self.write("/etc/systemd/system/network.service", NETWORK_UNIT)
        run("systemctl", f"--root={self.root}", "enable", "network.service")
        run("systemctl", f"--root={self.root}", "mask", "console-getty.service", "timers.target")

    def _bind(self, source, path):
        self.path(path).mkdir(parents=True, exist_ok=True)
        run("mount", "--bind", source, self.path(path))

    def path(self, path):
        """Of a file on its disk. The mounts that it makes itself are not there."""
        return Path(f"{self.root}{path}")

    def write(self, path, text):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_text(text)

    def run(self, *command, **options):
        enter = "nsenter", "--all", "--target", self._init
        return run(*enter, *command, env=ENV, timeout=PATIENCE, **options)

    def status(self, tenant):
        return json.loads(self.run("tenantctl", "status", "--json", tenant).stdout)

    def property(self, unit, name):
        return self.run("systemctl", "show", "--value", f"--property={name}", unit).stdout.strip()

    def boot(self):
        namespaces = "--mount", "--pid", "--uts", "--ipc"
        command = ["unshare", *namespaces, "--kill-child", "sh", "-ec", BOOT, self.root]
        self._unshare = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=ENV)

        def has_booted():
            assert self._unshare.poll() is None, "systemd has exited"
            self._init = run("pgrep", "--parent", self._unshare.pid, check=False).stdout.strip()
            if not self._init or not Path(f"/proc/{self._init}/root/run/systemd/private").exists():
                return False
            state = self.run("systemctl", "is-system-running", "--wait", check=False).stdout
            return state.strip() in ("running", "degraded")

        wait_until(has_booted, "systemd to boot", PATIENCE)

    def shut_down(self):
        """Afterwards the guest has its network again."""
        (route,) = run("ip", "route", "show", "dev", "eth0").stdout.splitlines()
        self.run("systemctl", "poweroff", check=False)
        self._unshare.wait(PATIENCE)
        assert "state DOWN" in run("ip", "link", "show", "eth0").stdout
        run("ip", "link", "set", "eth0", "up")
        run("ip", "route", "add", *route.split(), "dev", "eth0")

    def journal(self):
        directory = self.path("/var/log/journal")
        return run("journalctl", f"--directory={directory}", "-o", "short-monotonic").stdout

    def close(self):
        if self._unshare:
            self._unshare.kill()
            self._unshare.wait()
