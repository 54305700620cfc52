# SPDX-License-Identifier: Apache-2.0
"""Random stacks and operations.

Names come from a small pool, so that layers and operations keep colliding. Symlinks only ever
point downwards, so that nothing can lead an operation out of its tree.
"""

import fcntl
import os
import re
import stat

from model import layers
from model.syscalls import ACL_ACCESS, ACL_DEFAULT, CAPABILITY

COMMON_NAMES = ["a", "b", "c", "d", "e"]
LAYER_NAMES = ["n*255", "m*251", "s p,\\\n", "\udcff\u00e9", "tenantfs", ".wh"]
# In a layer these are markers, or belong to CephFS. Inside a mount they are names like any other.
MOUNT_NAMES = [".wh.a", ".wh.b", ".wh.w*251", ".wh..wh..opq", ".wh..wh.tenantfs", ".snap", ".wh."]
ALL_NAMES = COMMON_NAMES + LAYER_NAMES + MOUNT_NAMES

LAYER_XATTRS = ["user.a", "user.b", "trusted.a"]
MOUNT_XATTRS = [
    *layers.OPAQUE_XATTRS,
    "trusted.overlay.redirect",
    "trusted.overlay.metacopy",
    "trusted.overlay.overlay.opaque",
    "trusted.overlay.tenantfs.origin",
    "trusted.overlay.tenantfs.format",
    "user.overlay.redirect",
    "ceph.quota.max_files",
]
ACLS = [
    "u::rwx,g::r-x,o::---",
    "u::rwx,u:1002:rwx,g::r-x,m::rwx,o::r-x",
    "u::rw-,u:1001:---,g::rw-,g:2000:rwx,m::r--,o::rwx",
]
OWNERS = [(0, 0), (0, 0), (1001, 1001), (1001, 2000), (1002, 1002), (1002, 2000)]
FILE_MODES = [0o644, 0o666, 0o666, 0o600, 0o444, 0o777, 0o4777, 0o2777, 0o6755, 0o2666, 0]
DIRECTORY_MODES = [0o755, 0o777, 0o777, 0o777, 0o1777, 0o2777, 0o2775, 0o700, 0o555]
SIZES = [0, 1, 10, 100, 4095, 4096, 4097, 9000, 20_000, 70_000]
LARGE_SIZES = [131_072, 300_000, 600_000]
SLOTS = 5


def _size(rng):
    return rng.choice(LARGE_SIZES if rng.random() < 0.04 else SIZES)


def _data(rng):
    return (rng.randrange(1000), _size(rng))


def _time(rng):
    return rng.randrange(1, 1_400_000_000) * 10**9 + rng.randrange(10**9)


def _link_target(rng):
    return "/".join(rng.choices(COMMON_NAMES, k=rng.choice([1, 1, 2])))


def _attributes(rng, kind):
    keys, xattrs = {"mtime": _time(rng), "owner": rng.choice(OWNERS)}, {}
    if kind != "symlink":
        keys["mode"] = rng.choice(DIRECTORY_MODES if kind == "dir" else FILE_MODES)
        if rng.random() < 0.1:
            xattrs[ACL_ACCESS] = rng.choice(ACLS)
    if rng.random() < 0.25:
        name = rng.choice(LAYER_XATTRS) if kind in ("dir", "file") else "trusted.a"
        xattrs[name] = (rng.randrange(1000), rng.choice([0, 5, 200]))
    if kind == "dir" and rng.random() < 0.1:
        xattrs[ACL_DEFAULT] = rng.choice(ACLS)
    if kind == "file" and rng.random() < 0.1:
        xattrs[CAPABILITY] = ""
    return keys | ({"xattrs": xattrs} if xattrs else {})


def _add_directory(rng, layer, path, depth):
    layer[path] = layers.directory(**_attributes(rng, "dir"))
    if rng.random() < 0.08:
        layer[f"{path}/{layers.OPAQUE_NAME}"] = layers.file()
    elif rng.random() < 0.12:
        layer[path].setdefault("xattrs", {})[rng.choice(layers.OPAQUE_XATTRS)] = "y"
    _fill(rng, layer, f"{path}/", depth + 1)


