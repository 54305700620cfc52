# SPDX-License-Identifier: Apache-2.0
"""Many programs at once, while the applier works on what they have just changed."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

from harness.images import noise
from model import syscalls, trees
from model.effort import scaled
from staged.rig import MIB, STAGED, fsync

pytestmark = STAGED

THREADS = 8
STEPS = scaled(guest=100, host=500, long=20_000)


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def overwrite(path, data, offset):
    with syscalls.opened(path, os.O_WRONLY | os.O_CREAT) as file:
        os.pwrite(file, data, offset)


def random_change(rng, thread):
    """A function of the root. Threads share the top directories, but no name in them."""

    def name():
        top = f"{rng.choice('ab')}/{thread}.{rng.randrange(4)}"
        return top + rng.choice(["", "", f"/{rng.randrange(2)}"])

    first, second = name(), name()
    size = rng.choice([1, 5000, 70_000] * 10 + [3 * MIB // 2])
    data = noise(size, rng.randrange(1000))
    return rng.choice(
        [
            lambda root: append(root / first, data),
            lambda root: append(root / first, data),
            lambda root: overwrite(root / first, data, 3000),
            lambda root: trees.checksum((root / first).read_bytes()),
            lambda root: sorted(os.listdir(root / first)),
            lambda root: os.truncate(root / first, size),
            lambda root: os.setxattr(root / first, "user.a", data[:20]),
            lambda root: os.mkdir(root / first),
            lambda root: os.rmdir(root / first),
            lambda root: os.unlink(root / first),
            lambda root: os.link(root / first, root / second),
            lambda root: os.rename(root / first, root / second),
            lambda root: syscalls.renameat2(root / first, root / second, syscalls.RENAME_EXCHANGE),
            lambda root: fsync(root / first),
        ]
    )


def test_many_threads_against_the_applier_match_a_plain_directory(
    store, local_store, mount, tenant
):
    tops = {"a/": "", "b/": ""}
    clone, plain = mount(store.layer(tops)), local_store.layer(tops)
    done = threading.Event()

    def work(thread):
        rng = random.Random(thread)
        for step in range(STEPS):
            change = random_change(rng, thread)
            found, wanted = (syscalls.outcome(change, root) for root in (clone.path, plain.path))
            assert found == wanted, f"step {step} of thread {thread}"

    def keep_applying():
        while not done.is_set():
            tenant.sync()

    with ThreadPoolExecutor(THREADS + 1) as pool:
        applying = pool.submit(keep_applying)
        try:
            list(pool.map(work, range(THREADS)))
        finally:
            done.set()
        applying.result()
    expected = trees.snapshot(plain.path)
    trees.assert_same(trees.snapshot(clone.path), expected)
    trees.assert_same(trees.snapshot(mount.above(clone).path), expected)
