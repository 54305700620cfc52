# SPDX-License-Identifier: Apache-2.0
"""A mount uses the hook that the guest's kernel has, whether that is built in or the module."""

import os
from pathlib import Path

import pytest


@pytest.mark.hook
@pytest.mark.once
@pytest.mark.modes("on")
def test_the_module_is_used_only_by_a_kernel_without_the_patches(store, mount, tenant):
    is_built_in = b"\0fuse_bpf_ops\0" in Path("/sys/kernel/btf/vmlinux").read_bytes()
    mount(store.layer())
    status = tenant.status()
    opened = {os.path.realpath(fd) for fd in Path(f"/proc/{status['pid']}/fd").iterdir()}

    assert status["features"]["bpf"]["enabled"]
    assert opened & {"/dev/fuse", "/dev/fusebpf"} == {
        "/dev/fuse" if is_built_in else "/dev/fusebpf"
    }
