"""Logs in a data directory, Emberlog's or Apache Kafka's, read with no broker."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from uuid import UUID

from emberlog_broker.log.directory.offline import OfflineDirectory
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.reading import EARLIEST, LATEST, Chunk
from emberlog_connectors.source.logs import LogAccess, TopicInfo

_INTERNAL = ("__consumer_offsets", "__transaction_state", "__share_group_state")


class DirectoryLogs:
    def __init__(self, access: LogAccess, path: Path) -> None:
        self._access = access
        self._directory = OfflineDirectory(path)

    def __str__(self) -> str:
        return str(self._directory.path)

    def topics(self, names: Iterable[str] | None) -> dict[str, TopicInfo]:
        self._directory.refresh()  # every plan starts here, and a stream's must see what has been written since
        stored = self._directory.topics()
        return {
            name: TopicInfo(stored[name].topic_id, tuple(sorted(stored[name].partitions)), name in _INTERNAL)
            for name in (stored if names is None else stored.keys() & names)
        }

    def offsets(self, times: Mapping[TopicPartition, int], *, uncommitted: bool = False) -> dict[TopicPartition, int]:
        committed = self._access.committed and not uncommitted
        return {partition: self._offset(partition, time, committed) for partition, time in times.items()}

    def read(self, partition: TopicPartition, topic_id: UUID | None, offsets: range) -> Chunk | None:
        size, committed = self._access.chunk_bytes, self._access.committed
        found = self._directory.read(*partition, topic_id, offsets, size, committed=committed)
        return found and Chunk(*found)

    def close(self) -> None:
        self._directory.close()

    def _offset(self, partition: TopicPartition, time: int, committed: bool) -> int:
        if time not in (EARLIEST, LATEST):
            found = self._directory.offset_for_timestamp(*partition, time, committed=committed)
            return -1 if found is None else found
        start, stable, high_watermark = self._directory.offsets(*partition)
        return start if time == EARLIEST else stable if committed else high_watermark
