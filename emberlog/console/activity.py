"""An application over time: what came in, what it decided, and how far behind it was.

All of it is worked out from the log, so it covers the time before the console started.
"""

import threading
from collections import Counter
from itertools import pairwise
from typing import Any, NamedTuple

from emberlog.console import applications
from emberlog.console.applications import Application, lag_by_topic, position
from emberlog.console.log import MIB, Budget, Log, Ranges
from emberlog.console.sources import Sources
from emberlog.console.tally import Kind, Tally
from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.errors import AccessError

POINTS = 60

_RATE_MS = 30_000
_FEW_OFFSETS = 5000  # among more, in a partition and in that time, the markers hardly show
_SETTLED_MS = 60_000  # by then, the transactions that were open at a moment have ended
_MOST_MOMENTS, _MOST_TALLIES = 10_000, 50


class Moment(NamedTuple):
    ends: dict[str, int]  # each input's offsets, summed
    lag: int | None


class Activity:
    def __init__(self, sources: Sources) -> None:
        self._sources, self._lock = sources, threading.Lock()
        self._tallies: dict[str, Tally] = {}
        self._moments: dict[tuple[str, int, int], Moment] = {}

    def of(self, name: str, minutes: int) -> dict[str, Any]:
        now, step = wall_clock_ms(), minutes * 60_000 // POINTS
        last = now // step * step
        edges = [last - step * back for back in range(POINTS - 1, -1, -1)]
        with self._sources.log() as log:
            application = applications.find(log, name)
            topics = [*application.inputs, *application.outputs, application.notes.topic]
            ranges = log.ranges(log.partitions(topics))
            moments = [self._moment(log, application, ranges, at, now) for at in (*edges, now + 1)]
            counts, complete_since = self._counts(log, application, edges[0], now)
            flows = self._flows(log, application, ranges, now)
        by_step = [Counter[Kind]() for _ in edges]
        for at, some in counts.items():
            by_step[min((at - edges[0]) // step, POINTS - 1)].update(some)
        sources = [topic for topic in [application.topic("source")] if topic] or application.inputs
        arrived = [sum(moment.ends.get(topic, 0) for topic in sources) for moment in moments]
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

    def _counts(self, log: Log, application: Application, since: int, now: int) -> tuple[dict[int, Counter[Kind]], int]:
        topic = application.topic("status")
        if topic is None:
            return {}, 0
        with self._lock:
            tally = self._tallies.pop(topic) if topic in self._tallies else Tally(self._sources, topic)
            self._tallies[topic] = tally  # the most recently used last
            if len(self._tallies) > _MOST_TALLIES:
                del self._tallies[next(iter(self._tallies))]
        return tally.counts(log, since, now)

    def _moment(self, log: Log, application: Application, ranges: Ranges, at: int, now: int) -> Moment:
        key = application.name, application.graph.started_ms, at
        if known := self._moments.get(key):
            return known
        inputs = _only(ranges, application.inputs)
        offsets = log.offsets_at(inputs | _only(ranges, [application.notes.topic]), at)
        lag = None
        if application.notes in ranges:
            read = position(log, application, range(ranges[application.notes].start, offsets[application.notes]))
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

    def _flows(self, log: Log, application: Application, ranges: Ranges, now: int) -> dict[str, dict[str, Any]]:
        """Each topic's records a second, and each input's lag, now."""
        earlier, ends = log.offsets_at(ranges, now - _RATE_MS), {each: some.stop for each, some in ranges.items()}
        read: dict[TopicPartition, int] = {}
        if application.graph.stream_inputs:
            committed = self._sources.admin().committed_offsets(application.name)
            read = {TopicPartition(*each): offset for each, offset in committed.items()}
        known = {each.topic for each in read} | {port.topic for port in application.graph.inputs}
        if application.notes in ranges:
            read |= position(log, application, ranges[application.notes]) or {}
        lags = lag_by_topic(_only(ranges, list(known)), ends, read)
        recent = {each: range(earlier[each], ends[each]) for each in ranges}
        return {
            topic: {
                "rate": _records(log, _only(recent, [topic])) * 1000 / _RATE_MS,
                "lag": lags.get(topic),
            }
            for topic in (*application.inputs, *application.outputs)
        }


def _records(log: Log, ranges: Ranges) -> int:
    """In a quiet topic, transactions' markers take up to half of the offsets, so its records are counted."""
    budget = Budget(4 * MIB, seconds=0.5)
    try:
        return sum(
            log.count(each, some, budget) if len(some) <= _FEW_OFFSETS else len(some) for each, some in ranges.items()
        )
    except AccessError:
        return sum(map(len, ranges.values()))


def _only(ranges: Ranges, topics: list[str]) -> Ranges:
    return {each: offsets for each, offsets in ranges.items() if each.topic in topics}


def _series(by_step: list[Counter[Kind]]) -> dict[str, Any]:
    totals = sum(by_step, Counter[Kind]())
    statuses = {name: [some[name,] for some in by_step] for name in ("VALIDATED", "FAILED", "ERROR")}
    reasons = [
        dict(zip(("result", "check", "reason"), kind, strict=True))
        | {"total": total, "counts": [some[kind] for some in by_step]}
        for kind, total in totals.most_common()
        if len(kind) > 1
    ]
    return {"statuses": statuses, "reasons": reasons}
