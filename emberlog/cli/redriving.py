"""Sends dead letters back, once.

Letters and the ledger's entry for them go in one transaction. Every run on a topic has the same transactional id, so
starting one settles what a crashed run left open and fences a run that is still going. Only then is the ledger read.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.cimpl import NewTopic

from emberlog.admin.client import REQUEST_TIMEOUT, Admin, CommandError, explain, failing_as, results
from emberlog.cli.letters import Letter, Mailbox

HEADER = "emberlog.redrive"

_LETTERS_PER_TRANSACTION = 10_000
_BYTES_PER_TRANSACTION = 16 * 2**20
_MAX_RECORD_BYTES = 100 * 2**20
_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)
_PURGED = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)  # what an abort does to records, and never its cause
_LEDGER_SETTINGS = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_ANY = -1


class Redrive:
    def __init__(self, admin: Admin, mailbox: Mailbox) -> None:
        self._mailbox, self.sent = mailbox, 0
        self._partition_count = cache(lambda topic: len(admin.partitions(topic)))
        settings = {
            "transactional.id": mailbox.ledger,
            "partitioner": "murmur2_random",
            "message.max.bytes": _MAX_RECORD_BYTES,
            "socket.timeout.ms": REQUEST_TIMEOUT * 1000,
        }
        with failing_as("start the redrive"):
            try:
                results(admin.client.create_topics([NewTopic(mailbox.ledger, 1, _ANY, config=_LEDGER_SETTINGS)]))
            except KafkaException as refusal:
                if refusal.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise
            self._producer: Any = Producer(admin.settings | settings)
            self._producer.init_transactions(2 * REQUEST_TIMEOUT)

    def send(self, letters: Iterable[Letter]) -> Iterator[int]:
        """Yields the running total after each commit."""
        try:
            for some in _groups(letters):
                self._commit(some)
                self.sent += len(some)
                yield self.sent
        except CommandError as error:
            raise CommandError(f"{error} (letters sent back: {self.sent:,}; a new run sends only the rest)") from None

    def _commit(self, letters: list[Letter]) -> None:
        producer, refusals = self._producer, list[str]()
        partitions = [one.partition if one.partition < self._partition_count(one.topic) else _ANY for one in letters]

        def note(error: KafkaError | None, message: Any) -> None:
            if error and error.code() not in _PURGED:
                refusals.append(f"can't write to {message.topic()!r}: {explain(error)}")

        try:
            producer.begin_transaction()
            for one, partition in zip(letters, partitions, strict=True):
                producer.produce(one.topic, one.value, one.key, partition, note, headers=[(HEADER, one.reason)])
            producer.produce(self._mailbox.ledger, self._mailbox.entry(letters), on_delivery=note)
            producer.commit_transaction(2 * REQUEST_TIMEOUT)
        except (KafkaException, SystemError) as failure:  # the latter wraps a fatal error among delivery reports
            error = (failure.__cause__ or failure).args[0]
            with suppress(KafkaException, SystemError):  # an open transaction would hold up the topic's readers
                producer.abort_transaction(REQUEST_TIMEOUT)
            if (isinstance(error, KafkaError) and error.code() in _FENCED) or "fenced" in explain(error):
                raise CommandError(f"another redrive of {self._mailbox.topic!r} has taken over") from None
            raise CommandError(refusals[0] if refusals else f"can't redrive: {explain(error)}") from None


def _groups(letters: Iterable[Letter]) -> Iterator[list[Letter]]:
    group, size = list[Letter](), 0
    for letter in letters:
        group.append(letter)
        size += len(letter.value or b"") + len(letter.key or b"")
        if len(group) == _LETTERS_PER_TRANSACTION or size >= _BYTES_PER_TRANSACTION:
            yield group
            group, size = [], 0
    if group:
        yield group
