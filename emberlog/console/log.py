"""Reads committed records as Arrow tables, forwards or backwards, within a budget."""

import time
from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client import reading
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.protocol.errors import ProtocolError
from emberlog_common.kafka.records.columns import AbortedTransactions, Columns, decode_columns
from emberlog_connectors.source.rows import binary, numbers

Ranges = dict[TopicPartition, range]

MIB = 2**20

_FIRST_WINDOW, _WIDEST_WINDOW, _WINDOW_BYTES = 4, 50_000, 4 * MIB
_FETCH_BYTES_PER_OFFSET = 1024


class MissingError(EmberlogError):
    """What a page asked for does not exist."""


class OfflineError(EmberlogError):
    """What a page asked for is on a broker that is down."""


class Budget:
    """What one request may read. The clock is there for topics of very many small partitions."""

    def __init__(self, max_bytes: int = 64 * MIB, seconds: float = 10) -> None:
        self.bytes_left, self._deadline = max_bytes, time.monotonic() + seconds

    @property
    def is_spent(self) -> bool:
        return self.bytes_left <= 0 or time.monotonic() > self._deadline


class Log:
    """A table has the columns partition, offset, timestamp (in ms), key and value, and headers if asked."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def topic_names(self) -> list[str]:
        return sorted(topic.name for topic in self.cluster.retrying(self.cluster.metadata).topics)

    def partitions(self, topics: Iterable[str]) -> list[TopicPartition]:
        """Of the topics that exist. One that is offline is an error, as figures without it would be wrong."""
        leaders = self._leaders(topics)
        silent = self.silent(leaders.values())
        if offline := next((each for each, leader in leaders.items() if leader in silent), None):
            cause = "it has no leader" if leaders[offline] < 0 else f"broker {leaders[offline]} does not answer"
            raise OfflineError(f"partition {offline.partition} of {offline.topic} is offline: {cause}")
        return list(leaders)

    def online_partitions(self, topics: Iterable[str]) -> list[TopicPartition]:
        """For a page that says which were left out."""
        leaders = self._leaders(topics)
        silent = self.silent(leaders.values())
        return [each for each, leader in leaders.items() if leader not in silent]

    def silent(self, brokers: Iterable[int]) -> set[int]:
        """Those that take no connection. One that was killed is still listed, and leads, until its session ends."""
        return {node for node in set(brokers) if node < 0 or not self._answers(node)}

    def ranges(self, partitions: Iterable[TopicPartition]) -> Ranges:
        partitions = list(partitions)
        starts, ends = (self._offsets(dict.fromkeys(partitions, at)) for at in (reading.EARLIEST, reading.LATEST))
        return {each: range(starts[each], max(starts[each], ends[each])) for each in partitions}

    def topic_ranges(self, topic: str) -> Ranges:
        return self.ranges(self.partitions([topic]))

    def offsets_at(self, ranges: Ranges, time_ms: int) -> dict[TopicPartition, int]:
        """Of each partition's first record at or after the time, or else its end."""
        found = self._offsets(dict.fromkeys(ranges, max(time_ms, 0)))
        return {each: min(at, ranges[each].stop) if at >= 0 else ranges[each].stop for each, at in found.items()}

    def forwards(
        self, partition: TopicPartition, offsets: range, budget: Budget, headers: bool = False
    ) -> Iterator[tuple[pa.Table, int]]:
        """Tables, each with the offset to go on from. Ends early if the budget is spent."""
        offset = offsets.start
        while offset < offsets.stop and not budget.is_spent:
            chunk = self._fetch(partition, offset, min((offsets.stop - offset) * _FETCH_BYTES_PER_OFFSET, MIB))
            rest, aborted, first = memoryview(chunk.batches), AbortedTransactions(chunk.aborted), offset
            while offset < offsets.stop and (offset == first or not budget.is_spent):
                columns = decode_columns(rest, offset, offsets.stop, aborted=aborted, include_headers=headers)
                if not columns.consumed and columns.next_offset == offset:
                    break
                table = _table(partition.partition, columns)
                budget.bytes_left -= max(columns.consumed, table.nbytes)
                rest, offset = rest[columns.consumed :], columns.next_offset
                yield table, offset
            if offset == first:  # compaction left nothing in the rest
                yield _table(partition.partition, decode_columns(b"", 0, 0, include_headers=headers)), offsets.stop
                return

    def backwards(
        self, partition: TopicPartition, offsets: range, budget: Budget, headers: bool = False
    ) -> Iterator[tuple[pa.Table, int]]:
        """Ever older tables, each in log order and with the offset that it starts from."""
        end, width = offsets.stop, _FIRST_WINDOW
        while end > offsets.start and not budget.is_spent:
            window, before = range(max(end - width, offsets.start), end), budget.bytes_left
            # The first window is read whatever its size, so that every request gets somewhere.
            allowed = Budget(1024 * MIB) if end == offsets.stop else budget
            parts = list(self.forwards(partition, window, allowed, headers))
            if not parts or parts[-1][1] < end:
                return
            table = pa.concat_tables(part for part, _ in parts)
            budget.bytes_left = min(budget.bytes_left, before - table.nbytes)
            yield table, window.start
            end = window.start
            width = max(min(width * 8, width * _WINDOW_BYTES // max(table.nbytes, 1), _WIDEST_WINDOW), 1)

    def last_value(self, partition: TopicPartition, offsets: range) -> tuple[int, bytes] | None:
        """With its timestamp."""
        for table, _ in self.backwards(partition, offsets, Budget()):
            for row in reversed(table.select(["timestamp", "value"]).to_pylist()):
                if row["value"] is not None:
                    return row["timestamp"], row["value"]
        return None

    def count(self, partition: TopicPartition, offsets: range, budget: Budget) -> int:
        """Committed records, so without transactions' markers. What the budget leaves unread counts by its offsets."""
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

    def _offsets(self, times: Mapping[TopicPartition, int]) -> dict[TopicPartition, int]:
        return self.cluster.retrying(lambda: reading.list_offsets(self.cluster, times, committed=True))

    def _fetch(self, partition: TopicPartition, offset: int, size: int) -> reading.Chunk:
        return self.cluster.retrying(lambda: reading.fetch(self.cluster, partition, None, offset, size, committed=True))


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
