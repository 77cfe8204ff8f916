"""ListGroups, DescribeGroups, DeleteGroups and OffsetDelete."""

from emberlog_broker.groups.machines.group import Group
from emberlog_broker.groups.machines.ledger import CONSUMER, subscribed_topics
from emberlog_broker.groups.machines.messages import GroupState
from emberlog_broker.groups.machines.records import OffsetRecord
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import (
    CHECKED_INSIDE,
    CLUSTER,
    DELETE,
    DESCRIBE,
    GROUP,
    READ,
    TOPIC,
    each,
    every_partition,
    whole,
)
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_GROUP_TYPE = "classic"


def _refuse_group(group_id: str, error: ProtocolError) -> Body:
    return {"group_id": group_id, "error_code": error.code}


@handles("list_groups", 0, 5, needs=CHECKED_INSIDE)
def list_groups(context: Context, request: Message) -> Body:
    try:
        shards = context.broker.groups.shards()
    except ProtocolError as error:
        return {"error_code": error.code}
    sees_all = context.session.may(DESCRIBE, CLUSTER)
    groups = {
        group_id: shard.group(group_id)
        for shard in shards
        for group_id in shard.group_ids()
        if sees_all or context.session.may(DESCRIBE, GROUP, group_id)
    }
    return {
        "groups": [
            {
                "group_id": group_id,
                "protocol_type": group.protocol_type,
                "group_state": group.state,
                "group_type": _GROUP_TYPE,
            }
            for group_id, group in sorted(groups.items())
            if _passes(group.state, request.states_filter) and _passes(_GROUP_TYPE, request.types_filter)
        ]
    }


@handles("describe_groups", 0, 6, needs=each(DESCRIBE, GROUP, "groups", _refuse_group))
def describe_groups(context: Context, request: Message) -> Body:
    groups = [{"group_id": group_id} | _describe(context, group_id) for group_id in request.groups]
    for group in groups if request.include_authorized_operations else ():
        group["authorized_operations"] = context.session.operations(GROUP, group["group_id"])
    return {"groups": groups}


@handles("delete_groups", 0, 2, needs=each(DELETE, GROUP, "groups_names", _refuse_group, into="results"))
async def delete_groups(context: Context, request: Message) -> Body:
    results = []
    for group_id in dict.fromkeys(request.groups_names):
        try:
            shard = context.broker.groups.shard_for(group_id)
            shard.delete_group(group_id)
            await shard.committed()
            results.append({"group_id": group_id})
        except ProtocolError as error:
            results.append({"group_id": group_id, "error_code": error.code})
    return {"results": results}


@handles("offset_delete", 0, 0, needs=(whole(DELETE, GROUP, "group_id"), each(READ, TOPIC, "topics", every_partition)))
async def offset_delete(context: Context, request: Message) -> Body:
    try:
        return {"topics": await _delete_offsets(context, request.group_id, request.topics)}
    except ProtocolError as error:
        return {"error_code": error.code}


def _passes(value: str, allowed: list[str]) -> bool:
    return not allowed or value.lower() in (name.strip().lower() for name in allowed)


def _describe(context: Context, group_id: str) -> Body:
    try:
        shard = context.broker.groups.shard_for(group_id)
    except ProtocolError as error:
        return {"error_code": error.code}
    if group_id in shard:
        return _description(shard.group(group_id))
    missing = {"error_code": ErrorCode.group_id_not_found, "error_message": f"Group {group_id[:1000]} not found."}
    return {"group_state": GroupState.DEAD} | (missing if context.version >= 6 else {})


def _description(group: Group) -> Body:
    """During a rebalance, the subscriptions are left out and the assignments are the last generation's."""
    protocol = group.protocol if group.state is GroupState.STABLE else None
    members = [
        {
            "member_id": member.who.member_id,
            "group_instance_id": member.who.instance_id,
            "client_id": member.profile.client_id,
            "client_host": member.profile.client_host,
            "member_metadata": b"" if protocol is None else member.profile.protocols[protocol],
            "member_assignment": member.assignment,
        }
        for member in group.members
    ]
    return {
        "group_state": group.state,
        "protocol_type": group.protocol_type,
        "protocol_data": protocol,
        "members": members,
    }


async def _delete_offsets(context: Context, group_id: str, topics: list[Message]) -> list[Body]:
    if not group_id:
        raise ProtocolError(ErrorCode.invalid_group_id)
    shard = context.broker.groups.shard_for(group_id)
    if group_id not in shard:
        raise ProtocolError(ErrorCode.group_id_not_found)
    group = shard.group(group_id)
    if group.state is not GroupState.EMPTY and group.protocol_type != CONSUMER:
        raise ProtocolError(ErrorCode.non_empty_group)
    in_use, stored = subscribed_topics(group), set(shard.ledger.offsets_of(group_id).partitions())
    tombstones = []

    def delete(topic: str, index: int) -> Body:
        known, outcome = context.broker.topics.get(topic), ErrorCode.none
        if known is None or not 0 <= index < len(known.partitions):
            outcome = ErrorCode.unknown_topic_or_partition
        elif in_use is None or topic in in_use:
            outcome = ErrorCode.group_subscribed_to_topic
        elif (topic, index) in stored:
            tombstones.append(OffsetRecord(group_id, (topic, index), None))
        return {"partition_index": index, "error_code": outcome}

    answers = [
        {"name": topic.name, "partitions": [delete(topic.name, asked.partition_index) for asked in topic.partitions]}
        for topic in topics
    ]
    shard.erase(tombstones)
    await shard.committed()
    return answers
