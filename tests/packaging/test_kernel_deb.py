# SPDX-License-Identifier: Apache-2.0
"""The configuration of `make kernel-deb`. Building it takes hours, so no test does."""

import gzip
import lzma
import os
import re
import shutil
from pathlib import Path

import pytest

from harness.programs import CHECKOUT, run

pytestmark = [
    pytest.mark.host_only("it unpacks the kernel's source"),
    pytest.mark.timeout(900),
    pytest.mark.xdist_group("kernel-deb"),
]

BASE = (CHECKOUT / "kernel-patches/6.12/base").read_text().strip()
DEBIANS = Path("/usr/src", BASE.replace("source", "config"), "config.amd64_none_amd64.xz")


def options_in(text):
    return dict(re.findall(r"^CONFIG_(\w+)=(.*)$", text, re.MULTILINE))


@pytest.fixture(scope="module")
def configure(session_dir):
    cache = session_dir / "kernel-cache"

    def call(*arguments):
        command = CHECKOUT / "tools/packaging/kernel-deb", "--configure-only", *arguments
        env = os.environ | {"TENANTFS_BUILD_CACHE": str(cache)}
        return run(*command, env=env, check=False, timeout=800)

    yield call
    shutil.rmtree(cache, ignore_errors=True)


def test_it_is_the_distributions_configuration_and_the_hook(configure, scratch):
    result = configure(scratch)
    assert result.returncode == 0, result.stderr
    base = re.search(r"configuring from (/usr/src/\S+\.xz),", result.stderr)[1]
    theirs = options_in(lzma.decompress(Path(base).read_bytes()).decode())
    ours = options_in((scratch / "kernel.config").read_text())

    # Debian leaves its own keys out of the file, and the tools' versions are this machine's.
    keys = {"BUILD_SALT", "MODULE_SIG_ALL", "MODULE_SIG_KEY", "SYSTEM_TRUSTED_KEYS"}
    tools = re.compile(r"(CC|GCC|AS|LD|PAHOLE|RUSTC?|BINDGEN)_.*")
    changed = {name for name in theirs | ours if theirs.get(name) != ours.get(name)}
    assert len(theirs) > 5000
    assert {x for x in changed - keys if not tools.fullmatch(x)} == {
        "FUSE_BPF",
        "LOCALVERSION",
    }
    assert (ours["FUSE_BPF"], ours["LOCALVERSION"]) == ("y", '"-tenantfs"')


def test_another_configuration_is_taken_without_its_builders_keys(configure, scratch):
    text = lzma.decompress(DEBIANS.read_bytes())
    text += b'CONFIG_SYSTEM_TRUSTED_KEYS="debian/certs/theirs.pem"\nCONFIG_NR_CPUS=12\n'
    text += b"# CONFIG_MAXSMP is not set\n"
    (scratch / "config.gz").write_bytes(gzip.compress(text))
    assert configure("--config", scratch / "config.gz", scratch).returncode == 0
    ours = options_in((scratch / "kernel.config").read_text())
    assert (ours["NR_CPUS"], ours["FUSE_BPF"], ours["SYSTEM_TRUSTED_KEYS"]) == ("12", "y", '""')


@pytest.mark.parametrize(
    "text, cause",
    [("CONFIG_FUSE_FS=y\n", "must have FUSE_PASSTHROUGH"), ("hello\n", "not a kernel's config")],
    ids=["no-btf", "other-text"],
)
def test_a_configuration_that_cannot_have_the_hook_is_refused(configure, scratch, text, cause):
    (scratch / "config").write_text(text)
    result = configure("--config", scratch / "config", scratch)
    assert result.returncode == 1 and cause in result.stderr
    assert not (scratch / "kernel.config").exists()
