"""`manifest.json`: what a backup holds. It is written last, so a backup without it is unfinished."""

from pathlib import Path
from typing import Annotated
from uuid import UUID

import msgspec

from emberlog.backup.access import SavedAccess
from emberlog_common.errors import EmberlogError
from emberlog_common.files import write_atomically

FORMAT_VERSION = 1
_FILE = "manifest.json"

_Natural = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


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
