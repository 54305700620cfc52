# SPDX-License-Identifier: Apache-2.0
"""Fixtures of the whole suite, which runs as root in a mount namespace of its own.

    def test_a_write_stays_in_its_clone(store, mount):
        image = store.layer({"etc/motd": "old"})
        first, second = mount(image), mount(image)
        (first / "etc/motd").write_text("new")
        assert (second / "etc/motd").read_text() == "old"

A test that uses `store`, `mode`, `tenant`, `new_tenant` or `mount` runs once for each store and
mode; the markers in pytest.ini narrow that. Every test fails on a new kernel warning, and a test
with a tenant also if its daemon or keeper died unasked, or a sanitizer reported. At the end of a
test that mounted, a fresh mount must show the same tree, and the lower layers must be unchanged.

Changes may reach an upper layer late, in CephFS even after the unmount. So a test that goes behind
the daemon uses `clone.stored` in place of `clone.upper`, or calls `clone.settle()` first.
"""

import contextlib
import os
import shutil
import tempfile
import threading
from pathlib import Path

import pytest

from harness import cephfs, cgroups, kernel, matrix, strict_paths
from harness.clone import Mounter
from harness.cluster import Cluster
from harness.programs import CHECKOUT, IN_GUEST
from harness.store import Store
from harness.tenant import Tenant

FAILED = pytest.StashKey[bool]()


def pytest_addoption(parser):
    parser.addoption("--require-ceph", action="store_true", help="fail, not skip, without Ceph")
    parser.addoption("--full-matrix", action="store_true", help="all configurations in the guest")


def pytest_sessionstart(session):
    is_controller = session.config.pluginmanager.has_plugin("dsession")
    if session.config.option.collectonly or is_controller:
        return
    if os.geteuid() != 0:
        raise pytest.UsageError("the suite mounts filesystems, so it must run as root")
    os.umask(0o022)
    strict_paths.install()
    kernel.enter_private_namespace()
    if IN_GUEST:
        kernel.cache_host_directory(CHECKOUT)


def pytest_generate_tests(metafunc):
    if "configuration" in metafunc.fixturenames:
        chosen = matrix.configurations(metafunc.definition, metafunc.config.option.full_matrix)
        metafunc.parametrize("configuration", chosen, ids=str)


def configuration_of(item):
    return item.callspec.params.get("configuration") if hasattr(item, "callspec") else None


def uses_ceph(item):
    if "ceph_store" in item.fixturenames or item.get_closest_marker("own_cluster"):
        return True
    configuration = configuration_of(item)
    return configuration is not None and configuration.store == "ceph"


# First, so that -m sees these markers.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    # `make test` builds the guest's kernel meanwhile, and a worker that waits for it does nothing.
    items.sort(key=lambda item: "kernel_image" in item.fixturenames)
    for item in items:
        if uses_ceph(item):
            item.add_marker(pytest.mark.ceph)
            if item.get_closest_marker("quick_monitor") and not IN_GUEST:
                quick = {"paxos_propose_interval": 0.01, "paxos_min_wait": 0.005}
                item.add_marker(pytest.mark.own_cluster(**quick))
        if item.get_closest_marker("own_cluster"):
            item.add_marker(pytest.mark.host_only("it starts a cluster of its own"))
        spared = item.get_closest_marker("spares_guest") and not item.get_closest_marker("hook")
        if IN_GUEST and spared and not config.option.full_matrix:
            item.add_marker(pytest.mark.skip(reason="the host runs it; --full-matrix does here"))
        if IN_GUEST and (marker := item.get_closest_marker("host_only")):
            reason = marker.args[0] if marker.args else marker.kwargs["reason"]
            item.add_marker(pytest.mark.skip(reason=f"runs on the host only: {reason}"))


def pytest_runtest_setup(item):
    configuration = configuration_of(item)
    needs_hook = item.get_closest_marker("hook") or (configuration and configuration.mode != "off")
    if needs_hook and not kernel.has_hook():
        if IN_GUEST:
            pytest.fail("the guest's kernel has no FUSE BPF hook", pytrace=False)
        pytest.skip("this kernel has no FUSE BPF hook; `make test-guest` runs this")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    if not (yield).get_result().passed:
        item.stash[FAILED] = True


def fail_on(problems):
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


def detach_mounts(directory):
    for point in kernel.mounts_below(directory):
        kernel.umount(point, kernel.MNT_DETACH)


def new_directory(parent, prefix):
    """A directory that every user can enter."""
    directory = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).resolve()
    directory.chmod(0o755)
    return directory


@pytest.fixture(scope="session")
def kernel_log():
    log = kernel.KernelLog()
    yield log
    warnings = log.new_warnings()
    log.close()
    fail_on(warnings)


@pytest.fixture(autouse=True)
def no_kernel_warning(kernel_log):
    yield
    fail_on(kernel_log.new_warnings())


@pytest.fixture(scope="session")
def session_dir():
    """Holds all local files. The guest's other directories are on 9p, which lacks too much."""
    directory = new_directory(os.environ.get("TENANTFS_SCRATCH", "/var/tmp"), "tenantfs-test-")
    yield directory
    detach_mounts(directory)
    if not IN_GUEST:  # The guest's disk goes with it.
        shutil.rmtree(directory)


