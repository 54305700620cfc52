# SPDX-License-Identifier: Apache-2.0
"""When the daemon must not spend processor time on looking for the next request."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.stores("local"),
    pytest.mark.host_only("the guest's kernel does not count a process's reads"),
]

REQUESTS = 300


@contextlib.contextmanager
def busy_host():
    with contextlib.ExitStack() as exits:
        for _ in range(os.cpu_count() + 1):
            spinner = exits.enter_context(
                subprocess.Popen(["nice", "sh", "-c", "while :; do :; done"])
            )
            exits.callback(spinner.kill)
        yield


def reads_for_requests(clone):
    """The requests come too late for any poll, and each poll makes hundreds of reads."""
    counters = Path(f"/proc/{clone.tenant.pid}/io")
    if not counters.exists():
        pytest.skip("this kernel does not count a process's reads")

    def after_requests(count):
        for _ in range(count):
            os.statvfs(clone / ".")
            time.sleep(0.002)
        return int(re.search(r"syscr: (\d+)", counters.read_text())[1])

    before = after_requests(20)
    return after_requests(REQUESTS) - before


def test_it_can_be_turned_off(store, mount, new_tenant):
    """One read for each request, and one to look for the next."""
    clone = mount(store.layer(), tenant=new_tenant(poll_microseconds=0))
    assert REQUESTS <= reads_for_requests(clone) < 3 * REQUESTS


def test_it_stops_on_a_busy_host(store, mount, new_tenant):
    """One more read, to learn the load."""
    clone = mount(store.layer(), tenant=new_tenant(poll_microseconds=1000))
    with busy_host():
        assert REQUESTS <= reads_for_requests(clone) < 4 * REQUESTS
