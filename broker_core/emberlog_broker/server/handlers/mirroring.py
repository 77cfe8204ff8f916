"""MirrorAppend: stores another cluster's batches at the offsets that they have there, and starts where it starts.

The mirror fills every gap with a batch that has no data, so its batches are appended like any others, and the log has
no hole that recovery could take for damage. They are stored only if they go on from the log's end. That makes a resend
harmless, and a second mirror too.
"""

import asyncio
from time import monotonic

from emberlog_broker.log.errors import LogError
from emberlog_broker.log.segments.segment import MAX_RELATIVE_OFFSET
from emberlog_broker.replication.partition import Partition
from emberlog_broker.server.handler import TURN_SECONDS, Body, Context, Message, handles
from emberlog_broker.server.rights import DELETE, TOPIC, WRITE, whole
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.protocol.extensions import MIRROR_APPEND
from emberlog_common.kafka.records.batch import iter_headers, read_header
from emberlog_common.kafka.records.errors import InvalidRecordError, RecordError
from emberlog_common.kafka.records.validation import validate_mirrored

_OFFSETS = range(2**62)


@handles(MIRROR_APPEND, 0, 0, needs=(whole(WRITE, TOPIC, "topic"), whole(DELETE, TOPIC, "topic")))
async def mirror_append(context: Context, request: Message) -> Body:
    try:
        return {"end_offset": await _append(context, request)}
    except (ProtocolError, RecordError, LogError) as error:
        code = error.code if isinstance(error, ProtocolError) else error.error_code
        return {"error_code": code, "error_message": str(error)}


async def _append(context: Context, request: Message) -> int:
    records, start = memoryview(request.records or b""), request.start_offset
    runs = await _checked_runs(records, _mirror(context, request))
    first = read_header(records).base_offset if runs else start
    if first not in _OFFSETS or start not in _OFFSETS:
        raise ProtocolError(ErrorCode.offset_out_of_range)
    partition = _mirror(context, request)  # again, since the check gave others their turn
    partition.check_enough_replicas()
    log = partition.log
    # The source no longer has what would come next, or its start lies inside the first batch.
    if log.log_end_offset < first <= start or first < log.log_end_offset == log.log_start_offset <= start:
        partition.restart_at(first)
    if first == log.log_end_offset:
        for run in runs:
            partition.append(run)
    end = log.log_end_offset
    await partition.committed(end - 1, request.timeout_ms)
    if min(start, end) > log.log_start_offset:
        await context.broker.tasks.run_steps(context.broker.directory.delete_records(log, min(start, end)))
    if not runs:
        await partition.log_start_replicated(request.timeout_ms)
    return end


def _mirror(context: Context, request: Message) -> Partition:
    partition = context.broker.partition(request.topic, request.partition)
    if partition.rules.batches.mirror_source != request.source or request.topic in context.broker.internal_topics:
        raise ProtocolError(ErrorCode.policy_violation, "the topic is not a mirror of that source, or no longer")
    return partition


async def _checked_runs(records: memoryview, partition: Partition) -> list[memoryview]:
    """Checks the batches, and cuts them into runs that each fit in a segment."""
    runs, rules, turn_ends = [], partition.rules, monotonic() + TURN_SECONDS
    run_position = run_offset = next_offset = checked = 0
    for position, header in iter_headers(records):
        validate_mirrored(records, position, header, rules.batches)
        checked = position + header.size
        if not position:
            run_offset = header.base_offset
        elif header.base_offset != next_offset:
            raise InvalidRecordError(f"a batch begins at offset {header.base_offset}, where {next_offset} is next")
        elif checked - run_position > rules.log.segment_bytes or header.last_offset - run_offset > MAX_RELATIVE_OFFSET:
            runs.append(records[run_position:position])
            run_position, run_offset = position, header.base_offset
        next_offset = header.last_offset + 1
        if monotonic() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = monotonic() + TURN_SECONDS
    if checked != len(records):
        raise InvalidRecordError("the records end inside a batch")
    return [*runs, records[run_position:]] if checked else []
