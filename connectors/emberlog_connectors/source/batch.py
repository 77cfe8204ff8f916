"""Batch queries.

The reader has no `pushFilters`: Spark shares one plan among all scans of a load, so a filter pushed for one scan drops
rows from the others. `pruning` skips data without that fault.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, InputPartition

from emberlog_common.kafka.client.reading import EARLIEST, LATEST
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.records.columns import Columns
from emberlog_connectors.errors import OptionError
from emberlog_connectors.source import loss
from emberlog_connectors.source.logs import Logs
from emberlog_connectors.source.opening import open_logs
from emberlog_connectors.source.options import SourceOptions
from emberlog_connectors.source.rows import RowBuilder, read_task
from emberlog_connectors.source.scan import scan
from emberlog_connectors.source.subscription import partitions_of
from emberlog_connectors.source.tasks import OffsetRange, ScanTask, plan_tasks


class BatchReader(DataSourceReader):
    def __init__(self, options: SourceOptions, builder: RowBuilder) -> None:
        self._options, self._builder = options, builder
        self._start, self._end = options.batch_bounds()

    def partitions(self) -> list[ScanTask]:
        with closing(open_logs(self._options.access)) as logs:
            ranges = self._options.pruning.narrow(self._ranges(logs), logs)
        return plan_tasks(ranges, self._options.min_partitions, self._options.max_records_per_partition)

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return read_task(partition, self._options, self._builder)

    def _ranges(self, logs: Logs) -> list[OffsetRange]:
        topics = self._options.subscription.find(logs)
        self._options.subscription.require(topics, logs)
        partitions, fail = partitions_of(topics), self._options.fail_on_data_loss
        starts, ends = self._start.resolve(logs, partitions), self._end.resolve(logs, partitions)
        earliest = logs.offsets(dict.fromkeys(partitions, EARLIEST))
        readable = logs.offsets(dict.fromkeys(partitions, LATEST))
        written = logs.offsets(dict.fromkeys(partitions, LATEST), uncommitted=True)
        ranges = []
        for each in partitions:
            start, end = starts[each], ends[each]
            if max(start, end) > written[each]:
                loss.report_loss(loss.beyond_end(each, max(start, end), written[each]), fail)
            elif start > end and self._start.is_exact(each) and self._end.is_exact(each):
                raise OptionError(f"startingOffsets ({start}) is after endingOffsets ({end}) for {each}")
            if start < min(end, earliest[each]) and self._start.is_exact(each):
                loss.report_loss(loss.deleted(each, start, min(end, earliest[each])), fail)
            start, end = max(start, earliest[each]), min(end, readable[each])
            is_open = (self._start.is_open(each), self._end.is_open(each))
            ranges.append(OffsetRange(each, topics[each.topic].id, start, max(start, end), *is_open))
        return ranges


def latest_records(connection: Connection, topic: str, count: int) -> Generator[Columns, None, None]:
    """Yields about `count` records from the end of each partition, for a look at what a topic holds."""
    options = replace(SourceOptions.subscribing(connection, [topic]), include_headers=True)
    with closing(open_logs(options.access)) as logs:
        topics = options.subscription.find(logs)
        ends = logs.offsets(dict.fromkeys(partitions_of(topics), LATEST))
    ranges = [
        OffsetRange(each, topics[topic].id, max(end - count, 0), end, open_start=True) for each, end in ends.items()
    ]
    for _, columns in scan(ScanTask(ranges), options):
        yield columns
