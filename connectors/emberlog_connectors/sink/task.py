"""What a task does: encodes rows as record batches, and writes them to a broker at once or in a transaction."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emberlog_common.errors import EmberlogError, JobError
from emberlog_common.kafka.client import writing
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.sink import Attempt, SinkBatch, SinkClient
from emberlog_common.kafka.protocol.codec import Message
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.records import batch
from emberlog_common.kafka.records.batch import read_header
from emberlog_common.kafka.records.columns import encode_batches, partition_keys
from emberlog_common.kafka.records.compression import Buffer
from emberlog_connectors.errors import BadDataError
from emberlog_connectors.sink.options import SinkOptions
from emberlog_connectors.sink.rows import RowSplitter, TopicRows

# Far below the broker's limit on a request, however many partitions a topic has.
_REQUEST_BYTES = 8 * 1024 * 1024
# Apache Kafka creates a topic in the background, and calls it unknown meanwhile.
_CREATION_SECONDS = 5.0


class ProducerIdentity(NamedTuple):
    id: int = batch.NO_PRODUCER_ID
    epoch: int = batch.NO_PRODUCER_EPOCH
    transactional: bool = False


class Destination(Protocol):
    def partition_count(self, topic: str) -> int: ...

    def producer_for(self, partitions: Iterable[TopicPartition]) -> ProducerIdentity | None:
        """Called before each write to these partitions. None means that the rows are in the log already."""

    def send(self, batches: Mapping[TopicPartition, Buffer]) -> list[str]:
        """Returns the topics that put the broker's time in place of the records' own."""


class TaskWriter:
    def __init__(self, splitter: RowSplitter, options: SinkOptions, destination: Destination, task_index: int) -> None:
        self._splitter, self._options, self._destination = splitter, options, destination
        self._keyless_turn = task_index
        self._written: dict[TopicPartition, int] = {}

    def write(self, batches: Iterable[pa.RecordBatch]) -> int:
        """Returns the number of records written. Always drains its input: the operators before it commit at its end."""
        for rows in batches:
            if rows.num_rows:
                for topic_rows in self._splitter.split(rows):
                    self._write(topic_rows)
        return sum(self._written.values())

    def _write(self, rows: TopicRows) -> None:
        shares = self._share_out(rows)
        producer = self._destination.producer_for(shares)
        if producer is None:
            return
        pending = {partition: self._encode(rows, partition, indexes, producer) for partition, indexes in shares.items()}
        # A request carries one batch for each partition.
        while pending:
            request, size = {}, 0
            for partition, encoded in list(pending.items()):
                if (next_batch := next(encoded, None)) is None:
                    del pending[partition]
                    continue
                request[partition] = next_batch
                if (size := size + len(next_batch)) >= _REQUEST_BYTES:
                    break
            if request and (restamped := self._destination.send(request)) and rows.timestamps:
                raise BadDataError(
                    f"the topic {restamped[0]} stamps records with the broker's time, so it can't keep theirs: "
                    "set its message.timestamp.type to CreateTime"
                )

    def _encode(
        self, rows: TopicRows, partition: TopicPartition, indexes: NDArray[np.int64], producer: ProducerIdentity
    ) -> Iterator[bytearray]:
        written = self._written.get(partition, 0)
        self._written[partition] = written + len(indexes)
        return encode_batches(
            indexes.data,
            keys=rows.keys,
            values=rows.values,
            timestamps=rows.timestamps,
            headers=rows.headers,
            max_batch_bytes=self._options.max_batch_bytes,
            compression=self._options.compression,
            producer_id=producer.id,
            producer_epoch=producer.epoch,
            base_sequence=batch.NO_SEQUENCE if producer.id == batch.NO_PRODUCER_ID else written % 2**31,
            transactional=producer.transactional,
        )

    def _share_out(self, rows: TopicRows) -> dict[TopicPartition, NDArray[np.int64]]:
        """Sends a row to the partition that it names, else to its key's, else to one that changes with each batch."""
        count = self._destination.partition_count(rows.topic)
        self._keyless_turn += 1
        if rows.keys is None or count == 1:
            chosen = np.full(rows.row_count, self._keyless_turn % count, np.int32)
        else:
            chosen = np.frombuffer(
                partition_keys(rows.keys, rows.row_count, count, self._keyless_turn % count), np.int32
            )
        if rows.partitions is not None:
            named = rows.partitions.is_valid().to_numpy(zero_copy_only=False)
            chosen = np.where(named, rows.partitions.fill_null(0).to_numpy(), chosen)
            if (outside := chosen[(chosen < 0) | (chosen >= count)]).size:
                raise BadDataError(f"a row names partition {outside[0]}, and {rows.topic} has partitions 0-{count - 1}")
        # numpy sorts 16-bit numbers in linear time.
        order = np.argsort(chosen.astype(np.uint16) if count <= 2**16 else chosen, kind="stable").astype(np.int64)
        shares = np.split(order, np.cumsum(np.bincount(chosen))[:-1])
        return {TopicPartition(rows.topic, index): share for index, share in enumerate(shares) if share.size}


