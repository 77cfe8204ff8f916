"""Where a shape keeps each entry of the state, and how the entries move from one shape to another."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from emberlog_pipelines.planning.shape import Shape, Stage, hash_of
from emberlog_pipelines.stages.routing import Packed, bucket_of
from emberlog_pipelines.stages.unfinished import UnfinishedRecord
from emberlog_pipelines.stages.waiting.room import ANSWER_DECODER
from emberlog_pipelines.state.clock import CLOCK_PAGE, LogClock, PartitionTime, RecordPosition
from emberlog_pipelines.state.map_kernel import PagedMap, entries_of
from emberlog_pipelines.state.store import (
    DEADLINES_QUEUE,
    DEFERRED_QUEUE,
    WAITING_MAP,
    BufferedStore,
    Store,
    load,
    load_bytes,
    map_of,
)
from emberlog_pipelines.state.table_kernel import pool_of
from emberlog_pipelines.state.timers import ITEMS_DECODER, Item, TimeQueue

# By the first word of a map's name. A look-up is not here, because it has a copy wherever validators run.
_STAGE_OF = {
    **dict.fromkeys(("seen", "route", "early"), Stage.ADMIT),
    "keyed": Stage.JUDGE,
    **dict.fromkeys(("pool", "waiting", "timers"), Stage.SETTLE),
}

_Entry = tuple[str, bytes, int, RecordPosition | None]  # the arguments of `PagedMap.restore`


class Place(NamedTuple):
    """Names one state store."""

    operator: int
    bucket: int


class _Transfer(msgspec.Struct):
    times: list[PartitionTime] = []
    entries: dict[str, list[_Entry]] = {}  # by map
    items: dict[str, list[Item]] = {}  # by queue


def place_of(shape: Shape, stage: Stage, key: str) -> Place:
    return Place(shape.operator_of(stage), bucket_of(key, shape.buckets))


class Move:
    """Routes pages anew, each by itself. It needs no plan, so the state of a validator that was removed moves too.

    The count of recent errors stays behind, as it belongs to no key.
    """

    def __init__(self, before: Shape, after: Shape, clock_pages: Mapping[Place, bytes]) -> None:
        self._before, self._after = before, after
        self._times = {place: LogClock({CLOCK_PAGE: page}).times for place, page in clock_pages.items()}

    def transfers(self, operator: int, place: Place, name: str, page: bytes) -> Packed:
        """Yields what the buckets of the new `operator` get from a page that was in `place`."""
        if name == CLOCK_PAGE and place == min(self._times):
            clock = LogClock({})
            clock.advance(time for times in self._times.values() for time in times)
            yield from self._to_all(_Transfer(clock.times))
        if (map := map_of(name)) is None:
            return
        stage, stages = _STAGE_OF.get(map.partition("/")[0]), self._after.operators[operator]
        if stage in stages and map in (DEADLINES_QUEUE, DEFERRED_QUEUE):
            yield from self._queued(map, load({name: page}, name, ITEMS_DECODER) or [])
        elif stage in stages:
            shares = defaultdict(list)
            for entry in self._entries(place, name, page):
                shares[_route(map, entry) % self._after.buckets].append(entry)
            for bucket, entries in shares.items():
                yield bucket, msgspec.msgpack.encode(_Transfer(entries={map: entries}))
        elif stage is None and stages != (Stage.ADMIT,) and place == (self._before.operator_of(Stage.SETTLE), 0):
            yield from self._to_all(_Transfer(entries={map: self._entries(place, name, page)}))

    def _queued(self, queue: str, items: list[Item]) -> Packed:
        """Every old bucket has a deferred tick, so a new one gets it several times, which changes nothing."""
        shares, count = defaultdict(list), self._after.buckets
        for item in items:
            route = ANSWER_DECODER.decode(item[1]).route
            for bucket in range(count) if route is None else [route % count]:
                shares[bucket].append(item)
        return ((bucket, msgspec.msgpack.encode(_Transfer(items={queue: some}))) for bucket, some in shares.items())

    def _entries(self, place: Place, name: str, page: bytes) -> list[_Entry]:
        partitions = [RecordPosition(topic, partition, 0, 0) for topic, partition, _ in self._times.get(place, ())]
        return [
            (key, value, deadline, None if source is None else partitions[source])
            for key, value, deadline, source in entries_of(load_bytes({name: page}, name) or b"")
        ]

    def _to_all(self, transfer: _Transfer) -> Packed:
        packed = msgspec.msgpack.encode(transfer)
        return ((bucket, packed) for bucket in range(self._after.buckets))


def _route(map: str, entry: _Entry) -> int:
    if map == WAITING_MAP and (case := UnfinishedRecord.decode(entry[1]).case):
        return case.route
    return hash_of(pool_of(entry[0]) if map.startswith("pool/") else entry[0])


def apply_transfers(transfers: Iterable[bytes], store: Store) -> None:
    """Adds some of a bucket's transfers to its store. They may come in any order, and in several calls."""
    buffered = BufferedStore(store)
    clock, maps = LogClock(buffered), dict[str, PagedMap]()
    queues = {name: TimeQueue(buffered, name) for name in (DEADLINES_QUEUE, DEFERRED_QUEUE)}
    for transfer in map(msgspec.msgpack.Decoder(_Transfer).decode, transfers):
        clock.advance(transfer.times)
        for name, entries in transfer.entries.items():
            if name not in maps:
                maps[name] = PagedMap(buffered, name, clock)
            for entry in entries:
                maps[name].restore(*entry)
        for name, items in transfer.items.items():
            for item in items:
                queues[name].add(item)
    for pages in maps.values():
        pages.flush()
    for queue in queues.values():
        queue.flush()
    clock.flush()
    buffered.flush()
