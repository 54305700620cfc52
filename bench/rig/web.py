# SPDX-License-Identifier: Apache-2.0
"""lighttpd in many clones of the Debian root, all started at the same moment."""

import contextlib
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import debian
from rig.process import RunError

SERVE_SECONDS = 120
DOCUMENTS, PAGE = "var/www/html", "index.lighttpd.html"
CONFIG = "etc/lighttpd/bench.conf"
# Its input is a socket that already listens, so a request can wait there without polling.
SETTINGS = f'server.document-root = "/{DOCUMENTS}"\nserver.bind = "/dev/stdin"\n'


def configure(image: Path) -> bytes:
    """Returns the page that the servers must give."""
    (image / CONFIG).write_text(SETTINGS)
    return (image / DOCUMENTS / PAGE).read_bytes()


class Server:
    """A clone that runs lighttpd on a Unix socket. Its mount must allow devices, for /dev/null."""

    address: str

    def __init__(self, mount: contextlib.AbstractContextManager[Path], log: Path) -> None:
        self.mount, self.log = mount, log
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

    def start(self, page: bytes, go: threading.Event) -> None:
        go.wait()
        self.address = self.stack.enter_context(self.running(self.stack.enter_context(self.mount)))
        self.check(page)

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


def start_all(servers: list[Server], page: bytes) -> float:
    """Returns the seconds until the last has served its page."""
    go = threading.Event()
    with ThreadPoolExecutor(len(servers)) as pool:
        try:
            starts = [pool.submit(server.start, page, go) for server in servers]
        finally:
            begin = time.perf_counter()
            go.set()
        for start in starts:
            start.result()
        return time.perf_counter() - begin
