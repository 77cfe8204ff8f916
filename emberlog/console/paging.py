"""One page of a topic's records, merged from its partitions by time.

A cursor is an offset for each partition, as `0:17,1:4`. It lies between records, so a page never repeats or skips one.
"""

import heapq
import re
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from emberlog.console.topic_reader import Ranges, ReadBudget, TopicReader
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import TopicPartition

Row = dict[str, Any]
Offsets = dict[TopicPartition, int]
Filter = Callable[[pa.Table], pa.Table]


class Page(NamedTuple):
    rows: list[Row]  # in the order read
    older: str | None  # None at the start of the log
    newer: str | None
    limited: bool  # the budget was spent before the page was full


def parse_cursor(text: str, ranges: Ranges) -> Offsets:
    """A partition that the cursor does not name is all newer than the cursor."""
    if not re.fullmatch(r"[0-9]{1,9}:[0-9]{1,18}(,[0-9]{1,9}:[0-9]{1,18})*", text):
        raise EmberlogError("a cursor looks like 0:17,1:4")
    given = {int(index): int(offset) for index, offset in (pair.split(":") for pair in text.split(","))}
    return {each: within(offsets, given.get(each.partition, 0)) for each, offsets in ranges.items()}


def within(offsets: range, offset: int) -> int:
    return min(max(offset, offsets.start), offsets.stop)


def newest(reader: TopicReader, topic: str, limit: int, before: str | None = None) -> Page:
    ranges = reader.topic_ranges(topic)
    origin = parse_cursor(before, ranges) if before else {each: offsets.stop for each, offsets in ranges.items()}
    return read_page(reader, ranges, origin, limit, ReadBudget(), backwards=True)


def read_page(
    reader: TopicReader,
    ranges: Ranges,
    origin: Offsets,
    limit: int,
    budget: ReadBudget,
    *,
    backwards: bool,
    keep: Filter = lambda table: table,
) -> Page:
    found: dict[TopicPartition, list[Row]] = {}
    reached, limited = dict(origin), False
    for partition, offsets in ranges.items():
        rows = found[partition] = []
        unread = range(offsets.start, origin[partition]) if backwards else range(origin[partition], offsets.stop)
        for table, offset in (reader.backwards if backwards else reader.forwards)(partition, unread, budget, True):
            # One more than can be shown, which marks where the next page starts.
            kept, wanted = keep(table), limit + 1 - len(rows)
            rows += kept[-wanted:].to_pylist()[::-1] if backwards else kept[:wanted].to_pylist()
            reached[partition] = offset
            if len(rows) > limit:
                break
        else:
            limited |= reached[partition] != (unread.start if backwards else unread.stop)
    merged = heapq.merge(*found.values(), key=lambda row: row["timestamp"], reverse=backwards)
    shown = list(islice(merged, limit))
    places = {(row["partition"], row["offset"]) for row in shown}
    for partition, rows in found.items():
        if left := next((row for row in rows if (row["partition"], row["offset"]) not in places), None):
            reached[partition] = left["offset"] + backwards
    low, high = (reached, origin) if backwards else (origin, reached)
    older = _cursor(low) if any(low[each] > offsets.start for each, offsets in ranges.items()) else None
    newer = _cursor(high) if any(high[each] < offsets.stop for each, offsets in ranges.items()) else None
    return Page(shown, older, newer, limited)


def _cursor(offsets: Mapping[TopicPartition, int]) -> str:
    return ",".join(f"{each.partition}:{offset}" for each, offset in offsets.items())