def _fill(rng, layer, prefix, depth):
    names = [name for name in COMMON_NAMES if rng.random() < (0.8, 0.55, 0.4, 0.3)[depth]]
    names += [name for name in LAYER_NAMES if rng.random() < 0.05]
    for name in names:
        path = prefix + name
        # Some names are mostly directories, so that deep ones merge.
        directories = 0 if depth == 3 else 40 if name in "ab" else 3
        kinds = {"dir": directories, "file": 8, "link": 4, "symlink": 1, "node": 1, "whiteout": 2}
        (kind,) = rng.choices(list(kinds), list(kinds.values()))
        linkable = [p for p, e in layer.items() if e["kind"] != "dir" and "mtime" in e]
        if kind == "dir":
            _add_directory(rng, layer, path, depth)
        elif kind == "link" and linkable:
            layer[path] = layers.link(rng.choice(linkable))
        elif kind == "symlink":
            layer[path] = layers.symlink(_link_target(rng), **_attributes(rng, kind))
        elif kind == "node":
            kind = rng.choice(["fifo", "socket", "device", "block"])
            layer[path] = layers.node(kind, **_attributes(rng, kind))
        elif kind != "whiteout":
            layer[path] = layers.file(_data(rng), **_attributes(rng, "file"))
            if rng.random() < 0.1:
                layer[path]["size"] = _size(rng)
        elif name == "n*255" or rng.random() < 0.5:
            layer[path] = layers.node("whiteout")
        else:
            layer[f"{prefix}.wh.{name}"] = layers.file()
        if name in COMMON_NAMES and rng.random() < 0.02:
            layer[f"{prefix}.wh.{name}"] = layers.file()


def random_layer(rng):
    layer = {".": layers.directory(mode=rng.choice([0o777, 0o1777, 0o755]), mtime=_time(rng))}
    _fill(rng, layer, "", 0)
    return layer


def random_setup(rng):
    """Layers, and clones of them. The first two share a stack, and so the tenant's caches."""
    count = rng.randint(1, 4)
    clones = []
    for index in range(rng.randint(2, 3)):
        lowers = list(range(count))
        if index == 2:
            lowers = rng.sample(lowers, rng.randint(1, count))
        upper = random_layer(rng) if rng.random() < 0.2 else {".": layers.directory(mode=0o777)}
        clones.append(
            {"lowers": lowers, "upper": upper, "cow": rng.choice(["block"] * 3 + ["file"])}
        )
    return {"layers": [random_layer(rng) for _ in range(count)], "clones": clones}


def _abbreviate(name):
    return re.sub(r"(\w)\1{99,}", lambda match: f"{match[1]}*{len(match[0])}", name)


class NothingHeldError(Exception):
    """The chosen operation needs a descriptor of a kind that is not open."""


