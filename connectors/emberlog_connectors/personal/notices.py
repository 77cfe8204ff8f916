"""Tells the programs that keep decrypted copies, such as a view or a search index, whom to forget.

A key's tombstone can't do that: it is gone after a day, and a person with no encrypted value has none.
"""

from collections.abc import Collection

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.confluent import kafka_settings
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.personal.keys import append, digest

TOPIC = "_emberlog_forgotten"

_SETTINGS = {"cleanup.policy": "compact", "flush.messages": "1", "message.timestamp.type": "LogAppendTime"}
_VERSION = b"\x01"
_REPLICAS = 3


def ensure_topic(connection: Connection) -> None:
    with Cluster(connection) as cluster:
        if cluster.retrying(lambda: cluster.topics([TOPIC])):
            return
    admin = AdminClient(kafka_settings(connection) | {"log_level": 0})
    try:
        replicas = min(_REPLICAS, len(admin.describe_cluster().result().nodes))
        admin.create_topics([NewTopic(TOPIC, 1, replicas, config=_SETTINGS)])[TOPIC].result()
    except KafkaException as refusal:
        if refusal.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise EmberlogError(f"the topic {TOPIC} can't be set up: {refusal.args[0].str()}") from None


def announce(connection: Connection, people: Collection[str]) -> None:
    """Call it once their keys are deleted: then whatever reaches the log after the notice can't be read with those."""
    append(connection, [(digest(person), _VERSION) for person in people], TopicPartition(TOPIC, 0))
