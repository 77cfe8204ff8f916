"""Reads a dead-letter topic, and the ledger of its letters that were sent back."""

import hashlib
import logging
from base64 import b64encode
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import msgspec
import pyarrow as pa

from emberlog_common import logs
from emberlog_common.defaults import INTERACTIVE_PATIENCE
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster, TopicMetadata, TopicPartition
from emberlog_common.kafka.client.reading import offset_ranges
from emberlog_common.kafka.ranges import OffsetsDeletedError, RangeReader
from emberlog_common.kafka.records.record import Record
from emberlog_common.text import printable
from emberlog_connectors.formats import Format
from emberlog_connectors.framed.frames import with_frame
from emberlog_pipelines.schemas import DEAD_LETTER
from emberlog_pipelines.stages.oversize import record_size, size_pointed_to
from emberlog_registry.client import NotFoundError, RegistryClient

LetterId = tuple[int, int]  # a letter's own partition and offset

_LEDGER_PREFIX = "_emberlog_redriven_"
_LEDGER_VERSION = 1
_MAX_TOPIC_NAME = 249
_DECODED_TOGETHER = 1000


class RecordGoneError(EmberlogError):
    """A letter only points to its record, and the log no longer has that."""


class Letter(NamedTuple):
    id: LetterId
    redriven: bool
    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    reason: str
    detail: str

    @property
    def is_copy(self) -> bool:
        """Tells whether the letter holds its record. If not, it only points to it."""
        return size_pointed_to(self.value, self.detail) is None


class LetterFilter(NamedTuple):
    ids: frozenset[LetterId] = frozenset()  # empty for all letters
    reasons: Collection[str] = ()
    source: str | None = None
    text: str = ""
    since: int | None = None
    until: int | None = None

    def admits(self, letter: Letter) -> bool:
        return (
            (not self.reasons or letter.reason in self.reasons)
            and self.source in (None, letter.topic)
            and self.text in letter.detail
            and (self.since is None or letter.timestamp_ms >= self.since)
            and (self.until is None or letter.timestamp_ms < self.until)
        )


class _LedgerEntry(msgspec.Struct):
    """Lists the letters of one transaction. The topic's id keeps it from applying to a later topic of the same name."""

    version: int
    topic_id: str  # in base64, with no padding
    places: list[LetterId]


