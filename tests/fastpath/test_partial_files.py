# SPDX-License-Identifier: Apache-2.0
"""BPF reads each block of a partial file from where that block now is."""

import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from blocks.partial import BLOCK, MIB, UNIT, assert_bytes, patched, read_direct, sparse, write
from crash.disks import mount_tmpfs
from crash.shim import Fault, Shim
from harness import kernel
from harness.images import noise
from harness.programs import run, wait_until
from harness.store import Store
from model.effort import scaled
from model.syscalls import opened, outcome, punch_hole

pytestmark = pytest.mark.hook

OLD = noise(2 * MIB + 100)
PIECE = UNIT + BLOCK, noise(BLOCK, 1)
NEW = patched(OLD, PIECE)


def read_all(fd, size, step=MIB):
    return b"".join(os.pread(fd, min(step, size - at), at) for at in range(0, size, step))


@pytest.mark.modes("on")
@pytest.mark.parametrize("when", ["written", "remounted", "lower"])
def test_a_changed_file_is_read_without_the_daemon(store, fresh, mount, tenant, when):
    clone = fresh(store.layer({"file": OLD}))
    write(clone / "file", PIECE)
    if when == "remounted":
        clone.remount()
    elif when == "lower":
        clone = mount.above(clone)

    # Only the windows of an upper layer's file list a last block that is not full.
    size = 2 * MIB if when == "lower" else 3 * MIB
    # A writer is counted until the daemon has handled its close.
    tenant.sync()
    with opened(clone / "file") as fd:
        with tenant.counting() as first:
            assert_bytes(read_all(fd, size, 16 * BLOCK), NEW[:size])
        with tenant.counting() as second:
            assert_bytes(read_all(fd, size, 16 * BLOCK), NEW[:size])
    # A lower layer's windows and its block, or a block in CephFS, are published once they are read.
    assert first.upcalls["read"] == (2 if when == "lower" else int(clone.is_staged)), first
    assert (second.upcalls["read"], second["bpf_read_bytes"]) == (0, len(NEW[:size])), second


@pytest.mark.modes("on")
def test_a_write_is_seen_in_a_lower_layers_partial_file_that_was_read_before(store, fresh, mount):
    below = fresh(store.layer({"file": OLD}))
    write(below / "file", PIECE)
    clone, piece = mount.above(below), (MIB, noise(BLOCK, 2))
    assert_bytes((clone / "file").read_bytes(), NEW)
    write(clone / "file", piece)
    with opened(clone / "file", os.O_RDONLY | os.O_DIRECT) as fd:
        assert_bytes(read_direct(fd, MIB), piece[1])
    assert_bytes((clone / "file").read_bytes(), patched(NEW, piece))


@pytest.mark.modes("on")
@pytest.mark.stores("local")
def test_new_blocks_are_read_without_the_daemon_and_appended_ones_after_one_read(
    store, fresh, tenant
):
    old, tail = OLD[: 2 * MIB], noise(MIB, 2)
    clone = fresh(store.layer({"file": old}))
    write(clone / "file", PIECE)
    with opened(clone / "file") as fd:
        pieces = [(MIB - 5, noise(3 * BLOCK, 3)), (PIECE[0] + 7, b"again"), (len(old), tail)]
        write(clone / "file", *pieces)
        with tenant.counting() as counts:
            found = read_all(fd, 3 * MIB, 25 * BLOCK + 1)
    assert_bytes(found, patched(old, PIECE, *pieces))
    assert counts.upcalls["read"] == 1, counts


@pytest.mark.modes("on")
@pytest.mark.stores("local")
def test_a_copy_that_is_not_in_memory_is_read_right(store, mount):
    clone = mount(store.layer({"file": OLD}))
    write(clone / "file", PIECE, sync=True)
    with opened(clone / "file") as fd, opened(clone.upper / "file") as stored:
        os.pread(fd, 1, 0)
        os.posix_fadvise(stored, 0, 0, os.POSIX_FADV_DONTNEED)
        assert_bytes(read_all(fd, len(NEW)), NEW)


