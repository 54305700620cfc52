# SPDX-License-Identifier: Apache-2.0
"""The mount helper's interface, and the standard tools that drive it."""

import errno
import os
import select
import subprocess
from pathlib import Path

import pytest

from harness import kernel
from harness.programs import BIN, BUILD, CHECKOUT, run, wait_until

pytestmark = pytest.mark.once


@pytest.fixture
def image(store):
    image = store.layer({"file": "content"})
    image.file("script", "#!/bin/sh\n", mode=0o755)
    return image


def options_of(clone):
    return next(options for point, _, options in kernel.mounts() if point == clone.path)


def test_the_mount_has_its_type_source_and_default_options(image, mount):
    clone = mount.prepare(image)
    result = clone.tenant.run("tenantfs", "my-source", clone.path, "-o", clone.option_string())
    assert result.stdout == result.stderr == ""
    assert f"my-source {clone.path} fuse.tenantfs " in Path("/proc/thread-self/mounts").read_text()
    assert {"rw", "allow_other", "default_permissions"} <= options_of(clone)


@pytest.mark.spares_guest
def test_options_may_come_first_and_in_several_parts(image, mount):
    clone = mount.prepare(image)
    parts = [word for option in clone.option_string().split(",") for word in ("-o", option)]
    clone.tenant.run("tenantfs", *parts, clone.path)
    assert (clone / "file").read_text() == "content"


@pytest.mark.spares_guest
def test_generic_flags_take_effect(image, mount):
    clone = mount(image, options="ro,nosuid,nodev,noexec,noatime")
    assert {"ro", "nosuid", "nodev", "noexec", "noatime"} <= options_of(clone)
    with pytest.raises(PermissionError):
        run(clone / "script")
    with pytest.raises(OSError) as refusal:
        (clone / "new").touch()
    assert refusal.value.errno == errno.EROFS


@pytest.mark.spares_guest
def test_the_last_of_opposite_flags_wins(image, mount):
    clone = mount(image, options="ro,noexec,nosuid,nodev,rw,exec,suid,dev")
    assert not {"ro", "noexec", "nosuid", "nodev"} & options_of(clone)
    run(clone / "script")


@pytest.mark.parametrize("options", ["cow=block,share=mapped", "cow=file,share=all", "share=none"])
@pytest.mark.spares_guest
def test_documented_options_are_accepted(image, mount, options):
    clone = mount(image, options=options)
    (clone / "file").chmod(0o600)
    assert (clone / "file").read_text() == "content"


def test_bpf_auto_uses_the_fast_path_where_there_is_one(image, mount):
    clone = mount.prepare(image)
    options = clone.option_string().replace(f",bpf={clone.tenant.bpf}", "")
    clone.tenant.run("tenantfs", clone.path, "-o", options)
    (entry,) = [x for x in clone.tenant.status()["mounts"] if x["mountpoint"] == str(clone.path)]
    assert entry["fast_path"] == kernel.has_hook()


@pytest.mark.parametrize("given_in", ["arguments", "fstab"])
def test_mount_8_runs_the_helper(image, mount, scratch, given_in):
    clone, fstab = mount.prepare(image), scratch / "fstab"
    fstab.write_text(f"none {clone.path} fuse.tenantfs {clone.option_string()},_netdev 0 0\n")
    arguments = {
        "arguments": ["-t", "fuse.tenantfs", "none", clone.path, "-o", clone.option_string()],
        "fstab": ["--fstab", fstab, "--all"],
    }
    # mount(8) ignores the caller's PATH. Only this namespace sees the bind mount.
    on_default_path = Path("/usr/local/sbin")
    kernel.mount(BIN, on_default_path, flags=kernel.MS_BIND)
    try:
        run("mount", *arguments[given_in], env=clone.tenant.env)
        # It must know its own mount again.
        run("mount", *arguments["fstab"], env=clone.tenant.env)
    finally:
        kernel.umount(on_default_path, kernel.MNT_DETACH)
    assert kernel.mounts_below(clone.path) == [clone.path]
    assert (clone / "file").read_text() == "content"


@pytest.mark.parametrize("command", ["umount", "fusermount3 -u"])
def test_standard_tools_unmount(image, mount, command):
    clone = mount(image)
    run(*command.split(), clone.path)
    assert not clone.is_mounted()
    wait_until(
        lambda: str(clone.path) not in [x["mountpoint"] for x in clone.tenant.status()["mounts"]],
        "the daemon to let go of the mount",
    )


@pytest.mark.spares_guest
def test_the_daemon_keeps_nothing_of_its_first_caller(image, mount, new_tenant, scratch):
    clone = mount.prepare(image, tenant=new_tenant())
    callers_directory = scratch / "cwd"
    callers_directory.mkdir()
    kernel.mount("tmpfs", callers_directory, "tmpfs")
    reader, writer = os.pipe()
    subprocess.run(
        [BIN / "tenantfs", clone.path, "-o", clone.option_string()],
        env=clone.tenant.env,
        cwd=callers_directory,
        stdin=writer,
        stdout=writer,
        stderr=writer,
        pass_fds=[writer],
        check=True,
    )
    os.close(writer)

    with open(reader, "rb", buffering=0) as pipe:
        assert select.select([pipe], [], [], 0)[0], "the daemon holds the caller's pipe"
        assert pipe.read(1000) == b""
    kernel.umount(callers_directory)
    assert os.getsid(clone.tenant.status()["pid"]) != os.getsid(0)


@pytest.mark.spares_guest
def test_the_mount_is_made_in_the_callers_namespace(image, mount):
    outside = mount(image)
    inside = mount.prepare(image)
    script = '"$1" "$2" -o "$3" && cat "$2/file"'
    arguments = BIN / "tenantfs", inside.path, inside.option_string()
    result = run("unshare", "-m", "sh", "-c", script, "sh", *arguments, env=outside.tenant.env)
    assert result.stdout == "content"
    assert not inside.is_mounted()


@pytest.mark.host_only("it runs make")
def test_installed_programs_work_from_their_new_place(image, mount, new_tenant, scratch):
    variables = f"BUILD={BUILD}", f"DESTDIR={scratch}", "PREFIX=/opt/x"
    run("make", "-C", CHECKOUT, "--old-file=all", "install", *variables, env={"PATH": os.defpath})
    installed = scratch / "opt/x/bin"

    clone = mount.prepare(image, tenant=new_tenant())
    run(installed / "tenantfs", clone.path, "-o", clone.option_string(), env=clone.tenant.env)
    assert (clone / "file").read_text() == "content"
    assert Path(f"/proc/{clone.tenant.status()['pid']}/exe").resolve().parent == installed
    assert str(clone.path) in run(installed / "tenantctl", "status", clone.tenant.name).stdout
