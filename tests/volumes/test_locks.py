# SPDX-License-Identifier: Apache-2.0
"""Locks on a volume bind every client of the store."""

import fcntl
import os
import signal
import struct
import sys

import pytest

from harness.programs import run, wait_until
from volumes.rig import both_kinds, every_consistency, opened, usual_modes

pytestmark = usual_modes


@both_kinds
@every_consistency
def test_a_lock_binds_a_second_client_and_a_neighbour(volume, locker, consistency, kind):
    # With the fast path, the range locks of an exclusive volume are the kernel's.
    options = "bpf=off" if (consistency, kind) == ("exclusive", "lockf") else ""
    v = volume(consistency, {"file": ""}, options=options)
    mine, neighbour, theirs = locker(v / "file"), locker(v / "file"), locker(v.other / "file")
    assert mine.takes(kind)
    assert not theirs.takes(kind, "LOCK_SH")
    assert not neighbour.takes(kind, "LOCK_SH")
    assert mine.takes(kind, "LOCK_SH")
    assert theirs.takes(kind, "LOCK_SH")
    mine.unlock(kind)
    assert not neighbour.takes(kind)
    theirs.unlock(kind)
    assert neighbour.takes(kind)
    neighbour.kill()
    wait_until(lambda: theirs.takes(kind), "the lock of a dead process to end")


@pytest.mark.spares_guest
def test_ranges_split_and_merge_and_ignore_flocks(volume, locker):
    v = volume(files={"file": ""})
    mine, neighbour, theirs = locker(v / "file"), locker(v / "file"), locker(v.other / "file")
    assert theirs.takes("flock")
    assert mine.takes("lockf", length=10)
    assert mine.takes("lockf", length=20, start=10)
    assert neighbour("test(25, 1)") == f"(0, 30, {mine.process.pid})"
    assert mine("lockf(fd, LOCK_UN, 10, 10)") == "None"
    assert neighbour("test(25, 1)") == f"(20, 10, {mine.process.pid})"
    assert [theirs.takes("lockf", length=10, start=x) for x in (0, 10, 20)] == [False, True, False]
    assert mine("test(15, 1)") == "(10, 10, 0)"
    assert mine("test(0, 10)") == "None"

    assert mine("os.close(os.open(path, os.O_RDONLY))") == "None"
    assert theirs.takes("lockf")


@pytest.mark.spares_guest
def test_the_lock_of_an_open_file_description_ends_with_it(volume, locker):
    v = volume(files={"file": ""})
    theirs = locker(v.other / "file")
    with opened(v / "file") as fd:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))
        os.close(os.dup(fd))
        assert not theirs.takes("lockf")
    wait_until(lambda: theirs.takes("lockf"), "the lock to end")


@pytest.mark.spares_guest
def test_a_flock_is_free_as_soon_as_its_file_is_closed(volume):
    v = volume(files={"file": ""})
    for _ in range(50):
        with opened(v / "file") as fd:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)


@both_kinds
@pytest.mark.guest_once
def test_a_wait_ends_with_the_lock_or_with_a_signal(volume, locker, kind):
    v = volume("close-to-open", {"file": "old"})
    theirs = locker(v.other / "file")
    interrupted, killed, patient = (locker(v / "file") for _ in range(3))
    assert patient("os.pread(fd, 9, 0)") == "b'old"
    assert theirs.takes(kind)
    for waiter in interrupted, killed, patient:
        waiter.begin_waiting(kind)
    interrupted.process.send_signal(signal.SIGUSR1)
    assert interrupted.result() == "EINTR"
    killed.kill()
    assert not patient.has_result()

    assert theirs("os.pwrite(fd, b'new', 0)") == "3"
    theirs.unlock(kind)
    assert patient.result() == "None"
    assert patient("os.pread(fd, 9, 0)") == "b'new"
    assert not theirs.takes(kind)


# Its end interrupts the requests of all its threads, and no other request follows.
CUT_SHORT = """
import _thread, os, sys, time
def ask():
    while True: os.statvfs(sys.argv[1])
for _ in range(8): _thread.start_new_thread(ask, ())
time.sleep(0.01)
os._exit(0)
"""


@pytest.mark.stores("local")
@pytest.mark.host_only("only a sanitizer sees the leak")
def test_interrupts_that_come_too_late_leave_nothing_behind(volume, new_tenant):
    tenant = new_tenant()
    v = volume(tenant=tenant, mounted=False)
    for _ in range(100):
        run(sys.executable, "-ISc", CUT_SHORT, v.mount().path)
        v.unmount()
    assert tenant.stats()["ops"]["interrupt"]["upcalls"] > 0


@pytest.mark.once
@pytest.mark.spares_guest
def test_waiters_hold_no_thread(volume, locker, new_tenant):
    v = volume(files={"file": "data"}, tenant=new_tenant(threads=4))
    holder, waiters = locker(v / "file"), [locker(v / "file") for _ in range(5)]
    assert holder.takes("flock")
    for waiter in waiters:
        waiter.begin_waiting("flock")
    assert (v / "file").read_text() == "data"
    holder.unlock("flock")
    wait_until(lambda: any(waiter.has_result() for waiter in waiters), "a waiter's turn")
    assert sum(waiter.has_result() for waiter in waiters) == 1


@pytest.mark.spares_guest
def test_a_file_can_be_flocked_after_a_second_client_has_renamed_or_deleted_it(volume, locker):
    v = volume(files={"moved": "", "deleted": ""})
    moved, deleted, rival = locker(v / "moved"), locker(v / "deleted"), locker(v / "deleted")
    (v.other / "moved").rename(v.other / "elsewhere")
    (v.other / "deleted").unlink()
    v.other.file("moved")
    assert moved.takes("flock")
    assert not locker(v.other / "elsewhere").takes("flock")
    assert locker(v.other / "moved").takes("flock")
    assert deleted.takes("flock")
    assert not rival.takes("flock")
    v.await_names("moved", "elsewhere")


COUNTER = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=100, isolation_level=None)
for _ in range(10):
    db.executescript("begin immediate; update counter set n = n + 1; commit")
"""


@pytest.mark.spares_guest
def test_two_daemons_share_a_database(volume, new_tenant):
    first = volume()
    second = volume("close-to-open", of=first.other, tenant=new_tenant())
    run("sqlite3", first / "db", "create table counter(n); insert into counter values (0)")
    script = 'python3 -c "$0" "$1" & python3 -c "$0" "$2" && wait $!'
    run("sh", "-c", script, COUNTER, first / "db", second / "db")
    query = "select n from counter; pragma integrity_check"
    assert run("sqlite3", first.other / "db", query).stdout == "20\nok\n"
