"""The changes to the metadata that clients may ask for, each checked first.

Where a change is kept is up to a subclass: a single broker's data directory, or ZooKeeper.
"""

import logging
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from emberlog_broker.metadata.cache import MetadataCache
from emberlog_broker.metadata.machines.image import BrokerConfigs, Image, revised
from emberlog_broker.metadata.machines.placement import Assignment, check_partition_limit, first_states, spread
from emberlog_broker.metadata.topics import (
    PartitionState,
    Topic,
    check_topic_name,
    new_topic_id,
    require_topic,
)
from emberlog_broker.security.access import ChangeAccess
from emberlog_common.errors import SettingError
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

logger = logging.getLogger(__name__)

ChangeConfigs = Callable[[Mapping[str, str]], Mapping[str, str]]
ChangePartition = Callable[[PartitionState, Image], PartitionState]


class Controller(ABC):
    clustered: bool

    def __init__(self, metadata: MetadataCache) -> None:
        self.metadata = metadata

    @abstractmethod
    async def start(self) -> None: ...

    async def hand_over(self) -> None:  # noqa: B027
        """Gives leadership away, while clients are still served."""

    async def stop(self) -> None:  # noqa: B027
        """Called when all other work has ended."""

    async def refresh(self) -> None:  # noqa: B027
        """Afterwards this broker knows of every change that was made before the call."""

    async def refresh_if_possible(self) -> None:
        with suppress(ProtocolError):
            await self.refresh()

    @abstractmethod
    async def reserve_producer_ids(self, count: int) -> int:
        """Returns the first id of a block that is never handed out again."""

    @abstractmethod
    async def unregister(self, node_id: int) -> None: ...

    @abstractmethod
    async def delete_topic(self, topic_id: uuid.UUID) -> None: ...

    @abstractmethod
    async def alter_access(self, change: ChangeAccess) -> None:
        """`change` sees the current users and ACLs, and may be called again if they change."""

    @abstractmethod
    async def _put_topic(self, make: Callable[[Image], Topic], *, validate_only: bool) -> Topic:
        """`make` sees the current metadata, and may be called again if that changes."""

    @abstractmethod
    async def _put_broker_configs(self, make: Callable[[Image], BrokerConfigs], *, validate_only: bool) -> None: ...

    @property
    def is_cut_off(self) -> bool:
        """Whether the rest of the cluster may have moved on without this broker."""
        return False

    def assign(self, partitions: int, replication_factor: int) -> Assignment:
        return spread(self.metadata.image, partitions, replication_factor)

    async def create_topic(
        self, name: str, assignment: Assignment, configs: Mapping[str, str], *, validate_only: bool = False
    ) -> Topic:
        def create(image: Image) -> Topic:
            _check_name_is_free(name, image)
            self._check_topic_configs(configs)
            return Topic(name, new_topic_id(), first_states(image, assignment, len(assignment[0])), dict(configs))

        topic = await self._put_topic(create, validate_only=validate_only)
        if not validate_only:
            logger.info("created topic %s with %d partitions", name, len(topic.partitions))
        return topic

    async def grow_topic(self, name: str, count: int, assignment: Assignment | None, *, validate_only: bool) -> None:
        def grow(image: Image) -> Topic:
            topic = require_topic(image.topics, name)
            before, replicas = len(topic.partitions), len(topic.partitions[0].target or topic.partitions[0].replicas)
            if count <= before:
                raise ProtocolError(ErrorCode.invalid_partitions, f"topic {name} already has {before} partitions")
            added = spread(image, count - before, replicas) if assignment is None else assignment
            if len(added) != count - before:
                problem = f"{count - before} partitions are to be added, but {len(added)} are assigned"
                raise ProtocolError(ErrorCode.invalid_replica_assignment, problem)
            if self.clustered:
                check_partition_limit(count, "a topic in a cluster may have")
            return replace(topic, partitions=topic.partitions + first_states(image, added, replicas))

        await self._put_topic(grow, validate_only=validate_only)

    async def alter_topic_configs(self, name: str, change: ChangeConfigs, *, validate_only: bool) -> None:
        def alter(image: Image) -> Topic:
            topic = require_topic(image.topics, name)
            self._check_topic_configs(configs := change(topic.configs))
            return replace(topic, configs=configs)

        await self._put_topic(alter, validate_only=validate_only)

    async def alter_broker_configs(self, scope: str, change: ChangeConfigs, *, validate_only: bool) -> None:
        def alter(image: Image) -> BrokerConfigs:
            configs = {**image.broker_configs, scope: change(image.broker_configs.get(scope, {}))}
            try:
                settings = self.metadata.settings_with(configs)
                for topic in image.topics.values():
                    settings.for_topic(topic.configs)
            except SettingError as error:
                raise ProtocolError(ErrorCode.invalid_request, str(error)) from None
            return configs

        await self._put_broker_configs(alter, validate_only=validate_only)

    async def alter_partitions(
        self, name: str, changes: Mapping[int, ChangePartition]
    ) -> dict[int, ProtocolError | None]:
        """Returns, for each partition, why it was not changed, or None if it was."""
        refusals: dict[int, ProtocolError | None] = {}

        def alter(image: Image) -> Topic:
            topic = require_topic(image.topics, name)
            states = list(topic.partitions)
            for index, change in changes.items():
                try:
                    if not 0 <= index < len(states):
                        raise ProtocolError(ErrorCode.unknown_topic_or_partition, f"{name} has no partition {index}")
                    states[index], refusals[index] = change(states[index], image), None
                except ProtocolError as error:
                    refusals[index] = error
            return revised(topic, states)

        try:
            await self._put_topic(alter, validate_only=False)
        except ProtocolError as error:
            return dict.fromkeys(changes, error)
        return refusals

    def _check_topic_configs(self, configs: Mapping[str, str]) -> None:
        try:
            self.metadata.settings.for_topic(configs)
        except SettingError as error:
            raise ProtocolError(ErrorCode.invalid_config, str(error)) from None


def _check_name_is_free(name: str, image: Image) -> None:
    check_topic_name(name)
    if name in image.topics:
        raise ProtocolError(ErrorCode.topic_already_exists, f"Topic '{name}' already exists.")
    if "." in name or "_" in name:
        for other in image.topics:
            if other.replace(".", "_") == name.replace(".", "_"):
                problem = f"topic {name} collides with {other}: '.' and '_' count as the same"
                raise ProtocolError(ErrorCode.invalid_topic_exception, problem)
