"""A group's committed offsets: OffsetCommit, TxnOffsetCommit and OffsetFetch."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from emberlog_broker.groups.machines.ledger import GroupOffsets
from emberlog_broker.groups.machines.messages import MemberIdentity
from emberlog_broker.groups.machines.records import Commit, OffsetRecord
from emberlog_broker.groups.shard import GroupShard, TransactionalWrite, monotonic_ms
from emberlog_broker.metadata.topics import TopicPartition
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import (
    CHECKED_INSIDE,
    DESCRIBE,
    GROUP,
    READ,
    TOPIC,
    TRANSACTIONAL_ID,
    WRITE,
    each,
    every_partition,
    whole,
)
from emberlog_broker.transactions.admission import COORDINATOR_ERRORS
from emberlog_broker.transactions.machines.state import ProducerEpoch
from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_FIRST_BATCHED_FETCH = 8
_NO_COMMIT = Commit(-1)


def _refuse(request: Message, error: ProtocolError) -> Body:
    return {"topics": [every_partition(topic, error) for topic in request.topics]}


_COMMITTER = (whole(READ, GROUP, "group_id", _refuse), each(READ, TOPIC, "topics", every_partition))


@handles("offset_commit", 2, 9, needs=_COMMITTER)
async def offset_commit(context: Context, request: Message) -> Body:
    def append(shard: GroupShard, offsets: list[OffsetRecord]) -> None:
        generation = request.generation_id_or_member_epoch
        if generation >= 0 and request.group_id not in shard:
            raise ProtocolError(ErrorCode.group_id_not_found if context.version >= 9 else ErrorCode.illegal_generation)
        who = MemberIdentity(request.member_id, request.group_instance_id)
        shard.group(request.group_id).check_commit(who, generation, monotonic_ms())
        shard.append(offsets)

    return await _commit(context, request, append, request.retention_time)


@handles("txn_offset_commit", 0, 5, needs=(whole(WRITE, TRANSACTIONAL_ID, "transactional_id", _refuse), *_COMMITTER))
async def txn_offset_commit(context: Context, request: Message) -> Body:
    broker, producer = context.broker, ProducerEpoch(request.producer_id, request.producer_epoch)
    clearance = broker.admission.clearance(request.transactional_id, joins=context.version >= 5)
    with suppress(ProtocolError):  # the commit will say that the group is not here
        partition = broker.groups.shard_for(request.group_id).partition
        if asking := clearance.obtain([(partition, producer)]):
            await asking

    def append(shard: GroupShard, offsets: list[OffsetRecord]) -> None:
        if request.generation_id >= 0 and request.group_id not in shard:
            raise ProtocolError(ErrorCode.illegal_generation)
        who = MemberIdentity(request.member_id, request.group_instance_id)
        shard.group(request.group_id).check_commit(who, request.generation_id, monotonic_ms(), transactional=True)
        try:
            shard.append(offsets, TransactionalWrite(*producer, lambda partition: clearance.check(partition, producer)))
        except ProtocolError as error:
            if error.code is ErrorCode.invalid_txn_state and context.version >= 4:  # a client that can abort and go on
                raise ProtocolError(ErrorCode.transaction_abortable) from None
            if error.code in COORDINATOR_ERRORS:
                raise ProtocolError(ErrorCode.coordinator_not_available) from None
            raise

    return await _commit(context, request, append)


async def _commit(
    context: Context, request: Message, append: Callable[[GroupShard, list[OffsetRecord]], None], retention: int = -1
) -> Body:
    broker = context.broker
    now, longest_metadata = wall_clock_ms(), broker.settings["offset.metadata.max.bytes"]
    expires_at = None if retention < 0 else min(now + retention, 2**63 - 1)
    refused: dict[TopicPartition, ErrorCode] = {}
    offsets = []
    for topic in request.topics:
        known = broker.topics.get(topic.name)
        for given in topic.partitions:
            partition, metadata = (topic.name, given.partition_index), given.committed_metadata or ""
            if known is None or not 0 <= given.partition_index < len(known.partitions):
                refused[partition] = ErrorCode.unknown_topic_or_partition
            elif len(metadata) > longest_metadata:
                refused[partition] = ErrorCode.offset_metadata_too_large
            else:
                commit = Commit(given.committed_offset, given.committed_leader_epoch, metadata, now, expires_at)
                offsets.append(OffsetRecord(request.group_id, partition, commit))
    outcome = ErrorCode.none
    try:
        shard = broker.groups.shard_for(request.group_id)
        append(shard, offsets)
        await shard.committed()
    except ProtocolError as error:
        outcome = error.code

    def answer(topic: str, index: int) -> Body:
        return {"partition_index": index, "error_code": refused.get((topic, index), outcome)}

    return {
        "topics": [
            {
                "name": topic.name,
                "partitions": [answer(topic.name, given.partition_index) for given in topic.partitions],
            }
            for topic in request.topics
        ]
    }


@handles("offset_fetch", 1, 9, needs=CHECKED_INSIDE)
async def offset_fetch(context: Context, request: Message) -> Body:
    if context.version < _FIRST_BATCHED_FETCH:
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
