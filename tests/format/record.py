# SPDX-License-Identifier: Apache-2.0
"""Have the daemon write the fixtures of its format version. Existing ones are never replaced.

After `make test-programs`: tools/with-ceph env PYTHONPATH=tests:bench python3 -m format.record
"""

import contextlib
import os
import stat
import tempfile
from pathlib import Path

from blocks import partial
from crash.shim import Fault, Shim
from format import archive
from format.archive import PREFIX
from format.record_log import record_log
from harness import cephfs, kernel, tree
from harness.clone import Mounter
from harness.programs import run
from harness.store import Store
from harness.tenant import Tenant

QUOTA = 1 << 20
PARTIAL_SIZE = partial.MANY_UNITS * partial.UNIT
FILES = """kept deleted written chmodded renamed cut large filling linked/a deleted-dir/f
    replaced/old merged/kept merged/deleted moved/f moved/sub/g interrupted/from interrupted/a
    foreign/oci foreign/device foreign/xattr foreign/kept oci/f trusted/f user/f fuse/f
    old-name/f"""


def make_lowers(store):
    base = store.layer({name: f"lower {name}\n" for name in FILES.split()})
    base.set("chmodded", owner=(12, 34), xattrs={"user.note": b"\0\xff"})
    base.symlink("symlink", "kept")
    os.truncate(base / "large", 2 * QUOTA)
    for name in "partial", "spilled":
        partial.sparse(base, name, PARTIAL_SIZE, (0, b"first"), (partial.BLOCK, b"second"))
    for name in "linked/b", "linked/deleted", "unseen/c":
        base.link(name, "linked/a")
    base.link("interrupted/sub/b", "interrupted/a")

    # Other writers' markers, which tenantfs only reads.
    top = store.layer({"foreign/.wh.oci": "", "oci/.wh..wh..opq": ""})
    top.whiteout("foreign/device")
    top.file("foreign/xattr", xattrs={PREFIX + "whiteout": b"y"})
    top.opaque("trusted")
    top.dir("user", xattrs={"user.overlay.opaque": b"y"})
    top.dir("fuse", xattrs={"user.fuseoverlayfs.opaque": b"y"})
    top.whiteout("old-name")
    top.dir("new-name", xattrs={PREFIX + "redirect": b"old-name"})
    return top, base


