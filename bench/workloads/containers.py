# SPDX-License-Identifier: Apache-2.0
"""Workloads of many clones of the Debian root."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from rig import debian, memory, web
from rig.pattern import MIB
from rig.process import run
from rig.stacks import LOCAL, Host, Mount
from workloads.base import TIME, Figures, Workload


def build(image: Path) -> None:
    image.rmdir()
    web.configure(debian.unpack(image))


@contextlib.contextmanager
def with_devices(clone: Mount) -> Iterator[Path]:
    with clone as root:
        run("mount", "--internal-only", "-o", "remount,bind,dev", root)
        yield root


def web_servers(paper: str, count: int) -> Workload:
    row = f"Start {count} web server{'s' * (count > 1)}"

    def measure(host: Host) -> Figures:
        page = debian.archived(f"{web.DOCUMENTS}/{web.PAGE}")
        with contextlib.ExitStack() as exits:
            servers = [
                web.Server(with_devices(clone), host.scratch / f"log{number}")
                for number, clone in enumerate(host.clones)
            ]
            for server in servers:
                exits.enter_context(server.stack)
            return {(row, TIME): web.start_all(servers, page) * 1000}

    return Workload(paper, row, measure, build, clones=count, changes_image=False, only_reads=True)


def network_bytes() -> int:
    """All that the namespace's interfaces have received. Only the cluster uses them."""
    return sum(map(int, re.findall(r"^ *\S+: *(\d+)", Path("/proc/net/dev").read_text(), re.M)))


def clones(paper: str, count: int) -> Workload:
    row = f"{count} clones"

    def measure(host: Host) -> Figures:
        with contextlib.ExitStack() as exits:
            used, received = memory.machine_steady().total(), network_bytes()
            for clone in host.clones:
                debian.start_programs(exits.enter_context(clone))
            received = network_bytes() - received
            used = memory.machine_steady().total() - used
        traffic = {} if host.place == LOCAL else {(f"{row}: traffic", "MiB"): received / MIB}
        return traffic | {(f"{row}: memory", "MiB"): used / MIB}

    return Workload(paper, row, measure, build, clones=count, changes_image=False)
