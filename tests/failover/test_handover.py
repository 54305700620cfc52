# SPDX-License-Identifier: Apache-2.0
"""What programs hold in a mount goes on working under the daemon's successor."""

import fcntl
import mmap
import os
import struct

import pytest

from blocks import partial
from blocks.partial import BLOCK, UNIT, assert_bytes, patched
from clones import pages
from failover.crashes import started, wait_until_blocked
from harness import images, tree
from harness.images import noise
from harness.programs import run, wait_until
from model.effort import guest_once, scaled
from model.syscalls import getdents, link_descriptor, opened, outcome, read_directory

LARGE = noise(2 * UNIT + 100)


def reread(fd):
    """A file's bytes, past the kernel's copy of them."""
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    return os.pread(fd, 1 << 22, 0)


def assert_work_is_cleared(clone):
    clone.drop_caches()
    wait_until(lambda: not clone.leftovers(), "the deleted file to leave the work directory")


@guest_once
def test_descriptors_carry_on(store, mount, tenant):
    clone = mount(store.layer({"read": LARGE, "small": "small", "log": "0", "later": "old"}))
    with (
        opened(clone / "read") as reader,
        opened(clone / "small", os.O_PATH) as path,
        opened(clone / "log", os.O_WRONLY | os.O_APPEND) as log,
        opened(clone / "new", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0) as new,
        opened(clone / "later") as follower,
    ):
        for turn in range(3):
            assert os.read(reader, 300_000) == LARGE[turn * 300_000 :][:300_000]
            os.write(log, b"%d" % (turn + 1))
            os.write(new, b"new")
            tenant.fail_over()
        (clone / "later").write_text("copied up")
        os.fsync(log)
        assert (reread(new), reread(follower)) == (b"new" * 3, b"copied up")
        with open(f"/proc/self/fd/{path}") as reopened:
            assert reopened.read() == "small"
    assert (clone / "log").read_text() == "0123"


@pytest.mark.parametrize("changed", [False, True], ids=["image", "merged"])
@pytest.mark.spares_guest
def test_a_listing_goes_on_where_it_was(store, mount, tenant, changed):
    names = {f"{n:0100}" for n in range(80)}
    clone = mount(store.layer({f"dir/{name}": "" for name in names}), checked=None)
    if changed:
        (clone / "dir/new").touch()
        names.add("new")
    with opened(clone / "dir") as fd:
        entries = getdents(fd, 1024)
        if changed:
            # As `rm -r` does. The names that are left must not move under the reader.
            for name in names & {name for name, *_ in entries}:
                (clone / "dir" / name).unlink()
        tenant.fail_over()
        entries += read_directory(fd)
    assert sorted(name for name, *_ in entries) == sorted({".", "..", *names})


@pytest.mark.spares_guest
def test_a_working_directory_carries_on_though_renamed(store, mount, tenant):
    clone = mount(store.layer({"a/b/file": "below\n", "c/file": "beside\n"}))
    script = "read _; cat file ../file; echo made >made; readlink /proc/self/cwd"
    with started("sh", "-ec", script, cwd=clone / "a/b") as shell:
        (clone / "a/b").rename(clone / "c/moved")
        tenant.fail_over()
        clone.drop_caches()
        assert shell.communicate(b"\n")[0].decode() == f"below\nbeside\n{clone / 'c/moved'}\n"
    assert (clone / "c/moved/made").read_text() == "made\n"


@pytest.mark.spares_guest
def test_a_removed_directory_stays_removed_for_its_holder(store, mount, tenant):
    clone = mount(store.layer({"dir/": ""}))
    with opened(clone / "dir") as fd:
        (clone / "dir").rmdir()
        (clone / "dir").mkdir()
        (clone / "dir/file").touch()
        tenant.fail_over()
        assert os.fstat(fd).st_nlink == 0
        assert outcome(os.stat, "file", dir_fd=fd) == "ENOENT"


@pytest.mark.spares_guest
def test_mappings_carry_on(store, mount, tenant):
    clone = mount(store.layer({"shared": LARGE, "private": LARGE}))
    with opened(clone / "shared", os.O_RDWR) as one, opened(clone / "private") as other:
        shared, private = mmap.mmap(one, 0), mmap.mmap(other, 0, mmap.MAP_PRIVATE)
    pieces = [(5, b"synced"), (UNIT, b"dirty"), (2 * UNIT, b"later")]
    with shared, private:
        shared[5:11] = b"synced"
        shared.flush()
        shared[UNIT : UNIT + 5] = b"dirty"
        tenant.fail_over()
        shared[2 * UNIT : 2 * UNIT + 5] = b"later"
        shared.flush()
        assert_bytes(private[:], LARGE)
    clone.drop_caches()
    assert_bytes((clone / "shared").read_bytes(), patched(LARGE, *pieces))


def take_record_lock(fd):
    """One that belongs to the open file, so that two in one process exclude each other."""
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 10, 0))


