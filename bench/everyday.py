#!/usr/bin/python3 -B
# SPDX-License-Identifier: Apache-2.0
"""Everyday changes: untar, cp -al, chown -R, SQLite commits and rm -rf, on Python's library.

It starts a cluster of its own, with a network delay. docs/internals/benchmarks.md has the method.
"""

import argparse
import contextlib
import functools
import hashlib
import os
import sqlite3
import stat
import statistics
import sys
import tarfile
import time
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from rig import ceph, debian, stacks
from rig.driver import Report, parser_new
from rig.process import CHECKOUT, RunError, positive, run, run_main, say, scratch_directory
from rig.report import Kind, Table
from rig.stacks import Host, Image
from workloads.base import TIME, Figures, Workload, among_add, samples_of, timed_command

STACKS = [each for each in stacks.ON_HOST if each.name not in ("unionfs-fuse", "libcephfs")]
# In the mount: the image's tree, the unpacked one, its hard links, and the database.
OF_IMAGE, UNPACKED, LINKED, DATABASE = "lib", "unpacked", "linked", "commits.db"
# Only the group changes: by default ceph-fuse has no ACLs, and fuse-overlayfs on it then refuses
# even root a directory that is another user's.
NEW_OWNER = 0, 1000
TOTAL = "all five"
PINGS = 101


@dataclass(frozen=True)
class Entry:
    mode: int
    owner: tuple[int, int]
    # A link's target, or a regular file's time and checksum.
    content: str


Listing = dict[PurePath, Entry]


def listing_of(top: Path) -> Listing:
    listing: Listing = {}
    for path in top.rglob("*"):
        status, content = path.lstat(), ""
        if stat.S_ISLNK(status.st_mode):
            content = str(path.readlink())
        elif stat.S_ISREG(status.st_mode):
            content = f"{int(status.st_mtime)} {hashlib.sha1(path.read_bytes()).hexdigest()}"
        owner = status.st_uid, status.st_gid
        listing[path.relative_to(top)] = Entry(status.st_mode, owner, content)
    return listing


def tree_check(top: Path, expected: Listing) -> None:
    found = listing_of(top)
    for path in sorted(found.keys() | expected.keys()):
        if found.get(path) != expected.get(path):
            raise RunError(f"{top / path} is {found.get(path)}, not {expected.get(path)}")


def links_check(root: Path, expected: Listing) -> None:
    for path, entry in expected.items():
        if stat.S_ISREG(entry.mode) and not (root / LINKED / path).samefile(root / UNPACKED / path):
            raise RunError(f"{root / LINKED / path} is not a hard link")


def library_unpack(image: Path, entries: int | None) -> None:
    """Python's library, from the Debian root."""
    with tarfile.open(debian.archive()) as source:
        members = [each for each in source if each.name.startswith("./usr/lib/python3.")]
        top = members[0].name
        for each in members:
            each.name = OF_IMAGE + each.name.removeprefix(top)
        source.extractall(image, members[:entries], numeric_owner=True)


def commits_ms(path: Path, commits: int) -> float:
    """With SQLite's defaults: a rollback journal, and syncs in every commit."""
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("CREATE TABLE numbers (number)")
        start = time.perf_counter()
        for number in range(commits):
            database.execute("INSERT INTO numbers VALUES (?)", [number])
        elapsed = time.perf_counter() - start
    with contextlib.closing(sqlite3.connect(path)) as database:
        if [row[0] for row in database.execute("SELECT * FROM numbers")] != list(range(commits)):
            raise RunError(f"{path} lacks commits")
    return elapsed * 1000


def measure(archive: Path, expected: Listing, commits: int, host: Host) -> Figures:
    """The checks come late, so that they warm no cache before the steps that create or copy."""
    figures: Figures = {}

    def step(row: str, *command: str | Path) -> None:
        figures[row, TIME] = timed_command(row, *command)[0][row, TIME]

    with host.clones[0] as root:
        (root / UNPACKED).mkdir()
        step("untar", "tar", "-xf", archive, "-C", root / UNPACKED)
        step("cp -al", "cp", "-al", root / UNPACKED, root / LINKED)
        step("chown -R of the image", "chown", "-R", "{}:{}".format(*NEW_OWNER), root / OF_IMAGE)
        figures[f"{commits} SQLite commits", TIME] = commits_ms(root / DATABASE, commits)

        owned = {path: replace(x, owner=NEW_OWNER) for path, x in expected.items()}
        tree_check(root / OF_IMAGE, owned)
        links_check(root, expected)
        # The first names stay. If only the links did, the check and the clean-up would take
        # minutes on fuse-overlayfs over ceph-fuse.
        step("rm -rf of links and image", "rm", "-rf", root / LINKED, root / OF_IMAGE)
        tree_check(root / UNPACKED, expected)
        if (left := sorted(os.listdir(root))) != [DATABASE, UNPACKED]:
            raise RunError(f"rm left {left}")
    return figures | {(TOTAL, TIME): sum(figures.values())}


def monitor_round_trip_ms() -> float:
    """libcephfs asks the monitor at every statfs."""
    times = []
    with ceph.connection() as filesystem:
        for _ in range(PINGS):
            start = time.perf_counter()
            filesystem.statfs("/")
            times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times)


def arguments_parse() -> argparse.Namespace:
    parser = parser_new(__doc__, rounds=3)
    parser.add_argument("--rtt", type=int, default=500, metavar="µS", help="added to round trips")
    parser.add_argument("--entries", type=positive, help="the most that the tree has")
    parser.add_argument("--commits", type=positive, default=100, help="of SQLite")
    among_add(parser)
    parser.add_argument("--in-cluster", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> int:
    arguments = arguments_parse()
    if arguments.guest:
        say("skipped: this one runs on the host only")
        return 0
    if not arguments.in_cluster:
        os.environ["TENANTFS_CEPH_RTT"] = str(arguments.rtt)
        with_ceph = str(CHECKOUT / "tools/with-ceph")
        os.execv(with_ceph, [with_ceph, *sys.argv, "--in-cluster"])

    report, figures = Report(arguments), Table("Everyday changes", Kind.COMPARISON)
    with scratch_directory(arguments.dir) as scratch:
        library_unpack(directory := scratch / "image", arguments.entries)
        run("tar", "-cf", archive := scratch / "tree.tar", "-C", directory / OF_IMAGE, ".")
        expected = listing_of(directory / OF_IMAGE)
        size = f"{len(expected):,} entries, {archive.stat().st_size >> 20} MiB"
        steps = functools.partial(measure, archive, expected, arguments.commits)
        round_trip = monitor_round_trip_ms()
        say(f"measuring a tree of {size}")
        with ceph.image_copy(directory) as layer:
            workload, image = Workload("", "Everyday changes", steps), Image(directory, layer)
            found = samples_of(workload, image, STACKS, report, scratch)
    for (stack, row, unit), samples in found.items():
        figures.add(f"{stack.place}: {row}, {unit}", stack.name, *samples)
    delay = f"a network delay of {arguments.rtt / 1000:g} ms"
    report.publish(f"{size}; {delay}, with which Ceph answers in {round_trip:.2f} ms", figures)
    return 0


if __name__ == "__main__":
    run_main(main)
