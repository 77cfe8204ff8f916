"""Creates and tunes the topic that holds the keys."""

from collections.abc import Mapping

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.errors import raise_on_error
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.api import kafka_api
from emberlog_common.kafka.topics import TOPIC_RESOURCE, describe_settings, ensure_topics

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
_SET = 0  # an operation of IncrementalAlterConfigs


def ensure_topic(connection: Connection) -> None:
    if not ensure_topics(connection, {TOPIC: SETTINGS}, partitions=1):
        return
    with Cluster(connection, known_to_exist=True) as cluster:
        policy = describe_settings(cluster, TOPIC)["cleanup.policy"].value
    if policy != "compact":
        raise EmberlogError(f"the topic {TOPIC} would lose its keys: its cleanup.policy must be compact, not {policy}")


def configure(cluster: Cluster, changes: Mapping[str, str]) -> None:
    def attempt() -> None:
        configs = [{"name": name, "config_operation": _SET, "value": value} for name, value in changes.items()]
        request = {"resources": [{"resource_type": TOPIC_RESOURCE, "resource_name": TOPIC, "configs": configs}]}
        api = kafka_api("incremental_alter_configs")
        (answer,) = cluster.any_broker().call(api, 1, {**request, "validate_only": False}).responses
        needs = f"AlterConfigs on the topic {TOPIC}"
        raise_on_error(answer.error_code, f"the topic {TOPIC} can't be set up", answer.error_message, needs=needs)

    cluster.retrying(attempt)
