"""Searches of whole topics. The log has no index, so a search goes on from one request of a live page to the next."""

import threading
from typing import NamedTuple

import pyarrow as pa

from emberlog.console.topic_reader import MIB, Filter, Ranges, ReadBudget, Row, TopicReader

SECONDS_PER_REQUEST = 1.0
KEPT_AT_EACH_END = 100


class Found(NamedTuple):
    rows: list[Row]  # the oldest first
    share: float  # of the topic that has been searched


def both_ends(table: pa.Table) -> pa.Table:
    return pa.concat_tables([table[:KEPT_AT_EACH_END], table[KEPT_AT_EACH_END:][-KEPT_AT_EACH_END:]])


class Search:
    """Reads what is new, and then ever further back. `thin` bounds the matches, which it gets in order of time."""

    def __init__(self, topic: str, select: Filter, thin: Filter = both_ends, *, headers: bool = False) -> None:
        self._topic, self._select, self._thin, self._headers = topic, select, thin, headers
        self._lock = threading.Lock()
        self._start_over(None)

    def advance(self, reader: TopicReader) -> Found:
        with self._lock:
            if (topic_id := reader.topic_id(self._topic)) != self._topic_id:
                self._start_over(topic_id)
            ranges, searched = reader.topic_ranges(self._topic), self._searched
            budget = ReadBudget(1024 * MIB, SECONDS_PER_REQUEST)
            newer, older = {}, {}
            for each, offsets in ranges.items():
                done = searched.get(each, range(0))
                done = searched[each] = done if done.stop > offsets.start else range(offsets.stop, offsets.stop)
                newer[each], older[each] = range(done.stop, offsets.stop), range(offsets.start, done.start)
            self._read(reader, newer, budget, backwards=False)
            self._read(reader, older, budget, backwards=True)
            unread = sum(
                len(range(offsets.start, searched[each].start)) + len(range(searched[each].stop, offsets.stop))
                for each, offsets in ranges.items()
            )
            rows = self._matches.to_pylist() if self._matches else []
        starts = {each.partition: offsets.start for each, offsets in ranges.items()}
        retained = [row for row in rows if row["offset"] >= starts.get(row["partition"], 0)]
        return Found(retained, 1 - unread / max(sum(map(len, ranges.values())), 1))

    def _start_over(self, topic_id: object) -> None:
        self._topic_id = topic_id
        self._searched: Ranges = {}
        self._matches: pa.Table | None = None

    def _read(self, reader: TopicReader, ranges: Ranges, budget: ReadBudget, *, backwards: bool) -> None:
        for each, table, reached in reader.windows_in_turn(ranges, budget, backwards=backwards, headers=self._headers):
            if table.num_rows and (new := self._select(table)).num_rows:
                matches = pa.concat_tables(filter(None, [self._matches, new]))
                self._matches = self._thin(matches.sort_by([("timestamp", "ascending"), ("offset", "ascending")]))
            done = self._searched[each]
            self._searched[each] = range(reached, done.stop) if backwards else range(done.start, reached)
