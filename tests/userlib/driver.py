# SPDX-License-Identifier: Apache-2.0
"""Drives mirrorfs, whose commands (commands.c) are libfusebpf's functions."""

import json
import os
import subprocess
from pathlib import Path

from harness.programs import BUILD, bpftool, run

from . import pinned

OPEN, DIRECT_IO, BTIME, SKIP_OPEN, MAP = 1, 2, 4, 8, 16
MAP_PRIVATE, MAP_SHARED = 1, 2
ATTR, DATA, NAMES = 1, 2, 4
WHOLE = UNKNOWN = 2**64 - 1
BLOCK = 128 * 1024
SPACE = 7

OPCODES = {
    "lookup": 1,
    "getattr": 3,
    "readlink": 5,
    "open": 14,
    "read": 15,
    "release": 18,
    "getxattr": 22,
    "listxattr": 23,
    "flush": 25,
    "statx": 52,
    "mmap": 63,
}


def ino(path):
    return os.lstat(path).st_ino


def read_at(path, size, offset):
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.pread(fd, size, offset)
    finally:
        os.close(fd)


class Mount:
    def __init__(self, path, number):
        self.path = path
        self.number = number

    def __truediv__(self, name):
        return self.path / name

    def __str__(self):
        return str(self.number)


class Mirrorfs:
    """One process: one `struct fusebpf`, and mounts of the directory `source`."""

    def __init__(self, source, wrapper=()):
        self.source = source
        self.pins = None
        self.baseline = None
        self.process = subprocess.Popen(
            [*wrapper, BUILD / "tests/mirrorfs"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def close(self):
        """Returns what the process wrote to stderr."""
        try:
            _, errors = self.process.communicate(timeout=60)
        finally:
            self.process.kill()
        assert self.process.returncode == 0, errors
        return errors

    def send(self, *commands):
        self.process.stdin.write("".join("\t".join(map(str, each)) + "\n" for each in commands))
        self.process.stdin.flush()

    def receive(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def call(self, *command):
        self.send(command)
        return self.receive()

    def do(self, *command):
        self.do_all([command])

    def do_all(self, commands):
        """Each must succeed. They go in batches whose replies fit in the pipe."""
        for start in range(0, len(commands), 4096):
            batch = commands[start : start + 4096]
            self.send(*batch)
            for command in batch:
                assert self.receive() == 0, command

    def new(self, entries=1000, withdrawals=100, inline=1 << 20, timeout=0, pins=None):
        self.pins = pins
        return self.call("new", entries, withdrawals, inline, timeout, *([pins] if pins else []))

    def reset(self):
        """Unmount and drop everything, and count from zero again."""
        self.do_all([("reset",), ("drop_nodes", 0, 2**64 - 1), ("drop_space", SPACE)])
        self.baseline = self.call("stats")

    def mount(self, root="", enable=True):
        point = self.source.with_name(f"mount-{len(list(self.source.parent.iterdir()))}")
        point.mkdir()
        mount = Mount(point, self.call("mount", self.source / root, point))
        self.do("attach", mount, ino(self.source / root))
        if enable:
            self.do("enable", mount)
        return mount

    def node_command(self, path, flags=OPEN | DIRECT_IO, xattrs=0):
        return "publish_node", SPACE, ino(path), path, flags, xattrs

    def tree_commands(self, path, flags=OPEN | DIRECT_IO):
        commands = [self.node_command(path, flags)]
        if path.is_symlink() or (path.is_file() and path.stat().st_size <= 4096):
            commands.append(("publish_bytes", SPACE, ino(path), path))
        elif path.is_file():
            commands.append(("publish_file", SPACE, ino(path), path, 0, WHOLE))
        elif path.is_dir():
            commands.append(("publish_dir", ino(path), path))
            for child in sorted(path.iterdir()):
                commands += self.tree_commands(child, flags)
        return commands

    def publish(self, name="", flags=OPEN | DIRECT_IO):
        """Publish everything at and below a name."""
        self.do_all(self.tree_commands(self.source / name, flags))

    def publish_node(self, name, **options):
        self.do(*self.node_command(self.source / name, **options))

    def write(self, files):
        for name, content in files.items():
            (self.source / name).parent.mkdir(parents=True, exist_ok=True)
            (self.source / name).write_bytes(content)

    def ino(self, name=""):
        return ino(self.source / name)

    def stat(self, name):
        return self.call("stats")[name] - (self.baseline[name] if self.baseline else 0)

    def counts(self, op):
        """BPF's answers and the daemon's."""
        now = self.call("stats")["ops"][OPCODES[op]]
        before = self.baseline["ops"][OPCODES[op]] if self.baseline else (0, 0)
        return [now[0] - before[0], now[1] - before[1]]

    def who(self, op, action, *arguments):
        """Who answered the requests of one kind that an action made: "bpf", "daemon" or ""."""
        before = self.counts(op)
        action(*arguments)
        after = self.counts(op)
        return "daemon" if after[1] > before[1] else "bpf" if after[0] > before[0] else ""

    def who_finds(self, path):
        return self.who("lookup", os.path.lexists, path)

    def who_reads(self, mount, name, size=1 << 20, offset=0):
        """Also checks the bytes."""

        def read():
            assert read_at(mount / name, size, offset) == read_at(self.source / name, size, offset)

        return self.who("read", read)

    def entries(self, *names):
        """How many each of these pinned maps has."""
        return [pinned.count(Path(self.pins, name)) for name in names]

    def dump(self, name):
        """The keys and values of a pinned map, as bpftool shows them."""
        return json.loads(run(bpftool(), "map", "dump", "pinned", Path(self.pins, name)).stdout)
