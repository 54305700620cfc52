# SPDX-License-Identifier: Apache-2.0
"""Everyday commands on a real tree, and SQLite's commits, each with the check of its result."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rig.process import RunError
from rig.trees import Tree

# In the mount: the image's tree, the unpacked one, and its hard links.
OF_IMAGE, UNPACKED, LINKED = "lib", "unpacked", "linked"
UNTAR, LINK, CHOWN, REMOVE = "untar", "cp -al", "chown -R of the image", "rm -rf of links and image"

# Runs and times a command, under a name.
Step = Callable[[str, list[str | Path]], None]


@dataclass
class Commands:
    tree: Tree
    archive: Path
    new_owner: tuple[int, int] = 1000, 1000

    def untar(self, root: Path, step: Step) -> None:
        (root / UNPACKED).mkdir()
        step(UNTAR, ["tar", "-xf", self.archive, "-C", root / UNPACKED])

    def run(self, root: Path, step: Step) -> None:
        """The checks come late, so that they warm no cache before the steps that create or copy.

        It leaves the unpacked tree, for the caller to check.
        """
        self.untar(root, step)
        step(LINK, ["cp", "-al", root / UNPACKED, root / LINKED])
        step(CHOWN, ["chown", "-R", "{}:{}".format(*self.new_owner), root / OF_IMAGE])
        self.tree.check(root / OF_IMAGE, self.new_owner)
        self.tree.links_check(root / UNPACKED, root / LINKED)
        # The first names stay. If only the links did, the check and the clean-up would take
        # minutes on fuse-overlayfs over ceph-fuse.
        step(REMOVE, ["rm", "-rf", root / LINKED, root / OF_IMAGE])
        if (left := os.listdir(root)) != [UNPACKED]:
            raise RunError(f"rm left {left}")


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
