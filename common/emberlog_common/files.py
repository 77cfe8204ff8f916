"""Files that only their owner can read, whatever the umask, and files that appear whole or not at all.

Every function raises `OSError`, because only its caller knows what a failure means.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

FILE_MODE = 0o600
DIRECTORY_MODE = 0o700


def make_directory(path: Path) -> None:
    """Makes missing parents too. A directory that exists is closed to others only if it is empty, so surely ours."""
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


def sync(path: Path) -> None:
    """Works on a folder too, where it makes the names in it durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_file(
    path: Path, *, draft: Path | None = None, durable: bool = True, private: bool = True
) -> Iterator[IO[bytes]]:
    """Is `write_atomically` for content that comes in pieces. Unless the file is `private`, the umask sets its mode."""
    draft = draft or path.with_name(path.name + ".tmp")  # the broker's recovery removes files with this ending
    try:
        with open_private(draft, "wb") if private else draft.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise
    if durable:
        sync(path.parent)


def write_atomically(path: Path, data: bytes, *, draft: Path | None = None, durable: bool = True) -> None:
    """Replaces a file in one step, so that readers see the old content or the new. Only its owner can read it.

    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     write_atomically(Path(folder, "offset"), b"42")
    ...     Path(folder, "offset").read_bytes()
    b'42'

    Args:
        path: The file. Its folder must exist.
        data: The whole new content.
        draft: Where the content is written first, on the same file system. The default is `path` with `.tmp` added.
        durable: Whether to wait until the new content would outlast a power cut.

    Raises:
        OSError: The file can't be written. No draft is left behind.
    """
    with atomic_file(path, draft=draft, durable=durable) as file:
        file.write(data)
