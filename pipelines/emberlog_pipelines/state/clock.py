"""Log time: the only clock that state knows, so that a replayed batch computes what it did before.

Each source partition has a time of its own, the highest timestamp seen from it. A partition that is read ahead of
the others therefore expires only the entries that it wrote. Every bucket is told each partition's time, so a record's
time does not depend on which records share its bucket.
"""

from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple, TypeVar

import msgspec

from emberlog_pipelines.state.store import Store, load, save

CLOCK_PAGE = "clock"


class RecordPosition(msgspec.Struct, array_like=True, frozen=True, order=True, gc=False):
    topic: str
    partition: int
    offset: int
    timestamp: int  # milliseconds


class PartitionTime(NamedTuple):
    topic: str
    partition: int
    time: int


class Timed(msgspec.Struct, array_like=True, gc=False):
    """Anything that was read from the log. `time` is its partition's log time at it, once a clock has ordered it."""

    position: RecordPosition
    time: int


T = TypeVar("T", bound=Timed)

_DECODER = msgspec.msgpack.Decoder(list[PartitionTime])


class LogClock:
    """Pages name a partition by its `source`, which is its place in the clock's page."""

    def __init__(self, store: Store) -> None:
        self._store, self._sources = store, dict[tuple[str, int], int]()
        self.latest: list[int] = []
        self.advance(load(store, CLOCK_PAGE, _DECODER) or [])

    @property
    def times(self) -> list[PartitionTime]:
        return [PartitionTime(*partition, self.latest[source]) for partition, source in self._sources.items()]

    def source_of(self, topic: str, partition: int, time: int) -> int:
        """`time` is where the partition's time starts, if it is new."""
        source = self._sources.setdefault((topic, partition), len(self.latest))
        if source == len(self.latest):
            self.latest.append(time)
        return source

    def in_order(self, items: Iterable[T]) -> list[T]:
        """Puts items in log order: each partition by offset, and the partitions merged by time."""
        ordered = sorted(items, key=attrgetter("position"))
        topic, partition, earlier = "", -1, 0
        for item in ordered:
            at = item.position
            if at.partition != partition or at.topic != topic:
                topic, partition = at.topic, at.partition
                earlier = self.latest[self.source_of(topic, partition, item.time)]
            if item.time < earlier:
                item.time = earlier
        ordered.sort(key=attrgetter("time"))
        return ordered

    def advance(self, times: Iterable[PartitionTime]) -> None:
        for topic, partition, time in times:
            source = self.source_of(topic, partition, time)
            self.latest[source] = max(self.latest[source], time)

    def flush(self) -> None:
        save(self._store, CLOCK_PAGE, self.times)
