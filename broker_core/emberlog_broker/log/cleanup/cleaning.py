"""Rewrites batches for compaction.

A cleaned batch keeps its base offset, last offset delta, producer fields and codec, so the producer's
sequence numbers can still be rebuilt from the log.
"""

from emberlog_broker.log.cleaner_kernel import OffsetMap, keep_latest, rebase_timestamps
from emberlog_common.kafka.records import batch
from emberlog_common.kafka.records.batch import BatchHeader
from emberlog_common.kafka.records.compression import MAX_DECOMPRESSED_BYTES, Buffer

__all__ = ["OffsetMap", "empty_batch", "filter_batch", "with_delete_horizon"]


def filter_batch(
    buffer: Buffer,
    position: int,
    header: BatchHeader,
    offset_map: OffsetMap,
    *,
    map_end: int,
    drop_tombstones: bool,
    delete_horizon: int,
) -> Buffer | None:
    """Returns a data batch without its superseded and keyless records, or None if no record is left.

    Records from `map_end` on are always kept. A batch wholly before it that keeps a tombstone is
    stamped with `delete_horizon`, unless it has a horizon already.
    """
    batch.require_crc(buffer, position, header)
    if not header.record_count:
        return None
    body = batch.read_body(buffer, position, header)
    kept, count, max_timestamp, has_tombstone = keep_latest(body, header, offset_map, map_end, drop_tombstones)
    if not count:
        return None
    needs_horizon = has_tombstone and header.delete_horizon is None and header.last_offset < map_end
    if count == header.record_count and not needs_horizon:
        return memoryview(buffer)[position : position + header.size]
    header = header._replace(
        record_count=count, max_timestamp=header.max_timestamp if header.log_append_time else max_timestamp
    )
    return _assemble_with_horizon(header, kept, delete_horizon) if needs_horizon else batch.assemble(header, kept)


def empty_batch(header: BatchHeader) -> bytearray:
    """Returns the header alone, which keeps a producer's last sequence number or epoch in the log."""
    attributes = header.attributes & ~(batch.COMPRESSION_MASK | batch.DELETE_HORIZON_FLAG)
    return batch.assemble(
        header._replace(attributes=attributes, base_timestamp=batch.NO_TIMESTAMP, record_count=0), b""
    )


def with_delete_horizon(buffer: Buffer, position: int, header: BatchHeader, horizon: int) -> bytearray:
    batch.require_crc(buffer, position, header)
    return _assemble_with_horizon(header, batch.read_body(buffer, position, header), horizon)


def _assemble_with_horizon(header: BatchHeader, body: Buffer, horizon: int) -> bytearray:
    # The horizon takes the base timestamp's place (KIP-534), so every record's delta changes.
    rebased = rebase_timestamps(body, header, horizon)
    if header.compression and len(rebased) > MAX_DECOMPRESSED_BYTES:
        return batch.assemble(header, body)  # better to keep its tombstones than to outgrow what readers accept
    stamped = header._replace(attributes=header.attributes | batch.DELETE_HORIZON_FLAG, base_timestamp=horizon)
    return batch.assemble(stamped, rebased)
