# SPDX-License-Identifier: Apache-2.0
"""Tenants share nothing."""

import contextlib
import json
import os
import stat

import pytest

from harness import images
from harness.programs import bpftool, run
from harness.store import Store

pytestmark = [pytest.mark.once, pytest.mark.stores("ceph")]

SECRET = b"the first tenant's secret " * 1000


def use_fully(mount, image, tenant, clone):
    """Cold and warm reads, changes, and every command that a tenant needs."""
    assert (clone / "cold").read_bytes() == images.noise(300_000)
    with open(clone / "new", "w") as new:
        new.write("new")
        new.flush()
        os.fsync(new.fileno())
    another = mount(image, upper=clone.upper.store.layer(), tenant=tenant)
    assert (another / "warm").read_text() == "warm"
    tenant.run("tenantctl", "warm", another.path)
    tenant.set(cache_size="1G")
    another.unmount()
    tenant.sync()


@pytest.mark.parametrize("fate", ["frozen", "killed"])
@pytest.mark.spares_guest
def test_a_tenant_works_on_whatever_becomes_of_its_neighbour(
    store, mount, new_tenant, session_dir, fate
):
    """They share an image. Ceph would make a change wait in a directory that both have read."""
    home = Store(store.layer(name="home").path, session_dir / "cephfs")
    image = store.layer({"warm": "warm", "cold": images.noise(300_000)})
    victim, survivor = new_tenant(), new_tenant()
    clone = mount(image, upper=home.layer(), tenant=survivor)
    doomed = mount(image, tenant=victim, checked=None)
    doomed.snapshot()
    (doomed / "unsynced").write_text("unsynced")

    with victim.cgroup.frozen() if fate == "frozen" else contextlib.nullcontext():
        if fate == "killed":
            victim.kill()
        use_fully(mount, image, survivor, clone)
        metrics = survivor.run("tenantctl", "metrics").stdout
    assert f'tenantfs_up{{tenant="{survivor.name}"}} 1' in metrics
    assert f'tenantfs_up{{tenant="{victim.name}"}} 0' in metrics
    if fate == "killed":
        doomed.remount()


def test_tenants_have_their_own_daemon_cache_and_maps(store, mount, new_tenant):
    image, tenants = store.layer({"file": images.noise(100_000)}), [new_tenant(), new_tenant()]
    maps = []
    for tenant in tenants:
        mount(image, tenant=tenant).snapshot()
        assert tenant.stats()["backend_read_bytes"] == 100_000, "each fetches for itself"
        (cache,) = tenant.cache_dir.iterdir()
        assert stat.S_IMODE(cache.stat().st_mode) == 0o700
        shown = [run(bpftool(), "-j", "map", "show", "pinned", p) for p in tenant.pin_dir.iterdir()]
        maps.append({json.loads(each.stdout)["id"] for each in shown})
    assert tenants[0].pid != tenants[1].pid
    assert maps[0] and maps[1] and not maps[0] & maps[1]


class Customer:
    """A tenant with a directory in CephFS, and a key for that and, to read, for `shared`."""

    def __init__(self, tenant, ceph_store, cephfs, shared):
        self.tenant = tenant
        home = ceph_store.layer(name="home")
        self.store = Store(home.path, cephfs)
        grants = [home.spec[len("ceph@") :], "rw", shared.spec[len("ceph@") :], "r"]
        keyring = tenant.home / "keyring"
        run("ceph", "fs", "authorize", "cephfs", f"client.{tenant.name}", *grants, "-o", keyring)
        self.options = f"ceph_id={tenant.name},ceph_keyring={keyring}"

    def prepare(self, mount, *lowers, upper=None, options=None):
        upper = upper or self.store.layer(name="upper")
        return mount.prepare(
            *lowers, upper=upper, tenant=self.tenant, options=options or self.options
        )


@pytest.fixture
def shared(store):
    return store.layer({"base/etc/motd": "hello"})


@pytest.fixture
def new_customer(store, session_dir, new_tenant, shared):
    made = []

    def make():
        made.append(Customer(new_tenant(), store, session_dir / "cephfs", shared))
        return made[-1]

    yield make
    for customer in made:
        run("ceph", "auth", "rm", f"client.{customer.tenant.name}")


@pytest.mark.spares_guest
def test_a_restricted_key_reaches_each_of_its_directories(mount, new_customer, shared):
    customer = new_customer()
    base = type(shared)(shared.store, shared / "base")
    clone = customer.prepare(mount, customer.store.layer({"app": "app"}), base).mount()
    assert (clone / "etc/motd").read_text() == "hello"
    with open(clone / "etc/motd", "a") as motd:
        motd.write(" there")
        motd.flush()
        os.rename(clone / "app", clone / "etc/app")
        os.fsync(motd.fileno())
    assert os.statvfs(clone.path).f_bsize

    customer.tenant.kill()
    clone.remount()
    assert (clone / "etc/motd").read_text() == "hello there"
    assert (clone / "etc/app").read_text() == "app"


@pytest.mark.spares_guest
def test_neither_tenant_reaches_the_others_layers(mount, new_customer, shared):
    customers = [new_customer(), new_customer()]
    secrets = [SECRET, SECRET.replace(b"first", b"other")]
    clones = []
    for customer, secret in zip(customers, secrets, strict=True):
        clones.append(customer.prepare(mount, customer.store.layer({"s": secret}), shared).mount())
        assert (clones[-1] / "s").read_bytes() == secret

    for thief, owner, clone, secret in zip(
        customers, customers[::-1], clones[::-1], secrets[::-1], strict=True
    ):
        image = clone.lowers[0]
        climbing = thief.store.layer()
        climbing.spec += f"/../../{image.path.parent.name}/{image.path.name}"
        link = thief.store.layer()
        link.path.rmdir()
        link.path.symlink_to(image.spec[len("ceph@") :])
        attempts = [
            (thief.prepare(mount, link), "symbolic links"),
            (thief.prepare(mount, image), "refused access"),
            (thief.prepare(mount, clone.upper), "refused access"),
            (thief.prepare(mount, climbing), "refused access"),
            (thief.prepare(mount, shared, upper=owner.store.layer()), "refused access"),
            # The owner's daemon has the image cached, and takes no key but its own.
            (owner.prepare(mount, image, options=thief.options), "another Ceph identity"),
        ]
        for attempt, cause in attempts:
            result = attempt.try_mount()
            assert result.returncode > 0 and cause in result.stderr, result.stderr

        def cached_by(customer):
            return [path.read_bytes() for path in customer.tenant.cache_dir.glob("*/*")]

        assert secret in cached_by(owner) and secret not in cached_by(thief)
