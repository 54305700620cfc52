# SPDX-License-Identifier: Apache-2.0
"""tenantctl warm."""

import os

import pytest

from harness import images, kernel

from .pages import elf

pytestmark = [pytest.mark.stores("ceph"), pytest.mark.once]

SIZE = 1 << 19
FILES = {
    "usr/bin/program": elf(SIZE),
    "usr/share/data": images.noise(SIZE, 1),
    "etc/a b": images.noise(SIZE, 2),
    "etc/empty": b"",
}


@pytest.fixture
def image(store):
    layer = store.layer(FILES)
    layer.symlink("bin", "/usr/bin")
    layer.symlink("usr/bin/link", "../../../etc/a b")
    layer.symlink("usr/loop", "loop")
    return layer


def cold_files(clone):
    """The files that still have to be fetched."""
    cold = set()
    for name, content in FILES.items():
        with clone.tenant.counting() as counts:
            assert (clone / name).read_bytes() == content
        cold |= {name} if counts["backend_read_bytes"] else set()
    return cold


@pytest.mark.parametrize("options", ["", "share=mapped"])
def test_a_warm_image_is_served_without_the_cluster(image, mount, new_tenant, mode, options):
    tenant = new_tenant()
    clone = mount(image, tenant=tenant, options=options)
    output = tenant.run("tenantctl", "warm", clone.path).stdout
    assert output.splitlines()[-1] == "7 of 7 files, 1.5 of 1.5 MiB"

    with tenant.counting() as counts:
        assert sum(len(files) for _, _, files in os.walk(clone / "usr")) == 4
        assert os.readlink(clone / "bin") == "/usr/bin"
        assert {name: (clone / name).read_bytes() for name in FILES} == FILES
    assert counts["backend_read_bytes"] == 0
    assert mode == "off" or not counts.upcalls, counts


def test_paths_are_resolved_inside_the_image(image, mount, new_tenant):
    clone = mount(image, tenant=new_tenant())
    clone.tenant.run("tenantctl", "warm", clone.path, "/bin/program", "bin/link")
    assert cold_files(clone) == {"usr/share/data"}


def test_a_list_may_come_from_any_editor(image, mount, new_tenant):
    clone = mount(image, tenant=new_tenant())
    lines = "\ufeff/etc/a b\r\n\r\nusr/share/\r\n/etc/a b"
    result = clone.tenant.run("tenantctl", "warm", "--list", "-", clone.path, input=lines)
    assert result.stdout.splitlines()[-1] == "2 of 2 files, 1.0 of 1.0 MiB"
    assert cold_files(clone) == {"usr/bin/program"}


def test_an_image_can_be_warmed_before_its_first_mount(image, mount, new_tenant, scratch):
    tenant = new_tenant(env={"TMPDIR": str(scratch)})
    tenant.run("tenantctl", "warm", "-o", f"tenant={tenant.name},lowerdir={image.spec}")
    assert not os.listdir(scratch) and not kernel.mounts_below(scratch)
    assert not tenant.status()["mounts"]
    assert not cold_files(mount(image, tenant=tenant))


def test_a_bad_path_is_named_and_the_others_are_loaded(image, mount, new_tenant):
    clone = mount(image, tenant=new_tenant())
    causes = {"gone": "No such file", "usr/loop": "Too many levels", "etc/empty/x": "Not a dir"}
    for path, cause in causes.items():
        result = clone.tenant.run("tenantctl", "warm", clone.path, path, "usr", check=False)
        assert result.returncode and f"{path}: {cause}" in result.stderr
    assert cold_files(clone) == {"etc/a b"}


def test_more_than_the_cache_holds_is_refused_before_any_fetch(image, mount, new_tenant):
    clone = mount(image, tenant=new_tenant(cache_size="1M"), checked=None)
    result = clone.tenant.run("tenantctl", "warm", clone.path, check=False)
    assert result.returncode and "1.5 MiB, and the cache holds 1.0" in result.stderr
    assert clone.tenant.stats()["backend_read_bytes"] == 0


@pytest.mark.spares_guest
def test_bad_arguments_get_one_line_that_names_the_cause(new_tenant, scratch):
    tenant = new_tenant(env={"TMPDIR": str(scratch)})
    options = f"tenant={tenant.name},lowerdir=/missing"
    for arguments, cause in [
        ([], "usage"),
        ([scratch], "is not the mount point"),
        ([scratch, "--json"], "bad argument '--json'"),
        ([scratch, "--list", "/missing"], "/missing: No such file"),
        ([scratch, "--list", "/dev/zero"], "larger than 32 MiB"),
        ([scratch, "a\nb"], "newline"),
        (["-o", options], "lowerdir /missing"),
        (["-o", f"{options},upperdir=/u,workdir=/w"], "no upperdir"),
    ]:
        result = tenant.run("tenantctl", "warm", *arguments, check=False)
        assert result.returncode and cause in result.stderr and result.stderr.count("\n") == 1
    assert not os.listdir(scratch)
