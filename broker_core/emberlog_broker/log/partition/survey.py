"""Reads all of a partition's segments to find every range of offsets that is lost.

A `Loss` says which bytes of which file stand where the offsets should be.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from emberlog_broker.log import layout
from emberlog_broker.log.checkpoints import LogCheckpoint
from emberlog_broker.log.config import LogConfig
from emberlog_broker.log.disk import FilePool
from emberlog_broker.log.errors import CorruptLogError, DamageError, UnreadableError
from emberlog_broker.log.partition.extent import expected_start, is_leap
from emberlog_broker.log.partition.recovery import LogLoader
from emberlog_broker.log.segments.scanning import walk_batches, walk_in_order
from emberlog_broker.log.segments.segment import MAX_RELATIVE_OFFSET, Segment

_MAGIC, _MAGIC_AT = b"\x02", 16
_SEARCH_BYTES = 1 << 18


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
        except (CorruptLogError, UnreadableError) as damage:
            resumed = _next_sound_batch(segment, position, offset, end)
            if resumed and _may_have_fallen(segment, position, *resumed, due):
                resumed = _next_sound_batch(segment, resumed[0], offset, end)
            if resumed is None and end is None and offset >= flushed and isinstance(damage, CorruptLogError):
                return  # a write that never finished, which the next start cuts off
            stop, next_offset = resumed or (segment.size, due)
            yield Loss(segment.file.path, range(position, stop), range(offset, next_offset), damage.reason)
            position, offset = stop, next_offset
            if resumed is None:
                return
        else:
            yield from _missing(segment.folder, offset, due)
            return


def _may_have_fallen(segment: Segment, blamed_at: int, position: int, base_offset: int, due: int) -> bool:
    """Of two sound batches that overlap, the first gets the blame. Before a gap, it may be the second that moved."""
    with suppress(DamageError):
        (_, blamed), (_, second), *third = islice(walk_batches(segment.file, blamed_at), 3)
        following = third[0][1].base_offset if third else due
        overlap = blamed_at + blamed.size == position and base_offset <= blamed.last_offset
        return overlap and second.last_offset + 1 < following
    return False


def _next_sound_batch(segment: Segment, position: int, offset: int, end: int | None) -> tuple[int, int] | None:
    """Returns the position and base offset of the first batch after `position` that can go on from `offset`."""
    for start in range(position + 1, segment.size, _SEARCH_BYTES):
        with suppress(UnreadableError):  # a disk takes its time over each try, so a bad sector costs the whole piece
            piece, at = segment.file.read(start, min(_SEARCH_BYTES + _MAGIC_AT, segment.size - start)), -1
            while (at := piece.find(_MAGIC, at + _MAGIC_AT + 1) - _MAGIC_AT) >= 0:
                base = int.from_bytes(piece[at : at + 8])
                if offset <= base <= segment.base_offset + MAX_RELATIVE_OFFSET:
                    with suppress(CorruptLogError):
                        next(walk_in_order(segment.file, start + at, offset, end))
                        return start + at, base
    return None
