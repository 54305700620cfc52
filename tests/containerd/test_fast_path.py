# SPDX-License-Identifier: Apache-2.0
"""A container of containerd's on the fast path. The other tests leave the guest alone."""

import json

import pytest

from containerd.registry import archive, shell_layer

pytestmark = [pytest.mark.hook, pytest.mark.once, pytest.mark.timeout(900)]


def test_a_container_runs_on_the_fast_path(fleet, registry):
    host, image = fleet.add(), registry.add(shell_layer(), archive({"motd": b"old"}))
    host.pull("acme", image)
    script = "cat /motd; echo new >/motd; sync -f /motd; cat /motd; grep ' / ' /proc/mounts"
    output = host.container("acme", image, script).stdout
    assert output.startswith("oldnew\n") and " / fuse.tenantfs " in output
    ops = json.loads(host.run("tenantctl", "stats", "--json", "acme").stdout)["ops"]
    assert ops["lookup"]["bpf_answers"] and ops["syncfs"]["upcalls"]
