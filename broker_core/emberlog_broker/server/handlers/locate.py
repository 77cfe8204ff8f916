"""Locate: the byte ranges that a Fetch would send, for a reader that opens the segments itself."""

from emberlog_broker.log.errors import LogError
from emberlog_broker.replication.partition import READ_COMMITTED, Partition
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import READ, TOPIC, whole
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.protocol.extensions import LOCATE, machine_identity


@handles(LOCATE, 0, 0, needs=whole(READ, TOPIC, "topic"))
def locate(context: Context, request: Message) -> Body:
    try:
        partition = context.broker.partition(request.topic, request.partition)
    except ProtocolError as error:
        return {"error_code": error.code}
    answer = {
        "topic_id": partition.topic_id,
        "leader_epoch": partition.leader_epoch,
        "log_start_offset": partition.log_start_offset,
        "high_watermark": partition.high_watermark,
        "last_stable_offset": partition.last_stable_offset,
        "machine": machine_identity() if context.broker.gate.shows_files else "",
    }
    if not partition.log_start_offset <= request.start_offset <= partition.log_end_offset:
        return answer | {"error_code": ErrorCode.offset_out_of_range}
    if not partition.knows_watermark and request.end_offset > partition.visible_end(request.isolation_level):
        return answer | {"error_code": ErrorCode.offset_not_available}  # rather than an end that has gone backwards
    if not context.broker.gate.shows_files:  # no machine is the reader's, so it fetches
        return answer | {"next_offset": request.start_offset}
    try:
        return answer | _ranges(partition, request)
    except LogError as error:
        return answer | {"error_code": error.error_code}


def _ranges(partition: Partition, request: Message) -> Body:
    log, start, visible_end = partition.log, request.start_offset, partition.visible_end(request.isolation_level)
    end = min(request.end_offset, visible_end)
    if end <= start:
        return {"next_offset": start}
    ranges = log.ranges(start, end, request.max_bytes)
    next_offset = min(ranges[-1].next_offset, end) if ranges else end
    aborted = log.aborted_transactions(start, next_offset) if request.isolation_level == READ_COMMITTED else []
    return {
        "next_offset": next_offset,
        "ranges": [
            {"path": str(r.path), "device": r.device, "inode": r.inode, "position": r.position, "length": r.length}
            for r in ranges
        ],
        "aborted_transactions": [{"producer_id": a.producer_id, "first_offset": a.first_offset} for a in aborted],
    }
