"""OffsetFetch."""

from collections import defaultdict

from emberlog_broker.groups.machines.offsets import Commit, GroupOffsets
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import CHECKED_INSIDE, DESCRIBE, GROUP, TOPIC
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_FIRST_BATCHED_VERSION = 8
_NO_COMMIT = Commit(-1)


@handles("offset_fetch", 1, 9, needs=CHECKED_INSIDE)
async def offset_fetch(context: Context, request: Message) -> Body:
    if context.version < _FIRST_BATCHED_VERSION:
        return await _fetch(context, request, request.require_stable)
    return {
        "groups": [
            {"group_id": asked.group_id} | await _fetch(context, asked, request.require_stable)
            for asked in request.groups
        ]
    }


async def _fetch(context: Context, asked: Message, require_stable: bool) -> Body:
    wanted = None if asked.topics is None else [(topic.name, topic.partition_indexes) for topic in asked.topics]
    session = context.session
    try:
        session.require(DESCRIBE, GROUP, asked.group_id)
        shard = context.broker.groups.shard_for(asked.group_id)
        offsets = shard.ledger.offsets_of(asked.group_id)

        def answer(topic: str, index: int) -> Body:
            if not session.may(DESCRIBE, TOPIC, topic):
                return _partition(index, _NO_COMMIT, session.refusal(DESCRIBE, TOPIC, topic).code)
            if require_stable and offsets.is_pending((topic, index)):
                return _partition(index, _NO_COMMIT, ErrorCode.unstable_offset_commit)
            return _partition(index, offsets.get((topic, index)) or _NO_COMMIT, ErrorCode.none)

        topics = [
            {"name": topic, "partitions": [answer(topic, index) for index in indexes]}
            for topic, indexes in (_everything(offsets) if wanted is None else wanted)
            if wanted is not None or session.may(DESCRIBE, TOPIC, topic)
        ]
        await shard.committed()
    except ProtocolError as error:
        if context.version >= 2:
            return {"error_code": error.code}
        topics = [
            {"name": topic, "partitions": [_partition(index, _NO_COMMIT, error.code) for index in indexes]}
            for topic, indexes in wanted or ()
        ]
    return {"topics": topics}


def _everything(offsets: GroupOffsets) -> list[tuple[str, list[int]]]:
    indexes = defaultdict(list)
    for topic, index in sorted(partition for partition, _ in offsets.items()):
        indexes[topic].append(index)
    return list(indexes.items())


def _partition(index: int, commit: Commit, error: ErrorCode) -> Body:
    return {
        "partition_index": index,
        "committed_offset": commit.offset,
        "committed_leader_epoch": commit.leader_epoch,
        "metadata": commit.metadata,
        "error_code": error,
    }
