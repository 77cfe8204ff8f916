"""Checks a producer's bytes before any of them is stored. Whatever passes, every reader can decode."""

from dataclasses import dataclass

from emberlog_common.kafka.records import batch
from emberlog_common.kafka.records.batch import BatchHeader
from emberlog_common.kafka.records.compression import MAX_DECOMPRESSED_BYTES, Buffer
from emberlog_common.kafka.records.errors import (
    CorruptBatchError,
    InvalidRecordError,
    MirroredTopicError,
    RecordTooLargeError,
)
from emberlog_common.kafka.records.scan_kernel import check_records

_INT64_MAX = 2**63 - 1
_MAGIC_AT = 16  # in every format version
_PRODUCER_ATTRIBUTES = batch.COMPRESSION_MASK | batch.TRANSACTIONAL_FLAG


@dataclass(frozen=True, slots=True, kw_only=True)
class BatchRules:
    """What a topic asks of a batch."""

    compacted: bool = False
    compression: int | None = None
    """The codec to store with. None keeps the producer's."""
    max_batch_bytes: int = 1024 * 1024 + batch.LOG_OVERHEAD
    max_decompressed_bytes: int = MAX_DECOMPRESSED_BYTES
    log_append_time: bool = False
    timestamp_before_max_ms: int = _INT64_MAX
    timestamp_after_max_ms: int = _INT64_MAX
    mirror_source: str | None = None
    """While there is one, only its mirror writes."""


def validate_produced(buffer: Buffer, rules: BatchRules, now_ms: int) -> tuple[Buffer, BatchHeader]:
    """Check one partition's share of a Produce request, which must be exactly one batch.

    Returns the batch to store: `buffer` itself, unless its codec or its header had to change.
    """
    if rules.mirror_source:
        raise MirroredTopicError("the topic is a mirror, and takes no writes before `emberlog mirror --cut-over`")
    header = _read_only_header(buffer)
    _check_size(header.size, rules)
    if not batch.verify_crc(buffer, 0, header):
        raise CorruptBatchError("the batch fails its checksum")
    _check_header(header)
    body = batch.read_body(buffer, 0, header, min(rules.max_decompressed_bytes, MAX_DECOMPRESSED_BYTES))
    max_timestamp = check_records(body, header, rules.compacted, *_timestamp_range(rules, now_ms))

    attributes = header.attributes & _PRODUCER_ATTRIBUTES
    if rules.compression is not None:
        attributes = attributes & ~batch.COMPRESSION_MASK | rules.compression
    if attributes == header.attributes and max_timestamp == header.max_timestamp:
        return buffer, header
    # The time index trusts the header's largest timestamp, which some clients leave unset.
    mended = header._replace(attributes=attributes, max_timestamp=max_timestamp)
    if mended.compression == header.compression:
        buffer = batch.attach_header(mended, memoryview(buffer)[batch.HEADER_SIZE :])
    else:
        buffer = batch.assemble(mended, body)
    _check_size(len(buffer), rules)
    return buffer, batch.read_header(buffer)


def validate_mirrored(buffer: Buffer, position: int, header: BatchHeader, rules: BatchRules) -> None:
    """Check a batch that another cluster has accepted. Compaction may have thinned or emptied it since."""
    batch.require_crc(buffer, position, header)
    if header.producer_id != batch.NO_PRODUCER_ID or (header.is_transactional and not header.is_control):
        raise InvalidRecordError("a mirrored batch may not belong to a producer or a transaction")
    if header.last_offset_delta < 0:
        raise InvalidRecordError(f"the batch at offset {header.base_offset} ends before it begins")
    body = batch.read_body(buffer, position, header, min(rules.max_decompressed_bytes, MAX_DECOMPRESSED_BYTES))
    check_records(body, header, False, -_INT64_MAX - 1, _INT64_MAX)


def _read_only_header(buffer: Buffer) -> BatchHeader:
    if not len(buffer):
        raise InvalidRecordError("the request holds no record batch for this partition")
    if len(buffer) > _MAGIC_AT and buffer[_MAGIC_AT] < batch.MAGIC:
        raise InvalidRecordError(f"the batch has format v{buffer[_MAGIC_AT]}; only v2 is supported")
    if len(buffer) < batch.HEADER_SIZE:
        raise InvalidRecordError("the batch ends inside its header")
    header = batch.read_header(buffer)
    if header.size > len(buffer):  # not "corrupt", on which clients send the same bytes again
        raise InvalidRecordError(f"the batch claims {header.size} bytes but has {len(buffer)}")
    if header.size < len(buffer):
        raise InvalidRecordError("a request may hold only one record batch for each partition")
    return header


def _check_size(size: int, rules: BatchRules) -> None:
    if size > rules.max_batch_bytes:
        raise RecordTooLargeError(f"the batch takes {size} bytes; max.message.bytes is {rules.max_batch_bytes}")


def _check_header(header: BatchHeader) -> None:
    if header.is_control:
        raise InvalidRecordError("only the broker may write control batches")
    if header.base_offset != 0:
        raise InvalidRecordError(f"a produced batch must have base offset 0, not {header.base_offset}")
    if header.record_count < 1 or header.last_offset_delta != header.record_count - 1:
        raise InvalidRecordError(
            f"the batch claims {header.record_count} records and a last offset delta of {header.last_offset_delta}"
        )
    if header.producer_id >= 0:
        if header.base_sequence < 0 or header.producer_epoch < 0:
            raise InvalidRecordError("a batch with a producer id needs a producer epoch and a sequence number")
    elif header.is_transactional:
        raise InvalidRecordError("a transactional batch needs a producer id")


def _timestamp_range(rules: BatchRules, now_ms: int) -> tuple[int, int]:
    if rules.log_append_time:
        return -_INT64_MAX - 1, _INT64_MAX
    return now_ms - rules.timestamp_before_max_ms, min(now_ms + rules.timestamp_after_max_ms, _INT64_MAX)
