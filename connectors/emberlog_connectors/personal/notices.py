"""Tells the programs that keep decrypted copies, such as a view or a search index, whom to forget.

A key's tombstone can't do that: it is gone after a day, and a person with no encrypted value has none.
"""

from collections.abc import Collection

from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.topics import ensure_topics
from emberlog_connectors.personal.keys import append, digest

TOPIC = "_emberlog_forgotten"

_SETTINGS = {"cleanup.policy": "compact", "flush.messages": "1"}
_VERSION = b"\x01"


def ensure_topic(connection: Connection) -> None:
    ensure_topics(connection, {TOPIC: _SETTINGS}, partitions=1)


def announce(connection: Connection, people: Collection[str]) -> None:
    """Call it once their keys are deleted: then whatever reaches the log after the notice can't be read with those."""
    append(connection, [(digest(person), _VERSION) for person in people], TopicPartition(TOPIC, 0))
