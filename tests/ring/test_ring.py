# SPDX-License-Identifier: Apache-2.0
"""The option io_uring: requests come over rings, and such a mount ends with its daemon."""

import contextlib
import errno
import mmap
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from failover.crashes import started
from harness import kernel
from harness.images import noise
from harness.programs import BUILD, wait_until
from model import runner
from model.effort import scaled
from rig import uring

pytestmark = [pytest.mark.xdist_group("ring"), pytest.mark.guest_once]

CPUS = sorted(os.sched_getaffinity(0))
MIB = 1 << 20
# More than the threads that a CPU starts with.
READERS = 8
MNT_FORCE = 1
OPENS_READ_NOTHING = "share=none,bpf=off"
THROTTLED = pytest.mark.host_only("it mounts without the fast path")
# Every other page, so that each is a request of its own.
DIRTIER = """
import mmap, sys
file, count = open(sys.argv[1], "w+b"), int(sys.argv[2])
file.truncate(2 * count * mmap.PAGESIZE)
pages = mmap.mmap(file.fileno(), 0)
pages[:: 2 * mmap.PAGESIZE] = count * b"x"
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def offered():
    if not uring.PARAMETER.exists():
        pytest.skip("this kernel's FUSE has no io_uring")
    with uring.parameter(True):
        yield


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()


@pytest.fixture
def ring_mount(offered, mount):
    """As `mount`, and the clone is known to use io_uring."""

    def make(*lowers, options="", **keywords):
        clone = mount(*lowers, options=f"io_uring,{options}", **keywords)
        assert (status_of(clone)["io_uring"], status_of(clone)["no_io_uring"]) == (True, None)
        return clone

    return make


def status_of(clone):
    mounts = clone.tenant.status()["mounts"]
    [found] = [each for each in mounts if each["mountpoint"] == str(clone.path)]
    return found


def status_text(tenant):
    return tenant.run("tenantctl", "status", tenant.name).stdout


def texts_of(tenant, pattern):
    """Threads and descriptors may go while they are listed."""
    texts = {}
    directory, name = pattern.split("*")
    for each in os.listdir(f"/proc/{tenant.pid}/{directory}"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            texts[int(each)] = Path(f"/proc/{tenant.pid}/{directory}{each}{name}").read_text()
    return texts


def ring_threads(tenant):
    return [tid for tid, name in texts_of(tenant, "task/*/comm").items() if "-ring" in name]


def submissions(tenant):
    """For each io_uring that the daemon has."""
    infos = "".join(texts_of(tenant, "fdinfo/*").values())
    return [int(count) for count in re.findall(r"^SqTail:\s*(\d+)", infos, re.MULTILINE)]


def on_cpu(cpu, function):
    def pinned():
        os.sched_setaffinity(0, {cpu})
        return function()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(pinned).result()


@contextlib.contextmanager
def dirty_pages(path, count):
    """Another process holds them: a child of this one would flush them as it starts."""
    # FUSE's small share of the dirty pages shrinks further while others write, and they would go.
    device = path.parent.stat().st_dev
    limits = Path(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}")
    (limits / "strict_limit").write_text("0")
    (limits / "max_ratio").write_text("100")
    command = [sys.executable, "-Sc", DIRTIER, path, str(count)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield


def refuse_ring(tenant, number):
    library = BUILD / "tests/refusal.so"
    tenant.env |= {"LD_PRELOAD": str(library), "TENANTFS_REFUSED_RING": str(number)}


@contextlib.contextmanager
def throttled_readers(clone, count):
    """Programs on one CPU whose reads of CephFS the daemon holds, for minutes if need be.

    The clone needs OPENS_READ_NOTHING, or the daemon would wait to see whether a file is ELF.
    """

    def reads():
        return clone.tenant.stats()["ops"]["read"]["upcalls"]

    clone.tenant.set(ceph_bytes_per_second="4K")
    with contextlib.ExitStack() as stack:
        readers = []
        try:
            for number in range(count):
                before = reads()
                command = "dd", f"if={clone / str(number)}", "iflag=direct", "bs=1M", "count=1"
                pinned = started("taskset", "-c", str(CPUS[0]), *command, stderr=subprocess.PIPE)
                readers.append(stack.enter_context(pinned))
                wait_until(lambda before=before: reads() > before, "the read to reach the daemon")
            yield readers
        finally:
            clone.tenant.run(
                "tenantctl", "set", clone.tenant.name, "ceph_bytes_per_second=none", check=False
            )


@pytest.mark.stores("local")
def test_requests_of_every_cpu_go_over_the_ring_and_are_counted(store, ring_mount, tenant):
    clone = ring_mount(store.layer())
    with tenant.counting() as counts:
        for cpu in CPUS:
            on_cpu(cpu, lambda: [os.statvfs(clone) for _ in range(300)])
    assert counts.upcalls["statfs"] == 300 * len(CPUS)
    wait_until(lambda: sum(submissions(tenant)) >= 300 * len(CPUS), "a submission for each reply")
    assert ", io_uring)" in status_text(tenant)


@pytest.mark.timeout(300)
def test_random_operations_match_a_plain_directory(offered, store, tenant, scratch):
    tenant.mount_options = "io_uring"
    for seed in range(scaled(guest=1, host=2, long=20)):
        assert runner.explore(seed, 200, store, tenant, scratch)[1] is None


def test_large_reads_and_writes_from_several_cpus_keep_their_bytes(store, ring_mount):
    old = {str(number): noise(3 * MIB + number, number) for number in range(4)}
    clone = ring_mount(store.layer(old))

    def change(name):
        path, patch = clone / name, noise(2 * MIB + 1, 10 + int(name))
        assert path.read_bytes() == old[name]
        with path.open("r+b", 0) as file:
            assert os.pwrite(file.fileno(), patch, 4097) == len(patch)
        os.setxattr(path, "user.long", patch[:2000])
        assert os.getxattr(path, "user.long") == patch[:2000]
        return old[name][:4097] + patch + old[name][4097 + len(patch) :]

    def change_on_its_cpu(name):
        return on_cpu(CPUS[int(name) % len(CPUS)], lambda: change(name))

    with ThreadPoolExecutor(len(old)) as pool:
        expected = dict(zip(old, pool.map(change_on_its_cpu, old), strict=True))
    clone.drop_caches()
    for name, content in expected.items():
        assert (clone / name).read_bytes() == content
        direct = "dd", f"if={clone / name}", "iflag=direct", "bs=2M", "status=none"
        assert subprocess.check_output(direct) == content


@pytest.mark.stores("ceph")
@THROTTLED
def test_blocked_requests_do_not_stall_others_of_their_cpu(store, ring_mount, tenant):
    files = {str(number): noise(MIB, number) for number in range(READERS)}
    clone = ring_mount(store.layer(files), options=OPENS_READ_NOTHING)
    with throttled_readers(clone, READERS) as readers:
        on_cpu(CPUS[0], (clone / "directory").mkdir)
        assert all(reader.poll() is None for reader in readers)
        tenant.set(ceph_bytes_per_second="none")
        assert [reader.communicate()[0] for reader in readers] == list(files.values())


@pytest.mark.stores("local")
def test_an_unmount_leaves_no_threads_or_rings(store, ring_mount, tenant):
    clone = ring_mount(store.layer({"file": "old"}))
    assert len(ring_threads(tenant)) >= 4 * len(CPUS)
    (clone / "file").write_text("new")
    clone.unmount()
    tenant.sync()
    wait_until(lambda: not ring_threads(tenant), "the threads to end")
    assert not submissions(tenant)


@pytest.mark.stores("local")
def test_a_stop_ends_a_mount_that_is_in_use(store, ring_mount, tenant):
    clone = ring_mount(store.layer())
    with started("sh", "-c", "echo new >file; echo; read _; ! mkdir late 2>&-", cwd=clone) as user:
        user.stdout.readline()
        tenant.stop()
        user.communicate(b"\n")
        assert user.returncode == 0
    assert (clone.mount() / "file").read_text() == "new\n"


@pytest.mark.stores("ceph")
@pytest.mark.parametrize("cpu", CPUS[:2])
@pytest.mark.parametrize("command", ["sync", "stop"])
def test_mapped_pages_are_written_before_a_command_returns(store, ring_mount, tenant, command, cpu):
    """The limit makes them queue up, and from another CPU the command's own requests pass them."""
    clone, count = ring_mount(store.layer()), 512
    tenant.set(ceph_bytes_per_second="1M")
    with dirty_pages(clone / "file", count):
        assert tenant.stats()["backend_write_bytes"] < mmap.PAGESIZE
        on_cpu(cpu, getattr(tenant, command))
        if command == "sync":
            assert tenant.stats()["backend_write_bytes"] >= count * mmap.PAGESIZE
        assert (clone.upper / "file").read_bytes().count(b"x") == count


