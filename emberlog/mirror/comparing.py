"""Looks at both sides, and changes neither: how far behind the copies are, and whether they are equal."""

import heapq
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from emberlog.mirror.batches import as_copied
from emberlog.mirror.groups import list_groups, read_commits
from emberlog.mirror.partitions import Standing, survey
from emberlog.mirror.route import SOURCE, TARGET, Route, Sides, check_sides
from emberlog.mirror.schemas import SchemaCopier
from emberlog.mirror.topics import Copy, State, differing_settings, find_copies, is_compacted
from emberlog_common.kafka.client.reading import Chunk
from emberlog_common.kafka.ranges import OffsetsDeletedError
from emberlog_common.kafka.records.batch import BatchHeader
from emberlog_common.kafka.records.record import Record, read_records

STATUS_COLUMNS = ("topic", "partition", "state", "source_end", "copied_end", "lag")

_MAGIC_AT = 16  # the bytes before it hold the offset and the leader's epoch


class _Batch(NamedTuple):
    side: int
    header: BatchHeader
    content: memoryview


def status(route: Route) -> list[tuple[object, ...]]:
    """Returns a row for each partition that is or will be mirrored, and one for each other topic."""
    with closing(route.sides()) as sides:
        copies = find_copies(sides, check_sides(sides), route.topics)
        due = [copy for copy in copies if copy.state in (State.NEW, State.MIRRORED)]
        rows: list[tuple[object, ...]] = [
            (*one.partition, one.copy.state.value, _end(one.source), _end(one.target), one.lag)
            for one in survey(sides, due)
        ]
        return rows + [(copy.name, None, copy.state.value, None, None, None) for copy in copies if copy not in due]


def differences(route: Route) -> Iterator[str]:
    """A topic that is cut over goes its own way, so of that only the source's records and positions are sought."""
    with closing(route.sides()) as sides:
        copies = find_copies(sides, check_sides(sides), route.topics)
        if not any(copy.source for copy in copies):
            yield "the source shows no topic to compare"
        for copy in copies:
            if copy.obstacle or copy.state is State.NEW:
                yield f"topic {copy.name}: {copy.obstacle or 'it has not been copied'}"
            elif copy.source:
                yield from _topic_differences(sides, copy)
        states = {copy.name: copy.state for copy in copies if copy.state in (State.MIRRORED, State.CUT_OVER)}
        for group in route.groups or sorted(list_groups(sides.source)):
            if not (commits := read_commits(sides.source, group)) and route.groups:
                yield f"group {group} has no positions on the source"
            wanted = {at: one for at, one in commits.items() if at.topic in states}
            present = read_commits(sides.target, group) if wanted else {}
            for at, commit in wanted.items():
                here = present.get(at)
                if here != commit and not (here and states[at.topic] is State.CUT_OVER and here[0] >= commit[0]):
                    ours = "nothing" if here is None else "other metadata" if here[0] == commit[0] else here.offset
                    yield f"group {group} has committed {commit.offset} in {at} on the source, and {ours} here"
    if route.source.registry_url:
        with closing(SchemaCopier(route)) as schemas:
            yield from schemas.differences()


def _end(offsets: range | None) -> int | None:
    return None if offsets is None else offsets.stop


def _topic_differences(sides: Sides, copy: Copy) -> Iterator[str]:
    is_mirrored = copy.state is State.MIRRORED
    for key, value in differing_settings(sides, copy.name)[0].items() if is_mirrored else ():
        yield f"topic {copy.name}: {key} is {value} only on the source"
    if is_mirrored and copy.source and copy.target and len(copy.target.leaders) > len(copy.source.leaders):
        yield f"topic {copy.name}: it has more partitions here"
    compacted = is_compacted(sides, copy.name)
    for standing in survey(sides, [copy]):
        partition, _, source, target = standing
        if source is None or target is None:
            yield f"{partition} {standing.obstacle}"
            continue
        if is_mirrored and source.start != target.start:
            yield f"{partition} starts at {source.start} on the source, and at {target.start} here"
        if source.stop > target.stop or (is_mirrored and source.stop < target.stop):
            yield f"{partition} ends at {source.stop} on the source, and at {target.stop} here"
        shared = range(max(source.start, target.start), min(source.stop, target.stop))
        # What has replaced a record may lie beyond the offsets that both sides hold.
        ends = (source.stop, target.stop) if compacted else (shared.stop, shared.stop)
        logs = [_batches(sides, standing, side, range(shared.start, ends[side])) for side in (SOURCE, TARGET)]
        try:
            if difference := _first_difference(logs, shared, compacted):
                yield f"{partition}: {difference}"
        except OffsetsDeletedError:
            yield f"{partition} was trimmed or deleted while it was compared: compare again"


def _batches(sides: Sides, standing: Standing, side: int, offsets: range) -> Iterator[_Batch]:
    """Yields the committed batches, in the form in which both sides' are equal."""
    reader = standing.reader(sides, side)

    def read(rest: range) -> Chunk | None:
        chunk = reader.read(rest)
        return Chunk(as_copied(chunk, rest.start), [], chunk.readable_end) if chunk else None

    for header, content in replace(reader, read=read).batches(offsets):
        if header.record_count and not header.is_control:
            yield _Batch(side, header, content)


def _first_difference(logs: list[Iterator[_Batch]], shared: range, compacted: bool) -> str | None:
    """Each side compacts in its own time, so one alone may have a tombstone, or a record that it has replaced."""
    unmatched: dict[tuple[int, bytes | None], int] = {}  # offsets, by the side that has the record and its key

    def base_offset(batch: _Batch) -> int:
        return batch.header.base_offset  # which compaction never changes

    for _, found in groupby(heapq.merge(*logs, key=base_offset), base_offset):
        batches = list(found)
        if not unmatched and len(batches) == 2 and len({bytes(one.content[_MAGIC_AT:]) for one in batches}) == 1:
            continue
        by_offset: dict[int, dict[int, Record]] = {}
        for side, header, content in batches:
            for record in read_records(content, 0, header):
                by_offset.setdefault(record.offset, {})[side] = record
        for offset, by_side in sorted(by_offset.items()):
            if offset in shared and len(by_side) == 2 and by_side[SOURCE] != by_side[TARGET]:
                return f"the records at offset {offset} differ"
            for side, record in by_side.items():
                for holder in (side,) if offset < shared.stop else (SOURCE, TARGET):
                    unmatched.pop((holder, record.key), None)
                if offset in shared and len(by_side) == 1:
                    if not compacted:
                        return _only_on(side, offset)
                    if record.key is not None and record.value is not None:
                        unmatched[side, record.key] = offset
    return next((_only_on(side, offset) for (side, _), offset in unmatched.items()), None)


def _only_on(side: int, offset: int) -> str:
    return f"the record at offset {offset} is only {'on the source' if side == SOURCE else 'here'}"