@pytest.fixture
def scratch(session_dir):
    """An empty local directory that every user can enter. Mounts left in it are detached."""
    directory = new_directory(session_dir, "t")
    yield directory
    detach_mounts(directory)


@pytest.fixture(scope="session")
def local_store(session_dir):
    """The local store, whatever the configuration."""
    return Store(new_directory(session_dir, "store-"))


@pytest.fixture(scope="session")
def ceph_store(request, session_dir, shared_tenants):
    """The CephFS store, whatever the configuration."""
    if "CEPH_CONF" not in os.environ:
        give_up = pytest.fail if request.config.option.require_ceph else pytest.skip
        give_up("CEPH_CONF is not set; run this under tools/with-ceph")
    mountpoint = session_dir / "cephfs"
    with cephfs.mounted(mountpoint):
        root = new_directory(mountpoint, "tenantfs-test-")
        yield Store(root, mountpoint)
        # Daemons go first, since they may still be draining into these layers.
        problems = close_tenants(shared_tenants)
        if "TENANTFS_THROWAWAY_CEPH" not in os.environ:
            shutil.rmtree(root)
    fail_on(problems)


@pytest.fixture(autouse=True)
def own_cluster(request):
    """The harness.cluster.Cluster of a test with this marker. All its fixtures then use that."""
    marker = request.node.get_closest_marker("own_cluster")
    if not marker:
        yield None
        return
    with contextlib.closing(Cluster(**marker.kwargs)) as cluster, cluster.entered():
        yield cluster
        if request.node.stash.get(FAILED, False):
            print(cluster.logs())


@pytest.fixture
def own_ceph_store(own_cluster, scratch):
    mountpoint = scratch / "cephfs"
    with cephfs.mounted(mountpoint):
        yield Store(new_directory(mountpoint, "tenantfs-test-"), mountpoint)


@pytest.fixture
def store(request, configuration, own_cluster):
    """The harness.store.Store of this configuration. `store.kind` is "local" or "ceph"."""
    if own_cluster:
        return request.getfixturevalue("own_ceph_store")
    return request.getfixturevalue(f"{configuration.store}_store")


@pytest.fixture
def mode(configuration):
    """One of "off", "on" and "tiny": bpf=off, bpf=on, and bpf=on with maps that overflow."""
    return configuration.mode


def close_tenants(tenants):
    return [problem for key in list(tenants) for problem in tenants.pop(key).close()]


@pytest.fixture(scope="session")
def shared_tenants(session_dir, kernel_log):
    tenants = {}
    yield tenants
    fail_on(close_tenants(tenants))


@pytest.fixture
def new_cgroup():
    """Makes harness.cgroups.Cgroup objects, which are removed after the test's tenants."""
    made = []

    def make(suffix="", parent=""):
        made.append(cgroups.Cgroup.make(suffix, parent))
        return made[-1]

    yield make
    for cgroup in reversed(made):
        cgroup.remove()


@pytest.fixture
def controllers():
    """Lets the root's children be limited, where the host's cgroup v2 can do that."""
    if not all(map(cgroups.has_controller, ["cpu", "cpuset", "memory"])):
        assert not IN_GUEST, "the guest lacks a cgroup controller"
        pytest.skip("cgroup v2 has no cpu or memory controller here; `make test-guest` runs this")
    (cgroups.ROOT / "cgroup.subtree_control").write_text("+memory")


@pytest.fixture
def private_tenants(request, shared_tenants, new_cgroup):
    """Ends a test's tenants. A signal cannot free a test from a stuck daemon, so this kills it."""
    tenants = {}

    def abort():
        for each in [*tenants.values(), *shared_tenants.values()]:
            each.abort()

    marker = request.node.get_closest_marker("timeout")
    limit = marker.args[0] if marker else request.config.option.timeout
    watchdog = threading.Timer(float(limit or request.config.getini("timeout")) + 5, abort)
    watchdog.start()
    yield tenants
    try:
        problems = [problem for each in shared_tenants.values() for problem in each.take_problems()]
        fail_on(problems + close_tenants(tenants))
    finally:
        watchdog.cancel()


@pytest.fixture
def tenant(request, session_dir, shared_tenants, private_tenants, mode, own_cluster):
    """The harness.tenant.Tenant that all tests of this mode share. Do not stop or change it."""
    if own_cluster:
        return request.getfixturevalue("new_tenant")()
    if mode not in shared_tenants:
        shared_tenants[mode] = Tenant(session_dir, mode)
    return shared_tenants[mode]


@pytest.fixture
def new_tenant(session_dir, private_tenants, mode):
    """Makes private tenants: `new_tenant(env={"LD_PRELOAD": ...}, cache_size="1M")`."""

    def make(env=None, mode=mode, **settings):
        # Maps of the default size are slow to make in the guest.
        small = {"map_entries": 8192, "map_withdrawals": 4096} if mode != "tiny" else {}
        made = Tenant(session_dir, mode, small | settings, env)
        private_tenants[made.name] = made
        return made

    return make


@pytest.fixture
def mount(request, store, tenant, scratch):
    """Makes harness.clone.Clone objects: `mount(top, bottom)`. See harness.clone.Mounter."""
    mounter = Mounter(scratch, store, tenant)
    yield mounter
    if not request.node.stash.get(FAILED, False):
        mounter.finish()
