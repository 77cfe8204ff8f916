"""Records as Python objects: the convenient path for coordinators, tools and tests. Bulk data uses `columns`.

A marker is a control batch of one record, which commits or aborts a producer's open transaction.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from emberlog_common.kafka.records import batch
from emberlog_common.kafka.records.batch import BatchHeader
from emberlog_common.kafka.records.compression import Buffer, Compression
from emberlog_common.kafka.records.errors import InvalidRecordError
from emberlog_common.kafka.records.object_kernel import parse_records

_VERSION = 0
_ABORT, _COMMIT = 0, 1
_KEY = struct.Struct(">hh")  # version, type
_VALUE = struct.Struct(">hi")  # version, coordinator epoch


class Record(NamedTuple):
    offset: int = 0
    timestamp: int = batch.NO_TIMESTAMP
    """Milliseconds since 1970."""
    key: bytes | None = None
    value: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()


def read_records(buffer: Buffer, position: int, header: BatchHeader) -> list[Record]:
    """The records of one batch, a control batch's included, after checking its checksum."""
    batch.require_crc(buffer, position, header)
    return list(map(Record._make, parse_records(batch.read_body(buffer, position, header), header)))


def iter_records(buffer: Buffer) -> Iterator[Record]:
    """The data records of every whole batch: markers are left out, and aborted records are not."""
    for position, header in batch.iter_headers(buffer):
        if not header.is_control:
            yield from read_records(buffer, position, header)


def build_batch(
    records: Iterable[Record],
    *,
    base_offset: int = 0,
    keep_offsets: bool = False,
    compression: int = Compression.NONE,
    producer_id: int = batch.NO_PRODUCER_ID,
    producer_epoch: int = batch.NO_PRODUCER_EPOCH,
    base_sequence: int = batch.NO_SEQUENCE,
    transactional: bool = False,
    control: bool = False,
    leader_epoch: int = batch.NO_LEADER_EPOCH,
) -> bytearray:
    """Records are numbered from `base_offset`, unless `keep_offsets` asks for their own offsets, gaps and all."""
    records = list(records)
    if not records:
        raise InvalidRecordError("a batch needs at least one record")
    if keep_offsets:
        base_offset = records[0].offset
    deltas = [record.offset - base_offset for record in records] if keep_offsets else range(len(records))
    base_timestamp = records[0].timestamp
    body = bytearray()
    for record, delta in zip(records, deltas, strict=True):
        _write_field(body, _encode(record, delta, record.timestamp - base_timestamp))
    header = BatchHeader(
        base_offset=base_offset,
        size=0,
        partition_leader_epoch=leader_epoch,
        magic=batch.MAGIC,
        crc=0,
        attributes=compression | transactional * batch.TRANSACTIONAL_FLAG | control * batch.CONTROL_FLAG,
        last_offset_delta=deltas[-1],
        base_timestamp=base_timestamp,
        max_timestamp=max(record.timestamp for record in records),
        producer_id=producer_id,
        producer_epoch=producer_epoch,
        base_sequence=base_sequence,
        record_count=len(records),
    )
    return batch.assemble(header, body)


def _encode(record: Record, offset_delta: int, timestamp_delta: int) -> bytearray:
    output = bytearray(1)  # the record's attributes, which have no meaning yet
    _write_varint(output, timestamp_delta)
    _write_varint(output, offset_delta)
    _write_field(output, record.key)
    _write_field(output, record.value)
    _write_varint(output, len(record.headers))
    for name, value in record.headers:
        _write_field(output, name.encode())
        _write_field(output, value)
    return output


def _write_field(output: bytearray, data: Buffer | None) -> None:
    _write_varint(output, -1 if data is None else len(data))
    output += data or b""


def _write_varint(output: bytearray, number: int) -> None:
    zigzag = (number << 1) ^ (number >> 63)
    while zigzag > 0x7F:
        output.append(zigzag & 0x7F | 0x80)
        zigzag >>= 7
    output.append(zigzag)


class Marker(NamedTuple):
    committed: bool
    coordinator_epoch: int


def build_marker(
    producer_id: int, producer_epoch: int, *, committed: bool, coordinator_epoch: int = 0, timestamp: int
) -> bytearray:
    record = Record(
        timestamp=timestamp,
        key=_KEY.pack(_VERSION, _COMMIT if committed else _ABORT),
        value=_VALUE.pack(_VERSION, coordinator_epoch),
    )
    return build_batch(
        [record], producer_id=producer_id, producer_epoch=producer_epoch, transactional=True, control=True
    )


def read_marker(buffer: Buffer, position: int, header: BatchHeader) -> Marker | None:
    """None for a data batch, a marker that the cleaner has emptied, and control records of other types."""
    if not header.is_control or not (records := read_records(buffer, position, header)):
        return None
    try:
        _, control_type = _KEY.unpack_from(records[0].key or b"")
        if control_type not in (_ABORT, _COMMIT):
            return None
        _, coordinator_epoch = _VALUE.unpack_from(records[0].value or b"")
    except struct.error:
        raise InvalidRecordError(f"the control record at offset {header.base_offset} is cut short") from None
    return Marker(control_type == _COMMIT, coordinator_epoch)
