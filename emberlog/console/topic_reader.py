"""Reads committed records as Arrow tables, within a budget."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest
from typing import Any
from uuid import UUID

import pyarrow as pa

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client import reading
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.protocol.errors import ProtocolError
from emberlog_common.kafka.ranges import RangeReader
from emberlog_common.kafka.records.columns import Columns, decode_columns
from emberlog_connectors.source.rows import binary, numbers

Ranges = dict[TopicPartition, range]

MIB = 2**20

_FIRST_WINDOW, _WIDEST_WINDOW, _WINDOW_BYTES = 4, 50_000, 4 * MIB
_FETCH_BYTES_PER_OFFSET = 1024

Row = dict[str, Any]
Offsets = dict[TopicPartition, int]
Filter = Callable[[pa.Table], pa.Table]


class MissingError(EmberlogError):
    """What a page asked for does not exist."""


class OfflineError(EmberlogError):
    """What a page asked for is on a broker that is down."""


class ReadBudget:
    """Limits what one request may read. The clock is there for topics of very many small partitions."""

    def __init__(self, max_bytes: int = 64 * MIB, seconds: float = 10) -> None:
        self.bytes_left, self._deadline = max_bytes, time.monotonic() + seconds

    @property
    def is_spent(self) -> bool:
        return self.bytes_left <= 0 or time.monotonic() > self._deadline


class TopicReader:
    """A table has the columns partition, offset, timestamp (in ms), key and value, and headers if asked."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def topic_names(self) -> list[str]:
        return sorted(topic.name for topic in self.cluster.retrying(self.cluster.metadata).topics)

    def topic_id(self, topic: str) -> UUID | None:
        found = self.cluster.retrying(lambda: self.cluster.topics([topic])).get(topic)
        return found.id if found else None

    def partitions(self, topics: Iterable[str]) -> list[TopicPartition]:
        """Leaves out topics that don't exist. An offline partition is an error, as figures without it are wrong."""
        leaders = self._leaders(topics)
        silent = self.silent(leaders.values())
        if offline := next((each for each, leader in leaders.items() if leader in silent), None):
            cause = "it has no leader" if leaders[offline] < 0 else f"broker {leaders[offline]} does not answer"
            raise OfflineError(f"partition {offline.partition} of {offline.topic} is offline: {cause}")
        return list(leaders)

    def online_partitions(self, topics: Iterable[str]) -> list[TopicPartition]:
        """Leaves out the offline partitions too, for a page that names them."""
        leaders = self._leaders(topics)
        silent = self.silent(leaders.values())
        return [each for each, leader in leaders.items() if leader not in silent]

    def silent(self, brokers: Iterable[int]) -> set[int]:
        """Returns the brokers that take no connection. A killed one is listed, and leads, until its session ends."""
        return {node for node in set(brokers) if node < 0 or not self._answers(node)}

    def ranges(self, partitions: Iterable[TopicPartition]) -> Ranges:
        return reading.offset_ranges(self.cluster, list(partitions))

    def topic_ranges(self, topic: str) -> Ranges:
        return self.ranges(self.partitions([topic]))

    def offsets_at(self, ranges: Ranges, time_ms: int) -> dict[TopicPartition, int]:
        """Returns the offset of each partition's first record at or after the time, or else its end."""
        times = dict.fromkeys(ranges, max(time_ms, 0))
        found = self.cluster.retrying(lambda: reading.list_offsets(self.cluster, times, committed=True))
        return {each: min(at, ranges[each].stop) if at >= 0 else ranges[each].stop for each, at in found.items()}

    def since(self, ranges: Ranges, time_ms: int) -> Ranges:
        return {each: range(start, ranges[each].stop) for each, start in self.offsets_at(ranges, time_ms).items()}

    def forwards(
        self, partition: TopicPartition, offsets: range, budget: ReadBudget, headers: bool = False
    ) -> Iterator[tuple[pa.Table, int]]:
        """Yields tables, each with the offset to go on from. Ends early if the budget is spent."""

        def read(rest: range) -> reading.Chunk | None:
            size = min(len(rest) * _FETCH_BYTES_PER_OFFSET, MIB)
            return reading.read_chunk(self.cluster, partition, None, rest, size, committed=True)

        if not offsets or budget.is_spent:
            return
        for columns in RangeReader(partition, read, self.cluster.connection.patience).columns(offsets, headers):
            table = _table(partition.partition, columns)
            budget.bytes_left -= max(columns.consumed, table.nbytes)
            yield table, columns.next_offset
            if budget.is_spent or columns.next_offset >= offsets.stop:
                return
        # Compaction left nothing in the rest.
        yield _table(partition.partition, decode_columns(b"", 0, 0, include_headers=headers)), offsets.stop

    def windows(
        self, partition: TopicPartition, offsets: range, budget: ReadBudget, *, backwards: bool, headers: bool = False
    ) -> Iterator[tuple[pa.Table, int]]:
        """Yields ever wider tables from one end, each in log order and with the offset to go on from."""
        rest, width = offsets, _FIRST_WINDOW
        # The first window is read whatever the budget, so that every request gets somewhere in every partition.
        while rest and (rest == offsets or not budget.is_spent):
            window, before = rest[-width:] if backwards else rest[:width], budget.bytes_left
            parts = list(
                self.forwards(partition, window, ReadBudget(1024 * MIB) if rest == offsets else budget, headers)
            )
            if not parts or parts[-1][1] < window.stop:
                return
            table = pa.concat_tables(part for part, _ in parts)
            budget.bytes_left = min(budget.bytes_left, before - table.nbytes)
            yield table, window.start if backwards else window.stop
            rest = rest[:-width] if backwards else rest[width:]
            width = max(min(width * 8, width * _WINDOW_BYTES // max(table.nbytes, 1), _WIDEST_WINDOW), 1)

    def windows_in_turn(
        self, ranges: Ranges, budget: ReadBudget, *, backwards: bool, headers: bool = False
    ) -> Iterator[tuple[TopicPartition, pa.Table, int]]:
        """Yields a window of each partition in turn, so that none spends the whole budget."""
        walks = (self.windows(*each, budget, backwards=backwards, headers=headers) for each in ranges.items())
        for windows in zip_longest(*walks):
            for partition, window in zip(ranges, windows, strict=True):
                if window:
                    yield partition, window[0], window[1]

    def last_value(self, partition: TopicPartition, offsets: range) -> tuple[int, bytes] | None:
        """Returns the timestamp and the value of the last record that has a value."""
        for table, _ in self.windows(partition, offsets, ReadBudget(), backwards=True):
            for row in reversed(table.select(["timestamp", "value"]).to_pylist()):
                if row["value"] is not None:
                    return row["timestamp"], row["value"]
        return None

    def count(self, partition: TopicPartition, offsets: range, budget: ReadBudget) -> int:
        """Counts committed records, and no markers. What the budget leaves unread counts by its offsets."""
        records, reached = 0, offsets.start
        for table, offset in self.forwards(partition, offsets, budget):
            records, reached = records + table.num_rows, offset
        return records + max(offsets.stop - reached, 0)

    def _leaders(self, topics: Iterable[str]) -> dict[TopicPartition, int]:
        names = list(dict.fromkeys(topics))
        found = self.cluster.retrying(lambda: self.cluster.topics(names)) if names else {}
        return {
            TopicPartition(name, index): leader
            for name, topic in found.items()
            for index, leader in sorted(topic.leaders.items())
        }

    def _answers(self, broker: int) -> bool:
        try:
            self.cluster.broker(broker)
        except (OSError, ProtocolError):
            return False
        return True


def _table(partition: int, columns: Columns) -> pa.Table:
    count = columns.row_count
    table = {
        "partition": pa.repeat(pa.scalar(partition, pa.int32()), count),
        "offset": numbers(pa.int64(), columns.offsets, count),
        "timestamp": pa.array(numbers(pa.int64(), columns.timestamps, count).to_numpy() // 1000),
        "key": binary(columns.keys, count),
        "value": binary(columns.values, count),
    }
    if headers := columns.headers:
        bounds = numbers(pa.int32(), headers.offsets, count + 1)
        fields = [binary(part, bounds[count].as_py()) for part in (headers.names, headers.values)]
        table["headers"] = pa.ListArray.from_arrays(bounds, pa.StructArray.from_arrays(fields, ["name", "value"]))
    return pa.table(table)


def within(offsets: range, offset: int) -> int:
    return min(max(offset, offsets.start), offsets.stop)
