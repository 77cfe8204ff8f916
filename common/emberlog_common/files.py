"""Data is for its owner alone, whatever the umask. Both functions raise `OSError`."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

FILE_MODE = 0o600
DIRECTORY_MODE = 0o700


def make_directory(path: Path) -> None:
    """With any parents that are missing. One that exists is closed to others only if it is empty, so surely ours."""
    for parent in reversed(path.parents):
        if not parent.exists():
            parent.mkdir(DIRECTORY_MODE, exist_ok=True)
    path.mkdir(DIRECTORY_MODE, exist_ok=True)
    with suppress(OSError):  # a mounted volume may be another user's, or have no modes
        mode = path.stat().st_mode
        if mode & 0o077 and not mode & stat.S_ISVTX and not any(path.iterdir()):  # a sticky one is meant to be shared
            path.chmod(DIRECTORY_MODE)


def open_private(path: Path, mode: str, **options: Any) -> IO[Any]:
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, FILE_MODE), **options)
