# SPDX-License-Identifier: Apache-2.0
"""A podman of the test's own, with no network, whose mount program is tenantfs."""

import contextlib
import json
import os
import shutil
import signal
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import kernel
from harness.process import Process
from harness.programs import Result, run
from harness.tenant import Tenant

BASE = "localhost/base"
LARGE_SIZE = 1 << 20

# The lock is a file, since by default all of a user's podmans share one in /dev/shm.
CONTAINERS_CONF = """
[containers]
cgroups = "disabled"
default_sysctls = []
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
keyring = false
log_driver = "k8s-file"
netns = "none"
[network]
network_backend = "cni"
network_config_dir = "{home}/networks"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
image_copy_tmp_dir = "{home}"
lock_type = "file"
runtime = "crun"
"""

STORAGE_CONF = """
[storage]
driver = "overlay"
graphroot = "{home}/root"
rootless_storage_path = "{home}/root"
runroot = "{run}/root"
[storage.options.overlay]
mount_program = "{home}/mount-program"
{extra}
"""

# As in docs/podman.md. It also notes each mount's options.
MOUNT_PROGRAM = """#!/bin/sh
echo "$2" >>{home}/mounts
exec {bin}/tenantfs -o tenant={tenant} "$@"
"""


def large_content() -> bytes:
    return bytes(range(256)) * (LARGE_SIZE // 256)


def make_base_tree(root: Path) -> None:
    """BusyBox, and something for each kind of change that a commit has to find."""
    for name in "bin", "etc", "tmp", "data/dir/deep", "data/emptied", "home/user":
        (root / name).mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "bin")
    for applet in run("/bin/busybox", "--list").stdout.split():
        if applet != "busybox":
            (root / "bin" / applet).symlink_to("busybox")
    for name in "gone", "mode", "owner", "moved", "linked", "dir/deep/file", "emptied/old":
        (root / "data" / name).write_text(name + "\n")
    os.link(root / "data/linked", root / "data/twin")
    (root / "data/large").write_bytes(large_content())
    (root / "etc/passwd").write_text(
        "root:x:0:0::/:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n"
    )
    (root / "etc/group").write_text("root:x:0:\nuser:x:1000:\n")
    (root / "tmp").chmod(0o1777)
    os.chown(root / "home/user", 1000, 1000)


def user_env(tenant: Tenant) -> dict[str, str]:
    """Without the sanitizers' suppressions, which another user may be unable to reach."""
    return {key: value for key, value in tenant.env.items() if "suppressions=" not in value}


