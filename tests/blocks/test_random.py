# SPDX-License-Identifier: Apache-2.0
"""Random operations in the manner of fsx, on files that begin in a lower layer."""

import mmap
import os
import random

import pytest

from blocks.partial import BLOCK, KIB, MIB, UNIT, assert_bytes, sparse
from harness.images import noise
from model.effort import patient, scaled
from model.syscalls import FALLOC_KEEP_SIZE, fallocate, opened, outcome, punch_hole
from rig import calls

pytestmark = patient

FALLOC_ZERO_RANGE = 0x10
SIZE = 5 * UNIT + 1234
LARGEST = 4 * MIB
STEPS = 80


class Exercise:
    """One file on a clone, and the bytes that it must have."""

    def __init__(self, store, mount, seed):
        self.rng = random.Random(seed)
        self.mount = mount
        image = store.layer()
        pieces = [(at, noise(UNIT + 999, seed + at)) for at in (0, 2 * UNIT - 5, 4 * UNIT + 235)]
        self.bytes = bytearray(sparse(image, "file", SIZE, *pieces).read_bytes())
        self.names = ["file"]
        if seed % 2:
            self.names.append(image.link("dir/link", "file").relative_to(image.path))
        self.clone = mount(image, checked=None)
        self.fd = os.open(self.clone / "file", os.O_RDWR)

    def offset(self, limit=LARGEST):
        """Mostly at or beside an edge of a block, a unit or the file."""
        grain = self.rng.choice([1, BLOCK, BLOCK, UNIT])
        near = self.rng.choice([len(self.bytes)] + 5 * [self.rng.randrange(len(self.bytes) + 9999)])
        return min(max(near - near % grain + self.rng.choice([0, 0, 0, -1, 1]), 0), limit)

    def length(self):
        most = self.rng.choice([10, BLOCK, BLOCK, 3 * BLOCK, 3 * BLOCK, 50 * KIB, 50 * KIB, UNIT])
        return self.rng.choice([most, self.rng.randint(1, most)])

    def put(self, offset, data):
        self.bytes.extend(bytes(max(offset - len(self.bytes), 0)))
        self.bytes[offset : offset + len(data)] = data

    def path(self):
        return self.clone / self.rng.choice(self.names)

    def write(self):
        offset, data = self.offset(), self.rng.randbytes(self.length())
        assert os.pwrite(self.fd, data, offset) == len(data)
        self.put(offset, data)

    def append(self):
        data = self.rng.randbytes(self.length())
        with opened(self.path(), os.O_WRONLY | os.O_APPEND) as fd:
            os.write(fd, data)
        self.bytes += data

    def write_direct(self):
        offset, data = self.offset() & -512, self.rng.randbytes(self.length() + 511 & -512)
        with opened(self.path(), os.O_WRONLY | os.O_DIRECT) as fd, mmap.mmap(-1, len(data)) as page:
            page[:] = data
            assert os.pwrite(fd, page, offset) == len(data)
        self.put(offset, data)

    def store(self):
        offset = self.offset(len(self.bytes) - 1)
        data = self.rng.randbytes(min(self.length(), len(self.bytes) - offset))
        with mmap.mmap(self.fd, 0) as pages:
            pages[offset : offset + len(data)] = data
        self.put(offset, data)

    def truncate(self):
        size = max(self.offset(), self.offset(), self.offset(), 1)
        os.ftruncate(self.fd, size)
        self.put(size, b"")
        del self.bytes[size:]

    def allocate(self):
        offset, length = self.offset(), self.length()
        mode = self.rng.choice([0, FALLOC_KEEP_SIZE, FALLOC_ZERO_RANGE])
        fallocate(self.fd, mode, offset, length)
        if mode == FALLOC_ZERO_RANGE:
            self.put(offset, bytes(length))
        elif not mode:
            self.put(offset + length, b"")

    def punch(self):
        offset, length = self.offset(), self.length()
        punch_hole(self.fd, offset, length)
        self.bytes[offset : offset + length] = bytes(len(self.bytes[offset : offset + length]))

    def copy(self):
        source, target, length = self.offset(), self.offset(), self.length()
        if abs(source - target) >= length:
            done = calls.copy_file_range(self.fd, self.fd, length, source, target)
            assert done == len(self.bytes[source : source + length])
            if done:
                self.put(target, self.bytes[source : source + done])

    def read(self):
        offset, length = self.offset(), self.length()
        assert_bytes(os.pread(self.fd, length, offset), self.bytes[offset : offset + length])

    def read_direct(self):
        offset, length = self.offset() & -512, self.length() + 511 & -512
        with opened(self.path(), os.O_RDONLY | os.O_DIRECT) as fd, mmap.mmap(-1, length) as page:
            done = os.preadv(fd, [page], offset)
            assert_bytes(page[:done], self.bytes[offset : offset + length])

    def seek(self):
        """A hole may go unreported, but what is reported as one must be zeros."""
        offset = self.offset(len(self.bytes) - 1)
        os.fsync(self.fd)
        hole = os.lseek(self.fd, offset, os.SEEK_HOLE)
        assert offset <= hole <= len(self.bytes)
        data = outcome(os.lseek, self.fd, hole, os.SEEK_DATA)
        data = len(self.bytes) if data == "ENXIO" else data
        assert not any(self.bytes[hole:data])
        assert data > hole or hole == len(self.bytes)

    def sync(self):
        self.rng.choice([os.fsync, os.fdatasync])(self.fd)

    def rename(self):
        name = f"name{self.rng.getrandbits(32)}"
        os.rename(self.clone / self.names[0], self.clone / name)
        self.names[0] = name

    def link(self):
        name = f"link{self.rng.getrandbits(32)}"
        os.link(self.path(), self.clone / name)
        self.names.append(name)

    def check(self):
        os.posix_fadvise(self.fd, 0, 0, os.POSIX_FADV_DONTNEED)
        assert_bytes(self.path().read_bytes(), self.bytes)

    def _reopen(self, event):
        os.close(self.fd)
        event()
        self.fd = os.open(self.path(), os.O_RDWR)
        self.check()

    def forget(self):
        self._reopen(self.clone.drop_caches)

    def remount(self):
        self._reopen(self.clone.remount)

    def stack(self):
        def event():
            self.clone = self.mount.above(self.clone, checked=None)

        self._reopen(event)

    def flatten(self):
        self.clone.tenant.run("tenantctl", "flatten", self.clone.path)
        self.check()


WEIGHTS = {
    Exercise.write: 20,
    Exercise.append: 3,
    Exercise.write_direct: 4,
    Exercise.store: 6,
    Exercise.truncate: 3,
    Exercise.allocate: 4,
    Exercise.punch: 5,
    Exercise.copy: 4,
    Exercise.read: 10,
    Exercise.read_direct: 15,
    Exercise.seek: 4,
    Exercise.sync: 3,
    Exercise.rename: 1,
    Exercise.link: 1,
    Exercise.check: 3,
    Exercise.forget: 2,
    Exercise.remount: 2,
    Exercise.stack: 2,
    Exercise.flatten: 0.3,
}


@pytest.mark.parametrize("seed", range(scaled(guest=1, host=8, long=300)))
def test_random_operations_leave_the_bytes_that_they_would_in_memory(store, mount, seed):
    exercise = Exercise(store, mount, seed)
    try:
        for operation in exercise.rng.choices(list(WEIGHTS), WEIGHTS.values(), k=STEPS):
            print(operation.__name__, end=" ")
            operation(exercise)
        exercise.check()
        exercise.remount()
    finally:
        os.close(exercise.fd)
