# SPDX-License-Identifier: Apache-2.0
"""Layers as literals, how to write one out, and the plain directory that a stack stands for.

A layer is a dict from path to entry, parents first; "." is its root. An entry is a dict with a
"kind" and any of the keys of DEFAULTS. Markers are ordinary entries: only merge() knows them.
"""

import os
import random
import re
import stat

from model.syscalls import ACL_ACCESS, ACL_DEFAULT, CAPABILITY, NET_RAW, acl

OPAQUE_XATTRS = ("trusted.overlay.opaque", "user.overlay.opaque", "user.fuseoverlayfs.opaque")
OPAQUE_NAME = ".wh..wh..opq"
DEFAULTS = {
    "mode": None,
    "owner": (0, 0),
    "mtime": 1_000_000_000_123_456_789,
    "xattrs": {},
    "data": "",  # of a file: text, or (seed, size)
    "size": None,  # of a file that ends in a hole
    "target": None,  # of a symlink, or the path in this layer that a "link" shares its file with
}
NODES = {
    "fifo": (stat.S_IFIFO, 0),
    "socket": (stat.S_IFSOCK, 0),
    "device": (stat.S_IFCHR, os.makedev(1, 3)),
    "block": (stat.S_IFBLK, 0),
    "whiteout": (stat.S_IFCHR, 0),
}


def directory(**keys):
    return {"kind": "dir", **keys}


def file(data="", **keys):
    return {"kind": "file", "data": data, **keys}


def symlink(target, **keys):
    return {"kind": "symlink", "target": target, **keys}


def link(target):
    return {"kind": "link", "target": target}


def node(kind, **keys):
    return {"kind": kind, **keys}


def expand(path):
    """Spell out "n*255", which keeps long names readable in reports."""
    return re.sub(r"(\w)\*(\d+)", lambda match: match[1] * int(match[2]), path)


def content(data):
    if isinstance(data, str):
        return data.encode()
    if isinstance(data, bytes):
        return data
    seed, size = data
    return random.Random(seed).randbytes(size)


def xattr_value(name, value):
    if name in (ACL_ACCESS, ACL_DEFAULT):
        return acl(value)
    return NET_RAW if name == CAPABILITY else content(value)


def with_parents(layer):
    """The layer with every directory that its paths imply."""
    complete = {".": directory()}
    for path, entry in layer.items():
        parts = path.split("/")
        for depth in range(1, len(parts)):
            complete.setdefault("/".join(parts[:depth]), directory())
        complete[path] = entry
    return complete


def _create(path, entry):
    if entry["kind"] == "dir":
        os.makedirs(path, exist_ok=True)
    elif entry["kind"] == "symlink":
        os.symlink(expand(entry["target"]), path)
    elif entry["kind"] == "file":
        with open(path, "xb") as stream:
            stream.write(content(entry["data"]))
            if entry["size"] is not None:
                stream.truncate(entry["size"])
    else:
        os.mknod(path, *NODES[entry["kind"]])


def _decorate(path, entry):
    if tuple(entry["owner"]) != (0, 0):
        os.chown(path, *entry["owner"], follow_symlinks=False)
    if entry["kind"] != "symlink":
        usual = 0o755 if entry["kind"] == "dir" else 0o644
        os.chmod(path, usual if entry["mode"] is None else entry["mode"])
    for name, value in entry["xattrs"].items():
        os.setxattr(path, name, xattr_value(name, value), follow_symlinks=False)
    os.utime(path, ns=(entry["mtime"], entry["mtime"]), follow_symlinks=False)


def write_layer(root, layer):
    """Attributes come last, so that no entry inherits from its parent or changes its times."""
    entries = {
        os.path.normpath(f"{root}/{expand(path)}"): DEFAULTS | entry
        for path, entry in with_parents(layer).items()
    }
    for path, entry in entries.items():
        if entry["kind"] == "link":
            os.link(f"{root}/{expand(entry['target'])}", path, follow_symlinks=False)
        else:
            _create(path, entry)
    for path, entry in reversed(entries.items()):
        if entry["kind"] != "link":
            _decorate(path, entry)


def _children(layer, parent):
    return {
        os.path.basename(path): entry
        for path, entry in layer.items()
        if path != "." and (os.path.dirname(path) or ".") == parent
    }


def _is_opaque(layer, path):
    xattrs = layer[path].get("xattrs", {})
    marked = any(xattrs.get(name) == "y" for name in OPAQUE_XATTRS)
    return marked or OPAQUE_NAME in _children(layer, path)


def _merge_directory(stack, path, depths, visible):
    sources, closed = {}, set()
    for depth in depths:
        children = _children(stack[depth], path)
        for name, entry in children.items():
            if name in closed or name.startswith(".wh."):
                continue
            if entry["kind"] == "dir":
                sources.setdefault(name, []).append(depth)
                continue
            closed.add(name)
            if entry["kind"] != "whiteout":
                sources.setdefault(name, [depth])
        # As in OCI, a name marker hides only what is in the layers below its own.
        closed.update(name[4:] for name in children if name.startswith(".wh."))
        if _is_opaque(stack[depth], path):
            break
    for name, found in sources.items():
        child = os.path.normpath(f"{path}/{name}")
        visible[child] = found[0]
        if stack[found[0]][child]["kind"] == "dir":
            _merge_directory(stack, child, found, visible)


def merge(stack):
    """Map each visible path of a stack, topmost layer first, to the depth that provides it."""
    visible = {".": 0}
    _merge_directory([with_parents(layer) for layer in stack], ".", range(len(stack)), visible)
    return visible


def write_merged(folder, stack):
    """Write the tree that a stack should show, and return its root.

    A file's link count is its layer's own, so the names that higher layers hide must go on
    existing. Each layer is written out whole beside the tree, and what is visible moves over.
    """
    stack = [with_parents(layer) for layer in stack]
    for depth, layer in enumerate(stack):
        write_layer(f"{folder}/hidden{depth}", layer)
    root, directories = f"{folder}/tree", {}
    for path, depth in merge(stack).items():
        entry, target = DEFAULTS | stack[depth][path], f"{root}/{expand(path)}"
        if entry["kind"] != "dir":
            os.rename(f"{folder}/hidden{depth}/{expand(path)}", target)
            continue
        os.makedirs(os.path.normpath(target))
        xattrs = {k: v for k, v in entry["xattrs"].items() if k not in OPAQUE_XATTRS}
        directories[target] = entry | {"xattrs": xattrs}
    for target, entry in reversed(directories.items()):
        _decorate(target, entry)
    return root
