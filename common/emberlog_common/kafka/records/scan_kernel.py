"""Passes over a batch's records that copy nothing: checking a producer's batch, and searching by time."""

# Cython checks the C types, which mypy cannot read.
# mypy: disable-error-code="import-untyped, untyped-decorator, valid-type"
# mypy: disable-error-code="no-any-return"

import cython
from cython.cimports.emberlog_common.kafka.records.cursor_kernel import (
    Cursor,
    RawRecord,
    next_record,
    open_cursor,
    wrapping_add,
)
from cython.cimports.libc.stdint import INT64_MIN, int64_t

from emberlog_common.kafka.records.batch import BatchHeader
from emberlog_common.kafka.records.compression import Buffer
from emberlog_common.kafka.records.cursor_kernel import malformed
from emberlog_common.kafka.records.errors import MAX_LISTED_RECORDS, InvalidRecordError, InvalidTimestampError


def check_records(
    body: Buffer, header: BatchHeader, needs_keys: cython.bint, earliest: int64_t, latest: int64_t
) -> int:
    """Returns the largest timestamp. Raises at a malformed record, or with the records that break the topic's rules."""
    view: cython.const[cython.uchar][::1] = body
    cursor: Cursor = open_cursor(view)
    record = cython.declare(RawRecord)
    base_timestamp: int64_t = header.base_timestamp
    max_timestamp: int64_t = INT64_MIN
    index: int64_t = 0
    delta: int64_t = -1
    last_delta: int64_t = header.last_offset_delta
    thinned: cython.bint = header.record_count != last_delta + 1  # by compaction, so only in a mirror's batch
    faults: list[tuple[int, str]] = []
    most_faults: cython.Py_ssize_t = MAX_LISTED_RECORDS
    untimely: cython.bint = False
    while cursor.position < cursor.end:
        if not next_record(cython.address(cursor), cython.address(record)):
            raise InvalidRecordError(f"record {index} of the batch is malformed")
        if not (delta < record.offset_delta <= last_delta if thinned else record.offset_delta == index):
            raise InvalidRecordError(f"record {index} of the batch has offset delta {record.offset_delta}")
        delta = record.offset_delta
        timestamp: int64_t = wrapping_add(base_timestamp, record.timestamp_delta)
        if needs_keys and record.key.size < 0:
            if len(faults) < most_faults:
                faults.append((index, f"record {index} of the batch has no key, which a compacted topic requires"))
        elif timestamp != -1 and not earliest <= timestamp <= latest:
            untimely = True
            if len(faults) < most_faults:
                problem = f"has timestamp {timestamp}, outside the topic's range {earliest}..{latest}"
                faults.append((index, f"record {index} of the batch {problem}"))
        max_timestamp = max(max_timestamp, timestamp)
        index += 1
    if index != header.record_count:
        raise InvalidRecordError(f"the batch claims {header.record_count} records but holds {index}")
    if faults:  # as in Kafka, one bad timestamp decides the code
        error = (InvalidTimestampError if untimely else InvalidRecordError)(faults[0][1])
        error.records = faults
        raise error
    return max_timestamp


def first_at_or_after(
    body: Buffer, header: BatchHeader, target: int64_t, min_offset: int64_t
) -> tuple[int, int] | None:
    view: cython.const[cython.uchar][::1] = body
    cursor: Cursor = open_cursor(view)
    record = cython.declare(RawRecord)
    append_time: cython.bint = header.log_append_time
    base_offset: int64_t = header.base_offset
    base_timestamp: int64_t = header.max_timestamp if append_time else header.base_timestamp
    while cursor.position < cursor.end:
        if not next_record(cython.address(cursor), cython.address(record)):
            raise malformed(base_offset)
        offset: int64_t = wrapping_add(base_offset, record.offset_delta)
        timestamp: int64_t = base_timestamp if append_time else wrapping_add(base_timestamp, record.timestamp_delta)
        if timestamp >= target and offset >= min_offset:
            return offset, timestamp
    return None
