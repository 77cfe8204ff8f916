"""A read-only view of a data directory, ours or Apache Kafka's. It takes no lock and changes nothing.

The directory may be unclean or in use. A log is seen as it was when it was opened: recovered in memory, and
ending at its checkpointed high watermark, if it has one. If a broker replaces a file, the log is opened anew.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self, TypeVar
from uuid import UUID

from emberlog_broker.log import layout
from emberlog_broker.log.checkpoints import HIGH_WATERMARKS, LogCheckpoint, PartitionKey, read_checkpoints, read_journal
from emberlog_broker.log.config import LogConfig
from emberlog_broker.log.directory import identity
from emberlog_broker.log.disk import FilePool
from emberlog_broker.log.errors import CorruptLogError, DataDirectoryError, LostOffsetsError, StorageError
from emberlog_broker.log.partition.reader import LogReader
from emberlog_broker.log.partition.recovery import LogLoader
from emberlog_broker.log.partition.remote_note import RemoteNote

T = TypeVar("T")

_KAFKA_METADATA_LOG = "__cluster_metadata"
_ATTEMPTS = 8
_OPEN_FILES = 32


class StoredTopic(NamedTuple):
    topic_id: UUID | None
    partitions: tuple[int, ...]
    """Those in this directory. One broker of a cluster may hold only some."""


class LogOffsets(NamedTuple):
    log_start_offset: int
    last_stable_offset: int
    high_watermark: int


class StoredBatches(NamedTuple):
    batches: bytes
    aborted: list[tuple[int, int]]
    """Producer ids and first offsets."""
    readable_end: int


class OfflineDirectory:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).absolute()
        self._pool = FilePool(_OPEN_FILES)
        self._logs: dict[PartitionKey, LogReader] = {}
        self._checkpoints: dict[PartitionKey, LogCheckpoint] | None = None
        try:
            properties = identity.read_properties(self.path)
            if properties is None and not layout.stored_partitions(self.path):
                raise DataDirectoryError(f"{self.path} is not a data directory: it has no {identity.META_PROPERTIES}")
        except OSError as error:
            raise DataDirectoryError.of("read the data directory", self.path, error) from error
        self._is_kafkas = identity.FORMAT_KEY not in (properties or {})

    def topics(self) -> dict[str, StoredTopic]:
        found: dict[str, StoredTopic] = {}
        try:
            stored = layout.stored_partitions(self.path)
            stored = sorted(stored + self._lost_partitions(stored))
        except OSError as error:
            raise DataDirectoryError.of("read the data directory", self.path, error) from error
        for name, partition, topic_id in stored:
            if name != _KAFKA_METADATA_LOG:
                known = found.get(name, StoredTopic(None, ()))
                found[name] = StoredTopic(known.topic_id or topic_id, (*known.partitions, partition))
        return found

    def has_partition(self, topic: str, partition: int) -> bool:
        try:
            if layout.partition_folder(self.path, topic, partition).is_dir():
                return topic != _KAFKA_METADATA_LOG
        except ValueError:
            return False
        return topic in (topics := self.topics()) and partition in topics[topic].partitions

    def _lost_partitions(self, stored: list[layout.StoredPartition]) -> list[layout.StoredPartition]:
        """Returns those that a single broker's metadata has, and that have no folder."""
        lost: list[layout.StoredPartition] = []
        present, metadata = {found[:2] for found in stored}, self.path / layout.METADATA
        for file in () if (metadata / "cluster.json").exists() else metadata.glob("topic-*.json"):
            with suppress(FileNotFoundError, ValueError, KeyError):  # the segments can be read without it
                topic = json.loads(file.read_bytes())
                name, topic_id = topic["name"], UUID(topic["topic_id"])
                indexes = (index for index in range(len(topic["partitions"])) if (name, index) not in present)
                lost += [layout.StoredPartition(name, index, topic_id) for index in indexes]
        return lost

    def offsets(self, topic: str, partition: int) -> LogOffsets:
        return self.with_log(
            topic, partition, lambda log: LogOffsets(log.log_start_offset, log.last_stable_offset, log.high_watermark)
        )

    def offset_for_timestamp(self, topic: str, partition: int, timestamp: int, *, committed: bool) -> int | None:
        found = self.with_log(topic, partition, lambda log: log.offset_for_timestamp(timestamp, _end(log, committed)))
        return found.offset if found else None

    def read(
        self, topic: str, partition: int, topic_id: UUID | None, offsets: range, max_bytes: int, *, committed: bool
    ) -> StoredBatches | None:
        """From the batch that holds the first offset. None if that offset, or that topic, is not in the log."""

        def read(log: LogReader) -> StoredBatches | None:
            replaced = topic_id is not None and log.topic_id not in (None, topic_id)
            if replaced or not log.log_start_offset <= offsets.start <= log.log_end_offset:
                return None
            end = _end(log, committed)
            ranges = log.ranges(offsets.start, min(offsets.stop, end), max_bytes)
            aborted = log.aborted_transactions(offsets.start, ranges[-1].next_offset) if committed and ranges else []
            return StoredBatches(b"".join(found.read() for found in ranges), [entry[:2] for entry in aborted], end)

        return self.with_log(topic, partition, read) if self.has_partition(topic, partition) else None

    def refresh(self) -> None:
        """Forget what has been seen, so that later calls see what has been written since."""
        self._pool.close()
        self._logs.clear()
        self._checkpoints = None

    def with_log(self, topic: str, partition: int, use: Callable[[LogReader], T]) -> T:
        """Call `use`, and again on a fresh view if the files change under it."""
        if not self.has_partition(topic, partition):
            raise StorageError(f"{self.path} has no partition {partition} of topic {topic!r}")
        key, attempts, damage = (topic, partition), 0, None
        while True:
            try:
                if key not in self._logs:
                    self._logs[key] = self._open(key)
                return use(self._logs[key])
            except (OSError, StorageError) as error:
                attempts += 1
                if isinstance(error, CorruptLogError | LostOffsetsError) and str(error) == damage:
                    raise
                if attempts == _ATTEMPTS:
                    if isinstance(error, OSError):
                        raise StorageError.of("read", error.filename or self.path, error) from error
                    raise
                damage, self._checkpoints = str(error), None
                if stale := self._logs.pop(key, None):
                    stale.close_files()

    def _open(self, key: PartitionKey) -> LogReader:
        if self._checkpoints is None:
            self._checkpoints = read_checkpoints(self.path)
        folder, checkpoint = layout.partition_folder(self.path, *key), self._checkpoints.get(key, LogCheckpoint())
        if self._is_kafkas and checkpoint.high_watermark is None and (self.path / HIGH_WATERMARKS).exists():
            checkpoint = checkpoint._replace(high_watermark=0)  # too new for Kafka to have vouched for any of it
        if not folder.is_dir():
            raise LostOffsetsError(folder, checkpoint.log_start_offset or 0, checkpoint.recovery_point or 0)
        topic_id = layout.read_topic_id(folder)
        loader = LogLoader(
            folder,
            checkpoint,
            self._pool,
            interval=LogConfig().index_interval_bytes,
            writable=False,
            kafkas=self._is_kafkas,
        )
        loaded = loader.load(clean_stop=(self.path / layout.CLEAN_STOP).exists())
        log = LogReader(folder, *key, topic_id, loaded, checkpoint)
        _require_unchanged(log)
        if (note := RemoteNote.read(folder)) and note.start < log.log_start_offset:
            offsets = f"offsets {note.start} to {log.log_start_offset - 1} of {log}"
            raise DataDirectoryError(f"{offsets} are in {note.url}, so the topic can only be read through a broker")
        if (end := read_journal(self.path).get(key)) is not None:
            log.log_end_offset, log.high_watermark = min(log.log_end_offset, end), min(log.high_watermark, end)
        return log

    def close(self) -> None:
        self.refresh()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _end(log: LogReader, committed: bool) -> int:
    return log.last_stable_offset if committed else log.high_watermark


def _require_unchanged(log: LogReader) -> None:
    """A listing is not atomic: one taken while the cleaner renames may lack a segment."""
    names, seen = layout.list_offset_files(log.path), {segment.base_offset for segment in log.segments}
    swaps, last = names[layout.LOG + layout.SWAP], max(seen, default=-1)
    missed = {base for base in (swaps or names[layout.LOG]) - seen if base < last}
    if missed or any(segment.file.path.stat().st_ino != segment.file.inode for segment in log.segments):
        raise StorageError(f"{log.path} keeps changing while it is being opened")
