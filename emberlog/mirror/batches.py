"""Turns what the source has stored into what its copy stores. No record is decoded.

Committed batches keep their bytes, but lose their producer, whose id Emberlog may one day give to another. All other
offsets, whether compacted, aborted or a marker's, are taken up by batches with no data.
"""

from collections.abc import Iterator

from emberlog_common.kafka.client.reading import Chunk
from emberlog_common.kafka.records import batch
from emberlog_common.kafka.records.batch import BatchHeader
from emberlog_common.kafka.records.columns import AbortedTransactions
from emberlog_common.kafka.records.compression import Buffer
from emberlog_common.kafka.records.errors import CorruptBatchError
from emberlog_common.kafka.records.record import build_marker

_WIDEST_FILLER = 2**30  # a batch's span must fit in 31 bits
_NOBODY = (batch.NO_PRODUCER_ID, batch.NO_PRODUCER_EPOCH, batch.NO_SEQUENCE)
_MARKER = bytes(build_marker(*_NOBODY[:2], committed=True, timestamp=batch.NO_TIMESTAMP))
_EMPTY = batch.read_header(_MARKER)._replace(attributes=0, record_count=0)


def as_copied(chunk: Chunk, offset: int) -> bytes:
    """Returns batches that take up every offset from `offset` to the chunk's end. The first may begin earlier."""
    view, aborted = memoryview(chunk.batches), AbortedTransactions(chunk.aborted)
    pieces: list[Buffer] = []
    filled = end = offset
    for position, header in batch.iter_headers(view):
        batch.require_crc(view, position, header)  # or the new checksum would vouch for damaged bytes
        end = max(end, header.last_offset + 1)
        is_aborted = header.is_transactional and aborted.covers(header.producer_id, end - 1, header.is_control)
        if header.record_count and not (is_aborted or header.is_control or header.last_offset < offset):
            if filled < header.base_offset:
                pieces += _fillers(filled, header.base_offset)
            pieces.append(_without_producer(view[position : position + header.size], header))
            filled = end
    if not view:
        end = chunk.readable_end  # compaction left nothing in the rest
    elif end == offset:
        raise CorruptBatchError(f"there is no whole record batch at offset {offset}")
    if filled < end:
        # librdkafka fails after some ten answers that hold only empty batches, but takes any number of markers.
        marker = bytearray(_MARKER)
        batch.stamp(marker, 0, base_offset=end - 1, leader_epoch=batch.NO_LEADER_EPOCH)
        pieces += (*_fillers(filled, end - 1), marker)
    return b"".join(pieces)


def _without_producer(stored: memoryview, header: BatchHeader) -> Buffer:
    if header.producer_id == batch.NO_PRODUCER_ID:
        return stored
    attributes = header.attributes & ~batch.TRANSACTIONAL_FLAG
    plain = BatchHeader(*header[:5], attributes, *header[6:9], *_NOBODY, header.record_count)
    return batch.attach_header(plain, stored[batch.HEADER_SIZE :])


def _fillers(start: int, stop: int) -> Iterator[Buffer]:
    for base in range(start, stop, _WIDEST_FILLER):
        span = min(stop - base, _WIDEST_FILLER)
        yield batch.attach_header(_EMPTY._replace(base_offset=base, last_offset_delta=span - 1), b"")
