"""Columns to records, and keys to partitions. Every row index and offset is checked against its buffer."""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, untyped-decorator, valid-type"
# mypy: disable-error-code="arg-type, no-any-return, type-arg"

import cython
from cython.cimports.emberlog_common.kafka.records.cursor_kernel import (
    Cursor,
    Field,
    open_cursor,
    varint_size,
    write_varint,
)
from cython.cimports.libc.stdint import INT32_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint32_t
from cython.cimports.libc.string import memcpy

from emberlog_common.kafka.records.compression import Buffer
from emberlog_common.kafka.records.errors import InvalidRecordError
from emberlog_common.kafka.records.layout import BinaryColumn, HeadersColumn, TimestampColumn

Span = cython.struct(start=int64_t, size=int64_t)  # a size of -1 is a null
Row = cython.struct(timestamp=int64_t, key=Field, value=Field, headers=Span)


@cython.final
@cython.cclass
class _Column:
    """Reads any of the three layouts. One made of no buffers is all nulls."""

    _views: list
    _validity: Field
    _cells: Field  # int32 offsets or int64 values
    _data: Field
    _offset: int64_t

    def __init__(self, validity: object = None, cells: object = None, data: object = None, offset: int = 0) -> None:
        if not 0 <= offset <= INT32_MAX:
            raise ValueError(f"a column cannot start at row {offset}")
        self._views = []
        self._validity, self._cells, self._data = self._pin(validity), self._pin(cells), self._pin(data)
        self._offset = offset

    @cython.cfunc
    def _pin(self, buffer: object) -> Field:
        if buffer is None:
            return Field(cython.NULL, -1)
        self._views.append(memoryview(buffer).cast("B"))
        view: cython.const[cython.uchar][::1] = self._views[-1]
        cursor: Cursor = open_cursor(view)
        return Field(cursor.position, view.shape[0])

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def _load(self, row: int64_t, width: int64_t, cell: cython.p_void) -> cython.int:
        """Copy the 8 bytes at a row's cell: a value, or two offsets. False for a null."""
        if self._cells.size < 0:
            return False
        if not 0 <= row <= INT32_MAX:
            _outside(row)
        index: int64_t = self._offset + row
        if index * width + 8 > self._cells.size or 0 <= self._validity.size <= index >> 3:
            _outside(row)
        memcpy(cell, self._cells.data + index * width, 8)
        return self._validity.size < 0 or self._validity.data[index >> 3] >> (index & 7) & 1

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def span(self, row: int64_t, span: cython.pointer[Span]) -> cython.int:
        bounds = cython.declare(int32_t[2])
        span.start, span.size = 0, -1
        if self._load(row, 4, bounds):
            if not 0 <= bounds[0] <= bounds[1]:
                _outside(row)
            span.start, span.size = bounds[0], bounds[1] - bounds[0]
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def field(self, row: int64_t, field: cython.pointer[Field]) -> cython.int:
        span = cython.declare(Span)
        self.span(row, cython.address(span))
        if span.size > 0 and span.start + span.size > self._data.size:
            _outside(row)
        field.data, field.size = self._data.data + span.start, span.size
        return 0


