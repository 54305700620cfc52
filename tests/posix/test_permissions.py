# SPDX-License-Identifier: Apache-2.0
"""Rights are checked, inherited and cleared as the plain directory's filesystem does it.

ann is in group 2000 and has the umask 002. bob has no other group and the umask 077.
"""

import os

import pytest

from harness.programs import run
from model.effort import guest_once
from model.layers import directory, file
from model.syscalls import ACL_ACCESS, ACL_DEFAULT, CAPABILITY, acting_as

pytestmark = guest_once

FOR_BOB = "u::rwx,u:1002:rwx,g::r-x,m::rwx,o::---"


def create_each_type(both, parent, user):
    both("put", f"{parent}/{user}-file", "WRONLY|CREAT", "2777", 0, "", user=user)
    both("mkdir", f"{parent}/{user}-dir", "777", user=user)
    both("mknod", f"{parent}/{user}-fifo", "fifo", user=user)
    both("symlink", f"{parent}/{user}-link", "a", user=user)
    both("open", parent, "RDWR|TMPFILE", "666", 0, user=user)
    both("link", 0, f"{parent}/{user}-temporary", user=user)


def test_supplementary_groups_count(twin):
    image = {"d": directory(owner=(0, 2000), mode=0o770), "own": file(owner=(1001, 1001))}
    with twin(image | {"d/f": file("old", owner=(0, 2000), mode=0o660)}) as both:
        assert both.attempt("get", "d/f", user="bob") == "EACCES"
        both("put", "d/f", "WRONLY", "0", 0, "new", user="ann")
        both("rename", "d/f", "d/g", "", user="ann")
        both("chown", "own", -1, 2000, user="ann")
        assert both.attempt("chown", "own", -1, 2001, user="ann") == "EPERM"


def test_the_last_of_many_groups_counts(layer, mount):
    clone = mount(layer({"d": directory(owner=(0, 5999), mode=0o2770)}))
    with acting_as(1001, groups=range(5000, 6000)):
        os.close(os.open(clone / "d/f", os.O_CREAT, 0o2750))
    assert (clone / "d/f").stat().st_mode & 0o7777 == 0o2750


def test_a_copy_up_needs_no_rights_on_the_parents(twin):
    image = {"d": directory(mode=0o111), "d/e": directory(mode=0o555, owner=(7, 7))}
    with twin(image | {"d/e/f": file("old", mode=0o222, xattrs={"trusted.a": "b"})}) as both:
        both("put", "d/e/f", "WRONLY", "0", 0, "N", user="bob")
        assert both.attempt("unlink", "d/e/f", user="bob") == "EACCES"


@pytest.mark.parametrize("over", ["nothing", "a whiteout"])
@pytest.mark.parametrize(
    "parent",
    [
        pytest.param({"mode": 0o777}, id="umask"),
        pytest.param({"mode": 0o2777}, id="setgid"),
        pytest.param({"mode": 0o777, "xattrs": {ACL_DEFAULT: FOR_BOB}}, id="default-acl"),
    ],
)
def test_new_files_inherit_from_their_directory(twin, parent, over):
    users, kinds = ("root", "ann", "bob"), ("file", "dir", "fifo", "link", "temporary")
    old = {} if over == "nothing" else {f"d/{u}-{kind}": file() for u in users for kind in kinds}
    with twin({"d": directory(owner=(0, 2000), **parent), **old}) as both:
        both("empty", "d")
        for user in users:
            create_each_type(both, "d", user)


def test_a_moved_or_copied_file_inherits_nothing(twin):
    parent = directory(owner=(0, 2000), mode=0o2777, xattrs={ACL_DEFAULT: FOR_BOB})
    with twin({"d": parent, "d/f": file("f"), "d/sub/g": file("g"), "h": file("h")}) as both:
        both("put", "d/f", "WRONLY", "0", 0, "F")
        both("put", "d/sub/g", "WRONLY", "0", 0, "G")
        both("rename", "h", "d/h", "")
        assert [both("listxattr", f"d/{name}") for name in ("f", "sub", "h")] == [[]] * 3


