"""A backup's files, which are written with checksums and read back checked, and the `manifest.json` that lists them.

The manifest is written last, so a backup without it is unfinished.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated
from uuid import UUID

import msgspec
from crc32c import crc32c

from emberlog_common.errors import EmberlogError
from emberlog_common.files import make_directory, open_private, sync, write_atomically
from emberlog_common.kafka.acls import Acl
from emberlog_common.kafka.records.compression import Buffer

FORMAT_VERSION = 1
_FILE = "manifest.json"

_Natural = Annotated[int, msgspec.Meta(ge=0, le=2**62)]

_CHUNK_BYTES = 4 * 2**20


class BackupError(EmberlogError):
    """A backup can't be made, or can't be restored."""


class FileDigest(msgspec.Struct):
    size: _Natural
    crc32c: int


class SavedPartition(msgspec.Struct):
    leader_epoch: Annotated[int, msgspec.Meta(ge=0, le=2**31 - 2)]
    start_offset: _Natural
    end_offset: _Natural


class SavedTopic(msgspec.Struct):
    name: str
    topic_id: UUID
    configs: dict[str, str]
    partitions: Annotated[list[SavedPartition], msgspec.Meta(min_length=1)]


class SavedAccess(msgspec.Struct):
    """Has the ACLs and the users' names. No API gives out the keys of their passwords."""

    protocol: str = "PLAINTEXT"  # by which the backup was taken
    users: list[str] = []
    acls: list[Acl] | None = None  # None if they were off


class BackupManifest(msgspec.Struct):
    version: int
    taken_ms: int
    next_producer_id: _Natural
    broker_configs: dict[str, str]  # those set at run time for all brokers
    access: SavedAccess
    topics: list[SavedTopic]
    checkpoints: dict[str, int]  # each one's last committed batch, or -1
    files: dict[str, FileDigest]  # by their path in the backup


class _Versioned(msgspec.Struct):
    version: int


def log_file(topic: str, index: int) -> str:
    return f"logs/{topic}/{index}.log"


def write_manifest(folder: Path, manifest: BackupManifest) -> None:
    write_atomically(folder / _FILE, msgspec.json.format(msgspec.json.encode(manifest)))


def read_manifest(folder: Path) -> BackupManifest:
    path = folder / _FILE
    if not path.is_file():
        raise BackupError(f"{folder} is not a finished backup: it has no {_FILE}")
    data = path.read_bytes()
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).version) != FORMAT_VERSION:
            raise BackupError(f"{folder} has format {version}, and this Emberlog reads {FORMAT_VERSION}: upgrade it")
        manifest = msgspec.json.decode(data, type=BackupManifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BackupError(f"{path} is damaged: {error}") from None
    for name in manifest.files:
        if "\0" in name or any(part in ("", ".", "..") for part in name.split("/")):
            raise BackupError(f"{path} is damaged: {name!r} is no path inside a backup")
    return manifest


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
