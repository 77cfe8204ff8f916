"""Chooses the batches to decode. Producers that don't linger write tiny batches, so even this loop is compiled."""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, untyped-decorator, valid-type"
# mypy: disable-error-code="arg-type, attr-defined, index, no-any-return"

from collections.abc import Callable

import cython
from crc32c import crc32c
from cython.cimports.libc.stdint import int32_t, int64_t, uint8_t, uint64_t

from emberlog_common.kafka.records import batch
from emberlog_common.kafka.records.compression import Buffer, decompress

Selected = tuple[Buffer, int, int, int, bool]
"""A batch's decompressed records, base offset, record count, base timestamp, and whether that is the append time."""

_HEADER_SIZE = cython.declare(int64_t, batch.HEADER_SIZE)
_LOG_OVERHEAD = cython.declare(int64_t, batch.LOG_OVERHEAD)
_MAGIC = cython.declare(uint8_t, batch.MAGIC)
_COMPRESSION_MASK = cython.declare(uint8_t, batch.COMPRESSION_MASK)
_LOG_APPEND_TIME = cython.declare(uint8_t, batch.LOG_APPEND_TIME_FLAG)
_TRANSACTIONAL = cython.declare(uint8_t, batch.TRANSACTIONAL_FLAG)
_CONTROL = cython.declare(uint8_t, batch.CONTROL_FLAG)

Header = cython.struct(
    base_offset=int64_t,
    last_offset=int64_t,
    size=int64_t,
    magic=uint8_t,
    crc=int64_t,
    flags=uint8_t,
    timestamp=int64_t,
    producer_id=int64_t,
    record_count=int32_t,
)


def select_batches(
    buffer: object,
    start_offset: int64_t,
    end_offset: int64_t,
    is_aborted: Callable[[int, int, bool], bool] | None,
    max_bytes: int64_t,
) -> tuple[list[Selected], int, int]:
    """The batches with data in the range, the bytes consumed, and the next offset. `buffer` is a memoryview."""
    view: cython.const[cython.uchar][::1] = buffer
    selected = []
    position: int64_t = 0
    body_bytes: int64_t = 0
    next_offset: int64_t = min(start_offset, end_offset)
    while view.shape[0] - position >= _HEADER_SIZE:
        header: Header = _read_header(cython.address(view[position]))
        if header.size < _HEADER_SIZE or header.magic != _MAGIC:
            batch.read_header(buffer, position)  # raises, with the cause
        if header.size > view.shape[0] - position:
            break
        if header.base_offset >= end_offset:
            next_offset = end_offset
            break
        start: int64_t = position
        position += header.size
        # Even for a batch that is skipped: a flipped bit must not pass data off as a marker.
        if crc32c(buffer[start + 21 : position]) != header.crc:
            batch.require_crc(buffer, start, batch.read_header(buffer, start))
        if header.last_offset >= next_offset:
            next_offset = min(header.last_offset, end_offset - 1) + 1
        skipped: cython.bint = header.flags & _CONTROL != 0
        if is_aborted is not None and header.flags & _TRANSACTIONAL:
            skipped |= is_aborted(header.producer_id, header.last_offset, skipped)
        if skipped or header.last_offset < start_offset or not header.record_count:
            continue
        body = buffer[start + _HEADER_SIZE : position]
        if header.flags & _COMPRESSION_MASK:
            body = decompress(header.flags & _COMPRESSION_MASK, body)
        append_time: cython.bint = header.flags & _LOG_APPEND_TIME != 0
        selected.append((body, header.base_offset, header.record_count, header.timestamp, append_time))
        body_bytes += len(body)
        if body_bytes >= max_bytes:
            break
    return selected, position, next_offset


@cython.cfunc
@cython.exceptval(check=False)
def _read_header(data: cython.p_const_uchar) -> Header:
    """The caller has checked that a whole header is there."""
    header = cython.declare(Header)
    header.base_offset = _number(data, 8)
    header.size = cython.cast(int32_t, _number(data + 8, 4)) + _LOG_OVERHEAD
    header.magic = data[16]
    header.crc = _number(data + 17, 4)
    header.flags = data[22]
    header.last_offset = _number(data, 8) + cython.cast(int32_t, _number(data + 23, 4))
    header.timestamp = _number(data + (35 if header.flags & _LOG_APPEND_TIME else 27), 8)
    header.producer_id = _number(data + 43, 8)
    header.record_count = _number(data + 57, 4)
    return header


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _number(data: cython.p_const_uchar, size: cython.int) -> uint64_t:
    number: uint64_t = 0
    index: cython.int
    for index in range(size):
        number = number << 8 | data[index]
    return number
