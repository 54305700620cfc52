# SPDX-License-Identifier: Apache-2.0
"""The operations of the model. Each returns what a program could see of its result.

Held descriptors and mappings are named by slot, and an empty slot gives EBADF, so that any
subsequence of a list of operations can be run too.
"""

import errno
import mmap
import os
import stat

from model import syscalls
from model.layers import NODES, content, expand, xattr_value
from model.syscalls import opened
from model.trees import attributes, checksum
from rig import calls

# Name: uid, gid, supplementary groups, umask.
USERS = {
    "root": (0, 0, (), 0o022),
    "ann": (1001, 1001, (2000,), 0o002),
    "bob": (1002, 1002, (), 0o077),
}
RENAME_FLAGS = {"": 0, "noreplace": syscalls.RENAME_NOREPLACE, "exchange": syscalls.RENAME_EXCHANGE}


def open_flags(text):
    return sum(getattr(os, f"O_{name}") for name in text.split("|"))


class Actor:
    """Runs operations under one root. A `target` is a path, or the slot of a descriptor."""

    def __init__(self, root):
        # As a descriptor, so that other users need no rights on the directories above it.
        self.root = os.open(root, os.O_PATH)
        self.descriptors = {}
        self.mappings = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()

    def release(self):
        """Close everything, even if the daemon is gone."""
        for slot in list(self.mappings):
            self.unmap(slot)
        for slot in list(self.descriptors):
            syscalls.outcome(self.close, slot)
        os.close(self.root)

    def run(self, user, name, *args):
        with syscalls.acting_as(*USERS[user]):
            return syscalls.outcome(getattr(self, name), *args)

    def path(self, path):
        """A path is relative to the root, or to a held directory if it starts with "SLOT:"."""
        slot, _, rest = path.rpartition(":")
        return f"/proc/self/fd/{self.fd(int(slot)) if slot else self.root}/{expand(rest)}"

    def fd(self, slot):
        if slot not in self.descriptors:
            raise OSError(errno.EBADF, "empty slot")
        return self.descriptors[slot]

    def target(self, target):
        return self.fd(target) if isinstance(target, int) else self.path(target)

    def status(self, target):
        return os.stat(self.target(target), follow_symlinks=isinstance(target, int))

    def _call(self, function, target, *args, **kwargs):
        follow = isinstance(target, int)
        return function(self.target(target), *args, follow_symlinks=follow, **kwargs)

    def _hold(self, slot, fd):
        if slot in self.descriptors:
            self.close(slot)
        self.descriptors[slot] = fd

    # Names

    def mkdir(self, path, mode):
        os.mkdir(self.path(path), int(mode, 8))

    def mknod(self, path, kind):
        file_type, device = NODES.get(kind, (stat.S_IFREG, 0))
        os.mknod(self.path(path), file_type | 0o666, device)

    def symlink(self, path, target):
        os.symlink(expand(target), self.path(path))

    def link(self, old, new):
        if isinstance(old, int):
            syscalls.link_descriptor(self.fd(old), self.path(new))
        else:
            os.link(self.path(old), self.path(new), follow_symlinks=False)

    def unlink(self, path):
        os.unlink(self.path(path))

    def rmdir(self, path):
        os.rmdir(self.path(path))

    def empty(self, path):
        """Remove all that a directory holds; single removals would seldom get that far."""
        if stat.S_ISDIR(self.status(path).st_mode):
            _remove_children(self.path(path))

    def rename(self, old, new, flag):
        syscalls.renameat2(self.path(old), self.path(new), RENAME_FLAGS[flag])

    def readlink(self, path):
        return os.readlink(self.path(path))

    def listdir(self, target):
        if isinstance(target, str):
            return sorted(os.listdir(self.path(target)))
        if not stat.S_ISDIR(self.status(target).st_mode):
            return None
        os.lseek(self.fd(target), 0, os.SEEK_SET)
        entries = syscalls.read_directory(self.fd(target), 320)
        return sorted((name, kind) for name, _, kind, _ in entries)

    # Attributes

    def stat(self, target):
        return attributes(self.status(target))

    def access(self, path, rights):
        return os.access(self.path(path), rights, effective_ids=True)

    def chmod(self, target, mode):
        os.chmod(self.target(target), int(mode, 8))

    def chown(self, target, uid, gid):
        self._call(os.chown, target, uid, gid)

    def utime(self, target, time):
        self._call(os.utime, target, **({"ns": (time, time)} if time is not None else {}))

    def setxattr(self, target, name, value, flags):
        self._call(os.setxattr, target, name, xattr_value(name, value), flags)

    def removexattr(self, target, name):
        self._call(os.removexattr, target, name)

    def getxattr(self, target, name):
        return self._call(os.getxattr, target, name)

    def listxattr(self, target):
        return sorted(self._call(os.listxattr, target))

    # Data, by name

    def put(self, path, flags, mode, offset, data):
        with opened(self.path(path), open_flags(flags), int(mode, 8)) as fd:
            return os.pwrite(fd, content(data), offset)

    def get(self, path):
        with opened(self.path(path)) as fd:
            return checksum(os.read(fd, 1 << 22))

    def truncate(self, target, size):
        os.truncate(self.target(target), size)

    # Descriptors

    def open(self, path, flags, mode, slot):
        self._hold(slot, os.open(self.path(path), open_flags(flags), int(mode, 8)))

    def reopen(self, old, flags, slot):
        self._hold(slot, os.open(f"/proc/self/fd/{self.fd(old)}", open_flags(flags)))

    def close(self, slot):
        fd = self.fd(slot)
        del self.descriptors[slot]
        os.close(fd)

    def read(self, slot, size):
        return checksum(os.read(self.fd(slot), size))

    def write(self, slot, data):
        return os.write(self.fd(slot), content(data))

    def pread(self, slot, offset, size):
        return checksum(os.pread(self.fd(slot), size, offset))

    def pwrite(self, slot, offset, data):
        return os.pwrite(self.fd(slot), content(data), offset)

    def allocate(self, slot, offset, size):
        syscalls.fallocate(self.fd(slot), 0, offset, size)

    def punch(self, slot, offset, size):
        # Whether a hole past the end counts as a change is up to the filesystem.
        if offset < self.status(slot).st_size:
            syscalls.punch_hole(self.fd(slot), offset, size)

    def copy(self, source, slot, source_offset, offset, size):
        done = 0
        if os.path.samestat(self.status(source), self.status(slot)):
            return None
        try:
            while done < size and (
                count := calls.copy_file_range(
                    self.fd(source), self.fd(slot), size - done, source_offset + done, offset + done
                )
            ):
                done += count
        except OSError:
            if not done:
                raise
        return done

    def fsync(self, slot):
        os.fsync(self.fd(slot))

    def forget_pages(self, slot):
        os.posix_fadvise(self.fd(slot), 0, 0, os.POSIX_FADV_DONTNEED)

    # Mappings. A system call touches the pages, so that a fault is EFAULT and not SIGBUS.

    def map(self, slot):
        status = self.status(slot)
        if stat.S_ISREG(status.st_mode) and status.st_size:
            mapping = mmap.mmap(self.fd(slot), status.st_size, prot=mmap.PROT_READ)
            if slot in self.mappings:
                self.unmap(slot)
            self.mappings[slot] = mapping

    def unmap(self, slot):
        if slot in self.mappings:
            self.mappings.pop(slot).close()

    def load(self, slot):
        if slot not in self.mappings:
            return None
        mapping = self.mappings[slot]
        with open(calls.memfd_create("load"), "r+b", 0) as scratch, memoryview(mapping) as view:
            with view[: mapping.size()] as valid:
                scratch.write(valid)
            return checksum(os.pread(scratch.fileno(), len(mapping), 0))

    def store(self, slot, offset, data):
        status, data = self.status(slot), content(data)
        if not stat.S_ISREG(status.st_mode) or not status.st_size or not data:
            return None
        # A listed departure: the store sees a write, and may remove the capabilities.
        if syscalls.CAPABILITY in os.listxattr(self.fd(slot)):
            return None
        with (
            mmap.mmap(self.fd(slot), status.st_size) as mapping,
            open(calls.memfd_create("store"), "r+b", 0) as scratch,
            memoryview(mapping) as view,
            view[offset % status.st_size :] as window,
        ):
            scratch.write(data)
            count = os.preadv(scratch.fileno(), [window], 0)
            mapping.flush()
        return count


def _remove_children(path):
    for name in sorted(os.listdir(path)):
        child = f"{path}/{name}"
        if stat.S_ISDIR(os.lstat(child).st_mode):
            _remove_children(child)
            os.rmdir(child)
        else:
            os.unlink(child)
