"""Takes damaged bytes out of a partition's files, and puts batches where offsets are missing.

A kill at any step leaves files in which a survey finds the same offsets lost, or fewer. A segment that changes loses
its indexes, so that whoever opens it next checks it and indexes it anew.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from uuid import uuid4

from emberlog_broker.log import layout
from emberlog_broker.log.partition.survey import Loss
from emberlog_broker.log.segments.segment import MAX_RELATIVE_OFFSET
from emberlog_common.files import atomic_file, make_directory, open_private, sync
from emberlog_common.kafka.records.batch import NO_TIMESTAMP, assemble, iter_headers, read_header, require_crc
from emberlog_common.kafka.records.compression import Buffer
from emberlog_common.kafka.records.record import Record, build_batch

_COPY_BYTES = 1 << 20


def give_up(loss: Loss) -> None:
    """Puts an empty batch where the lost offsets were."""
    make_directory(loss.path.parent)
    if loss.positions:
        cut_out([loss])
    offset = loss.offsets.start
    while offset < loss.offsets.stop:
        offset = fill(loss.path.parent, range(offset, loss.offsets.stop), b"", segment_bytes=MAX_RELATIVE_OFFSET)


def cut_out(losses: Sequence[Loss]) -> Path:
    """Makes a segment of each sound run of batches in one file. Returns the name under which the old file stays."""
    path = losses[0].path
    runs = {int(path.stem): range(losses[0].positions.start)}  # positions, by base offset
    for loss, stop in zip(losses, [*(loss.positions.start for loss in losses[1:]), path.stat().st_size], strict=True):
        if positions := range(loss.positions.stop, stop):
            runs[loss.offsets.stop] = positions
    os.link(path, original := _damaged_name(path))
    _remove_indexes(path)
    with original.open("rb") as source:
        for base, positions in sorted(runs.items(), reverse=True):
            source.seek(positions.start)
            with atomic_file(layout.offset_file(path.parent, base, layout.LOG)) as output:
                output.writelines(source.read(min(_COPY_BYTES, positions.stop - at)) for at in positions[::_COPY_BYTES])
    return original


def fill(folder: Path, offsets: range, batches: Buffer, *, segment_bytes: int) -> int:
    """Stores the batches that lie in `offsets`, which are all that there are. Returns the next offset still missing."""
    kept, first, filled = [], offsets.start, offsets.start
    end = min(offsets.stop, first + MAX_RELATIVE_OFFSET // 2)
    for position, header in iter_headers(batches):
        require_crc(batches, position, header)
        if header.last_offset >= end:
            end = min(end, header.base_offset) if header.record_count else end
            break
        if header.base_offset >= offsets.start or header.record_count:  # a log may start inside a batch
            kept.append(batches[position : position + header.size])
            first, filled = min(first, header.base_offset), header.last_offset + 1
    if filled < end:  # compaction leaves gaps, but a segment must end where the next begins
        kept.append(_empty_batch(range(filled, end)))
    if not kept:
        return offsets.start
    base = max((base for base in layout.list_offset_files(folder)[layout.LOG] if base <= first), default=first)
    path = layout.offset_file(folder, base, layout.LOG)
    if end - base > MAX_RELATIVE_OFFSET or (path.exists() and path.stat().st_size + len(batches) > segment_bytes):
        path = layout.offset_file(folder, first, layout.LOG)
    _remove_indexes(path)
    with open_private(path, "ab") as output:
        output.writelines(kept)
    sync(path)
    sync(folder)
    return end


def remove_segments(folder: Path, is_chosen: Callable[[int], bool], *, keep_aside: bool = False) -> None:
    for base in sorted(filter(is_chosen, layout.list_offset_files(folder)[layout.LOG])):
        _remove_indexes(path := layout.offset_file(folder, base, layout.LOG))
        path.rename(_damaged_name(path)) if keep_aside else path.unlink()
    sync(folder)


def _damaged_name(path: Path) -> Path:
    return path.with_name(f"{path.name}.{uuid4().hex[:8]}{layout.DAMAGED}")


def _remove_indexes(path: Path) -> None:
    for suffix in (*layout.INDEXES, layout.TRANSACTION_INDEX + layout.CHECKSUM):
        path.with_name(path.stem + suffix).unlink(missing_ok=True)


def _empty_batch(offsets: range) -> Buffer:
    header = read_header(build_batch([Record(timestamp=NO_TIMESTAMP, key=None, value=None)]))._replace(
        base_offset=offsets.start, partition_leader_epoch=-1, last_offset_delta=len(offsets) - 1, record_count=0
    )
    return assemble(header, b"")
