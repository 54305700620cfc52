# SPDX-License-Identifier: Apache-2.0
"""All programs report the one version of the source tree."""

import os
import shutil

import pytest

from harness.programs import BIN, BUILD, CHECKOUT, run

pytestmark = [pytest.mark.host_only("it does not depend on the kernel"), pytest.mark.once]

VERSION = (BUILD / "version").read_text().strip()
SCRIPT = "tools/packaging/version"
# The latest that a package of the first release can have.
FIRST_RELEASE = "0.1+git99991231235959.fffffff"
PROGRAMS = "tenantfs tenantctl tenantfsd tenantfs-keeper tenantfs-images tenantfs-snapshotter"


def is_later(version, other):
    return run("dpkg", "--compare-versions", version, "gt", other, check=False).returncode == 0


def commit(directory, date):
    git = "git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@localhost"
    run(*git, "init")
    env = os.environ | {"GIT_COMMITTER_DATE": date}
    run(*git, "commit", "--allow-empty", "--no-gpg-sign", "--no-verify", "-m", "Test", env=env)


@pytest.fixture
def tree(scratch):
    (scratch / "tree" / SCRIPT).parent.mkdir(parents=True)
    shutil.copy(CHECKOUT / SCRIPT, scratch / "tree" / SCRIPT)
    return scratch / "tree"


@pytest.mark.parametrize("program", PROGRAMS.split())
def test_each_program_prints_the_version(program):
    result = run(BIN / program, "--version")
    assert (result.stdout, result.stderr) == (f"{program} {VERSION}\n", "")


@pytest.mark.stores("local")
def test_status_shows_the_daemons_version(store, mount):
    tenant = mount(store.layer()).tenant
    assert tenant.status()["version"] == VERSION
    text = run(BIN / "tenantctl", "status", tenant.name, env=tenant.env).stdout
    assert ["version", VERSION] in [line.split() for line in text.splitlines()]


def test_a_source_archive_has_the_releases_version_even_inside_a_repository(tree, scratch):
    version = run(tree / SCRIPT).stdout.strip()
    assert is_later(version, FIRST_RELEASE) and "git" not in version
    commit(scratch, "2027-01-01 12:00 +0000")
    assert run(tree / SCRIPT).stdout.strip() == version


def test_a_later_commit_has_a_later_version(tree):
    previous = FIRST_RELEASE
    for date in "2027-01-01 12:00 +0000", "2027-01-01 08:00 -0500":
        commit(tree, date)
        version = run(tree / SCRIPT).stdout.strip()
        assert is_later(version, previous)
        previous = version


def test_another_version_recompiles_one_file():
    def compiled(version):
        make = "make", "-C", CHECKOUT, "--dry-run", f"BUILD={BUILD}"
        env = {key: value for key, value in os.environ.items() if "MAKE" not in key}
        words = run(*make, f"VERSION={version}", env=env).stdout.split()
        return {word for word in words if word.endswith(".c")}

    assert compiled("99") - compiled(VERSION) == {"daemon/base/version.c"}
