"""Counts a status topic's records by time, status and reason. Each record is read once, as it arrives."""

import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from emberlog.console.backend import Backend
from emberlog.console.topic_reader import MIB, Ranges, ReadBudget, TopicReader
from emberlog_pipelines.schemas import STATUS

SLOT_MS = 5000
KEPT_MS = 24 * 3600 * 1000
MOST_OFFSETS = 1_000_000  # in one request
MOST_REASONS = 200
OTHER_REASONS = "(other reasons)"

CountKey = tuple[str, ...]  # (status,) or (result, check, reason)

_FINDINGS = {"failed_checks": "FAIL", "errors": "ERROR", "warnings": "WARN"}
_LONGEST_REASON = 200


class StatusCounts:
    def __init__(self, backend: Backend, topic: str) -> None:
        self._backend, self._topic, self._lock = backend, topic, threading.Lock()
        self._forget(None)

    def counts(self, reader: TopicReader, since_ms: int, now_ms: int) -> tuple[dict[int, Counter[CountKey]], int]:
        """Returns the counts by each slot's start, and the time before which records were too many to count."""
        with self._lock:
            self._catch_up(reader, now_ms)
            return {at: some.copy() for at, some in self._slots.items() if at >= since_ms}, self._complete_since

    def _forget(self, topic_id: object) -> None:
        self._topic_id, self._complete_since = topic_id, 0
        self._slots: dict[int, Counter[CountKey]] = {}
        self._reasons: set[CountKey] = set()
        self._read: Ranges = {}

    def _catch_up(self, reader: TopicReader, now_ms: int) -> None:
        topic = reader.cluster.retrying(lambda: reader.cluster.topics([self._topic])).get(self._topic)
        if (topic and topic.id) != self._topic_id:
            self._forget(topic and topic.id)
        ranges = reader.topic_ranges(self._topic)
        self._slots = {at: some for at, some in self._slots.items() if at >= now_ms - KEPT_MS}
        oldest = reader.offsets_at(ranges, now_ms - KEPT_MS)
        share = max(MOST_OFFSETS // max(len(ranges), 1), 1)
        for partition, offsets in ranges.items():
            start = max(oldest[partition], self._read.get(partition, range(0)).stop)
            # Newest first, so that what a limit leaves out is the oldest.
            reached, earliest = offsets.stop, now_ms
            budget = ReadBudget(256 * MIB // len(ranges), max(10 / len(ranges), 0.5))
            try:
                for table, offset in reader.backwards(partition, range(max(start, reached - share), reached), budget):
                    reached = offset
                    if table.num_rows:
                        self._count(table)
                        earliest = table["timestamp"][0].as_py()
            except BaseException:
                self._forget(None)  # or what was counted so far would be counted again
                raise
            if reached > start:
                self._complete_since = max(self._complete_since, earliest + 1)
            self._read[partition] = offsets

    def _count(self, table: pa.Table) -> None:
        statuses = self._backend.decode(STATUS, table["value"].combine_chunks())
        slots = pa.array(table["timestamp"].to_numpy() // SLOT_MS * SLOT_MS).filter(statuses.is_valid())
        statuses = statuses.drop_null()
        for slot, status, count in _grouped(slots, statuses.field("status")):
            self._slots.setdefault(slot, Counter())[status,] += count
        for field, result in _FINDINGS.items():
            findings, owners = statuses.field(field).flatten(), pc.list_parent_indices(statuses.field(field))
            groups = _grouped(slots.take(owners), findings.field("check"), findings.field("reason"))
            for slot, check, reason, count in groups:
                kind = (result, check, reason[:_LONGEST_REASON])
                if len(self._reasons) < MOST_REASONS:
                    self._reasons.add(kind)
                self._slots[slot][kind if kind in self._reasons else (result, check, OTHER_REASONS)] += count


def _grouped(*columns: pa.Array) -> Iterator[tuple[Any, ...]]:
    names = [str(index) for index in range(len(columns))]
    groups = pa.table(columns, names).group_by(names, use_threads=False).aggregate([([], "count_all")])
    return zip(*(groups[name].to_pylist() for name in (*names, "count_all")), strict=True)