class AtLeastOnce:
    """Without `creates_topics` a missing topic is an error: its owner made it, with settings of its own."""

    def __init__(self, cluster: Cluster, *, creates_topics: bool = False) -> None:
        self._cluster, self._creates_topics = cluster, creates_topics
        self._partition_counts: dict[str, int] = {}
        self._producer: ProducerIdentity | None = None
        self._transactional_id: str | None = None

    def partition_count(self, topic: str) -> int:
        deadline = time.monotonic() + _CREATION_SECONDS
        while topic not in self._partition_counts:
            if found := self._cluster.retrying(lambda: self._cluster.topics([topic], create=self._creates_topics)):
                self._partition_counts[topic] = len(found[topic].leaders)
            elif time.monotonic() < deadline:
                time.sleep(0.05)
            elif self._creates_topics:
                raise BadDataError(f"the topic {topic} does not exist, and the broker does not create topics by itself")
            else:
                raise JobError(
                    f"the topic {topic}, which it writes, was deleted. Its next start creates the topic anew and goes "
                    "on, but what the topic held is not written again"
                )
        return self._partition_counts[topic]

    def producer_for(self, partitions: Iterable[TopicPartition]) -> ProducerIdentity | None:
        self._producer = self._producer or ProducerIdentity(*writing.new_producer(self._cluster))
        return self._producer

    def send(self, batches: Mapping[TopicPartition, Buffer]) -> list[str]:
        try:
            stored = writing.produce(self._cluster, batches, self._transactional_id)
        except ProtocolError as refusal:
            if refusal.code is not ErrorCode.message_too_large:
                raise
            size = max(map(len, batches.values()))
            raise BadDataError(f"{refusal}. Raise that topic's max.message.bytes to {size} or more") from None
        return [
            partition.topic
            for partition, answer in stored.items()  # Kafka answers a resent batch with that batch's own time
            if answer.log_append_time not in (-1, read_header(batches[partition]).max_timestamp)
        ]


class Transactional(AtLeastOnce):
    """Begins at the first row, so a task with no rows costs the coordinator nothing."""

    def __init__(self, cluster: Cluster, batch: SinkBatch, timeout_ms: int, *, creates_topics: bool = False) -> None:
        super().__init__(cluster, creates_topics=creates_topics)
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
    refuse_later_batch(batch.batch_id, answer.last_batch_id)


def refuse_later_batch(batch_id: int, last_published: int) -> None:
    """Batches after the replayed one would be cut at other offsets, so dropping them by number would lose rows."""
    if last_published > batch_id:
        raise EmberlogError(
            f"the checkpoint is at batch {batch_id}, but the log already holds this query's batch "
            f"{last_published}: restore the newer checkpoint, or start from a new one"
        )
