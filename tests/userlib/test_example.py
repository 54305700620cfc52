# SPDX-License-Identifier: Apache-2.0
"""The example filesystem gives the same results with the fast path and without."""

import contextlib
import errno
import os
import random
import re
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import kernel
from harness.programs import CHECKOUT, run
from harness.tree import assert_same_tree, snapshot
from model.syscalls import RENAME_EXCHANGE, opened, outcome, read_directory, renameat2
from rig.memfs import FAST, PLAIN, Memfs

SIZES = 0, 1, 172, 173, 4096, 4097, 300_000
LONG_NAME = "n" * 200

both_builds = pytest.mark.parametrize("program", [PLAIN, FAST], ids=lambda program: program.name)


@pytest.fixture
def tree(source):
    for directory in "dir/empty", "many":
        (source / directory).mkdir(parents=True)
    for size in SIZES:
        (source / f"dir/{size}").write_bytes(random.Random(size).randbytes(size))
    for name in "top", "dir/doomed", "dir/replaced", "dir/emptied":
        (source / name).write_text(f"this is {name}")
    (source / "link").symlink_to("dir/4096")
    os.mkfifo(source / "fifo")
    return source


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def replace(path):
    path.unlink()
    path.write_text("another file")


CHANGES = [
    lambda root: (root / "dir/1").chmod(0o600),
    lambda root: os.chown(root / "dir/172", 12, 34),
    lambda root: overwrite(root / "dir/4096", 100, b"in the maps"),
    lambda root: overwrite(root / "dir/300000", 200_000, b"in a file"),
    lambda root: overwrite(root / "dir/0", 5000, b"after a hole"),
    lambda root: (os.truncate(root / "dir/4097", 10), os.truncate(root / "dir/4097", 4097)),
    lambda root: (root / "dir/emptied").write_text(""),
    lambda root: (root / "dir/doomed").unlink(),
    lambda root: replace(root / "dir/replaced"),
    lambda root: (root / "dir/empty/new").write_text("new"),
    lambda root: (root / "new").write_text("new in the root"),
    lambda root: (root / "link").unlink(),
    lambda root: (root / "dir/made/below").mkdir(parents=True),
    lambda root: (root / "dir/made/link").symlink_to("target"),
    lambda root: os.link(root / "dir/173", root / "dir/made/second"),
    lambda root: (root / "dir/1").rename(root / "dir/172"),
    lambda root: (root / "dir/empty/new").rename(root / "dir/4096"),
    lambda root: (root / "dir/made").rename(root / "dir/empty"),
    lambda root: (root / "dir/empty/below").rmdir(),
]


def code_of(name):
    text = (CHECKOUT / "userlib/example" / name).read_text()
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def lines_in(code):
    return sum(1 for line in code.splitlines() if line.strip())


def test_the_manual_says_how_few_lines_the_fast_path_takes():
    code = "".join(map(code_of, ("memfs.c", "tree.c", "tree.h")))
    block = re.compile(r"^#ifdef FAST_PATH\n(.*?)^#(?:else|endif)\n", re.DOTALL | re.MULTILINE)
    publishing, posting = lines_in("".join(block.findall(code))), lines_in(code_of("posting.c"))
    assert 0 < publishing <= 50
    assert posting <= 130
    manual = " ".join((CHECKOUT / "docs/internals/libfusebpf.md").read_text().split())
    assert f"Publishing takes {publishing} lines of code" in manual
    assert f"Posting takes {posting} more" in manual
    assert not re.search("fusebpf|FAST_PATH", block.sub("", code), re.IGNORECASE)


