# SPDX-License-Identifier: Apache-2.0
"""How seldom a clone waits for the daemon when it reads files that it has not yet seen."""

import json
import re

import pytest

from harness.programs import BUILD, run

NAMES = [f"d{a}/d{b}/f{c}" for a in range(10) for b in range(10) for c in range(50)]


def waits_of_first_touch(clone):
    result = run(BUILD / "tests/first_touch", clone.path, input="\n".join(NAMES), timeout=500)
    return int(re.fullmatch(rf"{len(NAMES)} files, (\d+) waits\n", result.stdout)[1])


@pytest.mark.hook
@pytest.mark.modes("on")
@pytest.mark.guest_once
@pytest.mark.timeout(600)
def test_a_fresh_clone_waits_at_most_20_times(store, mount, tenant):
    image = store.layer({name: name.encode().ljust(4096, b"\0") for name in NAMES})
    warm = mount(image, checked="d0/d0")
    assert waits_of_first_touch(warm) > 20, "the workload does not notice waiting"

    clone = mount(image, checked="d0/d0")
    with tenant.counting() as counts:
        waits = waits_of_first_touch(clone)
    assert waits <= 20, counts
    assert counts["upcalls"] <= 20, counts
    assert all(counts.answers[op] >= len(NAMES) for op in ("lookup", "read")), counts
    assert counts["bpf_answers"] < 2.1 * len(NAMES), "a file takes more than a lookup and a read"


def contents_of(names):
    return {name: name.encode().ljust(5000 if name.endswith("0") else 100) for name in names}


@pytest.mark.hook
@pytest.mark.modes("on")
@pytest.mark.guest_once
def test_a_user_who_owns_nothing_makes_no_request_for_each_file(store, mount, tenant):
    files = contents_of(NAMES[:200])
    image = store.layer(files)
    mount(image, checked=None).snapshot()
    clone = mount(image, checked=None)
    # A changed root is left to the daemon, and every path leads through it.
    (clone / "new").touch()
    with tenant.counting() as counts:
        read = run("cat", *files, cwd=clone.path, user=65534, group=65534, extra_groups=[]).stdout
    assert read.encode() == b"".join(files.values())
    assert counts["upcalls"] <= 5, counts
    assert not counts.answers["getxattr"], counts


@pytest.mark.hook
@pytest.mark.modes("on")
@pytest.mark.stores("local")
def test_the_first_clone_of_a_local_image_has_its_files_opened_ahead(store, mount, new_tenant):
    tenant, files = new_tenant(), contents_of(f"many/{n}" for n in range(600))
    few = contents_of(f"few/{n}" for n in range(100))
    clone = mount(store.layer(files | few), tenant=tenant, checked=None)
    with tenant.counting() as counts:
        assert {name: (clone / name).read_bytes() for name in files} == files
    assert counts.upcalls["read"] <= 10, counts

    def published():
        dump = (
            "bpftool",
            "-j",
            "map",
            "dump",
            "pinned",
            f"/sys/fs/bpf/tenantfs/{tenant.name}/contents",
        )
        return len(json.loads(run(*dump).stdout))

    before = published()
    for name in "few/1", "few/2":
        assert (clone / name).read_bytes() == few[name]
    assert published() == before + 2
