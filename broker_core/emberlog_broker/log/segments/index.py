"""A file of sorted, fixed-size entries: the offset, time and transaction indexes.

The file is mapped for reading only. New entries wait in memory and are written in bulk, so an append
makes no system call here, and a full disk is an error, where a write to a map would be a SIGBUS.
"""

import mmap
import os
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from pathlib import Path

from emberlog_broker.log import disk
from emberlog_broker.log.errors import StorageError
from emberlog_broker.log.files import FilePool

OFFSET_ENTRY = struct.Struct(">ii")  # a batch's last offset less the base offset; its position
TIME_ENTRY = struct.Struct(">qi")  # the largest timestamp so far; its batch's last offset less the base offset
TRANSACTION_ENTRY = struct.Struct(">hqqqq")  # version, producer id, first, last and last stable offset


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
            disk.write_tail(self.path, bytes(self._pending), self._stored * self._entry.size)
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
