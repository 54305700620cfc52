# SPDX-License-Identifier: Apache-2.0
"""The scripted BPF program of programs.bpf.c. The structures mirror script.h."""

import contextlib
import ctypes
import errno
import mmap
import os
import platform
import re
import socket
import struct
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from ctypes import c_int32, c_uint8, c_uint32, c_uint64
from pathlib import Path

import pytest
from connection import FILE_SIZE, PROGRAMS, Connection, Op, errno_of, opened

from harness import kernel
from harness.programs import wait_until

PASS = 0
REPLY = 1

BPF_MAP_CREATE = 0
BPF_PROG_LOAD = 5
BPF_MAP_GET_FD_BY_ID = 14
BPF_LINK_CREATE = 28
BPF_LINK_UPDATE = 29
BPF_LINK_DETACH = 34
BPF_STRUCT_OPS = 44
BPF_MAP_TYPE_ARRAY = 2
BPF_PROG_TYPE_SYSCALL = 31
BPF_F_SLEEPABLE = 16
BUFFER = 16384


class Step(ctypes.Structure):
    _fields_ = (
        ("call", c_uint32),
        ("index", c_uint32),
        ("offset", c_uint64),
        ("size", c_uint32),
        ("result", c_int32),
    )


class Script(ctypes.Structure):
    _fields_ = (
        ("steps", Step * 8),
        ("verdict", c_int32),
        ("verdict_on_failure", c_int32),
        ("runs", c_uint64),
        ("value", c_uint64),
        ("nodeid", c_uint64),
        ("cookie", c_uint64),
        ("in_numargs", c_uint32),
        ("out_numargs", c_uint32),
        ("in_size", c_uint32 * 3),
        ("out_size", c_uint32 * 2),
    )

    @property
    def results(self) -> list[int]:
        """What each step returned in the last run."""
        return [step.result for step in self.steps if step.call]


class Memory(ctypes.Structure):
    _fields_ = (
        ("scripts", Script * 64),
        ("hold", c_uint32),
        ("holding", c_uint32),
        ("sink", c_uint8 * BUFFER),
        ("source", c_uint8 * (2 * BUFFER)),
    )


def arg_read(arg: int, offset: int, size: int) -> Step:
    return Step(1, arg, offset, size)


def backing(entry: int, pos: int, size: int) -> Step:
    return Step(3, entry, pos, size)


def serve(entry: int, size: int = FILE_SIZE) -> Step:
    return Step(4, entry, 0, size)


def hold() -> Step:
    return Step(5)


def split(size: int) -> Step:
    return Step(6, 0, 0, size)


def caller() -> Step:
    return Step(7)


def now() -> Step:
    return Step(8)


def bpf(command: int, *words: int) -> int:
    """bpf(2), for commands whose attributes are all 32 bits wide."""
    number = {"x86_64": 321, "aarch64": 280}[platform.machine()]
    attributes = struct.pack(f"{len(words)}I", *words)
    return kernel.checked(kernel.libc.syscall(number, command, attributes, len(attributes)))


def wait_for_tasks_trace_rcu() -> None:
    """A sleepable program lets go of its maps a grace period after it is closed."""

    def address_words(buffer: ctypes.Array) -> tuple[int, int]:
        return struct.unpack("II", struct.pack("Q", ctypes.addressof(buffer)))

    array = bpf(BPF_MAP_CREATE, BPF_MAP_TYPE_ARRAY, 4, 4, 1)
    map_id = int(re.search(r"map_id:\s*(\d+)", Path(f"/proc/self/fdinfo/{array}").read_text())[1])
    # r1 = array, which takes two slots; r0 = 0; exit
    instructions = [(0x18, 0x11, array), (0, 0, 0), (0xB7, 0, 0), (0x95, 0, 0)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("BBxxi", *i) for i in instructions))
    licence = ctypes.create_string_buffer(b"GPL")
    head = BPF_PROG_TYPE_SYSCALL, len(instructions), *address_words(code), *address_words(licence)
    no_log_or_version = [0] * 5
    os.close(bpf(BPF_PROG_LOAD, *head, *no_log_or_version, BPF_F_SLEEPABLE))
    os.close(array)

    def freed() -> bool:
        return errno_of(lambda: os.close(bpf(BPF_MAP_GET_FD_BY_ID, map_id))) == errno.ENOENT

    wait_until(freed, "a grace period of RCU Tasks Trace")


