"""Reads a dead-letter topic, and the ledger of its letters that were sent back."""

import hashlib
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from emberlog.admin.client import Admin, CommandError, Partition, failing_as
from emberlog.cli.output import printable
from emberlog.cli.positions import Position
from emberlog.records.decoding import PATIENCE
from emberlog.records.receiver import Receiver
from emberlog_connectors.formats import Format
from emberlog_pipelines.schemas import DEAD_LETTER
from emberlog_registry.client import NotFoundError, RegistryClient

Place = tuple[int, int]  # a letter's own partition and offset

_LEDGER_PREFIX = "_emberlog_redriven_"
_LEDGER_VERSION = 1
_MAX_TOPIC_NAME = 249
_START = Position("start")


class Letter(NamedTuple):
    place: Place
    redriven: bool
    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    reason: str
    detail: str


class Selection(NamedTuple):
    places: frozenset[Place]
    reasons: Collection[str]
    source: str | None
    text: str
    since: int | None
    until: int | None

    def admits(self, letter: Letter) -> bool:
        return (
            (not self.reasons or letter.reason in self.reasons)
            and self.source in (None, letter.topic)
            and self.text in letter.detail
            and (self.since is None or letter.timestamp_ms >= self.since)
            and (self.until is None or letter.timestamp_ms < self.until)
        )


class _Entry(msgspec.Struct):
    """One transaction's letters. The id keeps it from applying to a later topic of the same name."""

    version: int
    topic_id: str
    places: list[Place]


class Mailbox:
    def __init__(self, admin: Admin, topic: str) -> None:
        self._admin, self.topic = admin, topic
        self._topic_id = str(admin.describe_topic(topic).topic_id)
        self.ledger = _LEDGER_PREFIX + topic
        if len(self.ledger) > _MAX_TOPIC_NAME:
            self.ledger = _LEDGER_PREFIX + hashlib.sha256(topic.encode()).hexdigest()
        with RegistryClient(admin.connection, PATIENCE) as registry:
            if not _holds(DEAD_LETTER["name"], registry, topic):
                raise CommandError(f"{topic!r} is not a dead-letter topic: `emberlog dlq list` names those that are")
        self._decoder = Format("avro", DEAD_LETTER).decoder(admin.connection)

    def letters(self, selection: Selection) -> Iterator[Letter]:
        """Those that are in the topic now, so that a record which fails again is not picked up again."""
        redriven = self.redriven()
        found = self._at(selection.places, redriven) if selection.places else self._all(redriven)
        yield from filter(selection.admits, found)

    def entry(self, letters: Iterable[Letter]) -> bytes:
        return msgspec.json.encode(_Entry(_LEDGER_VERSION, self._topic_id, [letter.place for letter in letters]))

    def redriven(self, among: set[Place] | None = None) -> set[Place]:
        places: set[Place] = set()
        if self.ledger not in _topics(self._admin):
            return places
        for messages in self._batches(self._admin.partitions(self.ledger), _START):
            for message in messages:
                try:
                    entry = msgspec.json.decode(message.value() or b"", type=_Entry)
                except msgspec.DecodeError:
                    entry = None
                if entry is None or entry.version != _LEDGER_VERSION:
                    raise CommandError(f"offset {message.offset()} of {self.ledger} can't be read by this version")
                if entry.topic_id == self._topic_id:
                    places.update(entry.places if among is None else among.intersection(entry.places))
        return places

    def _all(self, redriven: set[Place]) -> Iterator[Letter]:
        for messages in self._batches(self._admin.partitions(self.topic), _START):
            yield from self._decode(messages, redriven)

    def _at(self, places: frozenset[Place], redriven: set[Place]) -> list[Letter]:
        """All are found before any is returned, so a mistyped id sends nothing."""
        found: dict[Place, Letter] = {}
        for partition in self._admin.partitions(self.topic, [number for number, _ in places]):
            offsets = {offset for number, offset in places if number == partition.number}
            for messages in self._batches([partition], Position("offset", min(offsets))):
                wanted = [message for message in messages if message.offset() in offsets]
                found |= {letter.place: letter for letter in self._decode(wanted, redriven)}
                if messages and messages[-1].offset() >= max(offsets):
                    break
        if missing := places - found.keys():
            raise CommandError("{!r} has no letter {}:{}".format(self.topic, *min(missing)))
        return list(found.values())

    def _decode(self, messages: list[Any], redriven: set[Place]) -> Iterator[Letter]:
        values, errors = self._decoder.decode(pa.array([message.value() for message in messages], pa.binary()))
        for message, fields, error in zip(messages, values.to_pylist(), errors.to_pylist(), strict=True):
            place = message.partition(), message.offset()
            if fields:
                yield Letter(place, place in redriven, *(fields[name] for name in Letter._fields[2:]))
            elif error:
                print(printable("warning: {}:{} is not a dead letter: {}".format(*place, error)), file=sys.stderr)

    def _batches(self, partitions: Sequence[Partition], start: Position) -> Iterator[list[Any]]:
        with Receiver(self._admin, partitions, start, None, until_end=True, uncommitted=False) as receiver:
            yield from receiver.batches(None)


def dead_letter_topics(admin: Admin) -> list[str]:
    return topics_holding(DEAD_LETTER["name"], admin)


def topics_holding(record_name: str, admin: Admin) -> list[str]:
    """The topics whose latest value schema is an Avro record of this name."""
    with RegistryClient(admin.connection, PATIENCE) as registry:
        subjects = set(registry.subjects())
        typed = (topic for topic in _topics(admin) if f"{topic}-value" in subjects)
        return [topic for topic in typed if _holds(record_name, registry, topic)]


def _topics(admin: Admin) -> list[str]:
    with failing_as("list topics"):
        return sorted(admin.client.list_topics(timeout=30).topics)


def _holds(record_name: str, registry: RegistryClient, topic: str) -> bool:
    try:
        latest = registry.latest(f"{topic}-value")
    except NotFoundError:
        return False
    schema = latest.schema if latest.schema_type == "AVRO" else None
    return isinstance(schema, dict) and str(schema.get("name")).rpartition(".")[2] == record_name
