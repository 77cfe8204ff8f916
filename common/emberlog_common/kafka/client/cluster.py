"""Finds leaders and coordinators, and tries again while they move or restart."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar
from uuid import UUID

from emberlog_common.kafka.client.broker_socket import Address, BrokerSocket, parse_addresses
from emberlog_common.kafka.client.errors import (
    BrokerUnavailableError,
    UnsupportedApiError,
    raise_on_error,
    require_answers,
)
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.codec import Message, kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode, MalformedMessageError, ProtocolError
from emberlog_common.kafka.protocol.extensions import SINK_COMMIT

T = TypeVar("T")

GROUP, TRANSACTION = 0, 1

# An address that has never answered is probably mistyped, so it gets less patience.
FIRST_CONTACT_SECONDS = 5.0


class TopicPartition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}-{self.partition}"


@dataclass(frozen=True)
class TopicMetadata:
    id: UUID | None
    is_internal: bool
    leaders: dict[int, int]


class Cluster:
    def __init__(self, connection: Connection, *, known_to_exist: bool = False) -> None:
        self.connection = connection
        self._bootstrap = parse_addresses(connection.bootstrap_servers)
        self._known_to_exist = known_to_exist
        self._sockets: dict[Address, BrokerSocket] = {}
        self._nodes: dict[int, Address] = {}
        self._topics: dict[str, TopicMetadata] = {}
        self._coordinators: dict[tuple[int, str], Address] = {}
        self._asked: dict[Address, None] = {}  # for metadata, the most recent last

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._sockets:
            self._sockets.popitem()[1].close()
        self._topics.clear()
        self._coordinators.clear()

    def retrying(self, attempt: Callable[[], T]) -> T:
        """Repeats `attempt`, with fresh connections and metadata, while its failure is one that may pass."""
        started, pause = time.monotonic(), 0.02
        while True:
            try:
                return attempt()
            except (OSError, ProtocolError) as failure:
                if isinstance(failure, ProtocolError) and not _may_pass(failure.code):
                    raise
                if getattr(failure, "code", None) is not ErrorCode.concurrent_transactions:
                    self.close()  # a coordinator that is only busy is not worth a new login
                patience = self.connection.patience
                if time.monotonic() - started >= (
                    patience if self._known_to_exist else min(patience, FIRST_CONTACT_SECONDS)
                ):
                    cause = getattr(failure, "strerror", None) or failure
                    raise BrokerUnavailableError(
                        f"no broker is serving at {self.connection.bootstrap_servers}: {cause}"
                    ) from failure
            time.sleep(pause)
            pause = min(pause * 2, 0.5)

    def is_emberlog(self) -> bool:
        """Says whether the brokers have Emberlog's extensions, which Apache Kafka lacks."""
        return self.retrying(lambda: self.any_broker().supports(SINK_COMMIT))

    def controller(self) -> BrokerSocket:
        """Any of Emberlog's brokers passes a call on to the controller. Kafka's do not, if they run on ZooKeeper."""
        broker = self.any_broker()
        return broker if broker.supports(SINK_COMMIT) else self.broker(self.metadata([]).controller_id)

    def any_broker(self) -> BrokerSocket:
        if self._sockets:
            return next(iter(self._sockets.values()))
        # Brokers take turns, because one that is cut off answers with the leaders of long ago.
        known = dict.fromkeys([*self._nodes.values(), *self._bootstrap])
        *others, last = [
            *(one for one in known if one not in self._asked),
            *(one for one in self._asked if one in known),
        ]
        for address in others:
            try:
                return self._ask(address)
            except OSError:
                continue
        return self._ask(last)

    def broker(self, node_id: int) -> BrokerSocket:
        if node_id not in self._nodes:
            self.metadata([])
        if node_id not in self._nodes:
            raise ProtocolError(ErrorCode.network_exception, f"broker {node_id} is not running")
        return self._connect(self._nodes[node_id])

    def metadata(self, names: Iterable[str] | None = None, *, create: bool = False, rights: bool = False) -> Message:
        """With `rights`, each topic comes with the operations that this client may do on it."""
        response = ask_metadata(self.any_broker(), names, create=create, rights=rights)
        self._nodes = {broker.node_id: Address(broker.host, broker.port) for broker in response.brokers}
        return response

    def topics(self, names: Iterable[str] | None = None, *, create: bool = False) -> dict[str, TopicMetadata]:
        """Asks afresh. None means all topics; one that does not exist is left out."""
        found, right = {}, "Describe, or Create if it is new," if create else "Describe"
        for topic in self.metadata(names, create=create).topics:
            if topic.error_code != ErrorCode.unknown_topic_or_partition:
                raise_on_error(topic.error_code, f"topic {topic.name}", needs=f"{right} on the topic {topic.name}")
                leaders = {partition.partition_index: partition.leader_id for partition in topic.partitions}
                require_answers(
                    (TopicPartition(topic.name, index) for index in range(max(leaders, default=0) + 1)),
                    (TopicPartition(topic.name, index) for index in leaders),
                )
                found[topic.name] = TopicMetadata(topic.topic_id, topic.is_internal, leaders)
        self._topics.update(found)
        return found

    def leader(self, partition: TopicPartition) -> BrokerSocket:
        topic = self._topics.get(partition.topic) or self.topics([partition.topic]).get(partition.topic)
        if topic is None or partition.partition not in topic.leaders:
            raise ProtocolError(ErrorCode.unknown_topic_or_partition, f"{partition} does not exist")
        address = self._nodes.get(topic.leaders[partition.partition])
        if address is None:
            raise ProtocolError(ErrorCode.leader_not_available, f"{partition} has no leader")
        return self._connect(address)

    def by_leader(self, partitions: Iterable[TopicPartition]) -> dict[BrokerSocket, dict[str, list[int]]]:
        grouped: dict[BrokerSocket, dict[str, list[int]]] = {}
        for partition in partitions:
            grouped.setdefault(self.leader(partition), {}).setdefault(partition.topic, []).append(partition.partition)
        return grouped

    def coordinator(self, kind: int, key: str) -> BrokerSocket:
        if (kind, key) not in self._coordinators:
            found = self.any_broker().call(kafka_api("find_coordinator"), 3, {"key": key, "key_type": kind})
            needs = f"Read on the group {key}" if kind == GROUP else f"Write on the transactional id {key}"
            raise_on_error(found.error_code, f"the coordinator of {key}", found.error_message, needs=needs)
            self._coordinators[kind, key] = Address(found.host, found.port)
        return self._connect(self._coordinators[kind, key])

    def _ask(self, address: Address) -> BrokerSocket:
        self._asked.pop(address, None)
        self._asked[address] = None
        return self._connect(address)

    def _connect(self, address: Address) -> BrokerSocket:
        if address not in self._sockets:
            self._sockets[address] = BrokerSocket(address, self.connection)
            self._known_to_exist = True
        return self._sockets[address]


def ask_metadata(
    broker: BrokerSocket, names: Iterable[str] | None, *, create: bool = False, rights: bool = False
) -> Message:
    api, wanted = kafka_api("metadata"), None if names is None else list(names)
    request = {
        "topics": None if wanted is None else [{"name": name} for name in wanted],
        "allow_auto_topic_creation": create,
        "include_topic_authorized_operations": rights,
    }
    response = broker.call(api, 12 if broker.supports(api, 12) else 11, request)
    require_answers(wanted or (), (topic.name for topic in response.topics))
    return response


def check_access(connection: Connection) -> None:
    """Raises AccessError if TLS or the login fails. A broker that is down is left for the caller to find."""
    with suppress(OSError, MalformedMessageError, UnsupportedApiError), Cluster(connection) as cluster:
        cluster.metadata([])


def _may_pass(code: ErrorCode) -> bool:
    return code is ErrorCode.concurrent_transactions or (code.retriable and code is not ErrorCode.corrupt_message)
