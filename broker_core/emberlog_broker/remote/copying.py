"""Copies the batches of one sealed segment to the store."""

import asyncio
import time
from collections.abc import Iterator
from itertools import groupby

from crc32c import crc32c

from emberlog_broker.log.errors import DamageError, LostOffsetsError
from emberlog_broker.log.segments.scanning import walk_in_order
from emberlog_broker.log.segments.segment import Segment
from emberlog_broker.remote.objects import PartitionObjects
from emberlog_broker.remote.uploads import Block, Entry, Upload, encode_index
from emberlog_broker.replication.partition import Partition
from emberlog_common.kafka.records.batch import NO_TIMESTAMP

BLOCK_BYTES = 1 << 20  # what a consumer usually takes from a partition at once
BLOCKS_PER_PART = 8


async def copy_segment(partition: Partition, segment: Segment, start: int, objects: PartitionObjects) -> Entry:
    """Copies from `start` on, which may lie inside the segment, since each replica rolls where it likes."""
    log, end = partition.log, segment.indexes.next_offset
    upload = Upload(start, end, partition.leader_epoch, time.time_ns(), partition.state.remote.last_upload)
    blocks: list[Block] = []
    try:
        found = segment.find(start)
        parts = _parts(segment, found[0], max(found[1].base_offset, segment.base_offset), end) if found else iter(())
        while part := await asyncio.to_thread(next, parts, None):
            data, new_blocks = part
            await objects.store.put(upload.part_name(objects.folder, new_blocks[0].part), data)
            partition.check_open()
            for block in new_blocks:
                aborted = log.aborted_transactions(blocks[-1].end if blocks else start, block.end)
                blocks.append(block._replace(aborted=[transaction[:3] for transaction in aborted]))
        if (reached := blocks[-1].end if blocks else start) != end:
            raise LostOffsetsError(log.path, reached, end)
    except DamageError as error:
        if not partition.closed and segment in log.segments:  # otherwise it has been deleted meanwhile
            log.note_damage(error)
        raise
    entry = Entry(upload, max(block.max_timestamp for block in blocks), sum(block.length for block in blocks))
    await objects.store.put(entry.index_name(objects.folder), encode_index(blocks))
    return entry


def _parts(segment: Segment, position: int, offset: int, end: int) -> Iterator[tuple[bytes, list[Block]]]:
    numbered = enumerate(_blocks(segment, position, offset, end))
    for part, members in groupby(numbered, lambda member: member[0] // BLOCKS_PER_PART):
        pieces, blocks, size = [], [], 0
        for _, (data, block_end, max_timestamp) in members:
            pieces.append(data)
            blocks.append(Block(block_end, part, size, len(data), crc32c(data), max_timestamp, []))
            size += len(data)
        yield b"".join(pieces), blocks


def _blocks(segment: Segment, position: int, offset: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """Yields each block's checked batches, the offset after them, and their largest timestamp."""
    batches: list[memoryview] = []
    size, max_timestamp = 0, NO_TIMESTAMP
    for batch, header in walk_in_order(segment.file, position, offset, end):
        if batches and size + header.size > BLOCK_BYTES:
            yield b"".join(batches), offset, max_timestamp
            batches, size, max_timestamp = [], 0, NO_TIMESTAMP
        batches.append(batch)
        size, offset = size + header.size, header.last_offset + 1
        if header.record_count:
            max_timestamp = max(max_timestamp, header.max_timestamp)
    if batches:
        yield b"".join(batches), offset, max_timestamp
