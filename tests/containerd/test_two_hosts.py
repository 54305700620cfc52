# SPDX-License-Identifier: Apache-2.0
"""Real containerd daemons and containers, on hosts that share a store."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from containerd.host import LABEL
from containerd.registry import Link, archive, digests, shell_layer
from harness.programs import run
from mount import backlogs

pytestmark = [
    pytest.mark.host_only("each starts several containerd daemons"),
    pytest.mark.modes("off"),
    pytest.mark.timeout(600),
]
on_ceph = pytest.mark.stores("ceph")

SHELL = shell_layer()
BIG = random.Random(0).randbytes(300_000)
BASE = archive({"etc/motd": b"old", "etc/gone": b"", "cache/stale": b"", "big": BIG})
APP = archive(
    {"etc/motd": b"new", "etc/.wh.gone": b"", "cache/.wh..wh..opq": b"", "twin": Link("big")}
)
SURVEY = "cat /etc/motd; echo; ls /cache /etc; cmp /big /twin && wc -c </twin; stat -c %h /big"
SURVEYED = ["new", "/cache:", "/etc:", "motd", "300000", "2"]


def remove_image(host, namespace, image):
    host.ctr(namespace, "image", "remove", "--sync", image)


def test_a_second_host_starts_a_container_with_no_download(fleet, registry):
    first, second = fleet.add(), fleet.add()
    image = registry.add(SHELL, BASE, APP)

    first.pull("acme", image)
    assert registry.take_downloads() == digests(SHELL, BASE, APP)
    second.pull("acme", image)
    assert registry.take_downloads() == []
    fleet.expect("acme", *3 * [[first, second]])

    script = f"{SURVEY}; echo mine >/etc/motd; stat -f -c %t /"
    for host in second, first:
        assert host.container("acme", image, script).stdout.split() == [*SURVEYED, "65735546"]
    assert first.status("acme")["pid"] != second.status("acme")["pid"]

    # An image that adds to it costs only what it adds.
    extra = archive({"extra": b"more"})
    larger = registry.add(SHELL, BASE, APP, extra)
    second.pull("acme", larger)
    assert registry.take_downloads() == digests(extra)

    # The layers outlive the host that unpacked them, and go with the last that holds them.
    remove_image(first, "acme", image)
    fleet.expect("acme", *4 * [[second]])
    second.run("tenantctl", "stop", "acme")
    # The container compares, so that the verdict does not rest on ctr's copy of its output.
    expected = " ".join([*SURVEYED, "more"])
    script = f'set -- $({SURVEY}; cat /extra); echo "$*" >&2; test "$*" = "{expected}"'
    second.container("acme", larger, script)
    remove_image(second, "acme", image)
    remove_image(second, "acme", larger)
    fleet.expect("acme")
    assert fleet.names("acme") == []


@on_ceph
def test_kubernetes_gets_its_own_tenants_layers_with_no_download(fleet, registry):
    first, second = fleet.add(), fleet.add(cri=True)
    image = registry.add(SHELL, BASE, APP)
    # This way of pulling does not say which layer it is about to unpack.
    first.ctr("k8s.io", "image", "pull", image)
    second.pull("acme", registry.add(SHELL))
    registry.take_downloads()

    second.pull_as_kubelet(image)
    assert registry.take_downloads() == []
    assert second.container("k8s.io", image, SURVEY).stdout.split() == SURVEYED
    fleet.expect("k8s--io", *3 * [[first, second]])


@on_ceph
def test_hosts_that_unpack_at_once_end_with_one_copy(fleet, registry):
    hosts = fleet.add(), fleet.add()
    image = registry.add(SHELL, BASE, APP)
    # Neither gets a layer until both have asked for one, and so have found the store empty.
    registry.hold_back(SHELL, clients=2)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda host: host.pull("acme", image), hosts))
    assert registry.take_downloads().count(digests(SHELL)[0]) == 2
    fleet.expect("acme", *3 * [hosts])
    for host in hosts:
        assert host.container("acme", image, SURVEY).stdout.split() == SURVEYED


@on_ceph
def test_tenants_share_no_layer(fleet, registry):
    first, second = fleet.add("--label-namespace=other"), fleet.add()
    secret, decoy = archive({"secret": b"acme's"}), archive({"secret": b"other's"})
    image = registry.add(SHELL, secret)
    first.pull("acme", image)
    registry.take_downloads()

    # Naming a layer's digest does not get it, even with acme's name in the image's annotations.
    claim = registry.add(SHELL, decoy, claimed=[SHELL, secret], annotations={LABEL: "acme"})
    assert "wrong diff id" in first.pull("other", claim, check=False).stderr
    fleet.expect("acme", [first], [first])
    # Nor is what it unpacked there for its own tenant, under the name that it claimed.
    assert len(fleet.names("other")) == 1
    registry.take_downloads()

    # A host that has acme's snapshot of a layer gives another tenant that tenant's own.
    second.pull("k8s.io", image)
    assert registry.take_downloads() == digests(SHELL, secret)
    first.pull("k8s.io", image)
    assert registry.take_downloads() == []
    first.ctr("k8s.io", "container", "create", image, "pod", "sh")
    options = first.options("k8s.io", "pod")
    assert "tenant=k8s--io," in options and "/acme/" not in options


@on_ceph
def test_a_label_names_the_tenant_where_that_is_allowed(fleet, registry, session_dir):
    def path(name):
        return f"{fleet.store.spec.removeprefix('ceph@')}/{name}"

    # Each has a key that cannot see the store itself.
    prefix = fleet.store.path.parent.name + fleet.store.path.name
    for tenant, grants in ("k8s--io", []), ("acme", [path("k8s--io"), "r"]):
        fleet.store.dir(tenant)
        keyring = session_dir / f"{prefix}-{tenant}.keyring"
        client = f"client.{prefix}-{tenant}"
        run("ceph", "fs", "authorize", "cephfs", client, path(tenant), "rw", *grants, "-o", keyring)
    keys = f"ceph_id={prefix}-{{tenant}},ceph_keyring={session_dir}/{prefix}-{{tenant}}.keyring"
    host = fleet.add("--label-namespace=k8s.io", "-o", keys, "-o", "cow=file")
    host.add_tenant("acme")
    image = registry.add(SHELL)
    host.pull("k8s.io", image)

    # Neither its name nor its labels make a container pass for a layer that is being unpacked.
    labels = f"{LABEL}=acme", f"containerd.io/snapshot.ref={digests(BASE)[0]}"
    flags = (f"--snapshotter-label={label}" for label in labels)
    host.container("k8s.io", image, "echo hi >/note", *flags, name="extract-a")
    host.run("tenantctl", "sync", "acme")
    (note,) = (fleet.store / "acme").glob("v1/layers/*/fs/note")
    assert note.read_text() == "hi\n"
    fleet.expect("k8s--io", [host])

    host.ctr("k8s.io", "snapshot", "commit", "acmes", "extract-a")
    refused = host.ctr("k8s.io", "snapshot", "prepare", "b", "acmes", check=False)
    assert "has a layer of tenant acme, which tenant k8s--io cannot use" in refused.stderr

    refused = host.container("k8s.io", image, "", f"--snapshotter-label={LABEL}=../x", check=False)
    assert 'bad tenant name "../x"' in refused.stderr
    host.pull("acme", image)
    label = f"--snapshotter-label={LABEL}=k8s--io"
    refused = host.container("acme", image, "", label, check=False)
    assert "namespace acme may not name a tenant" in refused.stderr


@on_ceph
def test_a_container_outlives_the_snapshotter_and_its_changes_can_be_committed(fleet, registry):
    host = fleet.add()
    image = registry.add(SHELL, BASE)
    host.pull("acme", image)
    script = "printf patch | dd of=/big bs=1 seek=150000 conv=notrunc; touch /done; sleep 1000"
    host.container("acme", image, script, "--detach", "--null-io", name="web")

    def execute(script):
        return host.ctr("acme", "task", "exec", "--exec-id=e", "web", "/bin/sh", "-c", script)

    host.restart_snapshotter("acme")
    execute("until [ -e /done ]; do sleep 0.1; done; mv /etc /moved")
    refused = host.ctr("acme", "snapshot", "diff", "web", check=False)
    assert "it is in use by tenant acme" in refused.stderr
    host.ctr("acme", "task", "delete", "--force", "web")
    host.ctr("acme", "snapshot", "commit", "patched", "web")
    host.ctr("acme", "snapshot", "view", "look", "patched")
    point = host.mount("acme", "look")
    root = f"/proc/{host.keeper.pid}/root{point}"
    with open(f"{root}/big", "rb") as big, open(f"{root}/moved/motd") as motd:
        assert (big.read(), motd.read()) == (BIG[:150_000] + b"patch" + BIG[150_005:], "old")
    usage = host.ctr("acme", "snapshot", "usage", "-b", "patched").stdout.split()
    assert int(usage[-2]) == len(BIG)


@on_ceph
def test_a_mounted_snapshot_keeps_its_layers_and_a_crash_leaks_none(fleet, registry):
    host = fleet.add()
    image = registry.add(BASE)
    host.pull("acme", image)
    host.ctr("acme", "container", "create", image, "web", "sh")
    point = host.mount("acme", "web")
    other = registry.add(archive({"other": b""}))
    host.pull("acme", other)
    host.ctr("acme", "container", "delete", "web")
    remove_image(host, "acme", image)
    host.restart_snapshotter("acme")

    # The collector has been round once it has deleted a layer that was removed later.
    remove_image(host, "acme", other)
    fleet.expect("acme", [host], [host])
    assert host.run("cat", f"{point}/etc/motd").stdout == "old"

    host.run("umount", point)
    fleet.expect("acme")


@on_ceph
def test_a_layer_that_may_be_incomplete_is_not_shared(fleet):
    host = fleet.add()
    chain_id = digests(BASE)[0]
    host.ctr("acme", "snapshot", "prepare", f"extract-1 {chain_id}")
    host.run("tenantctl", "stop", "acme")
    refused = host.ctr("acme", "snapshot", "commit", chain_id, f"extract-1 {chain_id}", check=False)
    assert "must be unpacked again" in refused.stderr
    assert fleet.names("acme") == []

    host.ctr("acme", "snapshot", "prepare", f"extract-2 {chain_id}")
    host.ctr("acme", "snapshot", "commit", chain_id, f"extract-2 {chain_id}")
    assert len(fleet.names("acme")) == 1


@on_ceph
def test_a_log_that_cannot_be_applied_stops_only_its_own_commit(fleet):
    host = fleet.add()
    host.ctr("acme", "snapshot", "prepare", "stuck")
    (stored,) = (fleet.store / "acme/v1/layers").glob("*/fs")
    point = host.mount("acme", "stuck")
    root = Path(f"/proc/{host.keeper.pid}/root{point}")
    (root / "full").touch()
    host.run("tenantctl", "sync", "acme")
    backlogs.obstruct(root, stored)

    host.ctr("acme", "snapshot", "prepare", "other")
    other = host.mount("acme", "other")
    host.run("touch", f"{other}/file")
    host.run("umount", other)
    host.ctr("acme", "snapshot", "commit", "done", "other")

    host.run("umount", point)
    refused = host.ctr("acme", "snapshot", "commit", "late", "stuck", check=False)
    assert "a log that cannot be applied" in refused.stderr
    backlogs.unobstruct(stored)
    host.ctr("acme", "snapshot", "commit", "late", "stuck")
    assert os.getxattr(stored, backlogs.FORMAT) == b"1"


@on_ceph
def test_a_dead_hosts_layers_can_be_released(fleet, registry):
    dead, living = fleet.add(), fleet.add()
    image = registry.add(BASE)
    dead.pull("acme", registry.add(BASE, APP))
    living.pull("acme", image)
    dead.snapshotter.kill()

    def command(*words, **options):
        return living.run("tenantfs-snapshotter", *living.arguments, *words, **options)

    rows = [line.split() for line in command("hosts", "acme").stdout.splitlines()[1:]]
    assert sorted(rows) == [["1", living.name], ["2", dead.name]]
    assert "holds no layer" in command("forget", "acme", "nobody", check=False).stderr
    command("forget", "acme", dead.name)
    fleet.expect("acme", [living])
    assert len(fleet.names("acme")) == 1

    # One that dies while it deletes leaves a name on a layer that can no longer be held.
    (holder,) = (fleet.store / "acme").glob("v1/layers/*/holders/*")
    holder.rmdir()
    holder.parent.rmdir()
    registry.take_downloads()
    third = fleet.add()
    third.pull("acme", image)
    assert registry.take_downloads() == digests(BASE)
    fleet.expect("acme", [third])
    (name,) = fleet.names("acme")
    assert name.readlink().name != holder.parent.parent.name

    # If no pull comes upon such a layer, forgetting deletes it, but not one that is being made.
    (holder,) = (fleet.store / "acme").glob("v1/layers/*/holders/*")
    holder.rmdir()
    fleet.store.dir(f"acme/v1/layers/{'0' * 32}/holders")
    assert "half-deleted layers removed: 1" in command("forget", "acme", third.name).stdout
    assert [each.name for each in (fleet.store / "acme/v1/layers").iterdir()] == ["0" * 32]
    assert fleet.names("acme") == []


@on_ceph
def test_a_link_in_a_tenants_directory_is_not_followed(fleet, scratch):
    host = fleet.add()
    (scratch / "outside").mkdir()
    fleet.store.symlink("acme/v1", str(scratch / "outside"))
    refused = host.ctr("acme", "snapshot", "prepare", "web", check=False)
    assert refused.returncode and f"{fleet.store.spec}/acme/v1" in refused.stderr
    assert list((scratch / "outside").iterdir()) == []
