"""A batch's records as Python tuples."""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, untyped-decorator, valid-type"
# mypy: disable-error-code="type-arg"

import cython
from cython.cimports.emberlog_common.kafka.records.cursor_kernel import (
    Cursor,
    Field,
    RawRecord,
    next_header,
    next_record,
    open_cursor,
    wrapping_add,
)

from emberlog_common.kafka.records.batch import BatchHeader
from emberlog_common.kafka.records.compression import Buffer
from emberlog_common.kafka.records.cursor_kernel import malformed


def parse_records(body: Buffer, header: BatchHeader) -> list:
    """(offset, timestamp, key, value, headers) for each record of an uncompressed body."""
    view: cython.const[cython.uchar][::1] = body
    cursor: Cursor = open_cursor(view)
    record = cython.declare(RawRecord)
    append_time = header.max_timestamp if header.log_append_time else None
    base_offset, base_timestamp = header.base_offset, header.base_timestamp
    records = []
    while cursor.position < cursor.end:
        if not next_record(cython.address(cursor), cython.address(record)):
            raise malformed(base_offset)
        timestamp = wrapping_add(base_timestamp, record.timestamp_delta) if append_time is None else append_time
        headers = _headers(record.headers) if record.header_count else ()
        records.append(
            (base_offset + record.offset_delta, timestamp, _bytes(record.key), _bytes(record.value), headers)
        )
    if len(records) != header.record_count:
        raise malformed(base_offset)
    return records


@cython.cfunc
def _headers(cursor: Cursor) -> tuple:
    name = cython.declare(Field)
    value = cython.declare(Field)
    headers = []
    while next_header(cython.address(cursor), cython.address(name), cython.address(value)):
        headers.append((_bytes(name).decode(errors="replace"), _bytes(value)))
    return tuple(headers)


@cython.cfunc
def _bytes(field: Field) -> object:
    return None if field.size < 0 else field.data[: field.size]