def load(name: str, dev_fd: int, cookie: int = 0) -> list[int]:
    """Run the loader. Returns its descriptors, or raises OSError with the verifier's log."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = [PROGRAMS / "loader", name, str(dev_fd), str(cookie)]
        done = subprocess.run(command, stdout=theirs, stderr=subprocess.PIPE, pass_fds=[dev_fd])
        if done.returncode:
            raise OSError(done.returncode, done.stderr.decode())
        size, fds, _, _ = socket.recv_fds(ours, 8, 3)
    assert struct.unpack("Q", size) == (ctypes.sizeof(Memory),), "script.h and Memory differ"
    return fds


class Program:
    """One struct_ops map. Loading is slow in the guest, so a map serves many connections in turn:
    its dev_fd is `_slot`, which is pointed at a connection while a link is being made."""

    def __init__(self, first: Connection, cookie: int) -> None:
        self.cookie = cookie
        self._slot = os.dup(first.fd)
        self.link, self.map, memory = load("scripted", self._slot, cookie)
        self.memory = Memory.from_buffer(mmap.mmap(memory, ctypes.sizeof(Memory)))
        os.close(memory)
        self._clear_slot()
        self.reset()

    def _clear_slot(self) -> None:
        with opened(os.devnull) as null:
            os.dup2(null, self._slot, inheritable=False)

    def attach(self, dev_fd: int) -> None:
        os.dup2(dev_fd, self._slot, inheritable=False)
        try:
            self.link = bpf(BPF_LINK_CREATE, self.map, 0, BPF_STRUCT_OPS)
        finally:
            self._clear_slot()

    def close_link(self) -> None:
        link, self.link = self.link, -1
        if link >= 0:
            os.close(link)

    def reset(self) -> None:
        self.memory.hold = 0
        self.close_link()
        ctypes.memset(ctypes.byref(self.memory), 0, ctypes.sizeof(Memory))
        self._source_used = 0

    def close(self) -> None:
        self.close_link()
        os.close(self.map)
        os.close(self._slot)
        del self.memory

    @contextlib.contextmanager
    def holding(self, call: Callable[[], bytes]) -> Iterator[Future[bytes]]:
        """Make a call that runs into a `hold` step, and keep it there until the block ends."""
        cpus = os.sched_getaffinity(0)
        if len(cpus) < 2:
            pytest.skip("the program spins without yielding, so it needs a CPU of its own")
        self.memory.hold = 1
        with ThreadPoolExecutor(1) as pool:
            pool.submit(os.sched_setaffinity, 0, {max(cpus)}).result()
            os.sched_setaffinity(0, cpus - {max(cpus)})
            try:
                result = pool.submit(call)
                wait_until(lambda: self.memory.holding, "the program to run")
                yield result
                assert self.memory.holding, "the program gave up waiting"
            finally:
                self.memory.hold = 0
                os.sched_setaffinity(0, cpus)

    def write(self, data: bytes, arg: int = 0) -> Step:
        """A step that appends `data` to the reply."""
        start = self._source_used
        self._source_used += len(data)
        assert self._source_used < BUFFER
        ctypes.memmove(ctypes.byref(self.memory.source, start), data, len(data))
        return Step(2, arg, start, len(data))

    def on(
        self, op: Op, *steps: Step, verdict: int = REPLY, on_failure: int | None = None
    ) -> Script:
        """Script an opcode. Every step is run, and `on_failure` is the verdict if any failed."""
        failure = verdict if on_failure is None else on_failure
        self.memory.scripts[op] = Script(steps, verdict, failure)
        return self.memory.scripts[op]