@pytest.mark.stores("local")
def test_no_descriptor_writes_to_its_layer_once_it_has_ended(store, ring_mount, tenant):
    clone = ring_mount(store.layer())
    fd = os.open(clone / "file", os.O_WRONLY | os.O_CREAT)
    tenant.fail_over()
    with pytest.raises(OSError):
        os.write(fd, b"late")
    with contextlib.suppress(OSError):
        os.close(fd)
    clone.remount()
    assert (clone / "file").read_bytes() == b""


@pytest.mark.stores("local")
def test_its_threads_keep_to_the_cpus_of_the_tenant(store, ring_mount, tenant):
    if len(CPUS) < 2:
        pytest.skip("it needs two CPUs")
    first = ring_mount(store.layer())
    tenant.set(cpus=CPUS[0])
    second = ring_mount(store.layer())
    for clone in first, second:
        for cpu in CPUS:
            on_cpu(cpu, (clone / f"from{cpu}").mkdir)
    assert {cpu for tid in ring_threads(tenant) for cpu in os.sched_getaffinity(tid)} == {CPUS[0]}


def test_it_ends_with_its_daemon_and_loses_nothing_while_others_go_on(
    store, ring_mount, mount, tenant
):
    image = store.layer({"old": noise(MIB)})
    clone, other = ring_mount(image), mount(image)
    for each in clone, other:
        (each / "new").write_text("not synced")
        with (each / "old").open("r+b") as file:
            file.write(b"changed")
    with contextlib.ExitStack() as stack:
        with tenant.without_daemon():
            waiter = stack.enter_context(started("mkdir", clone / "late", stderr=subprocess.PIPE))
            # It fails at once if it comes before the kernel has cancelled the rings.
            place = Path(f"/proc/{waiter.pid}/wchan")
            wait_until(
                lambda: waiter.poll() or re.search("request_wait|fuse", place.read_text()),
                "the program to reach the mount",
            )
        assert waiter.wait(30) == 1
    with pytest.raises(OSError) as refusal:
        os.statvfs(clone)
    assert refusal.value.errno in (errno.ENOTCONN, errno.ECONNABORTED, errno.ECANCELED)

    assert status_of(other)["state"] == "served"
    assert tenant.status()["disconnected"] == [{"mountpoint": str(clone.path)}]
    assert re.search(rf"disconnected +{re.escape(str(clone.path))} ", status_text(tenant))
    clone.remount()
    assert status_of(clone)["io_uring"]
    assert (tenant.status()["disconnected"], tenant.status()["losses"]) == ([], 0)
    for each in clone, other:
        assert sorted(os.listdir(each)) == ["new", "old"]
        assert (each / "new").read_text() == "not synced"
        assert (each / "old").read_bytes() == b"changed" + noise(MIB)[7:]


