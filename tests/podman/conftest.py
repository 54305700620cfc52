# SPDX-License-Identifier: Apache-2.0
"""Fixtures that give a test a podman of its own, which has the image BASE."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import kernel
from harness.programs import run
from podman.engine import BASE, Podman, make_base_tree


@pytest.fixture(scope="session")
def base_archive(session_dir):
    make_base_tree(session_dir / "podman-base")
    run("tar", "-C", session_dir / "podman-base", "-cf", session_dir / "podman-base.tar", ".")
    return session_dir / "podman-base.tar"


@pytest.fixture
def cover():
    """Binds a path over one of the system's, for this test and in the suite's namespace alone."""
    with contextlib.ExitStack() as stack:

        def bind(source, target):
            run("mount", "--bind", source, target)
            stack.callback(kernel.umount, Path(target), kernel.MNT_DETACH)

        yield bind


@pytest.fixture
def new_podman(scratch, new_tenant, base_archive, cover):
    """Takes the keywords of Podman, and `programs` for another directory of those."""
    with contextlib.ExitStack() as stack:

        def make(programs=None, **keywords):
            tenant, home = new_tenant(), scratch / "podman"
            tenant.bin = programs or tenant.bin
            home.mkdir()
            # podman refuses a run-time directory with a long path.
            run_dir = Path(tempfile.mkdtemp(prefix="podman-", dir="/run"))
            stack.callback(shutil.rmtree, run_dir)
            made = Podman(home, run_dir, tenant, **keywords)
            stack.callback(made.close)
            if not made.user:
                # Root's cache of digests has no setting.
                (scratch / "lib").mkdir()
                cover(scratch / "lib", "/var/lib")
            made("import", "--quiet", "--change=ENV=PATH=/bin", base_archive, BASE)
            return made

        yield make


@pytest.fixture
def podman(new_podman):
    """Root's. A death of its daemon is a failure."""
    made = new_podman()
    made("image", "mount", BASE)
    made.tenant.watch()
    made("image", "unmount", BASE)
    return made
