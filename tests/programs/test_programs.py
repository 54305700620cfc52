# SPDX-License-Identifier: Apache-2.0
"""Real programs, in a Debian root on the mount, at work on files that come from the image."""

import os
import sqlite3

import debian_root
import pytest
from debian_root import execute

from harness import tree
from harness.programs import run
from model import layers
from model.effort import guest_once, heavy, patient, scaled
from model.layers import directory, file, link, node, symlink
from model.syscalls import ACL_ACCESS, ACL_DEFAULT, CAPABILITY

pytestmark = [patient, guest_once]


@pytest.fixture(scope="module")
def roots():
    made = {}
    yield made
    for layer, before in made.values():
        assert layer.snapshot() == before


@pytest.fixture
def system(roots, store):
    """The layer that holds the programs."""
    if store.kind not in roots:
        layer = store.layer(name="debian")
        debian_root.populate(layer.path)
        roots[store.kind] = layer, layer.snapshot()
    return roots[store.kind][0]


@pytest.fixture
def container(mount, system):
    """Mounts layers over the system's. The tests' own files are in /srv."""
    return lambda *image: mount(*image, system, checked="srv")


@pytest.fixture
def build(mount, system, store):
    """Makes a layer as an image builder does: the upper layer of a clone that ran a script."""

    def make(script, *image):
        clone = mount(*image, system, checked=None)
        execute(clone.path, script)
        clone.unmount()
        clone.tenant.sync()
        return clone.upper

    return make


def package(version):
    """From one version to the next, files change, come, go, and change places with directories."""
    control = f"Package: demo\nVersion: {version}\nArchitecture: all\nMaintainer: none\n"
    entries = {
        "DEBIAN/control": file(control + "Description: a test\n"),
        "DEBIAN/conffiles": file("/srv/demo.conf\n"),
        "DEBIAN/postinst": file(f"#!/bin/sh\necho {version} >>/srv/history\n", mode=0o755),
        "srv/demo.conf": file(f"version = {version}\n"),
        "srv/demo/run": file(f"#!/bin/sh\necho {version}\n", mode=0o4755),
        "srv/demo/alias": link("srv/demo/run"),
        "srv/demo/current": symlink(f"only-{version}"),
        f"srv/demo/only-{version}/deep/file": file(str(version)),
        f"srv/demo/{'shape' if version == 1 else 'shape/inside'}": file("file first"),
        f"srv/demo/{'other/inside' if version == 1 else 'other'}": file("directory first"),
    }
    return entries | {f"srv/demo/many/{n}": file((version, 100 * n)) for n in range(20)}


@heavy
def test_dpkg_installs_upgrades_and_removes(store, build, container, scratch):
    packages = store.layer({"srv/": ""})
    for version in 1, 2:
        layers.write_layer(scratch / f"v{version}", package(version))
        run("dpkg-deb", "-Zgzip", "-b", scratch / f"v{version}", packages / f"demo{version}.deb")
    clone = container(build("dpkg -i /demo1.deb", packages), packages)
    tree.assert_same_tree(clone / "srv/demo", scratch / "v1/srv/demo", ignore={"mtime"})

    assert execute(clone.path, "dpkg -i /demo2.deb >&2; dpkg --verify; /srv/demo/alias") == "2\n"
    clone.remount()
    tree.assert_same_tree(clone / "srv/demo", scratch / "v2/srv/demo", ignore={"mtime"})
    assert (clone / "srv/history").read_text() == "1\n2\n"

    execute(clone.path, "dpkg --remove demo")
    assert sorted(os.listdir(clone / "srv")) == ["demo.conf", "history"]
    assert execute(clone.path, "dpkg --purge demo >&2; dpkg --audit; ls /srv") == "history\n"


@heavy
def test_git_clones_commits_and_repacks(build, container):
    image = build("""
        git config --global user.name test
        git config --global user.email test@example.invalid
        git init -q -b main /srv/origin
        cd /srv/origin
        for round in 1 2 3; do
            mkdir dir$round
            for n in 1 2 3 4 5; do seq $((round * n * 100)) >dir$round/$n; done
            git add . && git commit -q -m $round
        done
    """)
    clone = container(image)
    output = execute(
        clone.path,
        """
        cd /srv/origin
        git status --porcelain
        git clone -q . ../linked
        git mv dir1 moved && git rm -q -r dir2 && git commit -q -m moved
        git repack -q -a -d && git gc -q --prune=now
        git checkout -q HEAD~1 && git checkout -q main
        git clone -q file:///srv/origin ../packed
        git -C ../linked pull -q --ff-only
        for repository in origin linked packed; do
            git -C ../$repository fsck --strict --no-dangling
            git -C ../$repository status --porcelain
            git -C ../$repository rev-list --count HEAD
            diff -r -x .git . ../$repository
        done
        find .git/objects -type f -path '*/objects/??/*'
        """,
    )
    assert output == "4\n4\n4\n"


ACL = "u::rwx,u:1002:r-x,g::r-x,m::r-x,o::---"
RICH_TREE = {
    "d": directory(mode=0o2750, owner=(5, 6), xattrs={ACL_DEFAULT: ACL, "user.a": "dir"}),
    "d/file": file((1, 70_000), owner=(7, 8), xattrs={ACL_ACCESS: ACL, "user.a": (2, 300)}),
    "d/n*255": file("long"),
    "hard": link("d/file"),
    "program": file("program", mode=0o4755, xattrs={CAPABILITY: ""}),
    "sparse": file("start", size=1 << 20),
    "symlink": symlink("d/file", owner=(5, 6)),
    "fifo": node("fifo"),
    "device": node("device"),
}
COPIERS = {
    "tar": """copy() {
        options="--format=posix --acls --xattrs --xattrs-include=* --numeric-owner --sparse"
        (set -f; tar $options -C $1 -c . | tar $options -C $2 -xp)
    }""",
    "rsync": "copy() { rsync -aHAXS --numeric-ids --ignore-times --modify-window=-1 $1/ $2; }",
}


