# SPDX-License-Identifier: Apache-2.0
"""`generate` and `build` refuse a kernel that does not fit, and say why in their last line."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness.programs import CHECKOUT, run

pytestmark = [pytest.mark.host_only("it compiles"), pytest.mark.timeout(900)]

PATCHES = CHECKOUT / "kernel-patches"
LINUX = os.environ.get("TENANTFS_LINUX") or "6.12"


@pytest.fixture(scope="module")
def kernel_image():
    """Debian's packages, unpacked."""
    return Path(run(CHECKOUT / "tools/dev/module-build", timeout=900).stdout.strip(), "debian")


@pytest.fixture
def tarball(kernel_image, scratch):
    """Makes a tarball of FUSE's source after a shell command has changed it."""

    def make(change="true"):
        (scratch / "tree").mkdir()
        run("tar", "-xf", kernel_image / "fuse.tar", "-C", scratch / "tree")
        (top,) = (scratch / "tree").iterdir()
        run("sh", "-ec", change, cwd=top)
        run("tar", "-cJf", scratch / "linux.tar.xz", "-C", top.parent, top.name)
        return scratch / "linux.tar.xz"

    return make


@pytest.fixture
def headers(kernel_image, scratch):
    """The files of Debian's headers that `build` looks at before it compiles."""
    (real,) = kernel_image.glob("usr/src/linux-headers-*-amd64")
    for name in ".config", "vmlinux", "include/generated/utsrelease.h":
        (scratch / "headers" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(real / name, scratch / "headers" / name)
    return scratch / "headers"


def refusal(script, *arguments):
    result = run(PATCHES / "module" / script, *arguments, check=False, timeout=600)
    assert result.returncode == 1
    prefix, _, sentence = result.stderr.splitlines()[-1].partition(": ")
    assert prefix == "fusebpf"
    return sentence


def test_the_source_exports_nothing_and_has_the_hook(tarball, scratch):
    run(PATCHES / "module/generate", tarball(), PATCHES / LINUX, scratch / "out")
    text = "".join(file.read_text() for file in (scratch / "out").glob("*.c"))
    assert "fuse_bpf_ops" in text and "EXPORT_SYMBOL" not in text
    assert re.findall(r"^MODULE_ALIAS.*", text, re.MULTILINE) == ['MODULE_ALIAS_FS("fusebpf");']


@pytest.mark.parametrize(
    "change, cause",
    [
        ("rm -r fs/fuse", "cannot read FUSE's source"),
        (": >fs/fuse/fuse_i.h", ".patch does not fit"),
        ("sed -i s/fusectl/other/ fs/fuse/control.c", "nothing like '\"fusectl\"' to rename"),
    ],
    ids=["no-fuse", "conflict", "missed-name"],
)
def test_a_source_that_has_drifted_is_refused_and_leaves_nothing(tarball, scratch, change, cause):
    assert cause in refusal("generate", tarball(change), PATCHES / LINUX, scratch / "out")
    assert not (scratch / "out").exists()


def test_a_missing_series_and_a_used_directory_are_refused(tarball, scratch):
    source = tarball()
    assert "holds no series" in refusal("generate", source, scratch, scratch / "out")
    assert "exists already" in refusal("generate", source, PATCHES / LINUX, scratch)


@pytest.mark.parametrize(
    "change, cause",
    [
        ("echo CONFIG_FUSE_BPF=y >>.config", "has the hook built in"),
        ("sed -i /CONFIG_FUSE_PASSTHROUGH/d .config", "has no CONFIG_FUSE_PASSTHROUGH"),
        ("sed -i /BTF_MODULES/d .config", "has no CONFIG_DEBUG_INFO_BTF_MODULES"),
        ("rm vmlinux", "have no vmlinux"),
        ("rm -r include", "does not hold a kernel's headers"),
        (
            "echo '#define UTS_RELEASE \"6.1.0-50-amd64\"' >include/generated/utsrelease.h",
            "no patches for Linux 6.1, only for 6.12 and 7.3",
        ),
    ],
    ids=["built-in", "no-passthrough", "no-btf", "no-vmlinux", "no-headers", "other-series"],
)
def test_a_kernel_that_cannot_have_the_module_is_refused(headers, scratch, change, cause):
    run("sh", "-ec", change, cwd=headers)
    assert cause in refusal("build", headers, scratch / "out")


def test_a_compiler_error_is_summed_up(kernel_image, tarball, scratch):
    (real,) = kernel_image.glob("usr/src/linux-headers-*-amd64")
    source = tarball("echo '#error drift' >>fs/fuse/xattr.c")
    assert "does not compile for this kernel" in refusal("build", real, scratch / "out", source)
