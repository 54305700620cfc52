# SPDX-License-Identifier: Apache-2.0
"""Loading, pinning, attaching and detaching."""

import errno
import json
import os
import shutil
import stat

import pytest

from harness import kernel
from harness.programs import bpftool, run

from .driver import ATTR, DATA, NAMES


def test_a_kernel_without_the_hook_is_reported_quietly(start):
    if kernel.has_hook():
        pytest.skip("this kernel has the hook")
    fs = start()
    fs.do("set_logger")
    assert fs.new() == -errno.EOPNOTSUPP
    assert fs.close() == ""


def test_a_budget_of_no_entries_is_refused(start):
    assert start().new(entries=0) == -errno.EINVAL


def test_common_xattrs_do_not_share_a_bit(start):
    fs = start()
    names = ["system.posix_acl_access", "system.posix_acl_default", "security.capability"]
    names += ["security.selinux", "security.ima"]
    assert len({fs.call("xattr_bit", name) for name in names}) == len(names)


@pytest.mark.hook
def test_loading_needs_privilege(start):
    assert start(["setpriv", "--bounding-set=-all", "--inh-caps=-all"]).new() == -errno.EPERM


@pytest.mark.hook
def test_the_loader_speaks_only_to_a_logger(start):
    quiet, logged = start(), start()
    logged.do("set_logger")
    assert quiet.new(entries=2**32 - 1) == logged.new(entries=2**32 - 1) == -errno.E2BIG
    assert quiet.close() == ""
    assert "log: libbpf: map 'names'" in logged.close()


@pytest.mark.hook
def test_a_pin_directory_outside_bpffs_is_refused(start, scratch):
    (scratch / "names").write_text("precious")
    assert start().new(pins=scratch) == -errno.EINVAL
    assert (scratch / "names").read_text() == "precious"


@pytest.mark.hook
def test_only_the_owner_can_open_a_pin(new_fs, pins, scratch):
    pins.chmod(0o755)
    new_fs(pins=pins)
    assert {stat.S_IMODE(pin.stat().st_mode) for pin in pins.iterdir()} == {0o600}
    command = shutil.copy(bpftool(), scratch), "map", "dump", "pinned", pins / "layout"
    assert "version" in run(*command).stdout
    assert "Permission denied" in run(*command, user=65534, check=False).stderr


@pytest.mark.hook
def test_pins_are_readable_and_outlast_those_of_a_predecessor(new_fs, pins):
    predecessor = new_fs(pins=pins)
    predecessor.do("publish_name", 5, "stale", 6)
    fs = new_fs(pins=pins)
    assert predecessor.close() == ""

    fs.write({"motd": b"hello", "n" * 100: b""})
    fs.publish()
    fs.do("withdraw_name", fs.mount(), fs.ino(), "gone")
    assert fs.dump("names") == [
        {"key": {"dir": fs.ino(), "name": "motd"}, "value": {"node": fs.ino("motd")}}
    ]
    assert fs.dump("long_names")[0]["key"]["name"] == "n" * 100
    assert fs.dump("withdrawn_names")[0]["key"]["entry"]["name"] == "gone"
    nodes = {each["key"]["node"]: each["value"] for each in fs.dump("nodes")}
    assert nodes[fs.ino("motd")]["entry"]["attr"]["size"] == 5

    assert fs.close() == ""
    assert not list(pins.iterdir())


@pytest.mark.hook
def test_the_pinned_maps_have_the_sizes_of_layout_5(new_fs, pins):
    """Programs outside the repository read them: a change here needs a new version."""
    fs = new_fs(pins=pins)
    shown = json.loads(run(bpftool(), "--json", "--bpffs", "map", "show").stdout)
    assert {
        each["name"]: (each["bytes_key"], each["bytes_value"])
        for each in shown
        if str(pins / each.get("name", "")) in each.get("pinned", ())
        and ("btf_id" in each or each["type"] == "hash_of_maps")
    } == {
        "layout": (4, 4),
        "cpus": (4, 640),
        "connections": (4, 48),
        "last_uses": (4, 8),
        "credits": (4, 128),
        "outbox_tables": (4, 4),
        "outbox_rings": (4, 4),
        "names": (48, 8),
        "long_names": (264, 8),
        "complete_dirs": (8, 4),
        "dirents": (16, 184),
        "nodes": (8, 168),
        "xattrs": (56, 144),
        "contents": (16, 184),
        "tails_512": (16, 440),
        "tails_1k": (16, 952),
        "tails_2k": (16, 1976),
        "tails_4k": (16, 4024),
        "block_groups": (16, 8),
        "windows": (24, 1072),
        "withdrawn_nodes": (16, 1),
        "withdrawn_names": (56, 1),
        "withdrawn_long": (272, 1),
    }
    assert fs.dump("layout") == [{"key": 0, "value": {"version": 5}}]


@pytest.mark.hook
def test_answers_last_from_enable_to_detach(fs):
    fs.write({"file": b"x"})
    fs.publish()
    mount = fs.mount(enable=False)
    assert fs.who_finds(mount / "file") == "daemon"
    fs.do("enable", mount)
    assert fs.who_finds(mount / "file") == "bpf"
    fs.do("detach", mount)
    assert fs.who_finds(mount / "file") == "daemon"
    assert fs.call("attach", mount, fs.ino()) == -errno.EBUSY


@pytest.mark.hook
def test_a_second_attachment_fails_and_leaves_the_first(fs):
    fs.publish()
    mount = fs.mount()
    assert fs.call("attach", mount, fs.ino()) == -errno.EBUSY
    assert fs.who_finds(mount / "missing") == "bpf"


@pytest.mark.hook
def test_each_connection_has_its_own_root(fs):
    fs.write({"a/file": b"first", "b/file": b"second"})
    fs.publish()
    first, second = fs.mount("a"), fs.mount("b")
    assert (first / "file").read_bytes() == b"first"
    assert (second / "file").read_bytes() == b"second"
    assert os.stat(second.path).st_ino == fs.ino("b")
    assert fs.counts("lookup")[1] == fs.counts("getattr")[1] == 0


@pytest.mark.hook
def test_a_reused_slot_inherits_nothing(new_fs, pins):
    fs = new_fs(pins=pins, withdrawals=10)
    fs.write({"file": b"x"})
    fs.publish()
    for _ in range(4):
        mount = fs.mount()
        fs.do("withdraw_name", mount, fs.ino(), "file")
        fs.do("withdraw_node", mount, fs.ino("file"), ATTR | DATA | NAMES)
        assert fs.call("is_answering", mount)
        fs.do("detach", mount)
    assert fs.entries("withdrawn_nodes", "withdrawn_names") == [0, 0]

    mount = fs.mount()
    fs.do("withdraw_name", mount, fs.ino(), "other")
    assert fs.dump("withdrawn_names")[0]["key"]["connection"] == 0
    assert fs.who_finds(mount / "file") == fs.who_reads(mount, "file") == "bpf"
