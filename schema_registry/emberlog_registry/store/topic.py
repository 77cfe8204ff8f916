"""The `_schemas` topic as a list of records that can be read to its end and appended to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from confluent_kafka import KafkaError, KafkaException, Producer

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition, check_access
from emberlog_common.kafka.client.errors import DENIED, AccessError
from emberlog_common.kafka.client.reading import EARLIEST, LATEST, list_offsets
from emberlog_common.kafka.confluent import new_producer
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.ranges import RangeReader
from emberlog_common.kafka.topics import describe_settings, ensure_topics
from emberlog_registry.errors import Code, InvalidSchemaError, RegistryError, RegistryUnavailableError
from emberlog_registry.store.records import SchemasRecord

TOPIC = "_schemas"
TIMEOUT = 15.0  # seconds
_ANSWER_TIMEOUT = 5.0
_PARTITION = TopicPartition(TOPIC, 0)
# An id that a power cut took back would be given again, so each write is synced.
_SETTINGS = {"cleanup.policy": "compact", "flush.messages": "1"}
_NEEDS = "the registry needs Create, Read, Write and DescribeConfigs on that topic"


class SchemasTopic:
    def __init__(self, connection: Connection) -> None:
        self._connection = replace(connection, client_id="emberlog-registry")
        self.position = 0
        self._idle: list[Cluster] = []  # one for each thread that has asked at the same time
        check_access(connection)
        with self._asking("open", TIMEOUT) as cluster:
            found = cluster.retrying(lambda: cluster.topics([TOPIC])).get(TOPIC)
            if found is None:
                ensure_topics(self._connection, {TOPIC: _SETTINGS}, partitions=1, urgent=True)
            policy = describe_settings(cluster, TOPIC)["cleanup.policy"].value
            cluster.close()
        if found and len(found.leaders) > 1:
            raise RegistryError(f"{TOPIC} has {len(found.leaders)} partitions, and the registry needs exactly one")
        if policy != "compact":
            raise RegistryError(f"{TOPIC} has cleanup.policy={policy}, which would lose schemas: set it to compact")
        self._producer = self._new_producer()

    def end_offset(self, timeout: float) -> int:
        position = self.position
        with self._asking("reach", timeout) as cluster:
            end = _offset(cluster, LATEST)
        if end < position:
            raise RegistryUnavailableError(
                f"{TOPIC} ends at offset {end}, but {position} was read before: restore it, or restart the registry"
            )
        return end

    def read_to(self, end: int, timeout: float) -> list[SchemasRecord]:
        """Returns the records not yet given out. `timeout` bounds each wait, not the whole read."""
        if self.position >= end:
            return []
        with self._asking("read", timeout) as cluster:
            offsets = range(self.position or _offset(cluster, EARLIEST), end)
            records = [
                SchemasRecord(one.key or b"", one.value) for one in RangeReader.of(cluster, _PARTITION).records(offsets)
            ]
        self.position = end
        return records

    def append(self, records: Sequence[SchemasRecord]) -> None:
        """Writes one at a time, so that a failure leaves a prefix. The record that failed may be stored even so."""
        outcomes: list[KafkaError | None] = []
        try:
            for record in records:
                self._producer.produce(
                    TOPIC, record.value, record.key, partition=0, on_delivery=lambda error, _: outcomes.append(error)
                )
                self._producer.flush()
                if error := outcomes.pop():
                    self._producer = self._new_producer()  # its sequence numbers may be out of step for good
                    raise KafkaException(error)
        except KafkaException as failure:
            refusal = failure.args[0]
            if refusal.code() == KafkaError.MSG_SIZE_TOO_LARGE:
                raise InvalidSchemaError(f"the schema is too large for {TOPIC}", Code.SCHEMA_TOO_LARGE) from None
            raise self._unavailable(
                "write", f"not authorized: {_NEEDS}" if refusal.code() in DENIED else refusal.str()
            ) from None

    def close(self) -> None:
        for cluster in self._idle:
            cluster.close()
        del self._producer

    def _new_producer(self) -> Producer:
        """It is idempotent, which matters here: a resent copy of a record would replace the first at compaction."""
        producer = new_producer(self._connection, {"linger.ms": 0, "message.timeout.ms": int(TIMEOUT * 1000)})
        with suppress(KafkaException):
            producer.list_topics(TOPIC, 1)  # or the first write waits half a second for its producer id
        return producer

    @contextmanager
    def _asking(self, action: str, timeout: float) -> Iterator[Cluster]:
        try:
            cluster = self._idle.pop()
        except IndexError:
            cluster = Cluster(self._connection, known_to_exist=True)
        cluster.connection = replace(self._connection, request_timeout=min(timeout, _ANSWER_TIMEOUT), patience=timeout)
        try:
            yield cluster
        except EmberlogError as error:
            raise self._unavailable(
                action, f"{error}; {_NEEDS}" if isinstance(error, AccessError) else str(error)
            ) from None
        finally:
            self._idle.append(cluster)

    def _unavailable(self, action: str, reason: str) -> RegistryUnavailableError:
        return RegistryUnavailableError(f"can't {action} {TOPIC} at {self._connection.bootstrap_servers}: {reason}")


def _offset(cluster: Cluster, time: int) -> int:
    return cluster.retrying(lambda: list_offsets(cluster, {_PARTITION: time}, committed=False))[_PARTITION]
