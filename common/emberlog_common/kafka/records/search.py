"""The last step of a search by time, once the indexes have led to a batch."""

from emberlog_common.kafka.records.batch import BatchHeader, read_body
from emberlog_common.kafka.records.compression import Buffer
from emberlog_common.kafka.records.scan_kernel import first_at_or_after


def find_timestamp(
    buffer: Buffer, position: int, header: BatchHeader, timestamp: int, min_offset: int = 0
) -> tuple[int, int] | None:
    """The offset and timestamp of the batch's first record at or after both `timestamp` and `min_offset`."""
    if header.max_timestamp < timestamp or header.last_offset < min_offset or not header.record_count:
        return None
    return first_at_or_after(read_body(buffer, position, header), header, timestamp, min_offset)
