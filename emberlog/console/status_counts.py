"""Counts a status topic's records by time, status and reason. Each is read once, as it arrives."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from emberlog.console.backend import Backend
from emberlog.console.topic_reader import MIB, Ranges, ReadBudget, TopicReader
from emberlog_pipelines.schemas import STATUS

SLOT_MS = 5000
KEPT_MS = 24 * 3600 * 1000
MOST_OFFSETS = 1_000_000  # in one request
MOST_REASONS, LONGEST_REASON = 200, 200
OTHER_REASONS = "(other reasons)"
RAISED = "RAISED"  # counts the records with an error, whatever their status
FINDINGS = {"FAIL": "failed_checks", "ERROR": "errors", "WARN": "warnings"}

CountKey = tuple[str, ...]  # (status,) or (result, check, reason)
Counts = dict[int, Counter[CountKey]]  # by each slot's start


class Tally(NamedTuple):
    counts: Counts
    complete_since: int  # before it, the records were too many to count
    replaced: set[tuple[int, int]]  # the partition and offset of each ERROR that a retry has put right or met again


def tally(backend: Backend, reader: TopicReader, topic: str, since_ms: int, now_ms: int) -> Tally:
    counter = backend.remembered(("statuses", topic), lambda: _StatusCounter(backend, topic))
    return counter.tally(reader, since_ms, now_ms)


class _StatusCounter:
    """A record counts once: the status that a retry gives it takes the place of its ERROR."""

    def __init__(self, backend: Backend, topic: str) -> None:
        self._backend, self._topic, self._lock = backend, topic, threading.Lock()
        self._forget(None)

    def tally(self, reader: TopicReader, since_ms: int, now_ms: int) -> Tally:
        with self._lock:
            try:
                self._catch_up(reader, now_ms)
            except BaseException:
                self._forget(None)  # or what was counted so far would be counted again
                raise
            counts = {at: +some for at, some in self._slots.items() if at >= since_ms}
            return Tally(counts, self._complete_since, set(self._replaced))

    def _forget(self, topic_id: object) -> None:
        self._topic_id, self._complete_since = topic_id, 0
        self._slots: Counts = defaultdict(Counter)
        self._reasons: set[CountKey] = set()
        self._read: Ranges = {}
        self._errors: pa.Table | None = None  # the counted statuses that a retry may yet replace
        self._replaced: dict[tuple[int, int], int] = {}  # with each one's time

    def _catch_up(self, reader: TopicReader, now_ms: int) -> None:
        if (topic_id := reader.topic_id(self._topic)) != self._topic_id:
            self._forget(topic_id)
        oldest = now_ms - KEPT_MS
        for slot in [slot for slot in self._slots if slot < oldest]:
            del self._slots[slot]
        self._replaced = {place: at for place, at in self._replaced.items() if at >= oldest}
        ranges = reader.since(reader.topic_ranges(self._topic), oldest)
        for partition, offsets in ranges.items():
            start = max(offsets.start, self._read.get(partition, range(0)).stop)
            unread = range(max(start, offsets.stop - max(MOST_OFFSETS // len(ranges), 1)), offsets.stop)
            budget = ReadBudget(256 * MIB // len(ranges), max(10 / len(ranges), 0.5))
            # Newest first, so that what a limit leaves out is the oldest.
            windows = list(reader.windows(partition, unread, budget, backwards=True))
            tables = [table for table, _ in reversed(windows) if table.num_rows]
            for table in tables:
                self._take(table, oldest)
            if (windows[-1][1] if windows else offsets.stop) > start:
                earliest = tables[0]["timestamp"][0].as_py() if tables else now_ms
                self._complete_since = max(self._complete_since, earliest + 1)
            self._read[partition] = offsets

    def _take(self, table: pa.Table, oldest: int) -> None:
        statuses = self._backend.decode(STATUS, table["value"].combine_chunks())
        new = table.drop_columns(["value"]).append_column("status", statuses).filter(statuses.is_valid())
        self._count(new, 1)
        both = pa.concat_tables(filter(None, [self._errors, new])) if new.num_rows else new
        if errors := both.filter(pc.equal(pc.struct_field(both["status"], "status"), "ERROR")):
            places = list(zip(*(errors[name].to_pylist() for name in ("partition", "offset")), strict=True))
            again = both.filter(pc.is_in(both["key"], errors["key"])).select(["key", "partition", "offset"]).to_pylist()
            latest = set({row["key"]: (row["partition"], row["offset"]) for row in again}.values())
            is_latest = pa.array([place in latest for place in places])
            self._count(replaced := errors.filter(pc.invert(is_latest)), -1)
            self._replaced |= {(row["partition"], row["offset"]): row["timestamp"] for row in replaced.to_pylist()}
            self._errors = errors.filter(is_latest).filter(pc.field("timestamp") >= oldest).combine_chunks()

    def _count(self, table: pa.Table, sign: int) -> None:
        slots, statuses = pa.array(table["timestamp"].to_numpy() // SLOT_MS * SLOT_MS), table["status"].combine_chunks()
        raised = pc.greater(pc.list_value_length(statuses.field("errors")), 0)
        for slot, status, has_raised, count in _grouped(slots, statuses.field("status"), raised):
            self._slots[slot][status,] += sign * count
            self._slots[slot][RAISED,] += sign * count * has_raised
        for result, field in FINDINGS.items():
            findings, owners = statuses.field(field).flatten(), pc.list_parent_indices(statuses.field(field))
            groups = _grouped(slots.take(owners), findings.field("check"), findings.field("reason"))
            for slot, check, reason, count in groups:
                kind = (result, check, reason[:LONGEST_REASON])
                if len(self._reasons) < MOST_REASONS:
                    self._reasons.add(kind)
                self._slots[slot][kind if kind in self._reasons else (result, check, OTHER_REASONS)] += sign * count


def _grouped(*columns: pa.Array) -> Iterator[tuple[Any, ...]]:
    names = [str(index) for index in range(len(columns))]
    groups = pa.table(columns, names).group_by(names, use_threads=False).aggregate([([], "count_all")])
    return zip(*(groups[name].to_pylist() for name in (*names, "count_all")), strict=True)
