"""Topics, the state of their partitions, and the rules for their names."""

import re
from base64 import urlsafe_b64encode
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID, uuid4

from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

MAX_TOPIC_NAME_LENGTH = 249
NO_LEADER = -1
NO_EPOCH = -1

Replicas = tuple[int, ...]
TopicPartition = tuple[str, int]


class BrokerNode(NamedTuple):
    node_id: int
    host: str
    port: int
    rack: str | None = None


class LogEnd(NamedTuple):
    """Says how far a replica's log reaches."""

    last_epoch: int
    offset: int
    node_id: int
    broker_epoch: int


class RemoteRange(NamedTuple):
    """The offsets that the object store must hold. A tiered partition has no record below `start`."""

    start: int = 0
    end: int = 0
    last_upload: int = 0

    @property
    def is_empty(self) -> bool:
        return self.start == self.end


NEVER_TIERED = RemoteRange()


class PartitionState(NamedTuple):
    """ZooKeeper holds the fields in this order."""

    leader: int
    leader_epoch: int
    replicas: Replicas  # the preferred leader first
    isr: Replicas  # hold every committed record, and the watermark waits for them
    partition_epoch: int = 0  # rises with every change
    min_isr: int = 1  # kept here so that the leader and the controller cannot disagree on it
    elr: Replicas = ()  # out of the ISR, but complete: the watermark has stood still since they left
    last_known: Replicas = ()  # were complete, and then stopped uncleanly
    log_ends: tuple[LogEnd, ...] = ()  # reported while there is no leader
    target: Replicas = ()  # of a reassignment under way
    adding: Replicas = ()  # what that reassignment has added to the replicas
    remote: RemoteRange = NEVER_TIERED


@dataclass(frozen=True)
class Topic:
    name: str
    topic_id: UUID
    partitions: tuple[PartitionState, ...]
    configs: Mapping[str, str]  # only those set on the topic itself

    @property
    def is_tiered(self) -> bool:
        """Whether it may have objects in the store."""
        is_enabled = self.configs.get("remote.storage.enable", "").strip().lower() == "true"
        return is_enabled or any(state.remote.last_upload for state in self.partitions)


class TopicCache:
    """This broker's view of the topics."""

    def __init__(self) -> None:
        self._by_name: dict[str, Topic] = {}
        self._by_id: dict[UUID | None, Topic] = {}
        self._deletion_listeners: list[Callable[[Topic], object]] = []

    def __iter__(self) -> Iterator[Topic]:
        return iter(self._by_name.values())

    @property
    def by_name(self) -> Mapping[str, Topic]:
        return self._by_name

    def get(self, name: str) -> Topic | None:
        return self._by_name.get(name)

    def by_id(self, topic_id: UUID | None) -> Topic | None:
        return self._by_id.get(topic_id)

    def require(self, name: str) -> Topic:
        return require_topic(self._by_name, name)

    def leader_of(self, topic: str, index: int) -> int | None:
        """Returns None if the partition does not exist, and NO_LEADER while it has no leader."""
        known = self._by_name.get(topic)
        return known.partitions[index].leader if known and 0 <= index < len(known.partitions) else None

    def on_deleted(self, listener: Callable[[Topic], object]) -> None:
        self._deletion_listeners.append(listener)

    def put(self, topic: Topic) -> None:
        self._by_name[topic.name] = self._by_id[topic.topic_id] = topic

    def remove(self, topic: Topic) -> None:
        del self._by_name[topic.name], self._by_id[topic.topic_id]
        for listener in self._deletion_listeners:
            listener(topic)


def require_topic(topics: Mapping[str, Topic], name: str) -> Topic:
    if topic := topics.get(name):
        return topic
    raise ProtocolError(ErrorCode.unknown_topic_or_partition, f"topic {name[:300]!r} does not exist")


def new_topic_id() -> UUID:
    """Kafka's tools write ids in base64, and would take one that starts with a dash for an option."""
    while urlsafe_b64encode((topic_id := uuid4()).bytes).startswith(b"-"):
        pass
    return topic_id


def check_topic_name(name: str) -> None:
    """A topic's name becomes part of a path, so nothing else may pass."""
    if len(name) > MAX_TOPIC_NAME_LENGTH:
        problem = f"it is longer than {MAX_TOPIC_NAME_LENGTH} characters"
    elif name in ("", ".", ".."):
        problem = "it is empty or reserved"
    elif not re.fullmatch(r"[a-zA-Z0-9._-]+", name):
        problem = "use only ASCII letters, digits, '.', '_' and '-'"
    else:
        return
    raise ProtocolError(ErrorCode.invalid_topic_exception, f"invalid topic name {name[:300]!r}: {problem}")
