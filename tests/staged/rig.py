# SPDX-License-Identifier: Apache-2.0
"""What the tests of the staged store share."""

import os

import pytest

from model.syscalls import opened

STAGED = [pytest.mark.stores("ceph"), pytest.mark.once, pytest.mark.spares_guest]
MIB = 1 << 20


def write_synced(path, data):
    with opened(path, os.O_WRONLY | os.O_CREAT) as file:
        assert os.write(file, data) == len(data)
        os.fsync(file)


def fsync(path):
    with opened(path) as file:
        os.fsync(file)


def backlog(tenant):
    return tenant.status()["backlog"]


def lose_host(clone):
    """Nothing is left but what is in Ceph."""
    clone.tenant.kill()
    clone.unmount()
