# SPDX-License-Identifier: Apache-2.0
"""The snapshotter's command line, its socket and its installation."""

import contextlib
import os
import socket
import stat
import subprocess

import pytest

from harness.programs import BIN, BUILD, CHECKOUT, run

pytestmark = pytest.mark.host_only("it mounts nothing")

PROGRAM = BIN / "tenantfs-snapshotter"
ENV = os.environ | {"PATH": str(BIN)}


def refusal(*arguments, env=ENV):
    result = run(PROGRAM, *arguments, env=env, check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    return result.stderr


def places(directory, root="root", address="socket"):
    return ["--root", directory / root, "--address", directory / address]


@contextlib.contextmanager
def serving(directory):
    """Starts it as systemd does."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(directory / "notify"))
        manager.settimeout(60)
        env = ENV | {"NOTIFY_SOCKET": str(directory / "notify")}
        with subprocess.Popen(
            [PROGRAM, "--store", directory, *places(directory)], env=env
        ) as server:
            try:
                assert manager.recv(100) == b"READY=1"
                yield
            finally:
                server.terminate()
    assert server.returncode == 0


def test_help_has_an_example():
    assert "Example:\n  tenantfs-snapshotter --store" in run(PROGRAM, "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "--store is missing"),
        ("--store ceph@images", "expected an absolute path"),
        ("--store /a,b", "a path with a comma"),
        ("--store /a -o share=all,tenant=acme", "option 'tenant' is set by the snapshotter"),
        ("--store /a --stor /b", "not defined: -stor"),
        ("--store /a hosts", "expected 'hosts TENANT'"),
        ("hosts ../b --store /a", 'bad tenant name "../b"'),
    ],
)
def test_bad_arguments_are_named(scratch, arguments, cause):
    assert cause in refusal(*places(scratch), *arguments.split())
    assert list(scratch.iterdir()) == []


def test_a_missing_program_is_named(scratch):
    cause = refusal("--store", scratch, *places(scratch), env={"PATH": str(scratch)})
    assert "tenantfs is not on the PATH" in cause


def test_a_root_and_a_socket_serve_one_snapshotter_and_one_store(scratch):
    with serving(scratch):
        assert stat.S_IMODE((scratch / "socket").stat().st_mode) == 0o600
        second = "--store", scratch
        assert "another snapshotter" in refusal(*second, *places(scratch, address="other"))
        assert "another program listens" in refusal(*second, *places(scratch, root="other"))
    assert not (scratch / "socket").exists()
    assert f"belongs to the store {scratch};" in refusal("--store", scratch / "x", *places(scratch))


def test_the_installed_unit_starts_the_installed_program(scratch):
    env = {
        key: value for key, value in os.environ.items() if not key.startswith(("MAKE", "MFLAGS"))
    }
    settings = f"BUILD={BUILD}", f"DESTDIR={scratch}", "PREFIX=/usr"
    run("make", "-C", CHECKOUT, "-o", PROGRAM, "install-snapshotter", *settings, env=env)
    unit = (scratch / "usr/lib/systemd/system/tenantfs-snapshotter.service").read_text()
    assert "\nExecStart=/usr/bin/tenantfs-snapshotter --store " in unit
    assert run(scratch / "usr/bin/tenantfs-snapshotter", "--help").stdout.startswith("usage:")
