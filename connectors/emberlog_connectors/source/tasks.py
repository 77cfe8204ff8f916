"""Shares offset ranges out among Spark tasks."""

import heapq
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple
from uuid import UUID

from pyspark.sql.datasource import InputPartition

from emberlog_common.kafka.client.cluster import TopicPartition

# The planner runs in a process with no SparkContext, so the driver tells it through the environment.
CORES_VARIABLE = "EMBERLOG_LOCAL_CORES"

# A Python task costs as much as reading thousands of records.
_WORTH_A_TASK = 2000


class OffsetRange(NamedTuple):
    partition: TopicPartition
    topic_id: UUID | None
    start: int
    end: int
    # Spark plans a loaded DataFrame once, so "earliest" and "latest" are looked up again by each task that reads them.
    open_start: bool = False
    open_end: bool = False

    @property
    def size(self) -> int:
        return self.end - self.start

    def split(self, parts: int) -> list["OffsetRange"]:
        parts = max(1, min(parts, self.size))
        cuts = (self.start + self.size * part // parts for part in range(parts + 1))
        return [
            self._replace(start=start, end=end, open_end=self.open_end and end == self.end)
            for start, end in pairwise(cuts)
        ]


@dataclass
class ScanTask(InputPartition):
    ranges: list[OffsetRange]


def plan_tasks(ranges: Sequence[OffsetRange], min_tasks: int | None, max_records: int | None) -> list[ScanTask]:
    """A partition is split only on request: two tasks would not keep its order for what comes after them."""
    ranges = [each for each in ranges if each.size > 0 or each.open_end]
    if not min_tasks and not max_records:
        return _pack(ranges)
    if max_records:
        ranges = [part for each in ranges for part in each.split(math.ceil(each.size / max_records))]
    return [ScanTask([part]) for part in _split_to(ranges, min_tasks or 1)]


def _split_to(ranges: Sequence[OffsetRange], count: int) -> list[OffsetRange]:
    parts = [1] * len(ranges)
    largest = [(-float(each.size), index) for index, each in enumerate(ranges)]
    heapq.heapify(largest)
    for _ in range(min(count, sum(each.size for each in ranges)) - len(ranges)):
        index = largest[0][1]
        parts[index] += 1
        heapq.heapreplace(largest, (-ranges[index].size / parts[index], index))
    return [part for each, count in zip(ranges, parts, strict=True) for part in each.split(count)]


def _pack(ranges: Sequence[OffsetRange]) -> list[ScanTask]:
    cores = int(os.environ.get(CORES_VARIABLE) or len(ranges))
    count = min(len(ranges), cores, sum(each.size for each in ranges) // _WORTH_A_TASK + 1)
    tasks = [ScanTask([]) for _ in range(count)]
    lightest = [(0, index) for index in range(count)]
    for each in sorted(ranges, key=lambda each: -each.size):
        load, index = lightest[0]
        tasks[index].ranges.append(each)
        heapq.heapreplace(lightest, (load + each.size + 1, index))
    for task in tasks:
        task.ranges.sort(key=lambda each: each.partition)
    return tasks
