"""Consumer groups, and how far behind they are."""

from typing import Any

from emberlog.admin.client import Admin, CommandError, Partition, explain, failing_as, results

LAG_COLUMNS = ("topic", "partition", "committed_offset", "high_watermark", "lag", "client_id", "host")


def states(admin: Admin) -> list[tuple[str, str]]:
    with failing_as("list the groups"):
        listed = admin.client.list_consumer_groups().result()
    if listed.errors:
        raise CommandError(f"can't list the groups: {explain(listed.errors[0])}")
    return sorted((group.group_id, group.state.name.lower()) for group in listed.valid)


def describe(admin: Admin, group: str) -> Any:
    with failing_as(f"describe group {group!r}"):
        return results(admin.client.describe_consumer_groups([group]))[0]


def report(admin: Admin, group: str) -> dict[str, Any]:
    found, committed = describe(admin, group), admin.committed_offsets(group)
    if found.state.name == "DEAD":
        raise CommandError(f"group {group!r} does not exist")
    owners = {
        Partition(one.topic, one.partition): member
        for member in found.members
        for one in member.assignment.topic_partitions
    }
    partitions = sorted(committed.keys() | owners.keys())
    online = admin.with_leaders(partitions)
    starts, ends = admin.start_offsets(online), admin.end_offsets(online)
    rows: list[dict[str, Any]] = []
    for one in partitions:
        lag = max(ends[one] - max(committed[one], starts[one]), 0) if one in committed and one in ends else None
        owner = (owners[one].client_id, owners[one].host) if one in owners else (None, None)
        rows.append(dict(zip(LAG_COLUMNS, (*one, committed.get(one), ends.get(one), lag, *owner), strict=True)))
    return {
        "name": group,
        "state": found.state.name.lower(),
        "assignor": found.partition_assignor or None,
        "members": len(found.members),
        "total_lag": sum(row["lag"] or 0 for row in rows),
        "partitions": rows,
    }
