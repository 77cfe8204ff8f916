"""Where a shape keeps each entry of the state, and how the entries move from one shape to another."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from emberlog_pipelines.planning.shape import Shape, Stage
from emberlog_pipelines.stages.routing import Packed, bucket_of
from emberlog_pipelines.state.clock import CLOCK_PAGE, LogClock, PartitionTime, RecordPosition
from emberlog_pipelines.state.map_kernel import PagedMap, entries_of
from emberlog_pipelines.state.store import BufferedStore, Store, load_bytes, map_of
from emberlog_pipelines.state.table_kernel import pool_of

# By the first word of a map's name. A look-up is not here, because it has a copy wherever validators run.
_STAGE_OF = {"seen": Stage.ADMIT, "keyed": Stage.JUDGE, "pool": Stage.SETTLE}

_Entry = tuple[str, bytes, int, RecordPosition | None]  # the arguments of `PagedMap.restore`


class Place(NamedTuple):
    """Names one state store."""

    operator: int
    bucket: int


class _Transfer(msgspec.Struct):
    times: list[PartitionTime] = []
    entries: dict[str, list[_Entry]] = {}  # by map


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
        if stage in stages:
            shares = defaultdict(list)
            for entry in self._entries(place, name, page):
                key = pool_of(entry[0]) if stage == Stage.SETTLE else entry[0]
                shares[bucket_of(key, self._after.buckets)].append(entry)
            for bucket, entries in shares.items():
                yield bucket, msgspec.msgpack.encode(_Transfer(entries={map: entries}))
        elif stage is None and stages != (Stage.ADMIT,) and place == (self._before.operator_of(Stage.SETTLE), 0):
            yield from self._to_all(_Transfer(entries={map: self._entries(place, name, page)}))

    def _entries(self, place: Place, name: str, page: bytes) -> list[_Entry]:
        partitions = [RecordPosition(topic, partition, 0, 0) for topic, partition, _ in self._times.get(place, ())]
        return [
            (key, value, deadline, None if source is None else partitions[source])
            for key, value, deadline, source in entries_of(load_bytes({name: page}, name) or b"")
        ]

    def _to_all(self, transfer: _Transfer) -> Packed:
        packed = msgspec.msgpack.encode(transfer)
        return ((bucket, packed) for bucket in range(self._after.buckets))


def apply_transfers(transfers: Iterable[bytes], store: Store) -> None:
    """Adds some of a bucket's transfers to its store. They may come in any order, and in several calls."""
    buffered = BufferedStore(store)
    clock, maps = LogClock(buffered), dict[str, PagedMap]()
    for transfer in map(msgspec.msgpack.Decoder(_Transfer).decode, transfers):
        clock.advance(transfer.times)
        for name, entries in transfer.entries.items():
            if name not in maps:
                maps[name] = PagedMap(buffered, name, clock)
            for entry in entries:
                maps[name].restore(*entry)
    for pages in maps.values():
        pages.flush()
    clock.flush()
    buffered.flush()
