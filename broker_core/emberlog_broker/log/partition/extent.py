"""Which offsets a partition's segments must hold, so that a missing or shortened one shows.

Each segment ends where the next begins: compaction keeps a segment's last batch, if only as an empty one.
The last reaches the recovery point. The first is named by the empty file `<offset>.start`, which retention
renames before it deletes anything, because a rename works on a full disk.
"""

from contextlib import suppress
from pathlib import Path

from emberlog_broker.log import layout
from emberlog_broker.log.checkpoints import LogCheckpoint
from emberlog_broker.log.errors import LostOffsetsError
from emberlog_broker.log.segments.segment import MAX_RELATIVE_OFFSET, Segment
from emberlog_common.files import FILE_MODE


def expected_start(files: dict[str, set[int]], checkpoint: LogCheckpoint) -> int | None:
    """Returns the offset from which records must be there. None in a folder that has no marker yet."""
    return max(*files[layout.START], checkpoint.log_start_offset or 0) if files[layout.START] else None


def mark_start(folder: Path, before: int | None, offset: int | None) -> int | None:
    """Moves, makes or removes the marker. Returns where it is now."""
    if before == offset:
        return offset
    old = layout.offset_file(folder, before or 0, layout.START)
    if offset is not None:
        with suppress(OSError):
            new = layout.offset_file(folder, offset, layout.START)
            new.touch(FILE_MODE) if before is None else old.rename(new)
            return offset
    old.unlink(missing_ok=True)
    return None


def is_leap(segment: Segment, following: Segment) -> bool:
    """A follower leaves an empty segment before a gap of compaction that is too wide for one segment to span."""
    return not segment.size and following.indexes.next_offset - 1 - segment.base_offset > MAX_RELATIVE_OFFSET


def require_joined(segment: Segment, following: Segment, log_start_offset: int) -> None:
    end, base = segment.indexes.next_offset, following.base_offset
    if end != base and base > log_start_offset and not is_leap(segment, following):
        segment.check(0, segment.size, base)  # damage inside it is the more exact news
        if (end := segment.indexes.next_offset) < base:
            raise LostOffsetsError(segment.folder, max(end, log_start_offset), base)
