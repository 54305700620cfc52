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


def test_imports_side_by_side_share_a_new_store_and_their_layers(image_store):
    images = [Image(BASE, layer(own=str(n // 2)), names=[f"app{n}", "last"]) for n in range(4)]
    for process in [
        image_store.start(path) for path in [image_store.save(image) for image in images]
    ]:
        said = process.communicate(timeout=200)
        assert process.returncode == 0, said
    names = image_store.names()
    assert names.pop("last:latest") in {image.id for image in images}
    assert names == {f"app{n}:latest": image.id for n, image in enumerate(images)}
    assert len(image_store.stored("layers")) == 3
    assert not image_store.stored("staging")
    for n in 0, 3:
        assert image_store.texts(f"app{n}") == {"base": "base", "own": str(n // 2)}


def test_a_removal_spares_what_an_import_counts_on(image_store):
    image_store.add(OLD)
    with image_store.paused_import(NEW) as process:
        image_store.run("rmi", NAME)
        assert not image_store.stored("images")
        assert len(image_store.stored("staging")) == 1
    assert process.returncode == 0, process.said
    assert image_store.texts() == SHOWN[NEW.id]


def test_an_interrupted_import_leaves_nothing(image_store):
    with image_store.paused_import(NEW) as process:
        process.send_signal(signal.SIGINT)
    assert process.returncode == 1
    assert process.said.endswith("tenantctl: interrupted\n")
    assert image_store.is_empty()


def steps_of(trace, store):
    """On CephFS, where each takes a second, the first write and those around a rename."""
    if store.kind == "local":
        return range(1, len(trace) + 1)
    renames = [n for n, step in enumerate(trace, 1) if step == "ceph_ll_rename"]
    return [trace.index("ceph_ll_write") + 1, *renames[-3:], renames[-1] + 1]


def reclaim(image_store):
    """Another test's command may be the one that is ending the dead session."""
    wait_until(
        lambda: image_store.run("rmi", "--unused") and not image_store.stored("staging"),
        "a sweep",
        90,
    )


def test_an_import_that_is_killed_changes_the_name_wholly_or_not_at_all(
    image_store, store, scratch
):
    shim, old, new = Shim(scratch), image_store.save(OLD), image_store.save(NEW)
    image_store.run("import", old)
    with shim.armed(Fault.KILL, 10**6):
        image_store.add(Image(BASE, layer(top="trial"), names=["trial"]), env=shim.environment)
    outcomes = set()
    for step in steps_of(shim.trace, store):
        with shim.armed(Fault.KILL, step):
            result = image_store.run("import", new, env=shim.environment, check=False)
        assert result.returncode == -signal.SIGKILL, step
        named = image_store.names()[NAME]
        outcomes.add(named)
        assert image_store.texts() == SHOWN[named]
        if named == NEW.id:
            break
        reclaim(image_store)
        assert NEW.diff_ids[1] not in image_store.stored("layers")
    assert outcomes == {OLD.id, NEW.id}


@pytest.mark.once
def test_a_first_import_that_fails_at_any_step_can_be_repeated(image_store, scratch):
    shim, archive, spec = Shim(scratch), image_store.save(OLD), image_store.options
    with shim.armed(Fault.FILL, 10**6):
        image_store.run("import", archive, env=shim.environment)
    failures = 0
    for step in range(1, len(shim.trace) + 1):
        image_store.options = f"{spec}{step}"
        with shim.armed(Fault.FILL, step):
            assert "No space left" in image_store.refusal(
                "import", archive, env=shim.environment
            ), step
        failures += 1
        image_store.run("import", archive)
        assert image_store.texts() == SHOWN[OLD.id]
    assert failures > 10


@pytest.mark.once
def test_a_removal_that_is_killed_leaves_no_part_of_a_layer_in_place(image_store, scratch):
    shim, archive = Shim(scratch), image_store.save(OLD)
    image_store.run("import", archive)
    # It must also work in a store that is full.
    with shim.armed(Fault.FILL, 1):
        image_store.run("rmi", NAME, env=shim.environment)
    assert image_store.is_empty()
    for step in range(1, 100):
        image_store.run("import", archive)
        assert not image_store.stored("staging")
        assert image_store.texts() == SHOWN[OLD.id]
        with shim.armed(Fault.KILL, step):
            if image_store.run("rmi", NAME, env=shim.environment, check=False).returncode == 0:
                break
        assert shim.hit
    assert step > 5
    assert image_store.is_empty()
