"""The services' way to the cluster: its topics, where they end, and confirmed writes."""

import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, NamedTuple

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec

from emberlog import EmberlogError, client_config
from emberlog_orders import model

SHARDS = 8  # the partitions of the topic of emails, and so the most mailers that work at once
RECORD_VERSION = b"\x01"  # opens each value of the topics that are not Avro

Partition = tuple[str, int]
Offsets = dict[Partition, int]

_ASK_SECONDS = 5
_PAUSE_SECONDS = 0.05
_WRITE_SECONDS = 10
_KEPT = {"cleanup.policy": "compact"}
_OWN_TOPICS: dict[str, tuple[int, dict[str, str]]] = {
    model.CLAIMS: (1, {}),  # not compacted: the first record of a key counts
    model.EMAILS: (SHARDS, _KEPT),
    model.FORGOTTEN: (1, _KEPT | {"flush.messages": "1"}),
}


class LogUnavailableError(EmberlogError):
    """A write that ends in this may still have reached the log."""


class Written(NamedTuple):
    partition: int
    offset: int


class LogClient:
    def __init__(self, bootstrap_servers: str, registry_url: str) -> None:
        self._config = config = client_config(bootstrap_servers, registry_url)
        config.check()
        self.bootstrap_servers, self.registry_url = bootstrap_servers, registry_url
        self.registry: dict[str, Any] = config.registry | {"timeout": _ASK_SECONDS, "max.retries": 0}
        self._admin, self._producer = config.admin(), self._new_producer()
        self._closed = threading.Event()
        self._reports = threading.Thread(target=self._report_deliveries, name="deliveries", daemon=True)
        self._reports.start()

    def close(self) -> None:
        self._closed.set()
        self._reports.join()

    def missing(self, topics: Collection[str]) -> set[str]:
        with self._asking():
            return set(topics) - self._admin.list_topics(timeout=30).topics.keys()

    def create_own_topics(self, topics: Collection[str]) -> None:
        for name in _OWN_TOPICS.keys() & topics:
            self._config.ensure_topic(name, *_OWN_TOPICS[name])

    def partitions(self, topics: Collection[str]) -> dict[Partition, str]:
        """Each with its topic's id."""
        with self._asking():
            answers = self._admin.describe_topics(TopicCollection(list(topics)), request_timeout=_ASK_SECONDS)
            described = [answer.result() for answer in answers.values()]
        return {(topic.name, each.id): str(topic.topic_id) for topic in described for each in topic.partitions}

    def ends(self, partitions: Collection[Partition], *, committed: bool = True) -> Offsets:
        """While a leader moves, the client may give OFFSET_INVALID and no error. Those partitions are asked again."""
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        ends: Offsets = {}
        deadline = time.monotonic() + _ASK_SECONDS
        while True:
            wanted = {TopicPartition(*each): OffsetSpec.latest() for each in partitions if each not in ends}
            with self._asking():
                answers = self._admin.list_offsets(wanted, isolation_level=level, request_timeout=_ASK_SECONDS)
                found = {(asked.topic, asked.partition): answer.result().offset for asked, answer in answers.items()}
            ends |= {each: offset for each, offset in found.items() if offset >= 0}
            if not (unknown := set(partitions) - ends.keys()):
                return ends
            if time.monotonic() > deadline:
                raise LogUnavailableError("no leader says where {}-{} ends".format(*min(unknown)))
            time.sleep(_PAUSE_SECONDS)

    def consumer(self, group: str, **settings: Any) -> Consumer:
        return self._config.consumer(group, {name.replace("_", "."): value for name, value in settings.items()})

    def read(self, topic: str, offset: int) -> bytes:
        """Returns one value of a topic that has one partition."""
        try:
            _, record = next(self._config.read(topic, {0: offset}), (0, None))
        except EmberlogError as failure:
            raise LogUnavailableError(str(failure)) from None
        if record is None or record.offset != offset:
            raise LogUnavailableError(f"offset {offset} of {topic} can't be read")
        return record.value or b""

    def write(self, topic: str, key: bytes, value: bytes, partition: int = -1) -> Future[Written]:
        """The future is done once every in-sync replica has the record."""
        written: Future[Written] = Future()
        written.set_running_or_notify_cancel()

        def report(error: KafkaError | None, message: Message) -> None:
            if error:
                written.set_exception(LogUnavailableError(f"writing to {topic} failed: {error.str()}"))
            else:
                written.set_result(Written(message.partition() or 0, message.offset() or 0))

        try:
            with self._asking():
                self._producer.produce(topic, value, key, partition, on_delivery=report)
        except BufferError:
            raise LogUnavailableError("too many writes are waiting for the log") from None
        return written

    def _new_producer(self) -> Producer:
        return self._config.producer({"linger.ms": 0, "delivery.timeout.ms": _WRITE_SECONDS * 1000})

    def _report_deliveries(self) -> None:
        while not self._closed.is_set():
            try:
                self._producer.poll(0.1)
            except (KafkaException, SystemError):  # after a fatal error, a producer takes no more
                self._producer = self._new_producer()

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as failure:
            raise LogUnavailableError(f"the log at {self.bootstrap_servers}: {failure.args[0].str()}") from None
