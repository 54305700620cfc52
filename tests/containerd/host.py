# SPDX-License-Identifier: Apache-2.0
"""One of several hosts on this machine: a containerd, a snapshotter, and tenants of its own."""

import contextlib
import itertools
import json
import os
import re
import subprocess
from pathlib import Path

from containerd.registry import ARCHITECTURE
from harness import cgroups
from harness.programs import BIN, cached_tool, run, wait_until

LABEL = "containerd.io/snapshot/tenantfs.tenant"

# With its own /run and bpffs, a tenant's name stands for another daemon than on the other hosts.
# runc is shown cgroup v2 alone, or it would make cgroups in every older hierarchy.
# The guest has the tests' own files in /run/scratch.
ENTER = f"""
exec 3</run && mount -t tmpfs tmpfs /run && mount -t bpf bpf /sys/fs/bpf &&
if [ -d /dev/fd/3/scratch ]; then
    mkdir /run/scratch && mount --no-canonicalize --rbind /proc/self/fd/3/scratch /run/scratch
fi && exec 3<&- &&
mount --bind {cgroups.ROOT} /sys/fs/cgroup && mount --make-rshared / && echo ready && exec cat
"""
CONFIG = """
version = 2
root = "{dir}/containerd"
state = "/run/containerd"
disabled_plugins = [{no_cri} "io.containerd.internal.v1.opt",
    "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.overlayfs"]
[grpc]
  address = "{dir}/c"
[proxy_plugins.tenantfs]
  type = "snapshot"
  address = "{dir}/s"
[[plugins."io.containerd.transfer.v1.local".unpack_config]]
  platform = "linux/{architecture}"
  snapshotter = "tenantfs"
[plugins."io.containerd.grpc.v1.cri"]
  containerd.snapshotter = "tenantfs"
  cni.conf_dir = "/run/cni"
  registry.config_path = "{dir}/hosts"  # without it, the CRI speaks no TLS on loopback
"""

_numbers = itertools.count()