class Chooser:
    """Picks one clone's operations, looking at its plain directory so that most of them apply."""

    def __init__(self, rng):
        self.rng = rng
        self.recent = []
        self.actor = None
        # Each run has its own mix, since an even one never reaches the states of a lopsided one.
        self.weights = {name: weight * rng.choice([0.2, 1, 1, 3]) for name, weight in MIX.items()}

    def choose(self, actor):
        self.actor = actor
        (name,) = self.rng.choices(list(self.weights), list(self.weights.values()))
        user = self.rng.choice(["root"] * 5 + ["ann", "ann", "bob"])
        try:
            return (user, name, *ARGUMENTS[name](self))
        except NothingHeldError:
            return (user, "open", *self.open())

    def pick(self, *options):
        return self.rng.choice(options)

    def _paths(self, prefix, depth=0):
        with os.scandir(self.actor.path(prefix or ".")) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            path = prefix + _abbreviate(entry.name)
            yield path, stat.S_IFMT(entry.stat(follow_symlinks=False).st_mode)
            if depth < 5 and entry.is_dir(follow_symlinks=False):
                yield from self._paths(f"{path}/", depth + 1)

    def _name(self):
        if self.rng.random() < 0.01:
            return "t*256"
        return self.rng.choice(COMMON_NAMES if self.rng.random() < 0.7 else ALL_NAMES)

    def _remember(self, path):
        self.recent = [*self.recent[-5:], path]
        return path

    def held(self, file_type):
        held = sorted(self.actor.descriptors)
        return [s for s in held if stat.S_IFMT(self.actor.status(s).st_mode) == file_type]

    def new(self):
        """A name in some directory, where it may well exist, or have existed."""
        if self.recent and self.rng.random() < 0.25:
            return self.rng.choice(self.recent)
        parents = ["", "", *(f"{p}/" for p, kind in self._paths("") if kind == stat.S_IFDIR)]
        parents += [f"{slot}:" for slot in self.held(stat.S_IFDIR)]
        paths = [self.rng.choice(parents) + self._name() for _ in range(3)]
        return self._remember(min(paths, key=lambda path: os.path.lexists(self.actor.path(path))))

    def old(self, *file_types):
        paths = [p for p, kind in self._paths("") if kind in file_types or not file_types]
        if not paths or self.rng.random() < 0.08:
            return self.new()
        again = [path for path in self.recent if path in paths]
        return self._remember(self.rng.choice(again if again and self.pick(0, 0, 1) else paths))

    def file(self):
        return self.old(stat.S_IFREG)

    def directory(self):
        return self.old(stat.S_IFDIR)

    def slot(self, file_type=stat.S_IFREG):
        return self._one_of(self.held(file_type))

    def writable(self):
        held = self.held(stat.S_IFREG)
        flags = {slot: fcntl.fcntl(self.actor.fd(slot), fcntl.F_GETFL) for slot in held}
        return self._one_of([slot for slot in held if flags[slot] & os.O_ACCMODE])

    def _one_of(self, slots):
        if not slots:
            raise NothingHeldError
        return self.rng.choice(slots)

    def leaf(self):
        """A directory, and an empty one more often than chance has it."""
        paths = dict(self._paths(""))
        parents = {os.path.dirname(path) for path in paths}
        empty = [p for p, kind in paths.items() if kind == stat.S_IFDIR and p not in parents]
        if empty and self.rng.random() < 0.7:
            return self._remember(self.rng.choice(empty))
        return self.directory()

    def target(self):
        if self.actor.descriptors and self.rng.random() < 0.25:
            return self.rng.choice(sorted(self.actor.descriptors))
        return "." if self.rng.random() < 0.03 else self.old()

    def mode(self, modes=FILE_MODES):
        return f"{self.rng.choice(modes):o}"

    def xattr(self):
        special = [ACL_ACCESS, ACL_DEFAULT, CAPABILITY]
        return self.rng.choice(self.pick(LAYER_XATTRS, MOUNT_XATTRS, special))

    def setxattr(self):
        name = self.xattr()
        value = self.pick("y", "y", "/a", "", "2", (1, 100))
        if name in (ACL_ACCESS, ACL_DEFAULT):
            value = self.rng.choice(ACLS)
        flags = self.pick(0, 0, 0, os.XATTR_CREATE, os.XATTR_REPLACE)
        return self.target(), name, value, flags

    def open(self):
        path, flags = self.pick(
            (self.file, "RDONLY"),
            (self.file, "RDWR"),
            (self.file, "RDWR"),
            (self.file, self.pick("WRONLY|APPEND", "RDWR|TRUNC", "RDONLY|NOFOLLOW")),
            (self.new, self.pick("RDWR|CREAT", "RDWR|CREAT|EXCL")),
            (self.directory, "RDONLY|DIRECTORY"),
            (self.directory, self.pick("RDWR|TMPFILE", "RDWR|TMPFILE", "RDWR|TMPFILE|EXCL")),
            (self.old, "PATH|NOFOLLOW"),
        )
        return path(), flags, self.mode(), self.rng.randrange(SLOTS)

    def put(self):
        path, flags = self.pick(
            (self.file, self.pick("WRONLY", "WRONLY", "WRONLY|TRUNC", "WRONLY|APPEND")),
            (self.new, self.pick("WRONLY|CREAT", "WRONLY|CREAT|TRUNC", "WRONLY|CREAT|EXCL")),
        )
        return path(), flags, self.mode(), self.pick(0, self.size()), self.data()

    def rename(self):
        flag = self.pick("", "", "", "noreplace", "exchange")
        old, new = self.pick(
            (self.old, self.old if flag == "exchange" else self.new),
            (self.directory, self.pick(self.new, self.leaf)),
            (self.file, self.pick(self.new, self.file)),
        )
        return old(), new(), flag

    def size(self):
        return _size(self.rng)

    def data(self):
        return _data(self.rng)


