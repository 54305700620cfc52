# SPDX-License-Identifier: Apache-2.0
"""tenantctl check finds the damage in an upper layer, and its repairs lose nothing."""

import errno
import itertools
import os
import stat

import pytest

from blocks import partial
from blocks.partial import BLOCK, MANY_UNITS, MAPS, PREFIX, UNIT
from crash.shim import Fault, Shim, failover_under
from harness.images import noise
from harness.programs import run

pytestmark = pytest.mark.spares_guest

BIG = noise(MANY_UNITS * UNIT)
SMALL = noise(64 * BLOCK)
PIECE = BLOCK, noise(BLOCK, 1)
ORIGIN, LINKS = PREFIX + "tenantfs.origin", PREFIX + "tenantfs.links"
INTENT, REDIRECT = PREFIX + "tenantfs.intent", PREFIX + "redirect"


def rest(clone):
    clone.unmount()
    clone.tenant.sync()


def found(report):
    return sorted((problem["kind"], problem["path"]) for problem in report["problems"])


def repaired(clone, *expected):
    """A check finds just that and changes nothing. After a repair, the next one finds nothing."""
    before = clone.upper.snapshot(), clone.work.snapshot()
    assert found(clone.check()) == sorted(expected)
    assert (clone.upper.snapshot(), clone.work.snapshot()) == before
    report = clone.check("--repair")
    assert (found(report), report["remaining"]) == (sorted(expected), 0)
    assert found(clone.check()) == []
    clone.mount()
    return report


def lost(clone, directory="lost+found"):
    """What has been set aside, by its old name."""
    return {path.name.partition("-")[2]: path for path in (clone / directory).iterdir()}


def assert_unreadable(path):
    with pytest.raises(OSError) as caught:
        path.read_bytes()
    assert caught.value.errno == errno.EIO


@pytest.fixture
def changed(store, mount):
    """An unmounted clone with a partial file, a renamed directory and a changed hard link."""
    image = store.layer({"data": SMALL, "old/kept": "kept", "old/deleted": "x", "first": SMALL})
    image.link("far/second", "first")
    clone = mount(image)
    partial.write(clone / "data", PIECE)
    partial.write(clone / "first", PIECE)
    (clone / "old/deleted").unlink()
    (clone / "old/own").write_text("own")
    (clone / "old").rename(clone / "new")
    rest(clone)
    return clone


def indexed(clone):
    [path] = (clone.upper / ".wh..wh.tenantfs/index").iterdir()
    return path, f"/{path.relative_to(clone.upper.path)}"


def test_a_sound_layer_passes_and_a_repair_leaves_it_alone(changed):
    tree = changed.mount().snapshot()
    rest(changed)
    report = repaired(changed)
    assert report["objects"] == 7
    assert {path: entry.content for path, entry in changed.snapshot().items()} == {
        path: entry.content for path, entry in tree.items()
    }


@pytest.mark.parametrize("key", [ORIGIN, partial.MARKER])
def test_a_file_whose_bytes_cannot_be_found_is_set_aside_with_its_own(changed, key):
    changed.upper.set("data", xattrs={key: b"../junk"})
    assert_unreadable(changed.mount() / "data")
    rest(changed)

    report = repaired(changed, ("damaged_marker", "/data"))
    assert "data" not in os.listdir(changed)
    assert lost(changed)["data"].read_bytes() == partial.patched(bytes(len(SMALL)), PIECE)
    assert report["problems"][0]["repair"].endswith(lost(changed)["data"].name)
    assert stat.S_IMODE((changed / "lost+found").stat().st_mode) == 0o700


def test_a_marker_that_decides_no_byte_is_reset_in_place(changed):
    changed.upper.set("data", xattrs={PREFIX + "tenantfs.mtime": b"noon", REDIRECT: b"../junk"})
    changed.upper.set("new/own", xattrs={ORIGIN: b"junk"})
    repaired(changed, ("damaged_marker", "/data"), ("damaged_marker", "/new/own"))
    assert (changed / "data").read_bytes() == partial.patched(SMALL, PIECE)
    assert (changed / "new/own").read_text() == "own"
    assert not (changed / "lost+found").exists()


