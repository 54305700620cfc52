# SPDX-License-Identifier: Apache-2.0
"""The package under real apt and DKMS, on each Debian kernel that it supports.

The tests of one kernel share a system, and follow its life in order.
"""

import os
import shlex
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import kernel
from harness.programs import CHECKOUT, run
from module.debian import ENV, PATIENCE, Debian
from module.guest import Guest, run_by

pytestmark = [run_by("test-dkms"), pytest.mark.timeout(2 * PATIENCE)]

STATE = "/var/lib/tenantfs-dkms"
FAST_PATH_TESTS = (
    "tests/fastpath/test_first_touch.py::test_a_fresh_clone_waits_at_most_20_times",
    "tests/isolation/test_accounting.py::"
    "test_the_rows_add_up_to_what_the_daemon_and_the_fast_path_counted",
)


@dataclass
class Case:
    suites: tuple[str, ...]
    linux: str
    unfit: tuple[str, str]  # a suite, and a version of Linux in it that has no series


CASES = {
    "debian12": Case(("bookworm", "bookworm-security"), "6.12", ("bookworm-security", "6.1")),
    "debian13": Case(("trixie",), "6.12", ("trixie-backports", "7.2")),
    "backports": Case(("trixie", "trixie-backports"), "7.3", ("trixie-backports", "7.2")),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture(scope="module")
def system(case, session_dir):
    home = Path(tempfile.mkdtemp(dir=session_dir))
    made = Debian(home, case.suites)
    for version in "1", "2":
        build = CHECKOUT / "tools/packaging/deb", home, "dkms"
        package = run(*build, env=os.environ | {"VERSION": version}).stdout.strip()
        shutil.move(package, made.path(f"/tmp/{version}.deb"))
    yield made
    for point in kernel.mounts_below(home):
        kernel.umount(point, kernel.MNT_DETACH)
    shutil.rmtree(home)


@pytest.fixture(scope="module")
def old(system, case):
    return system.releases(case.linux)[-2]


@pytest.fixture(scope="module")
def new(system, case):
    return system.releases(case.linux)[-1]


def doctor_on(guest, system):
    """The checkout's doctor, on the guest's kernel and the system's files."""
    mounts = f"mount --bind {system.root}/var/lib /var/lib"
    mounts += f" && mount --bind {system.root}/usr/src /usr/src"
    # The host need not have /lib/modules to mount on.
    mounts += f" && mkdir -p /run/lib && ln -sfn {system.root}/lib/modules /run/lib/modules"
    mounts += " && mount -t overlay -o lowerdir=/run/lib:/usr/lib overlay /usr/lib"
    script = shlex.quote(f'{mounts} && exec "$@"')
    return guest.doctor(f"unshare --mount sh -c {script} sh")


def test_installing_it_builds_a_signed_module(system, case, old):
    system.install_kernel(old, f"linux-source-{case.linux}")
    system.apt("install", "/tmp/1.deb")
    assert system.has_module(old)
    assert "DKMS" in system.run("modinfo", "-k", old, "-F", "signer", "fusebpf").stdout
    assert system.path("/var/lib/dkms/mok.pub").exists()


def test_a_new_kernel_waits_for_its_headers_and_its_source_and_doctor_says_so(
    system, case, new, scratch
):
    source = f"linux-source-{case.linux}={system.sources(case.linux)[-2]}"
    system.apt("install", "--allow-downgrades", source)
    # apt would bring the source along.
    system.run("apt-mark", "hold", f"linux-source-{case.linux}")
    system.apt("install", f"--target-release={system.suite}", f"linux-image-{new}")
    with Guest(system.bootable(new, scratch / "kernel")) as guest:
        assert doctor_on(guest, system)["remedy"] == f"Run 'apt install linux-headers-{new}'."

        problem = f"the package linux-source-{case.linux} is at"
        assert f"Linux {new} gets no module, because {problem}" in system.install_kernel(new)
        finding = doctor_on(guest, system)
        assert problem in finding["reason"] and f"{STATE}/{new}.log" in finding["remedy"]
        assert problem in system.path(f"{STATE}/{new}.log").read_text()
        guest.mount("acme")
        assert not guest.features("acme")["bpf"]["enabled"]


def test_the_update_of_the_source_builds_it_for_the_new_kernel_alone(system, case, old, new):
    system.run("apt-mark", "unhold", f"linux-source-{case.linux}")
    output = system.apt("install", f"linux-source-{case.linux}={system.sources(case.linux)[-1]}")
    assert system.has_module(new) and system.has_module(old)
    assert f"Building the module for Linux {old}" not in output
    assert not system.path(f"{STATE}/{new}.problem").exists()


def test_the_module_serves_a_first_touch_with_accounting(system, new, scratch):
    env = os.environ | {"TENANTFS_KERNEL": str(system.bootable(new, scratch / "kernel"))}
    guest = CHECKOUT / "tools/with-ceph", CHECKOUT / "tools/vm-run"
    command = *guest, "pytest", "--require-ceph", *FAST_PATH_TESTS
    result = run(*command, cwd=CHECKOUT, env=env, timeout=PATIENCE, check=False)
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout + result.stderr


def test_a_kernel_that_it_does_not_fit_is_installed_all_the_same(system, case):
    suite, linux = case.unfit
    system.add_suite(suite)
    release = system.releases(linux)[-1]
    output = system.install_kernel(release, suite=suite)
    assert f"Linux {release} gets no module, because there are no patches for Linux" in output
    assert not system.has_module(release)

    system.apt("purge", f"linux-*-{release}")
    assert not list(system.path(STATE).glob(f"{release}.*"))


def test_a_module_that_does_not_compile_fails_no_installation(system, case, old, new):
    header = system.path("/usr/src/tenantfs-1/module/fs_type.h")
    header.write_text("#error drift\n")
    # As if Debian had rebuilt the kernel under its old name.
    system.run("sh", "-c", f"echo >>/lib/modules/{old}/build/Module.symvers")
    output = system.apt("install", "--reinstall", f"linux-source-{case.linux}")
    assert "does not compile for this kernel" in output
    assert "#error drift" in system.path(f"{STATE}/{old}.log").read_text()
    assert not system.has_module(old) and system.has_module(new)
    system.apt("purge", f"linux-*-{old}")


def test_mounts_outlast_its_upgrade_and_its_removal(system, new, scratch):
    with Guest(system.bootable(new, scratch / "kernel")) as guest:
        root = guest.mount("acme")
        # The guest sees the host's /proc there, through which DKMS's /dev/fd would lead astray.
        guest.run(f"mount -t proc proc {system.root}/proc; mount --rbind /dev {system.root}/dev")

        def dpkg(action, subject):
            variables = " ".join(f"{name}={value}" for name, value in ENV.items())
            guest.run(f"env -i {variables} chroot {system.root} dpkg {action} {subject}")
            guest.run(f"echo {action} >>{root}/file; tenantctl restart acme")
            assert guest.features("acme")["bpf"]["enabled"]

        dpkg("--unpack", "/tmp/2.deb")
        assert not system.has_module(new)
        # An emulated guest would take too long to compile.
        system.run("dpkg", "--configure", "--pending")
        assert system.run("dkms", "status").stdout.startswith(f"tenantfs/2, {new}")
        dpkg("--purge", "tenantfs-dkms")
        assert guest.run(f"cat {root}/file").split() == ["content", "--unpack", "--purge"]

    assert not system.has_module(new)
    assert not system.path(STATE).exists() and not system.path("/var/lib/dkms/tenantfs").exists()
