"""The names in a data directory, and its smallest files. They are Kafka's."""

import base64
import os
import re
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

LOG, OFFSET_INDEX, TIME_INDEX, TRANSACTION_INDEX, SNAPSHOT = ".log", ".index", ".timeindex", ".txnindex", ".snapshot"
INDEXES = (OFFSET_INDEX, TIME_INDEX, TRANSACTION_INDEX)
CLEANED, SWAP, DELETED, DAMAGED = ".cleaned", ".swap", ".deleted", ".damaged"
START, CHECKSUM = ".start", ".crc"
DAMAGE_FOUND = "damage-found"
METADATA = "metadata"
DELETED_FOLDER = "-delete"
PARTITION_METADATA = "partition.metadata"
LEADER_EPOCHS = "leader-epoch-checkpoint"
CLEAN_STOP = ".kafka_cleanshutdown"

_PARTITION_FOLDER = re.compile(r"([a-zA-Z0-9._-]+)-(0|[1-9][0-9]*)")
_OFFSET_FILE = re.compile(r"([0-9]{20})(\..+)")
_TOPIC_ID = re.compile(rb"^topic_id: ([\w-]{22})\s*$", re.MULTILINE)


class StoredPartition(NamedTuple):
    topic: str
    partition: int
    topic_id: UUID | None


def partition_folder(directory: Path, topic: str, partition: int) -> Path:
    if not _PARTITION_FOLDER.fullmatch(name := f"{topic}-{partition}"):
        raise ValueError(f"{name!r} cannot name a partition")
    return directory / name


def stored_partitions(directory: Path) -> list[StoredPartition]:
    with os.scandir(directory) as entries:
        names = [match for entry in entries if (match := _PARTITION_FOLDER.fullmatch(entry.name)) and entry.is_dir()]
    return sorted(StoredPartition(name[1], int(name[2]), read_topic_id(directory / name[0])) for name in names)


def offset_file(folder: Path, offset: int, suffix: str) -> Path:
    return folder / f"{offset:020d}{suffix}"


def list_offset_files(folder: Path) -> dict[str, set[int]]:
    """Returns the offsets that name files, by whole suffix (`.log`, `.log.swap`, ...)."""
    found: dict[str, set[int]] = {suffix: set() for suffix in (LOG, LOG + SWAP, SNAPSHOT, START, *INDEXES)}
    with os.scandir(folder) as entries:
        for entry in entries:
            if match := _OFFSET_FILE.fullmatch(entry.name):
                found.setdefault(match[2], set()).add(int(match[1]))
    return found


def format_id(value: UUID) -> str:
    return base64.urlsafe_b64encode(value.bytes).decode().rstrip("=")


def partition_metadata(topic_id: UUID) -> bytes:
    return f"version: 0\ntopic_id: {format_id(topic_id)}".encode()


def read_topic_id(folder: Path) -> UUID | None:
    try:
        match = _TOPIC_ID.search((folder / PARTITION_METADATA).read_bytes())
    except FileNotFoundError:
        return None
    return UUID(bytes=base64.urlsafe_b64decode(match[1] + b"==")) if match else None
