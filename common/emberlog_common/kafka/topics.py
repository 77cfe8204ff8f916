"""Makes sure of the topics that Emberlog needs, and reads their settings."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster, ask_metadata
from emberlog_common.kafka.client.errors import raise_on_error
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.codec import Message, kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

BROKER_DEFAULT = -1
TOPIC_RESOURCE = 2
_SET = 0  # an operation of IncrementalAlterConfigs

# State expires by the log's timestamps, so they must come from the broker's clock and not from any producer's.
_SETTINGS = {"retention.ms": "-1", "message.timestamp.type": "LogAppendTime"}
_FEWEST_REPLICAS = 3


def partition_counts(connection: Connection, names: Iterable[str]) -> dict[str, int]:
    """Returns the partition count of each topic that exists."""
    with Cluster(connection) as cluster:
        found = cluster.retrying(partial(cluster.topics, list(names)))
    return {name: len(topic.leaders) for name, topic in found.items()}


def ensure_topics(
    connection: Connection,
    wanted: Mapping[str, Mapping[str, str]],
    partitions: int = BROKER_DEFAULT,
    *,
    urgent: bool = False,
) -> set[str]:
    """Creates each missing topic with its settings. Returns the topics that existed, which are left as they are.

    A new topic keeps its records for good, stamped by the broker's clock, unless its settings say otherwise. It gets
    the cluster's default replication factor, but no fewer than three replicas where that many brokers run. While too
    few run for that default it is refused, since it would stay short of copies, unless it is `urgent`.
    """
    existing = set(partition_counts(connection, wanted))
    with Cluster(connection, known_to_exist=True) as cluster:
        for name, settings in wanted.items():
            if name not in existing:
                try:
                    cluster.retrying(partial(_create, cluster, name, partitions, {**_SETTINGS, **settings}, urgent))
                except ProtocolError as refusal:
                    if refusal.code is not ErrorCode.topic_already_exists:
                        raise EmberlogError(str(refusal)) from None
        if (new := wanted.keys() - existing) and not cluster.is_emberlog():
            cluster.retrying(partial(_require_known, cluster, new))
    return existing


def check_creation(cluster: Cluster, name: str, settings: Mapping[str, str], partitions: int) -> None:
    """Raises what `ensure_topics` would raise for this missing topic, and creates nothing."""
    try:
        cluster.retrying(partial(_create, cluster, name, partitions, {**_SETTINGS, **settings}, False, trial=True))
    except ProtocolError as refusal:
        if refusal.code is not ErrorCode.topic_already_exists:
            raise


def describe_settings(cluster: Cluster, name: str, resource: int = TOPIC_RESOURCE) -> dict[str, Message]:
    """Returns each setting's DescribeConfigs entry, which has its `value` and its `config_source`."""

    def describe() -> dict[str, Message]:
        request = {"resources": [{"resource_type": resource, "resource_name": name, "configuration_keys": None}]}
        (result,) = cluster.any_broker().call(kafka_api("describe_configs"), 4, request).results
        needs = "DescribeConfigs on the " + (f"topic {name}" if resource == TOPIC_RESOURCE else "cluster")
        raise_on_error(result.error_code, f"the settings of {name or 'the brokers'}", result.error_message, needs=needs)
        return {entry.name: entry for entry in result.configs}

    return cluster.retrying(describe)


def _require_known(cluster: Cluster, names: Iterable[str]) -> None:
    """Kafka confirms a new topic before its brokers have heard of it, and until then they say that it is missing."""
    for broker in cluster.metadata([]).brokers:
        with suppress(OSError):  # it will learn of the topics as it starts
            for topic in ask_metadata(cluster.broker(broker.node_id), names).topics:
                raise_on_error(topic.error_code, f"the new topic {topic.name}")


def _create(
    cluster: Cluster, name: str, partitions: int, settings: Mapping[str, str], urgent: bool, trial: bool = False
) -> None:
    def ask(replicas: int, validate_only: bool) -> int:
        configs = [{"name": setting, "value": value} for setting, value in settings.items()]
        topic = {"name": name, "num_partitions": partitions, "replication_factor": replicas, "configs": configs}
        timeout = int(cluster.connection.request_timeout * 1000)
        request = {"topics": [{**topic, "assignments": []}], "timeout": timeout, "validate_only": validate_only}
        (answer,) = cluster.controller().call(kafka_api("create_topics"), 5, request).topics
        needs = f"Create on the topic {name}, which is missing"
        raise_on_error(answer.error_code, f"the topic {name} can't be created", answer.error_message, needs=needs)
        return int(answer.replication_factor)

    running = len(cluster.metadata([]).brokers)
    try:  # the trial tells the default only to a user who may describe the topic's settings
        default = ask(BROKER_DEFAULT, validate_only=True)
    except ProtocolError as refusal:
        if not urgent or refusal.code is not ErrorCode.invalid_replication_factor:
            raise
        default = running
    ask(max(default, min(_FEWEST_REPLICAS, running)), validate_only=trial)


def set_settings(cluster: Cluster, topic: str, values: Mapping[str, str], subject: str | None = None) -> None:
    """Leaves the topic's other settings as they are. `subject` starts the message of a refusal."""
    configs = [{"name": name, "config_operation": _SET, "value": value} for name, value in values.items()]
    request = {"resources": [{"resource_type": TOPIC_RESOURCE, "resource_name": topic, "configs": configs}]}

    def attempt() -> None:
        (answer,) = cluster.any_broker().call(kafka_api("incremental_alter_configs"), 1, request).responses
        needs = f"AlterConfigs on the topic {topic}"
        raise_on_error(answer.error_code, subject or f"the settings of {topic}", answer.error_message, needs=needs)

    cluster.retrying(attempt)
