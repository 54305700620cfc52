# SPDX-License-Identifier: Apache-2.0
"""Operations that take the daemon several steps, each on the same image."""

from typing import NamedTuple

from model.layers import directory, file, link, node, symlink
from model.syscalls import ACL_DEFAULT, CAPABILITY

OWNED = {"owner": (1001, 2000), "xattrs": {"user.a": "b"}}
IMAGE = {
    "a": directory(mode=0o2750, **OWNED),
    "a/file": file((1, 70_000), mode=0o640, **OWNED),
    "a/program": file("program", mode=0o4755, xattrs={CAPABILITY: ""}),
    "a/symlink": symlink("file", owner=(5, 6)),
    "a/fifo": node("fifo", owner=(5, 6)),
    "a/linked": file("linked", **OWNED),
    "a/dir": directory(mode=0o705, **OWNED),
    "a/dir/kept": file("kept"),
    "a/dir/gone": file("gone"),
    "b": directory(mode=0o777, xattrs={ACL_DEFAULT: "u::rwx,u:1002:rwx,g::r-x,m::rwx,o::---"}),
    "b/file": file("other"),
    "b/linked": link("a/linked"),
    "b/dir/gone": file("gone"),
    "b/empty": directory(),
    "linked": link("a/linked"),
}


class Scenario(NamedTuple):
    """Operations of model.operations.Actor: the one under test, and those that come before it."""

    operation: tuple
    setup: tuple = ()
    options: str = ""


def write(path):
    return ("put", path, "WRONLY", "0", 1, "new")


def create(path):
    return ("put", path, "WRONLY|CREAT", "644", 0, "created")


MERGED = (("unlink", "a/dir/gone"),)
EMPTIED = (("unlink", "b/dir/gone"),)
DELETED = (("unlink", "b/file"),)

SCENARIOS = {
    "copy-up-by-write": Scenario(write("a/file")),
    "copy-up-whole": Scenario(("chmod", "a/file", "600"), options="cow=file"),
    "copy-up-by-chmod": Scenario(("chmod", "a/program", "700")),
    "copy-up-by-chown": Scenario(("chown", "a/symlink", 7, 8)),
    "copy-up-by-setxattr": Scenario(("setxattr", "a/dir", "user.b", "c", 0)),
    "copy-up-by-truncate": Scenario(("truncate", "a/file", 5000)),
    "copy-up-by-open": Scenario(("put", "a/file", "WRONLY|TRUNC", "0", 0, "")),
    "copy-up-of-fifo": Scenario(("utime", "a/fifo", 7)),
    "copy-up-of-data": Scenario(write("a/file"), (("chmod", "a/file", "600"),)),
    "copy-up-of-linked": Scenario(write("a/linked")),
    "rename-file": Scenario(("rename", "a/file", "b/new", "")),
    "rename-file-over-file": Scenario(("rename", "a/file", "b/file", "")),
    "rename-new-over-file": Scenario(("rename", "new", "b/file", ""), (create("new"),)),
    "rename-over-copy": Scenario(("rename", "a/file", "b/file", ""), (write("b/file"),)),
    "rename-over-whiteout": Scenario(("rename", "a/file", "b/file", "noreplace"), DELETED),
    "rename-linked": Scenario(("rename", "a/linked", "b/new", "")),
    "rename-over-linked": Scenario(("rename", "a/file", "b/linked", "")),
    "rename-dir": Scenario(("rename", "a/dir", "b/new", "")),
    "rename-merged-dir": Scenario(("rename", "a/dir", "b/new", ""), MERGED),
    "rename-dir-over-emptied": Scenario(("rename", "a/dir", "b/dir", ""), MERGED + EMPTIED),
    "rename-dir-over-whiteout": Scenario(("rename", "a/dir", "b/file", ""), DELETED),
    "rename-new-dir-over-emptied": Scenario(
        ("rename", "new", "b/dir", ""), (("mkdir", "new", "755"), *EMPTIED)
    ),
    "exchange-files": Scenario(("rename", "a/file", "b/file", "exchange")),
    "exchange-dirs": Scenario(("rename", "a/dir", "b/dir", "exchange"), MERGED),
    "exchange-file-and-dir": Scenario(("rename", "a/linked", "b/dir", "exchange")),
    "unlink-file": Scenario(("unlink", "a/file")),
    "unlink-copy": Scenario(("unlink", "a/file"), (write("a/file"),)),
    "unlink-open-file": Scenario(
        ("unlink", "a/file"), (write("a/file"), ("open", "a/file", "RDWR", "0", 0))
    ),
    "unlink-linked": Scenario(("unlink", "b/linked")),
    "unlink-last-link": Scenario(
        ("unlink", "linked"), (write("linked"), ("unlink", "a/linked"), ("unlink", "b/linked"))
    ),
    "rmdir-dir": Scenario(("rmdir", "b/empty")),
    "rmdir-emptied": Scenario(("rmdir", "b/dir"), EMPTIED),
    "link-file": Scenario(("link", "a/file", "b/new")),
    "link-linked": Scenario(("link", "a/linked", "b/new")),
    "link-over-whiteout": Scenario(("link", "a/file", "b/file"), DELETED),
    "link-temporary": Scenario(
        ("link", 0, "b/file"),
        (*DELETED, ("open", "a", "RDWR|TMPFILE", "644", 0), ("write", 0, "temporary")),
    ),
    "create-in-image-dir": Scenario(("put", "b/new", "WRONLY|CREAT", "666", 0, "")),
    "create-over-whiteout": Scenario(("put", "b/file", "WRONLY|CREAT", "666", 0, ""), DELETED),
    "mkdir-over-whiteout": Scenario(("mkdir", "b/dir", "777"), (*EMPTIED, ("rmdir", "b/dir"))),
    "symlink-over-whiteout": Scenario(("symlink", "b/file", "a"), DELETED),
    "mknod-like-whiteout": Scenario(("mknod", "b/file", "whiteout"), DELETED),
}