def test_a_damaged_link_count_is_reset_and_all_names_stay_one_file(changed):
    entry, path = indexed(changed)
    os.setxattr(entry, LINKS, b"several")
    repaired(changed, ("damaged_marker", path), ("damaged_marker", "/first"))
    (changed / "first").unlink()
    changed.remount()
    assert (changed / "far/second").read_bytes() == partial.patched(SMALL, PIECE)


@pytest.mark.parametrize(
    ("key", "image"),
    [(partial.MARKER, "right"), (partial.MARKER, "wrong"), (ORIGIN, "right"), (LINKS, "wrong")],
)
def test_a_file_that_the_image_still_names_is_left_as_it_is(store, changed, key, image):
    entry, path = indexed(changed)
    os.setxattr(entry, key, b"junk")
    before = changed.upper.snapshot()
    if image == "wrong":
        changed.lowers = [store.layer()]
    report = changed.check("--repair")
    assert {("damaged_marker", path), ("damaged_marker", "/first")} <= set(found(report))
    assert report["repaired"] == 0
    assert changed.upper.snapshot()["first"] == before["first"]


def test_a_file_is_set_aside_under_all_of_its_names(changed):
    os.link(changed.mount() / "data", changed / "new/alias")
    rest(changed)
    changed.upper.set("data", xattrs={partial.MARKER: b"junk"})
    repaired(changed, ("damaged_marker", "/data"), ("damaged_marker", "/new/alias"))
    assert lost(changed)["data"].samefile(lost(changed)["alias"])
    assert not (changed / "new/alias").exists()


@pytest.mark.stores("local")
def test_a_file_that_is_also_linked_outside_the_layer_keeps_its_markers(store, changed):
    backup = store.layer() / "data"
    os.link(changed.upper.set("data", xattrs={partial.MARKER: b"junk"}), backup)
    assert changed.check("--repair")["remaining"] == 1
    assert os.getxattr(backup, PREFIX + "metacopy") == b"p"


def test_damage_within_a_damaged_directory_is_repaired_too(changed):
    changed.upper.set("new", xattrs={REDIRECT: b"/old/../old"})
    changed.upper.set("new/own", xattrs={ORIGIN: b"junk"})
    changed.upper.set("data", xattrs={ORIGIN: b"junk"})
    changed.upper.link("new/alias", "data")
    assert found(changed.check()) == [("damaged_marker", "/data"), ("damaged_marker", "/new")]
    assert changed.check("--repair")["remaining"] == 0
    assert found(changed.check()) == []
    changed.mount()
    assert os.listdir(lost(changed)["new"]) == ["own"]
    assert (lost(changed)["new"] / "own").read_text() == "own"
    assert not (changed / "old").exists()


def test_the_whiteout_of_a_renamed_directory_is_put_back(changed):
    (changed.upper / "old").unlink()
    mtime = changed.upper.path.stat().st_mtime_ns
    repaired(changed, ("shown_twice", "/new"))
    assert sorted(os.listdir(changed)) == ["data", "far", "first", "new"]
    assert sorted(os.listdir(changed / "new")) == ["kept", "own"]
    assert changed.path.stat().st_mtime_ns == mtime


def test_of_two_directories_with_one_origin_the_redirected_one_is_set_aside(store, mount):
    clone = mount(store.layer({"dir/sub/file": "file"}))
    (clone / "dir/own").write_text("own")
    rest(clone)
    for name, target in {"a": b"/dir", "b": b"/dir/sub"}.items():
        clone.upper.file(f"{name}/mine", name)
        clone.upper.set(name, xattrs={REDIRECT: target})
    assert found(clone.check("--repair")) == [("shown_twice", "/a"), ("shown_twice", "/b")]
    clone.mount()
    assert os.listdir(lost(clone)["a"]) == ["mine"]
    assert sorted(os.listdir(clone / "dir")) == ["own"]
    assert sorted(os.listdir(clone / "b")) == ["file", "mine"]


