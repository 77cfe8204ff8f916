"""The events of a sliding window. A timeline never changes, so a record that adds to it copies and undoes nothing.

Its events lie in a few sorted *runs*, each under half the size of the one before, so adding one and taking figures at
any time both take logarithmic time. Times are microseconds. A window that ends at t has the events in (t - span, t].

Distinct values are counted by *cover*: the times at which an event's value is in the window thanks to no event that
was added before it. The number of distinct values at a time is the number of covers that hold it.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import MAX_PREC, Context, Decimal
from itertools import accumulate
from operator import itemgetter
from typing import Any, Literal, NamedTuple, Self

import msgspec

from emberlog_pipelines.state.codec_kernel import Immutable

MICROSECOND = timedelta(microseconds=1)
EXACT = Context(prec=MAX_PREC)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NEVER = -(1 << 80)  # earlier than any time, less any span
_ZERO = Decimal(0)


class _Event(NamedTuple):
    at: int
    amount: Decimal
    value: Any
    cover: tuple[int, int] | None  # from, and until before


class StoredEvent(msgspec.Struct):
    at: datetime
    amount: Decimal
    distinct: Any


class _Stored(msgspec.Struct):
    version: Literal[1]
    events: list[StoredEvent]
    previous: datetime | None
    dropped_until: datetime | None
    exact_from: datetime | None
    places: int


class _Run:
    def __init__(self, events: Iterable[_Event]) -> None:
        self.events = sorted(events, key=itemgetter(0))
        self.times = [event.at for event in self.events]
        self.sums = list(accumulate([event.amount for event in self.events], EXACT.add, initial=_ZERO))
        covers = [event.cover for event in self.events if event.cover]
        self.starts, self.ends = sorted(map(itemgetter(0), covers)), sorted(map(itemgetter(1), covers))
        self.times_of: dict[Any, list[int]] = {}
        for event in self.events:
            if event.value is not None:
                self.times_of.setdefault(event.value, []).append(event.at)

    def after(self, time: int) -> list[_Event]:
        return self.events[bisect_right(self.times, time) :]


class Timeline(Immutable):
    """Only the arrangement of its events, in `runs` and for `span`, is ever changed in place."""

    runs: tuple[_Run, ...] = ()
    span = 0  # the span that the covers are for
    previous = _NEVER  # the time of the event that was added last
    dropped_until = _NEVER  # the time of the newest event that was dropped; the runs may still have it
    exact_from = _NEVER  # a window that ends before this would hold a dropped event
    places = 0  # the most decimal places that any amount had, so that sums print alike however they were made

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields  # it can't be a dataclass, which msgspec would store field by field

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Timeline) and self.to_stored() == other.to_stored()

    def __repr__(self) -> str:
        return repr(self.to_stored().events)

    def with_event(self, time: datetime, amount: Decimal, value: Any, span: int, lateness: int) -> "Timeline":
        self._arrange(span)
        at, dropped_until, exact_from = _micros(time), self.dropped_until, self.exact_from
        # Time moves on only as far as two events in a row agree, so one from the far future drops nothing.
        horizon = min(at, self.previous) - lateness - span
        for run in self.runs:
            if (old := bisect_right(run.times, horizon)) and run.times[old - 1] > dropped_until:
                dropped_until = run.times[old - 1]
                exact_from = max(exact_from, dropped_until + span)
        runs = (*self.runs, _Run([_Event(at, amount, value, None if value is None else self._cover(at, value))]))
        places = max(self.places, -int(amount.as_tuple().exponent))
        return Timeline(
            runs=runs, span=span, previous=at, dropped_until=dropped_until, exact_from=exact_from, places=places
        )

    def figures(self) -> tuple[int, Decimal, int] | None:
        """Returns the count, sum and distinct values of the window that ends at the last event, if they are known."""
        end, count, total, distinct = self.previous, 0, _ZERO.scaleb(-self.places, EXACT), 0
        if end < self.exact_from:
            return None
        start = max(end - self.span, self.dropped_until)
        for run in self.runs:
            first, last = bisect_right(run.times, start), bisect_right(run.times, end)
            count += last - first
            total = EXACT.add(total, EXACT.subtract(run.sums[last], run.sums[first]))
            distinct += bisect_right(run.starts, end) - bisect_right(run.ends, end)
        return count, total, distinct

    def _cover(self, at: int, value: Any) -> tuple[int, int] | None:
        if at <= self.dropped_until:
            return None
        start, end = at, at + self.span
        for run in self.runs:
            if times := run.times_of.get(value):
                later = bisect_left(times, at)
                if later and times[later - 1] > self.dropped_until:
                    start = max(start, times[later - 1] + self.span)
                if later < len(times):
                    end = min(end, times[later])
        return (start, end) if start < end else None

    def _arrange(self, span: int) -> None:
        """Works in place, so that the work is not lost with a record whose changes are dropped."""
        if span != self.span:
            events, last = [], dict[Any, int]()
            for at, amount, value, _ in self._events():
                start = max(at, last.get(value, _NEVER) + span)
                events.append(_Event(at, amount, value, None if value is None else (start, at + span)))
                last[value] = at
            self.runs, self.span = (_Run(events),), span
        runs, merged, size = self.runs, len(self.runs), 0
        while merged and (not size or len(runs[merged - 1].events) <= 2 * size):
            merged -= 1
            size += len(runs[merged].events)
        if merged < len(runs) - 1:
            self.runs = (*runs[:merged], _Run(each for run in runs[merged:] for each in run.after(self.dropped_until)))

    def _events(self) -> list[_Event]:
        return sorted((event for run in self.runs for event in run.after(self.dropped_until)), key=itemgetter(0))

    def to_stored(self) -> _Stored:
        events = [StoredEvent(_EPOCH + at * MICROSECOND, amount, value) for at, amount, value, _ in self._events()]
        return _Stored(1, events, _time(self.previous), _time(self.dropped_until), _time(self.exact_from), self.places)

    @classmethod
    def from_stored(cls, stored: Any) -> Self:
        read = msgspec.convert(stored, _Stored)
        run = _Run(_Event(_micros(event.at), event.amount, event.distinct, None) for event in read.events)
        times = {name: _micros(getattr(read, name)) for name in ("previous", "dropped_until", "exact_from")}
        return cls(runs=(run,), places=read.places, **times)


def _micros(time: datetime | None) -> int:
    return _NEVER if time is None else (time - _EPOCH) // MICROSECOND


def _time(micros: int) -> datetime | None:
    return None if micros == _NEVER else _EPOCH + micros * MICROSECOND
