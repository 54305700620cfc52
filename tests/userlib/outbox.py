# SPDX-License-Identifier: Apache-2.0
"""Drives a mount's outbox (outbox_commands.c). mirrorfs refuses each change that BPF passes."""

import errno
import os

from model.syscalls import opened

ROOT = 1
LISTING, NO_XATTRS, PUBLISHED = 4, 8, 16
BYTES_PER_SLOT = 512
PLENTY = 2**64 - 1
FIRST_ID, FIRST_INO, INO_STEP = 2**48 + 2, 5000, 3
WRITER = 9

OPCODES = {
    2: "forget",
    4: "setattr",
    6: "symlink",
    9: "mkdir",
    10: "unlink",
    11: "rmdir",
    12: "rename",
    13: "link",
    16: "write",
    18: "release",
    35: "create",
}
ROOM = {
    "bytes": PLENTY,
    "inodes": PLENTY,
    "max_file_size": PLENTY,
    "writer_handle": WRITER,
    "dir_size": 1024,
    "delays_unmount": 0,
    "has_fine_clock": 0,
    "block_size": 4096,
}


def is_posted(change, *arguments):
    try:
        change(*arguments)
    except OSError as error:
        if error.errno != errno.EROFS:
            raise
        return False
    return True


def created(path, flags=os.O_WRONLY):
    return opened(path, flags | os.O_CREAT, 0o640)


def create(path):
    """With the handle 0, whose RELEASE is not posted."""
    with created(path, os.O_RDONLY):
        pass


class Outbox:
    def __init__(self, fs, mount):
        self.fs = fs
        self.mount = mount

    def __truediv__(self, name):
        return self.mount / name

    def call(self, *command):
        return self.fs.call("outbox", self.mount, *command)

    def do(self, *command):
        assert self.call(*command) == 0, command

    def start(self, size=1 << 20, **room):
        """All that it takes for changes in the root to be posted."""
        self.do("new", size)
        self.do("install")
        assert self.grant_room(**room) == 0
        self.do("grant_ids", FIRST_ID, FIRST_INO, INO_STEP, 100_000)
        self.grant_root()
        self.do("set_open", 1)
        return self

    def grant_room(self, **changes):
        return self.call("grant_room", *(ROOM | changes).values())

    def grant_node(self, node, name="", flags=LISTING | NO_XATTRS):
        return self.call("grant_node", node, self.fs.source / name, flags, self.fs.ino(".."))

    def grant_root(self, flags=LISTING | NO_XATTRS):
        assert self.grant_node(ROOT, flags=flags) >= 0
        self.do("grant_names", ROOT, self.fs.source)

    def peek(self):
        return self.call("peek", self.call("end"))

    def take(self):
        """Drops all posts, and returns their fields that are not 0."""
        posts = self.call("take")
        for post in posts:
            post["opcode"] = OPCODES[post["opcode"]]
            if "data" in post:
                post["data"] = bytes.fromhex(post["data"])
        return posts

    def names_taken(self):
        return [post["name"] for post in self.take() if "name" in post]

    def mkdirs(self, *names):
        """Which of these new directories are posted."""
        return [is_posted(os.mkdir, self / name) for name in names]
