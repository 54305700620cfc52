#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Web servers: many clones of a Debian root in CephFS, all started at once by a cold tenant.

docs/internals/benchmarks.md has the method.
"""

import contextlib
import math
from dataclasses import dataclass
from pathlib import Path

from rig import ceph, debian, web
from rig.driver import Report, cluster_require, in_turns, parser_new
from rig.pattern import MIB
from rig.process import positive, run, run_main, say, scratch_directory
from rig.report import Samples, Table
from rig.unions import Tenantfs, home_new

REQUEST_THREAD = "tenantfs-fuse"
TRAFFIC = {"backend_read_bytes": "Read from the image, MiB", "net_rx_bytes": "Received, MiB"}


@dataclass
class Image:
    layer: str
    page: bytes


def thread_names(process: Path) -> list[str]:
    names = []
    for task in (process / "task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            names.append((task / "comm").read_text().strip())
    return names


def measure(clones: int, samples: Samples, image: Image, report: Report, scratch: Path) -> None:
    with Tenantfs() as tenant, contextlib.ExitStack() as stack:
        servers = [
            web.Server(tenant.mounted(image.layer, home, home / "root", "dev"), home / "log")
            for home in (home_new(scratch) for _ in range(clones))
        ]
        for server in servers:
            stack.enter_context(server.stack)
        run("sync", "--file-system", scratch)
        samples["All serve after, s"].append(web.start_all(servers, image.page))
        # Shows that all are up at once, and not only one after another.
        for server in servers:
            server.check(image.page)
        counters = tenant.counters()
        for name, quantity in TRAFFIC.items():
            samples[quantity].append(counters[name] / MIB)
        threads = thread_names(tenant.process())
        samples["Threads"].append(len(threads))
        samples["Of them for requests"].append(threads.count(REQUEST_THREAD))
        report.note(tenant)


def publish(report: Report, results: dict[int, Samples]) -> None:
    most, received = max(results), TRAFFIC["net_rx_bytes"]
    growth = results[most].median(received) / results[1].median(received)
    report.target_at_most(1.1, f"Received for {most} clones / for one", growth)
    figures = Table("Clones", rows={str(count): dict(each) for count, each in results.items()})
    report.publish(f"up to {most} clones at once", figures)


def main() -> int:
    parser = parser_new(__doc__, rounds=3)
    parser.add_argument(
        "--clones", type=positive, default=256, help="it also runs one, and a quarter"
    )
    arguments = parser.parse_args()
    if arguments.guest:
        say("skipped: this one runs on the host only")
        return 0
    cluster_require()
    report = Report(arguments)
    results = {count: Samples() for count in (1, math.ceil(arguments.clones / 4), arguments.clones)}
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_directory(arguments.dir))
        root = debian.unpack(scratch / "image")
        page = web.configure(root)
        say("copying it to CephFS")
        layer = stack.enter_context(ceph.image_copy(root))
        image = Image(layer, page)
        # Loads the host's own programs, and lets the MDS finish with the copy.
        measure(1, Samples(), image, report, scratch)
        for clones in in_turns(list(results), arguments.rounds):
            measure(clones, results[clones], image, report, scratch)
        publish(report, results)
    return 0


if __name__ == "__main__":
    run_main(main)