@both_builds
def test_it_behaves_like_a_copy_of_its_source(program, tree, scratch):
    # More than one reply to READDIR, with a name in the middle that BPF cannot list.
    for name in [*(f"{letter * 100}{n}" for letter in "az" for n in range(20)), LONG_NAME]:
        (tree / "many" / name).touch()
    before, plain = snapshot(tree), scratch / "plain"
    run("cp", "-a", tree, plain)

    with Memfs(program, tree, scratch / "root") as memfs:
        assert_same_tree(memfs.root, before)
        assert sorted(run("ls", "-a", memfs.root / "dir/empty").stdout.split()) == [".", ".."]
        for change in CHANGES:
            change(plain)
            change(memfs.root)
            # Otherwise the kernel would not ask again, and nobody could give it a stale answer.
            kernel.drop_caches(memfs.root)
            assert_same_tree(memfs.root / "dir", plain / "dir", ignore={"mtime"})
        assert_same_tree(memfs.root, plain, ignore={"mtime"})
        assert not any(os.path.lexists(memfs.root / name) for name in ("dir/doomed", "link"))

        os.utime(memfs.root / "top", ns=(1, 2_000_000_003))
        kernel.drop_caches(memfs.root)
        assert (memfs.root / "top").stat().st_mtime_ns == 2_000_000_003

    assert snapshot(tree) == before
    is_off = program == FAST and not kernel.has_hook()
    assert memfs.messages == ("memfs-fast: no fast path: Operation not supported\n" * is_off)


@both_builds
def test_a_file_that_is_open_sees_later_changes(program, tree, scratch):
    with Memfs(program, tree, scratch / "root") as memfs:
        path = memfs.root / "top"
        with open(path, "rb", buffering=0) as file:
            assert file.read() == b"this is top"
            overwrite(path, 0, b"THIS")
            path.unlink()
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            assert os.pread(file.fileno(), 100, 0) == b"THIS is top"
            assert os.fstat(file.fileno()).st_nlink == 0


def read_with(flags, path):
    """It drops the pages that it can, so that most reads become requests."""
    fd = os.open(path, flags)
    try:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        return os.read(fd, 1 << 16)
    finally:
        os.close(fd)


@pytest.mark.hook
def test_readers_that_race_with_a_first_write_leave_no_old_bytes(source, scratch):
    sizes = [100, 4096, 20_000] * 20
    for number, size in enumerate(sizes):
        (source / str(number)).write_bytes(b"o" * size)
    root, start = scratch / "root", threading.Barrier(3, timeout=100)
    written = [threading.Event() for _ in sizes]

    def read(flags):
        results = []
        for number, event in enumerate(written):
            start.wait()
            while not event.is_set():
                read_with(flags, root / str(number))
            results.append(read_with(flags, root / str(number)))
        return results

    expected = [b"o" * (size - 10) + b"n" * 20 for size in sizes]
    with Memfs(FAST, source, root), ThreadPoolExecutor() as pool:
        readers = [pool.submit(read, flags) for flags in (os.O_RDONLY, os.O_DIRECT)]
        cached = []
        try:
            for number, size in enumerate(sizes):
                start.wait()
                overwrite(root / str(number), size - 10, b"n" * 20)
                cached.append((root / str(number)).read_bytes())
                written[number].set()
        except BaseException:
            start.abort()
            raise
        finally:
            for event in written:
                event.set()
        assert [cached, *(reader.result() for reader in readers)] == [expected] * 3


def requests_for(memfs, action):
    """How many requests reach the daemon for an action."""
    before = memfs.requests()
    action()
    return memfs.requests() - before


def read_everything(root):
    snapshot(root)
    assert not (root / "dir/missing").exists()


def test_without_the_fast_path_the_daemon_sees_every_first_touch(tree, scratch):
    with Memfs(PLAIN, tree, scratch / "root") as memfs:
        assert requests_for(memfs, lambda: None) == 0
        assert requests_for(memfs, lambda: read_everything(memfs.root)) > 3 * len(SIZES)


