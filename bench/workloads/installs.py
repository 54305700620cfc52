# SPDX-License-Identifier: Apache-2.0
"""Programs that make a tree themselves: git clone, dpkg -i, and pip install by pip or uv."""

import base64
import csv
import hashlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rig import trees
from rig.process import RunError, run
from workloads.changes import Step

CLONED, DPKG_ROOT, SITE, UV_CACHE = "cloned", "root", "site", "uv-cache"
# Without the caller's environment and configuration, which could change what they do.
BARE = "env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "GIT_CONFIG_NOSYSTEM=1"
# So that no repacking goes on in the background.
GIT = *BARE, "git", "-c", "gc.auto=0"


@dataclass
class GitClone:
    """Of Python's library."""

    repository: Path

    def prepare(self, entries: int | None) -> None:
        trees.python_unpack(self.repository, entries)
        identity = "-c", "user.name=bench", "-c", "user.email=bench@localhost"
        for command in ["init"], ["add", "."], ["commit", "-m", "library"], ["repack", "-ad"]:
            run(*GIT, *identity, "-C", self.repository, *command)

    def run(self, root: Path, step: Step) -> None:
        step("git clone", [*GIT, "clone", "--no-local", self.repository, root / CLONED])

    def check(self, root: Path) -> None:
        git = *GIT, "-C", root / CLONED
        run(*git, "fsck")
        # Without the index, whose times would spare git from reading the files.
        with tempfile.TemporaryDirectory() as directory:
            other_index = *BARE, f"GIT_INDEX_FILE={directory}/index", *git[len(BARE) :]
            run(*other_index, "read-tree", "HEAD")
            if changed := run(*other_index, "status", "--porcelain"):
                raise RunError(f"the clone differs: {changed.decode().splitlines()[0]}")


@dataclass
class PipInstall:
    """Of Flask and what it depends on, by the pip of a virtual environment."""

    environment: Path

    def prepare(self) -> None:
        run("/usr/bin/python3", "-m", "venv", self.environment)

    def run(self, root: Path, step: Step) -> None:
        pip = *BARE, self.environment / "bin/python", "-m", "pip", "--isolated", "--no-cache-dir"
        offline = "--no-index", f"--find-links={trees.fetched('wheels')}"
        # With --target it would install elsewhere, and then copy.
        step("pip install", [*pip, "install", *offline, f"--prefix={root / SITE}", "flask"])

    def check(self, root: Path) -> None:
        records = list((root / SITE).glob("lib/*/site-packages/*.dist-info/RECORD"))
        if not any(each.parent.name.startswith("flask-") for each in records):
            raise RunError(f"{root} lacks Flask")
        for record in records:
            record_check(record.parents[1], record)


class Installs:
    def __init__(self, scratch: Path, entries: int | None) -> None:
        self.clone = GitClone(scratch / "repository")
        self.clone.prepare(entries)
        self.debs = sorted(trees.fetched("debs").iterdir())
        self.wheels = sorted(trees.fetched("wheels").iterdir())
        self.uv = trees.fetched("uv") / "bin/uv"

    def run(self, root: Path, step: Step) -> None:
        self.clone.run(root, step)

        (root / DPKG_ROOT / "var/lib/dpkg").mkdir(parents=True)
        step("dpkg -i", [*dpkg_in(root), "--force-depends", "--install", *self.debs])

        # Its cache is in the mount, as in a container, and it links files from there.
        places = f"--cache-dir={root / UV_CACHE}", f"--target={root / SITE}"
        offline = "--no-config", "--offline", "--no-index", "--python=/usr/bin/python3"
        step("uv pip install", [*BARE, self.uv, "pip", "install", *places, *offline, *self.wheels])

    def check(self, root: Path) -> None:
        """Against the checksums that each program's input came with."""
        self.clone.check(root)

        lists = list((root / DPKG_ROOT / "var/lib/dpkg/info").glob("*.md5sums"))
        records = list((root / SITE).glob("*.dist-info/RECORD"))
        if (len(lists), len(records)) != (len(self.debs), len(self.wheels)):
            raise RunError(f"{root} has {len(lists)} packages and {len(records)} wheels")
        # A system's own configuration may keep dpkg from unpacking documents.
        for line in run(*dpkg_in(root), "--verify").decode().splitlines():
            if not (line.startswith("missing") and " /usr/share/" in line):
                raise RunError(f"dpkg --verify says: {line}")
        for record in records:
            record_check(root / SITE, record)


def dpkg_in(root: Path) -> list[str]:
    """With the syncs that a system's own configuration may turn off."""
    return [*BARE, "dpkg", f"--root={root / DPKG_ROOT}", "--log=/dev/null", "--refuse-unsafe-io"]


def record_check(site: Path, record: Path) -> None:
    for name, expected, _ in csv.reader(record.read_text().splitlines()):
        digest = base64.urlsafe_b64encode(hashlib.sha256((site / name).read_bytes()).digest())
        if expected not in ("", f"sha256={digest.decode().rstrip('=')}"):
            raise RunError(f"{site / name} has the wrong bytes")
