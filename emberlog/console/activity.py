"""An application over time: what came in, what it decided, and how far behind it was.

All of it is worked out from the log, so it covers the time before the console started.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from fastapi import Query

from emberlog.console import applications
from emberlog.console.applications import Application, lag_by_topic, offsets_read
from emberlog.console.backend import Backend, Name
from emberlog.console.topic_reader import MIB, Ranges, ReadBudget, TopicReader
from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.errors import AccessError
from emberlog_pipelines.schemas import STATUS

POINTS = 60

_RATE_MS = 30_000
_FEW_OFFSETS = 5000  # among more, in a partition and in that time, the markers hardly show
_SETTLED_MS = 60_000  # by then, the transactions that were open at a moment have ended
_MOST_MOMENTS, _MOST_COUNTERS = 10_000, 50

SLOT_MS = 5000
KEPT_MS = 24 * 3600 * 1000
MOST_OFFSETS = 1_000_000  # in one request
MOST_REASONS = 200
OTHER_REASONS = "(other reasons)"

CountKey = tuple[str, ...]  # (status,) or (result, check, reason)

_FINDINGS = {"failed_checks": "FAIL", "errors": "ERROR", "warnings": "WARN"}
_LONGEST_REASON = 200


class Moment(NamedTuple):
    ends: dict[str, int]  # each input's offsets, summed
    lag: int | None


class Activity:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._lock = backend, threading.Lock()
        self._counters: dict[str, StatusCounts] = {}
        self._moments: dict[tuple[str, int, int], Moment] = {}

    def of(self, name: Name, minutes: Annotated[int, Query(ge=5, le=1440, multiple_of=5)] = 5) -> dict[str, Any]:
        now, step = wall_clock_ms(), minutes * 60_000 // POINTS
        last = now // step * step
        edges = [last - step * back for back in range(POINTS - 1, -1, -1)]
        with self._backend.reader() as reader:
            application = applications.find(reader, name)
            topics = [*application.inputs, *application.outputs, application.notes.topic]
            ranges = reader.ranges(reader.partitions(topics))
            moments = [self._moment(reader, application, ranges, at, now) for at in (*edges, now + 1)]
            counts, complete_since = self._counts(reader, application, edges[0], now)
            flows = self._flows(reader, application, ranges, now)
        by_step = [Counter[CountKey]() for _ in edges]
        for at, some in counts.items():
            by_step[min((at - edges[0]) // step, POINTS - 1)].update(some)
        arriving = [topic for topic in [application.topic("source")] if topic] or application.inputs
        arrived = [sum(moment.ends.get(topic, 0) for topic in arriving) for moment in moments]
        return {
            "application": application.summary(),
            "topics": flows,
            "start_ms": edges[0],
            "step_ms": step,
            "now_ms": now,
            "counted_since_ms": complete_since if complete_since > edges[0] else None,
            "arrived": [max(after - before, 0) for before, after in pairwise(arrived)],
            "lag": [moment.lag for moment in moments[1:]],
            **_series(by_step),
        }

    def _counts(
        self, reader: TopicReader, application: Application, since: int, now: int
    ) -> tuple[dict[int, Counter[CountKey]], int]:
        topic = application.topic("status")
        if topic is None:
            return {}, 0
        with self._lock:
            counter = self._counters.pop(topic) if topic in self._counters else StatusCounts(self._backend, topic)
            self._counters[topic] = counter  # the most recently used last
            if len(self._counters) > _MOST_COUNTERS:
                del self._counters[next(iter(self._counters))]
        return counter.counts(reader, since, now)

    def _moment(self, reader: TopicReader, application: Application, ranges: Ranges, at: int, now: int) -> Moment:
        key = application.name, application.graph.started_ms, at
        if known := self._moments.get(key):
            return known
        inputs = _only(ranges, application.inputs)
        offsets = reader.offsets_at(inputs | _only(ranges, [application.notes.topic]), at)
        lag = None
        if application.notes in ranges:
            read = offsets_read(reader, application, range(ranges[application.notes].start, offsets[application.notes]))
            validated = _only(ranges, [port.topic for port in application.graph.inputs])
            lag = sum(lag_by_topic(validated, offsets, read or {}).values())
        ends: Counter[str] = Counter()
        for each in inputs:
            ends[each.topic] += offsets[each]
        if len(self._moments) > _MOST_MOMENTS:
            self._moments = {}
        if at < now - _SETTLED_MS:
            self._moments[key] = Moment(ends, lag)
        return Moment(ends, lag)

    def _flows(
        self, reader: TopicReader, application: Application, ranges: Ranges, now: int
    ) -> dict[str, dict[str, Any]]:
        """Returns each topic's records a second, and each input's lag, as they are now."""
        earlier, ends = reader.offsets_at(ranges, now - _RATE_MS), {each: some.stop for each, some in ranges.items()}
        read: dict[TopicPartition, int] = {}
        if application.graph.stream_inputs:
            read = self._backend.admin().committed_offsets(application.name)
        known = {each.topic for each in read} | {port.topic for port in application.graph.inputs}
        if application.notes in ranges:
            read |= offsets_read(reader, application, ranges[application.notes]) or {}
        lags = lag_by_topic(_only(ranges, list(known)), ends, read)
        recent = {each: range(earlier[each], ends[each]) for each in ranges}
        return {
            topic: {
                "rate": _records(reader, _only(recent, [topic])) * 1000 / _RATE_MS,
                "lag": lags.get(topic),
            }
            for topic in (*application.inputs, *application.outputs)
        }


def _records(reader: TopicReader, ranges: Ranges) -> int:
    """In a quiet topic, transactions' markers take up to half of the offsets, so its records are counted."""
    budget = ReadBudget(4 * MIB, seconds=0.5)
    try:
        return sum(
            reader.count(each, some, budget) if len(some) <= _FEW_OFFSETS else len(some)
            for each, some in ranges.items()
        )
    except AccessError:
        return sum(map(len, ranges.values()))


def _only(ranges: Ranges, topics: list[str]) -> Ranges:
    return {each: offsets for each, offsets in ranges.items() if each.topic in topics}


def _series(by_step: list[Counter[CountKey]]) -> dict[str, Any]:
    totals = sum(by_step, Counter[CountKey]())
    statuses = {name: [some[name,] for some in by_step] for name in ("VALIDATED", "FAILED", "ERROR")}
    reasons = [
        dict(zip(("result", "check", "reason"), kind, strict=True))
        | {"total": total, "counts": [some[kind] for some in by_step]}
        for kind, total in totals.most_common()
        if len(kind) > 1
    ]
    return {"statuses": statuses, "reasons": reasons}


class StatusCounts:
    """Counts a status topic's records by time, status and reason. Each record is read once, as it arrives."""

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