def change(root, with_partial_files):
    with contextlib.chdir(root):
        run("rm", "-r", "deleted", "deleted-dir", "replaced", "merged/deleted", "linked/deleted")
        os.mkdir("replaced")
        for name in "replaced/new", "merged/new", "written", "linked/a", ".wh.kept":
            Path(name).write_text(f"upper {name}\n")
        for name in ".snap", ".snap+", ".wh..wh.tenantfs":
            Path(name).write_text(f"escaped {name}\n")
        for name in "chmodded", "large", "filling", "interrupted/from", "interrupted/a":
            os.chmod(name, 0o640)
        os.chmod("interrupted/sub", 0o750)
        os.truncate("cut", 5)
        if with_partial_files:
            os.truncate("partial", PARTIAL_SIZE - 1)
            partial.write("partial", (1, b"new"), (partial.UNIT, bytes(partial.UNIT)))
            os.truncate("partial", PARTIAL_SIZE + 1)
            zeros = [(offset, bytes(1)) for offset, _ in partial.scattered(block=2)]
            partial.write("spilled", (partial.BLOCK, b"new"), *zeros, sync=True)
            partial.write("spilled", (3 * partial.BLOCK, b"later"))
        os.rename("renamed", "merged/renamed")
        os.rename("moved", "merged/moved")
        os.link("merged/new", "new-link")
        os.lchown("symlink", 56, 78)
        os.mknod("zero-device", stat.S_IFCHR | 0o600, 0)
        os.mknod("null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        os.mkfifo("fifo")
        os.mkfifo("before-1970")
        os.utime("before-1970", ns=(-(10**17) + 1, -(10**17) + 2))
        for prefix in PREFIX, "user.overlay.", "user.fuseoverlayfs.":
            os.setxattr("merged", prefix + "opaque", b"y")


def crash(clone, shim, operation, is_far_enough):
    """Kill the daemon at later and later steps of `operation`."""
    # Each step twice, since an attempt may leave a step done, and the next then has one fewer.
    for attempt in range(2, 100):
        clone.remount()
        with shim.armed(Fault.KILL, attempt // 2), contextlib.suppress(OSError):
            operation()
        assert shim.hit, "the operation finished before the state was reached"
        clone.tenant.expect_exit()
        if is_far_enough():
            return
    raise AssertionError("the state was never reached")


def interrupt(clone, shim):
    """Leave the two markers that only a crash leaves. Neither change must show afterwards."""
    filling = clone.upper / "filling"

    def write():
        with (clone / "filling").open("r+b", buffering=0) as stream:
            stream.write(b"lost")

    def rename():
        os.rename(clone / "interrupted/from", clone / "interrupted/sub/b")

    def lower_links():
        return os.getxattr(clone.upper / "interrupted/a", PREFIX + "tenantfs.links")

    mtime, links = filling.stat().st_mtime_ns, lower_links()
    crash(clone, shim, write, lambda: filling.stat().st_mtime_ns != mtime)
    crash(clone, shim, rename, lambda: lower_links() != links)


def anonymise(root):
    """The owner record names the machine that made the fixture."""
    for key, value in root["xattrs"].items():
        if ".owner." in key and value.split()[0] != "free":
            state, ino, _ = value.split(" ", 2)
            root["xattrs"][key] = f"{state} {ino} host,machine,boot,1,1,1 tenant default at /mnt"


def record(directory, store, shim, tenant):
    directory.mkdir()
    top, base = make_lowers(store)
    clone = Mounter(directory, store, tenant).prepare(top, base, checked=None)
    if store.kind == "ceph":
        # It refuses "large" its length, and moves the work area into the upper layer.
        os.setxattr(clone.upper.path, "ceph.quota.max_bytes", str(QUOTA).encode())
    plain = directory / "plain"
    run("cp", "-a", clone.mount().path, plain)
    # Names that the daemon has not seen when their file changes stay in the lower layer alone.
    clone.remount()
    for root in clone.path, plain:
        # The quota on CephFS has no room for them.
        change(root, with_partial_files=store.kind == "local")
    tree.assert_same_tree(clone.path, plain, ignore={"mtime"})
    shown = archive.pack(clone.path)
    if store.kind == "local":
        interrupt(clone, shim)
    else:
        tenant.stop()

    layers = {"base": base, "top": top, "upper": clone.upper, "work": clone.work}
    return {role: archive.pack(layer.path) for role, layer in layers.items()} | {"show": shown}


def save(version, writer, make, *arguments):
    if archive.path_of(version, writer).exists():
        return
    trees = make(*arguments)
    anonymise(trees["upper"]["."])
    anonymise(trees["work"]["."])
    archive.save(version, writer, trees)


def detach_mounts(directory):
    for point in kernel.mounts_below(directory):
        kernel.umount(point, kernel.MNT_DETACH)


def main():
    os.umask(0o022)
    kernel.enter_private_namespace()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, contextlib.ExitStack() as stack:
        directory = Path(name)
        shim = Shim(directory)
        remote = directory / "cephfs"
        stack.enter_context(cephfs.mounted(remote))
        tenant = Tenant(directory, "off", {"failover": "off"}, env=shim.environment)
        stack.callback(tenant.close)
        stack.callback(detach_mounts, directory / "local")
        stack.callback(detach_mounts, directory / "log")
        ceph = Store(remote, remote)
        save(archive.VERSION_WITH_LOG, "ceph", record_log, directory / "log", ceph, tenant)
        for store in ceph, Store(directory):
            save(archive.VERSION, store.kind, record, directory / store.kind, store, shim, tenant)


if __name__ == "__main__":
    main()
