# SPDX-License-Identifier: Apache-2.0
"""An exclusive volume has one mount, whose caches never expire."""

import os

import pytest

from harness import tree
from volumes.rig import opened, usual_modes

FILES = {f"dir{n % 3}/file{n}": "x" * 1000 * n for n in range(12)}


@usual_modes
@pytest.mark.parametrize(
    ("first", "second"),
    [("exclusive", "exclusive"), ("exclusive", "strict"), ("strict", "exclusive")],
)
@pytest.mark.spares_guest
def test_the_owner_keeps_other_mounts_out(volume, new_tenant, first, second):
    held = volume(first, {"file": "data"})
    rivals = [
        volume(second, of=held.other, mounted=False),
        volume(second, of=held.other, mounted=False, tenant=new_tenant()),
    ]
    for rival in rivals:
        result = rival.try_mount()
        assert result.returncode != 0
        assert f"volume {held.other.spec}: it is in use" in result.stderr
    held.unmount()
    assert (rivals[1].mount() / "file").read_text() == "data"


def test_a_warm_pass_reads_nothing_again(volume, tenant):
    v = volume("exclusive", FILES)
    first = tree.snapshot(v.path)
    with tenant.counting() as counts:
        assert tree.snapshot(v.path) == first
    assert not {"lookup", "read", "readdir"} & set(counts.upcalls)


@pytest.mark.hook
@pytest.mark.modes("on")
def test_a_warm_pass_makes_no_upcall(volume, tenant):
    v = volume("exclusive", FILES)
    (v / "written").write_text("through the mount")
    os.setxattr(v / "written", "user.a", b"b")

    def read_all():
        for path in v.path.rglob("*"):
            path.stat()
            if path.is_file():
                path.read_bytes()
        assert os.getxattr(v / "written", "user.a") == b"b"
        assert os.listxattr(v / "dir0/file0") == []

    tenant.sync()
    read_all()
    tenant.sync()
    with tenant.counting() as counts:
        read_all()
    assert not counts.upcalls
    assert counts.answers["open"] == len(FILES) + 1
    assert counts.answers["getxattr"] >= 1


def test_no_answer_outlives_a_change(volume):
    v = volume("exclusive", {"dir/file": "old"})
    file = v / "dir/file"

    def seen():
        content, status = file.read_text(), file.stat()
        xattrs = {name: os.getxattr(file, name) for name in os.listxattr(file)}
        return content, status.st_size, status.st_mode & 0o777, status.st_nlink, xattrs

    def check(*expected):
        assert seen() == seen() == expected

    check("old", 3, 0o644, 1, {})
    with opened(file) as fd:
        os.write(fd, b"longer")
        check("longer", 6, 0o644, 1, {})
    file.chmod(0o600)
    check("longer", 6, 0o600, 1, {})
    for value in b"1", b"2":
        os.setxattr(file, "user.a", value)
        check("longer", 6, 0o600, 1, {"user.a": value})
    os.removexattr(file, "user.a")
    os.link(file, v / "link")
    os.truncate(file, 4)
    check("long", 4, 0o600, 2, {})
    (v / "link").unlink()
    check("long", 4, 0o600, 1, {})

    os.listdir(v / "dir")
    links = (v / "dir").stat().st_nlink
    (v / "dir/sub").mkdir()
    assert sorted(os.listdir(v / "dir")) == ["file", "sub"]
    assert (v / "dir").stat().st_nlink == links + 1
