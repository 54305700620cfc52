# SPDX-License-Identifier: Apache-2.0
"""Changes to the base image that leave every kind of marker, and the tree that they must give."""

import hashlib

from podman.engine import large_content

SCRIPT = """
cd /data
printf patch | dd of=large bs=1 seek=300000 conv=notrunc status=none
rm gone
chmod 4710 mode
chown 1000:50 owner
mv moved dir/deep/arrived
mv dir renamed
rm -r emptied; mkdir emptied; echo new >emptied/new
echo more >>linked
ln -s large symlink
mkfifo fifo
"""

DESCRIBE = """
cd /data
for name in $(find . -mindepth 1 | sort); do
    echo $name $(stat -c '%A %u:%g' $name) $([ -L $name -o ! -f $name ] || md5sum <$name)
done
[ linked -ef twin ]
"""


def _file(content: bytes, mode: str = "-rw-r--r--", owner: str = "0:0") -> str:
    return f"{mode} {owner} {hashlib.md5(content, usedforsecurity=False).hexdigest()} -"


def expected() -> str:
    """What DESCRIBE prints after SCRIPT."""
    large = large_content()
    directory = "drwxr-xr-x 0:0"
    tree = {
        "emptied": directory,
        "emptied/new": _file(b"new\n"),
        "fifo": "prw-r--r-- 0:0",
        "large": _file(large[:300000] + b"patch" + large[300005:]),
        "linked": _file(b"linked\nmore\n"),
        "mode": _file(b"mode\n", mode="-rws--x---"),
        "owner": _file(b"owner\n", owner="1000:50"),
        "renamed": directory,
        "renamed/deep": directory,
        "renamed/deep/arrived": _file(b"moved\n"),
        "renamed/deep/file": _file(b"dir/deep/file\n"),
        "symlink": "lrwxrwxrwx 0:0",
        "twin": _file(b"linked\nmore\n"),
    }
    return "".join(f"./{name} {facts}\n" for name, facts in tree.items())
