# SPDX-License-Identifier: Apache-2.0
"""Layers can be many, named in any way, and placed anywhere."""

import os

import pytest

from harness import kernel
from harness.store import Layer, escape
from model.effort import guest_once, heavy

pytestmark = [guest_once, pytest.mark.spares_guest]


@pytest.fixture
def mount_as(tenant, scratch):
    """Runs the helper with arguments spelt exactly so, from the scratch directory."""

    def run(point, options):
        options += f",tenant={tenant.name},bpf={tenant.bpf}"
        return tenant.run("tenantfs", point, "-o", options, cwd=scratch, check=False, timeout=30)

    return run


@heavy
def test_five_hundred_layers_merge(store, mount):
    stack = [store.layer({f"d/{n}": str(n), "top": str(n)}) for n in range(500)]
    stack[250].whiteout("d/499")
    clone = mount(*stack, checked=None)
    os.rename(clone / "d", clone / "moved")
    (clone / "moved/498").write_text("changed")
    clone.remount()
    assert (clone / "top").read_text() == "0"
    expected = {str(n): str(n) for n in range(498)} | {"498": "changed"}
    assert {path.name: path.read_text() for path in (clone / "moved").iterdir()} == expected
    assert len({path.stat().st_ino for path in (clone / "moved").iterdir()}) == 499
    assert (stack[498] / "d/498").read_text() == "498"


@pytest.mark.parametrize("name", ["a:b", "a,b", "a b", "a\\b", "a=b", 'a"b', "ceph@", "\u00e9"])
def test_a_path_may_hold_any_character(store, mount, scratch, name):
    (scratch / name).mkdir()
    lowers = store.layer({"top": "1"}, name=name), store.layer({"bottom": "2"}, name=name)
    upper, work = store.layer(name=name), store.layer(name=name)
    clone = mount(*lowers, upper=upper, work=work, at=scratch / name)
    (clone / "new").touch()
    assert sorted(os.listdir(clone)) == ["bottom", "new", "top"]


@pytest.mark.stores("local")
@pytest.mark.parametrize("spelling", ["{}", "./{}/", "{}//", "mnt/../{}/.", "{}-link", "{}-link/"])
def test_paths_may_be_relative_or_symlinks_or_end_in_slashes(store, scratch, mount_as, spelling):
    for name in "lower", "upper", "work", "mnt":
        (scratch / name).mkdir()
        (scratch / f"{name}-link").symlink_to(name)
    (scratch / "lower/file").write_text("old")
    options = ",".join(f"{name}dir={spelling.format(name)}" for name in ("lower", "upper", "work"))
    result = mount_as(spelling.format("mnt"), options)
    assert result.returncode == 0, result.stderr
    (scratch / "mnt/file").write_text("new")
    assert [(scratch / name / "file").read_text() for name in ("lower", "mnt")] == ["old", "new"]
    assert (scratch / "upper/file").exists()


@pytest.mark.stores("ceph")
@pytest.mark.parametrize("spelling", ["/image/", "//image", "/./image/.", "/link"])
def test_cephfs_paths_may_be_symlinks_or_end_in_slashes(store, scratch, mount_as, spelling):
    parent = store.layer({"image/file": "data"})
    parent.symlink("link", "image")
    (scratch / "mnt").mkdir()
    result = mount_as("mnt", f"lowerdir={parent.spec}{spelling}")
    assert result.returncode == 0, result.stderr
    assert (scratch / "mnt/file").read_text() == "data"


# Lower layers, upper layer, work directory and mount point.
OVERLAPS = [
    "l u w l",
    "l u w l/sub",
    "l u w u",
    "l u w u/sub",
    "l u w w",
    "l u w .",
    "l:l u w m",
    "l:l/sub u w m",
    "l/sub:l u w m",
    "l l w m",
    "l l/sub w m",
    "u/sub u w m",
    "l u u m",
    "l u u/sub m",
    "l w/sub w m",
    "l u l/sub m",
    "w/tenantfs u w m",
]


@pytest.mark.parametrize("overlap", OVERLAPS)
def test_overlapping_directories_work_or_are_refused_at_once(store, scratch, mount_as, overlap):
    lowers, upper, work, point = overlap.split()
    if store.kind == "ceph" and point != "m":
        pytest.skip("a mount point is local, so it cannot overlap a layer in CephFS")
    base = store.layer({f"{top}/{sub}file": top for top in "luw" for sub in ("", "sub/")})
    base.file("w/tenantfs/file", "w")
    lower_layers = [Layer(store, base / name) for name in lowers.split(":")]
    before = [each.snapshot() for each in lower_layers]
    target = (scratch / point if point == "m" else base / point).resolve()
    target.mkdir(exist_ok=True)
    options = f"lowerdir={':'.join(each.spec for each in lower_layers)}"
    result = mount_as(target, f"{options},upperdir={base.spec}/{upper},workdir={base.spec}/{work}")
    if result.returncode == 0:
        try:
            (target / "file").write_text("new")
            (target / "made").mkdir()
            found = {path.name for path in target.rglob("*")}
            assert {"file", "made"} <= found <= {"file", "made", "sub", "tenantfs"}
            assert (target / "file").read_text() == "new"
        finally:
            kernel.umount(target)
    else:
        assert len(result.stderr.splitlines()) == 1
        assert not kernel.mounts_below(target)
    assert [each.snapshot() for each in lower_layers] == before


@pytest.mark.stores("local")
def test_a_mount_of_the_same_daemon_serves_as_a_layer_or_is_refused(
    store, scratch, mount, mount_as
):
    inner = mount(store.layer({"d/file": "data"}))
    (scratch / "outer").mkdir()
    result = mount_as("outer", f"lowerdir={escape(inner.path)}")
    if result.returncode == 0:
        assert (scratch / "outer/d/file").read_text() == "data"
        kernel.umount(scratch / "outer")
        inner.tenant.sync()
    else:
        assert len(result.stderr.splitlines()) == 1
