"""The `_schemas` topic as a list of records that can be read to its end and appended to."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, ResourceType

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster, check_access
from emberlog_common.kafka.client.cluster import TopicPartition as Partition
from emberlog_common.kafka.client.reading import LATEST, list_offsets
from emberlog_common.kafka.confluent import kafka_settings
from emberlog_common.kafka.connection import Connection
from emberlog_registry.errors import Code, InvalidSchemaError, RegistryError, RegistryUnavailableError
from emberlog_registry.store.records import Record

TOPIC = "_schemas"
TIMEOUT = 15.0  # seconds
_ANSWER_TIMEOUT = 5.0
_PARTITION = Partition(TOPIC, 0)
_NEEDS = "not authorized: the registry needs Create, Read, Write and DescribeConfigs on that topic"

_client_log = logging.getLogger(f"{__name__}.librdkafka")
_client_log.addHandler(logging.NullHandler())
_client_log.propagate = False  # each failure that matters reaches a caller as an error


class SchemasTopic:
    def __init__(self, connection: Connection) -> None:
        self._connection = replace(connection, client_id="emberlog-registry")
        self._servers = connection.bootstrap_servers
        self.position = 0
        self._unread: list[Record] = []
        self._idle: list[Cluster] = []  # one for each thread that has asked at the same time
        check_access(connection)
        common: dict[str, Any] = {
            **kafka_settings(connection),
            "client.id": "emberlog-registry",
            "reconnect.backoff.max.ms": 1000,
            "topic.metadata.refresh.interval.ms": 2000,  # nothing else tells that a silent leader was replaced
            "log_level": 0,
            "logger": _client_log,
        }
        with ExitStack() as undo, self._failures("open"):
            self._admin = AdminClient(common)
            self._ensure_topic()
            # A resend must store nothing: a second copy of a sequenced record would replace the first at compaction.
            self._producer_settings = common | {
                "enable.idempotence": True,
                "linger.ms": 0,
                "message.timeout.ms": int(TIMEOUT * 1000),
            }
            self._producer = self._new_producer()
            # The client insists on a group id, but we never join the group or commit.
            self._consumer = Consumer(
                common
                | {"group.id": "emberlog-registry", "enable.auto.commit": False, "enable.partition.eof": True}
                | {"auto.offset.reset": "error", "fetch.error.backoff.ms": 50, "fetch.wait.max.ms": 250}
            )
            undo.callback(self._consumer.close)
            self._consumer.list_topics(TOPIC, TIMEOUT)  # with no leader known, `assign` backs off for half a second
            self._consumer.assign([TopicPartition(TOPIC, 0, OFFSET_BEGINNING)])
            undo.pop_all()

    def end_offset(self, timeout: float) -> int:
        position = self.position
        end = self._ask_for_end(timeout)
        if end < position:
            raise RegistryUnavailableError(
                f"{TOPIC} ends at offset {end}, but {position} was read before: restore it, or restart the registry"
            )
        return end

    def read_to(self, end: int, timeout: float) -> list[Record]:
        """The records not yet given out. `timeout` bounds each wait, not the whole read."""
        deadline = time.monotonic() + timeout
        while self.position < end:
            if time.monotonic() > deadline:
                raise RegistryUnavailableError(f"can't read {TOPIC} at {self._servers}: no data for {timeout:g} s")
            message = self._consumer.poll(0.1)
            if message is None:
                continue
            error, offset = message.error(), message.offset() or 0
            if error is None:
                self._unread.append(Record(message.key() or b"", message.value()))
                self.position, deadline = offset + 1, time.monotonic() + timeout
            elif error.code() == KafkaError._PARTITION_EOF:
                self.position = max(self.position, offset)
            elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise RegistryUnavailableError(f"can't read {TOPIC} at {self._servers}: {_NEEDS}")
        records, self._unread = self._unread, []
        return records

    def append(self, records: Sequence[Record]) -> None:
        """One at a time, so that a failure leaves a prefix. The record that failed may be stored all the same."""
        outcomes: list[KafkaError | None] = []
        with self._failures("write"):
            for record in records:
                self._producer.produce(
                    TOPIC, record.value, record.key, partition=0, on_delivery=lambda error, _: outcomes.append(error)
                )
                self._producer.flush()
                if error := outcomes.pop():
                    self._producer = self._new_producer()  # its sequence numbers may be out of step for good
                    raise KafkaException(error)

    def close(self) -> None:
        self._consumer.close()
        for cluster in self._idle:
            cluster.close()
        del self._producer, self._admin

    def _new_producer(self) -> Producer:
        producer = Producer(self._producer_settings)
        with suppress(KafkaException):
            producer.list_topics(TOPIC, 1)  # or the first write waits half a second for its producer id
        return producer

    def _ask_for_end(self, timeout: float) -> int:
        """Through our own client: librdkafka's admin call neither follows a leader that moves, nor says so."""
        connection = replace(self._connection, request_timeout=min(timeout, _ANSWER_TIMEOUT), patience=timeout)
        try:
            cluster = self._idle.pop()
        except IndexError:
            cluster = Cluster(connection, known_to_exist=True)
        cluster.connection = connection
        try:
            return cluster.retrying(lambda: list_offsets(cluster, {_PARTITION: LATEST}, committed=False))[_PARTITION]
        except EmberlogError as error:
            raise RegistryUnavailableError(f"can't reach {TOPIC}: {error}") from None
        finally:
            self._idle.append(cluster)

    def _ensure_topic(self) -> None:
        cluster = self._admin.list_topics(timeout=TIMEOUT)
        if TOPIC not in cluster.topics:
            # An id that a power cut took back would be given again, so each write is synced.
            config = {"cleanup.policy": "compact", "flush.messages": "1"}
            topic = NewTopic(TOPIC, 1, min(3, len(cluster.brokers)), config=config)
            try:
                self._admin.create_topics([topic], request_timeout=TIMEOUT)[TOPIC].result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise
        elif (count := len(cluster.topics[TOPIC].partitions)) > 1:
            raise RegistryError(f"{TOPIC} has {count} partitions, and the registry needs exactly one")
        elif (policy := self._cleanup_policy()) != "compact":
            raise RegistryError(f"{TOPIC} has cleanup.policy={policy}, which would lose schemas: set it to compact")

    def _cleanup_policy(self) -> str:
        resource = ConfigResource(ResourceType.TOPIC, TOPIC)
        (answer,) = self._admin.describe_configs([resource], request_timeout=TIMEOUT).values()
        return str(answer.result()["cleanup.policy"].value)

    @contextmanager
    def _failures(self, action: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as failure:
            error = failure.args[0]
            if error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
                raise InvalidSchemaError(f"the schema is too large for {TOPIC}", Code.SCHEMA_TOO_LARGE) from None
            reason = "no broker answers there" if error.code() == KafkaError._TRANSPORT else error.str()
            if error.code() in (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED):
                reason = _NEEDS
            raise RegistryUnavailableError(f"can't {action} {TOPIC} at {self._servers}: {reason}") from None