@pytest.mark.stores("ceph")
@THROTTLED
@pytest.mark.parametrize("failover", ["on", "off"])
def test_a_request_in_progress_fails_when_the_daemon_dies(store, ring_mount, new_tenant, failover):
    tenant = new_tenant(failover=failover)
    image = store.layer({"0": noise(MIB)})
    clone = ring_mount(image, upper=False, tenant=tenant, options=OPENS_READ_NOTHING)
    with throttled_readers(clone, 1) as [reader]:
        (tenant.fail_over if failover == "on" else tenant.kill)()
        assert reader.wait(30) == 1
    clone.unmount()


@pytest.mark.stores("ceph")
@THROTTLED
def test_a_sync_fails_if_it_ends_with_its_daemon_meanwhile(store, ring_mount, tenant):
    """The reader stands for pages on their way: the daemon holds a sync until either is done."""

    def statfs_calls():
        return tenant.stats()["ops"].get("statfs", {}).get("upcalls", 0)

    clone = ring_mount(store.layer({"0": noise(MIB)}), options=OPENS_READ_NOTHING)
    command, before = (tenant.bin / "tenantctl", "sync", tenant.name), statfs_calls()
    with (
        throttled_readers(clone, 1),
        started(*command, env=tenant.env, stderr=subprocess.PIPE) as sync,
    ):
        wait_until(lambda: statfs_calls() > before, "it to push the pages")
        place = Path(f"/proc/{sync.pid}/wchan")
        wait_until(lambda: "unix_stream" in place.read_text(), "it to wait for the daemon")
        tenant.fail_over()
        assert sync.wait(30) == 1
        assert f"{clone.path} uses io_uring and its daemon died" in sync.stderr.read().decode()
    clone.unmount()


