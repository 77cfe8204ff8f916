"""Keeps this broker's logs, roles and fetchers in step with the cluster's metadata."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from time import monotonic
from uuid import UUID

from emberlog_broker.log.errors import DamageError, LogError
from emberlog_broker.log.partition.damaged import DamagedLog
from emberlog_broker.metadata.controller import MetadataCache
from emberlog_broker.metadata.machines.image import Image, PartitionId
from emberlog_broker.metadata.machines.membership import Membership
from emberlog_broker.metadata.topic_rules import TopicRules
from emberlog_broker.metadata.topics import Topic
from emberlog_broker.replication.fetcher import Fetcher
from emberlog_broker.replication.internal_topic import InternalTopic
from emberlog_broker.replication.machines.repair import has_withdrawn
from emberlog_broker.replication.machines.requests import Request, Withdrawal
from emberlog_broker.replication.machines.roles import Follower, next_role, request_of
from emberlog_broker.replication.partition import Partition
from emberlog_broker.replication.partitions import Partitions
from emberlog_broker.replication.peers import Peers
from emberlog_broker.replication.repair import Repairs
from emberlog_broker.tasks import Tasks

logger = logging.getLogger(__name__)

_TURN = 0.01  # seconds before other work gets the loop


class ReplicaManager:
    def __init__(
        self,
        metadata: MetadataCache,
        partitions: Partitions,
        internal_topics: Mapping[str, InternalTopic],
        member: Membership,
        peers: Peers,
        tasks: Tasks,
    ) -> None:
        self.unopened: dict[PartitionId, str] = {}  # logs that failed to open, and why
        self._metadata, self._member, self._peers, self._tasks = metadata, member, peers, tasks
        self._partitions, self._hosted, self._internal_topics = partitions, partitions.by_name, internal_topics
        self._max_lag = metadata.settings["replica.lag.time.max.ms"] / 1000
        self._fetchers: dict[int, Fetcher] = {}
        self._directory = partitions.directory
        self._repairs = Repairs(self._directory, member.node_id, lambda: metadata.image, peers, tasks)
        self._lost_folders: set[PartitionId] = set()  # as the broker started
        self._applied_with: object = None

    def tidy(self, image: Image) -> None:
        """Deletes the logs that were deleted or moved while this broker was away. Unknown ones are never touched."""
        node_id, deleted, unknown = self._member.node_id, set(image.deleted_topics), set()
        for name, index, topic_id in self._directory.stored_partitions():
            topic = image.topics_by_id.get(topic_id) if topic_id else None
            if topic is None and topic_id not in deleted:
                unknown.add(name)
            elif topic is None or (index < len(topic.partitions) and node_id not in topic.partitions[index].replicas):
                self._partitions.delete_log(name, index)
        for name in sorted(unknown - image.topics.keys()):
            logger.warning("the data directory has logs of %r, which is not a topic here: they are left alone", name)
        self._lost_folders = {
            PartitionId(topic.topic_id, index)
            for topic in image.topics.values()
            for index in range(len(topic.partitions))
            if self._directory.has_lost_folder(topic.name, index)
        }

    async def apply(self, image: Image) -> None:
        metadata, member = self._metadata, self._member
        for topic in [topic for topic in metadata.topics if topic.topic_id not in image.topics_by_id]:
            metadata.topics.remove(topic)
            for index in range(len(topic.partitions)):
                self._remove(topic, index, delete=topic.topic_id in image.deleted_topics)
        applied_with = (metadata.settings, member.epoch, member.is_serving(image))
        to_retry: set[UUID] = {key.topic_id for key in self.unopened}
        turn_ends = monotonic() + _TURN
        for topic in image.topics.values():
            if (
                applied_with == self._applied_with
                and metadata.topics.get(topic.name) is topic
                and topic.topic_id not in to_retry
            ):
                continue
            rules = TopicRules.of(topic, metadata.settings)
            for index, state in enumerate(topic.partitions):
                if member.node_id in state.replicas:
                    self._host(topic, index, rules, image)
                else:
                    self._remove(topic, index, delete=True)
                if monotonic() > turn_ends:
                    await asyncio.sleep(0)
                    turn_ends = monotonic() + _TURN
            metadata.topics.put(topic)
        self._applied_with = applied_with
        self._point_fetchers()

    def requests(self, image: Image) -> dict[PartitionId, Request]:
        """Returns the changes to the metadata that the replicas ask for. Call it often."""
        for damaged in [partition for partition in self._hosted.values() if partition.log.damage]:
            self._host_again(PartitionId(damaged.topic_id, damaged.index))
        now, requests, failed = monotonic(), {}, list(self.unopened)
        for partition in self._hosted.values():
            key = PartitionId(partition.topic_id, partition.index)
            if partition.log.durability.failure and partition.leader:
                failed.append(key)
            elif request := request_of(partition.role, image, now):
                requests[key] = request
            if partition.leader:
                partition.log.cleaned_by_all = partition.leader.cleaned_by_all
                partition.follower_moved()  # the leader may have given up waiting for one
        node_id = self._member.node_id
        for key in failed:
            if topic := image.topics_by_id.get(key.topic_id):
                state = topic.partitions[key.partition]
                if (topic.name, key.partition) in self._directory.repairs:
                    must_withdraw = not has_withdrawn(state, node_id)
                else:  # a leader whose log is unusable gives way, if another is in sync
                    must_withdraw = state.leader == node_id and len(state.isr) > 1
                if must_withdraw:
                    requests[key] = Withdrawal(state.partition_epoch, node_id)
        return requests

    def _host_again(self, key: PartitionId) -> None:
        image = self._metadata.image
        topic = image.topics_by_id.get(key.topic_id)
        if topic and self._member.node_id in topic.partitions[key.partition].replicas:
            self._host(topic, key.partition, TopicRules.of(topic, self._metadata.settings), image)
            self._point_fetchers()

    async def _repair(self, key: PartitionId, log: DamagedLog) -> None:
        await self._repairs.run(key, log)
        self._host_again(key)

    def _host(self, topic: Topic, index: int, rules: TopicRules, image: Image) -> None:
        member, state = self._member, topic.partitions[index]
        key, before = PartitionId(topic.topic_id, index), self._hosted.get((topic.name, index))
        directory, named = self._directory, (topic.name, index, topic.topic_id, rules.log)
        try:
            log = directory.open_log(*named, replicated=True, exists=key in self._lost_folders or None)
        except LogError as error:
            if self.unopened.get(key) != str(error):
                logger.error("%s", error)
            self.unopened[key] = str(error)
            if before:  # it has met damage, and must neither lead nor follow
                self._close(self._hosted.pop((topic.name, index)))
            can_repair = isinstance(error, DamageError) and len(state.replicas) > 1
            if can_repair and (topic.name, index) not in directory.repairs:
                logger.warning("repairing %s-%d from its other replicas", topic.name, index)
                self._tasks.spawn(self._repair(key, directory.begin_repair(*named)))
            return
        self.unopened.pop(key, None)
        self._lost_folders.discard(key)
        if state.leader == member.node_id and log.log_end_offset < state.remote.end:
            # After an unclean election. The store has those offsets, so they must not be given out again.
            log.restart_at(state.remote.end)
        role = next_role(before.role if before else None, state, log, member, image, self._max_lag, monotonic())
        if before and before.role is role:
            before.update(state, rules)
            return
        if before:
            self._close(before)
        lease = partial(_holds_lease, member, member.epoch)
        partition = self._hosted[topic.name, index] = Partition(log, state, rules, self._tasks, role, lease)
        partition.update(state, rules)
        if partition.leader and (internal := self._internal_topics.get(topic.name)):
            internal.elect_when_ready(partition)

    def _remove(self, topic: Topic, index: int, *, delete: bool) -> None:
        was_unopened = self.unopened.pop(PartitionId(topic.topic_id, index), None)
        if partition := self._hosted.pop((topic.name, index), None):
            self._close(partition)
        if delete and (partition or (was_unopened and self._directory.damage(topic.name, index))):
            self._partitions.delete_log(topic.name, index)

    def _close(self, partition: Partition) -> None:
        partition.close()
        if internal := self._internal_topics.get(partition.topic):
            internal.resign(partition)

    def _point_fetchers(self) -> None:
        wanted: defaultdict[int, dict[Partition, Follower]] = defaultdict(dict)
        for partition in self._hosted.values():
            if isinstance(partition.role, Follower):
                wanted[partition.state.leader][partition] = partition.role
        for leader_id, fetcher in list(self._fetchers.items()):
            if (fetcher.partitions, fetcher.broker_epoch) != (wanted.get(leader_id), self._member.epoch):
                self._fetchers.pop(leader_id).stop()
        for leader_id in wanted.keys() - self._fetchers.keys():
            self._fetchers[leader_id] = Fetcher(
                leader_id, self._member, wanted[leader_id], self._peers, self._metadata.settings, self._tasks
            )


def _holds_lease(member: Membership, broker_epoch: int) -> bool:
    return member.holds_lease(broker_epoch, monotonic())
