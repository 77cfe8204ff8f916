"""Logs behind a running broker, read from its files where they can be reached and over the wire otherwise."""

from collections.abc import Iterable, Mapping
from uuid import UUID

from emberlog_common.kafka.client import reading
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.reading import Chunk
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_connectors.source.logs import LogAccess, TopicInfo

_MAYBE_DELETED = (ErrorCode.unknown_topic_or_partition, ErrorCode.unknown_topic_id, ErrorCode.inconsistent_topic_id)
# A broker that has just started may not know a topic yet, so it is asked a few times before the topic counts as gone.
_DOUBTS = 6


class BrokerLogs:
    def __init__(self, access: LogAccess, known_to_exist: bool) -> None:
        self._access = access
        self._cluster = Cluster(access.connection, known_to_exist=known_to_exist)

    def __str__(self) -> str:
        return f"the broker at {self._cluster.connection.bootstrap_servers}"

    def topics(self, names: Iterable[str] | None) -> dict[str, TopicInfo]:
        found = self._cluster.retrying(lambda: self._cluster.topics(names))
        return {
            name: TopicInfo(topic.id, tuple(sorted(topic.leaders)), topic.is_internal) for name, topic in found.items()
        }

    def offsets(self, times: Mapping[TopicPartition, int], *, uncommitted: bool = False) -> dict[TopicPartition, int]:
        committed = self._access.committed and not uncommitted
        return self._cluster.retrying(lambda: reading.list_offsets(self._cluster, times, committed))

    def read(self, partition: TopicPartition, topic_id: UUID | None, offsets: range) -> Chunk | None:
        doubts = 0

        def attempt() -> Chunk | None:
            nonlocal doubts
            try:
                return self._read(partition, topic_id, offsets)
            except ProtocolError as refusal:
                doubts += refusal.code in _MAYBE_DELETED
                if refusal.code is ErrorCode.offset_out_of_range or doubts == _DOUBTS:
                    return None
                raise

        return self._cluster.retrying(attempt)

    def close(self) -> None:
        self._cluster.close()

    def _read(self, partition: TopicPartition, topic_id: UUID | None, offsets: range) -> Chunk:
        cluster, size, committed = self._cluster, self._access.chunk_bytes, self._access.committed
        if self._access.direct and (
            chunk := reading.read_directly(cluster, partition, topic_id, offsets, size, committed)
        ):
            return chunk
        return reading.fetch(cluster, partition, topic_id, offsets.start, size, committed)
