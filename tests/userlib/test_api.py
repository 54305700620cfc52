# SPDX-License-Identifier: Apache-2.0
"""libfusebpf as others get it: installed, and found through pkg-config."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness.programs import BUILD, CHECKOUT, run
from rig.memfs import Memfs

USERLIB = CHECKOUT / "userlib"
HEADERS = "fusebpf.h", "fusebpf_meter.h", "fusebpf_outbox.h", "fusebpf_usage.h"

compiles = pytest.mark.host_only("runs the compiler's tools, and not the fast path")


def install(*variables):
    # An outer make's options do not apply, and nothing is to be rebuilt under the other tests.
    outer = "MAKEFLAGS", "MFLAGS", "DESTDIR", "LIBDIR", "INCLUDEDIR"
    environment = {name: value for name, value in os.environ.items() if name not in outer}
    make = "make", "-C", CHECKOUT, f"BUILD={BUILD}", "--assume-old=libfusebpf"
    run(*make, "install-libfusebpf", *variables, env=environment)


def pkg_config(libdir, *arguments):
    environment = os.environ | {"PKG_CONFIG_PATH": str(libdir / "pkgconfig")}
    return run("pkg-config", *arguments, env=environment).stdout.split()


def dynamic(file, tag):
    return re.findall(rf"\({tag}\).*\[(.*)\]", run("readelf", "-d", file).stdout)


def compile_with(compiler, libdir, *arguments):
    """A library that was built with a sanitizer needs it in the program too."""
    needed = " ".join(dynamic(libdir / "libfusebpf.so", "NEEDED"))
    runtimes = {"libasan": "address", "libubsan": "undefined", "libtsan": "thread"}
    sanitizers = [f"-fsanitize={kind}" for runtime, kind in runtimes.items() if runtime in needed]
    run(compiler, "-Wall", "-Wextra", "-Werror", *sanitizers, *arguments)


def declarations():
    """The first parameter of each exported function, by its name."""
    text = "".join((USERLIB / header).read_text() for header in HEADERS)
    return dict(re.findall(r"^FUSEBPF_API [^(]*?(\w+)\(([^,)]*)", text, re.MULTILINE))


@pytest.fixture(scope="module")
def libdir(session_dir):
    prefix = Path(tempfile.mkdtemp(dir=session_dir))
    install(f"PREFIX={prefix}")
    return prefix / "lib"


@compiles
def test_the_headers_the_version_script_and_the_manual_name_what_is_exported(libdir):
    script = re.sub(r"/\*.*?\*/", "", (USERLIB / "libfusebpf.map").read_text(), flags=re.DOTALL)
    versions = {
        name: version
        for version, body in re.findall(r"FUSEBPF_([\d.]+) \{(.*?)\}", script, re.DOTALL)
        for name in re.findall(r"(\w+);", body)
    }
    assert "fusebpf_new" in versions
    assert declarations().keys() == versions.keys()

    def defined(*arguments):
        lines = run("nm", "--defined-only", "--extern-only", *arguments).stdout
        return set(re.findall(r"^\w+ [^A] (.*)", lines, re.MULTILINE))

    assert defined("-D", libdir / "libfusebpf.so") == {
        f"{name}@@FUSEBPF_{version}" for name, version in versions.items()
    }
    assert defined(libdir / "libfusebpf.a") == versions.keys()

    manual = (CHECKOUT / "docs/internals/libfusebpf.md").read_text()
    rows = re.findall(r"^\| (`fusebpf_.*?) \| ([\d.]+) \|", manual, re.MULTILINE)
    assert {name: since for row, since in rows for name in re.findall(r"\w+", row)} == versions
    inline = re.findall(r"^static inline [^(]*?(\w+)\(", (USERLIB / "fusebpf.h").read_text(), re.M)
    assert set(re.findall(r"(fusebpf_\w+)\(", manual)) - versions.keys() == set(inline)


@compiles
@pytest.mark.parametrize(
    "compiler, language, standard", [("cc", "c", "c11"), ("c++", "c++", "c++11")]
)
def test_each_header_stands_alone(libdir, scratch, compiler, language, standard):
    strict = (
        "-x",
        language,
        f"-std={standard}",
        "-pedantic",
        *pkg_config(libdir, "--cflags", "fusebpf"),
    )
    for header in HEADERS:
        compile_with(compiler, libdir, *strict, "-fsyntax-only", libdir / "../include" / header)

    (scratch / "version").write_text("""
        #include <fusebpf_meter.h>
        #include <stdio.h>
        int main(void)
        {
            fusebpf_meter_free(NULL);
            printf("%d.%d.%d", FUSEBPF_VERSION_MAJOR, FUSEBPF_VERSION_MINOR, FUSEBPF_VERSION_PATCH);
            return fusebpf_version() != FUSEBPF_VERSION;
        }
    """)
    libraries = pkg_config(libdir, "--libs", "fusebpf")
    compile_with(compiler, libdir, *strict, scratch / "version", *libraries, "-o", scratch / "run")
    version = run(scratch / "run", env=os.environ | {"LD_LIBRARY_PATH": str(libdir)}).stdout
    assert pkg_config(libdir, "--modversion", "fusebpf") == [version]
    assert (libdir / "libfusebpf.so").resolve().name == f"libfusebpf.so.{version}"
    assert f"libfusebpf.so.{version.split('.')[0]}" in dynamic(scratch / "run", "NEEDED")


@compiles
@pytest.mark.parametrize("linking", ["shared", "static"])
def test_the_example_builds_against_an_installed_copy(libdir, source, scratch, linking):
    flags = pkg_config(libdir, "--cflags", "--libs", "fuse3")
    if linking == "shared":
        flags += [*pkg_config(libdir, "--cflags", "--libs", "fusebpf"), f"-Wl,-rpath,{libdir}"]
    else:
        words = pkg_config(libdir, "--static", "--cflags", "--libs", "fusebpf")
        flags += [word.replace("-lfusebpf", "-l:libfusebpf.a") for word in words]
    example, program = shutil.copytree(USERLIB / "example", scratch / "example"), scratch / "memfs"
    compile_with("cc", libdir, "-DFAST_PATH", *example.glob("*.c"), *flags, "-o", program)
    assert ("libfusebpf.so.2" in dynamic(program, "NEEDED")) == (linking == "shared")

    (source / "file").write_text("old")
    with Memfs(program, source, scratch / "root") as memfs:
        assert (memfs.root / "file").read_text() == "old"
        (memfs.root / "file").write_text("new")
        assert (memfs.root / "file").read_text() == "new"


@compiles
def test_a_staged_copy_names_only_its_final_place(scratch):
    install(f"DESTDIR={scratch}", "PREFIX=/opt/fs", "LIBDIR=/opt/fs/lib64")
    libdir = scratch / "opt/fs/lib64"
    (version,) = pkg_config(libdir, "--modversion", "fusebpf")
    libraries = "a", "so", "so.2", f"so.{version}"
    assert {path for path in scratch.rglob("*") if not path.is_dir()} == {
        *(scratch / "opt/fs/include" / header for header in HEADERS),
        *(libdir / f"libfusebpf.{suffix}" for suffix in libraries),
        libdir / "pkgconfig/fusebpf.pc",
    }
    assert all(path.resolve().is_relative_to(scratch) for path in scratch.rglob("*"))
    flags = pkg_config(libdir, "--static", "--cflags", "--libs", "fusebpf")
    assert {flag for flag in flags if "/" in flag} == {"-I/opt/fs/include", "-L/opt/fs/lib64"}
    assert not dynamic(libdir / "libfusebpf.so", "R(?:UN)?PATH")


def test_every_function_takes_null_for_no_fast_path():
    run(BUILD / "tests/fusebpf-api", "absent")
    called = re.findall(r"(\w+)\((?:NULL|fb)\b", Path(__file__).with_name("api.c").read_text())
    handle = re.compile(r"struct fusebpf(_conn)? \*")
    assert {name for name, first in declarations().items() if handle.search(first)} <= set(called)


@pytest.mark.hook
def test_later_structures_listings_and_paths_are_taken_or_refused(scratch):
    os.mkfifo(scratch / "fifo")
    (scratch / "dangling").symlink_to("missing")
    (scratch / "small").write_text("small")
    run(BUILD / "tests/fusebpf-api", "present", cwd=scratch)
