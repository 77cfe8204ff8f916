"""Opens the logs that a source reads: through a running broker, or straight from a data directory."""

from collections.abc import Iterable, Mapping
from uuid import UUID

from emberlog_common.kafka.client import reading
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.reading import Chunk
from emberlog_connectors.source.logs import LogAccess, Logs, TopicInfo


def open_logs(access: LogAccess, *, known_to_exist: bool = False) -> Logs:
    if access.directory:
        from emberlog_connectors.source.directory_logs import DirectoryLogs  # only this needs the log's code

        return DirectoryLogs(access, access.directory)
    return BrokerLogs(access, known_to_exist)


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
        size, committed, direct = self._access.chunk_bytes, self._access.committed, self._access.direct
        return reading.read_chunk(self._cluster, partition, topic_id, offsets, size, committed=committed, direct=direct)

    def close(self) -> None:
        self._cluster.close()
