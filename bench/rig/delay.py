# SPDX-License-Identifier: Apache-2.0
"""A benchmark's own cluster, whose network delay is on only while something is timed.

Copying images and checking results would otherwise take longer than the measurements.
"""

import argparse
import contextlib
import os
import re
import socket
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rig import ceph, cluster
from rig.process import CHECKOUT, RunError, positive

ROUND_TRIPS_US = [500, 2000]
# tools/dev/lib/ceph-delay.py has the same.
CONTROL_PORT = 3301
CONTROL_SECONDS = 10
PINGS = 101


def options_add(parser: argparse.ArgumentParser, several: bool = True) -> None:
    parser.add_argument(
        "--rtt",
        type=positive,
        nargs="+" if several else 1,
        default=ROUND_TRIPS_US if several else ROUND_TRIPS_US[:1],
        metavar="µS",
        help="added to round trips",
    )
    parser.add_argument("--in-cluster", action="store_true", help=argparse.SUPPRESS)


def cluster_enter(arguments: argparse.Namespace) -> None:
    """Start this program again under tools/with-ceph, unless that has been done."""
    if not arguments.in_cluster:
        # It refuses a delay that is too long.
        os.environ["TENANTFS_CEPH_RTT"] = str(max(arguments.rtt))
        with_ceph = str(CHECKOUT / "tools/with-ceph")
        os.execv(with_ceph, [with_ceph, *sys.argv, "--in-cluster"])
    change(0)


def change(microseconds: int) -> None:
    monitor = re.search(r"v2:([\d.]+):", Path(os.environ["CEPH_CONF"]).read_text())
    if not monitor or not cluster.is_throwaway():
        raise RunError("only a cluster of tools/with-ceph has a delay to change")
    with socket.socket(type=socket.SOCK_DGRAM) as control:
        control.settimeout(CONTROL_SECONDS)
        control.connect((monitor[1], CONTROL_PORT))
        control.send(b"%d" % microseconds)
        control.recv(1)


@contextlib.contextmanager
def of(microseconds: int) -> Iterator[None]:
    change(microseconds)
    try:
        yield
    finally:
        change(0)


def name_of(microseconds: int) -> str:
    return f"{microseconds / 1000:g} ms"


def answer_ms(microseconds: int) -> float:
    """libcephfs asks the monitor at every statfs."""
    times = []
    with ceph.connection() as filesystem, of(microseconds):
        for _ in range(PINGS):
            start = time.perf_counter()
            filesystem.statfs("/")
            times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times)


def conditions_of(delays: list[int]) -> str:
    answers = " and ".join(f"{answer_ms(each):.2f} ms" for each in delays)
    return f"a delay of {' and '.join(map(name_of, delays))}, with which Ceph answers in {answers}"
