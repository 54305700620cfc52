# SPDX-License-Identifier: Apache-2.0
"""Each name is listed once, whatever happens meanwhile, at a cost that follows the directory."""

import os
from collections import Counter

import pytest

from crash.shim import Shim
from harness.store import Layer
from model.effort import guest_once, heavy, scaled
from model.layers import directory, file, link
from model.syscalls import getdents, opened, read_directory

pytestmark = guest_once

# More than one READDIR reply holds, so that the kernel has to come back for the rest.
COUNT = scaled(guest=40, host=80, long=2000)


def names(entries):
    return [name for name, *_ in entries if name not in (".", "..")]


def long_name(prefix, n):
    return f"{prefix}{n:0200}"


@pytest.fixture
def merged(store, mount):
    """A clone whose "d" has names from each of three layers, some of them from two."""
    top = store.layer({f"d/{long_name(p, n)}": "" for p in "ab" for n in range(COUNT // 4)})
    bottom = store.layer({f"d/{long_name(p, n)}": "" for p in "bc" for n in range(COUNT // 4)})
    clone = mount(top, bottom)
    for n in range(COUNT // 4):
        (clone / "d" / long_name("d", n)).touch()
    return clone


@pytest.mark.parametrize("warm", [False, True], ids=["cold", "cached"])
def test_each_name_appears_once_while_others_come_and_go(merged, warm):
    everything = sorted(os.listdir(merged / "d"))
    doomed, stable = everything[::3], set(everything) - set(everything[::3])
    unchanged, seen = sorted(stable), []
    if not warm:
        merged.drop_caches()
    with opened(merged / "d") as fd:
        while batch := getdents(fd, 700):
            seen += names(batch)
            if doomed:
                (merged / "d" / doomed.pop()).unlink()
                (merged / "d" / long_name("0", len(doomed))).touch()
                (merged / "d" / unchanged.pop()).chmod(0o600)
                os.listdir(merged / "d")
    assert [name for name, count in Counter(seen).items() if count > 1] == []
    assert stable <= set(seen)


def test_deleting_each_name_as_it_is_listed_empties_the_directory(merged):
    with opened(merged / "d") as fd:
        while batch := getdents(fd, 700):
            for name in names(batch):
                os.unlink(name, dir_fd=fd)
    (merged / "d").rmdir()


def test_a_rewind_shows_new_names(store, mount):
    clone = mount(store.layer({"d/old": "", "d/gone": ""}))
    with opened(clone / "d") as fd:
        assert sorted(names(read_directory(fd))) == ["gone", "old"]
        (clone / "d/new").touch()
        (clone / "d/gone").unlink()
        (clone / "d").rename(clone / "moved")
        os.lseek(fd, 0, os.SEEK_SET)
        assert sorted(names(read_directory(fd))) == ["new", "old"]


def test_an_offset_leads_back_to_its_place_after_changes(merged):
    with opened(merged / "d") as fd:
        entries = read_directory(fd)
        middle = len(entries) // 2
        for name in names(entries[:middle])[::2]:
            os.unlink(name, dir_fd=fd)
        for index in middle, len(entries) - 2, middle + 1:
            os.lseek(fd, entries[index][3], os.SEEK_SET)
            assert names(read_directory(fd)) == names(entries[index + 1 :])


@pytest.fixture
def shim(scratch):
    return Shim(scratch)


@heavy
def test_the_cost_of_a_listing_does_not_depend_on_the_subtree(store, mount, new_tenant, shim):
    image = store.layer({f"{top}/{n}/sub/": "" for top in ("bare", "full") for n in range(5)})
    image.add({f"full/{n}/sub/{m}": "" for n in range(5) for m in range(60)})
    clone = mount(image, tenant=new_tenant(env=shim.environment), checked=None)
    os.listdir(clone)

    def cost(name):
        before = shim.reads
        assert len([entry.stat() for entry in os.scandir(clone / name)]) == 5
        return shim.reads - before

    bare = cost("bare")
    assert bare > 0
    assert cost("full") <= bare + 20


@heavy
def test_filling_a_directory_takes_linear_work(store, mount, new_tenant, shim):
    clone = mount(store.layer({"d/old": ""}), tenant=new_tenant(env=shim.environment), checked=None)
    batch, costs = scaled(guest=50, host=100, long=5000), []
    for start in range(0, 4 * batch, batch):
        before = shim.reads
        for n in range(start, start + batch):
            (os.mkdir if n % 2 else os.mknod)(clone / f"d/{n}")
            assert (clone / "d").stat().st_nlink == 2 + (n + 1) // 2
        costs.append(shim.reads - before)
    # Most lookups of a missing name take no read at all, but fewer as the directory fills.
    assert costs[0] and costs[-1] <= 1.5 * costs[0] + batch


@heavy
@pytest.mark.stores("local")
@pytest.mark.parametrize("where", ["upper", "lower"])
def test_taking_the_first_name_again_and_again_takes_linear_work(
    store, local_store, mount, new_tenant, shim, where
):
    """While a producer adds names, as in a queue. A staged store would hide the reads."""
    small, costs = scaled(guest=20, host=20, long=1000), []
    sizes = small, 8 * small
    files = {f"{size}/{long_name('a', n)}": "" for size in sizes for n in range(size)}
    image = store.layer(files if where == "lower" else None)
    clone = mount(image, tenant=new_tenant(env=shim.environment))
    if where == "upper":
        Layer(local_store, clone.path).add(files)

    def take(queue):
        with opened(queue) as fd:
            name = names(getdents(fd, 700))[0]
            os.unlink(name, dir_fd=fd)
        return name

    for size in sizes:
        queue = clone / str(size)
        expected = {long_name("a", n) for n in range(size)}
        for _ in range(size // 2):
            expected.remove(take(queue))
        before = shim.reads
        for n in range(10):
            (queue / long_name("b", n)).touch()
            expected.add(long_name("b", n))
            expected.remove(take(queue))
        costs.append(shim.reads - before)
        assert sorted(os.listdir(queue)) == sorted(expected)
    assert 0 < costs[1] <= 2 * costs[0]


def test_a_listing_that_was_left_follows_every_kind_of_change(twin):
    image = {f"d/{n}": file() for n in range(100)} | {"d/link": link("d/0"), "d/sub": directory()}
    with twin(image, upper={f"d/new{n}": file() for n in range(20)}) as both:
        for operation in [
            ("unlink", "d/1"),
            ("mkdir", "d/1", "755"),
            ("chmod", "d/2", "600"),
            ("rename", "d/3", "d/new3", ""),
            ("rename", "d/new4", "d/4", ""),
            ("rename", "d/link", "d/sub/link", ""),
            ("rename", "d/sub", "d/5", "exchange"),
            ("link", "d/6", "d/3"),
            ("rmdir", "d/1"),
            ("unlink", "d/new5"),
        ]:
            both.clone.drop_caches()
            with opened(both.clone / "d") as fd:
                getdents(fd, 100)
            both(*operation)
            both("listdir", "d")
