"""The partitions on this broker, kept in step with the metadata."""

import asyncio
import logging
from collections.abc import Iterator

from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.log.errors import DamageError, LogError
from emberlog_broker.metadata.controller import MetadataCache
from emberlog_broker.metadata.topic_rules import TopicRules
from emberlog_broker.metadata.topics import Topic, TopicPartition
from emberlog_broker.replication.partition import Partition, refusal
from emberlog_broker.tasks import Tasks
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

logger = logging.getLogger(__name__)


class Partitions:
    def __init__(self, directory: DataDirectory, metadata: MetadataCache, tasks: Tasks) -> None:
        self.by_name: dict[TopicPartition, Partition] = {}
        self.directory, self._metadata, self._tasks = directory, metadata, tasks

    def __iter__(self) -> Iterator[Partition]:
        return iter(self.by_name.values())

    def led(self, topic: str, index: int) -> Partition:
        """Returns a partition that this broker leads, or raises what its client is to be told."""
        partition = self.by_name.get((topic, index))
        if partition is not None and partition.leads and partition.log.damage is None:
            return partition
        leader = self._metadata.topics.leader_of(topic, index)
        if leader == self._metadata.node_id and (damage := self.directory.damage(topic, index)):
            raise refusal(damage)
        exists = leader is not None
        raise ProtocolError(ErrorCode.not_leader_or_follower if exists else ErrorCode.unknown_topic_or_partition)

    async def open(self, topic: Topic, first: int = 0, *, exists: bool = False) -> list[Partition]:
        """Opens or creates the logs from partition `first` on. They serve nobody until they are added.

        Of a topic that `exists`, a damaged partition is left out, and stays offline.
        """
        rules, opened = TopicRules.of(topic, self._metadata.settings), []
        for index, state in enumerate(topic.partitions[first:], first):
            if self._metadata.node_id in state.replicas:
                try:
                    log = self.directory.open_log(topic.name, index, topic.topic_id, rules.log, exists=exists)
                except LogError as error:
                    if exists and isinstance(error, DamageError):
                        logger.error("%s-%d is offline: %s", topic.name, index, error)
                        continue
                    raise refusal(error) from error
                opened.append(Partition(log, state, rules, self._tasks))
                await asyncio.sleep(0)  # thousands of partitions must not hold up other clients
        return opened

    async def sync_folders(self) -> None:
        try:
            await asyncio.to_thread(self.directory.sync_folders)
        except LogError as error:
            raise refusal(error) from error

    def add(self, opened: list[Partition]) -> None:
        self.by_name.update(((partition.topic, partition.index), partition) for partition in opened)

    def update(self, topic: Topic) -> None:
        rules = TopicRules.of(topic, self._metadata.settings)
        for index, state in enumerate(topic.partitions):
            if partition := self.by_name.get((topic.name, index)):
                partition.update(state, rules)

    async def delete(self, topic: Topic, first: int = 0) -> bool:
        """Deletes the logs from partition `first` on. Returns False if some are left."""
        indexes, complete = range(first, len(topic.partitions)), True
        for index in indexes:
            if partition := self.by_name.pop((topic.name, index), None):
                partition.close()
        for index in indexes:
            if (topic.name, index) in self.directory.logs or self.directory.damage(topic.name, index):
                complete &= self.delete_log(topic.name, index)
                await asyncio.sleep(0)
        return complete

    def delete_log(self, topic: str, index: int) -> bool:
        try:
            self.directory.delete_log(topic, index)
        except LogError as error:
            logger.error("cannot delete %s-%d: %s", topic, index, error)
            return False
        return True
