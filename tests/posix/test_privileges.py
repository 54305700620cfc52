# SPDX-License-Identifier: Apache-2.0
"""Set-id bits, capabilities and trusted xattrs, for callers whose rights their uid does not tell.

Each caller does the same to a plain directory and to a mount, and the results must be equal.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.store import Store
from model.effort import guest_once, scaled
from model.syscalls import CAPABILITY, NET_RAW, acl, outcome
from volumes.conftest import volume  # noqa: F401

pytestmark = [guest_once, pytest.mark.spares_guest]

OWNER, GROUP = 1001, 2000
MODES = 0o4777, 0o2777, 0o2767, 0o6767, 0o777
ACL = acl("u::rwx,g::rwx,m::rwx,o::rwx")

# It takes its ids, waits until its user namespace has a map, and then drops its capabilities.
CALLER = f"""
import ctypes, errno, json, mmap, os, sys
def opened(name, flags=0): return os.open(name, os.O_RDWR | flags)
def store(name):
    with mmap.mmap(opened(name), 0) as pages:
        pages[0] = 1
        pages.flush()
ACTIONS = dict(
    write=lambda name: os.write(opened(name), b"x"),
    append=lambda name: os.write(opened(name, os.O_APPEND), b"x"),
    store=store,
    truncate=lambda name: os.truncate(name, 1),
    empty=lambda name: opened(name, os.O_TRUNC) and None,
    allocate=lambda name: os.posix_fallocate(opened(name), 0, 100),
    chown=lambda name: os.chown(name, -1, -1),
    fchown=lambda name: os.chown(opened(name), -1, -1),
    chgrp=lambda name: os.chown(name, -1, os.getgid()),
    chmod=lambda name: os.chmod(name, 0o2767),
    setfacl=lambda name: os.setxattr(name, "system.posix_acl_access", {ACL!r}),
    listxattr=lambda name: sorted(os.listxattr(name)),
)
uid, groups, unshares, without = json.loads(sys.argv[1])
libc = ctypes.CDLL(None)
os.setgroups(groups), os.setgid(uid), os.setuid(uid)
assert not unshares or libc.unshare(0x10000000) == 0
print(flush=True), input()
header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
assert libc.capget(header, sets) == 0
sets[0] &= ~sum(1 << capability for capability in without)
assert libc.capset(header, sets) == 0
results = dict()
for name in os.listdir():
    try: results[name] = ACTIONS[name.split("-")[0]](name)
    except OSError as error: results[name] = errno.errorcode[error.errno]
print(json.dumps(results))
"""
ACTIONS = "write append store truncate empty allocate chown fchown chgrp chmod setfacl listxattr"
CAP_FOWNER, CAP_FSETID, CAP_SYS_ADMIN = 3, 4, 21
# The uid, the groups, the ids that a user namespace of its own maps, and the capabilities it lacks.
CALLERS = {
    "root": (0, [], None, []),
    "limited-root": (0, [], None, [CAP_FSETID, CAP_SYS_ADMIN]),
    "owner": (OWNER, [], None, []),
    "member": (OWNER, [GROUP], None, []),
    "stranger": (1002, [], None, []),
    "owner-in-a-namespace": (OWNER, [], [OWNER], []),
    "stranger-in-a-namespace": (1002, [], [1002], []),
    "root-in-a-namespace": (0, [], [0], []),
    "root-of-a-container": (1002, [], [1002, OWNER, GROUP], []),
}
ON_CEPH = ["root", "owner-in-a-namespace"]


def populate(layer):
    for action in ACTIONS.split():
        for mode in MODES:
            for kind, xattrs in ("plain", {}), ("capable", {CAPABILITY: NET_RAW}):
                extra = {"trusted.a": b"b"} if action == "listxattr" else {}
                name = f"{action}-{mode:o}-{kind}"
                layer.file(name, "data", owner=(OWNER, GROUP), mode=mode, xattrs=xattrs | extra)
    return layer


def act(directory, caller):
    """What each action returned, and the mode and the capabilities that it left."""
    uid, groups, ids, without = CALLERS[caller]
    command = [sys.executable, "-ISc", CALLER, json.dumps([uid, groups, bool(ids), without])]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=directory, text=True, **pipes) as process:
        process.stdout.readline()
        for name in ("uid_map", "gid_map") if ids else ():
            lines = (f"{inner} {outer} 1\n" for inner, outer in enumerate(ids))
            Path(f"/proc/{process.pid}/{name}").write_text("".join(lines))
        results = json.loads(process.communicate("\n")[0])
    return {name: (result, rights_of(directory / name)) for name, result in sorted(results.items())}


def rights_of(path):
    return f"{path.stat().st_mode:o}", outcome(os.getxattr, path, CAPABILITY) == NET_RAW


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize("kind", ["union", "exclusive", "strict"])
def test_privileges_go_as_in_a_plain_directory(store, mount, volume, scratch, kind, caller):  # noqa: F811
    if store.kind == "ceph" and caller not in scaled(guest=ON_CEPH, host=ON_CEPH, long=CALLERS):
        pytest.skip("making so many files is slow on CephFS; TENANTFS_LONG=1 runs this")
    layer = populate(store.layer())
    tree = mount(layer) if kind == "union" else volume(kind, of=layer)
    expected, found = act(populate(Store(scratch).layer()).path, caller), act(tree.path, caller)
    wrong = [f"{x}: {found[x]} for {expected[x]}" for x in expected if found[x] != expected[x]]
    assert not wrong, "\n".join(wrong)
