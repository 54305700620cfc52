# SPDX-License-Identifier: Apache-2.0
"""pjdfstest and fsx, which tools/dev/suites-build builds."""

import contextlib
import os
import re
import shutil
from pathlib import Path

import pytest

from harness.programs import run
from model.effort import heavy, patient, scaled

pytestmark = patient

# Of 398, one needs pathconf() to know LINK_MAX, which glibc does for no FUSE filesystem.
PJDFSTEST_CASES = 397
PJDFSTEST_SETTINGS = """
[features]
posix_fallocate = {}
rename_ctime = {}
utime_now = {}
utimensat = {}

[settings]
naptime = 0.02
allow_remount = REMOUNT

[dummy_auth]
entries = [["nobody", "nogroup"], ["daemon", "daemon"]]
"""
FSX_SETTINGS = """
flen = 1048576

[weights]
close_open = 1
read = 10
write = 10
mapread = 10
mapwrite = 10
invalidate = 1
truncate = 2
fsync = 1
fdatasync = 1
posix_fallocate = 1
punch_hole = 1
sendfile = 1
posix_fadvise = 3
copy_file_range = 1
"""


def suite(name):
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("TENANTFS_BUILD_CACHE") or caches / "tenantfs-build", "suites/bin")
    assert (path / name).exists(), f"{name} is missing; `tools/dev/setup test` builds it"
    return path / name


def under_strain(clone):
    """With tiny maps the daemon also keeps stopping, so that posted changes pile up."""
    tenant = clone.tenant
    tenant.watch()
    return tenant.daemon.stuttering() if tenant.mode == "tiny" else contextlib.nullcontext()


@heavy
def test_pjdfstest_has_no_failure(store, mode, mount, scratch):
    # Its sockets' paths must fit in 108 bytes. This /run is the suite's own.
    short = Path(f"/run/{store.kind}-{mode}")
    short.mkdir()
    clone = mount(store.layer({"tests/": ""}), at=short)
    (scratch / "other").mkdir()
    # For a remount, mount(8) would look for an installed helper.
    (scratch / "mount").write_text(f'#!/bin/sh\nexec {shutil.which("mount")} -i "$@"\n')
    (scratch / "mount").chmod(0o755)
    environment = os.environ | {"PATH": f"{scratch}:{os.environ['PATH']}", "RUST_BACKTRACE": "0"}
    # From 2.39 it would pass FUSE's own options back with fsconfig(), and the kernel refuses them.
    environment["LIBMOUNT_FORCE_MOUNT2"] = "always"

    def passed(remount, *patterns):
        (scratch / "settings").write_text(PJDFSTEST_SETTINGS.replace("REMOUNT", remount))
        options = ["-c", scratch / "settings", "-p", clone / "tests", "-s", scratch / "other"]
        output = run(
            suite("pjdfstest"), *options, *patterns, env=environment, check=False, timeout=None
        ).stdout
        print("\n".join(line for line in output.splitlines() if not line.endswith(" ok")))
        failed, _, count = re.search(r"(\d+) failed, (\d+) skipped, (\d+) passed", output).groups()
        assert failed == "0"
        return int(count)

    # Other cases leave files open for writing, so those that remount read-only run by themselves.
    with under_strain(clone):
        assert passed("false") + passed("true", "erofs") == PJDFSTEST_CASES


@pytest.mark.parametrize("name", ["file", "new"])
def test_fsx_finds_no_fault(store, mount, scratch, name):
    clone = mount(store.layer({"file": "of the image" * 1000}))
    (scratch / "settings").write_text(FSX_SETTINGS)
    operations = scaled(guest=300, host=3000, long=100_000)
    options = ["-f", scratch / "settings", "-N", operations, "-S", 1, "-P", scratch]
    with under_strain(clone):
        result = run(suite("fsx"), *options, clone / name, timeout=None)
    assert "A-OK" in result.stdout
