"""A single broker's metadata changes: one at a time, and in force only once its data directory has them."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from emberlog_broker.metadata.controller import BrokerConfigs, Controller
from emberlog_broker.metadata.embedded_store import EmbeddedStore
from emberlog_broker.metadata.machines import reassignment
from emberlog_broker.metadata.machines.elections import Policy
from emberlog_broker.metadata.machines.image import Image, Registration, Status
from emberlog_broker.metadata.machines.membership import unregister
from emberlog_broker.metadata.store import StoreError
from emberlog_broker.metadata.topics import Topic
from emberlog_broker.replication.partition import Partition
from emberlog_broker.security.access import ChangeAccess
from emberlog_broker.settings.listeners import Endpoint
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

if TYPE_CHECKING:
    from emberlog_broker.server.broker import Broker

logger = logging.getLogger(__name__)


class SoloController(Controller):
    clustered = False

    def __init__(self, broker: "Broker", advertised: Mapping[str, Endpoint]) -> None:
        super().__init__(broker, advertised)
        self.store = self._store = EmbeddedStore(broker.directory.path)
        self._changing = asyncio.Lock()
        node_id, nobody = broker.node_id, uuid.UUID(int=0)
        only = Registration(node_id, nobody, nobody, advertised, broker.settings["broker.rack"], status=Status.ACTIVE)
        self._image = replace(
            self._image,
            controller_id=node_id,
            brokers={node_id: only},
            topics=broker.topics.by_name,
            sessions=frozenset([only.epoch]),
        )

    async def start(self) -> None:
        broker = self._broker
        stored = await self._store.load()
        self._image = replace(self._image, broker_configs=stored.broker_configs)
        broker.settings = self._settings_with(stored.broker_configs)
        broker.gate.update(stored.access)
        await self._tidy(stored.topics, stored.deleted_topics)
        opened: list[Partition] = []
        for topic in stored.topics:
            if not broker.directory.was_clean:
                topic = await self._in_next_epoch(topic)
            opened += await broker.partitions.open(topic, broker.settings)
            broker.topics.put(topic)
        # A coordinator may finish interrupted work as it loads, so every partition must be there first.
        await self._serve(opened)

    async def unregister(self, node_id: int) -> None:
        unregister(self._image, node_id)  # always refuses: the only broker is running

    async def delete_topic(self, topic_id: uuid.UUID) -> None:
        broker = self._broker
        async with self._changing:
            topic = broker.topics.by_id(topic_id)
            if topic is None:
                raise ProtocolError(ErrorCode.unknown_topic_or_partition)
            await self._store.delete_topic(topic)
            broker.topics.remove(topic)
            if await broker.partitions.delete(topic):
                await self._store.forget_topic(topic)
            logger.info("deleted topic %s", topic.name)

    async def alter_access(self, change: ChangeAccess) -> None:
        gate = self._broker.gate
        async with self._changing:
            if (access := change(gate.access)) is not gate.access:
                await self._store.save_access(access)
                gate.update(access)

    async def _put_topic(self, make: Callable[[Image], Topic], *, validate_only: bool) -> Topic:
        broker = self._broker
        async with self._changing:
            topic = make(self._image)
            before = broker.topics.get(topic.name)
            if validate_only or topic is before:
                return topic
            if before is None or len(topic.partitions) > len(before.partitions):
                await self._add_partitions(topic, len(before.partitions) if before else 0)
                return topic
            # The only reassignment that there can be is one to this broker, which is over at once.
            states = (reassignment.finish(state, self._image, Policy()) for state in topic.partitions)
            await self._store.save_topic(topic := replace(topic, partitions=tuple(states)))
            broker.topics.put(topic)
            broker.partitions.update(topic, broker.settings)
            return topic

    async def _put_broker_configs(self, make: Callable[[Image], BrokerConfigs], *, validate_only: bool) -> None:
        broker = self._broker
        async with self._changing:
            configs = make(self._image)
            if not validate_only:
                await self._store.save_broker_configs(configs)
                self._image, broker.settings = (
                    replace(self._image, broker_configs=configs),
                    self._settings_with(configs),
                )
                for topic in broker.topics:
                    broker.partitions.update(topic, broker.settings)

    async def _add_partitions(self, topic: Topic, first: int) -> None:
        broker = self._broker
        try:
            opened = await broker.partitions.open(topic, broker.settings, first)
            await self._store.save_topic(topic)
        except ProtocolError:
            await broker.partitions.delete(topic, first)
            raise
        broker.topics.put(topic)
        await self._serve(opened)

    async def _serve(self, opened: list[Partition]) -> None:
        broker = self._broker
        broker.partitions.add(opened)
        for name, internal in broker.internal_topics.items():
            for partition in opened:
                if partition.topic == name and partition.state.leader == broker.node_id:
                    await internal.elect(partition)

    async def _tidy(self, topics: list[Topic], deleted: list[Topic]) -> None:
        """Finishes the deletions that a crash interrupted. Logs of unknown origin are never touched."""
        broker, deleted_ids = self._broker, {topic.topic_id for topic in deleted}
        known, unknown, complete = {topic.name for topic in topics}, set(), True
        for stored in broker.directory.stored_partitions():
            if stored.topic_id in deleted_ids:
                complete &= broker.partitions.delete_log(stored.topic, stored.partition)
            elif stored.topic not in known:
                unknown.add(stored.topic)
        for topic in deleted if complete else ():
            await self._store.forget_topic(topic)
        for name in sorted(unknown):
            logger.warning("the data directory has logs of %r, which is not a topic here: they are left alone", name)

    async def _in_next_epoch(self, topic: Topic) -> Topic:
        """A crash may have lost the end of a log. A new epoch lets consumers who had read it find out."""
        states = tuple(state._replace(leader_epoch=state.leader_epoch + 1) for state in topic.partitions)
        try:
            await self._store.save_topic(renewed := replace(topic, partitions=states))
        except StoreError as error:  # a full disk must not keep readers out
            logger.warning("topic %s keeps its leader epoch: %s", topic.name, error)
            return topic
        return renewed
