# SPDX-License-Identifier: Apache-2.0
"""A successor keeps the loaded BPF program and its maps, and nothing that was in them."""

import contextlib
import fcntl
import itertools
import os
import signal
import struct
from pathlib import Path

import pytest

from harness import kernel
from harness.images import noise
from harness.programs import BUILD, wait_until
from model.effort import patient, scaled
from model.syscalls import outcome
from rig import calls
from userlib import pinned

pytestmark = [pytest.mark.hook, pytest.mark.modes("on"), pytest.mark.stores("local")]

FILES = {"dir/small": b"small", "dir/tailed": noise(3000), "dir/large": noise(300_000)}
# The commands of bpf(2)
UPDATE, DELETE_BATCH, LINK_CREATE = 2, 27, 28
PROGRAM_BY_ID, MAP_BY_ID, LINK_BY_ID = 13, 14, 30
BY_ID = {"prog_id": PROGRAM_BY_ID, "map_id": MAP_BY_ID, "link_id": LINK_BY_ID}
CONNECTION_ON = 1
SYS_PIDFD_GETFD = 438
NEXT_BACKING = 0x4004E542


@pytest.fixture
def tenant(new_tenant):
    """With no probes, which every daemon loads for itself, and whose ids would be in the way."""
    return new_tenant(accounting="off")


@pytest.fixture
def stop_at(tenant, scratch):
    """Orders bpf_calls.c to stop the next daemon, and returns the file that steers it."""
    path = scratch / "bpf-calls"
    tenant.env |= {"LD_PRELOAD": str(BUILD / "tests/bpf_calls.so"), "TENANTFS_BPF_CALLS": str(path)}

    def order(commands, number, action):
        path.write_text(f"{sum(1 << each for each in commands)} {number} {action}")
        return path

    return order


