# SPDX-License-Identifier: Apache-2.0
"""A program that keeps changing a tree. Run with a directory, this file is that program."""

import os
import random
import select
import subprocess
import sys
import time
from pathlib import Path

NAMES = 8


def record(number):
    return random.Random(number).randbytes(3000 + number % 5000)


def write_until_told(root):
    """Append to a log, and replace a file, in each round. Print the number of rounds so far."""
    log = os.open(root / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    number = 0
    while not select.select([sys.stdin], [], [], 0.01)[0]:
        assert os.write(log, record(number)) == len(record(number))
        (root / "next").write_bytes(record(number))
        (root / "next").rename(root / f"file{number % NAMES}")
        if number % 3 == 0:
            os.fsync(log)
        number += 1
        print(number, flush=True)
    os.close(log)


class Writer:
    """The program runs during the block, and must go on after it and meet no error."""

    def __init__(self, root):
        self._root = root
        self._rounds = 0
        self._process = subprocess.Popen(
            [sys.executable, __file__, root], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                self.await_progress()
                output, _ = self._process.communicate(timeout=60)
                assert self._process.returncode == 0, "the writer met an error"
                self._note(output)
        finally:
            self._process.kill()

    def _note(self, output):
        self._rounds += output.count(b"\n")

    def advances(self, within):
        """Whether it completes some rounds, from now on, in that many seconds."""
        fd, deadline, goal = self._process.stdout.fileno(), time.monotonic() + within, None
        while goal is None or self._rounds < goal:
            wait = 0 if goal is None else max(deadline - time.monotonic(), 0)
            if select.select([fd], [], [], wait)[0]:
                output = os.read(fd, 1 << 16)
                assert output, "the writer met an error"
                self._note(output)
            elif goal is None:
                goal = self._rounds + NAMES
            else:
                return False
        return True

    def await_progress(self):
        assert self.advances(within=90), "the writer is stuck"

    def check(self):
        """The tree holds all that it wrote, once."""
        rounds = range(self._rounds)
        expected = {f"file{number % NAMES}": record(number) for number in rounds[-NAMES:]}
        expected["log"] = b"".join(map(record, rounds))
        actual = {path.name: path.read_bytes() for path in self._root.iterdir()}
        assert actual.keys() == expected.keys()
        assert [name for name in expected if actual[name] != expected[name]] == []


if __name__ == "__main__":
    write_until_told(Path(sys.argv[1]))