class DeadLetterTopic:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self.cluster, self.name = cluster, name
        topic_id = find_topic(cluster, name).id
        self._topic_id = b64encode(topic_id.bytes if topic_id else bytes(16)).decode().rstrip("=")
        self.ledger = _LEDGER_PREFIX + name
        if len(self.ledger) > _MAX_TOPIC_NAME:
            self.ledger = _LEDGER_PREFIX + hashlib.sha256(name.encode()).hexdigest()
        with RegistryClient(cluster.connection, INTERACTIVE_PATIENCE) as registry:
            if not _holds(DEAD_LETTER["name"], registry, name):
                raise EmberlogError(f"{name!r} is not a dead-letter topic: `emberlog dlq list` names those that are")

    def letters(self, wanted: LetterFilter) -> Iterator[Letter]:
        """Yields only letters that are in the topic now, so that a record which fails again is not picked up again."""
        found: Iterable[Letter] = self._decoded(wanted.ids)
        if wanted.ids:  # all are found before any is yielded, so a mistyped id sends nothing
            found = list(found)
            if missing := wanted.ids - {letter.id for letter in found}:
                raise EmberlogError("{!r} has no letter {}:{}".format(self.name, *min(missing)))
        yield from filter(wanted.admits, found)

    def waiting(self, wanted: LetterFilter) -> Iterator[Letter]:
        """Reads nothing until the first letter is asked for, by when a `Redrive` has fenced every other."""
        return (letter for letter in self.letters(wanted) if not letter.redriven)

    def with_record(self, letter: Letter) -> Letter:
        """Returns the letter with its record's key and value, which come from the log if it only points to them."""
        if (size := size_pointed_to(letter.value, letter.detail)) is None:
            return letter
        cluster, partition = self.cluster, TopicPartition(letter.topic, letter.partition)
        topic = cluster.retrying(lambda: cluster.topics([letter.topic])).get(letter.topic)
        exists = topic is not None and letter.partition in topic.leaders
        if exists and letter.offset in offset_ranges(cluster, [partition])[partition]:
            with suppress(OffsetsDeletedError):
                for record in RangeReader.of(cluster, partition).records(range(letter.offset, letter.offset + 1)):
                    framed = [with_frame(part, getattr(record, part), record.headers) for part in ("key", "value")]
                    for key, value in (framed, (record.key, record.value)):
                        # A later topic of the same name has another record at that offset.
                        if (record.timestamp, record_size(key, value)) == (letter.timestamp_ms, size):
                            return letter._replace(key=key, value=value)
        raise RecordGoneError(
            "letter {}:{} only points to its record, ".format(*letter.id)
            + f"which is no longer at offset {letter.offset} of {partition}"
        )

    def ledger_entry(self, letters: Iterable[Letter]) -> bytes:
        return msgspec.json.encode(_LedgerEntry(_LEDGER_VERSION, self._topic_id, [letter.id for letter in letters]))

    def redriven(self, among: set[LetterId] | None = None) -> set[LetterId]:
        """Returns the letters that the ledger lists as sent back."""
        ids: set[LetterId] = set()
        for _, record in self._records(self.ledger) if self.ledger in _topic_names(self.cluster) else ():
            try:
                entry = msgspec.json.decode(record.value or b"", type=_LedgerEntry)
            except msgspec.DecodeError:
                entry = None
            if entry is None or entry.version != _LEDGER_VERSION:
                raise EmberlogError(f"offset {record.offset} of {self.ledger} can't be read by this version")
            if entry.topic_id == self._topic_id:
                ids.update(entry.places if among is None else among.intersection(entry.places))
        return ids

    def _decoded(self, only: Collection[LetterId]) -> Iterator[Letter]:
        redriven, records = self.redriven(), self._records(self.name, only)
        decoder = Format("avro", DEAD_LETTER).decoder(self.cluster.connection)
        while some := list(islice(records, _DECODED_TOGETHER)):
            values, errors = decoder.decode(pa.array([record.value for _, record in some], pa.binary()))
            for (id, _), fields, error in zip(some, values.to_pylist(), errors.to_pylist(), strict=True):
                if fields:
                    yield Letter(id, id in redriven, *(fields[name] for name in Letter._fields[2:]))
                elif error:
                    problem = printable("{}:{} is not a dead letter: {}".format(*id, error))
                    logs.say(problem, logging.WARNING, prefix="warning: ")

    def _records(self, topic: str, only: Collection[LetterId] = ()) -> Iterator[tuple[LetterId, Record]]:
        partitions = [TopicPartition(topic, index) for index in sorted(find_topic(self.cluster, topic).leaders)]
        for each, offsets in offset_ranges(self.cluster, partitions).items():
            if only:
                named = [offset for index, offset in only if index == each.partition and offset in offsets]
                offsets = range(min(named, default=0), max(named, default=-1) + 1)
            for record in RangeReader.of(self.cluster, each).records(offsets):
                if not only or (each.partition, record.offset) in only:
                    yield (each.partition, record.offset), record


def find_topic(cluster: Cluster, name: str) -> TopicMetadata:
    if found := cluster.retrying(lambda: cluster.topics([name])).get(name):
        return found
    raise EmberlogError(f"can't find topic {name!r}: Unknown topic or partition")


def dead_letter_topics(cluster: Cluster) -> list[str]:
    return topics_holding(cluster, DEAD_LETTER["name"])


def topics_holding(cluster: Cluster, record_name: str) -> list[str]:
    """Returns the topics whose latest value schema is an Avro record of this name."""
    with RegistryClient(cluster.connection, INTERACTIVE_PATIENCE) as registry:
        subjects = set(registry.subjects())
        typed = (topic for topic in _topic_names(cluster) if f"{topic}-value" in subjects)
        return [topic for topic in typed if _holds(record_name, registry, topic)]


def _topic_names(cluster: Cluster) -> list[str]:
    return sorted(topic.name for topic in cluster.retrying(cluster.metadata).topics)


def _holds(record_name: str, registry: RegistryClient, topic: str) -> bool:
    try:
        latest = registry.latest(f"{topic}-value")
    except NotFoundError:
        return False
    schema = latest.schema if latest.schema_type == "AVRO" else None
    return isinstance(schema, dict) and str(schema.get("name")).rpartition(".")[2] == record_name
