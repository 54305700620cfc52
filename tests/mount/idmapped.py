# SPDX-License-Identifier: Apache-2.0
"""Id-mapped mounts, and callers that do the same things to any directory."""

import contextlib
import ctypes
import json
import mmap
import os
import signal
import stat
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import kernel, strict_paths
from harness.programs import BIN, CHECKOUT, run
from harness.store import Store
from model.syscalls import CAPABILITY, NET_RAW, acl, outcome

AT_EMPTY_PATH = 0x1000
CLONE_NEWUSER = 0x10000000
MOUNT_ATTR_IDMAP = 0x100000
MOVE_MOUNT_F_EMPTY_PATH = 4
OPEN_TREE_CLONE = 1
SYS_OPEN_TREE, SYS_MOVE_MOUNT, SYS_CLONE3, SYS_MOUNT_SETATTR = 428, 429, 435, 442
CAP_FOWNER, CAP_FSETID = 3, 4

# The map moves the first IDS users and groups up, each by a different amount.
IDS, UID_SHIFT, GID_SHIFT = 5000, 10000, 20000
OWNER, STRANGER, GROUP, UNMAPPED = 1001, 1002, 2000, 7000
ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
ACL = acl(f"u::rwx,u:{STRANGER}:rwx,g::rwx,g:{GROUP}:rwx,m::rwx,o::rwx")

# Where each caller runs, its uid, gid and groups there, and the capabilities that it gives up.
# One that is "confined" has the host's ids, but no tenantfs mount besides the one that it uses.
CALLERS = {
    "root": ("container", 0, 0, [], []),
    "limited-root": ("container", 0, 0, [], [CAP_FOWNER, CAP_FSETID]),
    "owner": ("container", OWNER, OWNER, [], []),
    "member": ("container", STRANGER, STRANGER, [GROUP], []),
    "primary-member": ("container", STRANGER, GROUP, [], []),
    "stranger": ("container", STRANGER, STRANGER, [], []),
    "host-root": ("host", 0, 0, [], []),
    "host-owner": ("host", UID_SHIFT + OWNER, GID_SHIFT + GROUP, [], []),
    "namesake": ("confined", OWNER, GROUP, [], []),
}


def opened(name, flags=0):
    return os.open(name, os.O_RDWR | flags, 0o2775)


def store_into(name):
    with mmap.mmap(opened(name), 0) as pages:
        pages[0] = 1
        pages.flush()


def link_temporary(directory):
    descriptor = opened(directory, os.O_TMPFILE)
    os.link(f"/proc/self/fd/{descriptor}", f"{directory}/new", src_dir_fd=descriptor)


ON_FILES = {
    "read": lambda name: Path(name).read_text(),
    "write": lambda name: os.write(opened(name), b"x"),
    "store": store_into,
    "truncate": lambda name: os.truncate(name, 1),
    "empty": lambda name: os.close(opened(name, os.O_TRUNC)),
    "allocate": lambda name: os.posix_fallocate(opened(name), 0, 100),
    "chown": lambda name: os.chown(name, -1, -1),
    "fchown": lambda name: os.chown(opened(name), -1, -1),
    "give": lambda name: os.chown(name, STRANGER, STRANGER),
    "chgrp": lambda name: os.chown(name, -1, os.getgid()),
    "chmod": lambda name: os.chmod(name, 0o2767),
    "setfacl": lambda name: os.setxattr(name, ACCESS_ACL, ACL),
    "setcap": lambda name: os.setxattr(name, CAPABILITY, NET_RAW),
    "listxattr": lambda name: sorted(os.listxattr(name)),
}
FILES = {
    "setuid": {"mode": 0o4777},
    "setgid": {"mode": 0o2767},
    "capable": {"mode": 0o6767, "xattrs": {CAPABILITY: NET_RAW}},
    "private": {"mode": 0o600},
    "unmapped": {"mode": 0o6767, "owner": (UNMAPPED, UNMAPPED)},
}
ON_DIRECTORIES = {
    "create": lambda name: os.close(opened(f"{name}/new", os.O_CREAT)),
    "mkdir": lambda name: os.mkdir(f"{name}/new"),
    "mkfifo": lambda name: os.mkfifo(f"{name}/new"),
    "symlink": lambda name: os.symlink("old", f"{name}/new"),
    "tmpfile": link_temporary,
    "link": lambda name: os.link(f"{name}/old", f"{name}/new"),
    "rename": lambda name: os.rename(f"{name}/old", f"{name}/new"),
    "unlink": lambda name: os.unlink(f"{name}/old"),
}
DIRECTORIES = {
    "sticky": {"mode": 0o1777},
    "setgid": {"mode": 0o2777},
    "inheriting": {"mode": 0o770, "xattrs": {ACCESS_ACL: ACL, DEFAULT_ACL: ACL}},
}


def populate(layer, trusted=True):
    """One object of each kind for each action, after which it is named."""
    owned = {"owner": (OWNER, GROUP)}
    for action in ON_FILES:
        for kind, attributes in FILES.items():
            layer.file(f"{action}-{kind}", "data", **owned | attributes)
    for action in ON_DIRECTORIES:
        for kind, attributes in DIRECTORIES.items():
            layer.file(f"{action}-{kind}/old", mode=0o666, **owned)
            layer.set(f"{action}-{kind}", **owned | attributes)
    if trusted:
        layer.set("listxattr-setuid", xattrs={"trusted.a": b"b"})
    return layer


