# SPDX-License-Identifier: Apache-2.0
"""By default, whatever refers to a program or a library of the image follows a change of it."""

import ctypes
import fcntl
import mmap
import os
import shutil
from pathlib import Path

import pytest

from harness import kernel
from harness.programs import run
from model.syscalls import opened

from .changes import OLD, ROUTES, overwrite, watching
from .pages import mapped


def mapped_privately(fd):
    with mmap.mmap(fd, 0, mmap.MAP_PRIVATE, mmap.PROT_READ) as pages:
        return pages[:]


@pytest.mark.guest_once
def test_descriptors_and_mappings_follow_every_kind_of_write(store, mount):
    image = store.layer({route.__name__: OLD for route in ROUTES})
    sibling, clone = mount(image, options="share=mapped"), mount(image)
    for route in ROUTES:
        name = route.__name__
        with (
            opened(sibling / name) as elsewhere,
            opened(clone / name) as early,
            mapped(clone / name) as (address, size),
        ):
            assert os.pread(early, size, 0) == ctypes.string_at(address, size) == OLD
            new = route(clone / name)
            assert os.fstat(early).st_size == len(new), name
            assert os.pread(early, 2 * size, 0) == new, name
            assert ctypes.string_at(address, min(size, len(new))) == new[:size], name
            with opened(clone / name) as late:
                assert not new or mapped_privately(early) == mapped_privately(late) == new, name
            assert os.pread(elsewhere, size, 0) == OLD, name


@pytest.mark.once
def test_locks_watches_and_bind_mounts_stay_with_the_file(store, mount, scratch):
    clone, bound = mount(store.layer({"library": OLD})), scratch / "bound"
    bound.touch()
    kernel.mount(clone / "library", bound, flags=kernel.MS_BIND)
    with opened(clone / "library") as early, watching(clone / "library") as watch:
        fcntl.flock(early, fcntl.LOCK_EX)
        new = overwrite(clone / "library")
        assert os.read(watch, 4096)
        with opened(clone / "library") as late, pytest.raises(BlockingIOError):
            fcntl.flock(late, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert bound.read_bytes() == new
        os.fchmod(early, 0o700)
        for route in bound, Path(f"/proc/self/fd/{early}"):
            route.write_text(str(route))
            assert (clone / "library").read_text() == str(route)
    kernel.umount(bound)


@pytest.mark.once
def test_a_program_runs_as_rewritten_while_it_is_still_open(store, mount):
    image = store.layer()
    shutil.copy("/bin/false", image / "program")
    clone = mount(image)
    with opened(clone / "program"):
        assert run(clone / "program", check=False).returncode == 1
        shutil.copyfile("/bin/true", clone / "program")
        assert run(clone / "program", check=False).returncode == 0


@pytest.mark.once
def test_what_was_opened_before_a_remount_as_writable_follows(store, mount):
    clone = mount(store.layer({"library": OLD, "data": OLD[4:]}), options="ro")
    with opened(clone / "library") as library, mapped(clone / "data") as (data, _):
        run("mount", "--internal-only", "-o", "remount,rw", clone.path)
        for name in "library", "data":
            overwrite(clone / name)
        assert os.pread(library, 4, 0) == ctypes.string_at(data, 4) == b"new!"
