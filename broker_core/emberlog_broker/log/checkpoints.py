"""Kafka's text checkpoints: a version line, a count, then one line per entry.

`unfinished-append` is ours: where each partition ended before an all-or-nothing append began. While it exists, the
append has not happened: readers stop at those offsets, and the next process to lock the directory truncates to them.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from emberlog_broker.log.checksums import checksum_file, is_intact, write_sealed
from emberlog_broker.log.errors import DataDirectoryError, StorageError
from emberlog_common.files import sync, write_atomically

logger = logging.getLogger(__name__)

PartitionKey = tuple[str, int]
_VERSION = "0"
_JOURNAL = "unfinished-append"


def format_checkpoint(rows: Iterable[Sequence[object]]) -> bytes:
    lines = [" ".join(map(str, row)) for row in rows]
    return "\n".join([_VERSION, str(len(lines)), *lines, ""]).encode()


def parse_checkpoint(data: bytes) -> list[list[str]]:
    """Raises `ValueError` unless the file is whole."""
    version, length, *lines = data.decode().splitlines()
    if version != _VERSION or int(length) != len(lines) or not data.endswith(b"\n"):
        raise ValueError("wrong version, or cut short")
    return [line.split() for line in lines]


class LogCheckpoint(NamedTuple):
    """One partition's offsets. None is an offset that was never recorded."""

    recovery_point: int | None = None
    log_start_offset: int | None = None
    cleaned_offset: int | None = None
    high_watermark: int | None = None


HIGH_WATERMARKS = "replication-offset-checkpoint"
_FILES = (
    "recovery-point-offset-checkpoint",
    "log-start-offset-checkpoint",
    "cleaner-offset-checkpoint",
    HIGH_WATERMARKS,
)
_LOSS_COSTS_ONLY_TIME = (_FILES[0], _FILES[2])
_WRITE_ORDER = (0, 2, 3, 1)  # start offsets go last, so that a trim that fails has changed nothing


def read_checkpoints(directory: Path) -> dict[PartitionKey, LogCheckpoint]:
    columns = [read_offsets(directory / name) for name in _FILES]
    return {key: LogCheckpoint(*(column.get(key) for column in columns)) for key in set().union(*columns)}


def read_offsets(path: Path) -> dict[PartitionKey, int]:
    try:
        if not is_intact(path):
            raise ValueError("wrong checksum")
        data = path.read_bytes()
        rows = parse_checkpoint(data) if data else []  # Kafka creates them empty
        return {(topic, int(partition)): int(offset) for topic, partition, offset in rows}
    except FileNotFoundError:
        return {}
    except ValueError:
        if path.name not in _LOSS_COSTS_ONLY_TIME:
            raise DataDirectoryError(
                f"{path} is damaged or missing; restore it from a copy, "
                f"or remove it and any {checksum_file(path).name} to forget its offsets"
            ) from None
        logger.warning("ignoring %s, which is damaged", path)
        return {}


class CheckpointWriter:
    """Writes may overtake each other on their threads; an older one never replaces a newer."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._serials = count(1)
        self._lock = threading.Lock()
        self._written_serial = 0
        self._written: dict[str, bytes] = {}

    def prepare(self, checkpoints: Mapping[PartitionKey, LogCheckpoint]) -> Callable[[], None]:
        serial, entries = next(self._serials), list(checkpoints.items())
        return lambda: self._write(serial, entries)

    def _write(self, serial: int, entries: list[tuple[PartitionKey, LogCheckpoint]]) -> None:
        with self._lock:
            if serial < self._written_serial:
                return
            for column in _WRITE_ORDER:
                name = _FILES[column]
                data = format_checkpoint((*key, row[column]) for key, row in entries if row[column] is not None)
                if self._written.get(name) != data:
                    self._written.pop(name, None)
                    try:
                        write_sealed(self._directory / name, data)
                    except OSError as error:
                        raise StorageError.of("write", self._directory / name, error) from error
                    self._written[name] = data
            self._written_serial = serial


def begin_journal(directory: Path, end_offsets: Mapping[PartitionKey, int]) -> None:
    write_atomically(directory / _JOURNAL, format_checkpoint((*key, end) for key, end in end_offsets.items()))


def read_journal(directory: Path) -> dict[PartitionKey, int]:
    return read_offsets(directory / _JOURNAL)


def end_journal(directory: Path) -> None:
    (directory / _JOURNAL).unlink(missing_ok=True)
    sync(directory)
