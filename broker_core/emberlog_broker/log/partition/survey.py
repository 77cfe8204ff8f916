"""Reads all of a partition's segments to find every range of offsets that is lost.

A `Loss` says which bytes of which file stand where the offsets should be.
"""

import mmap
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from emberlog_broker.log import layout
from emberlog_broker.log.checkpoints import LogCheckpoint
from emberlog_broker.log.config import LogConfig
from emberlog_broker.log.disk import FilePool
from emberlog_broker.log.errors import CorruptLogError, UnreadableError
from emberlog_broker.log.partition.extent import expected_start, is_leap
from emberlog_broker.log.partition.recovery import LogLoader
from emberlog_broker.log.segments.scanning import walk_in_order
from emberlog_broker.log.segments.segment import MAX_RELATIVE_OFFSET, Segment

_MAGIC, _MAGIC_AT = b"\x02", 16


class Loss(NamedTuple):
    path: Path  # the segment, which may be missing
    positions: range  # its damaged bytes
    offsets: range  # empty where stray bytes displace no record
    reason: str


def survey(folder: Path, checkpoint: LogCheckpoint, advance: Callable[[int], object]) -> list[Loss]:
    """Changes nothing. `advance` is told the size of each batch that is read."""
    flushed, log_start = checkpoint.recovery_point or 0, checkpoint.log_start_offset or 0
    if not folder.is_dir():
        offsets = range(log_start, max(flushed, log_start))
        return [Loss(layout.offset_file(folder, log_start, layout.LOG), range(0), offsets, "the folder is missing")]
    with closing(FilePool()) as pool:
        loader = LogLoader(folder, checkpoint, pool, interval=LogConfig().index_interval_bytes, writable=False)
        segments, start = loader.open_segments(), expected_start(layout.list_offset_files(folder), checkpoint)
        if segments:
            losses = _missing(folder, segments[0].base_offset if start is None else start, segments[0].base_offset)
        else:
            losses = _missing(folder, start or log_start, flushed)
        for segment, following in zip(segments, [*segments[1:], None], strict=False):
            if following is None or (following.base_offset > log_start and not is_leap(segment, following)):
                losses += _losses_in(segment, following.base_offset if following else None, flushed, advance)
        return losses


def _missing(folder: Path, first: int, end: int) -> list[Loss]:
    path = layout.offset_file(folder, first, layout.LOG)
    return [Loss(path, range(0), range(first, end), "a segment is missing or cut short")] if first < end else []


def _losses_in(segment: Segment, end: int | None, flushed: int, advance: Callable[[int], object]) -> Iterator[Loss]:
    position, offset, due = 0, segment.base_offset, flushed if end is None else end
    while True:
        try:
            for _, header in walk_in_order(segment.file, position, offset, end, flushed=flushed):
                position, offset = position + header.size, header.last_offset + 1
                advance(header.size)
        except CorruptLogError as damage:
            resumed = _next_sound_batch(segment, position, offset, end)
            if resumed is None and end is None and offset >= flushed:
                return  # a write that never finished, which the next start cuts off
            stop, next_offset = resumed or (segment.size, due)
            yield Loss(segment.file.path, range(position, stop), range(offset, next_offset), damage.reason)
            position, offset = stop, next_offset
        except UnreadableError as damage:  # a search for sound batches would map the bad sector, and end the process
            yield Loss(segment.file.path, range(position, segment.size), range(offset, due), damage.reason)
            return
        else:
            yield from _missing(segment.folder, offset, due)
            return


def _next_sound_batch(segment: Segment, position: int, offset: int, end: int | None) -> tuple[int, int] | None:
    """Returns the position and base offset of the first batch after `position` that can go on from `offset`."""
    with mmap.mmap(segment.file.descriptor(), 0, access=mmap.ACCESS_READ) as content:
        while (position := content.find(_MAGIC, position + _MAGIC_AT + 1) - _MAGIC_AT) >= 0:
            base = int.from_bytes(content[position : position + 8])
            if offset <= base <= segment.base_offset + MAX_RELATIVE_OFFSET:
                with suppress(CorruptLogError):
                    next(walk_in_order(segment.file, position, offset, end))
                    return position, base
    return None
