"""ListOffsets and OffsetForLeaderEpoch find offsets in a partition. DeleteRecords moves its log start offset up."""

import asyncio
from collections import Counter

from emberlog_broker.log.errors import LogError
from emberlog_broker.remote import ranges
from emberlog_broker.remote.cache import when_loaded
from emberlog_broker.remote.store import RemoteError
from emberlog_broker.remote.tier import RemoteTier
from emberlog_broker.replication.partition import Partition
from emberlog_broker.server.broker import Broker
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import CLUSTER_ACTION, DELETE, DESCRIBE, TOPIC, each, every_partition
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

LATEST, EARLIEST, MAX_TIMESTAMP, EARLIEST_LOCAL, LATEST_TIERED = -1, -2, -3, -4, -5
_FIRST_VERSION_WITH = {LATEST: 1, EARLIEST: 1, MAX_TIMESTAMP: 7, EARLIEST_LOCAL: 8, LATEST_TIERED: 9}
_FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE = 5
_HIGH_WATERMARK = -1


# A coordinator asks the leaders, to report its groups' lag.


@handles("list_offsets", 1, 10, needs=each(DESCRIBE, TOPIC, "topics", every_partition, or_on_cluster=CLUSTER_ACTION))
async def list_offsets(context: Context, request: Message) -> Body:
    asked = Counter((topic.name, wanted.partition_index) for topic in request.topics for wanted in topic.partitions)
    topics = []
    for topic in request.topics:
        answers = []
        for wanted in {wanted.partition_index: wanted for wanted in topic.partitions}.values():
            if asked[topic.name, wanted.partition_index] > 1:
                answer: Body = {"error_code": ErrorCode.invalid_request}
            else:
                answer = await _answer(context, topic.name, wanted, request.isolation_level)
            answers.append(answer | {"partition_index": wanted.partition_index})
            if wanted.timestamp not in (LATEST, EARLIEST):
                await asyncio.sleep(0)  # a search reads the disk: let others in between
        topics.append({"name": topic.name, "partitions": answers})
    return {"topics": topics}


async def _answer(context: Context, topic: str, wanted: Message, isolation_level: int) -> Body:
    if wanted.timestamp < 0 and context.version < _FIRST_VERSION_WITH.get(wanted.timestamp, context.version + 1):
        return {"error_code": ErrorCode.unsupported_version}
    try:
        partition = context.broker.partition(topic, wanted.partition_index)
        partition.check_epoch(wanted.current_leader_epoch)
        tier = context.broker.remote
        found = await when_loaded(lambda: _find(partition, tier, wanted.timestamp, isolation_level))
        if not partition.knows_watermark and (wanted.timestamp in (LATEST, MAX_TIMESTAMP) or not found):
            known = context.version >= _FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE
            return {"error_code": ErrorCode.offset_not_available if known else ErrorCode.leader_not_available}
        return found
    except ProtocolError as error:
        return {"error_code": error.code}
    except LogError as error:
        if isinstance(error, RemoteError):
            context.broker.remote.report(f"reading {partition.log}", error)
        return {"error_code": error.error_code}


def _find(partition: Partition, tier: RemoteTier, timestamp: int, isolation_level: int) -> Body:
    partition.check_open()
    log, remote, end = partition.log, partition.state.remote, partition.visible_end(isolation_level)
    has_remote_part = partition.log_start_offset < log.log_start_offset
    if timestamp == LATEST:
        return {"offset": end, "leader_epoch": partition.leader_epoch}
    if timestamp == EARLIEST and has_remote_part:
        return {"offset": remote.start}
    if timestamp in (EARLIEST, EARLIEST_LOCAL):
        epoch = log.epochs.epoch_at(log.log_start_offset)
        return {"offset": log.log_start_offset, "leader_epoch": partition.leader_epoch if epoch is None else epoch}
    if timestamp == LATEST_TIERED:
        return {} if remote.is_empty else {"offset": remote.end - 1}
    if timestamp == MAX_TIMESTAMP:
        found = log.offset_of_max_timestamp(end)
        if has_remote_part and (largest := tier.reader(partition).max_timestamp()) >= (found.timestamp if found else 0):
            found = tier.reader(partition).offset_for_timestamp(largest)
    else:
        found = tier.reader(partition).offset_for_timestamp(timestamp) if has_remote_part else None
        found = found or log.offset_for_timestamp(timestamp, end)
    return found._asdict() if found else {}


def _refuse_epochs(topic: Message, error: ProtocolError) -> Body:
    refused = [{"partition": wanted.partition, "error_code": error.code} for wanted in topic.partitions]
    return {"topic": topic.topic, "partitions": refused}


@handles(
    "offset_for_leader_epoch",
    2,
    4,
    needs=each(DESCRIBE, TOPIC, "topics", _refuse_epochs, named_by="topic", or_on_cluster=CLUSTER_ACTION),
)
def offset_for_leader_epoch(context: Context, request: Message) -> Body:
    return {
        "topics": [
            {"topic": topic.topic, "partitions": [_epoch_end(context, topic.topic, p) for p in topic.partitions]}
            for topic in request.topics
        ]
    }


def _epoch_end(context: Context, topic: str, wanted: Message) -> Body:
    try:
        partition = context.broker.partition(topic, wanted.partition)
        partition.check_epoch(wanted.current_leader_epoch)
    except ProtocolError as error:
        return {"partition": wanted.partition, "error_code": error.code}
    found = partition.end_offset_for_epoch(wanted.leader_epoch) if wanted.leader_epoch >= 0 else None
    epoch, end_offset = found or (-1, -1)
    return {"partition": wanted.partition, "leader_epoch": epoch, "end_offset": end_offset}


def _refuse_deletion(topic: Message, error: ProtocolError) -> Body:
    refused = every_partition(topic, error)
    return refused | {"partitions": [partition | {"low_watermark": -1} for partition in refused["partitions"]]}


@handles("delete_records", 0, 2, needs=each(DELETE, TOPIC, "topics", _refuse_deletion))
async def delete_records(context: Context, request: Message) -> Body:
    topics = []
    for topic in request.topics:
        answers = []
        for wanted in topic.partitions:
            answer = {"partition_index": wanted.partition_index, "low_watermark": -1}
            try:
                answer["low_watermark"] = await _delete(context.broker, topic.name, wanted, request.timeout)
            except ProtocolError as error:
                answer["error_code"] = error.code
            except LogError as error:
                answer["error_code"] = error.error_code
            answers.append(answer)
        topics.append({"name": topic.name, "partitions": answers})
    return {"topics": topics}


async def _delete(broker: Broker, topic: str, wanted: Message, timeout_ms: int) -> int:
    partition = broker.partition(topic, wanted.partition_index)
    if topic in broker.internal_topics:
        raise ProtocolError(ErrorCode.invalid_topic_exception)
    if not partition.rules.log.delete and partition.rules.log.compact:
        raise ProtocolError(ErrorCode.policy_violation)
    offset = partition.high_watermark if wanted.offset == _HIGH_WATERMARK else wanted.offset
    if offset < 0:
        raise ProtocolError(ErrorCode.offset_out_of_range)
    is_tiered = partition.log.config.remote_storage_enable or not partition.state.remote.is_empty
    if is_tiered and offset <= partition.high_watermark:
        await partition.flush()  # or a loss of power could end the log below its start
        await ranges.trim(broker.controller, partition, max(offset, partition.log_start_offset))
        partition.check_open()
    await broker.tasks.run_steps(broker.directory.delete_records(partition.log, offset))
    await partition.log_start_replicated(timeout_ms)
    return partition.log_start_offset
