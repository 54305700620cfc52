#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Put a small image on the cluster in CEPH_CONF, and run two programs in each of several clones.

tools/dev/demo runs this, with bench/ in PYTHONPATH.
"""

import argparse
import contextlib
import hashlib
import re
import shutil
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from rig import ceph
from rig.process import RunError, run, run_main, scratch_directory
from rig.report import Machine, table
from rig.unions import Tenantfs

NO_FAST_PATH = 3
CLONES = 5
CHROOT = "/usr/sbin/chroot"
NOTE = "etc/os-release"


@dataclass
class Program:
    kind: str
    command: list[str]
    output: bytes

    def run_in(self, root: Path) -> float:
        """Return the milliseconds that it took."""
        start = time.monotonic()
        output = run(CHROOT, root, *self.command)
        elapsed = time.monotonic() - start
        if output != self.output:
            raise RunError(f"{self.command[0]} printed {output!r} instead of {self.output!r}")
        return elapsed * 1000


def image_build(image: Path) -> list[Program]:
    """Copy this system's static busybox, and its bash with the libraries that it loads."""
    libraries = re.findall(r"(/\S+) \(0x", run("ldd", "/bin/bash").decode())
    for path in "/bin/busybox", "/bin/bash", f"/{NOTE}", *libraries:
        copy = image / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    note = (image / NOTE).read_bytes()
    checksum = f"{hashlib.sha256(note).hexdigest()}  /{NOTE}\n".encode()
    return [
        Program("static", ["/bin/busybox", "sha256sum", f"/{NOTE}"], checksum),
        Program("dynamic", ["/bin/bash", "-c", f'echo "$(</{NOTE})"'], note.rstrip(b"\n") + b"\n"),
    ]


@dataclass
class Visit:
    """What running the programs in one clone cost."""

    milliseconds: list[float]
    counts: Counter[str]

    def row(self) -> list[str]:
        fetched = self.counts["backend_read_bytes"] // 1024
        counts = self.counts["upcalls"], self.counts["bpf_answers"], fetched
        return [f"{each:,.1f}" for each in self.milliseconds] + [f"{each:,}" for each in counts]

    def requests(self) -> str:
        prefix = "upcalls."
        ranked = [item for item in self.counts.most_common() if item[0].startswith(prefix)]
        return ", ".join(f"{n} {key.removeprefix(prefix)}" for key, n in ranked) or "nothing"


def clone_visit(tenant: Tenantfs, root: Path, programs: list[Program]) -> Visit:
    before = tenant.counters()
    times = [program.run_in(root) for program in programs]
    return Visit(times, tenant.counters() - before)


def isolation_show(writer: Path, sibling: Path, programs: list[Program]) -> None:
    run(CHROOT, writer, "/bin/bash", "-c", f"echo changed >/{NOTE}")
    Program("static", ["/bin/busybox", "cat", f"/{NOTE}"], b"changed\n").run_in(writer)
    for program in programs:
        program.run_in(sibling)
    print(f"Clone 1 overwrote /{NOTE} and reads its own copy. Clone 2 still reads the image's.\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--need-fast-path", action="store_true", help="mount with bpf=on")
    options = ["bpf=on"] if parser.parse_args().need_fast_path else []

    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_directory())
        programs = image_build(scratch / "image")
        layer = stack.enter_context(ceph.layer_copy(scratch / "image"))
        tenant = stack.enter_context(Tenantfs(*options))
        # The first clone should not pay for loading chroot itself.
        run(CHROOT, "/", "/bin/true")
        roots, visits = [], []
        for _ in range(CLONES):
            roots.append(stack.enter_context(tenant.clone(layer, scratch)))
            visits.append(clone_visit(tenant, roots[-1], programs))

        off = tenant.fast_path_off()
        print(f"\n{Machine.current()}")
        print(f"The fast path is off: {off}" if off else "The fast path is on")
        print(f"{CLONES} clones of an image on CephFS, each running busybox and bash by chroot:\n")
        times = [f"{program.kind}, ms" for program in programs]
        rows = [[f"clone {number}", *visit.row()] for number, visit in enumerate(visits, 1)]
        print(table(["", *times, "round trips", "BPF answers", "KiB from Ceph"], rows) + "\n")
        print(f"Clone {CLONES} asked the daemon for: {visits[-1].requests()}.")
        isolation_show(roots[0], roots[1], programs)
    return NO_FAST_PATH if off else 0


if __name__ == "__main__":
    run_main(main)
