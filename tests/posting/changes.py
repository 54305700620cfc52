# SPDX-License-Identifier: Apache-2.0
"""One change of each kind that BPF posts."""

import os


def make_changes(root):
    (root / "dir/sub").mkdir(parents=True)
    (root / "dir/small").write_bytes(b"small")
    (root / "dir/large").write_bytes(bytes(range(256)) * 1001)
    with open(root / "dir/pieces", "wb", buffering=0) as file:
        for piece in (b"one", b"two" * 2000, b"three"):
            file.write(piece)
        os.pwrite(file.fileno(), b"ONE", 0)
    (root / "dir/small").chmod(0o600)
    os.chown(root / "dir/small", 12, 34)
    os.utime(root / "dir/small", ns=(1, 2))
    (root / "dir/link").symlink_to("small")
    (root / "dir/hard").hardlink_to(root / "dir/small")
    (root / "dir/new").write_text("new")
    (root / "dir/old").write_text("old")
    (root / "dir/new").rename(root / "dir/old")
    (root / "dir/large").rename(root / "dir/sub/moved")
    (root / "dir/sub").rename(root / "dir/renamed")
    (root / "dir/gone").mkdir()
    (root / "dir/gone/file").touch()
    (root / "dir/gone/file").unlink()
    (root / "dir/gone").rmdir()