def test_a_map_file_that_is_cut_short_or_belongs_to_nothing(store, mount):
    clone = mount(store.layer({"cut": BIG, "sound": BIG}))
    partial.write(clone / "cut", *partial.scattered())
    [cut] = partial.map_files(clone)
    partial.write(clone / "sound", *partial.scattered())
    rest(clone)
    clone.upper.file(f"{MAPS}/{'0' * 16}", "0-3\n")
    os.truncate(cut, 100)

    stray = "stray_map", f"/{MAPS}/{'0' * 16}"
    assert found(clone.check()) == [("damaged_map", "/cut"), stray]
    assert clone.check("--repair")["remaining"] == 0
    assert len(partial.map_files(clone)) == 1
    clone.mount()
    pieces = partial.scattered()
    partial.assert_bytes((clone / "sound").read_bytes(), partial.patched(BIG, *pieces))
    own = partial.patched(bytes(len(BIG)), *pieces)
    partial.assert_bytes(lost(clone)["cut"].read_bytes(), own)


def test_a_repair_over_the_wrong_image_changes_nothing(store, changed):
    tree, lowers = changed.mount().snapshot(), changed.lowers
    rest(changed)
    changed.lowers = [store.layer({"data": "another"})]
    report = changed.check("--repair")
    paths = indexed(changed)[1], "/data", "/first", "/new"
    assert found(report) == [("lost_origin", path) for path in paths]
    assert (report["repaired"], report["remaining"]) == (0, 4)
    changed.lowers = lowers
    assert changed.mount().snapshot().keys() == tree.keys()
    assert (changed / "data").read_bytes() == partial.patched(SMALL, PIECE)


def test_an_origin_that_was_rewritten_with_its_old_size_and_time_is_found(changed):
    image = changed.lowers[0]
    image.file("data", noise(len(SMALL), 2), mtime_ns=(image / "data").stat().st_mtime_ns)
    assert found(changed.check()) == [("unproven_origin", "/data")]


def record(clone, *fields):
    text = "".join(f"{field}\0" for field in (clone.upper.path.stat().st_ino, *fields, "end"))
    os.setxattr(clone.work / "tenantfs", INTENT, text.encode())


def test_an_unfinished_change_is_undone(changed):
    # A copy has no stored inode number, so a record names it by the one that stat shows.
    run("cp", "-a", changed.upper / "data", changed.work / "tenantfs/1")
    (changed.upper / "data").unlink()
    number = (changed.work / "tenantfs/1").stat().st_ino
    record(changed, f"M{number}.000000000", "u/data", "w/1")
    repaired(changed, ("unfinished_change", None))
    assert (changed / "data").read_bytes() == partial.patched(SMALL, PIECE)


@pytest.mark.parametrize("step", [("junk", "", ""), ("T1.000000000", "u/missing", "")])
def test_a_record_that_cannot_be_undone_gives_up_what_it_had_displaced(changed, step):
    (changed.upper / "data").rename(changed.work / "tenantfs/1")
    record(changed, *step)
    assert changed.try_mount().returncode != 0
    assert found(changed.check("--repair")) == [("damaged_record", None)]
    assert (changed.mount() / "lost+found/1").read_bytes() == partial.patched(SMALL, PIECE)


def test_a_record_that_is_no_file_is_damaged(changed):
    changed.work.symlink("tenantfs/intent", "elsewhere")
    assert "see tenantctl check" in changed.try_mount().stderr
    assert found(changed.check("--repair")) == [("damaged_record", None)]
    assert changed.mount().leftovers() == []


