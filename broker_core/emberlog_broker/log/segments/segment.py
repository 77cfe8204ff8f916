"""One `.log` file with its indexes.

Nothing is opened until it is needed. An index entry is a hint: it is checked against the batch that it
points to, and indexes that fail the check are rebuilt. Bytes below `size` never change, except by truncation.
"""

import logging
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from operator import attrgetter
from pathlib import Path

from emberlog_broker.log import disk, layout
from emberlog_broker.log.checksums import checksum_file, is_intact, seal
from emberlog_broker.log.disk import FilePool, FileRange, PooledFile
from emberlog_broker.log.errors import CorruptLogError, StorageError
from emberlog_broker.log.segments.index import TRANSACTION_ENTRY, Index, SegmentIndexes
from emberlog_broker.log.segments.scanning import walk_headers, walk_in_order
from emberlog_common.kafka.records.batch import BatchHeader
from emberlog_common.kafka.records.compression import Buffer

logger = logging.getLogger(__name__)

MAX_RELATIVE_OFFSET = 2**31 - 1
Located = tuple[int, BatchHeader]
_base_offset = attrgetter("base_offset")


class Segment:
    def __init__(
        self, folder: Path, base_offset: int, pool: FilePool, *, interval: int, writable: bool = True, suffix: str = ""
    ) -> None:
        self.base_offset, self.folder, self.interval = base_offset, folder, interval
        self.file = PooledFile(self.path(layout.LOG + suffix), pool, writable=writable)
        self.aborted = Index(self.path(layout.TRANSACTION_INDEX), TRANSACTION_ENTRY, pool, writable=writable)
        self._pool, self._writable = pool, writable
        self._indexes: SegmentIndexes | None = None
        self._may_rebuild = True
        self._first_timestamp: int | None = None
        self._resume_at = (base_offset, 0)  # the offset and position where the last read ended
        self.unchecked = range(self.size)
        """The bytes that this process has neither written nor checked."""

    @classmethod
    def create(cls, folder: Path, base_offset: int, pool: FilePool, *, interval: int) -> "Segment":
        for suffix in (*layout.INDEXES, layout.LOG):
            disk.write_tail(layout.offset_file(folder, base_offset, suffix), b"")
        segment = cls(folder, base_offset, pool, interval=interval)
        segment._indexes = segment._new_indexes()
        return segment

    def path(self, suffix: str) -> Path:
        return layout.offset_file(self.folder, self.base_offset, suffix)

    @property
    def size(self) -> int:
        return self.file.size

    @property
    def indexes(self) -> SegmentIndexes:
        if self._indexes is None and not self.load_indexes():
            try:
                self._rebuild_indexes()
            except CorruptLogError as error:
                logger.error("%s", error)  # what lies before the damage can still be read
                self._indexes = self._indexes or self._new_indexes()
        assert self._indexes is not None
        return self._indexes

    def load_indexes(self) -> bool:
        """Read the batches after the last index entry, and say whether the indexes agree with them."""
        indexes = self._new_indexes()
        whole = indexes.load()
        if not self._writable:
            os.close(self.file.open())  # raises if these are the indexes of a file that has taken its place
        self._indexes = indexes
        if not whole or (walk := self._walk_from_entry(indexes.offsets.last())) is None:
            return False
        try:
            tail = [header for _, header in walk]
        except CorruptLogError:
            return False
        if not tail:
            return not indexes.times.count
        indexes.next_offset = tail[-1].last_offset + 1
        if any(one.last_offset >= other.base_offset for one, other in pairwise(tail)):
            return False
        if any(header.max_timestamp > indexes.max_timestamp for header in tail if header.record_count):
            return False
        return self._time_entry_holds(indexes.max_timestamp, indexes.offset_of_max_timestamp)

    def _time_entry_holds(self, timestamp: int, offset: int) -> bool:
        if not self.indexes.times.count:
            return True
        with suppress(CorruptLogError):
            for _, header in self._walk_from_entry(self.indexes.offsets.floor(offset - self.base_offset)) or ():
                if header.last_offset >= offset:
                    return (header.max_timestamp, header.last_offset) == (timestamp, offset)
        return False

    def load_aborted(self) -> bool:
        """Returns False if the transaction index must be rebuilt."""
        if not (self.aborted.load() and is_intact(self.aborted.path)):
            return False
        if self._writable and self.aborted.count and not checksum_file(self.aborted.path).exists():
            seal(self.aborted.path)
        return True

    def seal_aborted(self) -> None:
        self.aborted.write()
        if self.aborted.count or checksum_file(self.aborted.path).exists():
            seal(self.aborted.path)

    def check(self, start: int, stop: int, end_offset: int | None, *, again: bool = False) -> None:
        """Raises unless the batches between the two positions are sound, and fit their neighbours."""
        unchecked = self.unchecked
        if not again and (stop <= unchecked.start or start >= unchecked.stop):
            return
        position, offset = 0, self.base_offset
        if start:  # a batch whose offset has fallen is passed over by a search, so those just before count too
            position, header = next(self._walk_from(start - 1, 1))
            offset = max(header.base_offset, offset) if position else offset
        first = position
        for _, header in walk_in_order(self.file, position, offset, end_offset):
            if (position := position + header.size) >= stop:
                break
        if first <= unchecked.start < position:
            self.unchecked = range(position, unchecked.stop)

    def reset_indexes(self) -> SegmentIndexes:
        """Empties the indexes for recovery, which adds every batch again."""
        self.close()
        self._indexes = self._new_indexes().clear()
        self.aborted.truncate(0)
        return self._indexes

    def _new_indexes(self) -> SegmentIndexes:
        return SegmentIndexes(self.folder, self.base_offset, self._pool, writable=self._writable)

    def _rebuild_indexes(self) -> None:
        """Keeps the old ones if it is the segment that is damaged."""
        self._may_rebuild = False
        indexes = self._new_indexes().clear()
        position = 0
        for _, header in walk_in_order(self.file, 0, self.base_offset, None):
            indexes.add(position, header, header.last_offset, self.interval)
            position += header.size
        self.close()
        self._indexes, self._may_rebuild = indexes, True
        if self._writable:
            logger.warning("rebuilt the indexes of %s", self.file.path)
        with suppress(OSError):  # they serve from memory
            indexes.write(closing=True)

    def append(self, pieces: Sequence[Buffer], length: int) -> int:
        """Returns the position. After a failure, `cut` removes what the disk took."""
        position = self.file.size
        disk.write_at(self.file.descriptor(), pieces, position, length)
        self.file.size = position + length
        return position

    def cut(self, position: int) -> None:
        if self._writable:
            os.ftruncate(self.file.descriptor(), position)
        if position < self.file.size:
            self.file.size = position
            self.file.truncations += 1
            self.unchecked = range(self.unchecked.start, min(self.unchecked.stop, position))
            self._resume_at, self._first_timestamp = (self.base_offset, 0), None

    def truncate_to(self, offset: int) -> None:
        """Remove the batch that holds `offset`, and all after it."""
        if found := self.find(offset):
            position, first_removed = found
            self.cut(position)
            for position, header in walk_headers(self.file, self.indexes.truncate(first_removed.base_offset)):
                self.indexes.add(position, header, header.last_offset, self.interval)
            if self.aborted.count:
                self.aborted.truncate(self.aborted.count_up_to(first_removed.base_offset - 1, column=3))
                self.aborted.write()
            self.indexes.write()

    def first_timestamp(self) -> int | None:
        if self._first_timestamp is None and self.size:
            self._first_timestamp = next(walk_headers(self.file, 0))[1].max_timestamp
        return self._first_timestamp

    def modified_ms(self) -> int:
        try:
            return self.file.path.stat().st_mtime_ns // 1_000_000
        except OSError as error:
            raise StorageError.of("read", self.file.path, error) from error

    def largest_timestamp(self) -> int:
        """The file's own time stands in where the records carry none."""
        return self.indexes.max_timestamp if self.indexes.max_timestamp >= 0 else self.modified_ms()

    def _walk_from_entry(self, entry: tuple[int, ...] | None) -> Iterator[Located] | None:
        """Returns None if the offset index's entry is wrong."""
        if entry is None:
            return walk_headers(self.file, 0)
        if 0 < entry[1] < self.size:
            walk = walk_headers(self.file, entry[1])
            with suppress(CorruptLogError):
                first = next(walk)
                if first[1].last_offset == self.base_offset + entry[0]:
                    return chain([first], walk)
        return None

    def _walk_from(self, value: int, column: int) -> Iterator[Located]:
        walk = self._walk_from_entry(self.indexes.offsets.floor(value, column))
        if walk is None and self._may_rebuild:
            self._rebuild_indexes()
            walk = self._walk_from_entry(self.indexes.offsets.floor(value, column))
        return walk or walk_headers(self.file, 0)

    def headers_from(self, offset: int) -> Iterator[Located]:
        """Yields the batches that end at or after `offset`."""
        if offset <= self.base_offset:
            return walk_headers(self.file, 0)
        if offset == self._resume_at[0]:
            return walk_headers(self.file, self._resume_at[1])
        return (found for found in self._walk_from(offset - self.base_offset, 0) if found[1].last_offset >= offset)

    def find(self, offset: int) -> Located | None:
        return next(self.headers_from(offset), None)

    def headers_from_timestamp(self, timestamp: int, offset: int) -> Iterator[Located]:
        """Yields the batches from `offset` on that reach `timestamp`."""
        entry = self.indexes.times.floor(timestamp)
        if entry and not self._time_entry_holds(entry[0], self.base_offset + entry[1]):
            if self._may_rebuild:
                self._rebuild_indexes()
            entry = None
        start = max(offset, self.base_offset + entry[1]) if entry else offset
        return (found for found in self.headers_from(start) if found[1].max_timestamp >= timestamp)

    def read(self, first: Located, max_bytes: int, upper_offset: int) -> FileRange:
        """Returns the batch `first`, and those after it that fit and start below `upper_offset`."""
        start, header = first
        end, next_offset = self.size, self.indexes.next_offset
        limit = start + max(max_bytes, header.size)
        if limit < end:
            end, excluded = next(found for found in self._walk_from(limit, 1) if found[0] + found[1].size > limit)
            next_offset = excluded.base_offset
        if upper_offset < next_offset and (found := self.find(upper_offset)):
            end, next_offset = found[0], upper_offset
            if found[1].base_offset < upper_offset:
                end, next_offset = end + found[1].size, found[1].last_offset + 1
        if next_offset <= header.last_offset:  # the end of a damaged segment is unknown: go a batch at a time
            end, next_offset = start + header.size, header.last_offset + 1
        self._resume_at = (next_offset, end)
        return FileRange(self.file, start, end - start, next_offset, self.file.truncations)

    def close(self) -> None:
        self.file.close()
        self.aborted.close()
        if self._indexes is not None:
            self._indexes.close()


def segment_number(segments: Sequence[Segment], offset: int) -> int:
    """Returns which segment would hold `offset`; the first, if it lies before them all."""
    return max(0, bisect_right(segments, offset, key=_base_offset) - 1)
