"""Locate gives the bytes that a Fetch would send, for a reader that opens the segments or the objects itself."""

from collections.abc import Awaitable

from emberlog_broker.log.errors import LogError
from emberlog_broker.remote.cache import when_loaded
from emberlog_broker.remote.reading import Located, RemoteReader
from emberlog_broker.remote.store import RemoteError
from emberlog_broker.replication.partition import READ_COMMITTED, Partition
from emberlog_broker.server.handler import Body, Context, Message, handles
from emberlog_broker.server.rights import READ, TOPIC, whole
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.protocol.extensions import LOCATE, machine_identity


@handles(LOCATE, 0, 0, needs=whole(READ, TOPIC, "topic"))
def locate(context: Context, request: Message) -> Body | Awaitable[Body]:
    try:
        partition = context.broker.partition(request.topic, request.partition)
    except ProtocolError as error:
        return {"error_code": error.code} | _explained(context, error.code, error)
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
    if request.start_offset < partition.log.log_start_offset:  # a reader that knows nothing of objects fetches
        return _in_store(context, partition, request, answer | {"machine": ""})
    try:
        return answer | _ranges(partition, request)
    except LogError as error:
        return answer | {"error_code": error.error_code} | _explained(context, error.error_code, error)


def _explained(context: Context, code: int, error: Exception) -> Body:
    """A storage error names files, so only a reader who may see those is told."""
    told = code == ErrorCode.kafka_storage_error and context.broker.gate.shows_files
    return {"error_message": str(error)} if told else {}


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


async def _in_store(context: Context, partition: Partition, request: Message, answer: Body) -> Body:
    tier, start = context.broker.remote, request.start_offset
    try:
        objects = tier.objects(partition)
        blocks = await when_loaded(lambda: _blocks_of_one_part(tier.reader(partition), request))
        url = await objects.store.link(blocks[0].upload.part_name(objects.folder, blocks[0].block.part))
    except RemoteError as error:
        tier.report(f"reading {partition.log}", error)
        return answer | {"error_code": error.error_code} | _explained(context, error.error_code, error)
    aborted = {one for located in blocks for one in located.aborted_from(start)}
    return answer | {
        "next_offset": min(blocks[-1].offsets.stop, request.end_offset),
        "url": url,
        "blocks": [{"position": b.position, "length": b.length, "crc32c": b.crc32c} for _, b, _ in blocks],
        "aborted_transactions": [
            {"producer_id": producer, "first_offset": first}
            for producer, first in (sorted(aborted) if request.isolation_level == READ_COMMITTED else ())
        ],
    }


def _blocks_of_one_part(reader: RemoteReader, request: Message) -> list[Located]:
    chosen: list[Located] = []
    size = 0
    for located in reader.blocks_from(request.start_offset):
        if chosen and (located.block.part != chosen[0].block.part or size + located.block.length > request.max_bytes):
            break
        chosen.append(located)
        size += located.block.length
        if located.offsets.stop >= min(request.end_offset, located.upload.end):
            break
    return chosen
