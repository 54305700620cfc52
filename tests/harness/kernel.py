# SPDX-License-Identifier: Apache-2.0
"""The running kernel: mounts, namespaces, caches and its log."""

import ctypes
import functools
import os
import re
from pathlib import Path

from harness.programs import IN_GUEST
from rig.calls import checked, libc

AT_FDCWD = -100
CLONE_NEWNS = 0x20000
FSCONFIG_CMD_RECONFIGURE = 7
FSPICK_CLOEXEC = 1
LOG_WARNING = 4
MNT_DETACH = 2
MS_SYNCHRONOUS = 0x10
MS_BIND = 0x1000
MS_REC = 0x4000
MS_PRIVATE = 0x40000
SYS_FSCONFIG = 431
SYS_FSOPEN = 430
SYS_FSPICK = 433

VERSION = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def mount(source: str | Path, target: Path, kind: str = "", flags: int = 0, data: str = "") -> None:
    """mount(2)."""
    arguments = os.fsencode(source), bytes(target), kind.encode(), ctypes.c_ulong(flags)
    checked(libc.mount(*arguments, data.encode()), target)


def umount(target: Path, flags: int = 0) -> None:
    """umount2(2)."""
    checked(libc.umount2(bytes(target), flags), target)


def syncfs(path: Path) -> None:
    """syncfs(2), on a new descriptor."""
    fd = os.open(path, os.O_RDONLY)
    try:
        checked(libc.syncfs(fd), path)
    finally:
        os.close(fd)


def mounts() -> list[tuple[Path, str, set[str]]]:
    """Mount point, type and options of each mount in this namespace, oldest first."""
    table = []
    # A worker may run its tests on another thread than its first, which is then alone in here.
    for line in Path("/proc/thread-self/mounts").read_bytes().splitlines():
        _, point, kind, options, *_ = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), point)
        table.append((Path(os.fsdecode(point)), kind.decode(), set(options.decode().split(","))))
    return table


def mounts_below(directory: Path) -> list[Path]:
    """The mount points at or below a directory, newest first."""
    return [point for point, _, _ in reversed(mounts()) if point.is_relative_to(directory)]


def drop_caches(mountpoint: Path) -> None:
    """Drop one filesystem's unused dentries, and with them its FUSE inodes and their pages.

    Reconfiguring a superblock does that even if nothing changes. Unlike vm.drop_caches it leaves
    the rest of the machine alone. Where syncfs reaches the daemon, it is one too.
    """
    fd = checked(libc.syscall(SYS_FSPICK, AT_FDCWD, bytes(mountpoint), FSPICK_CLOEXEC), mountpoint)
    try:
        checked(libc.syscall(SYS_FSCONFIG, fd, FSCONFIG_CMD_RECONFIGURE, None, None, 0), mountpoint)
    finally:
        os.close(fd)


def enter_private_namespace() -> None:
    """Move to a mount namespace with its own /run/tenantfs and bpffs, which vanish with it."""
    checked(libc.unshare(CLONE_NEWNS))
    mount("none", Path("/"), flags=MS_REC | MS_PRIVATE)
    mount("bpf", Path("/sys/fs/bpf"), "bpf")

    # Covering all of /run saves making a mount point in the real one.
    real_run = os.open("/run", os.O_PATH)
    mount("tmpfs", Path("/run"), "tmpfs", data="mode=755")
    for entry in Path(f"/proc/self/fd/{real_run}").iterdir():
        if entry.name not in ("tenantfs", "mount") and entry.is_dir():
            Path("/run", entry.name).mkdir()
            mount(entry, Path("/run", entry.name), flags=MS_BIND | MS_REC)
    os.close(real_run)


def cache_host_directory(directory: Path) -> None:
    """In the guest, see a directory of the host through the cached mount of its root.

    Without a cache, each stat() and each start of a program goes to the host many times.
    """
    root = Path("/run/cached-root")
    root.mkdir()
    mount("/", root, flags=MS_BIND)
    mount(root / directory.relative_to("/"), directory, flags=MS_BIND)
    umount(root)
    root.rmdir()
    os.chdir(os.getcwd())


@functools.cache
def hook_driver() -> str | None:
    """The FUSE that has the BPF hook, found without asking the product. It loads the module."""
    btf = Path("/sys/kernel/btf")
    if (btf / "vmlinux").exists() and b"\0fuse_bpf_ops\0" in (btf / "vmlinux").read_bytes():
        return "fuse"
    if (context := libc.syscall(SYS_FSOPEN, b"fusebpf", 0)) < 0:
        return None
    os.close(context)
    return "fusebpf"


def has_hook() -> bool:
    return hook_driver() is not None


class KernelLog:
    """The kernel's warnings since this object was made."""

    # An emulated CPU is sometimes too slow for the kernel's timers.
    SLOW_CPU = re.compile(r"hrtimer: interrupt took|clocksource|sched: .*(throttl|lagged)|tsc:")
    # The guest's copy of the module is not signed, and Debian frowns on fanotify's permissions.
    TAINT = re.compile(r"(fusebpf: |Using fanotify permission).*taint")
    # The host's log is shared with whatever else runs there.
    OURS = re.compile(r"WARNING:|BUG:|Oops|\bfuse\b|\bbpf\b", re.IGNORECASE)

    def __init__(self) -> None:
        self._fd = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(self._fd, 0, os.SEEK_END)

    def close(self) -> None:
        os.close(self._fd)

    def new_warnings(self) -> list[str]:
        """The warnings that no earlier call has returned."""
        warnings = []
        while True:
            try:
                record = os.read(self._fd, 8192).decode(errors="replace")
            except BlockingIOError:
                return warnings
            except BrokenPipeError:
                warnings.append("the kernel's log overflowed")
                continue
            header, _, text = record.partition(";")
            if int(header.split(",")[0]) <= LOG_WARNING and self._matters(text):
                warnings.append(text.splitlines()[0])

    def _matters(self, text: str) -> bool:
        if IN_GUEST:
            return not self.SLOW_CPU.search(text) and not self.TAINT.search(text)
        return bool(self.OURS.search(text))