@pytest.mark.stores("ceph")
@THROTTLED
def test_a_forced_unmount_frees_a_waiting_program(store, ring_mount, tenant):
    clone = ring_mount(store.layer({"0": noise(MIB)}), upper=False, options=OPENS_READ_NOTHING)
    with throttled_readers(clone, 1) as [reader]:
        kernel.umount(clone.path, MNT_FORCE | kernel.MNT_DETACH)
        assert reader.wait(30) == 1
    wait_until(lambda: not ring_threads(tenant), "the threads to end")


@pytest.mark.stores("local")
def test_a_restart_is_refused_until_it_is_unmounted(store, ring_mount, tenant):
    clone = ring_mount(store.layer())
    result = tenant.run("tenantctl", "restart", tenant.name, check=False)
    assert result.returncode == 1 and f"{clone.path} uses io_uring" in result.stderr
    (clone / "directory").mkdir()
    clone.unmount()
    tenant.restart()
    assert not tenant.status()["disconnected"]


def assert_falls_back(clone, reason):
    assert not status_of(clone)["io_uring"] and reason in status_of(clone)["no_io_uring"]
    assert ", no io_uring: " in status_text(clone.tenant)
    (clone / "file").write_text("new")
    clone.tenant.fail_over()
    (clone / "file").rename(clone / "moved")
    assert not status_of(clone)["io_uring"] and status_of(clone)["no_io_uring"]
    assert not ring_threads(clone.tenant)


@pytest.mark.stores("local")
def test_where_the_kernel_does_not_offer_it_the_mount_is_an_ordinary_one(store, mount):
    exists = uring.PARAMETER.exists()
    with uring.parameter(False) if exists else contextlib.nullcontext():
        clone = mount(store.layer(), options="io_uring")
    assert_falls_back(clone, "enable_uring" if exists else "Linux 6.14")


@pytest.mark.stores("local")
def test_so_it_is_where_the_daemon_may_not_use_io_uring(offered, store, mount, tenant):
    refuse_ring(tenant, 1)
    assert_falls_back(mount(store.layer(), options="io_uring"), "Operation not permitted")


@pytest.mark.stores("local")
def test_a_mount_without_the_option_does_not_use_it(offered, store, mount, tenant):
    clone = mount(store.layer())
    assert (status_of(clone)["io_uring"], status_of(clone)["no_io_uring"]) == (False, None)
    assert not ring_threads(tenant)


@pytest.mark.stores("local")
@pytest.mark.parametrize("number", [2, 4])
def test_a_ring_that_cannot_be_started_fails_the_mount(offered, store, mount, tenant, number):
    refuse_ring(tenant, number)
    mount(store.layer())
    clone = mount.prepare(store.layer(), options="io_uring")
    result = clone.try_mount()
    assert result.returncode == 1 and "cannot start FUSE over io_uring" in result.stderr
    assert not clone.is_mounted()
    wait_until(lambda: not ring_threads(tenant), "the threads to end")
    assert status_of(clone.mount())["io_uring"]
