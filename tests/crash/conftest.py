# SPDX-License-Identifier: Apache-2.0
import pytest

from volumes.conftest import volume  # noqa: F401


@pytest.fixture
def files_on(store, tenant, mount, volume):  # noqa: F811
    """Mounts files of `size` bytes that start with `head`, whose changes will go to `disk`.

    `kind` is one of crash.disks.KINDS. The rest of each file takes room when it is first written.
    """

    def make(kind, disk, names, size, head=b"", tenant=tenant):
        layer = store.layer() if kind in ("partial", "whole") else disk.layer()
        for name in names:
            with layer.file(name, head).open("r+b") as stream:
                stream.truncate(size)
        if kind not in ("partial", "whole"):
            return volume(kind, of=layer, tenant=tenant)
        options = "cow=file" if kind == "whole" else ""
        clone = mount(layer, upper=disk.layer(), tenant=tenant, options=options)
        for name in names:
            with (clone / name).open("r+b") as stream:
                stream.write(head[:1] or b"\0")
        return clone

    return make
