"""Creates and tunes the topic that holds the keys."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.confluent import kafka_settings
from emberlog_common.kafka.connection import Connection

TOPIC = "_emberlog_keys"
TOMBSTONE_SECONDS = 86_400

SETTINGS = {
    "cleanup.policy": "compact",
    "flush.messages": "1",  # data must never outlive a crash that its key did not
    "message.timestamp.type": "LogAppendTime",
    "delete.retention.ms": str(TOMBSTONE_SECONDS * 1000),
    "min.compaction.lag.ms": "0",
    "max.compaction.lag.ms": "3600000",  # so a forget that was interrupted still takes effect
    "file.delete.delay.ms": "0",
}
_REPLICAS = 3


def ensure_topic(connection: Connection) -> None:
    from confluent_kafka import KafkaError, KafkaException
    from confluent_kafka.admin import ConfigResource
    from confluent_kafka.cimpl import NewTopic

    with _admin(connection, "DescribeConfigs") as admin:
        replicas = min(_REPLICAS, len(admin.describe_cluster().result().nodes))
        try:
            admin.create_topics([NewTopic(TOPIC, 1, replicas, config=SETTINGS)])[TOPIC].result()
            return
        except KafkaException as refusal:
            may_create = refusal.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED
            if may_create and refusal.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
        try:
            (described,) = admin.describe_configs([ConfigResource("topic", TOPIC)]).values()
            policy = described.result()["cleanup.policy"].value
        except KafkaException as refusal:
            if refusal.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise
            if not may_create:
                raise AccessError(f"not authorized: no ACL allows Create on the topic {TOPIC}") from None
            return  # another writer made it a moment ago, and this broker has yet to hear
    if policy != "compact":
        raise EmberlogError(f"the topic {TOPIC} would lose its keys: its cleanup.policy must be compact, not {policy}")


def configure(connection: Connection, changes: Mapping[str, str]) -> None:
    from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

    entries = [ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET) for name, value in changes.items()]
    with _admin(connection, "AlterConfigs") as admin:
        resource = ConfigResource("topic", TOPIC, incremental_configs=entries)
        admin.incremental_alter_configs([resource])[resource].result()


@contextmanager
def _admin(connection: Connection, right: str) -> Iterator[Any]:
    from confluent_kafka import KafkaError, KafkaException
    from confluent_kafka.admin import AdminClient

    try:
        yield AdminClient(kafka_settings(connection) | {"log_level": 0})
    except KafkaException as failure:
        if failure.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise AccessError(f"not authorized: no ACL allows {right} on the topic {TOPIC}") from None
        raise EmberlogError(f"the topic {TOPIC} can't be set up: {failure.args[0].str()}") from None