@pytest.mark.modes("on")
def test_blocks_are_right_after_their_file_was_closed_or_the_daemon_replaced(
    store, mount, new_tenant
):
    others = [f"other{number}" for number in range(130)]
    clone = mount(store.layer({"file": OLD}), tenant=new_tenant(), checked=None)
    pieces = [PIECE, (MIB, noise(BLOCK, 2))]
    write(clone / "file", *pieces)
    with opened(clone / "file") as fd:
        assert_bytes(read_all(fd, len(OLD)), patched(OLD, *pieces))
        for name in others:
            (clone / name).write_bytes(b"x")
        # Last first, so that a new mirror would have a hole where the old one had a block.
        for offset, data in reversed(pieces):
            assert os.pread(fd, BLOCK, offset) == data
        clone.tenant.fail_over()
        write(clone / "file", (MIB, b"later"))
        for _ in range(2):
            assert_bytes(read_all(fd, len(OLD)), patched(OLD, *pieces, (MIB, b"later")))


@pytest.mark.modes("on")
@pytest.mark.stores("local")
@pytest.mark.parametrize("history", ["plain", "failover", "flattened"])
def test_the_kernel_lets_go_of_a_copy_that_is_deleted_or_unmounted(
    store, mount, new_tenant, scratch, history
):
    disk, names = mount_tmpfs(scratch / "disk", "16M"), ["deleted", "kept"]
    tenant, image = new_tenant(), store.layer(dict.fromkeys(names, OLD))
    mount(image, tenant=tenant, checked=None)
    clone = mount(image, upper=Store(disk).layer(), tenant=tenant, checked=None)
    for name in names:
        write(clone / name, (0, noise(MIB, 1)))
        assert_bytes((clone / name).read_bytes(), patched(OLD, (0, noise(MIB, 1))))
    if history == "failover":
        tenant.fail_over()
    elif history == "flattened":
        tenant.run("tenantctl", "flatten", clone.path)

    free = shutil.disk_usage(disk).free
    os.unlink(clone / "deleted")
    wait_until(lambda: shutil.disk_usage(disk).free >= free + MIB, "the file's space")
    clone.unmount()
    tenant.sync()
    wait_until(lambda: outcome(kernel.umount, disk) != "EBUSY", "the disk to be unused")


@pytest.mark.modes("on")
@pytest.mark.stores("local")
def test_blocks_whose_sync_failed_are_read_from_the_origin_again(store, mount, new_tenant, scratch):
    shim = Shim(scratch)
    clone = mount(store.layer({"file": OLD}), tenant=new_tenant(env=shim.environment))
    write(clone / "file", PIECE, sync=True)
    with opened(clone / "file") as reader, opened(clone / "file", os.O_WRONLY) as writer:
        assert_bytes(read_all(reader, len(NEW)), NEW)
        # The step after the write is its sync, whether the fsync or a checkpoint gets there first.
        with shim.armed(Fault.FAIL, 2):
            os.pwrite(writer, noise(BLOCK, 2), MIB)
            assert outcome(os.fsync, writer) == "ENOSPC"
        assert_bytes(read_all(reader, len(NEW)), NEW)
    # If it was a checkpoint, this takes its report of the loss.
    clone.tenant.run("tenantctl", "sync", clone.tenant.name, check=False)


RESIZES = {
    "append": lambda path: write(path, (path.stat().st_size, b"more")),
    "grow": lambda path: os.truncate(path, path.stat().st_size + 9),
    "cut": lambda path: os.truncate(path, path.stat().st_size - 9),
    "allocate": lambda path: run("fallocate", "-l", str(path.stat().st_size + 9), path),
}


