"""Sends dead letters back, once.

Letters and the ledger's entry for them go in one transaction. Every run on a topic has the same transactional id, so
starting one settles what a crashed run left open and fences a run that is still going. Only then is the ledger read.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.confluent import explain_error, new_producer
from emberlog_common.kafka.records.compression import MAX_DECOMPRESSED_BYTES
from emberlog_common.kafka.topics import ensure_topics
from emberlog_connectors.errors import OptionError
from emberlog_connectors.formats.writers import written_message
from emberlog_connectors.framed.frames import HEADERS, schema_id_of
from emberlog_pipelines.dead_letters.headers import headers_of
from emberlog_pipelines.dead_letters.letters import DeadLetterTopic, Letter, RecordGoneError, find_topic
from emberlog_pipelines.stages.messages import REDRIVE_HEADER
from emberlog_registry.client import NotFoundError

_LETTERS_PER_TRANSACTION = 10_000
_BYTES_PER_TRANSACTION = 16 * 2**20
_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)
_PURGED = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)  # what an abort does to records, and never its cause
_LEDGER_SETTINGS = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_ANY_PARTITION = -1
_TIMEOUT = 30


class Redrive:
    def __init__(self, topic: DeadLetterTopic) -> None:
        self._topic, self.sent, connection = topic, 0, topic.cluster.connection
        self.without_headers = 0  # of the letters sent, those whose records could not be found in the log
        self._partition_count = cache(lambda name: len(find_topic(topic.cluster, name).leaders))
        ensure_topics(connection, {topic.ledger: _LEDGER_SETTINGS}, partitions=1)
        limits = {"message.max.bytes": MAX_DECOMPRESSED_BYTES, "socket.timeout.ms": _TIMEOUT * 1000}
        # A record may have fitted its topic only because it was compressed. Every consumer can read gzip.
        settings = {"transactional.id": topic.ledger, "compression.type": "gzip", **limits}
        try:
            self._producer: Any = new_producer(connection, settings)
            self._producer.init_transactions(2 * _TIMEOUT)
        except KafkaException as failure:
            raise EmberlogError(f"can't start the redrive: {explain_error(failure.args[0])}") from None

    def send(self, letters: Iterable[Letter]) -> Iterator[int]:
        """Yields the running total after each commit. A letter whose record is gone fails it, but only at the end."""
        gone: list[RecordGoneError] = []
        try:
            for some in _transactions(self._with_records(letters, gone)):
                self._commit(some)
                self.sent += len(some)
                yield self.sent
        except EmberlogError as error:
            raise EmberlogError(f"{error} (letters sent back: {self.sent:,}; a new run sends only the rest)") from None
        if gone:
            raise RecordGoneError(f"{gone[0]} (letters sent back: {self.sent:,}; left for that reason: {len(gone):,})")

    def _with_records(self, letters: Iterable[Letter], gone: list[RecordGoneError]) -> Iterator[Letter]:
        for letter in letters:
            try:
                yield self._topic.with_record(letter)
            except RecordGoneError as error:
                gone.append(error)

    def _as_produced(self, key: bytes | None) -> tuple[bytes | None, list[tuple[str, bytes]]]:
        """Moves a key's GUID back into its header, since compaction knows a key by its bytes."""
        if key and isinstance(guid := schema_id_of(key), str):
            with suppress(NotFoundError, OptionError):  # then the key only looks framed
                _, size = written_message(self._topic.cluster.connection, guid, key)
                return key[size:], [(HEADERS["key"], key[:size])]
        return key, []

    def _commit(self, letters: list[Letter]) -> None:
        producer, refusals = self._producer, list[str]()
        partitions = [
            one.partition if one.partition < self._partition_count(one.topic) else _ANY_PARTITION for one in letters
        ]

        keys = [self._as_produced(one.key) for one in letters]
        own_headers = headers_of(self._topic.cluster, letters)

        def note(error: KafkaError | None, message: Any) -> None:
            if error and error.code() not in _PURGED:
                refusals.append(f"can't write to {message.topic()!r}: {explain_error(error)}")

        try:
            producer.begin_transaction()
            for one, partition, (key, frames) in zip(letters, partitions, keys, strict=True):
                headers = [*own_headers.get(one.id, ()), (REDRIVE_HEADER, one.reason), *frames]
                producer.produce(one.topic, one.value, key, partition, note, headers=headers)
            producer.produce(self._topic.ledger, self._topic.ledger_entry(letters), on_delivery=note)
            producer.commit_transaction(2 * _TIMEOUT)
        except (KafkaException, SystemError) as failure:  # the latter wraps a fatal error among delivery reports
            error = (failure.__cause__ or failure).args[0]
            with suppress(KafkaException, SystemError):  # an open transaction would hold up the topic's readers
                producer.abort_transaction(_TIMEOUT)
            if (isinstance(error, KafkaError) and error.code() in _FENCED) or "fenced" in explain_error(error):
                raise EmberlogError(f"another redrive of {self._topic.name!r} has taken over") from None
            raise EmberlogError(refusals[0] if refusals else f"can't redrive: {explain_error(error)}") from None
        self.without_headers += len(letters) - len(own_headers)


def _transactions(letters: Iterable[Letter]) -> Iterator[list[Letter]]:
    group, size = list[Letter](), 0
    for letter in letters:
        group.append(letter)
        size += len(letter.value or b"") + len(letter.key or b"")
        if len(group) == _LETTERS_PER_TRANSACTION or size >= _BYTES_PER_TRANSACTION:
            yield group
            group, size = [], 0
    if group:
        yield group
