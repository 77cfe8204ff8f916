"""One broker's state, as handlers and coordinators see it. All of it belongs to one event loop."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar

from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.metadata.controller import Controller
from emberlog_broker.metadata.topics import BrokerNode, TopicCache
from emberlog_broker.monitoring.meter import Meter
from emberlog_broker.replication.fetch_session import FetchSession
from emberlog_broker.replication.internal_topic import InternalTopic
from emberlog_broker.replication.partition import Partition
from emberlog_broker.replication.partitions import Partitions
from emberlog_broker.replication.peers import Peers
from emberlog_broker.replication.solo import SoloController
from emberlog_broker.security.gate import Gate
from emberlog_broker.security.listener import peer_security
from emberlog_broker.settings.listeners import Endpoint
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_broker.tasks import Tasks
from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.client.security import Security
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

T = TypeVar("T")

_UPKEEP_INTERVAL_MS = 250


def _controller_type(settings: BrokerSettings) -> type[Controller]:
    if not settings["zookeeper.connect"]:
        return SoloController
    from emberlog_broker.replication.clustered import (
        ClusterController,  # a single broker need not wait for kazoo to load
    )

    return ClusterController


class Broker:
    def __init__(
        self,
        settings: BrokerSettings,
        directory: DataDirectory,
        advertised: Mapping[str, Endpoint],
    ) -> None:
        self.settings = settings
        self.directory = directory
        self.node_id: int = settings["node.id"]
        self.cluster_id = directory.cluster_id
        self.tasks = tasks = Tasks()
        self.spawn, self.call_later = tasks.spawn, tasks.call_later
        self.every, self.off_loop = tasks.every, tasks.off_loop
        self.gate = Gate(settings, advertised)
        self.meter: Meter | None = None
        self.topics = TopicCache()
        self.partitions = Partitions(directory, self.node_id, tasks)
        self.controller = _controller_type(settings)(self, advertised)
        self.store = self.controller.store
        security = peer_security(settings, self.controller.peer_listener) if self.controller.clustered else Security()
        self.peers = Peers(self.node_id, self.controller.peer, security)
        self.feeds: dict[int, FetchSession] = {}  # by follower
        self.internal_topics: dict[str, InternalTopic] = {}
        self._services: dict[type, Any] = {}
        self._started: list[Any] = []

    async def start(self, services: Iterable[type]) -> None:
        for service_type in services:
            self._services[service_type] = service_type(self)
        await self.controller.start()
        for service in self._services.values():
            if hasattr(service, "start"):
                await service.start()
            self._started.append(service)
        self.every(_UPKEEP_INTERVAL_MS, lambda: self.tasks.run_steps(self.directory.maintain()))
        self.every(_UPKEEP_INTERVAL_MS, lambda: self.tasks.run_steps(self.directory.clean()))
        if self.settings["sasl.credentials.file"]:
            self.every(_UPKEEP_INTERVAL_MS, self.gate.end_sessions_of_deleted_users)

    async def stop(self) -> None:
        try:
            for service in reversed(self._started):
                if hasattr(service, "stop"):
                    await service.stop()
        finally:
            await self.tasks.cancel_all()
            self.peers.close()
            await self.controller.stop()

    @staticmethod
    def now_ms() -> int:
        return wall_clock_ms()

    def service(self, service_type: type[T]) -> T:
        service: T = self._services[service_type]
        return service

    def node(self, node_id: int, listener: str) -> BrokerNode | None:
        """A live broker, as the clients of one listener reach it."""
        return self.controller.node(node_id, listener) if self.controller.image.is_serving(node_id) else None

    def nodes(self, listener: str) -> list[BrokerNode]:
        return [node for node_id in sorted(self.controller.image.brokers) if (node := self.node(node_id, listener))]

    def partition(self, topic: str, index: int) -> Partition:
        """A partition that this broker leads."""
        partition = self.partitions.by_name.get((topic, index))
        if partition is not None and partition.leads:
            return partition
        known = self.topics.get(topic)
        exists = known is not None and 0 <= index < len(known.partitions)
        raise ProtocolError(ErrorCode.not_leader_or_follower if exists else ErrorCode.unknown_topic_or_partition)

    def internal_topic(
        self,
        name: str,
        *,
        partitions: int,
        replication_factor: int,
        configs: Mapping[str, str],
        on_elected: Callable[[Partition], Awaitable[object]],
        on_resigned: Callable[[Partition], object],
    ) -> InternalTopic:
        """Declares a coordinator's topic, which clients may read but not write."""
        topic = InternalTopic(self, name, partitions, replication_factor, configs, on_elected, on_resigned)
        self.internal_topics[name] = topic
        return topic
