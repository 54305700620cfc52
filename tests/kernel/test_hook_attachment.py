# SPDX-License-Identifier: Apache-2.0
"""Which programs load and attach, and how an attachment ends."""

import contextlib
import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from connection import Op, device_path, errno_of, opened, page_read_errno
from program import (
    BPF_LINK_DETACH,
    BPF_LINK_UPDATE,
    PASS,
    bpf,
    hold,
    load,
    serve,
    wait_for_tasks_trace_rcu,
)

from harness import kernel
from harness.programs import run, wait_until

pytestmark = pytest.mark.hook

DISCONNECTED = {errno.ENOTCONN, errno.ECONNABORTED}


@contextlib.contextmanager
def readers(path, content, allowed_errors=()):
    """Threads that keep reading a file. Yields a function that waits for some more reads."""
    stop = threading.Event()
    reads = []

    def read():
        while not stop.is_set():
            try:
                assert path.read_bytes() == content
            except OSError as error:
                if error.errno not in allowed_errors:
                    raise
            reads.append(None)

    def progress(count=4):
        goal = len(reads) + count
        wait_until(lambda: len(reads) >= goal or any(t.done() for t in threads), "the readers")

    with ThreadPoolExecutor(4) as pool:
        threads = [pool.submit(read) for _ in range(4)]
        try:
            progress()
            yield progress
            progress()
        finally:
            stop.set()
    for thread in threads:
        thread.result()


@pytest.fixture
def mirror(table, backing_file, served):
    """An entry with the server's own data, so that it does not matter who answers a read."""
    backing_file.write_bytes(served)
    return table.add(backing_file)


@pytest.fixture
def slow_disk(connect, scratch, backing_file):
    """A connection that serves a disk, and the path of the backing file's copy on that disk."""
    image, point = scratch / "image", scratch / "disk"
    run("mkfs.ext4", "-q", "-O", "^has_journal", "-d", backing_file.parent, image, "2M")
    disk = connect(serve=False, join=False)
    disk.serve(image.read_bytes())
    disk.control.direct_io = True
    # The guest has no udev to make this node before the driver is loaded.
    if not Path("/dev/loop-control").exists():
        run(Path("/proc/sys/kernel/modprobe").read_text().strip(), "loop")
    point.mkdir()
    run("mount", "-t", "ext4", "-o", "loop,ro", disk.file, point)
    yield disk, point / backing_file.name
    kernel.umount(point, kernel.MNT_DETACH)
    wait_until(lambda: disk.upcalls(Op.RELEASE) == disk.upcalls(Op.OPEN), "the loop device to go")


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("stores_to_ctx", "only read is supported"),
        ("reads_into_ctx", "args#3 pointer type .* is not supported|only read is supported"),
        ("forges_ctx", "must point to scalar|R1 is fp expected STRUCT fuse_bpf_ctx"),
        ("shifts_ctx", "expected pointer to STRUCT fuse_bpf_ctx"),
        ("overruns_buffer", "leads to invalid memory access"),
        ("may_sleep", "attach to unsupported member request"),
        ("other_ops", "arg#?0"),
        ("has_no_program", "attach: Invalid argument"),
    ],
)
def test_a_program_that_breaks_the_rules_is_refused(connect, name, complaint):
    with pytest.raises(OSError, match=complaint):
        load(name, connect(serve=False).fd)


def test_only_a_mounted_fuse_device_can_be_attached_to(programs, table):
    with opened(device_path(), os.O_RDWR) as unmounted:
        assert errno_of(programs[0].attach, unmounted) == errno.ENOTCONN
    assert errno_of(programs[0].attach, table.fd) == errno.EINVAL


def test_the_module_refuses_a_connection_of_the_kernels_own_fuse(programs):
    if kernel.hook_driver() == "fuse":
        pytest.skip("this kernel has only one FUSE")
    with opened("/dev/fuse", os.O_RDWR) as foreign:
        assert errno_of(programs[0].attach, foreign) == errno.EINVAL


def test_a_connection_and_a_map_each_have_one_link(connect, conn, program, programs):
    other = connect()
    assert errno_of(programs[1].attach, conn.fd) == errno.EBUSY
    assert errno_of(program.attach, conn.fd) == errno.EBUSY
    assert errno_of(program.attach, other.fd) == errno.EBUSY
    assert errno_of(bpf, BPF_LINK_UPDATE, program.link, programs[1].map) == errno.EOPNOTSUPP

    program.on(Op.LOOKUP, verdict=-errno.EXDEV)
    assert errno_of(conn.file.stat) == errno.EXDEV
    assert other.file.exists()


def test_a_detached_link_makes_room_for_another(conn, program, programs):
    program.on(Op.LOOKUP, verdict=-errno.EXDEV)
    programs[1].on(Op.LOOKUP, verdict=-errno.EDOM)
    bpf(BPF_LINK_DETACH, program.link)
    assert conn.file.exists()
    programs[1].attach(conn.fd)
    program.close_link()
    assert errno_of(conn.file.stat) == errno.EDOM