# Name: weight, and how to choose the arguments.
_OPERATIONS = {
    "mkdir": (5, lambda c: (c.new(), c.mode(DIRECTORY_MODES))),
    "mknod": (2, lambda c: (c.new(), c.pick("file", "whiteout", *layers.NODES))),
    "symlink": (1, lambda c: (c.new(), _link_target(c.rng))),
    "link": (5, lambda c: (c.pick(c.file, c.file, c.old, c.slot)(), c.new())),
    "unlink": (6, lambda c: (c.pick(c.file, c.old)(),)),
    "rmdir": (4, lambda c: (c.leaf(),)),
    "empty": (1.5, lambda c: (c.directory(),)),
    "rename": (14, Chooser.rename),
    "readlink": (1, lambda c: (c.old(stat.S_IFLNK),)),
    "listdir": (4, lambda c: (c.pick(".", c.directory(), *c.held(stat.S_IFDIR)),)),
    "stat": (8, lambda c: (c.pick(c.target, c.target, c.new)(),)),
    "access": (1, lambda c: (c.old(), c.rng.randrange(8))),
    "chmod": (3, lambda c: (c.target(), c.mode(FILE_MODES + DIRECTORY_MODES))),
    "chown": (2, lambda c: (c.target(), *c.pick(*OWNERS, (-1, 2000), (1001, -1)))),
    "utime": (3, lambda c: (c.target(), c.pick(None, _time(c.rng), _time(c.rng)))),
    "setxattr": (5, Chooser.setxattr),
    "removexattr": (2, lambda c: (c.target(), c.xattr())),
    "getxattr": (2, lambda c: (c.target(), c.xattr())),
    "listxattr": (2, lambda c: (c.target(),)),
    "put": (8, Chooser.put),
    "get": (5, lambda c: (c.file(),)),
    "truncate": (3, lambda c: (c.pick(c.file, c.writable)(), c.size())),
    "open": (10, Chooser.open),
    "reopen": (1, lambda c: (c.slot(), c.pick("RDONLY", "RDWR"), c.rng.randrange(SLOTS))),
    "close": (1, lambda c: (c.slot(),)),
    "read": (2, lambda c: (c.slot(), c.size())),
    "write": (2, lambda c: (c.writable(), c.data())),
    "pread": (3, lambda c: (c.slot(), c.pick(0, c.size()), c.size())),
    "pwrite": (3, lambda c: (c.writable(), c.size(), c.data())),
    "allocate": (0.5, lambda c: (c.writable(), c.size(), c.size())),
    "punch": (1, lambda c: (c.writable(), c.size(), c.size())),
    "copy": (1, lambda c: (c.slot(), c.writable(), c.pick(0, c.size()), c.size(), c.size())),
    "fsync": (0.5, lambda c: (c.slot(c.pick(stat.S_IFREG, stat.S_IFDIR)),)),
    "forget_pages": (1, lambda c: (c.slot(),)),
    "map": (1.5, lambda c: (c.slot(),)),
    "load": (1.5, lambda c: (c.rng.choice(sorted(c.actor.mappings) or [0]),)),
    "store": (1.5, lambda c: (c.writable(), c.size(), c.data())),
}
MIX = {name: weight for name, (weight, _) in _OPERATIONS.items()}
ARGUMENTS = {name: arguments for name, (_, arguments) in _OPERATIONS.items()}
