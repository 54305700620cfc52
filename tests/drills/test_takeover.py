# SPDX-License-Identifier: Apache-2.0
"""Moving a container between hosts, with its owner's consent or without."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from crash.shim import Fault, Shim
from drills import host
from drills.cluster import DRILL
from harness import tree
from harness.images import add_every_kind, noise
from harness.programs import wait_until
from harness.store import Layer
from model.syscalls import outcome
from mount import backlogs
from mount.backlogs import record_of

pytestmark = DRILL


def take_over(clone, *arguments):
    arguments = arguments or ("-o", clone.option_string())
    return clone.tenant.run("tenantctl", "takeover", *arguments, check=False)


def assert_taken(result):
    assert result.returncode == 0, result.stderr
    assert "is free now" in result.stdout and host.NAME in result.stdout


def assert_refused(result, cause):
    assert result.returncode == 1 and cause in result.stderr, result.stderr
    assert len(result.stderr.splitlines()) == 1


def write_synced(path, data):
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def test_a_container_that_moves_between_hosts_keeps_its_tree(far, store, mount):
    clone = mount.prepare(add_every_kind(store.layer({"big": noise(3 << 20)})))
    there = far.mount(clone)
    (there / "new").write_bytes(noise(100_000, 1))
    with (there / "big").open("r+b") as file:
        file.write(b"one block")
    (there / "etc/motd").chmod(0o600)
    (there / "usr").rename(there / "moved")
    (there / "lib").unlink()
    before = tree.snapshot(there)

    far.run("umount", clone.path)
    clone.mount()
    assert tree.differences(clone.snapshot(), before, ignore={"ctime"}) == []

    (clone / "new").write_text("changed here")
    before = clone.snapshot()
    clone.unmount()
    assert tree.differences(tree.snapshot(far.mount(clone)), before, ignore={"ctime"}) == []


def test_a_takeover_frees_the_layers_of_a_dead_host(far, cluster, store, mount):
    clone = mount.prepare(store.layer())
    write_synced(far.mount(clone) / "file", b"kept")
    address = record_of(clone.upper)[1].split()[-1].decode()
    assert_refused(clone.try_mount(), "tenantctl takeover")
    far.crash()

    assert_taken(take_over(clone))
    assert address in cluster.blocklisted()
    assert (clone.mount() / "file").read_text() == "kept"


def slow_down(far):
    (setting,) = (f"{key}={value}" for key, value in backlogs.SLOW.items())
    far.run(host.BIN / "tenantctl", "set", far.tenant.name, setting)


def test_a_container_that_moves_between_hosts_takes_its_backlog_along(far, store, mount):
    clone = mount.prepare(store.layer(), checked=None)
    there = far.mount(clone)
    slow_down(far)
    backlogs.fill(there)
    far.run("umount", clone.path)
    assert backlogs.files_in(clone.mount().path) == backlogs.FILES
    wait_until(lambda: not far.status()["backlog"]["mounts"], "the old owner to let go")
    assert far.status()["losses"] == 0
    # Before the other host crashes, which would leave the MDS waiting for its capabilities.
    clone.unmount()
    clone.tenant.sync()
    backlogs.assert_plain(clone.upper)


@pytest.mark.parametrize("state", ["mounted", "unmounted"])
def test_what_was_synced_only_into_the_log_outlasts_its_host(far, store, mount, state):
    clone = mount.prepare(store.layer(), checked=None)
    there = far.mount(clone)
    slow_down(far)
    backlogs.fill(there)
    if state == "unmounted":
        far.run("umount", clone.path)
    assert far.status()["backlog"]["bytes"] and backlogs.has_log(clone.upper)
    far.crash()

    assert_taken(take_over(clone))
    assert backlogs.files_in(clone.mount().path) == backlogs.FILES
    clone.tenant.sync()
    backlogs.assert_plain(clone.upper)


def test_an_owner_whose_layer_was_taken_frees_its_backlog(far, store, mount):
    clone, size = mount.prepare(store.layer()), 16 << 20
    there = far.mount(clone)
    slow_down(far)
    for number in range(64):
        (there / str(number)).write_bytes(bytes([1]) * (size // 64))
    assert backlogs.ledger_bytes(far.tenant) > size * 3 // 4
    assert_taken(take_over(clone))
    wait_until(lambda: far.status()["mounts"][0]["state"] == "failed", "the owner to give up")
    wait_until(lambda: backlogs.ledger_bytes(far.tenant) < size // 4, "the ledger to shrink")


@pytest.mark.parametrize("state", ["frozen", "running"])
def test_an_owner_whose_layer_was_taken_writes_nothing_more(far, store, mount, state):
    clone = mount.prepare(store.layer({"base": "image"}))
    there = far.mount(clone)
    write_synced(there / "file", b"synced")
    # A child would close its copy of a descriptor in the mount, and so wait for the frozen daemon.
    (there / "unsynced").write_text("may be lost")
    with (there / "file").open("r+b") as file:
        file.write(b"stale!")

    def move_here():
        assert_taken(take_over(clone))
        clone.mount()
        assert (clone / "file").read_text() in ("synced", "stale!")
        write_synced(clone / "file", b"newest")
        (clone / "unsynced").unlink(missing_ok=True)
        clone.tenant.sync()
        return clone.upper.snapshot(), clone.work.snapshot()

    if state == "frozen":
        with far.frozen():
            stored = move_here()
    else:
        stored = move_here()

    wait_until(lambda: far.status()["mounts"][0]["state"] == "failed", "the owner to give up")
    assert "taken over" in far.status()["mounts"][0]["cause"]
    assert outcome((there / "file").write_text, "late") == "EIO"
    assert outcome((there / "other").mkdir) == "EIO"
    far.run("umount", clone.path)
    far.run(host.BIN / "tenantctl", "stop", far.tenant.name, check=False)
    assert (clone.upper.snapshot(), clone.work.snapshot()) == stored
    assert (clone / "file").read_text() == "newest"


def test_a_takeover_leaves_the_owners_other_mounts_working(far, store, mount):
    taken, other = mount.prepare(store.layer()), mount.prepare(store.layer())
    far.mount(taken)
    there = far.mount(other)
    (there / "file").write_text("unsynced")
    assert_taken(take_over(taken))
    write_synced(there / "later", b"works")
    assert (there / "file").read_text() == "unsynced"
    assert sorted(each["state"] for each in far.status()["mounts"]) == ["failed", "served"]
    assert far.status()["losses"] == 1


def test_a_takeover_fences_a_successor_that_got_in_between(far, store, mount, new_tenant, scratch):
    shim = Shim(scratch)
    clone = mount.prepare(store.layer(), tenant=new_tenant(env=shim.environment))
    there = far.mount(clone)
    with ThreadPoolExecutor() as pool:
        with shim.armed(Fault.HOLD, 1):
            result = pool.submit(take_over, clone)
            wait_until(lambda: shim.hit, "the takeover to have fenced the owner")
            write_synced(there / "file", b"by the successor")
            assert far.status()["restarts"] == 1
        assert_taken(result.result())
    wait_until(lambda: far.status()["mounts"][0]["state"] == "failed", "the owner to give up")
    assert (clone.mount() / "file").read_text() == "by the successor"


def test_a_takeover_takes_one_directory_or_a_volume(far, store, mount, scratch):
    clone, volume = mount.prepare(store.layer()), store.layer(name="a,b:c")
    far.mount(clone)
    options = f"volume={volume.spec},consistency=exclusive,tenant="
    (point := scratch / "volume").mkdir()
    far.run(host.BIN / "tenantfs", point, "-o", options + far.tenant.name)
    far.crash()

    assert_taken(take_over(clone, "-o", options + clone.tenant.name))
    assert record_of(volume)[1] == b"free"
    for layer in clone.upper, clone.work:
        assert_taken(take_over(clone, "-o", f"tenant={clone.tenant.name}", layer.spec))
    clone.mount()


def test_a_takeover_with_a_key_that_cannot_fence_changes_nothing(far, cluster, store, mount):
    clone = mount.prepare(store.layer())
    there = far.mount(clone)
    keyring = clone.tenant.home / "keyring"
    cluster.make_key(clone.tenant.name, keyring)
    clone.options = f"ceph_id={clone.tenant.name},ceph_keyring={keyring}"
    record = record_of(clone.upper)

    assert_refused(take_over(clone), "osd blocklist")
    write_synced(there / "file", b"still the owner")
    assert record_of(clone.upper) == record

    rights = f"allow rw path=/{store.root.name}"
    caps = "mon", 'allow r, allow command "osd blocklist"', "mds", rights, "osd", "allow rw"
    cluster.ceph("auth", "caps", f"client.{clone.tenant.name}", *caps)
    assert_taken(take_over(clone))


def test_a_takeover_fences_nobody_unless_another_daemon_owns_that_very_layer(
    far, cluster, store, local_store, mount
):
    image, fenced = store.layer(), cluster.blocklisted()
    clone = mount.prepare(image)
    assert "has no owner" in take_over(clone).stdout
    assert clone.tenant.processes() == []
    assert os.listxattr(clone.upper.path) == []

    clone.mount()
    assert_refused(take_over(clone), "this very tenant")
    clone.unmount()
    clone.tenant.sync()
    assert "has no owner" in take_over(clone).stdout

    assert_refused(take_over(mount.prepare(image, upper=local_store.layer())), "local layer")
    assert_refused(take_over(mount.prepare(image, upper=False)), "nothing to take over")

    far.mount(clone)
    name, record = record_of(clone.upper)
    copy = mount.prepare(image)
    os.setxattr(copy.upper.path, name, record)
    assert "is free now" not in take_over(copy).stdout
    (clone.upper / ".snap/old").mkdir()
    snapshot = mount.prepare(image, upper=Layer(store, clone.upper / ".snap/old"))
    assert_refused(take_over(snapshot), "Read-only")

    # The first would blocklist every client on that host, and the second a server.
    head, address = record.rsplit(b" ", 1)
    machine = address.split(b":")[0]
    for bad in machine + b":0/0", machine + b":6800/1", machine + b":0/4294967296", b"":
        os.setxattr(clone.upper.path, name, head + b" " + bad)
        assert_refused(take_over(clone), "does not name")
    assert cluster.blocklisted() == fenced
