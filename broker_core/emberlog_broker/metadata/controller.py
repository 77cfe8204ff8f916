"""What this broker knows of the cluster, and the changes to it that clients may ask for, each checked first.

Where a change is kept is up to a subclass of `Controller`: a single broker's data directory, or ZooKeeper.
"""

import logging
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from emberlog_broker.metadata.machines.image import BrokerConfigs, Image, revised
from emberlog_broker.metadata.machines.placement import Assignment, check_partition_limit, first_states, spread
from emberlog_broker.metadata.store import ALL_BROKERS
from emberlog_broker.metadata.topics import (
    BrokerNode,
    PartitionState,
    Topic,
    TopicCache,
    check_topic_name,
    new_topic_id,
    require_topic,
)
from emberlog_broker.security.access import ChangeAccess
from emberlog_broker.settings.listeners import Endpoint, peer_listener
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_common.errors import SettingError
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

logger = logging.getLogger(__name__)

ChangeConfigs = Callable[[Mapping[str, str]], Mapping[str, str]]
ChangePartition = Callable[[PartitionState, Image], PartitionState]


class MetadataCache:
    """Every part reads it, and only the controller changes it."""

    def __init__(self, settings: BrokerSettings, cluster_id: str, advertised: Mapping[str, Endpoint]) -> None:
        self.node_id: int = settings["node.id"]
        self.settings = settings  # replaced whenever a dynamic setting changes
        self.advertised, self.peer_listener = advertised, peer_listener(settings, advertised)
        self.image = Image(cluster_id)
        self.topics = TopicCache()  # a topic enters once its logs here are open, so this may lag behind the image
        self.image_watchers: list[Callable[[Image, Image], object]] = []  # in a cluster, given the old and the new

    @property
    def live_brokers(self) -> list[int]:
        return sorted(self.image.active)

    @property
    def controller_id(self) -> int:
        """Clients send their changes there. Between controllers, this broker does as well as any."""
        return self.image.controller_id if self.image.is_serving(self.image.controller_id) else self.node_id

    def registered_node(self, node_id: int, listener: str) -> BrokerNode | None:
        """Returns a broker, running or not, as the clients of one listener reach it."""
        broker = self.image.brokers.get(node_id)
        if broker is None or listener not in broker.endpoints:
            return None
        return BrokerNode(node_id, *broker.endpoints[listener], broker.rack)

    def serving_node(self, node_id: int, listener: str) -> BrokerNode | None:
        return self.registered_node(node_id, listener) if self.image.is_serving(node_id) else None

    def serving_nodes(self, listener: str) -> list[BrokerNode]:
        return [node for node_id in sorted(self.image.brokers) if (node := self.serving_node(node_id, listener))]

    def peer(self, node_id: int) -> BrokerNode | None:
        """Returns a running broker, as the other brokers reach it."""
        return self.registered_node(node_id, self.peer_listener) if self.image.has_session(node_id) else None

    def settings_with(self, configs: BrokerConfigs) -> BrokerSettings:
        return self.settings.with_dynamic(configs.get(str(self.node_id), {}), configs.get(ALL_BROKERS, {}))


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
            self._check_topic_configs(configs, before={})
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
            self._check_topic_configs(configs := change(topic.configs), before=topic.configs)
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

    def _check_topic_configs(self, configs: Mapping[str, str], before: Mapping[str, str]) -> None:
        try:
            self.metadata.settings.check_topic_change(before, configs)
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
