"""An application over time: what came in, what it decided, and how far behind it was.

All of it is worked out from the log, so it covers the time before the console started.
"""

from collections import Counter
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

from fastapi import Query

from emberlog.console import applications
from emberlog.console.applications import Application, lag_by_topic, offsets_read
from emberlog.console.backend import Backend, Name
from emberlog.console.status_counts import RAISED, CountKey, tally
from emberlog.console.topic_reader import MIB, Ranges, ReadBudget, TopicReader
from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.errors import AccessError

POINTS = 60

_RATE_MS = 30_000
_FEW_OFFSETS = 5000  # among more, in a partition and in that time, the markers hardly show
_SETTLED_MS = 60_000  # by then, the transactions that were open at a moment have ended
_MOST_MOMENTS = 10_000


class Moment(NamedTuple):
    ends: dict[str, int]  # each input's offsets, summed
    lag: int | None


class Activity:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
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
            status = application.topic("status")
            counts, complete_since, _ = tally(self._backend, reader, status, edges[0], now) if status else ({}, 0, ())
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
    return {"statuses": statuses, "raised": totals[RAISED,], "reasons": reasons}