def objects_of(process):
    """The kind and the id of each BPF object that it has open."""
    found = set()
    for path in Path(f"/proc/{process.pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            fields = dict(line.partition(":")[::2] for line in path.read_text().splitlines())
            kind = next((each for each in ("link_id", "prog_id", "map_id") if each in fields), None)
            if kind:
                found.add((kind, int(fields[kind])))
    return found


def kept(tenant, kind):
    return {number for each, number in objects_of(tenant.keeper) if each == kind}


def exists(kind, number):
    fd = pinned.bpf(BY_ID[kind], "I", number)
    if fd >= 0:
        os.close(fd)
    return fd >= 0


def backing_ids(tenant):
    with contextlib.ExitStack() as stack:
        keeper = calls.pidfd_open(tenant.keeper.pid)
        stack.callback(os.close, keeper)
        fds = Path(f"/proc/{tenant.keeper.pid}/fd").iterdir()
        [number] = [int(each.name) for each in fds if "backing" in os.readlink(each)]
        table = kernel.checked(kernel.libc.syscall(SYS_PIDFD_GETFD, keeper, number, 0))
        stack.callback(os.close, table)
        ids = [0]
        with contextlib.suppress(FileNotFoundError):
            while found := fcntl.ioctl(table, NEXT_BACKING, bytearray(struct.pack("I", ids[-1]))):
                ids.append(found)
    return set(ids[1:])


def change_setting(tenant, key, value):
    others = [line for line in tenant.config_file.read_text().splitlines() if key not in line]
    tenant.config_file.write_text("\n".join([*others, f"{key} = {value}\n"]))


def read_all(clone):
    clone.drop_caches()
    return {f"dir/{each.name}": each.read_bytes() for each in (clone / "dir").iterdir()}


def field_of(pin, name):
    with pinned.opened(pin) as fd:
        fields = Path(f"/proc/self/fdinfo/{fd}").read_text().split()
    return int(fields[fields.index(f"{name}:") + 1])


def is_answering(tenant):
    """After a sweep all connections start at once. A slot's second word is its state."""
    pin = tenant.pin_dir / "connections"
    states = pinned.words(pin)[1 :: field_of(pin, "value_size") // 8]
    return any(state & 0xFFFFFFFF == CONNECTION_ON for state in states)


def assert_bpf_answers(tenant, clone):
    """For a clone that has not been changed."""
    assert read_all(clone) == FILES
    wait_until(lambda: is_answering(tenant), "the sweep")
    with tenant.counting() as counts:
        assert read_all(clone) == FILES
    assert counts.answers["lookup"] and counts.answers["read"], counts
    assert not counts.upcalls["lookup"] and not counts.upcalls["read"], counts


class Clones:
    """Two of one image. `changed` must never show what `plain` has had published."""

    def __init__(self, store, mount, tenant):
        image = store.layer(FILES)
        self.tenant, self.plain, self.changed = tenant, mount(image), mount(image)
        (self.changed / "dir/small").unlink()
        self.files = {name: FILES[name] for name in ("dir/tailed", "dir/large")}
        self._turns = itertools.count()
        self.check()

    def check(self):
        assert_bpf_answers(self.tenant, self.plain)
        assert read_all(self.changed) == self.files
        assert not (self.changed / "dir/small").exists()
        self.files["dir/tailed"] = b"turn %d" % next(self._turns)
        (self.changed / "dir/tailed").write_bytes(self.files["dir/tailed"])
        assert read_all(self.changed) == self.files


@pytest.fixture
def new_clones(store, mount, tenant):
    return lambda: Clones(store, mount, tenant)


def test_the_program_its_maps_and_its_links_are_kept(new_clones, tenant):
    clones = new_clones()
    before = objects_of(tenant.keeper)
    assert (len(kept(tenant, "prog_id")), len(kept(tenant, "link_id"))) == (1, 2)
    for replace in tenant.fail_over, tenant.restart, tenant.replace_keeper, tenant.fail_over:
        replace()
        assert objects_of(tenant.keeper) == before
        clones.check()


def change_entries(tenant):
    change_setting(tenant, "map_entries", 1000)


def change_withdrawals(tenant):
    change_setting(tenant, "map_withdrawals", 1000)


def remove_meter(tenant):
    """The program would go on counting in a map that nobody reads."""
    (tenant.pin_dir / "usage").unlink()


@pytest.mark.parametrize("change", [change_entries, change_withdrawals, remove_meter])
def test_a_program_that_does_not_fit_is_replaced_and_freed(new_clones, tenant, change):
    clones = new_clones()
    old = objects_of(tenant.keeper)
    old.add(("map_id", field_of(tenant.pin_dir / "nodes", "map_id")))
    change(tenant)
    tenant.fail_over()
    new = objects_of(tenant.keeper)
    assert len(new) == len(old) - 1 and not new & old
    clones.check()
    wait_until(lambda: not any(exists(*each) for each in old), "the old objects to be freed")
    tenant.fail_over()
    assert objects_of(tenant.keeper) == new


def test_another_version_loads_its_own_program(new_clones, tenant, install):
    clones = new_clones()
    old = kept(tenant, "prog_id")
    tenant.bin = install("new")
    # A line of source in the object's BTF, so the object differs and still works.
    program = (tenant.bin / "tenantfsd").read_bytes()
    assert b"return answer_lookup(req);" in program
    (tenant.bin / "tenantfsd").write_bytes(
        program.replace(b"return answer_lookup(req);", b"return ANSWER_LOOKUP(req);")
    )
    tenant.restart()
    assert len(kept(tenant, "prog_id") - old) == 1
    clones.check()


def test_failovers_leave_nothing_behind(new_clones, tenant):
    def holdings():
        counts = [pinned.count(pin) for pin in sorted(tenant.pin_dir.iterdir()) if is_fact(pin)]
        return counts, len(objects_of(tenant.daemon)), len(backing_ids(tenant))

    def is_fact(pin):
        return pin.name in ("names", "nodes", "dirents", "contents", "tails_4k", "complete_dirs")

    clones, seen = new_clones(), []
    for _ in range(4):
        assert backing_ids(tenant)
        tenant.fail_over()
        wait_until(lambda: not backing_ids(tenant), "the old backing files to be closed")
        assert pinned.count(tenant.pin_dir / "contents") == 0
        clones.check()
        seen.append(holdings())
    assert all(seen[0][0]) and seen == seen[:1] * len(seen)


def test_mounts_are_served_before_the_maps_are_cleared(stop_at, new_clones, tenant):
    clones = new_clones()
    held = stop_at([DELETE_BATCH], 1, "hold")
    tenant.daemon.send(signal.SIGKILL)
    wait_until(lambda: is_empty_file(held), "the sweep")
    try:
        # Only a daemon answers this.
        assert os.statvfs(clones.plain.path).f_namemax and os.statvfs(clones.changed.path).f_namemax
        assert pinned.count(tenant.pin_dir / "nodes")
    finally:
        held.unlink()
    tenant.expect_successor()
    clones.check()


def is_empty_file(path):
    with contextlib.suppress(FileNotFoundError):
        return not path.stat().st_size
    return False


@patient
def test_a_successor_may_die_before_any_change_to_the_maps(stop_at, new_clones, tenant):
    def contents_count():
        """A successor replaces the pin."""
        with contextlib.suppress(FileNotFoundError):
            return pinned.count(tenant.pin_dir / "contents")
        return -1

    def dies_at(step):
        order = stop_at([UPDATE, DELETE_BATCH], step, "kill")
        tenant.daemon.send(signal.SIGKILL)
        wait_until(lambda: not contents_count() and is_answering(tenant), "a whole sweep")
        has_died = outcome(order.unlink) == "ENOENT"
        tenant.expect_successor(deaths=1 + has_died)
        return has_died

    clones = new_clones()
    before = objects_of(tenant.keeper)
    for step in itertools.count(1, scaled(guest=3, host=1, long=1)):
        if not dies_at(step):
            break
        assert objects_of(tenant.keeper) == before
        clones.check()
    assert step > 10


def test_a_successor_may_die_with_links_to_two_programs(stop_at, new_clones, tenant):
    clones = new_clones()
    old = objects_of(tenant.keeper)
    change_entries(tenant)
    # Two links count the traffic, and the third is the first mount's.
    order = stop_at([LINK_CREATE], 4, "kill")
    tenant.daemon.send(signal.SIGKILL)
    wait_until(lambda: not order.exists(), "the successor to die")
    tenant.expect_successor(deaths=2)
    new = objects_of(tenant.keeper)
    assert len(new) == len(old) and not new & old
    clones.check()
