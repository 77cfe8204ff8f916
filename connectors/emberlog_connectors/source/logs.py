"""What the source needs from a broker or a data directory."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol
from uuid import UUID

from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.reading import Chunk
from emberlog_common.kafka.connection import Connection


@dataclass(frozen=True)
class LogAccess:
    connection: Connection
    directory: Path | None  # read in place of a broker
    committed: bool
    direct: bool
    chunk_bytes: int


class TopicInfo(NamedTuple):
    id: UUID | None
    partitions: tuple[int, ...]
    internal: bool = False


class Logs(Protocol):
    def topics(self, names: Iterable[str] | None) -> dict[str, TopicInfo]:
        """Describes each of the named topics that exists, or every topic if `names` is None."""

    def offsets(self, times: Mapping[TopicPartition, int], *, uncommitted: bool = False) -> dict[TopicPartition, int]:
        """Each time is LATEST, EARLIEST or milliseconds; -1 comes back for a time after the last record."""

    def read(self, partition: TopicPartition, topic_id: UUID | None, offsets: range) -> Chunk | None:
        """Returns a bounded chunk from the start of `offsets`, or None if the log lacks that offset or that topic."""

    def close(self) -> None: ...
