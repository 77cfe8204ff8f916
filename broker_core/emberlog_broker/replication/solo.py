"""A single broker's metadata changes: one at a time, and in force only once its data directory has them."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace

from emberlog_broker.log.errors import StorageError
from emberlog_broker.metadata.controller import Controller, MetadataCache
from emberlog_broker.metadata.embedded_store import EmbeddedStore
from emberlog_broker.metadata.machines import reassignment
from emberlog_broker.metadata.machines.elections import Policy
from emberlog_broker.metadata.machines.image import BrokerConfigs, Image, Registration, Status
from emberlog_broker.metadata.machines.membership import unregister
from emberlog_broker.metadata.store import StoreError
from emberlog_broker.metadata.topics import Topic
from emberlog_broker.replication.internal_topic import InternalTopic
from emberlog_broker.replication.partition import Partition
from emberlog_broker.replication.partitions import Partitions
from emberlog_broker.security.access import ChangeAccess
from emberlog_broker.security.gate import Gate
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

logger = logging.getLogger(__name__)


class SoloController(Controller):
    clustered = False

    def __init__(
        self, metadata: MetadataCache, partitions: Partitions, internal_topics: Mapping[str, InternalTopic], gate: Gate
    ) -> None:
        super().__init__(metadata)
        self._partitions, self._internal_topics, self._gate = partitions, internal_topics, gate
        self._store = EmbeddedStore(partitions.directory.path)
        self._changing = asyncio.Lock()
        node_id, rack, nobody = metadata.node_id, metadata.settings["broker.rack"], uuid.UUID(int=0)
        only = Registration(node_id, nobody, nobody, metadata.advertised, rack, status=Status.ACTIVE)
        metadata.image = replace(
            metadata.image,
            controller_id=node_id,
            brokers={node_id: only},
            topics=metadata.topics.by_name,
            sessions=frozenset([only.epoch]),
        )

    async def start(self) -> None:
        stored = await self._store.load()
        self._use_broker_configs(stored.broker_configs)
        self._gate.update(stored.access)
        await self._tidy(stored.topics, stored.deleted_topics)
        opened: list[Partition] = []
        for topic in (
            stored.topics if self._partitions.directory.was_clean else await self._in_next_epoch(stored.topics)
        ):
            partitions = await self._partitions.open(topic, exists=True)
            self.metadata.topics.put(await self._ahead_of_logs(topic, partitions))
            opened += partitions
        # A coordinator may finish interrupted work as it loads, so every partition must be there first.
        await self._serve(opened)

    async def reserve_producer_ids(self, count: int) -> int:
        return await self._store.reserve_producer_ids(count)

    async def unregister(self, node_id: int) -> None:
        unregister(self.metadata.image, node_id)  # always refuses: the only broker is running

    async def delete_topic(self, topic_id: uuid.UUID) -> None:
        async with self._changing:
            topic = self.metadata.topics.by_id(topic_id)
            if topic is None:
                raise ProtocolError(ErrorCode.unknown_topic_or_partition)
            await self._store.delete_topic(topic)
            self.metadata.topics.remove(topic)
            if topic.is_tiered:
                self._remember_deleted(topic)
            if await self._partitions.delete(topic) and not topic.is_tiered:
                await self._store.forget_topic(topic)
            logger.info("deleted topic %s", topic.name)

    async def alter_access(self, change: ChangeAccess) -> None:
        async with self._changing:
            if (access := change(self._gate.access)) is not self._gate.access:
                await self._store.save_access(access)
                self._gate.update(access)

    async def _put_topic(self, make: Callable[[Image], Topic], *, validate_only: bool) -> Topic:
        async with self._changing:
            topic = make(self.metadata.image)
            before = self.metadata.topics.get(topic.name)
            if validate_only or topic is before:
                return topic
            if before is None or len(topic.partitions) > len(before.partitions):
                await self._add_partitions(topic, len(before.partitions) if before else 0)
                return topic
            # The only reassignment that there can be is one to this broker, which is over at once.
            states = (reassignment.finish(state, self.metadata.image, Policy()) for state in topic.partitions)
            await self._store.save_topic(topic := replace(topic, partitions=tuple(states)))
            self.metadata.topics.put(topic)
            self._partitions.update(topic)
            return topic

    async def _put_broker_configs(self, make: Callable[[Image], BrokerConfigs], *, validate_only: bool) -> None:
        async with self._changing:
            configs = make(self.metadata.image)
            if not validate_only:
                await self._store.save_broker_configs(configs)
                self._use_broker_configs(configs)
                for topic in self.metadata.topics:
                    self._partitions.update(topic)

    def _use_broker_configs(self, configs: BrokerConfigs) -> None:
        self.metadata.settings = self.metadata.settings_with(configs)
        self.metadata.image = replace(self.metadata.image, broker_configs=configs)

    async def _add_partitions(self, topic: Topic, first: int) -> None:
        try:
            opened = await self._partitions.open(topic, first)
            await self._partitions.sync_folders()
            await self._store.save_topic(topic)
        except ProtocolError:
            await self._partitions.delete(topic, first)
            raise
        self.metadata.topics.put(topic)
        await self._serve(opened)

    async def _serve(self, opened: list[Partition]) -> None:
        self._partitions.add(opened)
        for name, internal in self._internal_topics.items():
            for partition in opened:
                if partition.topic == name and partition.state.leader == self.metadata.node_id:
                    try:
                        await internal.elect(partition)
                    except ProtocolError:
                        if partition.log.damage is None:  # which is logged, and keeps only this partition offline
                            raise

    async def _tidy(self, topics: list[Topic], deleted: list[Topic]) -> None:
        """Finishes the deletions that a crash interrupted. Logs of unknown origin are never touched."""
        deleted_ids = {topic.topic_id for topic in deleted}
        known, unknown, complete = {topic.name for topic in topics}, set(), True
        for stored in self._partitions.directory.stored_partitions():
            if stored.topic_id in deleted_ids:
                complete &= self._partitions.delete_log(stored.topic, stored.partition)
            elif stored.topic not in known:
                unknown.add(stored.topic)
        for topic in deleted:
            if topic.is_tiered:
                self._remember_deleted(topic)
            elif complete:
                await self._store.forget_topic(topic)
        for name in sorted(unknown):
            logger.warning("the data directory has logs of %r, which is not a topic here: they are left alone", name)

    def _remember_deleted(self, topic: Topic) -> None:
        """Its objects are deleted in the background, for which the store may have to come back first."""
        image = self.metadata.image
        self.metadata.image = replace(image, deleted_topics=(*image.deleted_topics, topic.topic_id))

    async def _in_next_epoch(self, topics: list[Topic]) -> list[Topic]:
        """A crash may have lost the end of a log. A new epoch lets consumers who had read it find out."""
        try:
            if topics:
                self._partitions.directory.allow_epoch_raises()
            return await self._store.raise_epochs(topics)
        except (StoreError, StorageError) as error:  # a full disk must not keep readers out
            logger.warning("the topics keep their leader epochs: %s", error)
            return topics

    async def _ahead_of_logs(self, topic: Topic, partitions: list[Partition]) -> Topic:
        """An epoch must never fall within a log, even if the store has lost its count of raises."""
        states = list(topic.partitions)
        for partition in partitions:
            if (latest := partition.log.epochs.latest or 0) > partition.leader_epoch:
                logger.warning("%s has leader epoch %d, which metadata/leader-epochs.json lacks", partition.log, latest)
                partition.update(partition.state._replace(leader_epoch=latest + 1), partition.rules)
                states[partition.index] = partition.state
        if tuple(states) != topic.partitions:
            await self._store.save_topic(topic := replace(topic, partitions=tuple(states)))
        return topic
