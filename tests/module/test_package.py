# SPDX-License-Identifier: Apache-2.0
"""What `make module-deb` builds. test_dkms.py installs it."""

import os
from pathlib import Path

import pytest

from harness.programs import CHECKOUT, run

pytestmark = [
    pytest.mark.host_only("it does not depend on the kernel"),
    pytest.mark.xdist_group("module-deb"),
    pytest.mark.timeout(600),
]

PATCHES = CHECKOUT / "kernel-patches"


@pytest.fixture(scope="module")
def package(session_dir):
    command = "make", "-s", "module-deb", f"BUILD={session_dir}/module-deb", "VERSION=1.5"
    return Path(run(*command, cwd=CHECKOUT, env={"PATH": os.defpath}, umask=0o077).stdout.strip())


def test_it_holds_each_series_and_the_scripts_and_no_copy_of_fuse(package, scratch):
    run("dpkg-deb", "--extract", package, scratch)
    source = scratch / "usr/src/tenantfs-1.5"
    held = {path.relative_to(source) for path in source.glob("*/*")}
    wanted = {path.relative_to(PATCHES) for path in PATCHES.glob("*/*")}

    assert held == {path for path in wanted if path.name not in ("guest.config", "README.md")}
    for path in held:
        assert (source / path).read_bytes() == (PATCHES / path).read_bytes()
        assert os.access(source / path, os.X_OK) == os.access(PATCHES / path, os.X_OK)
    assert "PACKAGE_VERSION=1.5\n" in (source / "dkms.conf").read_text()


def test_it_suits_any_architecture_and_depends_on_a_kernels_source(package):
    assert run("dpkg-deb", "--field", package, "Architecture").stdout == "all\n"
    depends = run("dpkg-deb", "--field", package, "Depends").stdout.strip().split(", ")
    assert {"linux-source-6.12 | linux-source-7.3", "pahole"} <= set(depends)


def test_lintian_finds_no_error_and_no_warning(package):
    result = run("lintian", "--fail-on=error,warning", package, check=False, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
