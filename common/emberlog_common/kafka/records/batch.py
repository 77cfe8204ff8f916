"""The 61-byte header of a record batch.

The checksum covers everything from the attributes on. So the base offset and the leader epoch,
which only the broker knows, are stamped without reading the records.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from crc32c import crc32c

from emberlog_common.kafka.records.compression import MAX_DECOMPRESSED_BYTES, Buffer, compress, decompress
from emberlog_common.kafka.records.errors import CorruptBatchError

MAGIC = 2
HEADER_SIZE = 61
LOG_OVERHEAD = 12
"""The base offset and the length field, which the length does not count."""

NO_TIMESTAMP = NO_PRODUCER_ID = NO_PRODUCER_EPOCH = NO_SEQUENCE = NO_LEADER_EPOCH = -1

COMPRESSION_MASK = 0x07
LOG_APPEND_TIME_FLAG = 0x08
TRANSACTIONAL_FLAG = 0x10
CONTROL_FLAG = 0x20
DELETE_HORIZON_FLAG = 0x40

_HEADER = struct.Struct(">qiibIhiqqqhii")
_INT64, _INT32, _UINT32 = struct.Struct(">q"), struct.Struct(">i"), struct.Struct(">I")
_LEADER_EPOCH_AT, _CRC_AT, _ATTRIBUTES_AT, _MAX_TIMESTAMP_AT = 12, 17, 21, 35


class BatchHeader(NamedTuple):
    base_offset: int
    size: int
    """Of the whole batch, in bytes."""
    partition_leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    base_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    record_count: int

    @property
    def last_offset(self) -> int:
        return self.base_offset + self.last_offset_delta

    @property
    def last_sequence(self) -> int:
        if self.base_sequence == NO_SEQUENCE:
            return NO_SEQUENCE
        return advance_sequence(self.base_sequence, self.last_offset_delta)

    @property
    def compression(self) -> int:
        """The codec's number, which compares equal to its `Compression`."""
        return self.attributes & COMPRESSION_MASK

    @property
    def is_transactional(self) -> bool:
        return bool(self.attributes & TRANSACTIONAL_FLAG)

    @property
    def is_control(self) -> bool:
        return bool(self.attributes & CONTROL_FLAG)

    @property
    def log_append_time(self) -> bool:
        """Whether `max_timestamp` is the broker's clock, and stands for every record's timestamp."""
        return bool(self.attributes & LOG_APPEND_TIME_FLAG)

    @property
    def delete_horizon(self) -> int | None:
        """When the cleaner may drop this batch's tombstones or marker, once it has decided."""
        return self.base_timestamp if self.attributes & DELETE_HORIZON_FLAG else None


def advance_sequence(sequence: int, count: int) -> int:
    """Sequence numbers wrap to 0 after 2**31 - 1."""
    return (sequence + count) & 0x7FFFFFFF


def read_header(buffer: Buffer, position: int = 0) -> BatchHeader:
    """Needs only the header's bytes. Raises `CorruptBatchError` if they cannot start a v2 batch."""
    try:
        fields = list(_HEADER.unpack_from(buffer, position))
    except struct.error:
        raise CorruptBatchError(f"the batch at byte {position} ends inside its header") from None
    fields[1] += LOG_OVERHEAD
    header = tuple.__new__(BatchHeader, fields)  # half the cost of the generated constructor
    if header.size < HEADER_SIZE:
        raise CorruptBatchError(f"the batch at byte {position} claims {header.size} bytes, less than a header")
    if header.magic != MAGIC:
        raise CorruptBatchError(f"the batch at byte {position} has format v{header.magic}; only v2 is supported")
    return header


def iter_headers(buffer: Buffer) -> Iterator[tuple[int, BatchHeader]]:
    """Yield each whole batch's position and header. Stops at a partial batch, and raises at a malformed one."""
    position, end = 0, len(buffer)
    while end - position >= HEADER_SIZE:
        header = read_header(buffer, position)
        if header.size > end - position:
            return
        yield position, header
        position += header.size


def verify_crc(buffer: Buffer, position: int, header: BatchHeader) -> bool:
    return position + header.size <= len(buffer) and _checksum(buffer, position, header.size) == header.crc


def require_crc(buffer: Buffer, position: int, header: BatchHeader) -> None:
    if not verify_crc(buffer, position, header):
        raise CorruptBatchError(f"the batch at offset {header.base_offset} fails its checksum")


def stamp(
    buffer: bytearray | memoryview,
    position: int,
    *,
    base_offset: int,
    leader_epoch: int,
    append_time: int | None = None,
) -> None:
    """Give a batch its place in the log, in place. `append_time` is for topics with `LogAppendTime`."""
    _INT64.pack_into(buffer, position, base_offset)
    _INT32.pack_into(buffer, position + _LEADER_EPOCH_AT, leader_epoch)
    if append_time is not None:
        buffer[position + _ATTRIBUTES_AT + 1] |= LOG_APPEND_TIME_FLAG
        _INT64.pack_into(buffer, position + _MAX_TIMESTAMP_AT, append_time)
        _seal(buffer, position, read_header(buffer, position).size)


def read_body(buffer: Buffer, position: int, header: BatchHeader, limit: int = MAX_DECOMPRESSED_BYTES) -> Buffer:
    """The batch's records, decompressed."""
    return decompress(header.compression, memoryview(buffer)[position + HEADER_SIZE : position + header.size], limit)


def assemble(header: BatchHeader, body: Buffer) -> bytearray:
    """A whole batch from uncompressed records. The header names the codec; its size and checksum are ignored."""
    return attach_header(header, compress(header.compression, body))


def attach_header(header: BatchHeader, payload: Buffer) -> bytearray:
    """As `assemble`, for records that are already compressed."""
    batch = bytearray(_HEADER.pack(header.base_offset, HEADER_SIZE - LOG_OVERHEAD + len(payload), *header[2:]))
    batch += payload
    _seal(batch, 0, len(batch))
    return batch


def _seal(buffer: bytearray | memoryview, position: int, size: int) -> None:
    _UINT32.pack_into(buffer, position + _CRC_AT, _checksum(buffer, position, size))


def _checksum(buffer: Buffer, position: int, size: int) -> int:
    return crc32c(memoryview(buffer)[position + _ATTRIBUTES_AT : position + size])
