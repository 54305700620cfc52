# SPDX-License-Identifier: Apache-2.0
"""An operation takes nothing of another client's, whichever of its steps that one comes between."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import strict_paths
from model.syscalls import renameat2
from volumes.races import Races, outcome
from volumes.rig import NOREPLACE, opened

pytestmark = [pytest.mark.modes("off"), pytest.mark.spares_guest]
on_ceph = pytest.mark.stores("ceph")
APPENDING = os.O_WRONLY | os.O_APPEND


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()


@pytest.fixture
def races(tenant, scratch):
    return Races(tenant, scratch)


def contents(root):
    return {
        str(path.relative_to(root)): None if path.is_dir() else path.read_text()
        for path in strict_paths.below(root)
    }


def overtake(races, v, operation, step, rival):
    """The rival's change and the daemon's death both come before the step."""
    if v.other.store.kind == "ceph":
        return races.interleave(operation, step, rival, dies=True)
    return races.fail_over(operation, step, rival)


MAKERS = {
    "file": lambda path: path.touch(exist_ok=False),
    "directory": os.mkdir,
    "fifo": os.mkfifo,
    "symlink": lambda path: path.symlink_to("."),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_a_repeated_creation_does_not_claim_an_equal_object(races, volume, kind):
    v, make = volume(), MAKERS[kind]
    result = overtake(races, v, lambda: make(v / "lock"), 1, lambda: make(v.other / "lock"))
    assert result == "EEXIST"
    assert os.listdir(v.other.path) == ["lock"]


@pytest.mark.stores("local")
def test_a_repeated_unlink_spares_a_new_file_with_the_old_number(volume, tenant, scratch):
    races = Races(tenant, scratch)
    v = volume(files={"file": "old"})

    def replace():
        (v.other / "file").unlink()
        v.other.file("file", "new")

    assert races.fail_over((v / "file").unlink, 1, replace) == "done"
    assert contents(v.other.path) == {"file": "new"}


def test_a_repeated_append_does_not_claim_equal_bytes(races, volume):
    v = volume(files={"log": ""})

    def theirs():
        with opened(v.other / "log", APPENDING) as fd:
            os.write(fd, b"tick\n")
            os.fsync(fd)

    with opened(v / "log", APPENDING) as fd:
        os.write(fd, b"tick\n")
        os.fsync(fd)
        assert overtake(races, v, lambda: os.write(fd, b"tick\n"), 1, theirs) == "done"
    assert (v / "log").read_text() == "tick\n" * 3


def test_appends_from_several_hosts_never_overlap(volume, new_tenant):
    first = volume(files={"dir/log": ""})
    second = volume("close-to-open", of=first.other, tenant=new_tenant())
    inner = volume(of=first.other, tenant=new_tenant(), mounted=False)
    inner.options = inner.options.replace(first.other.spec, f"{first.other.spec}/dir")
    paths = first / "dir/log", second / "dir/log", inner.mount() / "log"
    lines = [letter * size + b"\n" for letter, size in ((b"a", 999), (b"b", 777), (b"c", 55))]

    def append(path, line):
        with opened(path, APPENDING) as fd:
            for _ in range(40):
                os.write(fd, line)

    with ThreadPoolExecutor(len(paths)) as pool:
        list(pool.map(append, paths, lines))
    assert sorted(paths[0].read_bytes().splitlines(True)) == sorted(lines * 40)


def test_an_append_does_not_wait_for_the_locks_of_users(volume, locker):
    v = volume(files={"log": ""})
    theirs = locker(v.other / "log")
    assert theirs.takes("lockf")
    assert theirs.takes("flock")
    with opened(v / "log", APPENDING) as fd:
        assert os.write(fd, b"line") == 4


def replace_source(other):
    other.file("next", "theirs").rename(other / "from")


# Each has the step that it comes before, the change, and what must result.
FILE_RACES = {
    "target-made": (
        "ceph_ll_link",
        lambda other: other.file("to", "theirs"),
        ("EEXIST", {"from": "mine", "to": "theirs"}),
    ),
    "source-claimed": (
        "ceph_ll_rename",
        lambda other: (other / "from").rename(other / "claimed"),
        ("ENOENT", {"claimed": "mine"}),
    ),
    "source-replaced": (
        "ceph_ll_rename",
        replace_source,
        ("done", {"from": "theirs", "to": "mine"}),
    ),
}


@on_ceph
@pytest.mark.parametrize("dies", [False, True], ids=["lives", "dies"])
@pytest.mark.parametrize("race", FILE_RACES)
def test_noreplace_loses_no_file_in_a_race(races, volume, race, dies):
    before, change, expected = FILE_RACES[race]
    v = volume(files={"trial": "", "from": "mine"})
    step = races.steps(lambda: renameat2(v / "trial", v / "tried", NOREPLACE)).index(before) + 1
    (v / "tried").unlink()
    result = races.interleave(
        lambda: renameat2(v / "from", v / "to", NOREPLACE), step, lambda: change(v.other), dies=dies
    )
    assert (result, contents(v.other.path)) == expected
    assert contents(v.path) == expected[1]


@on_ceph
@pytest.mark.parametrize("later", [1, 2])
def test_a_noreplace_that_has_lost_gives_its_new_name_up_across_a_failover(races, volume, later):
    before, change, expected = FILE_RACES["source-claimed"]
    v = volume(files={"trial": "", "from": "mine"})
    step = races.steps(lambda: renameat2(v / "trial", v / "tried", NOREPLACE)).index(before) + 1
    (v / "tried").unlink()
    result = races.interleave_and_die_later(
        lambda: renameat2(v / "from", v / "to", NOREPLACE), step, lambda: change(v.other), later
    )
    assert (result, contents(v.other.path)) == expected


@on_ceph
def test_noreplace_leaves_an_empty_directory_that_came_first(races, volume):
    v = volume(files={"from/file": "mine"})
    result = races.interleave(
        lambda: renameat2(v / "from", v / "to", NOREPLACE), 1, (v.other / "to").mkdir
    )
    assert result == "EEXIST"
    assert contents(v.other.path) == {"from": None, "from/file": "mine", "to": None}


@on_ceph
def test_noreplace_leaves_a_directory_that_another_client_has_begun_to_use(races, volume):
    v = volume(files={"trial/": "", "from/file": "mine"})
    steps = races.steps(lambda: renameat2(v / "trial", v / "tried", NOREPLACE))
    (v / "tried").rmdir()

    def use():
        assert outcome((v.other / "to").mkdir) == "EEXIST"
        (v.other / "to/file").write_text("theirs")

    step = steps.index("ceph_ll_rename") + 1
    result = races.interleave(lambda: renameat2(v / "from", v / "to", NOREPLACE), step, use)
    assert result == "EEXIST"
    assert contents(v.path) == {"from": None, "from/file": "mine", "to": None, "to/file": "theirs"}
    assert stat.S_IMODE((v / "to").stat().st_mode) == stat.S_IMODE((v / "from").stat().st_mode)


@pytest.mark.parametrize("same", ["source", "target"])
def test_one_of_two_hosts_wins_each_noreplace(volume, new_tenant, same):
    rounds = range(15)
    first = volume(files={f"{side}{n}": side for side in "ab" for n in rounds})
    second = volume(of=first.other, tenant=new_tenant())

    def rename(v, side, n):
        names = (f"a{n}", f"{side}-won{n}") if same == "source" else (f"{side}{n}", f"won{n}")
        return outcome(lambda: renameat2(v / names[0], v / names[1], NOREPLACE))

    with ThreadPoolExecutor(2) as pool:
        for n in rounds:
            results = sorted(pool.map(rename, (first, second), "ab", (n, n)))
            assert results == ["ENOENT" if same == "source" else "EEXIST", "done"]
    assert sorted(contents(first.path).values()) == sorted("ab" * len(rounds))
