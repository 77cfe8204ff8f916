"""Consumer groups, and how far behind they are."""

from typing import Any

import confluent_kafka

from emberlog.admin.client import Admin, CommandError, SeekTarget, failing_as, from_coordinator, results
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.reading import EARLIEST, LATEST
from emberlog_common.kafka.confluent import explain_error

LAG_COLUMNS = ("topic", "partition", "committed_offset", "high_watermark", "lag", "client_id", "host")


def states(admin: Admin) -> list[tuple[str, str]]:
    with failing_as("list the groups"):
        listed = admin.client.list_consumer_groups().result()
    if listed.errors:
        raise CommandError(f"can't list the groups: {explain_error(listed.errors[0])}")
    return sorted((group.group_id, group.state.name.lower()) for group in listed.valid)


def _describe(admin: Admin, group: str) -> Any:
    with failing_as(f"describe group {group!r}"):
        return from_coordinator(lambda: admin.client.describe_consumer_groups([group]))


def report(admin: Admin, group: str) -> dict[str, Any]:
    """The lag is unknown where nothing is committed. `lost` counts offsets that were deleted before they were read."""
    found, committed = _describe(admin, group), admin.committed_offsets(group)
    if found.state.name == "DEAD":
        raise CommandError(f"group {group!r} does not exist")
    owners = {
        TopicPartition(one.topic, one.partition): member
        for member in found.members
        for one in member.assignment.topic_partitions
    }
    partitions = sorted(committed.keys() | owners.keys())
    topics = admin.topics().items()
    led = {(name, one.id) for name, topic in topics for one in topic.partitions.values() if one.leader >= 0}
    online = sorted(set(partitions).intersection(led))
    starts, ends = admin.offsets_at(online, EARLIEST), admin.offsets_at(online, LATEST)
    rows: list[dict[str, Any]] = []
    for one in partitions:
        lag = lost = None
        if one in ends and (one in committed or starts[one] == ends[one]):
            position = committed.get(one, starts[one])
            lag, lost = max(ends[one] - max(position, starts[one]), 0), max(starts[one] - position, 0)
        owner = (owners[one].client_id, owners[one].host) if one in owners else (None, None)
        row = dict(zip(LAG_COLUMNS, (*one, committed.get(one), ends.get(one), lag, *owner), strict=True))
        rows.append(row | {"lost": lost})
    is_known = all(row["lag"] is not None for row in rows if row["high_watermark"] is not None)
    return {
        "name": group,
        "state": found.state.name.lower(),
        "assignor": found.partition_assignor or None,
        "members": len(found.members),
        "total_lag": sum(row["lag"] or 0 for row in rows) if is_known else None,
        "lost": sum(row["lost"] or 0 for row in rows),
        "partitions": rows,
    }


def reset(
    admin: Admin, group: str, target: SeekTarget, topics: list[str] | None, only: list[int] | None, dry_run: bool
) -> list[tuple[str, int, int | None, int]]:
    """Returns each topic and partition with its old and new offset. No `topics` means all that the group has read."""
    if _describe(admin, group).members:
        raise CommandError(f"group {group!r} has members: stop its consumers first")
    committed = admin.committed_offsets(group)
    if not topics and not committed:
        raise CommandError(f"group {group!r} has no offsets: name a topic with --topic")
    names = sorted(set(topics or (one.topic for one in committed)))
    offsets = admin.locate([one for topic in names for one in admin.partitions(topic, only)], target, committed)
    if not dry_run:
        wanted = [confluent_kafka.TopicPartition(*one, offset) for one, offset in offsets.items()]
        request = confluent_kafka.ConsumerGroupTopicPartitions(group, wanted)
        with failing_as(f"reset group {group!r}"):
            for altered in results(admin.client.alter_consumer_group_offsets([request]))[0].topic_partitions:
                if altered.error:
                    raise confluent_kafka.KafkaException(altered.error)
    return [(*one, committed.get(one), offset) for one, offset in offsets.items()]


def delete(admin: Admin, group: str) -> None:
    with failing_as(f"delete group {group!r}"):
        results(admin.client.delete_consumer_groups([group]))
