"""A segment's offset, time and transaction indexes. Each is a file of sorted, fixed-size entries.

The file is mapped for reading only. New entries wait in memory and are written in bulk, so an append
makes no system call here, and a full disk is an error, where a write to a map would be a SIGBUS.
"""

import mmap
import os
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from emberlog_broker.log import layout
from emberlog_broker.log.disk import FilePool, holds, write_tail
from emberlog_broker.log.errors import StorageError
from emberlog_common.kafka.records.batch import NO_TIMESTAMP, BatchHeader

OFFSET_ENTRY = struct.Struct(">ii")  # a batch's last offset less the base offset; its position
TIME_ENTRY = struct.Struct(">qi")  # the largest timestamp so far; its batch's last offset less the base offset
TRANSACTION_ENTRY = struct.Struct(">hqqqq")  # version, producer id, first, last and last stable offset
_ENTRIES_PER_WRITE = 512


class Index:
    def __init__(self, path: Path, entry: struct.Struct, pool: FilePool, *, writable: bool) -> None:
        self.path = path
        self.count = 0
        self._entry, self._pool, self._writable = entry, pool, writable
        self._stored = 0  # the entries before this one are in the file, the rest in `_pending`
        self._pending = bytearray()
        self._file_is_stale = False
        self._map: mmap.mmap | None = None

    def load(self) -> bool:
        """Adopt the file. False if it is missing or ends inside an entry."""
        self.close()
        self._pending.clear()
        try:
            size = self.path.stat().st_size if self._writable else self._copy_file()
        except FileNotFoundError:
            self.count = self._stored = 0
            return False
        self.count, excess = divmod(size, self._entry.size)
        self._stored = self.count if self._writable else 0
        del self._pending[self.count * self._entry.size :]
        return not excess

    def _copy_file(self) -> int:
        """Another process may shrink the file, which a map would not survive. Kafka pads it with zeros."""
        width = self._entry.size
        with self.path.open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            used = bisect_left(range(0, size, width), True, key=lambda at: not any(os.pread(file.fileno(), width, at)))
            self._pending += file.read(used * width)
        return len(self._pending)

    @property
    def unwritten(self) -> int:
        return self.count - self._stored

    def append(self, *values: int) -> None:
        self._pending += self._entry.pack(*values)
        self.count += 1

    def __getitem__(self, number: int) -> tuple[int, ...]:
        if number >= self._stored:
            return self._entry.unpack_from(self._pending, (number - self._stored) * self._entry.size)
        return self._entry.unpack_from(self._mapped(), number * self._entry.size)

    def last(self) -> tuple[int, ...] | None:
        return self[self.count - 1] if self.count else None

    def count_up_to(self, value: int, column: int = 0) -> int:
        """Returns how many entries have at most `value` in that column."""
        unpack, width = self._entry.unpack_from, self._entry.size
        entries: bytearray | mmap.mmap
        if not self._stored or (self._pending and unpack(self._pending)[column] <= value):
            entries, before, count = self._pending, self._stored, self.count - self._stored
        else:
            entries, before, count = self._mapped(), 0, self._stored
        return before + bisect_right(range(0, count * width, width), value, key=lambda at: unpack(entries, at)[column])

    def floor(self, value: int, column: int = 0) -> tuple[int, ...] | None:
        count = self.count_up_to(value, column)
        return self[count - 1] if count else None

    def above(self, value: int, column: int = 0) -> Iterator[tuple[int, ...]]:
        return (self[number] for number in range(self.count_up_to(value, column), self.count))

    def truncate(self, count: int) -> None:
        """Keep the first entries. The file follows at the next `write`."""
        self.close()
        self.count, self._stored = count, min(count, self._stored)
        del self._pending[(count - self._stored) * self._entry.size :]
        self._file_is_stale = True

    def write(self) -> None:
        if self._writable and (self._pending or self._file_is_stale):
            self.close()
            if self._stored or not holds(self.path, self._pending):
                write_tail(self.path, bytes(self._pending), self._stored * self._entry.size)
            self._pending.clear()
            self._stored, self._file_is_stale = self.count, False

    def _mapped(self) -> mmap.mmap:
        if self._map is None:
            try:
                with self.path.open("rb", buffering=0) as file:
                    self._map = mmap.mmap(file.fileno(), self._stored * self._entry.size, access=mmap.ACCESS_READ)
            except (OSError, ValueError) as error:
                raise StorageError(f"cannot map {self.path}: {error}") from error
            self._pool.add(self)  # a map keeps a descriptor of its own
        else:
            self._pool.touch(self)
        return self._map

    def close(self) -> None:
        if self._map is not None:
            self._map.close()
            self._map = None
            self._pool.remove(self)


