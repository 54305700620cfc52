#!/usr/bin/env python3.15
# SPDX-License-Identifier: Apache-2.0
"""Make a tun device that hands each packet back to the kernel after half a round trip.

usage: ceph-delay.py DEVICE ROUND_TRIP_MICROSECONDS ADDRESS

This does the job of netem, which not every kernel has. A datagram to CONTROL_PORT of the address,
with a number of microseconds, changes the round trip. It is echoed once that has been done.
"""

import fcntl
import os
import select
import socket
import struct
import sys
import time
from collections import deque
from pathlib import Path

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
PACKET_MAX = 65535
# bench/rig/delay.py has the same.
CONTROL_PORT = 3301


def relay(tun: int, control: socket.socket, delay: float) -> None:
    held: deque[tuple[float, bytes]] = deque()
    while True:
        timeout = max(held[0][0] - time.monotonic(), 0) if held else None
        ready = select.select([tun, control.fileno()], [], [], timeout)[0]
        if tun in ready:
            held.append((time.monotonic() + delay, os.read(tun, PACKET_MAX)))
        elif ready:
            round_trip, sender = control.recvfrom(PACKET_MAX)
            if round_trip.isdigit() and len(round_trip) <= 6:
                delay = int(round_trip) / 2e6
                control.sendto(round_trip, sender)
        while held and held[0][0] <= time.monotonic():
            os.write(tun, held.popleft()[1])


def main() -> None:
    device, round_trip, address = sys.argv[1:]
    # By default the kernel may end each wait 50 microseconds late.
    Path("/proc/self/timerslack_ns").write_text("1")
    control = socket.socket(type=socket.SOCK_DGRAM)
    control.bind((address, CONTROL_PORT))
    tun = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", device.encode(), IFF_TUN | IFF_NO_PI))
    relay(tun, control, int(round_trip) / 2e6)


if __name__ == "__main__":
    main()
