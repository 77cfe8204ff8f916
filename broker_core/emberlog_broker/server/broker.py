"""Builds a broker from its parts, and starts and stops them in order. All of it belongs to one event loop."""

import asyncio
from collections.abc import Mapping

from emberlog_broker.groups.coordinator import GroupCoordinator
from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.metadata.controller import Controller, MetadataCache
from emberlog_broker.monitoring.meter import Meter
from emberlog_broker.remote.tier import RemoteTier
from emberlog_broker.replication.fetch_session import FetchSession
from emberlog_broker.replication.internal_topic import InternalTopic
from emberlog_broker.replication.partitions import Partitions
from emberlog_broker.replication.peers import Peers
from emberlog_broker.replication.solo import SoloController
from emberlog_broker.security.gate import Gate
from emberlog_broker.security.listener import peer_security
from emberlog_broker.server.subscriptions import UNUSED_SECONDS, ConsumerSessions
from emberlog_broker.settings.listeners import Endpoint
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_broker.tasks import Tasks
from emberlog_broker.transactions.admission import Admission
from emberlog_broker.transactions.coordinator import TransactionCoordinator
from emberlog_broker.transactions.leaders import Leaders
from emberlog_broker.transactions.markers import Markers
from emberlog_broker.transactions.sinks import Sinks
from emberlog_common.kafka.client.security import Security

_UPKEEP_INTERVAL_MS = 250
_FIRST_SCRUB_MS = 600_000  # a broker that has just started has enough to do


class Broker:
    controller: Controller

    def __init__(self, settings: BrokerSettings, directory: DataDirectory, advertised: Mapping[str, Endpoint]) -> None:
        self.directory = directory
        self.tasks = tasks = Tasks()
        self.gate = gate = Gate(settings, advertised)
        self.metadata = metadata = MetadataCache(settings, directory.cluster_id, advertised)
        self.node_id, self.topics = metadata.node_id, metadata.topics
        self.partitions = partitions = Partitions(directory, metadata, tasks)
        self.partition = partitions.led
        self.internal_topics: dict[str, InternalTopic] = {}  # clients may read these, but not write to them
        self.fetch_sessions: dict[int, FetchSession] = {}  # by follower
        self.consumer_sessions = ConsumerSessions(settings["max.incremental.fetch.session.cache.slots"])
        self.meter: Meter | None = None

        if settings["zookeeper.connect"]:
            from emberlog_broker.replication.clustered import ClusterController  # a single broker need not load kazoo

            self.peers = Peers(self.node_id, metadata.peer, peer_security(settings, metadata.peer_listener))
            self.controller = ClusterController(metadata, partitions, self.internal_topics, gate, self.peers, tasks)
        else:
            self.peers = Peers(self.node_id, metadata.peer, Security())
            self.controller = SoloController(metadata, partitions, self.internal_topics, gate)

        self.remote = RemoteTier(self.controller, partitions, tasks)
        self.groups = GroupCoordinator(self.controller, partitions, tasks)
        leaders = Leaders(self.controller, partitions, self.peers, tasks)
        self.markers = Markers(leaders, self.topics, self.groups)
        self.transactions = TransactionCoordinator(self.controller, leaders, self.markers, tasks)
        self.admission = Admission(self.transactions, self.topics, leaders, self.markers, tasks)
        self.sinks = Sinks(self.transactions, leaders)
        self.internal_topics.update((topic.name, topic) for topic in (self.groups.topic, self.transactions.topic))

    @property
    def settings(self) -> BrokerSettings:
        return self.metadata.settings

    async def start(self) -> None:
        await self.controller.start()
        self.groups.start()
        await self.transactions.start()
        self.admission.start()
        self.remote.start()
        self.tasks.every(UNUSED_SECONDS * 1000 / 4, self.consumer_sessions.expire)
        self.tasks.every(_UPKEEP_INTERVAL_MS, lambda: self.tasks.run_steps(self.directory.maintain()))
        self.tasks.every(_UPKEEP_INTERVAL_MS, self._compact)
        if self.settings["log.scrub.bytes.per.second"]:
            self.tasks.spawn(self._scrub())
        if self.settings["sasl.credentials.file"]:
            self.tasks.every(_UPKEEP_INTERVAL_MS, self.gate.end_sessions_of_deleted_users)

    async def _compact(self) -> None:
        rolled = [log for topic in self.internal_topics.values() for log in topic.roll_outgrown()]
        await self.tasks.run_steps(self.directory.clean(at_once=rolled))

    async def _scrub(self) -> None:
        scrub, interval_ms = self.directory.scrub, self.settings["log.scrub.interval.ms"]
        await asyncio.sleep(min(interval_ms, _FIRST_SCRUB_MS) / 1000)
        while True:
            counted = scrub.checked_bytes
            for work in scrub.one_pass():
                await asyncio.sleep((scrub.checked_bytes - counted) / self.settings["log.scrub.bytes.per.second"])
                counted = scrub.checked_bytes
                await self.tasks.off_loop(work)
            await asyncio.sleep(interval_ms / 1000)

    async def stop(self) -> None:
        await self.tasks.cancel_all()
        self.peers.close()
        await self.controller.stop()
