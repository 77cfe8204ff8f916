"""OffsetForLeaderEpoch: where an epoch ended, so that a reader can tell whether the log was cut under it."""

from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import CLUSTER_ACTION, DESCRIBE, TOPIC, each
from emberlog_common.kafka.protocol.errors import ProtocolError


def _refuse(topic: Message, error: ProtocolError) -> Body:
    refused = [{"partition": wanted.partition, "error_code": error.code} for wanted in topic.partitions]
    return {"topic": topic.topic, "partitions": refused}


@handles(
    "offset_for_leader_epoch",
    2,
    4,
    needs=each(DESCRIBE, TOPIC, "topics", _refuse, named_by="topic", or_on_cluster=CLUSTER_ACTION),
)
def offset_for_leader_epoch(context: Context, request: Message) -> Body:
    return {
        "topics": [
            {"topic": topic.topic, "partitions": [_answer(context, topic.topic, p) for p in topic.partitions]}
            for topic in request.topics
        ]
    }


def _answer(context: Context, topic: str, wanted: Message) -> Body:
    try:
        partition = context.broker.partition(topic, wanted.partition)
        partition.check_epoch(wanted.current_leader_epoch)
    except ProtocolError as error:
        return {"partition": wanted.partition, "error_code": error.code}
    found = partition.end_offset_for_epoch(wanted.leader_epoch) if wanted.leader_epoch >= 0 else None
    epoch, end_offset = found or (-1, -1)
    return {"partition": wanted.partition, "leader_epoch": epoch, "end_offset": end_offset}