class SegmentIndexes:
    """A segment's sparse offset and time indexes, filled by Kafka's rule."""

    def __init__(self, folder: Path, base_offset: int, pool: FilePool, *, writable: bool, suffix: str = "") -> None:
        def index_path(kind: str) -> Path:
            return layout.offset_file(folder, base_offset, kind + suffix)

        self.offsets = Index(index_path(layout.OFFSET_INDEX), OFFSET_ENTRY, pool, writable=writable)
        self.times = Index(index_path(layout.TIME_INDEX), TIME_ENTRY, pool, writable=writable)
        self.base_offset = self.next_offset = self.offset_of_max_timestamp = base_offset
        self.max_timestamp = self._indexed_timestamp = NO_TIMESTAMP
        self._indexed_position = 0

    def load(self) -> bool:
        whole = self.offsets.load() & self.times.load()
        self._resume()
        return whole

    def truncate(self, offset: int) -> int:
        """Forget the batches from `offset` on. Returns the position from which to `add` the rest again."""
        self.offsets.truncate(self.offsets.count_up_to(offset - self.base_offset - 1))
        self.times.truncate(self.times.count_up_to(offset - self.base_offset - 1, column=1))
        self._resume()
        return self._indexed_position

    def clear(self) -> "SegmentIndexes":
        self.offsets.truncate(0)
        self.times.truncate(0)
        self._resume()
        return self

    def _resume(self) -> None:
        _, self._indexed_position = self.offsets.last() or (0, 0)
        self.max_timestamp, relative = self.times.last() or (NO_TIMESTAMP, 0)
        self._indexed_timestamp = self.max_timestamp
        self.offset_of_max_timestamp = self.base_offset + relative
        self.next_offset = self.base_offset

    def add(self, position: int, header: BatchHeader, last_offset: int, interval: int) -> None:
        self.next_offset = last_offset + 1
        if header.max_timestamp > self.max_timestamp and header.record_count:
            self.max_timestamp, self.offset_of_max_timestamp = header.max_timestamp, last_offset
        if position - self._indexed_position > interval:
            self._indexed_position = position
            self.offsets.append(last_offset - self.base_offset, position)
            self._index_max_timestamp()

    def _index_max_timestamp(self) -> None:
        if self.max_timestamp > self._indexed_timestamp:
            self._indexed_timestamp = self.max_timestamp
            self.times.append(self.max_timestamp, self.offset_of_max_timestamp - self.base_offset)

    def is_full(self, index_bytes: int) -> bool:
        """The time index keeps a slot for its closing entry."""
        return (
            self.offsets.count >= index_bytes // OFFSET_ENTRY.size
            or self.times.count >= index_bytes // TIME_ENTRY.size - 1
        )

    def write_if_due(self) -> None:
        if self.offsets.unwritten >= _ENTRIES_PER_WRITE:
            with suppress(OSError):  # the entries still serve from memory
                self.write()

    def write(self, *, closing: bool = False) -> None:
        """Times go first: a reader trusts them up to the last offset entry."""
        if closing:
            self._index_max_timestamp()
        self.times.write()
        self.offsets.write()

    def close(self) -> None:
        self.offsets.close()
        self.times.close()
