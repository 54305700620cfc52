# SPDX-License-Identifier: Apache-2.0
"""The module in Debian's kernel. The tests share a guest, and the last ones change it for good."""

import pytest

from module.guest import Guest, run_by

pytestmark = [run_by("test-module"), pytest.mark.timeout(600)]

HELPER = "/proc/sys/kernel/modprobe"


@pytest.fixture(scope="module")
def booted():
    with Guest() as made:
        yield made


def unload(guest):
    """The kernel frees a daemon's BPF programs some time after it has gone."""
    guest.run("test ! -d /sys/module/fusebpf || /run/modprobe -r --wait 60000 fusebpf")
    assert not guest.has_module_loaded()


@pytest.fixture
def guest(booted):
    assert not booted.has_module_loaded()
    yield booted
    booted.run(f"echo /run/modprobe >{HELPER}")
    booted.run("for name in $(ls /run/tenantfs); do tenantctl stop $name || true; done")
    unload(booted)


def set_modprobe(guest, arguments):
    """Have the kernel load modules with these arguments. $modules is where the module is."""
    guest.run(f"""
        modules=$(sed -n 's/^directory=//p' /run/modprobe)
        printf '#!/bin/sh\\nexec /sbin/modprobe %s "$@"\\n' "{arguments}" >/run/other-modprobe
        chmod +x /run/other-modprobe
        echo /run/other-modprobe >{HELPER}
    """)


def check_mounts_fall_back(guest):
    root = guest.mount("acme")
    assert guest.run(f"echo more >>{root}/file; cat {root}/file") == "content\nmore"
    assert not guest.features("acme")["bpf"]["enabled"]
    assert not guest.has_module_loaded()


def test_the_first_mount_loads_it_and_it_unloads_only_after_the_last(guest):
    for _ in range(2):
        root = guest.mount("acme")
        assert guest.has_module_loaded()
        assert all(guest.features("acme")[x]["enabled"] for x in ("bpf", "request_accounting"))
        assert guest.run(f"findmnt -no FSTYPE {root}") == "fuse.tenantfs"

        assert "in use" in guest.attempt("rmmod fusebpf")[1]
        assert guest.run(f"echo more >>{root}/file; cat {root}/file") == "content\nmore"
        guest.stop("acme")
        unload(guest)
        assert "fusebpf" not in guest.run("cat /proc/filesystems /proc/misc; ls /sys/fs /dev")


def test_another_fuse_filesystem_neither_loads_nor_holds_it(guest):
    before = guest.mount(None, "fuse-overlayfs")
    assert not guest.has_module_loaded()
    guest.mount("acme")
    during = guest.mount(None, "fuse-overlayfs")
    assert len(guest.run("ls /sys/fs/fuse/connections").split()) == 2
    guest.stop("acme")
    unload(guest)
    for root in before, during:
        assert guest.run(f"echo new >{root}/new; cat {root}/new; umount {root}") == "new"


def test_doctor_loads_it_for_root_and_sends_others_to_root(guest):
    nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups"
    guest.run("mkdir /run/bin; cp $(command -v tenantctl) /run/bin")
    assert guest.doctor(f"PATH=/run/bin:/usr/bin {nobody}")["remedy"] == "Run as root."
    assert guest.doctor()["available"]


def test_a_container_without_its_device_is_told_to_get_it(guest):
    guest.run("/run/modprobe fusebpf; mkdir /run/dev; cp -a /dev/fuse /dev/null /run/dev")
    finding = guest.doctor("""unshare --mount sh -c 'mount --bind /run/dev /dev && exec "$@"' sh""")
    assert "/dev/fusebpf is missing" in finding["reason"]


def test_without_the_package_mounts_fall_back_and_doctor_names_it(guest):
    set_modprobe(guest, "-d $modules/debian")
    check_mounts_fall_back(guest)
    # The guest sees the host's files, among which the package may be.
    hidden = """unshare --mount sh -c 'mount -t tmpfs none /var/lib && exec "$@"' sh"""
    finding = guest.doctor(hidden)
    assert "tenantfs-dkms" in finding["reason"] and "not installed" in finding["reason"]
    assert "make module-deb" in finding["remedy"]


def test_a_blacklisted_module_is_not_used(guest):
    guest.run("echo blacklist fusebpf >/run/blacklist.conf")
    set_modprobe(guest, "-d $modules -C /run/blacklist.conf")
    check_mounts_fall_back(guest)
    assert "/etc/modprobe.d" in guest.doctor()["remedy"]


@pytest.mark.parametrize(
    "change",
    [
        "echo integrity >/sys/kernel/security/lockdown",
        "echo 1 >/sys/module/module/parameters/sig_enforce",
    ],
    ids=["lockdown", "sig_enforce"],
)
def test_an_untrusted_module_is_refused_and_doctor_says_how_to_enrol_its_key(guest, change):
    guest.run(change)
    check_mounts_fall_back(guest)
    finding = guest.doctor()
    assert "signature" in finding["reason"]
    assert "mokutil --import /var/lib/dkms/mok.pub" in finding["remedy"]
