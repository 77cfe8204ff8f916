"""Creates the topics that an App needs."""

from collections.abc import Mapping

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.confluent import kafka_settings
from emberlog_common.kafka.connection import Connection

# State expires by the log's timestamps, so they must come from the broker's clock and not from any producer's.
_SETTINGS = {"retention.ms": "-1", "message.timestamp.type": "LogAppendTime"}
BROKER_DEFAULT = -1


def partition_counts(connection: Connection, names: list[str]) -> dict[str, int]:
    """Of those that exist."""
    with Cluster(connection) as cluster:
        return {name: len(topic.leaders) for name, topic in cluster.retrying(lambda: cluster.topics(names)).items()}


def create_topics(
    connection: Connection, wanted: Mapping[str, Mapping[str, str]], partitions: int = BROKER_DEFAULT
) -> None:
    """Takes each topic's settings. A topic that exists is left as it is."""
    existing = partition_counts(connection, list(wanted))
    missing = [
        NewTopic(name, partitions, BROKER_DEFAULT, config={**_SETTINGS, **settings})
        for name, settings in wanted.items()
        if name not in existing
    ]
    if not missing:
        return
    admin = AdminClient(kafka_settings(connection) | {"log_level": 0})
    for name, created in admin.create_topics(missing, operation_timeout=30).items():
        try:
            created.result()
        except KafkaException as refusal:
            if refusal.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise AccessError(
                    f"not authorized: no ACL allows Create on the topic {name}, which is missing"
                ) from None
            if refusal.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise EmberlogError(f"the topic {name} can't be created: {refusal.args[0].str()}") from None
