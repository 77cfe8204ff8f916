"""The one parser of records, shared by the other kernels through cursor_kernel.pxd.

Every read is checked against the cursor's end, and a field is handed out only if it lies wholly before that end.
A function that returns False has met malformed input.

    record: length, attributes (a byte), timestamp delta, offset delta, key, value, header count, headers
    Numbers are zigzag varints. A key, a value or a header's half is its length (-1 for null), then its bytes.
"""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, untyped-decorator, valid-type"
# mypy: disable-error-code="name-defined, no-untyped-call, no-untyped-def"
# ruff: noqa: F821 (the structs and the exported signatures are in the .pxd)

import cython
from cython.cimports.libc.stdint import INT32_MAX, int64_t, uint8_t, uint64_t

from emberlog_common.kafka.records.errors import InvalidRecordError


def malformed(base_offset: int) -> InvalidRecordError:
    return InvalidRecordError(f"the records of the batch at offset {base_offset} are malformed or miscounted")


def open_cursor(data):
    cursor = cython.declare(Cursor)
    cursor.position = cython.address(data[0]) if data.shape[0] else cython.NULL
    cursor.end = cursor.position + data.shape[0]
    return cursor


def next_record(cursor, record):
    whole = cython.declare(Field)
    name = cython.declare(Field)
    value = cython.declare(Field)
    inner = cython.declare(Cursor)
    if not _read_field(cursor, cython.address(whole)) or whole.size < 1:
        return False
    inner.position, inner.end = whole.data + 1, whole.data + whole.size
    if not _read_varint(cython.address(inner), cython.address(record.timestamp_delta), 70):
        return False
    record.tail.data, record.tail.size = inner.position, inner.end - inner.position
    if not (
        _read_count(cython.address(inner), cython.address(record.offset_delta))
        and _read_field(cython.address(inner), cython.address(record.key))
        and _read_field(cython.address(inner), cython.address(record.value))
        and _read_count(cython.address(inner), cython.address(record.header_count))
    ):
        return False
    record.headers = inner
    _: int64_t
    for _ in range(record.header_count):
        if not next_header(cython.address(inner), cython.address(name), cython.address(value)):
            return False
    return inner.position == inner.end


def next_header(cursor, name, value):
    return _read_field(cursor, name) and name.size >= 0 and _read_field(cursor, value)


def varint_size(number):
    zigzag: uint64_t = _zigzag(number)
    size: int64_t = 1
    while zigzag > 0x7F:
        zigzag >>= 7
        size += 1
    return size


def write_varint(output, number):
    """The caller has made room for `varint_size(number)` bytes. Returns the position after them."""
    zigzag: uint64_t = _zigzag(number)
    while zigzag > 0x7F:
        output[0] = zigzag & 0x7F | 0x80
        output += 1
        zigzag >>= 7
    output[0] = zigzag
    return output + 1


def wrapping_add(left, right):
    """Overflows as Java's longs do; C leaves signed overflow undefined."""
    return cython.cast(int64_t, cython.cast(uint64_t, left) + cython.cast(uint64_t, right))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _zigzag(number: int64_t) -> uint64_t:
    return (cython.cast(uint64_t, number) << 1) ^ cython.cast(uint64_t, number >> 63)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _read_varint(cursor: cython.pointer[Cursor], number: cython.pointer[int64_t], max_bits: cython.int) -> cython.bint:
    zigzag: uint64_t = 0
    shift: cython.int = 0
    while cursor.position < cursor.end and shift < max_bits:
        byte: uint8_t = cursor.position[0]
        cursor.position += 1
        zigzag |= cython.cast(uint64_t, byte & 0x7F) << shift
        if byte < 0x80:
            number[0] = cython.cast(int64_t, zigzag >> 1) ^ -cython.cast(int64_t, zigzag & 1)
            return True
        shift += 7
    return False


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _read_count(cursor: cython.pointer[Cursor], count: cython.pointer[int64_t]) -> cython.bint:
    return _read_varint(cursor, count, 35) and 0 <= count[0] <= INT32_MAX


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _read_field(cursor: cython.pointer[Cursor], field: cython.pointer[Field]) -> cython.bint:
    if not _read_varint(cursor, cython.address(field.size), 35) or not -1 <= field.size <= cursor.end - cursor.position:
        return False
    field.data = cursor.position
    cursor.position += max(field.size, 0)
    return True
