"""A broker in a cluster. Any broker changes the metadata for its clients; one at a time also acts as the controller."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from time import monotonic
from uuid import UUID, uuid4

from emberlog_broker.log.steps import run_side_by_side
from emberlog_broker.metadata.controller import Controller, MetadataCache
from emberlog_broker.metadata.embedded_store import EmbeddedStore
from emberlog_broker.metadata.joining import ClusterFile, bring_in
from emberlog_broker.metadata.machines.control import ActiveController
from emberlog_broker.metadata.machines.elections import Policy
from emberlog_broker.metadata.machines.image import BrokerConfigs, Image, Registration
from emberlog_broker.metadata.machines.membership import NOT_REGISTERED, Membership, unregister
from emberlog_broker.metadata.store import StoreError
from emberlog_broker.metadata.topics import Topic
from emberlog_broker.metadata.zookeeper.session import Watchdog, ZooKeeperSession
from emberlog_broker.metadata.zookeeper.store import ZooKeeperStore
from emberlog_broker.replication.duties import ClusterDuties
from emberlog_broker.replication.internal_topic import InternalTopic
from emberlog_broker.replication.partitions import Partitions
from emberlog_broker.replication.peers import Peers
from emberlog_broker.replication.replica_manager import ReplicaManager
from emberlog_broker.security.access import ChangeAccess
from emberlog_broker.security.gate import Gate
from emberlog_broker.tasks import Tasks
from emberlog_common.errors import EmberlogError, SettingError
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

logger = logging.getLogger(__name__)

_SCHEMAS_TOPIC = "_schemas"  # the registry's
_HAND_OVER_SECONDS = 30
_LINGER_SECONDS = 0.2  # lets clients hear of the new leaders before their connections close


class ClusterController(Controller):
    clustered = True

    def __init__(
        self,
        metadata: MetadataCache,
        partitions: Partitions,
        internal_topics: Mapping[str, InternalTopic],
        gate: Gate,
        peers: Peers,
        tasks: Tasks,
    ) -> None:
        super().__init__(metadata)
        self._partitions, self._directory, self._internal_topics = partitions, partitions.directory, internal_topics
        self._gate, self._peers, self._tasks = gate, peers, tasks
        self._zookeeper = ZooKeeperStore(metadata.settings)
        self._duties: ClusterDuties | None = None
        self._watchdog: Watchdog | None = None

    async def start(self) -> None:
        metadata, settings = self.metadata, self.metadata.settings
        self._zookeeper.close_at_death()
        await self._zookeeper.open(settings["zookeeper.connection.timeout.ms"])
        self._file = await self._join()
        image = await self._session.read()
        identity = Registration(
            metadata.node_id, uuid4(), self._file.directory_id, dict(metadata.advertised), settings["broker.rack"]
        )
        clean_epoch = self._file.clean_epoch if self._has_its_logs(image) else None
        session_timeout = settings["zookeeper.session.timeout.ms"] / 1000
        self._member = Membership(identity, clean_epoch, session_timeout)
        wanted = {name: internal.replication_factor for name, internal in self._internal_topics.items()}
        wanted[_SCHEMAS_TOPIC] = settings["offsets.topic.replication.factor"]
        self._control = ActiveController(metadata.node_id, self._policy_of, wanted)
        self._replicas = ReplicaManager(
            metadata, self._partitions, self._internal_topics, self._member, self._peers, self._tasks
        )
        self._replicas.tidy(image)
        self._session.on_read, self._session.apply = self._member.observe, self._apply
        await self._session.catch_up()  # recovers the logs before anybody can count on them
        if self._directory.count_damaged():
            self._member.disown_clean_stop()
        self._duties = ClusterDuties(metadata, self._session, self._member, self._control, self._replicas)
        self._zookeeper.on_change = self._duties.wake
        await self._duties.start(self._tasks)
        self._watchdog = Watchdog(session_timeout, lambda: self._zookeeper.end_session(self._member.epoch))
        self._tasks.every(self._watchdog.interval * 1000, self._watchdog.feed)

    async def hand_over(self) -> None:
        if not self.metadata.settings["controlled.shutdown.enable"]:
            return
        try:
            async with asyncio.timeout(_HAND_OVER_SECONDS):
                await self._session.change(self._member.announce_stop)
                while not self._member.has_handed_over(await self._session.catch_up()):
                    await asyncio.sleep(0.02)
        except (ProtocolError, TimeoutError) as error:
            logger.warning("stopping without handing over leadership: %s", str(error) or "the controller did not act")
        else:
            await asyncio.sleep(_LINGER_SECONDS if self.metadata.image.active else 0)

    async def stop(self) -> None:
        if self._watchdog:
            self._watchdog.stop()
        await self._zookeeper.close()
        directory = self._directory
        if self._duties and self._member.epoch != NOT_REGISTERED and not self._replicas.unopened:
            try:
                if errors := run_side_by_side([log.flush() for log in directory.logs.values()]):
                    raise errors[0]
                ClusterFile(1, self._file.directory_id, self._member.epoch).write(directory.path)
            except EmberlogError as error:
                logger.error("the next start will count as unclean: %s", error)

    @property
    def is_cut_off(self) -> bool:
        return not self._member.holds_lease(self._member.epoch, monotonic())

    async def refresh(self) -> None:
        await self._session.catch_up()

    async def reserve_producer_ids(self, count: int) -> int:
        first = 0

        def reserve(image: Image) -> Image:
            nonlocal first
            first = image.next_producer_id
            return replace(image, next_producer_id=first + count)

        await self._session.change(reserve)
        return first

    async def unregister(self, node_id: int) -> None:
        await self._session.change(lambda image: unregister(image, node_id))

    async def delete_topic(self, topic_id: UUID) -> None:
        def delete(image: Image) -> Image:
            if topic_id not in image.topics_by_id:
                raise ProtocolError(ErrorCode.unknown_topic_or_partition)
            return image.without_topic(image.topics_by_id[topic_id])

        await self._session.change(delete)

    async def alter_access(self, change: ChangeAccess) -> None:
        await self._session.change(lambda image: image.with_access(change(image.access)))

    async def _put_topic(self, make: Callable[[Image], Topic], *, validate_only: bool) -> Topic:
        made: list[Topic] = []

        def put(image: Image) -> Image:
            made.append(topic := make(image))
            if validate_only or topic is image.topics.get(topic.name):
                return image
            return image.with_topics([self._control.settled(topic, image)])

        await self._session.change(put)
        return made[-1]

    async def _put_broker_configs(self, make: Callable[[Image], BrokerConfigs], *, validate_only: bool) -> None:
        def put(image: Image) -> Image:
            configs = make(image)
            return image if validate_only else replace(image, broker_configs=configs)

        await self._session.change(put)

    async def _join(self) -> ClusterFile:
        node_id, directory = self.metadata.node_id, self._directory
        file, image = ClusterFile.read(directory.path), await self._zookeeper.read()
        if file and (image is None or image.cluster_id != directory.cluster_id):
            found = f"cluster {image.cluster_id}" if image else "no cluster"
            raise StoreError(
                f"{directory.path} belongs to cluster {directory.cluster_id}, but zookeeper.connect leads to {found}"
            )
        while image is None:
            await self._zookeeper.create(directory.cluster_id)
            image = await self._zookeeper.read()
        self._session = ZooKeeperSession(self._zookeeper, image.cluster_id)
        if file is None:
            own = EmbeddedStore(directory.path)
            stored, next_producer_id = await own.load(), await own.reserve_producer_ids(0)
            if image.cluster_id != directory.cluster_id and any(topic.is_tiered for topic in stored.topics):
                raise StoreError(f"{directory.path} has tiered topics, so it must be the first broker of its cluster")
            await self._session.change_fully(lambda image: bring_in(image, stored, next_producer_id, node_id))
            directory.take_cluster_id(image.cluster_id)
            (file := ClusterFile(1, uuid4())).write(directory.path)
        return file

    def _has_its_logs(self, image: Image) -> bool:
        stored = {(log.topic_id, log.partition) for log in self._directory.stored_partitions()}
        return all(
            (topic.topic_id, index) in stored
            for topic in image.topics.values()
            for index, state in enumerate(topic.partitions)
            if self.metadata.node_id in state.isr + state.elr
        )

    async def _apply(self, image: Image) -> None:
        before, self.metadata.image = self.metadata.image, image
        self._gate.update(image.access)
        for watcher in self.metadata.image_watchers:
            watcher(before, image)
        if image.broker_configs != before.broker_configs:
            try:
                self.metadata.settings = self.metadata.settings_with(image.broker_configs)
            except SettingError as error:
                logger.error("ignoring the cluster's dynamic settings: %s", error)
        if image.active != before.active or image.controller_id != before.controller_id:
            logger.info("brokers %s are active, and %d is the controller", sorted(image.active), image.controller_id)
        await self._replicas.apply(image)

    def _policy_of(self, topic: Topic) -> Policy:
        values = self.metadata.settings.for_topic(topic.configs)
        return Policy(values["min.insync.replicas"], values["unclean.leader.election.enable"])
