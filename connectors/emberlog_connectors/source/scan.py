"""What a task does: reads its offset ranges a chunk at a time, so its memory does not grow with them."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import pyarrow as pa

from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.reading import EARLIEST, LATEST
from emberlog_common.kafka.ranges import DamagedRangeError, OffsetsDeletedError, RangeReader, ShortLogError
from emberlog_common.kafka.records.columns import Columns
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
    reader = RangeReader(wanted.partition, partial(logs.read, wanted.partition, wanted.topic_id), options.poll_timeout)
    report = partial(loss.report_loss, fail=options.fail_on_data_loss, advice=options.loss_advice)
    offset = wanted.start
    while True:
        try:
            yield from reader.columns(range(offset, wanted.end), options.include_headers, pa.allocate_buffer)
        except OffsetsDeletedError as gone:
            offset = _past_the_loss(logs, wanted._replace(start=gone.offset), report)
            continue
        except ShortLogError as short:
            report(str(short))
        except DamagedRangeError as damage:
            raise BadDataError(str(damage)) from damage
        return


def _past_the_loss(logs: Logs, wanted: OffsetRange, report: Callable[[str], None]) -> int:
    partition = wanted.partition
    topic = logs.topics([partition.topic]).get(partition.topic)
    if topic is None or wanted.topic_id not in (None, topic.id):
        report(f"{loss.deleted(partition, wanted.start, wanted.end)}, with their topic")
        return wanted.end
    earliest = min(logs.offsets({partition: EARLIEST})[partition], wanted.end)
    resume = earliest if earliest > wanted.start else wanted.end
    report(loss.deleted(partition, wanted.start, resume))
    return resume
