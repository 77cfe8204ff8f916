"""Writes files with their checksums, reads them back checked, and fills a folder whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from crc32c import crc32c

from emberlog.backup.manifest import BackupError, FileDigest
from emberlog_common.files import make_directory, open_private, sync
from emberlog_common.kafka.records.compression import Buffer

_CHUNK_BYTES = 4 * 2**20


def write_file(path: Path, chunks: Iterable[Buffer]) -> FileDigest:
    make_directory(path.parent)
    written = FileDigest(0, 0)
    with open_private(path, "wb") as file:
        for chunk in chunks:
            file.write(chunk)
            written = FileDigest(written.size + len(chunk), crc32c(chunk, written.crc32c))
        file.flush()
        if written.size:
            os.fsync(file.fileno())
    return written


def read_file(path: Path, expected: FileDigest | None = None) -> Iterator[bytes]:
    """A mismatch is raised after the last chunk."""
    found = FileDigest(0, 0)
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            found = FileDigest(found.size + len(chunk), crc32c(chunk, found.crc32c))
            yield chunk
    if expected is not None and found != expected:
        raise BackupError(f"{path} is damaged: its size or checksum is not the one in the manifest")


@contextmanager
def filling(folder: Path) -> Iterator[None]:
    """The folder must be new or empty, and a failure leaves it so."""
    existed = folder.exists()
    if existed and (not folder.is_dir() or any(folder.iterdir())):
        raise BackupError(f"{folder} is not an empty directory, and nothing is ever overwritten")
    make_directory(folder)
    try:
        yield
    except BaseException:
        for entry in folder.iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        if not existed:
            folder.rmdir()
        raise


def sync_folders(root: Path) -> None:
    for folder, _, _ in os.walk(root):
        sync(Path(folder))


@contextmanager
def reporting_os_errors(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise BackupError(f"can't {action}: {where}{error.strerror or error}") from None