def test_nothing_is_inherited_from_the_work_directory(layer, store, mount):
    work = layer({".": directory(owner=(0, 2000), mode=0o2777, xattrs={ACL_DEFAULT: FOR_BOB})})
    clone = mount(store.layer({"d/old": "old"}), work=work)
    (clone / "d/old").write_text("new")
    (clone / "d/new").mkdir()
    for path in clone / "d", clone / "d/old", clone / "d/new":
        assert (os.listxattr(path), path.stat().st_gid, path.stat().st_mode & 0o7000) == ([], 0, 0)


def test_acls_grant_and_deny_and_follow_the_mode(twin):
    denial = "u::rw-,u:1001:---,g::r--,m::r--,o::r--"
    image = {
        "yes": file("a", xattrs={ACL_ACCESS: FOR_BOB}),
        "no": file(xattrs={ACL_ACCESS: denial}),
    }
    with twin(image) as both:
        assert both.attempt("get", "no", user="ann") == "EACCES"
        both("put", "yes", "WRONLY", "0", 0, "b", user="bob")
        both("chmod", "yes", "740")
        assert both.attempt("put", "yes", "WRONLY", "0", 0, "c", user="bob") == "EACCES"
        both("setxattr", "no", ACL_ACCESS, "u::rwx,g::r-x,o::r--", 0)
        assert (both("stat", "no")["mode"], both("listxattr", "no")) == ("-rwxr-xr--", [])
        both("get", "no", user="ann")


def test_setting_an_acl_clears_setgid_for_an_owner_outside_the_group(twin):
    image = {user: file(owner=(uid, 2000), mode=0o2755) for user, uid in [("a", 1001), ("b", 1002)]}
    with twin(image) as both:
        both("setxattr", "a", ACL_ACCESS, FOR_BOB, 0, user="ann")
        both("setxattr", "b", ACL_ACCESS, FOR_BOB, 0, user="bob")
        assert [both("stat", name)["mode"] for name in "ab"] == ["-rwxrws---", "-rwxrwx---"]


def test_a_sticky_directory_protects_the_files_of_an_image(twin):
    image = {f"tmp/{name}": file(owner=(1001, 1001), mode=0o666) for name in "ab"}
    with twin({"tmp": directory(mode=0o1777), **image}) as both:
        both("mknod", "tmp/own", "file", user="bob")
        assert both.attempt("unlink", "tmp/a", user="bob") == "EPERM"
        assert both.attempt("rename", "tmp/a", "tmp/c", "", user="bob") == "EPERM"
        assert both.attempt("rename", "tmp/own", "tmp/a", "", user="bob") == "EPERM"
        both("unlink", "tmp/b", user="ann")
        both("mknod", "tmp/b", "file", user="bob")


def test_only_root_sees_trusted_xattrs(twin):
    with twin({"f": file(xattrs={"trusted.a": "b", "user.a": "b"})}) as both:
        assert both("listxattr", "f") == ["trusted.a", "user.a"]
        assert both("listxattr", "f", user="ann") == ["user.a"]


WRITES = {
    "write": lambda path: [("put", path, "WRONLY", "0", 0, "x")],
    "truncate": lambda path: [("truncate", path, 1)],
    "open": lambda path: [("put", path, "WRONLY|TRUNC", "0", 0, "")],
    "allocate": lambda path: [("open", path, "RDWR", "0", 0), ("allocate", 0, 0, 100)],
    "chown": lambda path: [("chown", path, -1, -1)],
}


@pytest.mark.parametrize("user", ["root", "ann", "bob"])
def test_changing_a_file_clears_setuid_setgid_and_capabilities(twin, user):
    uid = {"root": 0, "ann": 1001, "bob": 1002}[user]
    kinds = {f"{mode:o}": {"mode": mode} for mode in (0o4777, 0o2777, 0o2767, 0o6767)}
    kinds["capable"] = {"mode": 0o777, "xattrs": {CAPABILITY: ""}}
    image = {
        f"{how}-{kind}": file("data", owner=(uid, 2000), **keys)
        for how in WRITES
        for kind, keys in kinds.items()
    }
    with twin(image) as both:
        for path in image:
            for operation in WRITES[path.split("-")[0]](path):
                both(*operation, user=user)
        assert both("listxattr", "write-capable") == []
        assert ("s" in both("stat", "write-4777")["mode"]) == (user == "root")