@pytest.mark.spares_guest
def test_locks_stay_held(store, mount, tenant):
    clone = mount(store.layer({"file": "content"}))

    def try_locks(fd):
        flock = outcome(fcntl.flock, fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return flock, outcome(take_record_lock, fd)

    with opened(clone / "file", os.O_RDWR) as holder:
        assert try_locks(holder) == (None, None)
        tenant.fail_over()
        clone.drop_caches()
        with opened(clone / "file", os.O_RDWR) as rival:
            assert try_locks(rival) == ("EAGAIN", "EAGAIN")
    with opened(clone / "file", os.O_RDWR) as rival:
        assert try_locks(rival) == (None, None)


@pytest.mark.parametrize("name", ["new", "small", "partial"])
@pytest.mark.spares_guest
def test_a_deleted_file_lives_until_it_is_closed(store, mount, tenant, name):
    files = {"small": b"small", "partial": LARGE}
    clone = mount(store.layer(files))
    pieces = [(0, b"before"), (6, b"deleted"), (13, noise(2 * BLOCK, 1))]
    with opened(clone / name, os.O_RDWR | os.O_CREAT) as fd:
        os.pwrite(fd, pieces[0][1], pieces[0][0])
        (clone / name).unlink()
        (clone / name).write_text("another file")
        for offset, data in pieces[1:]:
            os.pwrite(fd, data, offset)
            tenant.fail_over()
        assert_bytes(reread(fd), patched(files.get(name, b""), *pieces))
        assert os.fstat(fd).st_nlink == 0
    assert (clone / name).read_text() == "another file"
    assert_work_is_cleared(clone)


@pytest.mark.spares_guest
def test_an_image_file_that_is_deleted_while_open_can_be_read_and_changed(store, mount, tenant):
    clone = mount(store.layer({"dir/file": LARGE}))
    with opened(clone / "dir/file") as fd:
        (clone / "dir/file").unlink()
        (clone / "dir").rmdir()
        tenant.fail_over()
        assert_bytes(reread(fd), LARGE)
        os.fchmod(fd, 0o600)
        tenant.fail_over()
        assert (os.fstat(fd).st_mode, reread(fd) == LARGE) == (0o100600, True)
    assert os.listdir(clone) == []
    assert_work_is_cleared(clone)


@pytest.mark.spares_guest
def test_a_temporary_file_carries_on_and_can_be_linked(store, mount, tenant):
    clone = mount(store.layer())
    flags = os.O_RDWR | os.O_TMPFILE
    with opened(clone, flags) as kept, opened(clone, flags) as dropped:
        os.write(kept, b"kept")
        os.write(dropped, b"dropped")
        tenant.fail_over()
        link_descriptor(kept, clone / "named")
        os.write(kept, b" and named")
        tenant.fail_over()
        assert reread(dropped) == b"dropped"
    assert_work_is_cleared(clone)
    assert (clone / "named").read_text() == "kept and named"


@pytest.mark.spares_guest
def test_inode_numbers_and_attributes_stay(store, mount, tenant):
    clone = mount(images.add_every_kind(store.layer()))
    (clone / "etc/tagged").chmod(0o600)
    (clone / "usr/lib").rename(clone / "tmp/lib")
    (clone / "tmp/new").write_text("new")
    before = clone.snapshot()
    tenant.fail_over()
    assert not tree.differences(clone.snapshot(), before, ignore={"ctime"})
    clone.drop_caches()
    assert not tree.differences(clone.snapshot(), before, ignore={"ctime"})


@pytest.mark.spares_guest
def test_hard_links_stay_one_file(store, mount, tenant):
    image = store.layer({"a/first": "image"})
    image.link("b/unseen", "a/first")
    clone = mount(image)
    with opened(clone / "a/first", os.O_RDWR | os.O_APPEND) as fd:
        os.write(fd, b" before")
        os.link(clone / "a/first", clone / "made")
        (clone / "a/first").unlink()
        tenant.fail_over()
        os.write(fd, b" after")
        clone.drop_caches()
        for name in "b/unseen", "made":
            status = (clone / name).stat()
            assert (status.st_ino, status.st_nlink) == (os.fstat(fd).st_ino, 2)
            assert (clone / name).read_text() == "image before after"


@pytest.mark.spares_guest
def test_a_running_program_carries_on_and_can_be_started_again(store, mount, tenant):
    image = store.layer({"motd": "hello\n"})
    images.add_program(image, images.STATIC_PROGRAM)
    clone = mount(image, checked=None)
    program = clone / images.STATIC_PROGRAM.lstrip("/")
    with started(program, "sh", "-c", f"echo up; read _; sha1sum {clone / 'motd'}") as shell:
        assert shell.stdout.readline() == b"up\n"
        tenant.fail_over()
        assert run(program, "cat", clone / "motd").stdout == "hello\n"
        assert outcome(os.open, program, os.O_WRONLY) == "ETXTBSY"
        assert shell.communicate(b"\n")[0].decode() == run("sha1sum", clone / "motd").stdout


@guest_once
@pytest.mark.modes("off")
def test_a_shared_file_stays_shared_and_is_never_written_through(store, mount, tenant):
    """With passthrough, the kernel gives EIO to an open that differs from the inode's others."""
    content = pages.elf(300_000)
    image = store.layer({"library": content})
    first, second = (mount(image, options="share=mapped") for _ in range(2))
    if not (passthrough := tenant.status()["features"]["passthrough"])["enabled"]:
        pytest.skip(passthrough["reason"])
    with opened(first / "library") as held, opened(second / "library"):
        for _ in range(2):
            tenant.fail_over()
            assert pages.are_shared(first / "library", second / "library")
        assert outcome(os.open, first / "library", os.O_WRONLY) == "ETXTBSY"
        assert reread(held) == content
    with opened(second / "library") as other:
        tenant.fail_over()
        partial.write(first / "library", (0, b"changed"))
        tenant.fail_over()
        assert reread(other) == (second / "library").read_bytes() == content
        assert_bytes((first / "library").read_bytes(), patched(content, (0, b"changed")))


@pytest.mark.spares_guest
def test_every_mount_is_taken_over(store, local_store, mount, tenant):
    layers = [each.layer({"file": each.kind}) for each in (store, local_store)]
    count = scaled(guest=2, host=24, long=300)
    clones = [mount(layers[n % 2], checked=None) for n in range(count)]
    read_only = mount(*layers, upper=False)
    for number, clone in enumerate(clones):
        (clone / "own").write_text(str(number))

    def described():
        """A successor opens accounts of its own."""
        return {each["mountpoint"]: each | {"id": None} for each in tenant.status()["mounts"]}

    before = described()
    assert [each["state"] for each in before.values()] == ["served"] * (count + 1)
    tenant.fail_over()
    assert described() == before
    for number, clone in enumerate([*clones, mount(layers[count % 2])]):
        clone.drop_caches()
        assert (clone / "file").read_text() == layers[number % 2].store.kind
        assert number == count or (clone / "own").read_text() == str(number)
    assert (read_only / "file").read_text() == store.kind
    assert outcome((read_only / "new").touch) == "EROFS"


@pytest.mark.spares_guest
def test_the_successor_still_owns_the_upper_layer(store, mount, tenant, new_tenant):
    clone = mount(store.layer())
    tenant.fail_over()
    rival = mount.prepare(*clone.lowers, upper=clone.upper, work=clone.work, tenant=new_tenant())
    assert rival.try_mount().returncode != 0
    (clone / "file").write_text("mine")


@pytest.mark.spares_guest
def test_a_request_waits_for_the_successor(store, mount, tenant):
    clone = mount(store.layer())
    with started("sh", "-c", f"read _; exec mkdir {clone / 'dir'}") as child:
        with tenant.without_daemon():
            child.stdin.write(b"\n")
            wait_until_blocked(child)
        assert child.wait() == 0
    assert os.listdir(clone) == ["dir"]


@pytest.mark.hook
@pytest.mark.modes("on")
def test_bpf_answers_while_no_daemon_runs_and_afterwards(store, mount, tenant):
    files = {"dir/small": b"small", "dir/large": noise(300_000), "dir/gone": b"", "dir/cut": b"old"}
    image = store.layer(files)
    mount(image).snapshot()
    during, changed = mount(image), mount(image)
    (changed / "dir/gone").unlink()
    (changed / "dir/cut").write_text("")

    def read_image(clone):
        assert {name: (clone / name).read_bytes() for name in files} == files
        assert not (clone / "dir/absent").exists()

    with tenant.without_daemon():
        read_image(during)

    mount(image).snapshot()
    for clone in during, mount(image):
        clone.drop_caches()
        with tenant.counting() as counts:
            read_image(clone)
        assert not counts.upcalls and counts.answers["lookup"] and counts.answers["read"], counts

    changed.drop_caches()
    assert not (changed / "dir/gone").exists()
    assert (changed / "dir/cut").read_text() == ""


@guest_once
def test_a_change_under_the_successor_withdraws_what_its_forerunner_published(store, mount, tenant):
    image = store.layer({"dir/written": "old", "dir/deleted": "old"})
    sibling = mount(image)
    before = sibling.snapshot()
    clone = mount(image)
    with opened(clone / "dir/written") as fd:
        assert reread(fd) == b"old"
        tenant.fail_over()
        (clone / "dir/written").write_text("new")
        (clone / "dir/deleted").rename(clone / "dir/created")
        clone.drop_caches()
        assert reread(fd) == b"new"
    assert [(clone / "dir" / name).exists() for name in ("deleted", "created")] == [False, True]
    sibling.drop_caches()
    assert not tree.differences(sibling.snapshot(), before, ignore={"ctime"})
