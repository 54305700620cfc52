# SPDX-License-Identifier: Apache-2.0
"""pathlib takes any error for a missing file, so `assert not path.exists()` would pass on EIO."""

import errno
import stat
from collections.abc import Callable
from pathlib import Path

MISSING = errno.ENOENT, errno.ENOTDIR, errno.ELOOP


def _question(is_wanted: Callable[[int], bool]) -> Callable[..., bool]:
    def ask(path: Path, *, follow_symlinks: bool = True) -> bool:
        try:
            return is_wanted(path.stat(follow_symlinks=follow_symlinks).st_mode)
        except OSError as error:
            if error.errno in MISSING:
                return False
            raise

    return ask


def install() -> None:
    """From now on, these methods raise every other error."""
    Path.exists = _question(lambda mode: True)
    Path.is_dir = _question(stat.S_ISDIR)
    Path.is_file = _question(stat.S_ISREG)


def below(directory: Path) -> list[Path]:
    """Like rglob("*"), which skips a directory that it cannot list."""
    paths = list(directory.iterdir())
    return paths + [x for path in paths if path.is_dir(follow_symlinks=False) for x in below(path)]
