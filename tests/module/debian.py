# SPDX-License-Identifier: Apache-2.0
"""A throw-away Debian system in a chroot, whose apt reaches the host's mirror."""

import re
import shutil
from pathlib import Path

from harness.programs import CHECKOUT, run

PATIENCE = 1800
ENV = {"PATH": "/usr/sbin:/usr/bin", "DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C"}
# depmod reads every module, several times for each kernel. The guest needs few of them.
MODULES_LEFT_OUT = "sound", "drivers", "net", "fs"
MODULES_KEPT = (
    *("drivers/virtio/", "drivers/block/", "drivers/char/virtio", "drivers/net/virtio"),
    *("drivers/net/net_failover", "net/core/", "net/9p/", "fs/9p/", "fs/netfs/", "fs/ext4/"),
    *("fs/jbd2/", "fs/mbcache", "fs/overlayfs/", "fs/fuse/"),
)


def mirror_of(suite):
    script = '. tools/dev/lib/common.sh && debian_mirror "$0"'
    return run("bash", "-c", script, suite, cwd=CHECKOUT).stdout.strip()


def numbers_in(text):
    return [int(number) for number in re.findall(r"\d+", text)]


class Debian:
    """The first suite is the release, and the kernels come from the last."""

    def __init__(self, home, suites):
        self.root, self.suite = home / "root", suites[-1]
        build = CHECKOUT / "tools/dev/debian-root", suites[0], "gcc,make,pahole,patch"
        template = run(*build, timeout=PATIENCE).stdout.strip()
        run("cp", "-a", template, self.root)
        run("mount", "-t", "proc", "proc", self.root / "proc")
        run("mount", "--rbind", "/dev", self.root / "dev")
        for name in "/etc/hosts", "/etc/resolv.conf":
            shutil.copyfile(name, self.path(name))
        self.path("/etc/apt/sources.list").write_text("")
        for suite in suites:
            self.add_suite(suite)
        rules = [f"path-exclude=*/modules/*/kernel/{name}/*" for name in MODULES_LEFT_OUT]
        rules += [f"path-include=*/modules/*/kernel/{name}*" for name in MODULES_KEPT]
        self.path("/etc/dpkg/dpkg.cfg.d/test").write_text("\n".join([*rules, "force-unsafe-io\n"]))
        self.apt("install", "tiny-initramfs")

    def path(self, path):
        return Path(f"{self.root}{path}")

    def run(self, *command, **options):
        return run("chroot", self.root, *command, env=ENV, timeout=PATIENCE, **options)

    def apt(self, *arguments):
        """It must succeed, and leave no package half configured. Returns its output."""
        options = "--yes", "--no-install-recommends", "--option=Dpkg::Use-Pty=0"
        result = self.run("apt-get", *options, *arguments, check=False)
        print(result.stdout, result.stderr)
        assert result.returncode == 0
        assert not self.run("dpkg", "--audit").stdout
        return result.stdout

    def add_suite(self, suite):
        line = f"deb {mirror_of(suite)} {suite} main\n"
        self.path(f"/etc/apt/sources.list.d/{suite}.list").write_text(line)
        self.apt("update")

    def releases(self, linux):
        """Those of this version of Linux that the mirror has headers for, oldest first."""
        names = self.run("apt-cache", "pkgnames", f"linux-headers-{linux}.").stdout
        found = re.findall(r"^linux-headers-([\d.]+(?:\+deb\d+|-\d+)-amd64)$", names, re.MULTILINE)
        return sorted(found, key=numbers_in)

    def sources(self, linux):
        """The versions of its source's package, oldest first."""
        table = self.run("apt-cache", "madison", f"linux-source-{linux}").stdout
        return sorted({line.split("|")[1].strip() for line in table.splitlines()}, key=numbers_in)

    def install_kernel(self, release, *others, suite=None):
        packages = f"linux-image-{release}", f"linux-headers-{release}"
        return self.apt("install", f"--target-release={suite or self.suite}", *packages, *others)

    def has_module(self, release):
        return self.run("modinfo", "-k", release, "fs-fusebpf", check=False).returncode == 0

    def bootable(self, release, directory):
        """What TENANTFS_KERNEL names to boot this kernel with the modules that it has here."""
        run(CHECKOUT / "tools/dev/module-build", self.root, release, directory)
        return directory
