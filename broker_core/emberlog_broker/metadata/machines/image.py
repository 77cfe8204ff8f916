"""The cluster's metadata at one revision.

Every change is a function from one image to the next. The store takes the result only if it still holds the revision
that the change began with, so each decision rests on current facts, whoever makes it and however late it arrives.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple
from uuid import UUID

from emberlog_broker.metadata.topics import PartitionState, Topic
from emberlog_broker.security.access import NO_ACCESS, AccessControl

NO_CONTROLLER = -1
_PARTITIONS_PER_CHANGE = 4000  # keeps a change well within ZooKeeper's megabyte
_TOPIC_OVERHEAD = 20  # in partitions
_REMEMBERED_DELETIONS = 2000

BrokerConfigs = Mapping[str, Mapping[str, str]]  # dynamic settings, by scope


class Status(StrEnum):
    JOINING = "joining"  # registered, but partitions may still name its earlier self
    ACTIVE = "active"
    STOPPING = "stopping"
    FENCED = "fenced"  # its session has ended


class Loss(StrEnum):
    """What a broker may have lost since it last served, least first."""

    NOTHING = "nothing"
    UNFLUSHED = "unflushed"
    EVERYTHING = "everything"


@dataclass(frozen=True)
class Registration:
    node_id: int
    process_id: UUID
    directory_id: UUID
    endpoints: Mapping[str, tuple[str, int]] = field(default_factory=dict)  # by listener name
    rack: str | None = None
    epoch: int = 0  # the revision that registered it, which also names its session
    status: Status = Status.JOINING
    loss: Loss = Loss.NOTHING  # until the controller has taken it into account


class PartitionId(NamedTuple):
    topic_id: UUID
    partition: int


@dataclass(frozen=True)
class Image:
    cluster_id: str
    revision: int = 0
    controller_id: int = NO_CONTROLLER
    controller_epoch: int = -1  # the revision at which it took over
    brokers: Mapping[int, Registration] = field(default_factory=dict)
    topics: Mapping[str, Topic] = field(default_factory=dict)
    deleted_topics: tuple[UUID, ...] = ()  # the latest, for brokers that were away
    broker_configs: BrokerConfigs = field(default_factory=dict)
    next_producer_id: int = 0
    sessions: frozenset[int] = frozenset()  # broker epochs; these end with no new revision
    access: AccessControl = NO_ACCESS

    @cached_property
    def active(self) -> frozenset[int]:
        """The brokers that may lead, and enter an ISR."""
        return frozenset(
            node_id
            for node_id, broker in self.brokers.items()
            if broker.status is Status.ACTIVE and broker.epoch in self.sessions
        )

    @cached_property
    def _serving(self) -> frozenset[int]:
        stopping = (node_id for node_id, broker in self.brokers.items() if broker.status is Status.STOPPING)
        return self.active.union(filter(self.has_session, stopping))

    @cached_property
    def topics_by_id(self) -> Mapping[UUID, Topic]:
        return {topic.topic_id: topic for topic in self.topics.values()}

    def has_session(self, node_id: int) -> bool:
        return node_id in self.brokers and self.brokers[node_id].epoch in self.sessions

    def is_serving(self, node_id: int) -> bool:
        return node_id in self._serving

    def is_current(self, node_id: int, broker_epoch: int) -> bool:
        return self.has_session(node_id) and self.brokers[node_id].epoch == broker_epoch

    def with_broker(self, broker: Registration) -> "Image":
        return replace(self, brokers={**self.brokers, broker.node_id: broker})

    def with_topics(self, topics: Iterable[Topic]) -> "Image":
        """Takes as many as fit in one change. The same image if there are none."""
        taken: dict[str, Topic] = {}
        size = 0
        for topic in topics:
            size += len(topic.partitions) + _TOPIC_OVERHEAD
            if taken and size > _PARTITIONS_PER_CHANGE:
                break
            taken[topic.name] = topic
        return replace(self, topics={**self.topics, **taken}) if taken else self

    def with_access(self, access: AccessControl) -> "Image":
        return self if access is self.access else replace(self, access=access)

    def without_topic(self, topic: Topic) -> "Image":
        topics = {name: other for name, other in self.topics.items() if name != topic.name}
        deleted = (*self.deleted_topics, topic.topic_id)[-_REMEMBERED_DELETIONS:]
        return replace(self, topics=topics, deleted_topics=deleted)


Change = Callable[[Image], Image]
"""Gives back the very same image if there is nothing to do."""


def revised(topic: Topic, states: Iterable[PartitionState]) -> Topic:
    """The topic with these states, each changed one in its next partition epoch. The same topic if none changed."""
    partitions = tuple(
        old if new == old else new._replace(partition_epoch=old.partition_epoch + 1)
        for old, new in zip(topic.partitions, states, strict=True)
    )
    return topic if partitions == topic.partitions else replace(topic, partitions=partitions)