def test_a_program_sees_nothing_before_init_is_done(connect, programs, served):
    conn, program = connect(serve=False), programs[0]
    program.attach(conn.fd)
    script = program.on(Op.LOOKUP, verdict=-errno.EXDEV)
    assert conn.waiting() == 1
    with ThreadPoolExecutor() as pool:
        early = pool.submit(conn.file.stat)
        try:
            wait_until(lambda: conn.waiting() == 2, "the request to wait for INIT")
        finally:
            conn.serve(served)
        assert (early.result().st_size, script.runs) == (len(served), 0)
    assert errno_of(conn.file.stat) == errno.EXDEV


def test_an_aborted_connection_is_not_answered(conn, program, entry, stored):
    conn.control.direct_io = True
    script = program.on(Op.READ, serve(entry))
    with open(conn.file, "rb", buffering=0) as file:
        assert file.read(10) == stored[:10]
        conn.abort()
        assert errno_of(file.read, 10) == errno.ENOTCONN
        with contextlib.suppress(OSError):
            file.close()
    assert script.runs == 1


def test_detaching_waits_for_a_running_program(conn, program, entry, stored):
    conn.control.direct_io = True
    program.on(Op.READ, hold(), serve(entry))
    with opened(conn.file) as fd, ThreadPoolExecutor() as pool:
        with program.holding(lambda: os.read(fd, 100)) as reader:
            closer = pool.submit(program.close_link)
            assert not wait([closer], timeout=0.5).done
        assert reader.result() == stored[:100]


def test_a_caller_that_waits_for_a_disk_holds_up_nobody(conn, program, table, slow_disk, stored):
    disk, path = slow_disk
    entry = table.add(path)
    program.on(Op.READ, serve(entry))
    with ThreadPoolExecutor() as pool:
        with disk.holding(Op.READ):
            reads = disk.upcalls(Op.READ)
            reader = pool.submit(conn.file.read_bytes)
            try:
                disk.wait_for(Op.READ, reads + 1)
            finally:
                table.remove(entry)
            wait_for_tasks_trace_rcu()
            pool.submit(program.close_link).result(30)
            assert not reader.done()
        assert reader.result()[:4096] == stored[:4096]


def test_a_running_program_outlasts_server_and_table(conn, program, table, entry, stored):
    conn.control.direct_io = True
    program.on(Op.READ, hold(), serve(entry))
    fd = os.open(conn.file, os.O_RDONLY)
    try:
        with program.holding(lambda: os.read(fd, 100)) as reader:
            table.close()
            conn.abort()
            conn.close_device()
            conn.server.wait(30)
        assert reader.result() == stored[:100]
    finally:
        assert errno_of(os.close, fd) == errno.ENOTCONN


@pytest.mark.parametrize("direct_io", [False, True])
def test_attaching_and_detaching_under_load(conn, program, mirror, served, direct_io):
    conn.control.direct_io = direct_io
    script = program.on(Op.READ, serve(mirror))
    program.on(Op.RELEASE)
    with readers(conn.file, served) as progress:
        for round_ in range(10):
            if round_ % 2:
                bpf(BPF_LINK_DETACH, program.link)
            program.close_link()
            runs = script.runs
            progress()
            assert script.runs == runs
            program.attach(conn.fd)
            progress()
    assert script.runs > 0 and conn.upcalls(Op.READ) > 0


def test_closing_entries_under_load(conn, program, table, backing_file, mirror, served):
    script = program.on(Op.READ, serve(mirror), on_failure=PASS)
    step = script.steps[0]
    with readers(conn.file, served) as progress:
        for _ in range(10):
            table.remove(step.index)
            progress()
            step.index = table.add(backing_file)
            progress()
    assert 0 < conn.upcalls(Op.READ) < script.runs


@pytest.mark.parametrize("direct_io", [False, True])
@pytest.mark.parametrize("ending", ["abort", "unmount", "server exit"])
def test_a_connection_can_end_under_load(conn, program, mirror, served, ending, direct_io):
    conn.control.direct_io = direct_io
    conn.close_device()
    script = program.on(Op.READ, serve(mirror))
    program.on(Op.RELEASE)
    cut_off = DISCONNECTED if direct_io else DISCONNECTED | set(map(page_read_errno, DISCONNECTED))
    with readers(conn.file, served, {errno.ENOENT} if ending == "unmount" else cut_off):
        if ending == "abort":
            conn.abort()
        elif ending == "unmount":
            kernel.umount(conn.root, kernel.MNT_DETACH)
        else:
            conn.server.kill()
        # The link is still there, and must keep neither the mount nor the device alive.
        conn.server.wait(30)
    assert script.runs > 0 and conn.upcalls(Op.READ) == 0
    assert errno_of(conn.file.stat) == (errno.ENOENT if ending == "unmount" else errno.ENOTCONN)