@pytest.mark.parametrize("copier", scaled(guest=["tar"], host=COPIERS, long=COPIERS))
def test_a_tree_with_xattrs_and_hard_links_survives_a_round_trip(store, container, copier):
    image = store.layer()
    layers.write_layer(image / "srv/tree", RICH_TREE)
    clone = container(image)
    script = "cd /srv; mkdir copy; copy tree copy; echo changed >>tree/hard; copy copy tree"
    execute(clone.path, f"{COPIERS[copier]}\n{script}")
    clone.remount()
    for name in "copy", "tree":
        tree.assert_same_tree(clone / "srv" / name, image / "srv/tree")


def test_sqlite_updates_a_database_of_the_image_in_wal_mode(store, container, scratch):
    """A reader opens the database before the writers cause its copy-up."""
    database = sqlite3.connect(scratch / "db")
    database.executescript("""
        pragma journal_mode = wal;
        create table t(id integer primary key, n, padding);
        with recursive ids(id) as (select 1 union all select id + 1 from ids where id < 500)
        insert into t select id, 0, randomblob(500) from ids;
    """)
    database.close()
    image = store.layer({"srv/db": (scratch / "db").read_bytes()})
    clone, sibling = container(image), container(image)
    rounds = scaled(guest=5, host=20, long=1000)
    output = execute(
        clone.path,
        f"""
        query() {{ sqlite3 -cmd '.timeout 100000' /srv/db "$@"; }}
        coproc query -cmd 'pragma mmap_size = 1000000'
        ask() {{ echo "$1" >&"${{COPROC[1]}}"; read -r line <&"${{COPROC[0]}}"; echo "$line"; }}
        ask '' >/dev/null
        ask 'select sum(n) from t;'
        for writer in 1 2; do
            for _ in $(seq {rounds}); do echo 'update t set n = n + 1;'; done | query &
            writers[writer]=$!
        done
        for pid in "${{writers[@]}}"; do wait "$pid"; done
        query 'pragma wal_checkpoint(truncate)' >/dev/null
        ask 'select sum(n) from t;'
        reader=$COPROC_PID
        echo .quit >&"${{COPROC[1]}}"
        wait "$reader"
        """,
    )
    assert output.split() == ["0", str(1000 * rounds)]
    clone.remount()
    check = "sqlite3 /srv/db 'pragma integrity_check; pragma journal_mode; select sum(n) from t'"
    assert execute(clone.path, check).split() == ["ok", "wal", str(1000 * rounds)]
    assert execute(sibling.path, check).split() == ["ok", "wal", "0"]


@heavy
def test_gcc_builds_and_rebuilds_a_program_of_the_image(store, build, container):
    main = '#include <stdio.h>\nint answer(void);\nint main(void) { printf("%d\\n", answer()); }\n'
    rules = "main: main.o libanswer.so\n\tcc -o $@ $< -L. -lanswer -Wl,-rpath,/srv\n"
    rules += "libanswer.so: answer.c\n\tcc -shared -fPIC -o $@ $<\n"
    answer = "int answer(void) { return 41; }\n"
    sources = store.layer({"srv/main.c": main, "srv/Makefile": rules, "srv/answer.c": answer})
    clone = container(build("make -C /srv -j2", sources), sources)
    script = "cd /srv; make -q; ./main; sed -i s/41/42/ answer.c; make -s; ./main; make -q"
    assert execute(clone.path, script) == "41\n42\n"


def test_offsets_are_shared_across_fork_and_exec(store, container):
    lines = "".join(f"{n}\n" for n in range(1, 6))
    clone = container(store.layer({f"srv/{name}": lines for name in ("in", "out", "log", "both")}))
    output = execute(
        clone.path,
        """
        cd /srv
        { read -r a; head -n 1; sh -c 'read -r b; echo $b'; (exec cat); } <in
        { echo shell; (echo subshell); sh -c 'echo child'; seq 1; } >out
        for writer in a b c; do (for n in 1 2 3 4 5; do echo $writer; done >>log) & done
        wait
        exec 3<>both 4<both
        head -n 1 <&3 >/dev/null
        sh -c 'echo X >&3'
        rm both
        cat <&3
        cat /proc/self/fd/4
        """,
    )
    assert output.split() == list("2345" + "345" + "1X345")
    assert (clone / "srv/out").read_text() == "shell\nsubshell\nchild\n1\n"
    assert sorted((clone / "srv/log").read_text().split()) == sorted("12345" + "abc" * 5)


def test_a_running_program_of_the_image_can_be_replaced_but_not_written(container, store):
    clone = container(store.layer({"srv/": ""}))
    output = execute(
        clone.path,
        """
        (echo >>/usr/bin/bash) 2>&1 | grep -o 'Text file busy' || true
        cp /usr/bin/seq /srv/new
        mv /srv/new /usr/bin/bash
        bash 2
        cmp -s /proc/$$/exe /usr/bin/bash || echo still the old one
        """,
    )
    assert output == "Text file busy\n1\n2\nstill the old one\n"
