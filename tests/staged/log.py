# SPDX-License-Identifier: Apache-2.0
"""Reading and changing the log of an upper layer, behind the daemon's back."""

import ctypes
import dataclasses
import os
import struct

from model.syscalls import opened

SEGMENT_SIZE = 8 << 20
NEW, ATTR, STREAM, SEAL = 3, 4, 10, 14
WITH_ATTRIBUTES = 1, NEW, ATTR

_HEAD = struct.Struct("<40xQ16x")
_RECORD = struct.Struct("<8xQQQ")
_ITEM = struct.Struct("<HHIQ24x")
_ATTRIBUTES = struct.Struct("<12xI32xq16xI4x")

_XXH3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
_XXH3.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64
_XXH3.restype = ctypes.c_uint64


def format_version(upper):
    return int(os.getxattr(upper.path, "trusted.overlay.tenantfs.format"))


def hash_of(data, seed):
    return struct.pack("<Q", _XXH3(data, len(data), seed))


def _replace_words(data, replacements):
    words = (replacements.get(word, word) for (word,) in struct.iter_unpack("<Q", data))
    return b"".join(struct.pack("<Q", word) for word in words)


def directory_of(work):
    return work / "tenantfs/log"


def start_of(work):
    """Where the records begin that the tree may lack, or None if there is no log."""
    try:
        head = (directory_of(work) / "head").read_bytes()
    except FileNotFoundError:
        return None
    return _HEAD.unpack(head)[0] if len(head) == _HEAD.size else None


@dataclasses.dataclass
class Record:
    position: int
    end: int
    durable: int  # how much of the log had been stored before it was written
    kinds: set = dataclasses.field(default_factory=set)
    time: int = 0  # the latest ctime that it sets
    made: set = dataclasses.field(default_factory=set)
    deleted: set = dataclasses.field(default_factory=set)

    def read_items(self, data):
        while len(data) >= _ITEM.size:
            kind, name_size, value_size, inode = _ITEM.unpack_from(data)
            size = _ITEM.size + name_size + value_size
            self.kinds.add(kind)
            if kind in WITH_ATTRIBUTES:
                size += _ATTRIBUTES.size
            if kind in (NEW, ATTR):
                nlink, seconds, nanoseconds = _ATTRIBUTES.unpack_from(data, _ITEM.size)
                self.time = max(self.time, seconds * 10**9 + nanoseconds)
                if kind == NEW or not nlink:
                    (self.made if kind == NEW else self.deleted).add(inode)
            data = data[-(-size // 8) * 8 :]


class Log:
    """The `data` from its `start` on, and the `records` in that."""

    def __init__(self, work):
        self.directory = directory_of(work)
        self.start, self.data, self.records = start_of(work), b"", []
        position = self.start
        while self.segment(position).exists():
            self.data += self.segment(position).read_bytes()[position % SEGMENT_SIZE :]
            position += SEGMENT_SIZE - position % SEGMENT_SIZE
        (self.id,) = struct.unpack_from("<Q", (self.directory / "head").read_bytes(), 16)
        rest, position = memoryview(self.data), self.start
        while len(rest) >= _RECORD.size:
            claimed, durable, size = _RECORD.unpack_from(rest)
            if claimed != position or not 0 < size <= len(rest):
                break
            if rest[:8] != hash_of(bytes(rest[8:size]), self.id):
                break
            self.records.append(Record(position, position + size, durable))
            self.records[-1].read_items(rest[_RECORD.size : size])
            rest, position = rest[size:], position + size

    def segment(self, position):
        return self.directory / f"{position // SEGMENT_SIZE:016x}"

    def find(self, data):
        return self.start + self.data.index(data)

    def overwrite(self, position, data):
        while data:
            size = SEGMENT_SIZE - position % SEGMENT_SIZE
            with opened(self.segment(position), os.O_WRONLY) as file:
                os.pwrite(file, data[:size], position % SEGMENT_SIZE)
                os.fsync(file)
            position, data = position + size, data[size:]

    def renumber(self, numbers):
        """Make it fit a copy of its layer. `numbers` has the new inode number for each old one."""
        head = _replace_words((self.directory / "head").read_bytes()[:-8], numbers)
        (self.directory / "head").write_bytes(head + hash_of(head, 0))
        for record in self.records:
            rest = self.data[record.position + 8 - self.start : record.end - self.start]
            rest = _replace_words(rest, numbers)
            self.overwrite(record.position, hash_of(rest, self.id) + rest)

    def _used_end(self):
        return self.start + len(self.data.rstrip(b"\0"))

    def unneeded_tail(self, synced_at, idle_since):
        """The last records, which a crash might as well have kept from being written.

        No sync was acknowledged after `synced_at`, and no batch finished after `idle_since`. The
        daemon acts on a stored seal by applying its batch, on a stream by writing to its file, and
        on a deletion by leaving that file out of earlier batches.
        """
        later = (index for index, each in enumerate(self.records) if each.time > synced_at)
        first = next(later, len(self.records))
        made, is_sealed = set(), False
        for index, record in enumerate(self.records):
            made = set() if SEAL in record.kinds else made | record.made
            is_sealed |= SEAL in record.kinds
            may_be_skipped = record.deleted - made and (is_sealed or record.time < idle_since)
            if record.kinds & {SEAL, STREAM} or may_be_skipped:
                first = max(first, index + 1)
        return self.records[first:]

    def cut(self, record, rng):
        """Lose that record and the later ones, in one of the ways in which a write can tear."""
        position = rng.choice([record.position, record.position + rng.randrange(8, 32)])
        position = rng.choice([position, position, rng.randrange(record.position, record.end)])
        last = self.records[-1]
        is_in_last_write = record.position >= last.durable and self._used_end() <= last.end
        if is_in_last_write and rng.random() < 0.5:
            self.overwrite(position, rng.randbytes(min(8, record.end - position)))
        else:
            self.overwrite(position, bytes(max(self._used_end() - position, 0)))
