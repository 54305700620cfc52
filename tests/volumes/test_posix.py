# SPDX-License-Identifier: Apache-2.0
"""A volume behaves like a plain directory."""

import errno
import os
import re
import struct
from pathlib import Path

import pytest

from harness.programs import cached_tool, run
from model.effort import heavy, patient, scaled
from volumes.rig import every_consistency, fails, opened, usual_modes

NOBODY = 65534
PJDFSTEST_SETTINGS = """
[settings]
naptime = 0.02
[dummy_auth]
entries = [["nobody", "nogroup"], ["daemon", "daemon"]]
"""


def as_nobody(script, check=True):
    return run("sh", "-c", script, user=NOBODY, group=NOBODY, extra_groups=[], check=check)


def acl(owner, nobody, group, mask, other):
    entries = (1, owner, -1), (2, nobody, NOBODY), (4, group, -1), (16, mask, -1), (32, other, -1)
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@heavy
@patient
@pytest.mark.parametrize("consistency", scaled(guest=[], host=[], long=["strict", "exclusive"]))
def test_pjdfstest_has_no_failure(volume, consistency, scratch):
    v = volume(consistency, {"tests/": ""}, mounted=False)
    # Its sockets' paths must fit in 108 bytes. This /run is the suite's own.
    v.path = Path("/run", v.other.path.name + v.other.store.kind + v.tenant.mode)
    v.path.mkdir()
    v.mount()
    (scratch / "settings").write_text(PJDFSTEST_SETTINGS)
    command = cached_tool("pjdfstest", "suites/bin"), "-c", scratch / "settings", "-p", v / "tests"
    output = run(*command, check=False, timeout=None).stdout
    print("\n".join(line for line in output.splitlines() if not line.endswith(" ok")))
    failed, passed = re.search(r"(\d+) failed, \d+ skipped, (\d+) passed", output).groups()
    assert (int(failed), int(passed) > 300) == (0, True)


@every_consistency
def test_fsx_finds_no_fault(volume, consistency, scratch):
    v = volume(consistency)
    options = "-N", scaled(guest=100, host=300, long=20_000), "-S", 1, "-P", scratch
    assert "A-OK" in run(cached_tool("fsx", "suites/bin"), *options, v / "file").stdout


@usual_modes
@every_consistency
def test_permissions_and_inheritance(volume, consistency):
    v = volume(consistency, {"secret": "s", "granted": "g"}, mounted=False)
    v.other.set("secret", mode=0o600)
    v.other.set("granted", xattrs={"system.posix_acl_access": acl(6, 4, 0, 4, 0)})
    v.other.dir("group", mode=0o2777, owner=(0, 50))
    v.other.dir("acl", xattrs={"system.posix_acl_default": acl(7, 6, 5, 7, 0)})
    v.other.file("setuid", mode=0o6777)
    v.mount()

    assert "denied" in as_nobody(f"cat {v / 'secret'}", check=False).stderr
    assert as_nobody(f"cat {v / 'granted'}").stdout == "g"
    as_nobody(f"umask 027; cd {v.path}; mkdir group/dir; : >group/file; echo x >>setuid")
    (v / "acl/file").touch()
    as_nobody(f"echo x >{v / 'acl/file'}")
    for root in v, v.other:
        made = [(root / name).stat() for name in ("group/dir", "group/file", "acl/file", "setuid")]
        assert [(x.st_mode & 0o7777, x.st_uid, x.st_gid) for x in made] == [
            (0o2750, NOBODY, 50),
            (0o640, NOBODY, 50),
            (0o660, 0, 0),
            (0o777, 0, 0),
        ]


@usual_modes
@every_consistency
def test_a_write_removes_a_capability(volume, consistency):
    v = volume(consistency, {"file": ""})
    os.setxattr(v / "file", "security.capability", struct.pack("<5I", 0x2000001, 1, 0, 0, 0))
    with opened(v / "file") as fd:
        os.write(fd, b"x")
    assert os.listxattr(v / "file") == []


@every_consistency
@pytest.mark.parametrize("how", ["unlink", "rename"])
def test_a_deleted_file_works_until_its_last_close(volume, consistency, how):
    v = volume(consistency, {"dir/file": "old", "new": "new"})
    (v / "dir/file").read_text()
    with opened(v / "dir/file", os.O_RDONLY) as reader:
        with opened(v / "dir/file") as writer:
            if how == "rename":
                (v / "new").rename(v / "dir/file")
                assert (v.other / "dir/file").read_text() == "new"
                (v / "dir/file").rename(v / "new")
            else:
                (v / "dir/file").unlink()
            assert os.listdir(v / "dir") == []
            (v / "dir").rmdir()
            os.pwrite(writer, b"OLD", 0)
        assert os.listdir(v.path) == ["new"]
        assert (os.pread(reader, 9, 0), os.fstat(reader).st_nlink) == (b"OLD", 0)
    v.await_names("new")


@usual_modes
@every_consistency
def test_a_temporary_file_has_no_name_until_it_is_linked(volume, consistency):
    v = volume(consistency)
    flags = os.O_RDWR | os.O_TMPFILE
    with opened(v.path, flags) as kept, opened(v.path, flags) as dropped:
        os.write(kept, b"kept")
        os.write(dropped, b"dropped")
        assert (os.listdir(v.path), os.fstat(kept).st_nlink) == ([], 0)
        os.link(f"/proc/self/fd/{kept}", v / "name", src_dir_fd=kept, follow_symlinks=True)
        assert os.fstat(kept).st_nlink == 1
    v.await_names("name")
    assert (v.other / "name").read_text() == "kept"


@usual_modes
@every_consistency
def test_a_rename_over_one_link_leaves_the_other(volume, consistency):
    v = volume(consistency)
    (v / "dir").mkdir()
    (v / "first").write_text("old")
    os.link(v / "first", v / "dir/second")
    (v / "new").write_text("new")
    (v / "new").rename(v / "first")
    assert [(v / name).read_text() for name in ("first", "dir/second")] == ["new", "old"]
    assert os.listdir(v / "dir") == ["second"]
    assert (v / "dir/second").stat().st_nlink == 1
    v.await_names("first", "dir")


@usual_modes
@pytest.mark.spares_guest
def test_a_listing_has_each_name_once_while_others_come_and_go(volume):
    names = {f"{number:0200}" for number in range(200)}
    v = volume()
    for name in names:
        os.mkfifo(v / name)
    with os.scandir(v.path) as listing:
        seen = [next(listing).name]
        (v.other / seen[0]).unlink()
        v.other.file("newcomer")
        assert "newcomer" in os.listdir(v.path)
        seen += [entry.name for entry in listing if entry.name != "newcomer"]
    assert sorted(seen) == sorted(names)


@usual_modes
@pytest.mark.stores("local")
@pytest.mark.spares_guest
def test_descriptors_level_off_and_nodes_are_found_again(volume, tenant):
    v = volume("exclusive", {f"dir/{number}": str(number) for number in range(2500)})
    before = len(os.listdir(f"/proc/{tenant.pid}/fd"))
    for number in range(2500):
        (v / f"dir/{number}").stat()
    assert len(os.listdir(f"/proc/{tenant.pid}/fd")) - before < 1100
    (v / "dir").rename(v / "moved")
    assert (v / "moved/0").read_text() == "0"


@usual_modes
@pytest.mark.spares_guest
def test_a_read_only_volume_refuses_changes(volume):
    v = volume(files={"file": "data"}, options="ro")
    assert (v / "file").read_text() == "data"
    with fails(errno.EROFS):
        (v / "file").write_text("")
