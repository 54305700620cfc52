# SPDX-License-Identifier: Apache-2.0
"""A small Debian root, made with no network from the files of the packages installed here."""

import functools
import os
import re
import shutil
from pathlib import Path

from harness.programs import run

PROGRAMS = """sh bash cat cp mv rm ln ls mkdir rmdir chmod chown touch find sed grep head seq
    cmp diff tar gzip git git-upload-pack git-receive-pack rsync sqlite3 dpkg dpkg-deb
    dpkg-query dpkg-split ldconfig start-stop-daemon gcc cc as ld ar make"""
# Debian's own, whichever builds tenantfs.
GCC = "/usr/bin/gcc"
HEADERS = ["stdio.h", "stdlib.h", "fcntl.h", "unistd.h", "sys/wait.h"]
COMPILER_PARTS = """crt1.o Scrt1.o crti.o crtn.o crtbegin.o crtbeginS.o crtend.o crtendS.o libgcc.a
    libgcc_s.so libgcc_s.so.1 libc.so libc_nonshared.a liblto_plugin.so
    libgcc_s_asneeded.so libatomic_asneeded.so libatomic.so"""
DIRECTORIES = "dev proc root tmp etc var/log var/lib/dpkg/info var/lib/dpkg/updates"


def _compiler_files():
    files = [run(GCC, f"-print-prog-name={name}").stdout for name in ("cc1", "collect2")]
    files += [run(GCC, f"-print-file-name={name}").stdout for name in COMPILER_PARTS.split()]
    source = "".join(f"#include <{name}>\n" for name in HEADERS)
    return re.findall(r"/\S+", " ".join([*files, run(GCC, "-M", "-xc", "-", input=source).stdout]))


@functools.cache
def _files():
    search = "/usr/bin:/usr/sbin:/bin:/sbin"
    programs = {name: shutil.which(name, path=search) for name in PROGRAMS.split()}
    assert all(programs.values()), f"`tools/dev/setup test` installs what is missing: {programs}"
    files = [*programs.values(), *_compiler_files(), "/bin/sh", "/lib", "/sbin"]
    files += ["/usr/lib/git-core/git", *map(str, Path("/usr/share/dpkg").glob("*table"))]
    linked = [*programs.values(), *(path for path in files if path.endswith(("cc1", "collect2")))]
    libraries = re.findall(r"(/\S+) \(0x", run("ldd", *linked, check=False).stdout)
    return sorted({*files, *libraries})


def _copy(path, root):
    """Copy a file, and each directory and symlink on the way to it."""
    reached = Path("/")
    for part in Path(path).parts[1:]:
        source = reached.parent if part == ".." else reached / part
        target = root / source.relative_to("/")
        if not os.path.lexists(target):
            if source.is_symlink():
                target.symlink_to(source.readlink())
                _copy(reached / source.readlink(), root)
            elif source.is_dir():
                target.mkdir()
            else:
                shutil.copy2(source, target)
        reached = source.resolve()


def populate(root):
    for path in _files():
        _copy(path, root)
    for name in DIRECTORIES.split():
        (root / name).mkdir(parents=True, exist_ok=True)
    (root / "tmp").chmod(0o1777)
    (root / "var/lib/dpkg/status").touch()
    (root / "dev/null").touch()
    (root / "dev/urandom").touch()
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")


def execute(root, script):
    """Run a shell script, which must succeed, in a root. Returns its output."""
    enter = """
        mount -t proc proc "$1/proc"
        mount --bind /dev/null "$1/dev/null"
        mount --bind /dev/urandom "$1/dev/urandom"
        exec chroot "$1" /bin/bash -eu -o pipefail -c "$2"
    """
    trap = "trap 'echo \"failed: $BASH_COMMAND\" >&2' ERR\n"
    environment = {"PATH": "/usr/bin:/usr/sbin", "HOME": "/root", "LC_ALL": "C"}
    command = ["unshare", "--mount", "sh", "-ec", enter, "sh", root, trap + script]
    result = run(*command, env=environment, check=False, timeout=None)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
