"""A user's topics. They get the numbers and settings that the user gives, and otherwise the broker's defaults."""

from collections.abc import Mapping
from typing import Any

import confluent_kafka
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic

from emberlog.admin.client import Admin, CommandError, Offsets, SeekTarget, failing_as, results
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.reading import EARLIEST, EARLIEST_LOCAL, LATEST

_SOURCES = {1: "topic", 2: "broker", 3: "broker", 4: "broker"}


def create(admin: Admin, topic: str, partitions: int, replicas: int, config: dict[str, str], exist_ok: bool) -> bool:
    """Returns whether the topic is new. A number of -1 is left to the broker."""
    with failing_as(f"create topic {topic!r}"):
        (created,) = admin.client.create_topics([NewTopic(topic, partitions, replicas, config=config)]).values()
        error = created.exception()
        if error and not (exist_ok and error.args[0].code() == confluent_kafka.KafkaError.TOPIC_ALREADY_EXISTS):
            raise error
    return not error


def describe(admin: Admin, topic: str) -> dict[str, Any]:
    found = admin.describe_topic(topic)
    online = [TopicPartition(topic, one.id) for one in found.partitions if one.leader]
    starts, ends = admin.offsets_at(online, EARLIEST), admin.offsets_at(online, LATEST)
    partitions = [
        {
            "partition": one.id,
            "leader": one.leader.id if one.leader else None,
            "replicas": [node.id for node in one.replicas],
            "in_sync": [node.id for node in one.isr],
            "log_start_offset": starts.get(TopicPartition(topic, one.id)),
            "high_watermark": ends.get(TopicPartition(topic, one.id)),
        }
        for one in sorted(found.partitions, key=lambda one: one.id)
    ]
    values = settings(admin, topic)
    if any((name, value) == ("remote.storage.enable", "true") for name, value, _ in values):
        local_starts = admin.offsets_at(online, EARLIEST_LOCAL)
        for row in partitions:
            row["local_start_offset"] = local_starts.get(TopicPartition(topic, row["partition"]))
    overrides = {name: value for name, value, source in values if source == "topic"}
    topic_id = str(found.topic_id).replace("+", "-").replace("/", "_")  # the alphabet that Kafka's tools print
    return {"name": topic, "id": topic_id, "partitions": partitions, "config": overrides}


def delete(admin: Admin, topic: str) -> None:
    with failing_as(f"delete topic {topic!r}"):
        results(admin.client.delete_topics([topic]))


def grow(admin: Admin, topic: str, partitions: int) -> None:
    with failing_as(f"grow topic {topic!r}"):
        results(admin.client.create_partitions([NewPartitions(topic, partitions)]))


def settings(admin: Admin, topic: str) -> list[tuple[str, str | None, str]]:
    """Returns each setting's name and value, and where the value comes from."""
    with failing_as(f"read the settings of topic {topic!r}"):
        (entries,) = results(admin.client.describe_configs([ConfigResource("topic", topic)]))
    return [(name, entry.value, _SOURCES.get(entry.source, "default")) for name, entry in sorted(entries.items())]


def configure(admin: Admin, topic: str, values: Mapping[str, Any]) -> None:
    """A value of None goes back to the broker's."""
    with failing_as(f"configure topic {topic!r}"):
        resource = ConfigResource("topic", topic)
        for key, value in values.items():
            operation = AlterConfigOpType.DELETE if value is None else AlterConfigOpType.SET
            resource.add_incremental_config(ConfigEntry(key, value, incremental_operation=operation))
        results(admin.client.incremental_alter_configs([resource]))


def trim(admin: Admin, topic: str, before: SeekTarget, only: list[int] | None) -> Offsets:
    """Returns the offset that each partition now starts at."""
    partitions = admin.partitions(topic, only)
    cuts, ends = admin.locate(partitions, before, past_end=True), admin.offsets_at(partitions, LATEST)
    for one in partitions:
        if cuts[one] > ends[one]:
            raise CommandError(f"nothing trimmed: partition {one.partition} ends at {ends[one]}, before {cuts[one]}")
    with failing_as(f"trim topic {topic!r}"):
        results(admin.client.delete_records([confluent_kafka.TopicPartition(*one, at) for one, at in cuts.items()]))
    return cuts
