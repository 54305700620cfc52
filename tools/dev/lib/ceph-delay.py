#!/usr/bin/python3
# SPDX-License-Identifier: Apache-2.0
"""Make a tun device that hands each packet back to the kernel after half a round trip.

usage: ceph-delay.py DEVICE ROUND_TRIP_MICROSECONDS

This does the job of netem, which not every kernel has.
"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from pathlib import Path

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
PACKET_MAX = 65535


def relay(tun: int, delay: float) -> None:
    held: deque[tuple[float, bytes]] = deque()
    while True:
        timeout = max(held[0][0] - time.monotonic(), 0) if held else None
        if select.select([tun], [], [], timeout)[0]:
            held.append((time.monotonic() + delay, os.read(tun, PACKET_MAX)))
        while held and held[0][0] <= time.monotonic():
            os.write(tun, held.popleft()[1])


def main() -> None:
    device, round_trip = sys.argv[1:]
    # By default the kernel may end each wait 50 microseconds late.
    Path("/proc/self/timerslack_ns").write_text("1")
    tun = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", device.encode(), IFF_TUN | IFF_NO_PI))
    relay(tun, int(round_trip) / 2e6)


if __name__ == "__main__":
    main()
