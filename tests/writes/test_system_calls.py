# SPDX-License-Identifier: Apache-2.0
"""What the daemon asks of a local upper layer for each small change."""

import contextlib
import os
import signal
import subprocess
from collections import Counter

import pytest

pytestmark = [
    pytest.mark.stores("local"),
    pytest.mark.modes("off"),
    pytest.mark.host_only("the calls are the same in the guest"),
]

FILES = 50


@contextlib.contextmanager
def calls_of(clone):
    """By name. Those that reach a file by way of /proc also count as "proc"."""
    calls, trace = Counter(), clone.path.with_name("trace")
    command = ["strace", "--follow-forks", "--output", trace, "--attach", str(clone.tenant.pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        assert "attached" in tracer.stderr.readline()
        try:
            yield calls
        finally:
            tracer.send_signal(signal.SIGINT)
            tracer.communicate()
    for line in trace.read_text().splitlines():
        calls[line.partition("(")[0].rpartition(" ")[2]] += 1
        calls["proc"] += "/proc/self/fd" in line


@pytest.fixture
def clone(store, mount, new_tenant):
    clone = mount(store.layer({"dir/old": "old"}), tenant=new_tenant(poll_microseconds=0))
    (clone / "dir/first").touch()
    return clone


def make_files(clone, content=b""):
    paths = [clone / f"dir/{number}" for number in range(FILES)]
    for path in paths:
        path.write_bytes(content)
    return paths


def test_making_a_file_takes_no_way_through_proc(clone):
    with calls_of(clone) as calls:
        make_files(clone)
    assert calls["openat"] >= FILES and not calls["proc"], calls


def test_a_small_write_to_a_roomy_disk_changes_no_credentials(clone):
    disk = os.statvfs(clone.upper.path)
    if not os.major(clone.upper.path.stat().st_dev) or disk.f_bavail * disk.f_frsize < 2 << 30:
        pytest.skip("the upper layer is not on a disk with 2 GiB free")
    with calls_of(clone) as calls:
        make_files(clone, b"bytes")
    assert calls["pwrite64"] == FILES and not calls["setfsuid"], calls


def test_a_new_file_is_opened_once(clone):
    with calls_of(clone) as calls:
        make_files(clone, b"bytes")
    assert calls["openat"] == FILES and not calls["proc"], calls


def test_a_name_is_looked_up_once_to_delete_it(clone):
    paths = make_files(clone)
    with calls_of(clone) as calls:
        for path in paths:
            path.unlink()
    assert FILES <= calls["openat2"] < 2 * FILES, calls
