"""What a task does: reads its offset ranges a chunk at a time, so its memory does not grow with them."""

import time
from collections.abc import Iterator
from contextlib import closing

import pyarrow as pa

from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.reading import EARLIEST, LATEST, Chunk
from emberlog_common.kafka.records.columns import AbortedTransactions, Columns, decode_columns
from emberlog_common.kafka.records.errors import RecordError
from emberlog_connectors.errors import BadDataError
from emberlog_connectors.source import loss
from emberlog_connectors.source.logs import Logs
from emberlog_connectors.source.opening import open_logs
from emberlog_connectors.source.options import SourceOptions
from emberlog_connectors.source.tasks import OffsetRange, ScanTask


def scan(task: ScanTask, options: SourceOptions) -> Iterator[tuple[TopicPartition, Columns]]:
    with closing(open_logs(options.access, known_to_exist=True)) as logs:
        for wanted in _closed(task.ranges, logs):
            for columns in _scan_range(logs, wanted, options):
                if columns.row_count:
                    yield wanted.partition, columns


def _closed(ranges: list[OffsetRange], logs: Logs) -> Iterator[OffsetRange]:
    names = {each.partition.topic for each in ranges if each.open_start or each.open_end}
    ids = {name: topic.id for name, topic in logs.topics(names).items()} if names else {}
    present = [each for each in ranges if each.partition.topic in ids and ids[each.partition.topic] == each.topic_id]
    starts = logs.offsets({each.partition: EARLIEST for each in present if each.open_start})
    ends = logs.offsets({each.partition: LATEST for each in present if each.open_end})
    for each in ranges:
        start = max(each.start, starts.get(each.partition, 0) if each.open_start else 0)
        yield each._replace(start=start, end=max(each.end, ends.get(each.partition, 0) if each.open_end else 0))


def _scan_range(logs: Logs, wanted: OffsetRange, options: SourceOptions) -> Iterator[Columns]:
    offset, last_progress = wanted.start, time.monotonic()
    while offset < wanted.end:
        chunk = logs.read(wanted.partition, wanted.topic_id, range(offset, wanted.end))
        if chunk is None:
            offset = _past_the_loss(logs, wanted._replace(start=offset), options.fail_on_data_loss)
        elif len(chunk.batches):
            for columns in _decode(chunk, wanted._replace(start=offset), options.include_headers):
                offset = columns.next_offset
                yield columns
            last_progress = time.monotonic()
        elif chunk.readable_end >= wanted.end:
            return  # compaction left nothing in the rest of the range
        elif time.monotonic() - last_progress < options.poll_timeout:
            time.sleep(0.1)  # a new leader's watermark is catching up
        else:
            loss.report_loss(
                loss.beyond_end(wanted.partition, wanted.end, chunk.readable_end), options.fail_on_data_loss
            )
            return


def _decode(chunk: Chunk, wanted: OffsetRange, include_headers: bool) -> Iterator[Columns]:
    rest, aborted, offset = memoryview(chunk.batches), AbortedTransactions(chunk.aborted), wanted.start
    while offset < wanted.end:
        try:
            columns = decode_columns(
                rest, offset, wanted.end, aborted=aborted, include_headers=include_headers, allocate=pa.allocate_buffer
            )
        except RecordError as damage:
            raise BadDataError(f"{wanted.partition} can't be read from offset {offset}: {damage}") from damage
        if not columns.consumed and columns.next_offset == offset:
            break  # Kafka may end an answer with part of a batch
        rest, offset = rest[columns.consumed :], columns.next_offset
        yield columns
    if offset == wanted.start:
        raise BadDataError(f"{wanted.partition} has no whole record batch at offset {offset}")


def _past_the_loss(logs: Logs, wanted: OffsetRange, fail: bool) -> int:
    partition = wanted.partition
    topic = logs.topics([partition.topic]).get(partition.topic)
    if topic is None or wanted.topic_id not in (None, topic.id):
        loss.report_loss(f"{loss.deleted(partition, wanted.start, wanted.end)}, with their topic", fail)
        return wanted.end
    earliest = min(logs.offsets({partition: EARLIEST})[partition], wanted.end)
    resume = earliest if earliest > wanted.start else wanted.end
    loss.report_loss(loss.deleted(partition, wanted.start, resume), fail)
    return resume