def test_another_layers_work_directory_is_left_alone(store, mount, changed):
    other = mount(store.layer())
    rest(other)
    other.work.file("tenantfs/1", "displaced")
    record(other, "M1.000000000", "u/file", "w/1")
    changed.work = other.work
    assert "of another upper layer" in changed.try_check("--repair").stderr
    assert (other.work / "tenantfs/1").read_text() == "displaced"


def test_what_is_set_aside_goes_under_a_name_that_no_layer_has(changed):
    changed.lowers[0].dir("lost+found")
    changed.upper.file("lost+found.1", "mine")
    changed.upper.set("data", xattrs={ORIGIN: b"junk"})
    repaired(changed, ("damaged_marker", "/data"))
    assert list(lost(changed, "lost+found.2")) == ["data"]


@pytest.mark.stores("local")
@pytest.mark.parametrize("fault", [Fault.KILL, Fault.FAIL], ids=["killed", "failing"])
def test_a_repair_that_stops_at_any_step_shows_no_wrong_byte(
    store, mount, new_tenant, scratch, fault
):
    shim, image = Shim(scratch), store.layer({"data": SMALL})
    tenant = new_tenant(env=shim.environment, failover=failover_under(fault))
    for step in itertools.count(1):
        clone = mount(image, tenant=tenant, checked=None)
        partial.write(clone / "data", PIECE)
        rest(clone)
        clone.upper.set("data", xattrs={partial.MARKER: b"junk"})
        with shim.armed(fault, step):
            result = clone.try_check("--repair")
        if not shim.hit:
            break
        if fault == Fault.KILL:
            assert result.returncode == 1
            tenant.expect_exit()
        with pytest.raises(OSError, match=r"No such file|Input/output"):
            (clone.mount() / "data").read_bytes()
        rest(clone)
        assert clone.check("--repair")["remaining"] == 0
        [kept] = clone.mount().path.glob("lost+found*/*")
        assert kept.read_bytes() == partial.patched(bytes(len(SMALL)), PIECE), shim.trace
        assert not (clone / "data").exists()
        clone.unmount()
    assert step > 10
    assert result.returncode == 0


def test_a_mounted_layer_is_refused(changed):
    changed.mount()
    for flags in [], ["--repair"]:
        result = changed.try_check(*flags)
        assert result.returncode == 1
        assert f"in use by tenant {changed.tenant.name} at {changed.path}" in result.stderr


def test_a_directory_that_is_no_upper_layer_is_refused_and_left_alone(store, mount):
    clone = mount.prepare(store.layer(), upper=store.layer({".wh.name": ""}))
    assert "never been an upper layer" in clone.try_check("--repair").stderr
    assert os.listdir(clone.upper.path) == [".wh.name"]
    assert os.listdir(clone.work.path) == []


def test_a_daemon_that_a_check_started_ends_with_it(changed, new_tenant):
    changed.tenant = new_tenant()
    assert changed.check()["remaining"] == 0
    assert changed.tenant.processes() == []


@pytest.mark.once
def test_the_report_for_people_is_safe_and_bounded(changed):
    names = [f"{number}\x1b[2J\n" for number in range(1002)]
    for name in names:
        changed.upper.file(name, xattrs={ORIGIN: b"junk"})
    result = changed.try_check()
    *listed, more, total = result.stdout.splitlines()
    assert (result.returncode, len(listed), more) == (2, 1000, "and 2 more")
    assert total == "objects: 1009, problems repaired: 0, remaining: 1002"
    assert "\x1b" not in result.stdout
    assert listed[0].endswith(": a marker is damaged")


@pytest.mark.once
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "usage: tenantctl check"),
        (["/mnt"], "usage: tenantctl check"),
        (["--fix"], "bad argument '--fix'"),
        (["-o", "lowerdir=/"], "need upperdir and workdir"),
        (["-o", "lowerdir=/,colour=red"], "colour"),
    ],
)
def test_bad_arguments_are_named(tenant, arguments, cause):
    result = tenant.run("tenantctl", "check", *arguments, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
