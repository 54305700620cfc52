# SPDX-License-Identifier: Apache-2.0
"""What comes from another Debian suite is used only within its tested range."""

import os

import pytest

from harness.programs import CHECKOUT, run

pytestmark = [pytest.mark.host_only("it does not depend on the kernel"), pytest.mark.once]

# A mirror that has each package in the version $OFFERED, or none at all.
APT_GET = """#!/bin/bash
set -e
case " $* " in
*" indextargets "*) exec echo file:/nowhere ;;
*" update "*) exit ;;
esac
[ -n "$OFFERED" ] || exit 100
name=${!#}
if [[ " $* " == *" source "* ]]; then
    mkdir -p "$name-0/debian"
    printf '%s (%s) unstable; urgency=low\\n\\n  * x\\n\\n -- a <a@b>  %s\\n' \\
        "$name" "$OFFERED" "$(date -R)" >"$name-0/debian/changelog"
    exit
fi
mkdir -p "$name"/{DEBIAN,usr/src}
echo "$OFFERED" >"$name/usr/src/$name.tar.xz"
printf '%s\\n' "Package: $name" "Version: $OFFERED" "Architecture: all" >"$name/DEBIAN/control"
dpkg-deb --nocheck --build "$name" "${name}_0_all.deb"
"""


@pytest.fixture
def deps_build(scratch):
    (scratch / "apt-get").write_text(APT_GET)
    (scratch / "apt-get").chmod(0o755)

    def call(offered, *arguments, **variables):
        env = {
            "PATH": f"{scratch}:{os.defpath}",
            "TENANTFS_BUILD_CACHE": str(scratch),
            "TENANTFS_LINUX": "7.3",
            "OFFERED": offered,
        }
        return run(CHECKOUT / "tools/dev/deps-build", *arguments, env=env | variables, check=False)

    return call


@pytest.fixture
def tarball(scratch):
    return scratch / "deps/src/linux-source-7.3.tar.xz"


@pytest.mark.parametrize("version", ["7.3-1", "7.3.12-1~bpo13+1", "2:7.3.1-1"])
def test_a_version_in_the_range_is_taken(deps_build, tarball, version):
    result = deps_build(version, "linux")
    assert result.returncode == 0 and "tested" not in result.stderr, result.stderr
    assert tarball.read_text() == f"{version}\n"


@pytest.mark.parametrize("version", ["7.2.9-1", "7.4~rc1-1", "7.4-1"])
def test_any_other_is_refused_with_the_range_and_the_way_on(deps_build, tarball, version):
    result = deps_build(version, "linux")
    assert result.returncode == 1 and not tarball.exists()
    assert f"has linux-source-7.3 {version}," in result.stderr
    assert "from 7.3 to below 7.4" in result.stderr
    assert "TENANTFS_UNTESTED_SOURCES=1" in result.stderr


def test_the_way_on_works_and_warns(deps_build, tarball):
    result = deps_build("7.4-1", "linux", TENANTFS_UNTESTED_SOURCES="1")
    assert result.returncode == 0 and tarball.exists()
    assert "warning: Debian trixie-backports has linux-source-7.3 7.4-1" in result.stderr


def test_a_library_is_checked_before_it_is_built(deps_build):
    result = deps_build("4.0.0-1")
    assert result.returncode == 1
    assert "has fuse3 4.0.0-1, but the tested range" in result.stderr


def test_a_package_that_has_left_its_suite_is_named(deps_build):
    result = deps_build("", "linux")
    assert result.returncode == 1
    assert "cannot get linux-source-7.3 from Debian trixie-backports" in result.stderr
