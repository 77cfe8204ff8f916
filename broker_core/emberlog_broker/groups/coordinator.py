"""Keeps a shard for each partition of `__consumer_offsets` that this broker leads."""

import asyncio
import logging
from collections.abc import Callable

from emberlog_broker.groups.machines.ledger import GroupLedger
from emberlog_broker.groups.shard import GroupShard
from emberlog_broker.metadata.controller import Controller
from emberlog_broker.metadata.topics import Topic
from emberlog_broker.replication.internal_topic import InternalTopic
from emberlog_broker.replication.partition import Partition
from emberlog_broker.replication.partitions import Partitions
from emberlog_broker.tasks import Tasks
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

logger = logging.getLogger(__name__)

OFFSETS_TOPIC = "__consumer_offsets"


class GroupCoordinator:
    def __init__(self, controller: Controller, partitions: Partitions, tasks: Tasks) -> None:
        self.rebalances = 0
        self._tasks = tasks
        self._shards: dict[int, GroupShard] = {}
        self._loading: dict[int, list[tuple[int, int, bool]]] = {}  # the markers that arrived meanwhile
        self._settings = settings = controller.metadata.settings
        self.topic = InternalTopic(
            controller,
            partitions,
            tasks,
            OFFSETS_TOPIC,
            partitions=settings["offsets.topic.num.partitions"],
            replication_factor=settings["offsets.topic.replication.factor"],
            configs={
                "cleanup.policy": "compact",
                "compression.type": "producer",
                "segment.bytes": str(settings["offsets.topic.segment.bytes"]),
            },
            on_elected=self._load,
            on_resigned=self._unload,
        )
        controller.metadata.topics.on_deleted(self._topic_deleted)

    def start(self) -> None:
        self._tasks.every(self._settings["offsets.retention.check.interval.ms"], self._expire)

    def shard_for(self, group_id: str) -> GroupShard:
        return self._shards[self.topic.partition_for(group_id).index]

    def shards(self) -> list[GroupShard]:
        if self._loading:
            raise ProtocolError(ErrorCode.coordinator_load_in_progress)
        return self.loaded_shards()

    def loaded_shards(self) -> list[GroupShard]:
        return list(self._shards.values())

    def marker_appended(self, partition: Partition, producer_id: int, *, committed: bool, offset: int) -> None:
        """Call it with no await since the append, so that the ledger keeps the log's order."""
        if partition.topic != OFFSETS_TOPIC:
            return
        if partition.index in self._loading:
            self._loading[partition.index].append((offset, producer_id, committed))
        elif shard := self._shards.get(partition.index):
            shard.ledger.end_transaction(producer_id, committed=committed)

    async def _load(self, partition: Partition) -> None:
        ledger = GroupLedger()
        markers = self._loading[partition.index] = []
        try:
            async for batches in partition.replay():
                ledger.replay(batches)
        finally:
            del self._loading[partition.index]
        for offset, producer_id, committed in markers:
            if offset >= ledger.replayed_to:
                ledger.end_transaction(producer_id, committed=committed)
        self._shards[partition.index] = GroupShard(
            partition, ledger, self._settings, self._tasks, self._count_rebalance
        )

    def _count_rebalance(self) -> None:
        self.rebalances += 1

    def _unload(self, partition: Partition) -> None:
        self._shards.pop(partition.index).close()

    def _topic_deleted(self, topic: Topic) -> None:
        for index in list(self._shards):
            self._tidy(index, lambda shard: shard.forget_topic(topic.name))

    async def _expire(self) -> None:
        retention = self._settings["offsets.retention.minutes"] * 60_000
        for index in list(self._shards):
            self._tidy(index, lambda shard: shard.expire(retention))
            await asyncio.sleep(0)

    def _tidy(self, index: int, work: Callable[[GroupShard], None]) -> None:
        try:
            if shard := self._shards.get(index):
                work(shard)
        except ProtocolError as error:
            logger.warning("can't remove old offsets from %s-%d: %s", OFFSETS_TOPIC, index, error)