@pytest.mark.modes("on")
@pytest.mark.stores("local")
@pytest.mark.parametrize("size", [16 * MIB, 16 * MIB + 20], ids=["window", "odd"])
def test_the_end_of_a_file_moves_for_its_readers(store, mount, scratch, by_bpf, size):
    image, plain, start = store.layer(), scratch / "plain", size - 3 * BLOCK
    shutil.copy(sparse(image, "file", size, (start, noise(3 * BLOCK))), plain)
    clone = mount(image, checked=None)
    write(clone / "file", (0, b"first"))
    for name in "cut", "grow", "append", "cut", "allocate":
        clone.tenant.sync()
        with opened(clone / "file") as reader, opened(plain) as oracle:
            with by_bpf("read"):
                assert not os.pread(reader, BLOCK, plain.stat().st_size)
            for path in clone / "file", plain:
                RESIZES[name](path)
            for _ in range(2):
                assert_bytes(os.pread(reader, MIB, start), os.pread(oracle, MIB, start))


@pytest.mark.parametrize("seed", range(scaled(guest=1, host=2, long=50)))
def test_a_reader_sees_random_changes_as_in_a_plain_file(store, mount, scratch, seed):
    """The changes are around the end of a window. Writers come and go, as a mirror needs."""
    rng, start, span = random.Random(seed), 16 * MIB - 40 * BLOCK, 100 * BLOCK
    image, plain = store.layer(), scratch / "plain"
    shutil.copy(sparse(image, "file", start + span - 9, (start, noise(span - 9))), plain)
    clone = mount(image, checked=None)

    def change(fd, kind, offset, data):
        if kind == "write":
            os.pwrite(fd, data, offset)
        elif kind == "punch":
            punch_hole(fd, offset, len(data))
        else:
            os.ftruncate(fd, max(offset, start + span // 4))

    for path in clone / "file", plain:
        write(path, (start, b"first"))
    with opened(clone / "file") as reader, opened(plain) as oracle:
        for _ in range(40):
            offset = start + rng.randrange(span + 9 * BLOCK) & -rng.choice([1, BLOCK])
            data = rng.randbytes(rng.choice([1, BLOCK, rng.randint(1, 5 * BLOCK)]))
            kind = rng.choice(5 * ["write"] + 2 * ["punch"] + ["resize"])
            for path in clone / "file", plain:
                with opened(path, os.O_WRONLY) as fd:
                    change(fd, kind, offset, data)
            for at in start, start + rng.randrange(span), start + rng.randrange(2 * span), start:
                assert_bytes(os.pread(reader, 2 * span, at), os.pread(oracle, 2 * span, at))


CHANGES = {
    "write": lambda fd: os.pwrite(fd, bytes(BLOCK), MIB),
    "punch": lambda fd: punch_hole(fd, MIB, BLOCK),
    "cut and grow": lambda fd: [os.ftruncate(fd, size) for size in (MIB, len(OLD))],
    "empty and grow": lambda fd: [os.ftruncate(fd, size) for size in (0, len(OLD))],
}


@pytest.mark.guest_once
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("role", ["upper", "lower"])
def test_a_changed_block_is_never_read_from_the_origin(store, fresh, mount, by_bpf, change, role):
    clone = fresh(store.layer({"file": OLD}), checked=None)
    write(clone / "file", PIECE)
    if role == "lower":
        clone = mount.above(clone, checked=None)
    with opened(clone / "file", os.O_RDWR | os.O_DIRECT) as fd:
        read_direct(fd, 0)
        with by_bpf("read", alone=False):
            assert read_direct(fd, MIB) == OLD[MIB : MIB + BLOCK]
        CHANGES[change](fd)
        assert read_direct(fd, MIB) == bytes(BLOCK)


@pytest.mark.guest_once
def test_a_racing_reader_cannot_bring_an_old_block_back(store, fresh):
    clone, done = fresh(store.layer({"file": OLD}), checked=None), threading.Event()

    def keep_reading():
        with opened(clone / "file", os.O_RDONLY | os.O_DIRECT) as fd:
            while not done.is_set():
                assert read_direct(fd, MIB) == OLD[MIB : MIB + BLOCK]

    with ThreadPoolExecutor() as pool, opened(clone / "file", os.O_RDWR | os.O_DIRECT) as fd:
        reader = pool.submit(keep_reading)
        try:
            for offset in range(0, 100 * BLOCK, BLOCK):
                os.pwrite(fd, bytes(BLOCK), offset)
                assert read_direct(fd, offset) == bytes(BLOCK)
        finally:
            done.set()
        reader.result()
