# SPDX-License-Identifier: Apache-2.0
"""An upper layer is copied through a volume whole, and that forges none of tenantfs's records."""

import os

import pytest

from harness import tree
from harness.programs import run
from volumes.rig import every_consistency, usual_modes

pytestmark = usual_modes
OWNER = "trusted.overlay.tenantfs.owner."
WIDE_MTIME = "trusted.overlay.tenantfs.wide.mtime"
TAR = "tar --xattrs --xattrs-include=* --format=posix"
COPIERS = {
    "cp": 'cp -a --preserve=xattr "$0" "$1"',
    "rsync": 'rsync -aHX "$0/" "$1"',
    "tar": f'set -f; mkdir "$1" && {TAR} -C "$0" -c . | {TAR} -C "$1" -xp',
}


@pytest.mark.spares_guest
@pytest.mark.parametrize("copier", COPIERS)
def test_an_upper_layer_goes_in_and_comes_out_whole(volume, tenant, scratch, copier):
    lower, upper, point = (scratch / name for name in ("lower", "upper", "union"))
    for directory in lower / "dir", upper, point:
        directory.mkdir(parents=True)
    for name in "big", "chmodded", "deleted":
        (lower / name).write_bytes(name.encode() * 100_000)

    def through_union(layer, action):
        work = scratch / f"{layer.name}-work"
        work.mkdir()
        options = f"lowerdir={lower},upperdir={layer},workdir={work},tenant={tenant.name}"
        tenant.run("tenantfs", point, "-o", options)
        try:
            action()
            return tree.snapshot(point)
        finally:
            run("umount", point)
            tenant.sync()

    def change():
        with (point / "big").open("r+b") as stream:
            stream.write(b"patched")
        (point / "chmodded").chmod(0o600)
        (point / "deleted").unlink()
        (point / "dir").rename(point / "moved")

    v = volume()
    expected = through_union(upper, change)
    for source, target in (upper, v / "copy"), (v / "copy", scratch / "back"):
        assert run("sh", "-c", COPIERS[copier], source, target).stderr == ""
    assert any("tenantfs.blocks" in name for name in os.listxattr(v.other / "copy/big"))
    for path in upper, *upper.iterdir():
        back = scratch / "back" / path.relative_to(upper)
        assert sorted(os.listxattr(back)) == sorted(os.listxattr(path))
    actual = through_union(scratch / "back", lambda: None)
    # rsync leaves a time alone that is right to the second.
    assert not tree.differences(actual, expected, ignore=("ctime", "mtime"))


@every_consistency
def test_the_records_of_tenantfs_can_be_neither_forged_nor_damaged(volume, consistency):
    v = volume(consistency, {"inner/": ""}, mounted=False)
    os.setxattr(v.other / "inner", OWNER + "1", b"real")
    v.mount()
    os.utime(v / "inner", (0, 1 << 33))
    records = {name: os.listxattr(v.other / name) for name in (".", "inner")}
    assert os.listxattr(v.path) == os.listxattr(v / "inner") == []

    forged = [OWNER + "1", OWNER + "99", WIDE_MTIME, "user.overlay.tenantfs.escaped.owner.1"]
    for name in records:
        for xattr in forged:
            os.setxattr(v / name, xattr, b"5.000000000")
            assert os.getxattr(v / name, xattr) == b"5.000000000"
        assert sorted(os.listxattr(v / name)) == sorted(forged)
        assert OWNER + "99" not in os.listxattr(v.other / name)
    assert os.getxattr(v.other / "inner", OWNER + "1") == b"real"
    for name, stored in records.items():
        for xattr in forged:
            os.removexattr(v / name, xattr)
        assert os.listxattr(v.other / name) == stored
    v.unmount()
    assert (v.mount() / "inner").stat().st_mtime == 1 << 33
