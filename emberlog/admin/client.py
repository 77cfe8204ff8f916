"""confluent-kafka's clients as the commands need them: quiet, quick to give up, and failing with one line."""

import re
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import typer
from confluent_kafka import (
    OFFSET_INVALID,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from emberlog.cli.output import printable
from emberlog.cli.positions import Position
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import check_access
from emberlog_common.kafka.client.errors import DENIED
from emberlog_common.kafka.confluent import kafka_settings
from emberlog_common.kafka.connection import Connection

CONNECT_TIMEOUT = 3
ANSWER_TIMEOUT = 10
REQUEST_TIMEOUT = 30


class CommandError(EmberlogError):
    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class Partition(NamedTuple):
    topic: str
    number: int


@contextmanager
def failing_as(action: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise CommandError(f"can't {action}: {explain(error.args[0])}") from None
    except (ValueError, OverflowError) as error:  # the client's own checks of names and numbers
        raise CommandError(f"can't {action}: {error}") from None


def explain(error: Any) -> str:
    if isinstance(error, KafkaError) and (resource := DENIED.get(error.code())):
        return f"not authorized: no ACL on the {resource} allows this"
    return str(error.str() if isinstance(error, KafkaError) else error).removeprefix("Broker: ").removeprefix("Local: ")


def results(futures: Mapping[Any, "Future[Any]"]) -> list[Any]:
    return [future.result() for future in futures.values()]


class Admin:
    def __init__(self, connection: Connection) -> None:
        self.connection, servers = connection, connection.bootstrap_servers
        self.require_reachable()
        with_ports = (one if re.search(r":\d+\s*$", one) else f"{one.strip()}:9092" for one in servers.split(","))
        check_access(replace(connection, bootstrap_servers=",".join(with_ports)))
        self.settings: dict[str, Any] = {
            **kafka_settings(connection),
            "client.id": "emberlog",
            "socket.timeout.ms": REQUEST_TIMEOUT * 1000,
            "topic.metadata.refresh.interval.ms": 2000,  # or a call waits for a dead controller, and never for the next
            "log_level": 0,
            "log.queue": True,  # holds back the fatal lines too, which we report ourselves
        }
        self.client: Any = AdminClient(self.settings)
        try:
            self.client.list_topics(timeout=ANSWER_TIMEOUT)
        except KafkaException:
            raise CommandError(f"{servers} accepts connections, but does not answer as a Kafka broker") from None

    def require_reachable(self) -> None:
        """The client would retry a dead address until its timeout."""
        servers = self.connection.bootstrap_servers
        for server in servers.split(","):
            address = re.fullmatch(r"(?:\w+://)?(\[[\w:%]+\]|[\w.-]+)(?::([0-9]{1,5}))?", server.strip())
            if not address or int(address[2] or 0) > 65535:
                raise typer.BadParameter(f"a broker's address looks like HOST:PORT, not {server!r}")
            with suppress(OSError, UnicodeError):
                socket.create_connection((address[1].strip("[]"), int(address[2] or 9092)), CONNECT_TIMEOUT).close()
                return
        raise CommandError(f"no broker at {servers}: start one with `emberlog up`, or give --bootstrap-servers")

    def describe_topic(self, topic: str) -> Any:
        with failing_as(f"find topic {topic!r}"):
            return results(self.client.describe_topics(TopicCollection([topic])))[0]

    def partitions(self, topic: str, only: Sequence[int] | None = None) -> list[Partition]:
        count = len(self.describe_topic(topic).partitions)
        if only and max(only) >= count:
            raise CommandError(f"topic {topic!r} has partitions 0 to {count - 1}, and no {max(only)}")
        return [Partition(topic, number) for number in sorted(set(only or range(count)))]

    def with_leaders(self, partitions: Sequence[Partition]) -> list[Partition]:
        with failing_as("list the topics"):
            topics = self.client.list_topics(timeout=REQUEST_TIMEOUT).topics
        led = {(name, one.id) for name, topic in topics.items() for one in topic.partitions.values() if one.leader >= 0}
        return [one for one in partitions if (one.topic, one.number) in led]

    def start_offsets(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())

    def end_offsets(self, partitions: Sequence[Partition], **options: Any) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.latest(), **options)

    def committed_offsets(self, group: str) -> dict[Partition, int]:
        with failing_as(f"read the offsets of group {group!r}"):
            (found,) = results(self.client.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
        return {Partition(one.topic, one.partition): one.offset for one in found.topic_partitions if one.offset >= 0}

    def locate(
        self,
        partitions: Sequence[Partition],
        position: Position,
        *,
        current: Mapping[Partition, int] | None = None,
        past_end: bool = False,
    ) -> dict[Partition, int]:
        """The position's offset in each partition, kept within the log unless `past_end` lets it run over.

        A shift counts from `current`; without one, forwards from the start or backwards from the end.
        """
        starts, ends = self.start_offsets(partitions), self.end_offsets(partitions)
        if position.kind == "time":
            found = self._offsets(partitions, OffsetSpec.for_timestamp(position.number))
            wanted = {one: found[one] if found[one] >= 0 else ends[one] for one in partitions}
        elif position.kind == "offset":
            wanted = dict.fromkeys(partitions, position.number)
        else:
            origins = ends if position.kind == "end" or position.number < 0 else starts
            if position.kind == "shift":
                origins = {**origins, **(current or {})}
            wanted = {one: origins[one] + position.number for one in partitions}
        return {one: max(starts[one], at if past_end else min(at, ends[one])) for one, at in wanted.items()}

    def _offsets(self, partitions: Sequence[Partition], spec: Any, **options: Any) -> dict[Partition, int]:
        if not partitions:
            return {}
        deadline = time.monotonic() + REQUEST_TIMEOUT
        while True:
            with failing_as("list offsets"):
                futures = self.client.list_offsets({TopicPartition(*one): spec for one in partitions}, **options)
                found = {Partition(one.topic, one.partition): future.result().offset for one, future in futures.items()}
            # This is all that the client says of a leader that has moved.
            unanswered = [one for one, offset in found.items() if offset == OFFSET_INVALID]
            if not unanswered:
                return found
            if time.monotonic() > deadline:
                raise CommandError(f"can't list offsets: {unanswered[0].topic}-{unanswered[0].number} has no leader")
            time.sleep(0.2)
