# SPDX-License-Identifier: Apache-2.0
"""tools/vm-run: the command runs on a kernel with the fast path as if it ran here."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import images
from harness.programs import CHECKOUT, run, wait_until

KERNEL_BUILD_SECONDS = 3600
VM_RUN = CHECKOUT / "tools/vm-run"

pytestmark = [
    pytest.mark.host_only("it boots guests of its own"),
    pytest.mark.timeout(KERNEL_BUILD_SECONDS),
]


@pytest.fixture(scope="module", autouse=True)
def kernel_image():
    run(CHECKOUT / "tools/dev/kernel-provide", timeout=KERNEL_BUILD_SECONDS)


def test_the_command_runs_as_root_in_this_directory_on_a_kernel_with_the_hook(scratch):
    (scratch / "from-host").write_text("host\n")
    script = """
        id -u; pwd; cat from-host; echo "$1|$2|$INHERITED|$TENANTFS_GUEST"
        test "$(nproc)" -ge 2
        test ! -e /run/modprobe || /run/modprobe fusebpf
        grep -qs fuse_bpf_ops /sys/kernel/btf/vmlinux /sys/kernel/btf/fusebpf
        stat -f -c %T "$TENANTFS_SCRATCH"
        touch "/run/$3" "/dev/shm/$3"
        echo guest >from-guest
    """
    command = VM_RUN, "sh", "-ec", script, "sh", "two words", "", scratch.name
    result = run(*command, cwd=scratch, env={**os.environ, "INHERITED": "it's"})

    assert result.stdout == f"0\n{scratch}\nhost\ntwo words||it's|1\next2/ext3\n"
    assert (scratch / "from-guest").read_text() == "guest\n"
    assert not Path("/dev/shm", scratch.name).exists()


def test_streams_and_status_pass_through_with_nothing_added():
    data = images.noise(300_000)
    command = [VM_RUN, "sh", "-c", "cat; printf complaint >&2; exit 42"]
    result = subprocess.run(command, input=data, capture_output=True, timeout=100, check=False)
    assert (result.returncode, result.stderr) == (42, b"complaint")
    assert result.stdout == data


def test_a_warning_in_the_guests_log_fails_a_command_that_succeeded():
    result = run(VM_RUN, "sh", "-c", "echo '<4>WARNING: made up' >/dev/kmsg; sleep 1", check=False)
    assert result.returncode > 0
    assert "WARNING: made up" in result.stderr


CONNECT = """
import socket, time
for _ in range(3):
    start = time.monotonic()
    with socket.create_connection(("10.213.0.1", 3300), 60) as monitor:
        # The banner comes only if the guest's packets after the first get through too.
        assert monitor.recv(1) == b"c"
    print(time.monotonic() - start)
"""


def test_the_guest_reaches_the_cluster_through_its_delay():
    command = CHECKOUT / "tools/with-ceph", VM_RUN, "/usr/bin/python3", "-c", CONNECT
    result = run(*command, env=os.environ | {"TENANTFS_CEPH_RTT": "200000"}, timeout=300)
    assert min(map(float, result.stdout.split())) >= 0.2


def test_the_guest_ends_with_vm_run():
    command = [VM_RUN, "sh", "-c", "echo up; sleep 600"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        (qemu,) = run("ps", "-o", "pid=", "--ppid", process.pid).stdout.split()
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    wait_until(lambda: not Path("/proc", qemu).exists(), "QEMU to exit")
