# SPDX-License-Identifier: Apache-2.0
"""Real podman as the judge of what a layer means."""

import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from export.archives import write_image
from harness.programs import run

# By default all of a user's podmans share one lock, in /dev/shm.
CONTAINERS_CONF = """
[network]
network_config_dir = "{home}/networks"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
image_copy_tmp_dir = "{home}"
lock_type = "file"
"""

# Root's cache of digests is in /var/lib, and has no setting.
PRIVATELY = 'mount --bind "$0" /var/lib && exec podman "$@"'


@pytest.fixture
def podman_tree(scratch):
    """Gives the directory that podman makes of a base directory with a layer's archive on top."""
    home, numbers = scratch / "podman", itertools.count()
    (home / "lib").mkdir(parents=True)
    (home / "containers.conf").write_text(CONTAINERS_CONF.format(home=home))
    # podman refuses a run-time directory with a long path.
    run_dir = Path(tempfile.mkdtemp(prefix="export-", dir="/run"))
    flags = f"--root={home}/root", f"--runroot={run_dir}", f"--tmpdir={run_dir}/tmp"
    env = os.environ | {"CONTAINERS_CONF": f"{home}/containers.conf", "TMPDIR": str(home)}

    def podman(*arguments):
        command = "unshare", "--mount", "sh", "-c", PRIVATELY, home / "lib"
        return run(*command, *flags, "--storage-driver=vfs", *arguments, env=env).stdout

    def load(base, layer):
        name = f"localhost/exported:{next(numbers)}"
        run("tar", "--format=posix", "--numeric-owner", "-C", base, "-cf", home / "base.tar", ".")
        write_image(home / "image.tar", name, [home / "base.tar", layer])
        podman("load", "--quiet", "--input", home / "image.tar")
        return Path(podman("image", "mount", name).strip())

    yield load
    shutil.rmtree(run_dir)
