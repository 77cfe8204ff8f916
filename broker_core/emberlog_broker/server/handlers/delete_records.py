"""DeleteRecords: moves a partition's log start offset up."""

from emberlog_broker.log.errors import LogError
from emberlog_broker.server.broker import Broker
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import DELETE, TOPIC, each, every_partition
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_HIGH_WATERMARK = -1


def _refuse(topic: Message, error: ProtocolError) -> Body:
    refused = every_partition(topic, error)
    return refused | {"partitions": [partition | {"low_watermark": -1} for partition in refused["partitions"]]}


@handles("delete_records", 0, 2, needs=each(DELETE, TOPIC, "topics", _refuse))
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
    await broker.tasks.run_steps(broker.directory.delete_records(partition.log, offset))
    await partition.log_start_replicated(timeout_ms)
    return partition.log_start_offset