def test_only_its_owner_strips_a_file_by_a_chown_that_changes_no_owner(twin):
    modes = 0o4755, 0o2755, 0o2744, 0o755
    with twin({f"{mode:o}": file("data", owner=(1001, 2000), mode=mode) for mode in modes}) as both:
        both("put", "new", "WRONLY|CREAT", "4755", 0, "")
        both("open", "new", "RDONLY", "0", 0, user="bob")
        # The writer's RELEASE may still be on its way.
        both.clone.tenant.sync()
        for path in "4755", "2755", "2744", "new":
            assert both.attempt("chown", path, -1, -1, user="bob") == "EPERM"
        both("chown", "755", -1, -1, user="bob")
        both("chown", "4755", -1, -1, user="ann")
        assert "s" not in both("stat", "4755")["mode"]


def test_privileges_that_come_after_a_write_go_with_the_next(twin):
    with twin({}) as both:
        both("chmod", ".", "777")
        both("open", "file", "WRONLY|CREAT", "777", 0, user="bob")
        both("pwrite", 0, 0, "first", user="bob")
        both("chmod", "file", "6777", user="bob")
        both("pwrite", 0, 0, "second", user="bob")
        assert "s" not in both("stat", "file")["mode"]
        both("setxattr", "file", CAPABILITY, "", 0)
        both("pwrite", 0, 0, "third", user="bob")
        assert both("listxattr", "file") == []


@pytest.mark.parametrize("user", ["root", "bob"])
def test_a_write_takes_capabilities_from_all_and_setuid_from_some(twin, user):
    both_kinds = file("data", owner=(1002, 2000), mode=0o4777, xattrs={CAPABILITY: ""})
    with twin({"file": both_kinds}) as both:
        both("put", "file", "WRONLY", "0", 0, "x", user=user)
        assert both("listxattr", "file") == []
        assert ("s" in both("stat", "file")["mode"]) == (user == "root")


def test_a_descriptor_keeps_its_rights_after_chmod(twin):
    with twin({"d": directory(mode=0o777), "d/old": file("old", owner=(1002, 1002))}) as both:
        both("open", "d/old", "RDWR", "0", 0, user="bob")
        both("open", "d/new", "RDWR|CREAT", "0", 1, user="bob")
        both("chmod", "d/old", "0", user="bob")
        both("chmod", "d", "0")
        for slot in 0, 1:
            both("pwrite", slot, 1, "written", user="bob")
            both("truncate", slot, 4, user="bob")
            both("forget_pages", slot)
            assert both("pread", slot, 1, 9, user="bob") == b"wri"


def test_a_mount_without_an_upper_layer_refuses_every_change(store, mount):
    clone = mount(store.layer({"d/f": "old"}), upper=False)
    assert os.statvfs(clone).f_flag & os.ST_RDONLY
    for change in os.unlink, os.utime, lambda path: os.open(path, os.O_WRONLY):
        with pytest.raises(OSError, match="Read-only file system"):
            change(clone / "d/f")


@pytest.mark.parametrize("capabilities", ["+fsetid", "-fsetid"])
def test_a_capability_and_not_the_uid_decides_whether_setgid_stays(layer, mount, capabilities):
    clone = mount(layer({"f": file("data", owner=(1002, 2000), mode=0o2767)}))
    keeps = capabilities == "+fsetid"
    identity = ["--reuid=1002", f"--ambient-caps={capabilities}"] if keeps else []
    limits = [f"--inh-caps={capabilities}", f"--bounding-set={capabilities}"]
    run("setpriv", *identity, *limits, "truncate", "-s1", clone / "f")
    assert (clone / "f").stat().st_mode & 0o7777 == (0o2767 if keeps else 0o767)