@contextlib.contextmanager
def user_namespace(uid_map=f"0 {UID_SHIFT} {IDS}", gid_map=f"0 {GID_SHIFT} {IDS}"):
    """The path of a new one."""
    command = "unshare", "--user", "sh", "-c", "echo; read -r _"
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        Path(f"/proc/{holder.pid}/uid_map").write_text(uid_map)
        Path(f"/proc/{holder.pid}/gid_map").write_text(gid_map)
        yield f"/proc/{holder.pid}/ns/user"


def syscall(*arguments):
    words = (ctypes.c_long(x) if isinstance(x, int) else x for x in arguments)
    return kernel.checked(kernel.libc.syscall(*words))


@contextlib.contextmanager
def idmapped(source, namespace, parent):
    """The path of a new mount of `source` below `parent`, with the map of a user namespace."""
    point = Path(tempfile.mkdtemp(dir=parent))
    tree = syscall(SYS_OPEN_TREE, kernel.AT_FDCWD, bytes(source), OPEN_TREE_CLONE | os.O_CLOEXEC)
    try:
        with open(namespace) as file:
            attributes = struct.pack("4Q", MOUNT_ATTR_IDMAP, 0, 0, file.fileno())
            syscall(SYS_MOUNT_SETATTR, tree, b"", AT_EMPTY_PATH, attributes, len(attributes))
        syscall(SYS_MOVE_MOUNT, tree, b"", kernel.AT_FDCWD, bytes(point), MOVE_MOUNT_F_EMPTY_PATH)
    finally:
        os.close(tree)
    try:
        yield point
    finally:
        kernel.umount(point, kernel.MNT_DETACH)


def rights_in(directory):
    """The mode, owners, ACLs and capabilities of everything below a directory."""
    rights = {}
    for path in strict_paths.below(directory):
        st = path.lstat()
        names = () if stat.S_ISLNK(st.st_mode) else (ACCESS_ACL, DEFAULT_ACL, CAPABILITY)
        xattrs = [outcome(os.getxattr, path, name) for name in names]
        rights[str(path.relative_to(directory))] = f"{st.st_mode:o}", st.st_uid, st.st_gid, xattrs
    return rights


def python(function, *arguments):
    """The command that calls a function of this file."""
    path = [str(CHECKOUT / "tests"), str(CHECKOUT / "bench")]
    code = f"import sys; sys.path[:1] = {path!r}; from mount import idmapped"
    return sys.executable, "-Sc", f"{code}; idmapped.{function.__name__}(*sys.argv[1:])", *arguments


def become(caller, namespace):
    place, uid, gid, groups, without = CALLERS[caller]
    if place == "container":
        with open(namespace) as file:
            kernel.checked(kernel.libc.setns(file.fileno(), CLONE_NEWUSER))
    if place != "host":
        kernel.checked(kernel.libc.unshare(kernel.CLONE_NEWNS))
    if place == "confined":
        for point, kind, _ in kernel.mounts():
            if kind == "fuse.tenantfs" and point != Path.cwd():
                kernel.umount(point, kernel.MNT_DETACH)
    os.setgroups(groups)
    os.setgid(gid)
    os.setuid(uid)
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    kernel.checked(kernel.libc.capget(header, sets))
    sets[0] &= ~sum(1 << capability for capability in without)
    kernel.checked(kernel.libc.capset(header, sets))


def print_results(caller, namespace, directory):
    os.chdir(directory)
    become(caller, namespace)
    actions = ON_FILES | ON_DIRECTORIES
    print(json.dumps({name: outcome(actions[name.split("-")[0]], name) for name in os.listdir()}))


def act(caller, namespace, source, mapped):
    """What each action gives in `mapped`, and what that mount and its `source` then show."""
    results = json.loads(run(*python(print_results, caller, namespace, mapped)).stdout)
    for view, directory in ("mapped", mapped), ("source", source):
        results |= {f"{view} {name}": rights for name, rights in rights_in(directory).items()}
    return results


def assert_same(found, expected):
    names = sorted(name for name in found | expected if found.get(name) != expected.get(name))
    assert not names, "\n".join(f"{x}: {found.get(x)} for {expected.get(x)}" for x in names)


def compare_with_tmpfs(kind, tenant, directory):
    """For the root of a user namespace, who can map only filesystems that it has mounted."""
    top = Path(tempfile.mkdtemp(dir=directory))
    kernel.mount("tmpfs", top, "tmpfs", data="mode=755")
    store = Store(top)
    plain, layer = (populate(store.layer(), trusted=False) for _ in range(2))
    point, upper, work = (store.layer().path for _ in range(3))
    union = f"lowerdir={layer.spec},upperdir={upper},workdir={work}"
    options = union if kind == "union" else f"volume={layer.spec}"
    run(BIN / "tenantfs", point, "-o", f"{options},tenant={tenant},allow_other")
    try:
        with user_namespace() as namespace:
            results = []
            for source in point, plain.path:
                with idmapped(source, namespace, top) as mapped:
                    results.append(act("owner", namespace, source, mapped))
        assert_same(*results)
    finally:
        run(BIN / "tenantctl", "stop", tenant)


def mount_and_write(point, options, pid):
    """Mount a union, and write to its "file" as a stranger whose process has the number `pid`."""
    run(BIN / "tenantfs", point, "-o", options)
    number = ctypes.c_int(int(pid))
    arguments = struct.pack("10Q", 0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, ctypes.addressof(number), 1)
    if child := syscall(SYS_CLONE3, arguments, len(arguments)):
        assert os.waitpid(child, 0) == (int(pid), 0)
    else:
        os.setuid(STRANGER)
        ON_FILES["write"](f"{point}/file")