class Host:
    """`model` is a harness Tenant that is never started. It lends its environment, and with that
    its watchdog and its check for sanitizers' reports."""

    def __init__(self, model, cgroup, certificate, arguments):
        self.dir = model.home
        self.cgroup = cgroup
        self.arguments = arguments
        self.tenants = set()
        self.snapshotter = self.containerd = None
        tools = Path(cached_tool("containerd", "deps/containerd")).parent
        self.env = {k: v for k, v in model.env.items() if not re.match(r"(?i)CEPH_|.*_proxy$", k)}
        self.env |= {
            "PATH": f"{BIN}:{tools}:{os.environ['PATH']}:/usr/sbin:/sbin",
            "TMPDIR": "/run",
            "SSL_CERT_FILE": str(certificate),
            # In the guest, reading the system's certificates would outlast the TLS handshake.
            "SSL_CERT_DIR": "/nonexistent",
            "CONTAINERD_ADDRESS": str(self.dir / "c"),
            "CONTAINERD_SNAPSHOTTER": "tenantfs",
        }
        self.keeper = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", ENTER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def start(self, cri):
        no_cri = "" if cri else '"io.containerd.grpc.v1.cri",'
        config = CONFIG.format(dir=self.dir, architecture=ARCHITECTURE, no_cri=no_cri)
        (self.dir / "config.toml").write_text(config)
        assert self.keeper.stdout.readline() == b"ready\n"
        self.start_snapshotter()
        self.containerd = self._spawn("containerd", "--config", self.dir / "config.toml")
        self._await(self.containerd, "containerd", "successfully booted")

    def start_snapshotter(self):
        places = "--root", self.dir / "snapshotter", "--address", self.dir / "s"
        self.snapshotter = self._spawn("tenantfs-snapshotter", *self.arguments, *places)
        self._await(self.snapshotter, "tenantfs-snapshotter", "serving")
        self.name = re.search(r"as host (\S+)", self.log("tenantfs-snapshotter"))[1]

    def restart_snapshotter(self, namespace):
        """Kill it and start another. The namespace must have a snapshot."""
        self.snapshotter.kill()
        self.snapshotter.wait()
        self.start_snapshotter()

        def is_reconnected():
            asked = self.run("ctr", "-n", namespace, "snapshot", "list", check=False)
            return asked.returncode == 0

        wait_until(is_reconnected, "containerd to reconnect", 90)

    def add_tenant(self, name):
        """Gives it a cgroup and a cache that the tenant of that name on another host has not."""
        if name not in self.tenants:
            self.tenants.add(name)
            (self.cgroup / name).mkdir()
            settings = {
                "cgroup": f"{self.cgroup.name}/{name}",
                "cache_dir": self.dir / "cache",
                "log_file": self.dir / "log",
                "map_entries": 8192,
                "map_withdrawals": 4096,
            }
            lines = (f"{key} = {value}\n" for key, value in settings.items())
            (self.dir / f"{name}.conf").write_text("".join(lines))

    def run(self, *command, **options):
        return run(*self._inside(command), env=self.env, **options)

    def ctr(self, namespace, *arguments, **options):
        self.add_tenant(namespace.replace(".", "--"))
        return self.run("ctr", "--namespace", namespace, *arguments, **options)

    def pull(self, namespace, image, **options):
        platform = f"--platform=linux/{ARCHITECTURE}"
        return self.ctr(namespace, "image", "pull", "--local=false", platform, image, **options)

    def pull_as_kubelet(self, image):
        """The CRI's PullImage, whose request has the name in its first field's first field."""
        self.add_tenant("k8s--io")
        request = image.encode()
        for _ in range(2):
            request = bytes([0x0A, len(request)]) + request
        (self.dir / "request").write_bytes(len(request).to_bytes(5, "big") + request)
        curl = ["curl", "-sSi", "--http2-prior-knowledge", "--unix-socket", self.dir / "c"]
        curl += ["-HContent-Type: application/grpc", "--data-binary", f"@{self.dir}/request"]
        reply = self.run(*curl, "http://localhost/runtime.v1.ImageService/PullImage").stdout
        assert "grpc-status: 0" in reply, reply

    def container(self, namespace, image, script, *flags, name=None, **options):
        """Run a script in a new container, which is removed afterwards unless it has a `name`."""
        number = next(_numbers)
        # cgroup v2 may have no cpu controller.
        flags += f"--cgroup={self.cgroup.name}/container{number}", "--cpu-shares=0"
        flags += () if name else ("--rm",)
        command = image, name or f"c{number}", "/bin/sh", "-c", script
        return self.ctr(namespace, "run", *flags, *command, **options)

    def mount(self, namespace, key):
        """Returns the mount point."""
        point = f"/run/mount{next(_numbers)}"
        self.run("mkdir", point)
        self.run("tenantfs", point, "-o", self.options(namespace, key))
        return point

    def options(self, namespace, key):
        text = self.ctr(namespace, "snapshot", "mounts", "/mnt", key).stdout
        return re.fullmatch(r"mount -t fuse3\.tenantfs tenantfs /mnt -o (\S+)\n", text)[1]

    def status(self, tenant):
        return json.loads(self.run("tenantctl", "status", "--json", tenant).stdout)

    def log(self, program):
        return (self.dir / f"{program}.log").read_text()

    def close(self):
        try:
            self._remove_tasks()
            for process in filter(None, (self.containerd, self.snapshotter)):
                process.terminate()
                process.wait(60)
            for status in json.loads(self.run("tenantctl", "status", "--json").stdout):
                self.run("tenantctl", "stop", status["tenant"])
                assert status["restarts"] == 0, f"the daemon of {status['tenant']} died"
        finally:
            for process in filter(None, (self.containerd, self.snapshotter, self.keeper)):
                process.kill()
                process.communicate()
            for log in self.dir.glob("*.log"):
                lines = [line for line in log.read_text().splitlines() if "level=info" not in line]
                print(f"{log}:", *lines, sep="\n")

    def _remove_tasks(self):
        if self.containerd and self.containerd.poll() is None:
            for namespace in self.run("ctr", "namespace", "list", "-q").stdout.split():
                for task in self.ctr(namespace, "task", "list", "-q").stdout.split():
                    self.ctr(namespace, "task", "delete", "--force", task)

    def _inside(self, command):
        return ["nsenter", f"--target={self.keeper.pid}", "--mount", *map(str, command)]

    def _spawn(self, *command):
        with (self.dir / f"{command[0]}.log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(self._inside(command), env=self.env, **streams)

    def _await(self, process, program, line):
        wait_until(lambda: process.poll() is not None or line in self.log(program), program, 90)
        assert process.poll() is None, self.log(program)


class Fleet:
    """Hosts that share a store. `store` is a harness Layer, through which a test looks into it."""

    def __init__(self, new_tenant, new_cgroup, store, registry):
        self._new_tenant, self._new_cgroup, self._registry = new_tenant, new_cgroup, registry
        self.store = store
        self.closing = contextlib.ExitStack()

    def add(self, *arguments, cri=False):
        conf = (
            ["-o", f"ceph_conf={os.environ['CEPH_CONF']}"]
            if self.store.store.kind == "ceph"
            else []
        )
        arguments = ["--store", self.store.spec, *conf, *arguments]
        certificate = self._registry.certificate
        host = Host(self._new_tenant(), self._new_cgroup(), certificate, arguments)
        self.closing.callback(host.close)
        host.start(cri)
        return host

    def holders(self, tenant):
        """The hosts that hold each of the tenant's layers, sorted."""
        layers = self._list(self.store / tenant / "v1/layers")
        return sorted(sorted(h.stem for h in self._list(each / "holders")) for each in layers)

    def names(self, tenant):
        return self._list(self.store / tenant / "v1/names")

    def expect(self, tenant, *layers):
        """Wait until the tenant has just these layers, each given as the list of its hosts."""
        wanted = sorted(sorted(host.name for host in hosts) for hosts in layers)
        wait_until(lambda: self.holders(tenant) == wanted, f"the holders {wanted}", 90)

    @staticmethod
    def _list(directory):
        try:
            return list(directory.iterdir())
        except FileNotFoundError:
            return []
