"""Admin calls as the commands and the console need them: quick to give up, and failing with one line."""

import re
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicCollection

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition, check_access
from emberlog_common.kafka.client.errors import BrokerUnavailableError
from emberlog_common.kafka.client.reading import EARLIEST, LATEST, list_offsets
from emberlog_common.kafka.confluent import explain_error, new_admin
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.errors import ProtocolError
from emberlog_common.text import printable

Offsets = dict[TopicPartition, int]

CONNECT_TIMEOUT = 3
ANSWER_TIMEOUT = 10
REQUEST_TIMEOUT = 30


class CommandError(EmberlogError):
    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class BadAddressError(CommandError):
    """A broker's address is not HOST or HOST:PORT."""


class SeekTarget(NamedTuple):
    """Names an offset in any partition. It is what the commands call a POSITION."""

    kind: Literal["start", "end", "offset", "shift", "time"]
    number: int = 0


@contextmanager
def failing_as(action: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise CommandError(f"can't {action}: {explain_error(error.args[0])}") from None
    except (ValueError, OverflowError, ProtocolError, BrokerUnavailableError) as error:  # the first two: bad arguments
        raise CommandError(f"can't {action}: {error}") from None


def results(futures: Mapping[Any, "Future[Any]"]) -> list[Any]:
    return [future.result() for future in futures.values()]


def from_coordinator(ask: Callable[[], Mapping[Any, "Future[Any]"]]) -> Any:
    """Returns a group's one result. librdkafka does not wait for a coordinator that is moving to another broker."""
    moving = (KafkaError.COORDINATOR_NOT_AVAILABLE, KafkaError.COORDINATOR_LOAD_IN_PROGRESS, KafkaError.NOT_COORDINATOR)
    deadline = time.monotonic() + ANSWER_TIMEOUT
    while True:
        try:
            return results(ask())[0]
        except KafkaException as error:
            if error.args[0].code() not in moving or time.monotonic() > deadline:
                raise
        time.sleep(0.1)


class Admin:
    def __init__(self, connection: Connection) -> None:
        self.connection, servers = connection, connection.bootstrap_servers
        self.require_reachable()
        with_ports = (one if re.search(r":\d+\s*$", one) else f"{one.strip()}:9092" for one in servers.split(","))
        self.connection = replace(connection, bootstrap_servers=",".join(with_ports))
        check_access(self.connection)
        self.client: Any = new_admin(self.connection, {"socket.timeout.ms": REQUEST_TIMEOUT * 1000})
        try:
            self.client.list_topics(timeout=ANSWER_TIMEOUT)
        except KafkaException:
            raise CommandError(f"{servers} accepts connections, but does not answer as a Kafka broker") from None

    def require_reachable(self) -> None:
        """Fails at once if no address takes a connection, where a client would retry until its timeout."""
        servers = self.connection.bootstrap_servers
        for server in servers.split(","):
            address = re.fullmatch(r"(?:\w+://)?(\[[\w:%]+\]|[\w.-]+)(?::([0-9]{1,5}))?", server.strip())
            if not address or int(address[2] or 0) > 65535:
                raise BadAddressError(f"a broker's address looks like HOST:PORT, not {server!r}")
            with suppress(OSError, UnicodeError):
                socket.create_connection((address[1].strip("[]"), int(address[2] or 9092)), CONNECT_TIMEOUT).close()
                return
        raise CommandError(f"no broker at {servers}: start one with `emberlog up`, or give --bootstrap-servers")

    def topics(self) -> dict[str, Any]:
        with failing_as("list the topics"):
            return dict(sorted(self.client.list_topics(timeout=REQUEST_TIMEOUT).topics.items()))

    def describe_topic(self, topic: str) -> Any:
        with failing_as(f"find topic {topic!r}"):
            return results(self.client.describe_topics(TopicCollection([topic])))[0]

    def partitions(self, topic: str, only: Sequence[int] | None = None) -> list[TopicPartition]:
        count = len(self.describe_topic(topic).partitions)
        if only and max(only) >= count:
            raise CommandError(f"topic {topic!r} has partitions 0 to {count - 1}, and no {max(only)}")
        return [TopicPartition(topic, number) for number in sorted(set(only or range(count)))]

    def offsets_at(self, partitions: Sequence[TopicPartition], time: int, committed: bool = False) -> Offsets:
        """`time` is EARLIEST, LATEST or milliseconds."""
        impatient = replace(self.connection, patience=REQUEST_TIMEOUT)
        with failing_as("list offsets"), Cluster(impatient, known_to_exist=True) as cluster:
            return cluster.retrying(lambda: list_offsets(cluster, dict.fromkeys(partitions, time), committed))

    def committed_offsets(self, group: str) -> Offsets:
        with failing_as(f"read the offsets of group {group!r}"):
            found = from_coordinator(
                lambda: self.client.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
            )
        committed = (one for one in found.topic_partitions if one.offset >= 0)
        return {TopicPartition(one.topic, one.partition): one.offset for one in committed}

    def locate(
        self,
        partitions: Sequence[TopicPartition],
        target: SeekTarget,
        current: Offsets | None = None,
        past_end: bool = False,
    ) -> Offsets:
        """Returns the target's offset in each partition, kept within the log unless `past_end` lets it run over.

        A shift counts from `current`; without one, forwards from the start or backwards from the end.
        """
        starts, ends = self.offsets_at(partitions, EARLIEST), self.offsets_at(partitions, LATEST)
        if target.kind == "time":
            found = self.offsets_at(partitions, target.number)
            wanted = {one: found[one] if found[one] >= 0 else ends[one] for one in partitions}
        elif target.kind == "offset":
            wanted = dict.fromkeys(partitions, target.number)
        else:
            origins = ends if target.kind == "end" or target.number < 0 else starts
            if target.kind == "shift":
                origins = {**origins, **(current or {})}
            wanted = {one: origins[one] + target.number for one in partitions}
        return {one: max(starts[one], at if past_end else min(at, ends[one])) for one, at in wanted.items()}
