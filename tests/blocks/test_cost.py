# SPDX-License-Identifier: Apache-2.0
"""What a change to a large file reads, writes and stores."""

import os

import pytest

from blocks import partial
from blocks.partial import BLOCK, KIB, MIB, UNIT, assert_bytes, patched, write
from harness.images import noise
from model.effort import guest_once
from model.syscalls import opened, punch_hole

pytestmark = [guest_once, pytest.mark.spares_guest]

OLD = noise(8 * UNIT + 100)
# The cache fetches this much at a time.
FETCH = 128 * KIB


@pytest.fixture
def clone(store, mount, tenant):
    clone = mount(store.layer({"file": OLD}))
    # What earlier tests left in a backlog would count too.
    tenant.sync()
    return clone


def assert_written(clone, counts, size):
    """A staged layer writes to its log as well, with the records of the copy-up."""
    most = 2 * size + 32 * KIB if clone.is_staged else size
    assert size <= counts["backend_write_bytes"] <= most


@pytest.mark.parametrize(
    ("offset", "size", "stored"),
    [
        (UNIT + BLOCK, BLOCK, [f"1:{2:032x}"]),
        (2 * UNIT, 3 * UNIT, ["2-4"]),
        (UNIT - BLOCK, UNIT + BLOCK, [f"0:{1 << 127:032x}", "1-1"]),
        (len(OLD), MIB, []),
    ],
    ids=["block", "units", "both", "append"],
)
def test_a_write_reads_nothing_that_it_replaces(clone, tenant, offset, size, stored):
    piece = offset, noise(size, 1)
    with tenant.counting() as counts:
        write(clone / "file", piece, sync=True)
    assert counts["backend_read_bytes"] == 0
    assert_written(clone, counts, size)
    assert partial.items(clone, "file") == stored
    assert_bytes((clone / "file").read_bytes(), patched(OLD, piece))


def test_a_write_of_one_byte_copies_one_block(clone, tenant):
    with tenant.counting() as counts:
        write(clone / "file", (UNIT + 5, b"x"), sync=True)
    assert_written(clone, counts, BLOCK)
    assert counts["backend_read_bytes"] <= FETCH
    assert_bytes((clone / "file").read_bytes(), patched(OLD, (UNIT + 5, b"x")))


def test_shortening_and_punching_copy_nothing(clone, tenant):
    with tenant.counting() as counts, opened(clone / "file", os.O_WRONLY) as fd:
        os.ftruncate(fd, 5 * UNIT + 1)
        os.ftruncate(fd, 6 * UNIT)
        punch_hole(fd, UNIT, UNIT)
        os.fsync(fd)
    assert counts["backend_read_bytes"] == 0
    assert_written(clone, counts, 0)
    expected = patched(OLD[: 5 * UNIT + 1], (UNIT, bytes(UNIT))).ljust(6 * UNIT, b"\0")
    assert_bytes((clone / "file").read_bytes(), expected)


def test_a_unit_whose_blocks_have_all_been_written_collapses(clone):
    blocks = [(UNIT + at, noise(BLOCK, at)) for at in range(0, UNIT, BLOCK)]
    write(clone / "file", *blocks[::2])
    assert partial.items(clone, "file") == ["1:" + "5" * 32]
    clone.remount()
    write(clone / "file", *blocks[1::2])
    assert partial.items(clone, "file") == ["1-1"]


def test_a_file_that_has_been_wholly_written_needs_no_origin(clone, store):
    new = noise(len(OLD), 1)
    write(clone / "file", (1, new[1:]))
    assert not partial.is_partial(clone, "file")
    assert partial.MARKER not in os.listxattr(clone.upper / "file")
    clone.unmount()
    clone.lowers = [store.layer()]
    assert_bytes((clone.mount() / "file").read_bytes(), OLD[:1] + new[1:])


def test_a_file_that_is_cut_to_what_it_holds_needs_no_origin(clone):
    write(clone / "file", (0, noise(UNIT, 1)))
    assert partial.is_partial(clone, "file")
    os.truncate(clone / "file", UNIT)
    assert not partial.is_partial(clone, "file")


@pytest.mark.parametrize(("size", "options"), [(len(OLD), "cow=file"), (128 * KIB, "")])
def test_a_small_file_or_cow_file_gets_a_whole_copy(store, mount, size, options):
    clone = mount(store.layer({"file": OLD[:size]}), options=options)
    write(clone / "file", (5, b"x"))
    assert not partial.is_partial(clone, "file")
    assert_bytes(partial.stored_bytes(clone, "file"), patched(OLD[:size], (5, b"x")))


def test_cow_file_completes_a_partial_file_at_its_next_write(clone):
    write(clone / "file", (5, b"x"))
    clone.options = "cow=file"
    clone.remount()
    write(clone / "file", (UNIT, b"y"))
    assert not partial.is_partial(clone, "file")
    assert_bytes(partial.stored_bytes(clone, "file"), patched(OLD, (5, b"x"), (UNIT, b"y")))


@pytest.mark.stores("ceph")
def test_untouched_blocks_come_from_the_tenants_one_copy(clone, mount, tenant):
    (mount(*clone.lowers) / "file").read_bytes()
    write(clone / "file", (UNIT, noise(BLOCK, 1)), sync=True)
    tenant.sync()
    clone.remount()
    with tenant.counting() as counts:
        assert_bytes((clone / "file").read_bytes(), patched(OLD, (UNIT, noise(BLOCK, 1))))
    assert counts["backend_read_bytes"] == BLOCK


@pytest.mark.stores("local")
def test_holes_are_those_of_the_origin_as_changed(store, mount):
    image = store.layer()
    partial.sparse(image, "file", 8 * MIB, (MIB, noise(2 * MIB)))
    clone = mount(image)
    with opened(clone / "file", os.O_RDWR) as fd:
        os.pwrite(fd, noise(BLOCK), 5 * MIB)
        punch_hole(fd, MIB + UNIT, UNIT)
        edges = [0]
        for whence in [os.SEEK_DATA, os.SEEK_HOLE] * 3:
            edges.append(os.lseek(fd, edges[-1], whence))
        assert edges[1:] == [MIB, MIB + UNIT, 2 * MIB, 3 * MIB, 5 * MIB, 5 * MIB + BLOCK]
        with pytest.raises(OSError, match="No such device"):
            os.lseek(fd, edges[-1], os.SEEK_DATA)
        # cp and tar look for holes only in a file that has fewer blocks than bytes.
        assert UNIT + MIB <= os.fstat(fd).st_blocks * 512 < 3 * MIB
