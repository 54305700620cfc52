# SPDX-License-Identifier: Apache-2.0
"""The harness's own checks can fail, and its stores keep what they are given."""

import os
import signal

import pytest

from harness import images, tree
from harness.programs import wait_until

TAMPERING = {
    "missing": lambda layer: (layer / "run/fifo").unlink(),
    "unexpected": lambda layer: layer.file("new"),
    "content": lambda layer: layer.file("etc/tagged", "TAGGED"),
    "mode": lambda layer: layer.set("tmp", mode=0o777),
    "owner": lambda layer: layer.set("lib", owner=(5, 7)),
    "mtime": lambda layer: layer.set("etc/motd", mtime_ns=1_234_567_890_123_456_788),
    "xattrs": lambda layer: layer.set("etc/tagged", xattrs={"user.note": b"lost"}),
    "links": lambda layer: layer.link("third", "etc/motd"),
}


@pytest.mark.modes("off")
@pytest.mark.host_only("it does not depend on the kernel")
def test_a_snapshot_notices_each_kind_of_difference(store):
    layer = images.add_every_kind(store.layer())
    for word, tamper in TAMPERING.items():
        before = layer.snapshot()
        assert not tree.differences(layer.snapshot(), before)
        tamper(layer)
        assert any(f": {word}" in line for line in tree.differences(layer.snapshot(), before))


@pytest.mark.once
def test_dropping_caches_makes_the_kernel_ask_again(store, mount, tenant):
    clone = mount(store.layer({"dir/file": "content"}))

    def lookups():
        with tenant.counting() as counts:
            (clone / "dir/file").read_text()
        return counts.upcalls["lookup"] + counts.answers["lookup"]

    assert [lookups(), lookups()] == [2, 0]
    clone.drop_caches()
    assert lookups() == 2


@pytest.mark.once
def test_a_changed_lower_layer_is_reported(store, mount):
    image = store.layer({"file": "old"})
    clone = mount(image)
    image.file("file", "new")
    with pytest.raises(AssertionError, match="a lower layer changed"):
        clone.unmount()


@pytest.mark.once
def test_a_dead_daemon_and_a_sanitizer_report_are_problems(store, mount, new_tenant):
    tenant = new_tenant()
    clone = mount(store.layer(), tenant=tenant)
    clone.unmount()
    os.kill(tenant.pid, signal.SIGKILL)
    problems = []
    wait_until(lambda: problems.extend(tenant.take_problems()) or problems, "the death to show")
    assert problems == [f"the daemon of {tenant.name} died"]

    (tenant.home / "sanitizer.1").write_text("report")
    assert tenant.take_problems() == ["report"]


@pytest.mark.once
def test_a_successor_or_a_new_keeper_hides_no_death(store, mount, new_tenant):
    tenant = new_tenant()
    mount(store.layer(), tenant=tenant)
    tenant.daemon.send(signal.SIGKILL)
    tenant.daemon.wait("the daemon")
    for ending in tenant.stop, tenant.kill, tenant.fail_over:
        with pytest.raises(AssertionError, match="died"):
            ending()
    with pytest.raises(AssertionError, match="1 daemons died"):
        tenant.expect_successor(deaths=2)

    tenant.keeper.send(signal.SIGKILL)
    tenant.keeper.wait("the keeper")
    dead = tenant.keeper.pid
    assert tenant.take_problems() == [f"the keeper of {tenant.name} died"]
    wait_until(lambda: tenant.status()["keeper_pid"] not in (dead, 0, None), "a new keeper")
