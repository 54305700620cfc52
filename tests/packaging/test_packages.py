# SPDX-License-Identifier: Apache-2.0
"""`make install` and `make deb`, from a clone, and what they install with that clone gone."""

import os
import re
import shutil
from pathlib import Path

import pytest
from scratch_host import scratch_host

from harness.programs import BUILD, CHECKOUT, run

pytestmark = [
    pytest.mark.host_only("installing does not depend on the kernel"),
    pytest.mark.once,
    pytest.mark.stores("local"),
    pytest.mark.timeout(900),
    pytest.mark.xdist_group("packages"),
]

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
CACHES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = os.environ.get("TENANTFS_BUILD_CACHE") or str(CACHES / "tenantfs-build")
# Nothing of an enclosing make.
MAKE_ENV = {"PATH": SYSTEM_PATH, "TENANTFS_BUILD_CACHE": CACHE}
# With the clone's own version, the objects that are copied into it would be linked again.
MAKE_ENV["VERSION"] = (BUILD / "version").read_text().strip()
USER = """
#include <fusebpf.h>
#include <stdio.h>
int main(void) { return !fusebpf_xattr_bit("user.a") || puts("linked") < 0; }
"""


def make(source, *arguments):
    return run("make", "-sC", source, *arguments, env=MAKE_ENV, timeout=800, umask=0o077)


@pytest.fixture(scope="module")
def source(session_dir):
    """A clone of the working tree. Only for its package, or with TENANTFS_LONG, is it compiled."""
    origin, clone = session_dir / "origin.git", session_dir / "clone"
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", f"--git-dir={origin}"]
    run("git", "init", "--bare", origin)
    run(*git, f"--work-tree={CHECKOUT}", "add", "--all", cwd=CHECKOUT)
    run(*git, f"--work-tree={CHECKOUT}", "commit", "--no-gpg-sign", "--no-verify", "-m", "Test")
    run("git", "clone", f"file://{origin}", clone)
    if not os.environ.get("TENANTFS_LONG"):
        run("find", clone, "-type", "f", "-exec", "touch", "-d", "@1", "{}", "+")
        (clone / "build").mkdir()
        parts = [BUILD / name for name in ("ready", "version", "obj", "bpf", "lib", "bin", "man")]
        run("cp", "-a", *parts, clone / "build")
    make(clone)
    yield clone
    shutil.rmtree(clone)


@pytest.fixture(scope="module")
def package(source, session_dir):
    (made,) = make(source, "deb").stdout.splitlines()
    return Path(shutil.move(made, session_dir))


@pytest.fixture(scope="module")
def unpacked(package, session_dir):
    run("dpkg-deb", "--extract", package, session_dir / "unpacked")
    return session_dir / "unpacked"


@pytest.fixture
def clone(store, mount, new_tenant):
    return mount.prepare(store.layer({"file": "content"}), tenant=new_tenant())


@pytest.fixture
def host(clone, scratch):
    env = clone.tenant.env | {"PATH": SYSTEM_PATH}
    for sanitizer in "lsan", "tsan":
        suppressions = shutil.copy(CHECKOUT / f"tests/harness/{sanitizer}.supp", scratch)
        env[f"{sanitizer.upper()}_OPTIONS"] += f":suppressions={suppressions}"
    with scratch_host(scratch / "host", env) as made:
        yield made


def lose_sources(host, source):
    for directory in source, BUILD, CHECKOUT, CACHE:
        if host.path(directory).exists():
            host.hide(directory)


def check_it_mounts(host, clone, prefix):
    """From fstab, with every program and library coming from the installation."""
    line = f"web1 {clone.path} fuse.tenantfs {clone.option_string()},_netdev,x-note=a,nofail 0 0\n"
    host.path("/etc/fstab").write_text(line)
    host.run("mount", "--fake", clone.path)
    assert not clone.tenant.processes()
    for _ in range(2):
        host.run("mount", "--all")
    assert host.run("findmnt", "-no", "SOURCE,FSTYPE", clone.path).stdout.split() == [
        "web1",
        "fuse.tenantfs",
    ]
    host.run("sh", "-c", f"echo ' and more' >>{clone / 'file'}")
    host.run("tenantctl", "restart", clone.tenant.name)
    assert host.run("cat", clone / "file").stdout == "content and more\n"
    status = clone.tenant.status()
    assert os.readlink(f"/proc/{status['pid']}/exe") == f"{prefix}/bin/tenantfsd"
    assert os.readlink(f"/proc/{status['keeper_pid']}/exe") == f"{prefix}/bin/tenantfs-keeper"
    host.run("umount", clone.path)
    host.run("tenantctl", "stop", clone.tenant.name)


