"""The keys of personal fields: a compacted topic of one partition, and each process's copy of it.

A record's key is the digest of a person's id followed by a random key id, so two writers that make a key for one
person at once can't overwrite each other. Both then read the topic, and use the one that came first.
"""

import hashlib
import os
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from uuid import UUID

from emberlog_common.clock import wall_clock_ms
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.reading import EARLIEST, LATEST
from emberlog_common.kafka.client.writing import produce
from emberlog_common.kafka.connection import Connection, Credentials
from emberlog_common.kafka.ranges import RangeReader
from emberlog_common.kafka.records.record import Record, build_batch
from emberlog_common.kafka.topics import describe_settings, ensure_topics, set_settings
from emberlog_connectors.source.logs import LogAccess, Logs, TopicInfo
from emberlog_connectors.source.opening import open_logs

Location = Connection | Path  # a broker, or a data directory

TOPIC = "_emberlog_keys"
PARTITION = TopicPartition(TOPIC, 0)
DIGEST_SIZE, KEY_ID_SIZE, SECRET_SIZE = 16, 12, 64
TOMBSTONE_SECONDS = 86_400

_VERSION = b"\x01"
_CHUNK_BYTES = 4 * 2**20
_RECORDS_PER_BATCH = 5000
_PATIENCE = 120  # seconds for a new leader's watermark to catch up
_DOUBTS = (0, 0.05, 0.15, 0.5)  # seconds

SETTINGS = {
    "cleanup.policy": "compact",
    "flush.messages": "1",  # data must never outlive a crash that its key did not
    "message.timestamp.type": "LogAppendTime",
    "delete.retention.ms": str(TOMBSTONE_SECONDS * 1000),
    "min.compaction.lag.ms": "0",
    "max.compaction.lag.ms": "3600000",  # so a forget that was interrupted still takes effect
    "file.delete.delay.ms": "0",
}


class KeyStoreError(EmberlogError):
    """The keys can't be read or written, which says nothing about any one record."""


def digest(person: str) -> bytes:
    return hashlib.sha256(person.encode()).digest()[:DIGEST_SIZE]


def keyring(location: Location) -> "Keyring":
    """Returns this process's one copy of the keys at that place."""
    return _keyring(replace(location, registry_url="") if isinstance(location, Connection) else location)