@pytest.mark.hook
def test_the_daemon_sees_only_requests_for_what_has_changed(tree, scratch):
    with Memfs(FAST, tree, scratch / "root") as memfs:
        root = memfs.root
        (root / "dir/1").chmod(0o600)
        overwrite(root / "dir/173", 0, b"changed")
        (root / "dir/doomed").unlink()
        assert not (root / "dir/doomed").exists()
        # With the directory held, only the withdrawn nodes and names can cause a request.
        held = os.open(root / "dir", os.O_PATH)
        try:
            kernel.drop_caches(root)
            os.stat(root / "dir")

            def cost(name):
                return requests_for(memfs, (root / "dir" / name).read_bytes)

            assert cost("4096") == cost("300000") == 0
            assert requests_for(memfs, (root / "dir/missing").exists) == 0
            assert requests_for(memfs, (root / "dir/doomed").exists) == 0
            assert cost("1") == 1, "its lookup, but not its open or its read"
            assert cost("173") >= 3, "its lookup, its open and its read"
        finally:
            os.close(held)


@pytest.mark.hook
def test_the_daemon_sees_no_request_for_what_it_published(tree, scratch):
    with Memfs(FAST, tree, scratch / "root") as memfs:
        assert requests_for(memfs, lambda: read_everything(memfs.root)) == 0


@pytest.mark.hook
def test_many_new_files_leave_the_rest_on_the_fast_path(tree, scratch):
    with Memfs(FAST, tree, scratch / "root") as memfs:
        # Two withdrawals for each would be more than a connection may hold.
        for number in range(4200):
            fd = os.open(f"{memfs.root}/many/{number}", os.O_WRONLY | os.O_CREAT)
            os.ftruncate(fd, 1)
            os.close(fd)
        assert requests_for(memfs, lambda: snapshot(memfs.root / "dir")) == 0


def unpack(directory, count):
    """Makes every kind of change that can be posted."""
    for number in range(count):
        below = directory / f"dir{number}"
        (below / "gone").mkdir(parents=True)
        (below / "partial").write_bytes(random.Random(number).randbytes(5000))
        os.chown(below / "partial", 12, 34)
        os.utime(below / "partial", ns=(1, 2))
        (below / "partial").rename(below / "file")
        os.link(below / "file", below / "second")
        os.link(below / "file", below / "third")
        (below / "third").unlink()
        (below / "link").symlink_to("file")
        (below / "gone").rmdir()


@pytest.mark.hook
def test_changes_in_a_changed_directory_are_posted(source, scratch):
    def cost(program):
        with Memfs(program, source, scratch / "root") as memfs:
            (memfs.root / "first").write_text("this one reaches the daemon")
            requests = requests_for(memfs, lambda: unpack(memfs.root, 10))
            assert_same_tree(memfs.root, plain, ignore={"mtime"})
            return requests

    plain = scratch / "plain"
    plain.mkdir()
    (plain / "first").write_text("this one reaches the daemon")
    unpack(plain, 10)
    assert cost(FAST) == 0
    assert cost(PLAIN) > 10 * 11


@pytest.mark.hook
def test_the_daemon_shows_what_bpf_showed(source, scratch):
    def view(directory):
        with opened(directory) as fd:
            entries = read_directory(fd)
        return entries, [fields_of(os.lstat(directory / name)) for name, *_ in entries[2:]]

    def fields_of(status):
        """A stat_result itself compares only whole seconds, and no blocks."""
        return {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}

    with Memfs(FAST, source, scratch / "root") as memfs:
        (memfs.root / "top").mkdir()
        unpack(memfs.root / "top", 1)
        directory = memfs.root / "top/dir0"
        (directory / "sub").mkdir()
        before = view(directory)
        # A directory with a set-id bit gets no grant, and a lookup always reaches the daemon.
        directory.chmod(0o755 | stat.S_ISGID)
        kernel.drop_caches(memfs.root)
        assert view(directory) == before


