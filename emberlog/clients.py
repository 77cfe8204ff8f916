"""`emberlog.client_config`: how a user's own program reaches the cluster and the registry."""

from collections.abc import Iterator, Mapping
from typing import Any

from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition, check_access
from emberlog_common.kafka.client.reading import offset_ranges
from emberlog_common.kafka.confluent import (
    Settings,
    kafka_settings,
    new_admin,
    new_consumer,
    new_producer,
    registry_settings,
)
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.ranges import RangeReader
from emberlog_common.kafka.records.record import Record
from emberlog_common.kafka.topics import ensure_topics


class ClientConfig:
    """Makes clients of one cluster. `client_config` returns one.

    >>> client_config().ensure_topic("audit", 1)
    >>> list(client_config().read("audit"))
    []
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @property
    def kafka(self) -> dict[str, Any]:
        """The settings for confluent-kafka's clients of the broker. They hold the password, so don't log them."""
        return kafka_settings(self._connection)

    @property
    def registry(self) -> dict[str, Any]:
        """The settings for confluent-kafka's SchemaRegistryClient."""
        return registry_settings(self._connection)

    def check(self) -> None:
        """Raises EmberlogError if either server refuses TLS or the login, which those clients would go on retrying.

        A server that is down passes.
        """
        from emberlog_registry.client import RegistryClient

        check_access(self._connection)
        with RegistryClient(self._connection, patience=0) as registry:
            registry.check_access()

    def admin(self, settings: Settings = None) -> AdminClient:
        """Returns confluent-kafka's AdminClient, with its logging off. `settings` are librdkafka's, and win."""
        return new_admin(self._connection, settings)

    def producer(self, settings: Settings = None) -> Producer:
        """Returns an idempotent Producer that partitions keys as Emberlog does. `settings` are as for `admin`."""
        return new_producer(self._connection, settings)

    def consumer(self, group: str, settings: Settings = None) -> Consumer:
        """Returns a Consumer in `group` that checks checksums and never auto-commits. `settings` are as for `admin`."""
        return new_consumer(self._connection, group, settings)

    def ensure_topic(self, topic: str, partitions: int, settings: Mapping[str, str] | None = None) -> None:
        """Creates a topic if it is missing, as Emberlog creates its own. While brokers are down it gets fewer replicas.

        Args:
            topic: The topic's name.
            partitions: How many partitions a new topic gets.
            settings: Kafka's topic settings. By default, records are kept for good and stamped by the broker's clock.
        """
        ensure_topics(self._connection, {topic: settings or {}}, partitions, urgent=True)

    def read(self, topic: str, start: Mapping[int, int] | None = None) -> Iterator[tuple[int, Record]]:
        """Yields each committed record that `topic` holds now, after its partition's number.

        `start` gives the first offset for some partitions, and the others are read whole. A record has `offset`,
        `timestamp` (in milliseconds), `key`, `value` and `headers`. Raises EmberlogError if the topic is missing, or
        if an offset is damaged or was deleted.
        """
        with Cluster(self._connection) as cluster:
            found = cluster.retrying(lambda: cluster.topics([topic])).get(topic)
            if found is None:
                raise EmberlogError(f"there is no topic {topic}")
            partitions = [TopicPartition(topic, number) for number in sorted(found.leaders)]
            for each, held in offset_ranges(cluster, partitions).items():
                offsets = range((start or {}).get(each.partition, held.start), held.stop)
                for record in RangeReader.of(cluster, each, found.id).records(offsets):
                    yield each.partition, record


def client_config(bootstrap_servers: str | None = None, registry_url: str | None = None) -> ClientConfig:
    """Returns a maker of confluent-kafka's clients and their settings, secured as the client file says.

    `bootstrap_servers` and `registry_url` default to the environment's, then the file's, then `emberlog up`'s.
    """
    return ClientConfig(Connection.find(bootstrap_servers, registry_url))
