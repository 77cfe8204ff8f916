"""A task attempt's writes to a broker: visible at once, or held in a transaction until the driver commits."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client import writing
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.sink import Attempt, SinkBatch, SinkClient
from emberlog_common.kafka.protocol.codec import Message
from emberlog_common.kafka.records.compression import Buffer
from emberlog_connectors.errors import BadDataError
from emberlog_connectors.sink.task import ProducerIdentity

# Apache Kafka creates a topic in the background, and calls it unknown meanwhile.
_CREATION_SECONDS = 5.0


class AtLeastOnce:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._partition_counts: dict[str, int] = {}
        self._producer: ProducerIdentity | None = None
        self._transactional_id: str | None = None

    def partition_count(self, topic: str) -> int:
        deadline = time.monotonic() + _CREATION_SECONDS
        while topic not in self._partition_counts:
            if found := self._cluster.retrying(lambda: self._cluster.topics([topic], create=True)):
                self._partition_counts[topic] = len(found[topic].leaders)
            elif time.monotonic() < deadline:
                time.sleep(0.05)
            else:
                raise BadDataError(f"the topic {topic} does not exist, and the broker does not create topics by itself")
        return self._partition_counts[topic]

    def producer_for(self, partitions: Iterable[TopicPartition]) -> ProducerIdentity | None:
        self._producer = self._producer or ProducerIdentity(*writing.new_producer(self._cluster))
        return self._producer

    def send(self, batches: Mapping[TopicPartition, Buffer]) -> None:
        writing.produce(self._cluster, batches, self._transactional_id)


class Transactional(AtLeastOnce):
    """Begins at the first row, so a task with no rows costs the coordinator nothing."""

    def __init__(self, cluster: Cluster, batch: SinkBatch, timeout_ms: int) -> None:
        super().__init__(cluster)
        self._sink, self._batch, self._timeout_ms = SinkClient(cluster, batch), batch, timeout_ms
        self._transactional_id = batch.sink_id
        self._partitions: set[TopicPartition] = set()
        self._is_replay = False
        self.attempt: Attempt | None = None

    def producer_for(self, partitions: Iterable[TopicPartition]) -> ProducerIdentity | None:
        new = set(partitions) - self._partitions
        self._partitions |= new
        if self.attempt and new:
            self._sink.add_partitions(self.attempt, new)
        elif not self.attempt and not self._is_replay:
            begun = self._sink.begin(new, self._timeout_ms)
            refuse_stale_checkpoint(self._batch, begun)
            self._is_replay = begun.already_committed
            self.attempt = None if self._is_replay else Attempt(begun.producer_id, begun.producer_epoch)
        return self.attempt and ProducerIdentity(
            self.attempt.producer_id, self.attempt.producer_epoch, transactional=True
        )

    def give_up(self) -> None:
        """Spares readers the wait for a transaction that can't win any more."""
        if self.attempt:
            with suppress(OSError, EmberlogError):
                self._sink.abort_attempt(self.attempt)


def refuse_stale_checkpoint(batch: SinkBatch, answer: Message) -> None:
    """Batches after the replayed one would be cut at other offsets, so dropping them by number would lose rows."""
    if answer.last_batch_id > batch.batch_id:
        raise EmberlogError(
            f"the checkpoint is at batch {batch.batch_id}, but the log already holds this query's batch "
            f"{answer.last_batch_id}: restore the newer checkpoint, or start from a new one"
        )
