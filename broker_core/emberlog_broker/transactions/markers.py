"""Writes end-transaction markers into the partitions, here and on other brokers."""

import logging
from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakValueDictionary

from emberlog_broker.groups.coordinator import GroupCoordinator
from emberlog_broker.log.partition.producers import ProducerState
from emberlog_broker.metadata.topics import TopicCache, TopicPartition
from emberlog_broker.replication.partition import Partition
from emberlog_broker.transactions.leaders import Leaders
from emberlog_broker.transactions.machines.state import ProducerEpoch, Transaction
from emberlog_broker.transactions.storage import by_topic
from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.protocol.codec import kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.protocol.layout import Field
from emberlog_common.kafka.records.record import build_marker

logger = logging.getLogger(__name__)

WRITE_MARKERS = kafka_api("write_txn_markers").with_request_tags(1, Field("bumped", "bool", tag=10000))
_COMMIT_TIMEOUT_MS = 8000  # below the time for which a peer waits


class EndMarker(NamedTuple):
    producer: ProducerEpoch
    committed: bool
    coordinator_epoch: int
    bumped: bool = False  # whether its epoch is above that of the writes that it ends

    @classmethod
    def of(cls, transaction: Transaction, coordinator_epoch: int) -> "EndMarker":
        return cls(transaction.producer, transaction.committed, coordinator_epoch, transaction.previous is not None)

    def is_late(self, producers: ProducerState) -> bool:
        """After a bump the next transaction has the marker's epoch, and a late copy must not end it (KIP-1228)."""
        writer = producers.get(self.producer.id)
        is_open = writer is not None and writer.epoch == self.producer.epoch and writer.transaction_start is not None
        return self.bumped and is_open


class Unmarked:
    """Stands for the time since a producer's last marker in a partition."""

    __slots__ = ("__weakref__",)


class Markers:
    def __init__(self, leaders: Leaders, topics: TopicCache, groups: GroupCoordinator) -> None:
        self._leaders, self._topics, self._groups = leaders, topics, groups
        self._unmarked: WeakValueDictionary[tuple[Partition, int], Unmarked] = WeakValueDictionary()

    def unmarked(self, partition: Partition, producer: ProducerEpoch) -> Unmarked:
        """Returns the same object, for as long as someone keeps it, until the producer's next marker there."""
        return self._unmarked.setdefault((partition, producer.id), Unmarked())

    async def write(self, marker: EndMarker, due: set[TopicPartition]) -> None:
        """Each partition leaves `due` once its marker is committed. One that fails does not hold the others back."""

        async def write_at(leader: int, names: list[TopicPartition]) -> None:
            here = leader == self._leaders.node_id
            codes = await (self.write_here(marker, names) if here else self._write_there(marker, leader, names))
            # A partition that has seen a later epoch has seen this transaction end.
            due.difference_update(
                name for name in names if codes[name] in (ErrorCode.none, ErrorCode.invalid_producer_epoch)
            )
            for topic, index in due.intersection(names):
                raise ProtocolError(codes[topic, index], f"{topic}-{index}: {codes[topic, index].name}")

        await self._leaders.at_each(due, write_at)

    async def write_here(self, marker: EndMarker, names: Iterable[TopicPartition]) -> dict[TopicPartition, ErrorCode]:
        codes, appended, batch = {}, [], _batch(marker)
        for name in names:
            try:
                partition = self._leaders.hosted.led(*name)
                if partition.rules.batches.mirror_source and not partition.log.producers.get(marker.producer.id):
                    codes[name] = ErrorCode.none  # it refused the writes, and its next offset is the source's to fill
                    continue
                partition.check_enough_replicas()
                if marker.is_late(partition.log.producers):
                    raise ProtocolError(ErrorCode.invalid_producer_epoch)
                appended.append((name, partition, self._append(partition, marker, batch)))
            except ProtocolError as error:
                codes[name] = error.code
        for name, partition, offset in appended:
            try:
                if partition.high_watermark <= offset:
                    await partition.committed(offset, _COMMIT_TIMEOUT_MS)
                codes[name] = ErrorCode.none
            except ProtocolError as error:
                codes[name] = error.code
        return codes

    async def _write_there(
        self, marker: EndMarker, leader: int, names: list[TopicPartition]
    ) -> dict[TopicPartition, ErrorCode]:
        wanted = {
            "producer_id": marker.producer.id,
            "producer_epoch": marker.producer.epoch,
            "transaction_result": marker.committed,
            "coordinator_epoch": marker.coordinator_epoch,
            "topics": [{"name": topic, "partition_indexes": indexes} for topic, indexes in by_topic(names).items()],
        }
        answer = await self._leaders.call(
            leader, names, WRITE_MARKERS, 1, {"markers": [wanted], "bumped": marker.bumped}
        )
        topics = answer.markers[0].topics
        return {
            (topic.name, one.partition_index): ErrorCode(one.error_code) for topic in topics for one in topic.partitions
        }

    def abort_orphans(self, transactions: Iterable[Transaction]) -> None:
        """Aborts what is open in a partition but not among `transactions`, which must be all that there are.

        A power cut can keep a write and lose the coordinator's record of it. No marker would ever follow that write.
        """
        epochs = {
            (known.producer.id, name): (known.previous or known.producer).epoch
            for known in transactions
            for name in known.partitions
        }
        for partition in self._leaders.hosted:
            name = (partition.topic, partition.index)
            if self._topics.leader_of(*name) != self._leaders.node_id:
                continue
            for writer in partition.log.producers.all():
                if writer.transaction_start is None or writer.epoch <= epochs.get((writer.producer_id, name), -1):
                    continue
                logger.warning("aborting a transaction in %s-%d that no coordinator knows", *name)
                marker = EndMarker(
                    ProducerEpoch(writer.producer_id, writer.epoch), False, max(writer.coordinator_epoch, 0)
                )
                try:
                    self._append(partition, marker, _batch(marker))
                except ProtocolError as error:
                    logger.error("cannot abort it: %s", error)

    def _append(self, partition: Partition, marker: EndMarker, batch: bytes) -> int:
        offset, producer_id = partition.append(batch).last_offset, marker.producer.id
        self._unmarked.pop((partition, producer_id), None)
        self._groups.marker_appended(partition, producer_id, committed=marker.committed, offset=offset)
        return offset


def _batch(marker: EndMarker) -> bytes:
    producer, committed, epoch, _ = marker
    return bytes(build_marker(*producer, committed=committed, coordinator_epoch=epoch, timestamp=wall_clock_ms()))
