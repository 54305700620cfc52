# SPDX-License-Identifier: Apache-2.0
"""How much the heavy tests do. TENANTFS_LONG=1 runs all of them at full size, in the guest too."""

import os

import pytest

from harness.programs import IN_GUEST, LONG


def scaled(*, guest, host, long):
    return long if LONG else guest if IN_GUEST else host


MODEL_SECONDS = float(os.environ.get("TENANTFS_MODEL_SECONDS", scaled(guest=0, host=0, long=600)))


def _unless_long(marker):
    return pytest.mark.usefixtures() if LONG else marker


heavy = _unless_long(pytest.mark.host_only("it takes too long there; TENANTFS_LONG=1 runs it"))
guest_once = _unless_long(pytest.mark.guest_once)
patient = pytest.mark.timeout(scaled(guest=600, host=400, long=4 * 3600))