class Podman:
    """All of its state is in `home` and `run_dir`. With `user` it is rootless."""

    def __init__(
        self, home: Path, run_dir: Path, tenant: Tenant, user: int = 0, storage: str = ""
    ) -> None:
        self.home, self.run_dir, self.tenant, self.user = home, run_dir, tenant, user
        values = {"home": home, "run": run_dir, "bin": tenant.bin, "tenant": tenant.name}
        (home / "containers.conf").write_text(CONTAINERS_CONF.format(**values))
        (home / "storage.conf").write_text(STORAGE_CONF.format(extra=storage, **values))
        (home / "mount-program").write_text(MOUNT_PROGRAM.format(**values))
        (home / "mount-program").chmod(0o755)
        (home / "empty").mkdir()
        shutil.copy(tenant.config_file, tenant.home / f"{tenant.name}-nested.conf")
        self.env = (user_env(tenant) if user else tenant.env) | {
            "CONTAINERS_CONF": f"{home}/containers.conf",
            "CONTAINERS_STORAGE_CONF": f"{home}/storage.conf",
            "HOME": str(home),
            "TMPDIR": str(home),
            "XDG_RUNTIME_DIR": str(run_dir),
        }
        for name in "CACHE", "CONFIG", "DATA":
            self.env.pop(f"XDG_{name}_HOME", None)
        if user:
            # podman would look for the subordinate ids of the user that this names.
            self.env.pop("USER", None)
            run("chown", "-R", f"{user}:{user}", home, run_dir, tenant.home)

    def as_user(self, *command: object, **options: Any) -> Result:
        ids = {"user": self.user, "group": self.user, "extra_groups": []} if self.user else {}
        return run(*command, env=self.env, cwd=self.home, timeout=300, **ids, **options)

    def __call__(self, *arguments: object, **options: Any) -> str:
        """The output of a podman command, which must succeed."""
        return self.attempt(*arguments, check=True, **options).stdout

    def attempt(self, *arguments: object, check: bool = False, **options: Any) -> Result:
        # The root is in storage.conf alone, since --root would discard that file's options.
        places = {
            "runroot": self.run_dir / "root",
            "tmpdir": self.run_dir / "tmp",
            "runtime-flag": f"root={self.run_dir}/crun",
        }
        flags = [f"--{flag}={place}" for flag, place in places.items()]
        return self.as_user("podman", *flags, *arguments, check=check, **options)

    def shell(self, image: str, script: str, *flags: object) -> str:
        """The output of a script in a new container."""
        # The guest's kernel has no message queues.
        always = "--pull=never", f"--volume={self.home}/empty:/dev/mqueue"
        return self("run", *always, *flags, image, "sh", "-ec", script)

    def create(self, image: str, *flags: object) -> str:
        """The id of a new container, which needs no runtime as long as it is not started."""
        return self("create", "--pull=never", *flags, image, "true").strip()

    @contextlib.contextmanager
    def mounted(self, container: str) -> Iterator[Path]:
        yield Path(self("mount", container).strip())
        self("unmount", container)

    def chroot(self, container: str, script: str) -> str:
        """The output of a script whose root is that of the container."""
        with self.mounted(container) as root:
            return run("chroot", root, "/bin/sh", "-ec", script).stdout

    def upper(self, container: str) -> Path:
        return Path(self("inspect", "--format={{.GraphDriver.Data.UpperDir}}", container).strip())

    def build(self, tag: str, containerfile: str, files: dict[str, str] | None = None) -> str:
        context = self.home / tag.replace("/", "-")
        context.mkdir()
        for name, text in {"Containerfile": containerfile, **(files or {})}.items():
            (context / name).write_text(text)
        # An OCI runtime would make cgroups for each step.
        flags = "--pull=never", "--isolation=chroot", "--network=host", "--layers"
        return self("build", *flags, "--tag", tag, context)

    def top_layer(self, image: str) -> dict[str, tarfile.TarInfo]:
        """The entries of the last layer in a `podman save` archive of the image."""
        archive = self.home / "saved.tar"
        self("save", "--output", archive, image)
        with tarfile.open(archive) as outer:
            manifest = json.load(outer.extractfile("manifest.json"))  # type: ignore[arg-type]
            with tarfile.open(fileobj=outer.extractfile(manifest[0]["Layers"][-1])) as layer:
                entries = {entry.name: entry for entry in layer}
        archive.unlink()
        return entries

    def mount_options(self) -> list[str]:
        """Every option that the mount program has been given."""
        return (self.home / "mounts").read_text().replace("\n", ",").split(",")

    def status(self) -> Any:
        command = self.tenant.bin / "tenantctl", "status", "--json", self.tenant.name
        return json.loads(self.as_user(*command).stdout)

    def close(self) -> None:
        """Remove the containers, and end what keeps a rootless podman's namespaces."""
        try:
            if any((self.home / "root/overlay-containers").glob("*/userdata")):
                # podman's own unmount of a container's /dev/shm fails now and then with EBUSY.
                for point in kernel.mounts_below(self.home):
                    if point.match("userdata/shm"):
                        with contextlib.suppress(OSError):
                            kernel.umount(point, kernel.MNT_DETACH)
                self("rm", "--all", "--force", "--time=0")
            states = Path(self.run_dir if self.user else "/run", "tenantfs")
            # The harness knows of root's tenant, but not of the one for nested overlays.
            for name in [f"{self.tenant.name}-nested"] + [self.tenant.name] * bool(self.user):
                if (states / name).exists():
                    self.as_user(self.tenant.bin / "tenantctl", "stop", name)
        finally:
            for record in self.run_dir.glob("**/pause.pid"):
                with contextlib.suppress(ProcessLookupError):
                    pause = Process(int(record.read_text()))
                    pause.send(signal.SIGKILL)
                    pause.wait("podman's pause process")
            for point in kernel.mounts_below(self.home) + kernel.mounts_below(self.run_dir):
                kernel.umount(point, kernel.MNT_DETACH)
