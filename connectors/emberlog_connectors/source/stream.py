"""Streaming queries. Spark keeps one reader on the driver to plan batches, and sends unused copies to tasks."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import product
from typing import Any

import pyarrow as pa
from pyspark.sql.datasource import DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.datasource import (
    ReadAllAvailable,
    ReadLimit,
    ReadMaxRows,
    ReadMinRows,
    SupportsTriggerAvailableNow,
)

from emberlog_connectors.lag import LISTENER_VARIABLE, group_of, publish_to
from emberlog_connectors.source.opening import open_logs
from emberlog_connectors.source.options import SourceOptions
from emberlog_connectors.source.planner import Planner
from emberlog_connectors.source.progress import INITIAL, Progress, ranges_between
from emberlog_connectors.source.rows import KafkaRowBuilder, read_task
from emberlog_connectors.source.tasks import ScanTask, plan_tasks

OffsetJson = dict[str, Any]

_logger = logging.getLogger("emberlog.source")


class StreamPlanning(DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, options: SourceOptions, precedence: Mapping[str, int] | None = None) -> None:
        options.stream_start()
        self._options, self._precedence = options, precedence
        self._resources = ExitStack()
        self._last_batch_time = -math.inf
        self._drains = False
        access, id = options.access, options.group_id
        self._group = None if id is None or access.directory else (id, access.connection)
        self._published: OffsetJson = INITIAL

    @cached_property
    def _planner(self) -> Planner:
        logs = self._resources.enter_context(closing(open_logs(self._options.access)))
        return Planner(self._options, logs, self._precedence)

    def initialOffset(self) -> OffsetJson:
        return INITIAL

    def getDefaultReadLimit(self) -> ReadLimit:
        if most := self._options.max_offsets_per_trigger:
            return ReadMaxRows(most)
        least = self._options.min_offsets_per_trigger
        return ReadMinRows(least) if least else ReadAllAvailable()

    def prepareForTriggerAvailableNow(self) -> None:
        self._drains = True
        self._planner.stop_at_present_end()

    def latestOffset(self, start: OffsetJson, limit: ReadLimit) -> OffsetJson:
        self._publish_unheard(start)
        previous = self._planner.starting_point() if start == INITIAL else Progress.from_json(start)
        progress = self._planner.advance(previous, limit.max_rows if isinstance(limit, ReadMaxRows) else None)
        if start == INITIAL:
            progress.jumps = {**previous.offsets, **progress.jumps}
        elif not self._is_worth_a_batch(previous, progress, limit):
            return start  # Spark compares the text, so this must be the very same
        self._last_batch_time = time.monotonic()
        return self._with_group(progress.to_json())

    def reportLatestOffset(self) -> OffsetJson | None:
        return self._planner.available.to_json() if self._planner.available else None

    def _tasks(self, start: OffsetJson, end: OffsetJson) -> list[ScanTask]:
        # A source with nothing new is asked for (end, end) when another source of the query has data.
        ranges = [] if start == end else ranges_between(start, end)
        return plan_tasks(ranges, self._options.min_partitions, self._options.max_records_per_partition)

    def stop(self) -> None:
        self._resources.close()

    def _with_group(self, position: OffsetJson) -> OffsetJson:
        """The listener sees nothing of a query's options, only its offsets."""
        group = self._group and group_of(*self._group)
        return {**position, "group": group} if group else position

    def _publish_unheard(self, done: OffsetJson) -> None:
        """Publishes the lag if there is no listener with the credentials. Spark plans only from a finished batch."""
        if not self._group or done == self._published:
            return
        if not (os.environ.get(LISTENER_VARIABLE) and group_of(*self._group)):
            self._published = done
            publish_to(*self._group, done)

    def _is_worth_a_batch(self, previous: Progress, progress: Progress, limit: ReadLimit) -> bool:
        if progress.jumps or progress.topic_ids != previous.topic_ids:
            return True
        if progress.offsets == previous.offsets:
            return False
        least, available = self._options.min_offsets_per_trigger, self._planner.available
        if not least or not available or self._drains or isinstance(limit, ReadAllAvailable):
            return True
        waiting = sum(max(end - previous.offsets[each], 0) for each, end in available.offsets.items())
        return waiting >= least or time.monotonic() - self._last_batch_time >= self._options.max_trigger_delay


class StreamReader(StreamPlanning):
    def __init__(self, options: SourceOptions, builder: KafkaRowBuilder) -> None:
        super().__init__(options)
        self._builder = builder
        self._newer_schemas: Callable[[], list[str]] | None = None

    def partitions(self, start: OffsetJson, end: OffsetJson) -> list[ScanTask]:
        tasks = self._tasks(start, end)
        if start != end and any(format.frame_size for format in self._builder.formats.values()):
            self._warn_of_dropped_data(Progress.from_json(end).topic_ids)
        return tasks

    def _warn_of_dropped_data(self, topics: Iterable[str]) -> None:
        from emberlog_connectors.dropped_data import DroppedData

        if self._newer_schemas is None:
            readers = product(topics, self._builder.formats.values())
            self._newer_schemas = DroppedData(readers, self._options.access.connection).warnings
        for warning in self._newer_schemas():
            _logger.warning("%s", warning)

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return read_task(partition, self._options, self._builder)
