# SPDX-License-Identifier: Apache-2.0
"""Which mappings get a content's own file, and which opens the kernel skips."""

import mmap
import os
from pathlib import Path

import pytest

from clones.pages import are_shared, mapped_bytes
from harness import kernel
from harness.images import noise

from .driver import BLOCK, DATA, MAP, MAP_PRIVATE, MAP_SHARED, OPEN, SKIP_OPEN, SPACE, WHOLE

pytestmark = pytest.mark.hook

CONTENT = noise(2 * BLOCK)


def sharing_mount(fs, kinds=MAP_PRIVATE):
    mount = fs.mount()
    fs.do("set_mappings", mount, kinds)
    return mount


def maps_the_source(fs, mount, name, kind=mmap.MAP_PRIVATE):
    assert mapped_bytes(mount / name, kind) == (fs.source / name).read_bytes()
    return are_shared(mount / name, fs.source / name, kind)


def test_a_mount_is_made_with_the_fuse_that_has_the_hook(fs):
    assert fs.call("is_in_module") == (kernel.hook_driver() == "fusebpf")
    mount = fs.mount()
    ((kind, options),) = (row[1:] for row in kernel.mounts() if row[0] == mount.path)
    assert kind == "fuse.mirrorfs" and {"nosuid", "nodev", "default_permissions"} <= options
    device = os.minor(os.stat(mount.path).st_dev)
    control = Path(fs.source.parent, "control")
    control.mkdir()
    kernel.mount("none", control, kernel.hook_driver() + "ctl")
    assert (control / str(device)).is_dir()


@pytest.mark.parametrize("kinds", [0, MAP_PRIVATE, MAP_SHARED, MAP_PRIVATE | MAP_SHARED])
def test_a_connection_shares_the_kinds_of_mapping_that_it_names(fs, kinds):
    fs.write({"file": CONTENT})
    fs.publish(flags=OPEN | MAP)
    mount = sharing_mount(fs, kinds)
    assert maps_the_source(fs, mount, "file") == bool(kinds & MAP_PRIVATE)
    assert maps_the_source(fs, mount, "file", mmap.MAP_SHARED) == bool(kinds & MAP_SHARED)
    assert fs.counts("mmap") == [4, 0]


def test_a_node_without_the_flag_is_not_asked_about(fs):
    fs.write({"file": CONTENT})
    fs.publish(flags=OPEN)
    assert not maps_the_source(fs, sharing_mount(fs), "file")
    assert fs.counts("mmap") == [0, 0]


def test_only_a_wholly_published_file_is_mapped(fs):
    fs.write({"file": CONTENT, "small": b"inline"})
    fs.publish("small", flags=OPEN | MAP)
    fs.publish_node("file", flags=OPEN | MAP)
    mount, content = sharing_mount(fs), (SPACE, fs.ino("file"))
    assert not maps_the_source(fs, mount, "small")
    assert fs.call("get_backing", SPACE, fs.ino("small")) == 0

    def state():
        who = fs.who("mmap", mapped_bytes, mount / "file")
        return who, maps_the_source(fs, mount, "file"), fs.call("get_backing", *content) > 0

    assert state() == ("daemon", False, False)
    fs.do("publish_file", *content, fs.source / "file", 0, BLOCK)
    assert state() == ("daemon", False, False)
    fs.do("publish_file", *content, fs.source / "file", 0, WHOLE)
    assert state() == ("bpf", True, True)
    fs.do("drop_data", *content)
    assert state() == ("daemon", False, False)


def test_a_withdrawal_reaches_the_mappings_of_a_file_that_is_open(fs):
    fs.write({"file": CONTENT})
    fs.publish(flags=OPEN | MAP)
    mount, other = sharing_mount(fs), sharing_mount(fs)
    with open(mount / "file", "rb") as file:

        def map_it():
            mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ).close()

        fs.do("withdraw_node", mount, fs.ino("file"), DATA)
        assert fs.who("mmap", map_it) == "daemon"
        assert maps_the_source(fs, other, "file")
        fs.do("restore_node", mount, fs.ino("file"))
        assert fs.who("mmap", map_it) == "bpf"


@pytest.mark.parametrize(
    ("hints", "flags", "opener"),
    [(True, SKIP_OPEN, ""), (True, 0, "bpf"), (False, SKIP_OPEN, "bpf")],
)
def test_an_open_is_skipped_if_the_node_and_the_connection_allow_it(fs, hints, flags, opener):
    fs.write({"file": CONTENT})
    fs.publish(flags=OPEN | MAP | flags)
    if hints:
        fs.do("set_hints")
    mount = sharing_mount(fs)
    assert fs.who("open", (mount / "file").read_bytes) == opener
    assert maps_the_source(fs, mount, "file")
    assert fs.who("open", pytest.raises, OSError, os.open, mount / "file", os.O_RDWR) == "daemon"