@cython.final
@cython.cclass
class RowEncoder:
    """Turns the chosen rows into batch bodies, one for each call of `next_body`."""

    _keys: _Column
    _values: _Column
    _timestamps: _Column
    _header_lists: _Column
    _header_names: _Column
    _header_values: _Column
    _rows: cython.const[int64_t][::1]
    _row_count: int64_t
    _next: int64_t
    _now_ms: int64_t
    _scratch: bytearray

    def __init__(
        self,
        rows: int | Buffer,
        keys: BinaryColumn | None,
        values: BinaryColumn | None,
        timestamps: TimestampColumn | None,
        headers: HeadersColumn | None,
        now_ms: int,
    ) -> None:
        self._rows = None if isinstance(rows, int) else rows
        self._row_count = rows if isinstance(rows, int) else self._rows.shape[0]
        self._keys, self._values = _Column(*keys or ()), _Column(*values or ())
        self._timestamps = _Column(*timestamps[:2], offset=timestamps.offset) if timestamps else _Column()
        self._header_lists = _Column(*headers[:2], offset=headers.offset) if headers else _Column()
        self._header_names = _Column(*headers.names if headers else ())
        self._header_values = _Column(*headers.values if headers else ())
        self._now_ms = now_ms
        self._scratch = bytearray()

    def next_body(self, max_bytes: int64_t) -> tuple[memoryview, int, int, int] | None:
        """Records, their count, and their first and largest timestamps. The next call overwrites the records."""
        row = cython.declare(Row)
        first: int64_t = self._next
        used: int64_t = 0
        base_timestamp: int64_t = 0
        max_timestamp: int64_t = INT64_MIN
        output: cython.pointer[uint8_t] = self._scratch
        capacity: int64_t = len(self._scratch)
        with cython.nogil:
            while self._next < self._row_count:
                self._read(self._next if self._rows is None else self._rows[self._next], cython.address(row))
                if self._next == first:
                    base_timestamp = row.timestamp
                size: int64_t = self._size(cython.address(row), row.timestamp - base_timestamp, self._next - first)
                needed: int64_t = used + varint_size(size) + size
                if needed > max_bytes and used:
                    break
                if needed > capacity:
                    capacity = max(needed, min(4 * needed + 4096, max_bytes))
                    with cython.gil:
                        output = self._grow(used, capacity)
                self._write(
                    output + used, size, cython.address(row), row.timestamp - base_timestamp, self._next - first
                )
                used = needed
                max_timestamp = max(max_timestamp, row.timestamp)
                self._next += 1
        return (memoryview(self._scratch)[:used], self._next - first, base_timestamp, max_timestamp) if used else None

    @cython.cfunc
    def _grow(self, used: int64_t, capacity: int64_t) -> cython.pointer[uint8_t]:
        larger = bytearray(capacity)
        larger[:used] = self._scratch[:used]
        self._scratch = larger
        return self._scratch

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def _read(self, index: int64_t, row: cython.pointer[Row]) -> cython.int:
        microseconds: int64_t = 0
        has_timestamp: cython.bint = self._timestamps._load(index, 8, cython.address(microseconds))
        row.timestamp = microseconds // 1000 if has_timestamp else self._now_ms
        self._keys.field(index, cython.address(row.key))
        self._values.field(index, cython.address(row.value))
        self._header_lists.span(index, cython.address(row.headers))
        row.headers.size = max(row.headers.size, 0)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def _size(self, row: cython.pointer[Row], timestamp_delta: int64_t, offset_delta: int64_t) -> int64_t:
        name = cython.declare(Field)
        value = cython.declare(Field)
        size: int64_t = 1 + varint_size(timestamp_delta) + varint_size(offset_delta) + varint_size(row.headers.size)
        index: int64_t
        for index in range(row.headers.start, row.headers.start + row.headers.size):
            self._header_names.field(index, cython.address(name))
            self._header_values.field(index, cython.address(value))
            if name.size < 0:
                with cython.gil:
                    raise InvalidRecordError("a record header needs a name, and one is null")
            size += _field_size(name) + _field_size(value)
        return size + _field_size(row.key) + _field_size(row.value)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def _write(
        self,
        output: cython.pointer[uint8_t],
        size: int64_t,
        row: cython.pointer[Row],
        timestamp_delta: int64_t,
        offset_delta: int64_t,
    ) -> cython.int:
        field = cython.declare(Field)
        output = write_varint(output, size)
        output[0] = 0  # attributes
        output = write_varint(write_varint(output + 1, timestamp_delta), offset_delta)
        output = write_varint(_write_field(_write_field(output, row.key), row.value), row.headers.size)
        index: int64_t
        for index in range(row.headers.start, row.headers.start + row.headers.size):
            self._header_names.field(index, cython.address(field))
            output = _write_field(output, field)
            self._header_values.field(index, cython.address(field))
            output = _write_field(output, field)
        return 0


def murmur2(key: bytes) -> int:
    """The hash that Kafka's Java client partitions by, unsigned."""
    return _murmur2(Field(key, len(key)))


@cython.cdivision(True)
def partition_keys(
    keys: BinaryColumn, row_count: int64_t, partition_count: int32_t, keyless: int32_t = -1
) -> bytearray:
    """Each row's partition as an int32, chosen as Kafka's Java client does. Rows with a null key get `keyless`."""
    if partition_count < 1 or not 0 <= row_count <= INT32_MAX:
        raise ValueError(f"cannot spread {row_count} rows over {partition_count} partitions")
    column: _Column = _Column(*keys)
    partitions = bytearray(4 * row_count)
    output = cython.cast(cython.pointer[int32_t], cython.cast(cython.p_char, partitions))
    key = cython.declare(Field)
    row: int64_t
    with cython.nogil:
        for row in range(row_count):
            column.field(row, cython.address(key))
            output[row] = keyless if key.size < 0 else cython.cast(int32_t, _murmur2(key) & INT32_MAX) % partition_count
    return partitions


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _murmur2(key: Field) -> uint32_t:
    multiplier: uint32_t = 0x5BD1E995
    digest: uint32_t = cython.cast(uint32_t, 0x9747B28C) ^ cython.cast(uint32_t, key.size)
    at: int64_t
    index: int64_t
    for at in range(0, key.size, 4):
        word: uint32_t = 0
        for index in range(min(4, key.size - at)):
            word |= cython.cast(uint32_t, key.data[at + index]) << 8 * index
        if at + 4 <= key.size:
            word *= multiplier
            digest = digest * multiplier ^ (word ^ word >> 24) * multiplier
        else:
            digest = (digest ^ word) * multiplier
    digest = (digest ^ digest >> 13) * multiplier
    return digest ^ digest >> 15


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _field_size(field: Field) -> int64_t:
    return varint_size(field.size) + max(field.size, 0)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _write_field(output: cython.pointer[uint8_t], field: Field) -> cython.pointer[uint8_t]:
    output = write_varint(output, field.size)
    if field.size > 0:
        memcpy(output, field.data, field.size)
    return output + max(field.size, 0)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def _outside(row: int64_t) -> cython.int:
    with cython.gil:
        raise IndexError(f"row {row} lies outside its column's buffers")