class Keyring:
    """Every use starts by reading what is new in the topic, so a forgotten key is never used again."""

    _is_checked: bool  # whether the topic is known to keep its keys

    def __init__(self, location: Location) -> None:
        self._location = location
        self._lock = threading.Lock()
        self._reset(None)

    def secrets(self, key_ids: Collection[bytes]) -> dict[bytes, bytes] | None:
        """Those that are not forgotten. None if this log has never had keys."""
        with self._lock:
            if not self._catch_up(insist=True):
                return None
            return {one: self._secrets[one] for one in key_ids if one in self._secrets}

    def keys_for(self, people: Collection[str]) -> dict[str, tuple[bytes, bytes]]:
        """Each person's key id and secret. A new key is on the broker's disk before it is returned."""
        if isinstance(self._location, Path):
            raise KeyStoreError("personal fields are written through a broker: set bootstrap.servers in place of path")
        digests = {person: digest(person) for person in people}
        with self._lock:
            self._catch_up(insist=False)
            while missing := set(digests.values()) - self._key_ids.keys():
                if not self._is_checked:
                    ensure_topic(self._location)
                fresh = [(one + os.urandom(KEY_ID_SIZE), _VERSION + os.urandom(SECRET_SIZE)) for one in missing]
                append(self._location, fresh)
                self._is_checked = self._catch_up(insist=True)
            first = {person: self._key_ids[one][0] for person, one in digests.items()}
            return {person: (key_id, self._secrets[key_id]) for person, key_id in first.items()}

    def _reset(self, topic_id: UUID | None) -> None:
        self._topic_id, self._offset, self._read_at = topic_id, 0, time.time()
        self._is_checked = False
        self._key_ids: dict[bytes, tuple[bytes, ...]] = {}  # by person, oldest first
        self._secrets: dict[bytes, bytes] = {}

    def _catch_up(self, *, insist: bool) -> bool:
        """False if there is no topic."""
        with closing(open_keys(self._location)) as logs:
            topic = find_topic(logs) if insist else logs.topics([TOPIC]).get(TOPIC)
            if topic is None:
                self._reset(None)
                return False
            started, end = time.time(), logs.offsets({PARTITION: LATEST})[PARTITION]
            # A process that has been idle for long may have missed a tombstone that is gone by now.
            if topic.id != self._topic_id or end < self._offset or started - self._read_at > TOMBSTONE_SECONDS / 2:
                self._reset(topic.id)
            for record in read_keys(logs, topic.id, self._offset, end):
                self._apply(record)
            self._offset, self._read_at = end, started
            return True

    def _apply(self, record: Record) -> None:
        if record.key is None or len(record.key) != DIGEST_SIZE + KEY_ID_SIZE:
            return
        person, key_id = record.key[:DIGEST_SIZE], record.key[DIGEST_SIZE:]
        known = self._key_ids.get(person, ())
        if record.value is None:
            self._secrets.pop(key_id, None)
            self._key_ids[person] = tuple(one for one in known if one != key_id)
            if not self._key_ids[person]:
                del self._key_ids[person]
        elif record.value[:1] != _VERSION or len(record.value) != 1 + SECRET_SIZE:
            raise KeyStoreError(f"offset {record.offset} of {TOPIC} holds a key that this version can't read")
        elif key_id not in known:
            self._secrets[key_id], self._key_ids[person] = record.value[1:], (*known, key_id)


_keyring = cache(Keyring)


def open_keys(location: Location) -> Logs:
    if isinstance(location, Path):
        return open_logs(LogAccess(Connection(credentials=Credentials()), location, False, False, _CHUNK_BYTES))
    return open_logs(LogAccess(location, None, False, False, _CHUNK_BYTES))


def find_topic(logs: Logs) -> TopicInfo | None:
    """A broker that has just started may not know the topic yet, so one answer is not enough to call it missing."""
    for pause in _DOUBTS:
        time.sleep(pause)
        if topic := logs.topics([TOPIC]).get(TOPIC):
            return topic
    return None


def read_keys(logs: Logs, topic_id: UUID | None, offset: int, end: int) -> Iterator[Record]:
    if offset == 0 < end:
        offset = logs.offsets({PARTITION: EARLIEST})[PARTITION]
    return RangeReader(PARTITION, partial(logs.read, PARTITION, topic_id), _PATIENCE).records(range(offset, end))


def append(
    connection: Connection, entries: Sequence[tuple[bytes, bytes | None]], partition: TopicPartition = PARTITION
) -> None:
    now = wall_clock_ms()
    with Cluster(connection, known_to_exist=True) as cluster:
        for start in range(0, len(entries), _RECORDS_PER_BATCH):
            records = [Record(0, now, key, value) for key, value in entries[start : start + _RECORDS_PER_BATCH]]
            produce(cluster, {partition: build_batch(records)})


def ensure_topic(connection: Connection) -> None:
    if not ensure_topics(connection, {TOPIC: SETTINGS}, partitions=1, urgent=True):
        return
    with Cluster(connection, known_to_exist=True) as cluster:
        policy = describe_settings(cluster, TOPIC)["cleanup.policy"].value
    if policy != "compact":
        raise EmberlogError(f"the topic {TOPIC} would lose its keys: its cleanup.policy must be compact, not {policy}")


def configure(cluster: Cluster, changes: Mapping[str, str]) -> None:
    set_settings(cluster, TOPIC, changes, f"the topic {TOPIC} can't be set up")
