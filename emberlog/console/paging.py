"""Pages of a topic's records, merged from its partitions by time.

A cursor is an offset for each partition, as `0:17,1:4`. It lies between records, so a page never repeats or skips one.
"""

import heapq
import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from emberlog.console.topic_reader import Filter, Offsets, Ranges, ReadBudget, Row, TopicReader, within
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import TopicPartition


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


def newest(
    reader: TopicReader, ranges: Ranges, limit: int, before: str | None = None, keep: Filter = lambda table: table
) -> Page:
    origin = parse_cursor(before, ranges) if before else {each: offsets.stop for each, offsets in ranges.items()}
    return read_page(reader, ranges, origin, limit, ReadBudget(), backwards=True, keep=keep)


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
    """The partitions advance together in time, so the budget never hides a record that belongs before a shown one."""
    reached, sign = dict(origin), -1 if backwards else 1

    def steps(partition: TopicPartition, offsets: range) -> Iterator[tuple[float, Row | None]]:
        """Yields each row's place in the order, and a None for how far it has read. A step counts once it resumes."""
        unread = range(offsets.start, origin[partition]) if backwards else range(origin[partition], offsets.stop)
        for table, offset in reader.windows(partition, unread, budget, backwards=backwards, headers=True):
            kept = keep(table)
            for row in kept[-limit - 1 :].to_pylist()[::-1] if backwards else kept[: limit + 1].to_pylist():
                yield sign * row["timestamp"], row
                reached[partition] = row["offset"] + (not backwards)
            reached[partition] = offset
            if table.num_rows:
                yield sign * table["timestamp"][0 if backwards else -1].as_py(), None
        if reached[partition] != (unread.start if backwards else unread.stop):
            yield -math.inf, None  # it comes next, and ends the page

    rows: list[Row] = []
    limited = False
    for place, row in heapq.merge(*map(steps, ranges, ranges.values()), key=lambda step: step[0]):
        if place == -math.inf or (row and len(rows) == limit):
            limited = len(rows) < limit
            break
        rows += [row] if row else []
    low, high = (reached, origin) if backwards else (origin, reached)
    older = _cursor(low) if any(low[each] > offsets.start for each, offsets in ranges.items()) else None
    newer = _cursor(high) if any(high[each] < offsets.stop for each, offsets in ranges.items()) else None
    return Page(rows, older, newer, limited)


def _cursor(offsets: Mapping[TopicPartition, int]) -> str:
    return ",".join(f"{each.partition}:{offset}" for each, offset in offsets.items())
