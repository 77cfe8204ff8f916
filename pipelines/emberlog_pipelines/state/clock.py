"""Log time: the only clock that state knows, so that a replayed batch computes what it did before.

Each source partition has a time of its own, the highest timestamp seen from it. A partition that is read ahead of
the others therefore expires only the entries that it wrote.
"""

from collections.abc import Iterable, Iterator
from operator import attrgetter, itemgetter
from typing import Protocol, TypeVar

import msgspec

from emberlog_pipelines.state.store import Store, load, save

_PAGE = "clock"
_DECODER = msgspec.msgpack.Decoder(list[tuple[str, int, int]])


class RecordPosition(msgspec.Struct, array_like=True, frozen=True, order=True, gc=False):
    topic: str
    partition: int
    offset: int
    timestamp: int  # milliseconds


class Positioned(Protocol):
    position: RecordPosition


P = TypeVar("P", bound=Positioned)

log_position = attrgetter("position")


class LogClock:
    def __init__(self, store: Store) -> None:
        self._store = store
        stored = load(store, _PAGE, _DECODER) or []
        self._sources = {(topic, partition): source for source, (topic, partition, _) in enumerate(stored)}
        self.latest = [time for _, _, time in stored]
        # These describe the record in hand: its partition's index in `latest`, and that partition's time at it.
        self.source = 0
        self.now = 0

    def timeline(self, items: Iterable[P]) -> list[tuple[int, int, P]]:
        """Puts items in log order, as (time, source, item): each partition by offset, the partitions merged by time."""
        moments = []
        topic, partition, source, latest = "", -1, 0, self.latest
        for item in sorted(items, key=log_position):
            at = item.position
            if at.partition != partition or at.topic != topic:
                topic, partition = at.topic, at.partition
                source = self._sources.setdefault((topic, partition), len(latest))
                if source == len(latest):
                    latest.append(at.timestamp)
            if at.timestamp > latest[source]:
                latest[source] = at.timestamp
            moments.append((latest[source], source, item))
        moments.sort(key=itemgetter(0))
        return moments

    def follow(self, moments: Iterable[tuple[int, int, P]]) -> Iterator[P]:
        """Yields the items of a timeline, and sets `now` and `source` for each."""
        for now, source, item in moments:
            self.now, self.source = now, source
            yield item

    def flush(self) -> None:
        save(self._store, _PAGE, [(*partition, self.latest[source]) for partition, source in self._sources.items()])