def check_the_rest_is_found(host, scratch):
    for page in "tenantfs", "tenantctl", "tenantfs.conf", "mount.fuse.tenantfs", "tenantfsd":
        assert "SYNOPSIS" in host.run("man", page).stdout
    verdict = host.run("systemd-analyze", "verify", "tenantfs@a-b.service")
    assert "tenant" not in verdict.stdout + verdict.stderr

    (scratch / "user.c").write_text(USER)
    flags = host.run("pkg-config", "--cflags", "--libs", "fusebpf").stdout.split()
    host.run("cc", scratch / "user.c", *flags, "-o", scratch / "user")
    assert host.run(scratch / "user").stdout == "linked\n"


def test_the_package_mounts_with_the_checkout_gone(package, source, host, clone, scratch):
    lose_sources(host, source)
    host.run("dpkg", "--install", "--no-triggers", "--path-include=/usr/*", package)
    host.run("dpkg", "--triggers-only", "libc-bin")
    assert not host.run("dpkg", "--verify", "tenantfs").stdout
    check_it_mounts(host, clone, "/usr")
    check_the_rest_is_found(host, scratch)

    files = host.run("dpkg", "--listfiles", "tenantfs").stdout.splitlines()
    host.run("dpkg", "--purge", "--no-triggers", "tenantfs")
    assert not [file for file in files if "tenant" in file and os.path.lexists(host.path(file))]


def test_the_package_names_the_libraries_that_it_needs(package):
    depends = run("dpkg-deb", "--field", package, "Depends").stdout
    assert {"fuse3", "libcephfs2", "libjansson4"} <= {x.split()[0] for x in depends.split(",")}


def test_lintian_finds_no_error_and_no_warning(package):
    result = run("lintian", "--fail-on=error,warning", package, check=False, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr


def check_compiled_with_hardening(file):
    symbols = run("readelf", "--wide", "--syms", file).stdout
    assert "__stack_chk_fail" in symbols, file
    assert re.search(r"\b__\w+_chk\b", symbols), f"{file} calls no fortified function"


def test_the_packages_programs_and_library_are_hardened(unpacked):
    (library,) = unpacked.glob("usr/lib/*/libfusebpf.so")
    for file in library, *(unpacked / "usr/bin").iterdir():
        check_compiled_with_hardening(file)
        headers = run("readelf", "--wide", "--segments", "--dynamic", file).stdout
        assert "file type is DYN" in headers and "GNU_RELRO" in headers, file
        assert "BIND_NOW" in headers, file
        assert re.search(r"GNU_STACK .* RW ", headers), file


def test_the_private_libraries_inside_them_are_hardened_too():
    libraries = Path(CACHE, "deps/lib")
    for file in {libraries / "libfuse3.a", *libraries.glob("*.a")}:
        check_compiled_with_hardening(file)


def test_the_package_has_a_man_page_for_each_of_its_programs_and_for_no_other(unpacked):
    programs = {file.name for file in unpacked.glob("usr/*bin/*")}
    pages = list(unpacked.glob("usr/share/man/man8/*"))
    assert "tenantctl" in programs and "tenantfs-snapshotter" not in programs
    assert {page.name for page in pages} == {f"{name}.8.gz" for name in programs}
    assert all(page.is_file() for page in pages)


def test_the_links_of_the_installed_manual_lead_to_installed_files(unpacked):
    links = [
        page.parent / target
        for page in (unpacked / "usr/share/doc/tenantfs").rglob("*.md")
        for target in re.findall(r"\]\(([^):#]+)[)#]", page.read_text())
    ]
    broken = [str(link.relative_to(unpacked)) for link in links if not link.exists()]
    assert links and not broken, "\n".join(broken)


def test_an_installed_clone_mounts_with_the_checkout_gone(source, host, clone, scratch):
    variables = (f"{key}={value}" for key, value in MAKE_ENV.items())
    host.run("env", "-i", *variables, "make", "-C", source, "install")
    lose_sources(host, source)
    check_it_mounts(host, clone, "/usr/local")
    check_the_rest_is_found(host, scratch)


@pytest.mark.parametrize("prefix, helper", [("/opt/t", "/opt/t/sbin"), ("/usr/local", "/usr/sbin")])
def test_a_staged_tree_is_whole_and_readable_by_all(source, scratch, prefix, helper):
    stage = scratch / "a stage"
    make(source, "install", f"DESTDIR={stage}", f"PREFIX={prefix}")
    top = Path(f"{stage}{prefix}")
    link = Path(f"{stage}{helper}/mount.fuse.tenantfs")
    assert link.resolve() == top / "bin/tenantfs"
    for path in stage.rglob("*"):
        assert path.stat().st_mode & 0o006 == 0o004, path
        assert path.is_dir() or path == link or path.is_relative_to(top)
    unit = (top / "lib/systemd/system/tenantfs@.service").read_text()
    assert f"ExecStart={prefix}/bin/tenantctl " in unit
    assert run("grep", "-rlF", stage, stage, check=False).returncode == 1