def random_change(chooser):
    def path():
        return "/".join(chooser.choices(["a", "b", "dir", LONG_NAME], k=chooser.randint(1, 2)))

    one, other, data = path(), path(), chooser.randbytes(chooser.choice([0, 10, 5000]))
    changes = [
        lambda root: (root / one).write_bytes(data),
        lambda root: overwrite(root / one, 7, data),
        lambda root: (root / one).mkdir(),
        lambda root: (root / one).rmdir(),
        lambda root: (root / one).unlink(),
        lambda root: (root / one).chmod(0o700 + len(data) % 64),
        lambda root: (root / one).symlink_to("/proc/self/none/at/all"),
        lambda root: os.link(root / one, root / other, follow_symlinks=False),
        lambda root: os.rename(root / one, (root / one).with_name(os.path.basename(other))),
        lambda root: (root / one).is_file() and os.rename(root / one, root / other),
    ]
    return chooser.choice(changes)


@both_builds
def test_random_changes_match_a_plain_directory(program, source, scratch):
    (source / "dir").mkdir()
    for name in "a", "dir/a", "dir/b":
        (source / name).write_text(name)
    plain, chooser = scratch / "plain", random.Random(1)
    run("cp", "-a", source, plain)
    with Memfs(program, source, scratch / "root") as memfs:
        for step in range(1, 601):
            change = random_change(chooser)
            assert outcome(change, memfs.root) == outcome(change, plain), step
            if step % 50 == 0:
                kernel.drop_caches(memfs.root)
                assert_same_tree(memfs.root, plain, ignore={"mtime"})


@pytest.mark.hook
def test_posting_goes_on_when_the_ring_the_ids_and_the_slots_run_out(source, scratch):
    count, data = 9000, bytes(600)
    with Memfs(FAST, source, scratch / "root") as memfs:

        def churn():
            for number in range(count):
                with opened(f"{memfs.root}/{number}", os.O_WRONLY | os.O_CREAT) as fd:
                    os.write(fd, data)
                if number % 1000:
                    os.unlink(f"{memfs.root}/{number}")

        assert requests_for(memfs, churn) < count / 100
        kept = {path.name: path.read_bytes() for path in memfs.root.iterdir()}
        assert kept == {str(number): data for number in range(0, count, 1000)}


@both_builds
def test_renames_that_it_lacks_are_refused(program, tree, scratch):
    with Memfs(program, tree, scratch / "root") as memfs:
        root = memfs.root
        assert outcome(os.rename, root / "many", root / "dir/many") == "EXDEV"
        assert outcome(os.rename, root / "many", root / "dir") == "ENOTEMPTY"
        assert outcome(renameat2, root / "top", root / "link", RENAME_EXCHANGE) == "EINVAL"
        assert_same_tree(root, tree)


@both_builds
def test_it_unmounts_when_it_is_told_to_end(program, tree, scratch):
    with Memfs(program, tree, scratch / "root") as memfs:
        memfs.process.terminate()
        # The signal may come just before it waits for a request.
        with contextlib.suppress(OSError):
            memfs.requests()
        memfs.process.wait(60)
        assert not kernel.mounts_below(memfs.root)


@pytest.mark.spares_guest
def test_bad_input_is_refused_with_its_cause(tree, scratch):
    def refusal(*arguments):
        result = run(FAST, *arguments, check=False)
        assert result.returncode == 1
        return result.stderr

    assert "example:" in run(FAST, "--help").stdout
    assert "missing: No such file" in refusal(tree / "missing", scratch)
    assert "top is not a directory" in refusal(tree / "top", scratch)
    assert "nowhere" in refusal(tree, scratch / "nowhere")
    assert "nonsense" in refusal(tree, scratch, "-o", "nonsense")
    with Memfs(FAST, tree, scratch / "root") as memfs:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            os.truncate(memfs.root / "top", 1 << 40)
        assert (memfs.root / "top").read_text() == "this is top"
    os.truncate(tree / "top", 1 << 40)
    assert "top is larger than" in refusal(tree, scratch)
