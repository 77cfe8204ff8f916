"""Records to columns. Each buffer is allocated once, as large as the input could need, and checked as it fills."""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, untyped-decorator, valid-type"
# mypy: disable-error-code="assignment, call-arg, no-any-return, type-arg"

from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.cpython.bytearray import PyByteArray_FromStringAndSize
from cython.cimports.emberlog_common.kafka.records.cursor_kernel import (
    Cursor,
    Field,
    RawRecord,
    next_header,
    next_record,
    open_cursor,
    wrapping_add,
)
from cython.cimports.libc.stdint import INT32_MAX, INT64_MAX, int32_t, int64_t, uint8_t
from cython.cimports.libc.string import memcpy

from emberlog_common.kafka.records.cursor_kernel import malformed
from emberlog_common.kafka.records.layout import BinaryColumn, HeadersColumn
from emberlog_common.kafka.records.select_kernel import Selected

Allocate = Callable[[int], Any]
"""Gives a writable, 8-byte aligned buffer of that many bytes."""

_MIN_RECORD_BYTES = 7
_MAX_MILLISECONDS = cython.declare(int64_t, INT64_MAX // 1000)


def uninitialized(size: int) -> bytearray:
    """Pages that are never written cost nothing."""
    return PyByteArray_FromStringAndSize(cython.NULL, size)


@cython.final
@cython.cclass
class _Memory:
    _owner: Any
    start: cython.pointer[uint8_t]

    def __init__(self, allocate: Allocate, size: int64_t) -> None:
        self._owner = memoryview(allocate(size + 1)).cast("B")
        view: cython.uchar[::1] = self._owner
        if view.shape[0] <= size:
            raise ValueError("the allocator gave too small a buffer")
        self.start = cython.address(view[0])

    @cython.cfunc
    def first(self, size: int64_t) -> object:
        return self._owner[:size]


@cython.final
@cython.cclass
class _Offsets:
    """The validity bitmap and int32 offsets that binary and list columns share."""

    _validity: _Memory
    _offsets: _Memory
    _capacity: int64_t
    _has_null: cython.bint
    count: int64_t
    end: int64_t

    def __init__(self, allocate: Allocate, capacity: int64_t) -> None:
        self._validity, self._offsets = _Memory(allocate, capacity // 8 + 1), _Memory(allocate, 4 * capacity + 4)
        self._capacity = capacity
        cython.cast(cython.pointer[int32_t], self._offsets.start)[0] = 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def append(self, size: int64_t) -> cython.bint:
        """A size of -1 is a null."""
        if self.count == self._capacity or self.end + size > INT32_MAX:
            return False
        bits: cython.pointer[uint8_t] = self._validity.start + (self.count >> 3)
        bits[0] = (bits[0] if self.count & 7 else 0) | (size >= 0) << (self.count & 7)
        self._has_null |= size < 0
        self.end += max(size, 0)
        self.count += 1
        cython.cast(cython.pointer[int32_t], self._offsets.start)[self.count] = self.end
        return True

    @cython.cfunc
    def finish(self) -> tuple:
        validity = self._validity.first((self.count + 7) // 8) if self._has_null else None
        return validity, self._offsets.first(4 * self.count + 4)


@cython.final
@cython.cclass
class _Binary:
    _offsets: _Offsets
    _data: _Memory
    _max_bytes: int64_t

    def __init__(self, allocate: Allocate, capacity: int64_t, max_bytes: int64_t) -> None:
        self._offsets, self._data = _Offsets(allocate, capacity), _Memory(allocate, max_bytes)
        self._max_bytes = max_bytes

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def append(self, field: Field) -> cython.bint:
        start: int64_t = self._offsets.end
        if start + field.size > self._max_bytes or not self._offsets.append(field.size):
            return False
        if field.size > 0:
            memcpy(self._data.start + start, field.data, field.size)
        return True

    @cython.cfunc
    def finish(self) -> object:
        return BinaryColumn(*self._offsets.finish(), self._data.first(self._offsets.end))


@cython.final
@cython.cclass
class _Headers:
    _lists: _Offsets
    _names: _Binary
    _values: _Binary

    def __init__(self, allocate: Allocate, rows: int64_t, body_bytes: int64_t) -> None:
        self._lists = _Offsets(allocate, rows)
        # A header takes at least two bytes. Mending a name turns each bad byte into three.
        self._names = _Binary(allocate, body_bytes // 2, 3 * body_bytes)
        self._values = _Binary(allocate, body_bytes // 2, body_bytes)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def append(self, cursor: Cursor, count: int64_t) -> cython.int:
        name = cython.declare(Field)
        value = cython.declare(Field)
        while next_header(cython.address(cursor), cython.address(name), cython.address(value)):
            if not (self._append_name(name) and self._values.append(value)):
                return False
        return self._lists.append(count if count else -1)  # Spark's Kafka source gives null for no headers

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def _append_name(self, name: Field) -> cython.int:
        index: int64_t
        for index in range(name.size):
            if name.data[index] > 0x7F:
                with cython.gil:
                    return self._append_mended(name)
        return self._names.append(name)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _append_mended(self, name: Field) -> cython.int:
        """Arrow's strings must be UTF-8, and nothing makes a producer's be."""
        mended: bytes = name.data[: name.size].decode("utf-8", "replace").encode()
        return self._names.append(Field(mended, len(mended)))

    @cython.cfunc
    def finish(self) -> object:
        return HeadersColumn(*self._lists.finish(), self._names.finish(), self._values.finish())


@cython.final
@cython.cclass
class _Rows:
    _offsets: _Memory
    _timestamps: _Memory
    _timestamp_types: _Memory
    _keys: _Binary
    _values: _Binary
    _headers: _Headers
    _count: int64_t

    def __init__(self, allocate: Allocate, rows: int64_t, body_bytes: int64_t, include_headers: cython.bint) -> None:
        self._offsets, self._timestamps = _Memory(allocate, 8 * rows), _Memory(allocate, 8 * rows)
        self._timestamp_types = _Memory(allocate, 4 * rows)
        self._keys, self._values = _Binary(allocate, rows, body_bytes), _Binary(allocate, rows, body_bytes)
        self._headers = _Headers(allocate, rows, body_bytes) if include_headers else None

    @cython.cfunc
    def add_batch(self, selected: tuple, start: int64_t, end: int64_t) -> None:
        body: cython.const[cython.uchar][::1] = selected[0]
        base_offset: int64_t = selected[1]
        remaining: int64_t = selected[2]
        base_timestamp: int64_t = selected[3]
        append_time: cython.bint = selected[4]
        cursor: Cursor = open_cursor(body)
        record = cython.declare(RawRecord)
        with cython.nogil:
            while remaining and next_record(cython.address(cursor), cython.address(record)):
                offset: int64_t = wrapping_add(base_offset, record.offset_delta)
                timestamp: int64_t = wrapping_add(base_timestamp, 0 if append_time else record.timestamp_delta)
                if start <= offset < end and not self._append(cython.address(record), offset, timestamp, append_time):
                    break
                remaining -= 1
        if remaining or cursor.position != cursor.end:
            raise malformed(base_offset)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def _append(
        self, record: cython.pointer[RawRecord], offset: int64_t, timestamp: int64_t, timestamp_type: int32_t
    ) -> cython.int:
        # The keys have the same capacity as the fixed-width columns, so their check covers those too.
        if not (self._keys.append(record.key) and self._values.append(record.value)):
            return False
        microseconds: int64_t = 1000 * max(-_MAX_MILLISECONDS, min(timestamp, _MAX_MILLISECONDS))
        cython.cast(cython.pointer[int64_t], self._offsets.start)[self._count] = offset
        cython.cast(cython.pointer[int64_t], self._timestamps.start)[self._count] = microseconds
        cython.cast(cython.pointer[int32_t], self._timestamp_types.start)[self._count] = timestamp_type
        self._count += 1
        return self._headers is None or self._headers.append(record.headers, record.header_count)

    @cython.cfunc
    def finish(self) -> tuple:
        return (
            self._count,
            self._offsets.first(8 * self._count),
            self._timestamps.first(8 * self._count),
            self._timestamp_types.first(4 * self._count),
            self._keys.finish(),
            self._values.finish(),
            None if self._headers is None else self._headers.finish(),
        )


def decode_selected(
    batches: list[Selected],
    start_offset: int64_t,
    end_offset: int64_t,
    include_headers: cython.bint,
    allocate: Allocate,
) -> tuple:
    """The first seven fields of `columns.Columns`."""
    row_count = body_bytes = 0
    for body, base_offset, record_count, _, _ in batches:
        if not 0 <= record_count * _MIN_RECORD_BYTES <= len(body):
            raise malformed(base_offset)
        row_count += record_count
        body_bytes += len(body)
    rows: _Rows = _Rows(allocate, row_count, body_bytes, include_headers)
    for selected in batches:
        rows.add_batch(selected, start_offset, end_offset)
    return rows.finish()
