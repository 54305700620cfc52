# SPDX-License-Identifier: Apache-2.0
"""The stored inode numbers of a local layer, as docs/internals/format.md specifies them."""

import os
import struct

import pytest

from harness.programs import run
from staged.log import hash_of

pytestmark = [pytest.mark.stores("local"), pytest.mark.once]

COUNTER, NUMBER = "trusted.overlay.tenantfs.counter", "trusted.overlay.tenantfs.number"


def shown(index):
    """Over one lower layer."""
    return index * 2 + 1


def test_a_number_counts_only_on_the_object_that_was_given_it(store, mount):
    upper, key, number = store.layer({"dir/file": "text"}), 0x1234, 77
    own = (upper / "dir/file").stat().st_ino
    (check,) = struct.unpack("<Q", hash_of(struct.pack("<QQ", number, own), key))
    os.setxattr(upper.path, COUNTER, b"%016x %016x" % (key, number + 1))
    os.setxattr(upper / "dir/file", NUMBER, b"%016x %016x" % (number, check))
    run("cp", "-a", upper / "dir/file", upper / "dir/copy")
    expected = {
        "file": shown(2 * number + 1),
        "copy": shown(2 * (upper / "dir/copy").stat().st_ino),
    }
    clone = mount(store.layer(), upper=upper)
    assert {entry.name: entry.inode() for entry in os.scandir(clone / "dir")} == expected
    assert {name: (clone / "dir" / name).stat().st_ino for name in expected} == expected


@pytest.mark.hook
def test_a_layer_that_has_files_and_no_counter_keeps_its_numbers(store, mount):
    upper = store.layer({"old": ""})
    clone = mount(store.layer(), upper=upper)
    with clone.tenant.counting() as counts:
        for name in map(str, range(100)):
            (clone / name).write_text("text")
    assert counts.upcalls["create"] == 100
    assert COUNTER not in os.listxattr(clone.stored.path)
    for name in ("old", "99"):
        assert (clone / name).stat().st_ino == shown((upper / name).stat().st_ino)


@pytest.mark.hook
def test_no_number_is_given_twice(posting):
    clone, numbers = posting(), []
    for name in ("first", "second"):
        (clone / name).touch()
        numbers.append((clone / name).stat().st_ino)
        assert NUMBER in os.listxattr(clone.stored / name)
        (clone / name).unlink()
        clone.remount()
        clone.start_posting()
    assert numbers[0] < numbers[1] < 2**32
