# SPDX-License-Identifier: Apache-2.0
"""Mounts and daemons that go away under load. `make test-debug-kernel` adds KASAN and lockdep."""

import contextlib
import errno
import itertools
import mmap
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import images, kernel
from harness.programs import wait_until

MNT_FORCE = 1
FILES = {"dir/small": b"small", "dir/large": images.noise(300_000)}
DISCONNECTED = errno.ENOTCONN, errno.ECONNABORTED, errno.EIO


@contextlib.contextmanager
def load(clone, tolerated=()):
    """Keep reading a clone, through a descriptor that outlasts its mount point.

    Readers end at a tolerated error. They have each made a round on entry.
    """
    root = os.open(clone, os.O_PATH)
    rounds, running = [0, 0], True

    def read(number):
        for name, content in itertools.cycle(FILES.items()):
            if not running:
                return
            try:
                with open(os.open(name, os.O_RDONLY, dir_fd=root), "rb", buffering=0) as file:
                    found = os.pread(file.fileno(), len(content), 0)
                    # A read that the end of the mount cuts short returns what it has.
                    assert found == (content[: max(len(found), 1)] if tolerated else content)
                    # Readahead makes background requests, which take another way to the hook.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    with mmap.mmap(file.fileno(), len(content), mmap.MAP_PRIVATE) as mapping:
                        mapping.madvise(mmap.MADV_WILLNEED)
            except OSError as error:
                if error.errno in tolerated:
                    return
                raise
            rounds[number] += 1

    def await_progress():
        before = list(rounds)
        wait_until(
            lambda: all(x.done() or rounds[n] > before[n] + 1 for n, x in enumerate(readers)),
            "the readers",
        )

    with ThreadPoolExecutor(len(rounds)) as pool:
        readers = [pool.submit(read, number) for number in range(len(rounds))]
        try:
            await_progress()
            assert all(rounds), [reader.exception(60) for reader in readers]
            yield
            await_progress()
        finally:
            running = False
    os.close(root)
    for reader in readers:
        reader.result()


def test_a_lazily_unmounted_clone_serves_its_last_users(store, fresh, tenant, by_bpf):
    clone = fresh(store.layer(FILES))
    with by_bpf("read", alone=False), load(clone):
        kernel.umount(clone.path, kernel.MNT_DETACH)
    wait_until(
        lambda: str(clone.path) not in [x["mountpoint"] for x in tenant.status()["mounts"]],
        "the daemon to let go of the mount",
    )


def test_siblings_come_and_go_under_load(store, mount, fresh):
    image = store.layer(FILES)
    clone = fresh(image)
    with load(clone):
        for _ in range(3):
            sibling = mount(image)
            with load(sibling, tolerated=DISCONNECTED):
                kernel.umount(sibling.path, MNT_FORCE | kernel.MNT_DETACH)


@pytest.mark.modes("off", "on")
@pytest.mark.guest_once
@pytest.mark.parametrize("ending", ["stop", "SIGTERM", "SIGKILL"])
def test_the_daemon_ends_under_load(store, fresh, new_tenant, ending):
    tenant = new_tenant()
    clone = fresh(store.layer(FILES), tenant=tenant)
    with load(clone, tolerated=DISCONNECTED):
        if ending == "stop":
            tenant.stop()
        else:
            tenant.kill(signal.Signals[ending])

    for point in kernel.mounts_below(clone.path.parent):
        kernel.umount(point)
    assert (clone.mount() / "dir/large").read_bytes() == FILES["dir/large"]
