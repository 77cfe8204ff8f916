"""Walk a segment file, in bounded memory. Each walk raises `CorruptLogError` where the batches stop making sense."""

import os
from collections.abc import Iterator
from pathlib import Path

from emberlog_broker.log.disk import PooledFile, read_exactly
from emberlog_broker.log.errors import CorruptLogError
from emberlog_common.kafka.records.batch import HEADER_SIZE, BatchHeader, read_header, verify_crc
from emberlog_common.kafka.records.errors import CorruptBatchError

INCOMPLETE = "the file ends inside a batch"
_HEADERS_CHUNK = 4096 + 2 * HEADER_SIZE  # one read covers the default distance between index entries
_BATCHES_CHUNK = 1 << 18


def walk_headers(file: PooledFile, position: int) -> Iterator[tuple[int, BatchHeader]]:
    """Yields each batch's position and header, without reading the records of large ones."""
    chunk, start = b"", position
    while position < file.size:
        if position + HEADER_SIZE > start + len(chunk):
            chunk, start = file.read(position, min(_HEADERS_CHUNK, file.size - position)), position
        header = _header(chunk, position - start, file.path, position, file.size)
        yield position, header
        position += header.size


def walk_batches(file: PooledFile, position: int = 0) -> Iterator[tuple[memoryview, BatchHeader]]:
    """Yields each batch's bytes and header, with the checksum verified. Any thread may call it."""
    path, end, descriptor = file.path, file.size, file.open()

    def read(length: int) -> tuple[memoryview, int]:
        length = min(max(length, _BATCHES_CHUNK), end - position)
        return memoryview(read_exactly(descriptor, path, position, length)), position

    try:
        chunk, start = memoryview(b""), position
        while position < end:
            if position + HEADER_SIZE > start + len(chunk):
                chunk, start = read(HEADER_SIZE)
            header = _header(chunk, position - start, path, position, end)
            if position + header.size > start + len(chunk):
                chunk, start = read(header.size)
            batch = chunk[position - start : position - start + header.size]
            if not verify_crc(batch, 0, header):
                raise CorruptLogError(path, position, "a batch fails its checksum")
            yield batch, header
            position += header.size
    finally:
        os.close(descriptor)


def walk_in_order(
    file: PooledFile, position: int, offset: int, end_offset: int | None, *, flushed: int = 0
) -> Iterator[tuple[memoryview, BatchHeader]]:
    """Is `walk_batches` that also checks what the checksum leaves out: offsets and leader epochs never fall.

    A batch is yielded only once the next agrees with it. All lie from `offset` up to `end_offset`. The active segment
    has no such end, but there a batch must end at `flushed`, since the log once did.
    """

    def damage(reason: str) -> CorruptLogError:
        return CorruptLogError(file.path, position, reason, offset)

    epoch, batches = -1, walk_batches(file, position)
    limit = min(offset + 2**31, 2**63 if end_offset is None else end_offset)
    try:
        found = next(batches, None)
    except CorruptLogError as error:
        raise damage(error.reason) from None
    while found:
        header, after, failure = found[1], None, None
        end, own_epoch = header.last_offset + 1, _epoch_of(header, epoch)
        try:
            after = next(batches, None)
        except CorruptLogError as error:
            failure = error.reason
        # Of two that disagree, the first is at fault if it leapt ahead and the second fits without it.
        leapt = after is not None and (
            (offset < header.base_offset and offset < after[1].base_offset < end)
            or epoch <= _epoch_of(after[1], own_epoch) < own_epoch
        )
        if (
            leapt
            or end > limit
            or not (offset <= header.base_offset < end and epoch <= own_epoch)
            or (end_offset is None and header.record_count and offset < flushed < end)
        ):
            raise damage(f"offset {header.base_offset} of leader epoch {own_epoch} is out of order")
        yield found
        found, position, offset, epoch = after, position + header.size, end, own_epoch
        if failure:
            raise damage(failure)


def _epoch_of(header: BatchHeader, before: int) -> int:
    """The empty batch that stands for offsets which were given up may have no epoch."""
    return before if (header.partition_leader_epoch, header.record_count) == (-1, 0) else header.partition_leader_epoch


def _header(chunk: bytes | memoryview, at: int, path: Path, position: int, end: int) -> BatchHeader:
    if position + HEADER_SIZE > end:
        raise CorruptLogError(path, position, INCOMPLETE)
    try:
        header = read_header(chunk, at)
    except CorruptBatchError:
        raise CorruptLogError(path, position, "no v2 record batch starts there") from None
    if position + header.size > end:
        raise CorruptLogError(path, position, INCOMPLETE)
    return header
