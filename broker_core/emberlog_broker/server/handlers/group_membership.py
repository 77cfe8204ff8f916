"""JoinGroup, SyncGroup, Heartbeat and LeaveGroup."""

import uuid

from emberlog_broker.groups.machines.group import Group
from emberlog_broker.groups.machines.messages import Join, Joined, MemberIdentity, Profile, Sync, Synced
from emberlog_broker.groups.shard import GroupShard, monotonic_ms
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import GROUP, READ, whole
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_MEMBER_ID_PREFIX_LENGTH = 1000  # with its random end, an id must still fit in a string of the protocol
_MEMBER = whole(READ, GROUP, "group_id")


@handles("join_group", 0, 9, needs=_MEMBER)
async def join_group(context: Context, request: Message) -> Body:
    try:
        joined: Joined = await _shard(context, request).ask(request.group_id, Group.join, _join(context, request))
    except ProtocolError as error:
        joined = Joined(error.code, request.member_id)
    return {
        "error_code": joined.error,
        "generation_id": joined.generation,
        "protocol_type": joined.protocol_type,
        "protocol_name": joined.protocol,
        "leader": joined.leader,
        "skip_assignment": joined.skip_assignment,
        "member_id": joined.member_id,
        "members": [
            {"member_id": who.member_id, "group_instance_id": who.instance_id, "metadata": metadata}
            for who, metadata in joined.members
        ],
    }


@handles("sync_group", 0, 5, needs=_MEMBER)
async def sync_group(context: Context, request: Message) -> Body:
    assignments = {given.member_id: given.assignment for given in request.assignments}
    sync = Sync(_who(request), request.generation_id, assignments, request.protocol_type, request.protocol_name)
    try:
        if context.version >= 5 and None in (sync.protocol_type, sync.protocol):
            raise ProtocolError(ErrorCode.inconsistent_group_protocol)
        synced: Synced = await _shard(context, request).ask(request.group_id, Group.sync, sync)
    except ProtocolError as error:
        synced = Synced(error.code)
    return {
        "error_code": synced.error,
        "protocol_type": synced.protocol_type,
        "protocol_name": synced.protocol,
        "assignment": synced.assignment,
    }


@handles("heartbeat", 0, 4, needs=_MEMBER)
def heartbeat(context: Context, request: Message) -> Body:
    try:
        _shard(context, request).group(request.group_id).heartbeat(_who(request), request.generation_id, monotonic_ms())
    except ProtocolError as error:
        return {"error_code": error.code}
    return {}


@handles("leave_group", 0, 5, needs=_MEMBER)
def leave_group(context: Context, request: Message) -> Body:
    batched = context.version >= 3
    leavers = [_who(member) for member in request.members] if batched else [MemberIdentity(request.member_id)]
    try:
        with _shard(context, request).changing(request.group_id) as group:
            outcomes = group.leave(leavers, monotonic_ms())
    except ProtocolError as error:
        return {"error_code": error.code}
    members = [
        {"member_id": who.member_id, "group_instance_id": who.instance_id, "error_code": outcome}
        for who, outcome in zip(leavers, outcomes, strict=True)
    ]
    return {"members": members} if batched else {"error_code": outcomes[0]}


def _shard(context: Context, request: Message) -> GroupShard:
    if not request.group_id:
        raise ProtocolError(ErrorCode.invalid_group_id)
    return context.broker.groups.shard_for(request.group_id)


def _who(message: Message) -> MemberIdentity:
    return MemberIdentity(message.member_id, message.group_instance_id)


def _join(context: Context, request: Message) -> Join:
    settings, session_timeout = context.broker.settings, request.session_timeout
    if not settings["group.min.session.timeout.ms"] <= session_timeout <= settings["group.max.session.timeout.ms"]:
        raise ProtocolError(ErrorCode.invalid_session_timeout)
    profile = Profile(
        context.client_id,
        f"/{context.client_host}",  # as Java prints an address, which is what Kafka's tools expect
        session_timeout,
        session_timeout if request.rebalance_timeout < 0 else request.rebalance_timeout,
        {protocol.name: protocol.metadata for protocol in request.protocols},
    )
    prefix = (request.group_instance_id or context.client_id)[:_MEMBER_ID_PREFIX_LENGTH]
    return Join(
        _who(request),
        request.protocol_type,
        profile,
        fresh_id=f"{prefix}-{uuid.uuid4()}",
        confirms_id=context.version >= 4,
        can_skip_assignment=context.version >= 9,
    )
