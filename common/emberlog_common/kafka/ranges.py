"""Reads a range of one partition's offsets, as columns, as records or as whole batches.

Every reader of Emberlog's goes by these rules:

- Each batch's checksum is checked, a marker's too.
- A leader that moves or restarts is waited for, and so is a new leader whose watermark is still behind the range.
- Offsets that compaction, markers and aborted transactions take up are passed over. Any other gap is an error.
- Only one chunk is in memory at a time.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar
from uuid import UUID

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.reading import Chunk, read_chunk
from emberlog_common.kafka.records.batch import BatchHeader, iter_headers, read_body, require_crc
from emberlog_common.kafka.records.columns import AbortedTransactions, Columns, decode_columns
from emberlog_common.kafka.records.decode_kernel import Allocate, uninitialized
from emberlog_common.kafka.records.errors import RecordError
from emberlog_common.kafka.records.object_kernel import parse_records
from emberlog_common.kafka.records.record import Record

T = TypeVar("T")


class DamagedRangeError(EmberlogError):
    """A batch in the range fails its checksum, or can't be parsed."""


class OffsetsDeletedError(EmberlogError):
    """The log no longer holds `offset`, or its topic is gone."""

    def __init__(self, partition: TopicPartition, offset: int) -> None:
        super().__init__(f"offset {offset} of {partition} is not in the log: it was deleted, or its topic was")
        self.offset = offset


class ShortLogError(EmberlogError):
    """The log ends before the range does."""


@dataclass(frozen=True)
class RangeReader:
    partition: TopicPartition
    read: Callable[[range], Chunk | None]  # gives a chunk from the range's start, or None if that is not in the log
    patience: float  # seconds that the log is given to reach the range's end

    @classmethod
    def of(
        cls, cluster: Cluster, partition: TopicPartition, topic_id: UUID | None = None, committed: bool = True
    ) -> Self:
        """Reads over the wire. With `topic_id`, a topic that was made anew counts as deleted."""
        read = partial(read_chunk, cluster, partition, topic_id, committed=committed)
        return cls(partition, read, cluster.connection.patience)

    def columns(self, offsets: range, headers: bool = False, allocate: Allocate = uninitialized) -> Iterator[Columns]:
        """Yields the records without making a Python object of any. Some of the parts may have no rows."""

        def decode(chunk: Chunk, offset: int) -> Iterator[tuple[Columns, int]]:
            rest, aborted = memoryview(chunk.batches), AbortedTransactions(chunk.aborted)
            while offset < offsets.stop:
                columns = decode_columns(
                    rest, offset, offsets.stop, aborted=aborted, include_headers=headers, allocate=allocate
                )
                if not columns.consumed and columns.next_offset == offset:
                    return  # Kafka may end an answer with part of a batch
                rest, offset = rest[columns.consumed :], columns.next_offset
                yield columns, offset

        return self._walk(offsets, decode)

    def records(self, offsets: range) -> Iterator[Record]:
        def decode(chunk: Chunk, _: int) -> Iterator[tuple[list[Record], int]]:
            aborted = AbortedTransactions(chunk.aborted)
            for (header, batch), end in _checked_batches(chunk, offsets.stop):
                is_aborted = header.is_transactional and aborted.covers(header.producer_id, end - 1, header.is_control)
                rows = [] if is_aborted or header.is_control else parse_records(read_body(batch, 0, header), header)
                yield [Record._make(row) for row in rows if row[0] in offsets], end

        return (record for records in self._walk(offsets, decode) for record in records)

    def batches(self, offsets: range) -> Iterator[tuple[BatchHeader, memoryview]]:
        """Yields each batch that holds an offset of the range, as it is stored. Markers and aborted data come too."""
        found = self._walk(offsets, lambda chunk, _: _checked_batches(chunk, offsets.stop))
        return ((header, batch) for header, batch in found if header.base_offset < offsets.stop)

    def _walk(self, offsets: range, decode: Callable[[Chunk, int], Iterator[tuple[T, int]]]) -> Iterator[T]:
        """`decode` gets a chunk and the offset to start at. It yields parts, each with the offset to go on from."""
        offset, last_progress = offsets.start, time.monotonic()
        while offset < offsets.stop:
            chunk = self.read(range(offset, offsets.stop))
            if chunk is None:
                raise OffsetsDeletedError(self.partition, offset)
            if len(chunk.batches):
                first = offset
                try:
                    for part, offset in decode(chunk, first):  # noqa: B007 (the outer loop goes on from it)
                        yield part
                except RecordError as damage:
                    raise DamagedRangeError(
                        f"{self.partition} can't be read from offset {offset}: {damage}"
                    ) from damage
                if offset <= first:
                    raise DamagedRangeError(f"{self.partition} has no whole record batch at offset {first}")
                last_progress = time.monotonic()
            elif chunk.readable_end >= offsets.stop:
                return  # compaction left nothing in the rest of the range
            elif time.monotonic() - last_progress < self.patience:
                time.sleep(0.1)
            else:
                raise ShortLogError(
                    f"{self.partition} ends at offset {chunk.readable_end}, before the expected offset {offsets.stop}"
                )


def _checked_batches(chunk: Chunk, stop: int) -> Iterator[tuple[tuple[BatchHeader, memoryview], int]]:
    """Yields each whole batch with the offset after it, up to the first that reaches `stop`."""
    view = memoryview(chunk.batches)
    for position, header in iter_headers(view):
        require_crc(view, position, header)
        yield (header, view[position : position + header.size]), header.last_offset + 1
        if header.last_offset + 1 >= stop:
            return
