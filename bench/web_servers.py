#!/usr/bin/python3 -B
# SPDX-License-Identifier: Apache-2.0
"""Web servers: many clones of a Debian root in CephFS, all started at once by a cold tenant.

docs/benchmarks.md has the method.
"""

import contextlib
import math
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rig import ceph, debian
from rig.driver import Report, cluster_require, in_turns, parser_new
from rig.pattern import MIB
from rig.process import RunError, positive, run, run_main, say, scratch_directory
from rig.report import Samples, table
from rig.unions import Tenantfs, home_new

SERVE_SECONDS = 120
DOCUMENTS, PAGE = "var/www/html", "index.lighttpd.html"
CONFIG = "etc/lighttpd/bench.conf"
# Its input is a socket that already listens, so a request can wait there without polling.
SETTINGS = f'server.document-root = "/{DOCUMENTS}"\nserver.bind = "/dev/stdin"\n'
REQUEST_THREAD = "tenantfs-fuse"
TRAFFIC = "backend_read_bytes", "net_rx_bytes"


@dataclass
class Image:
    layer: str
    page: bytes


class Server:
    """A clone that runs lighttpd on a Unix socket."""

    address: str

    def __init__(self, scratch: Path) -> None:
        self.home = home_new(scratch)
        self.log = self.home / "log"
        self.stack = contextlib.ExitStack()

    @contextlib.contextmanager
    def running(self, root: Path) -> Iterator[str]:
        """Yields its address."""
        command = debian.command_in(root, "lighttpd", "-D", "-f", f"/{CONFIG}")
        with socket.socket(socket.AF_UNIX) as listener, self.log.open("wb") as log:
            # The kernel picks an abstract name, which a long --dir cannot overflow.
            listener.bind("")
            listener.listen()
            address = listener.getsockname()
            process = subprocess.Popen(command, stdin=listener.fileno(), stdout=log, stderr=log)
        with process:
            try:
                yield address
            finally:
                process.kill()

    def start(self, tenant: Tenantfs, image: Image, go: threading.Event) -> None:
        go.wait()
        # lighttpd opens the image's /dev/null.
        mount = tenant.mounted(image.layer, self.home, self.home / "root", "dev")
        self.address = self.stack.enter_context(self.running(self.stack.enter_context(mount)))
        self.check(image.page)

    def check(self, page: bytes) -> None:
        try:
            with socket.socket(socket.AF_UNIX) as client, client.makefile("rb") as reply:
                client.settimeout(SERVE_SECONDS)
                client.connect(self.address)
                client.sendall(f"GET /{PAGE} HTTP/1.0\r\n\r\n".encode())
                head, _, body = reply.read().partition(b"\r\n\r\n")
        except OSError as error:
            raise RunError(f"lighttpd: {error}: {self.log.read_text().strip()}") from error
        if not head.startswith(b"HTTP/1.0 200") or body != page:
            raise RunError(f"lighttpd served the wrong page: {head[:40]!r}")


def start_all(servers: list[Server], tenant: Tenantfs, image: Image) -> float:
    """Returns the seconds until the last has served its page."""
    go = threading.Event()
    with ThreadPoolExecutor(len(servers)) as pool:
        try:
            starts = [pool.submit(server.start, tenant, image, go) for server in servers]
        finally:
            begin = time.perf_counter()
            go.set()
        for start in starts:
            start.result()
        return time.perf_counter() - begin


def thread_names(process: Path) -> list[str]:
    names = []
    for task in (process / "task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            names.append((task / "comm").read_text().strip())
    return names


def measure(clones: int, samples: Samples, image: Image, report: Report, scratch: Path) -> None:
    with Tenantfs() as tenant, contextlib.ExitStack() as stack:
        servers = [Server(scratch) for _ in range(clones)]
        for server in servers:
            stack.enter_context(server.stack)
        run("sync", "--file-system", scratch)
        samples["seconds"].append(start_all(servers, tenant, image))
        # Shows that all are up at once, and not only one after another.
        for server in servers:
            server.check(image.page)
        counters = tenant.counters()
        for name in TRAFFIC:
            samples[f"{name}, MiB"].append(counters[name] / MIB)
        threads = thread_names(tenant.process())
        samples["threads"].append(len(threads))
        samples["request threads"].append(threads.count(REQUEST_THREAD))
        report.note(tenant)


def results_table(results: dict[int, Samples]) -> str:
    heading = ["Clones", "all serve after, s", "daemon's threads", "of them for requests"]
    heading += ["read from the image, MiB", "/ one clone", "received, MiB", "/ one clone"]
    rows = []
    for clones, samples in results.items():
        row = [str(clones), samples.text("seconds", 2)]
        row += map(samples.text, ["threads", "request threads"])
        for key in (f"{name}, MiB" for name in TRAFFIC):
            row += [samples.text(key, 2), f"{samples.median(key) / results[1].median(key):.2f}"]
        rows.append(row)
    return table(heading, rows)


def main() -> int:
    parser = parser_new(__doc__, rounds=3)
    parser.add_argument("--clones", type=positive, default=256)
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
        (root / CONFIG).write_text(SETTINGS)
        say("copying it to CephFS")
        layer = stack.enter_context(ceph.layer_copy(root))
        image = Image(layer, (root / DOCUMENTS / PAGE).read_bytes())
        # Loads the host's own programs, and lets the MDS finish with the copy.
        measure(1, Samples(), image, report, scratch)
        for clones in in_turns(list(results), arguments.rounds):
            measure(clones, results[clones], image, report, scratch)

        report.versions["Ceph"] = ceph.version()
        report.show("Web servers", results_table(results))
        report.save({str(clones): samples.summaries() for clones, samples in results.items()})
    return 0


if __name__ == "__main__":
    run_main(main)
