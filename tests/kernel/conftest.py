# SPDX-License-Identifier: Apache-2.0
"""Fixtures that test the kernel series alone, with a server and programs of their own."""

import errno
import fcntl
import random
from pathlib import Path

import pytest
from connection import AT_ONCE, FILE_SIZE, Connection, Init, Table, opened
from program import Program

from harness import kernel
from harness.programs import wait_until


def unmounted(point):
    try:
        kernel.umount(point)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True


@pytest.fixture(scope="session")
def served():
    """The data of `file` according to the server."""
    return random.Random(1).randbytes(FILE_SIZE)


@pytest.fixture(scope="session")
def stored():
    """The data of the backing file."""
    return random.Random(2).randbytes(FILE_SIZE)


@pytest.fixture
def syncfs_timeout():
    """The parameter's path. It is the whole kernel's, as is sync(2), so its users take turns."""
    path = Path("/sys/module", kernel.hook_driver(), "parameters/syncfs_timeout")
    with opened(path) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert int(path.read_text()) >= 2 * AT_ONCE
        yield path
        # A child that has inherited the descriptor must not keep the lock.
        fcntl.flock(lock, fcntl.LOCK_UN)


@pytest.fixture
def backing_file(scratch, stored):
    """Is on a filesystem of its own, which a leaked reference to the file would keep busy."""
    point = scratch / "backing"
    point.mkdir()
    kernel.mount("tmpfs", point, "tmpfs")
    (point / "file").write_bytes(stored)
    yield point / "file"
    wait_until(lambda: unmounted(point), "the kernel to let go of the backing file")


@pytest.fixture
def table(backing_file):
    table = Table()
    yield table
    table.close()


@pytest.fixture
def entry(table, backing_file):
    """The id of the backing file in the table."""
    return table.add(backing_file)


@pytest.fixture(scope="package")
def loaded_programs(session_dir):
    first = Connection(session_dir / "hook-loading")
    loaded = [Program(first, cookie) for cookie in (0x1122334455667788, 2)]
    first.close()
    yield loaded
    for each in loaded:
        each.close()


@pytest.fixture
def programs(loaded_programs, backing_file):
    """Two programs that pass everything and are not attached."""
    yield loaded_programs
    for each in loaded_programs:
        each.reset()


@pytest.fixture
def connect(scratch, table, served):
    """Makes connections. Each is served and has joined the table, unless told otherwise."""
    made = []

    def make(serve=True, join=True, flags=Init.PASSTHROUGH, owner=0, server_uid=0):
        made.append(connection := Connection(scratch / f"mount{len(made)}", owner))
        if join:
            connection.join(table.fd)
        if serve:
            connection.serve(served, flags, server_uid)
        return connection

    yield make
    for each in made:
        each.close()


@pytest.fixture
def conn(connect):
    return connect()


@pytest.fixture
def program(programs, conn):
    """A program that is attached to `conn`."""
    programs[0].attach(conn.fd)
    return programs[0]
