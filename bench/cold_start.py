#!/usr/bin/env -S python3.15 -B
# SPDX-License-Identifier: Apache-2.0
"""Cold start: a host's first container from a Debian image that was imported into CephFS.

docs/internals/benchmarks.md has the method.
"""

import contextlib
import hashlib
import json
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rig import ceph, debian
from rig.driver import Report, cluster_require, in_turns, parser_new
from rig.process import BUILD, RunError, run, run_main, say, scratch_directory
from rig.report import OURS, Kind, Samples, Table
from rig.stacks import CEPH, CEPH_IMAGE
from rig.unions import Tenantfs, Union, UnionfsFuse, escape, home_new

NAME = "localhost/debian:bench"


@dataclass
class Image:
    store: str
    layer: str  # the directory that holds its one layer's tree and inventory


@dataclass
class Contender:
    place: str
    name: str
    has_inventory: bool = True
    samples: Samples = field(default_factory=Samples)

    @property
    def is_peer(self) -> bool:
        return self.name == UnionfsFuse.name

    @property
    def ceph_upper(self) -> bool:
        return self.place == CEPH


class ImageTenantfs(Tenantfs):
    """Its lower layer is a store, in which it mounts the image by name."""

    def layers(self, lower: str, home: str | Path | None) -> str:
        writable = f"upperdir={escape(f'{home}/upper')},workdir={escape(f'{home}/work')}"
        return f"image={NAME},store={escape(lower)},{writable}"


def archive_new(scratch: Path) -> tuple[Path, str]:
    """The Debian root as `docker save` would give it, and the digest of its layer."""
    layer = debian.archive()
    with layer.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    config = {"os": "linux", "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]}}
    manifest = [{"Config": "config.json", "RepoTags": [NAME], "Layers": [layer.name]}]
    (scratch / "config.json").write_text(json.dumps(config))
    (scratch / "manifest.json").write_text(json.dumps(manifest))
    documents = "-C", str(scratch), "config.json", "manifest.json"
    run("tar", "-cf", scratch / "image.tar", *documents, "-C", layer.parent, layer.name)
    return scratch / "image.tar", digest


@contextlib.contextmanager
def imported(scratch: Path) -> Iterator[Image]:
    archive, digest = archive_new(scratch)
    with ceph.image_copy(Path(tempfile.mkdtemp(dir=scratch))) as store:
        say("importing the Debian image")
        run(BUILD / "bin/tenantctl", "import", "--quiet", "-o", f"store={store}", archive)
        archive.unlink()
        yield Image(store, f"{store}/layers/{digest}")


@contextlib.contextmanager
def inventory_hidden(image: Image) -> Iterator[None]:
    index = image.layer.removeprefix("ceph@") + "/index"
    with ceph.connection() as filesystem:
        filesystem.rename(index, f"{index}.hidden")
    try:
        yield
    finally:
        with ceph.connection() as filesystem:
            filesystem.rename(f"{index}.hidden", index)


@contextlib.contextmanager
def started(contender: Contender, image: Image, scratch: Path) -> Iterator[tuple[Union, Path]]:
    """Times one start, from a host that has no daemon and no Ceph client, and yields the clone."""
    with contextlib.ExitStack() as stack:
        parent = Path(tempfile.mkdtemp(dir=scratch))
        local = home_new(parent)
        uppers = stack.enter_context(ceph.layer_copy(parent)) if contender.ceph_upper else parent
        lower, home = image.store, f"{uppers}/{local.name}"
        if not contender.has_inventory:
            stack.enter_context(inventory_hidden(image))
        union = stack.enter_context(UnionfsFuse() if contender.is_peer else ImageTenantfs())
        run("sync", "--file-system", scratch)

        start = time.perf_counter()
        if contender.is_peer:
            cephfs = stack.enter_context(ceph.fuse_mount(parent / "cephfs"))
            lower, home = (ceph.path_below(cephfs, each) for each in (f"{image.layer}/tree", home))
        root = stack.enter_context(union.mounted(lower, home, local / "root"))
        mounted = time.perf_counter()
        debian.start_programs(root)
        end = time.perf_counter()

        contender.samples["Mount, ms"].append((mounted - start) * 1000)
        contender.samples["Workload, ms"].append((end - mounted) * 1000)
        contender.samples["total ms"].append((end - start) * 1000)
        yield union, root


def check(contender: Contender, image: Image, report: Report, scratch: Path) -> None:
    """Also loads the contender's own programs, which no round should pay for."""
    with started(contender, image, scratch) as (union, root):
        report.note(union)
        # Where the upper layer is makes no difference to the image's bytes.
        if not contender.ceph_upper:
            debian.verify(root)
    contender.samples.clear()
    if compiled := next(scratch.glob("*/clone-*/upper/**/*.pyc"), None):
        raise RunError(f"{contender.name} made Python compile {compiled.name} again")


def publish(report: Report, contenders: list[Contender]) -> None:
    totals, parts = Table("Cold start", Kind.COMPARISON), Table("")
    for each in contenders:
        totals.add(f"{each.place}: cold start, ms", each.name, *each.samples["total ms"])
        parts.rows[f"{each.place}: {each.name}"] = each.samples.only("Mount, ms", "Workload, ms")
    for place in CEPH, CEPH_IMAGE:
        speed = totals.ratio(f"{place}: cold start, ms", UnionfsFuse.name, OURS)
        report.target_at_least(8, f"{place}: speed / unionfs-fuse's", speed)
    report.publish("an image of one layer", totals, parts)


def main() -> int:
    parser = parser_new(__doc__, rounds=7)
    arguments = parser.parse_args()
    if arguments.guest:
        say("its peer and its target are the stock kernel's; run it without --guest")
        return 0
    cluster_require()
    report = Report(arguments)
    contenders = [
        Contender(CEPH, OURS),
        Contender(CEPH, f"{OURS}, no inventory", has_inventory=False),
        Contender(CEPH, UnionfsFuse.name),
        Contender(CEPH_IMAGE, OURS),
        Contender(CEPH_IMAGE, UnionfsFuse.name),
    ]
    with scratch_directory(arguments.dir) as scratch, imported(scratch) as image:
        for contender in contenders:
            say(f"checking a clone: {contender.place}, {contender.name}")
            check(contender, image, report, scratch)
        for contender in in_turns(contenders, arguments.rounds):
            with started(contender, image, scratch):
                pass
        publish(report, contenders)
    return 0


if __name__ == "__main__":
    run_main(main)
