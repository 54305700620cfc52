# SPDX-License-Identifier: Apache-2.0
"""Every kind of change to an image, and probes that see their effects without listing."""

import errno
import mmap
import os
import shutil

from harness import images

LARGE = images.noise(140_000)
MTIME = 1_000_000_000_000_000_001


def populate(layer, directory):
    """The subtree that each change starts from."""
    layer.file(f"{directory}/file", "old", xattrs={"user.note": b"old"}, mtime_ns=MTIME)
    layer.file(f"{directory}/large", LARGE)
    layer.file(f"{directory}/other", "other")
    layer.link(f"{directory}/alias", f"{directory}/other")
    layer.file(f"{directory}/sub/inner", "inner")
    layer.symlink(f"{directory}/link", "file")


def write(path, offset=0):
    with open(path, "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"new", offset)


def write_mapping(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:3] = b"new"


def allocate(path):
    with open(path, "r+b") as file:
        os.posix_fallocate(file.fileno(), 0, 5000)


def replace_link(top):
    (top / "new").symlink_to("other")
    (top / "new").rename(top / "link")


def remake_directory(top):
    shutil.rmtree(top / "sub")
    (top / "sub").mkdir(0o700)


CHANGES = {
    "write": lambda top: write(top / "file"),
    "append": lambda top: write(top / "file", 3),
    "write-large": lambda top: write(top / "large", 135_000),
    "write-mapping": lambda top: write_mapping(top / "file"),
    "write-hard-link": lambda top: write(top / "other"),
    "truncate": lambda top: os.truncate(top / "large", 10),
    "open-truncating": lambda top: (top / "file").write_bytes(b""),
    "fallocate": lambda top: allocate(top / "file"),
    "chmod": lambda top: (top / "file").chmod(0o600),
    "chmod-directory": lambda top: (top / "sub").chmod(0o700),
    "chown": lambda top: os.chown(top / "file", 7, 8),
    "utime": lambda top: os.utime(top / "file", ns=(5, 5)),
    "replace-xattr": lambda top: os.setxattr(top / "file", "user.note", b"new"),
    "add-xattr": lambda top: os.setxattr(top / "other", "user.note", b"new"),
    "remove-xattr": lambda top: os.removexattr(top / "file", "user.note"),
    "create": lambda top: (top / "new").write_text("new"),
    "mkdir": lambda top: (top / "new").mkdir(),
    "mknod": lambda top: os.mkfifo(top / "new"),
    "symlink": replace_link,
    "link": lambda top: os.link(top / "file", top / "new"),
    "unlink": lambda top: (top / "file").unlink(),
    "unlink-hard-link": lambda top: (top / "other").unlink(),
    "rmdir": lambda top: shutil.rmtree(top / "sub"),
    "remake-directory": remake_directory,
    "rename": lambda top: (top / "file").rename(top / "new"),
    "rename-over": lambda top: (top / "other").rename(top / "file"),
    "rename-across": lambda top: (top / "file").rename(top / "sub/inner"),
    "rename-directory": lambda top: (top / "sub").rename(top / "new"),
}


def status_of(path):
    status = os.lstat(path)
    if status.st_mode & 0o170000 == 0o040000:
        return status.st_mode, status.st_uid
    return status.st_mode, status.st_uid, status.st_size, status.st_nlink


def content_of(path):
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        return hash(os.read(fd, 2 * len(LARGE)))
    finally:
        os.close(fd)


def note_of(path):
    return os.getxattr(path, "user.note")


def has_first_mtime(path):
    return os.lstat(path).st_mtime_ns == MTIME


FILES = ["file", "large", "other", "alias", "sub/inner", "new/inner"]
PROBES = [(status_of, name) for name in [*FILES, "new", "sub", "link"]]
PROBES += [(content_of, name) for name in FILES]
PROBES += [(note_of, "file"), (note_of, "alias"), (has_first_mtime, "file"), (os.readlink, "link")]


def probe(top, which):
    """What one probe sees. A missing name or xattr is a result; any other error is raised."""
    look, name = which
    try:
        return look(f"{top}/{name}")
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENODATA):
            raise
        return errno.errorcode[error.errno]


def view(top):
    return {which: probe(top, which) for which in PROBES}


def views_around(change, layer):
    """What the probes see before and after a change, made in an empty plain directory."""
    populate(layer, ".")
    old = view(layer.path)
    CHANGES[change](layer.path)
    new = view(layer.path)
    assert old != new, f"no probe sees {change}"
    return old, new
