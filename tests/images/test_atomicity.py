# SPDX-License-Identifier: Apache-2.0
"""Whatever runs beside a command, and wherever it dies, an image is whole or absent."""

import signal

import pytest

from crash.shim import Fault, Shim
from harness.programs import wait_until
from images.archives import Image, layer

pytestmark = [pytest.mark.spares_guest, pytest.mark.timeout(400)]

BASE = layer(base="base")
OLD, NEW = Image(BASE), Image(BASE, layer(top="top"))
SHOWN = {OLD.id: {"base": "base"}, NEW.id: {"base": "base", "top": "top"}}
NAME = "localhost/app:latest"


def test_imports_side_by_side_share_a_new_store_and_their_layers(depot):
    images = [Image(BASE, layer(own=str(n // 2)), names=[f"app{n}", "last"]) for n in range(4)]
    for process in [depot.start(path) for path in [depot.save(image) for image in images]]:
        said = process.communicate(timeout=200)
        assert process.returncode == 0, said
    names = depot.names()
    assert names.pop("last:latest") in {image.id for image in images}
    assert names == {f"app{n}:latest": image.id for n, image in enumerate(images)}
    assert len(depot.stored("layers")) == 3
    assert not depot.stored("staging")
    for n in 0, 3:
        assert depot.texts(f"app{n}") == {"base": "base", "own": str(n // 2)}


def test_a_removal_spares_what_an_import_counts_on(depot):
    depot.add(OLD)
    with depot.paused_import(NEW) as process:
        depot.run("rmi", NAME)
        assert not depot.stored("images")
        assert len(depot.stored("staging")) == 1
    assert process.returncode == 0, process.said
    assert depot.texts() == SHOWN[NEW.id]


def test_an_interrupted_import_leaves_nothing(depot):
    with depot.paused_import(NEW) as process:
        process.send_signal(signal.SIGINT)
    assert process.returncode == 1
    assert process.said.endswith("tenantctl: interrupted\n")
    assert depot.is_empty()


def steps_of(trace, store):
    """On CephFS, where each takes a second, the first write and those around a rename."""
    if store.kind == "local":
        return range(1, len(trace) + 1)
    renames = [n for n, step in enumerate(trace, 1) if step == "ceph_ll_rename"]
    return [trace.index("ceph_ll_write") + 1, *renames[-3:], renames[-1] + 1]


def reclaim(depot):
    """Another test's command may be the one that is ending the dead session."""
    wait_until(lambda: depot.run("rmi", "--unused") and not depot.stored("staging"), "a sweep", 90)


def test_an_import_that_is_killed_changes_the_name_wholly_or_not_at_all(depot, store, scratch):
    shim, old, new = Shim(scratch), depot.save(OLD), depot.save(NEW)
    depot.run("import", old)
    with shim.armed(Fault.KILL, 10**6):
        depot.add(Image(BASE, layer(top="trial"), names=["trial"]), env=shim.environment)
    outcomes = set()
    for step in steps_of(shim.trace, store):
        with shim.armed(Fault.KILL, step):
            result = depot.run("import", new, env=shim.environment, check=False)
        assert result.returncode == -signal.SIGKILL, step
        named = depot.names()[NAME]
        outcomes.add(named)
        assert depot.texts() == SHOWN[named]
        if named == NEW.id:
            break
        reclaim(depot)
        assert NEW.diff_ids[1] not in depot.stored("layers")
    assert outcomes == {OLD.id, NEW.id}


@pytest.mark.once
def test_a_first_import_that_fails_at_any_step_can_be_repeated(depot, scratch):
    shim, archive, spec = Shim(scratch), depot.save(OLD), depot.options
    with shim.armed(Fault.FILL, 10**6):
        depot.run("import", archive, env=shim.environment)
    failures = 0
    for step in range(1, len(shim.trace) + 1):
        depot.options = f"{spec}{step}"
        with shim.armed(Fault.FILL, step):
            assert "No space left" in depot.refusal("import", archive, env=shim.environment), step
        failures += 1
        depot.run("import", archive)
        assert depot.texts() == SHOWN[OLD.id]
    assert failures > 10


@pytest.mark.once
def test_a_removal_that_is_killed_leaves_no_part_of_a_layer_in_place(depot, scratch):
    shim, archive = Shim(scratch), depot.save(OLD)
    depot.run("import", archive)
    # It must also work in a store that is full.
    with shim.armed(Fault.FILL, 1):
        depot.run("rmi", NAME, env=shim.environment)
    assert depot.is_empty()
    for step in range(1, 100):
        depot.run("import", archive)
        assert not depot.stored("staging")
        assert depot.texts() == SHOWN[OLD.id]
        with shim.armed(Fault.KILL, step):
            if depot.run("rmi", NAME, env=shim.environment, check=False).returncode == 0:
                break
        assert shim.hit
    assert step > 5
    assert depot.is_empty()
