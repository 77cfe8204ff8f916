"""Load a partition's folder, whatever state it was left in.

After a clean stop only the segments' tails are read. Otherwise every segment from the recovery point
on is checked and indexed again. Damage above the recovery point is a write that never finished, and the
log is cut there. Damage below it is an error. A read-only load decides the same, and changes no file.
"""

import logging
import mmap
import os
import shutil
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from uuid import uuid4

from emberlog_broker.log import layout
from emberlog_broker.log.checkpoints import LogCheckpoint
from emberlog_broker.log.disk import FilePool
from emberlog_broker.log.errors import CorruptLogError, LostOffsetsError
from emberlog_broker.log.partition.epochs import LeaderEpochs
from emberlog_broker.log.partition.extent import expected_start, is_leap, require_joined
from emberlog_broker.log.partition.producers import ProducerState, Snapshots
from emberlog_broker.log.segments.scanning import INCOMPLETE, walk_batches, walk_headers, walk_in_order
from emberlog_broker.log.segments.segment import Segment, segment_number
from emberlog_common.files import open_private, sync
from emberlog_common.kafka.records.batch import HEADER_SIZE, read_header
from emberlog_common.kafka.records.errors import CorruptBatchError
from emberlog_common.kafka.records.record import read_marker

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class LoadedLog:
    segments: list[Segment]
    producers: ProducerState
    epochs: LeaderEpochs
    snapshots: Snapshots
    checked: list[Segment]
    """The segments that were scanned, and may not be on disk yet."""
    start_marker: int | None
    joined: bool
    """Whether each segment must end where the next begins. Kafka's need not."""


def replay_producers(
    segments: list[Segment], snapshots: Snapshots, *, committed: int, end_offset: int
) -> ProducerState:
    """Returns the state before `end_offset`: a snapshot, and the headers after it.

    The snapshot must not lie above `committed`, for it forgets the transactions that still hold readers back.
    """
    start, producers = snapshots.latest(segments[0].base_offset if segments else 0, min(committed, end_offset))
    for segment in segments[segment_number(segments, start) :] if start < end_offset else ():
        if segment.base_offset >= end_offset:
            break
        written = segment.modified_ms()
        for position, header in segment.headers_from(start):
            if header.base_offset >= end_offset:
                break
            try:
                marker = read_marker(segment.file.read(position, header.size), 0, header) if header.is_control else None
            except CorruptBatchError:
                raise CorruptLogError(segment.file.path, position, "a marker is damaged", header.base_offset) from None
            producers.apply(header, header.base_offset, marker, written)
            producers.forget_committed(committed)
    return producers


class LogLoader:
    def __init__(
        self,
        folder: Path,
        checkpoint: LogCheckpoint,
        pool: FilePool,
        *,
        interval: int,
        writable: bool,
        kafkas: bool = False,
    ) -> None:
        self._kafkas = kafkas
        self._folder, self._pool, self._interval, self._writable = folder, pool, interval, writable
        self._recovery_point = checkpoint.recovery_point or 0
        self._checkpoint, self._log_start = checkpoint, checkpoint.log_start_offset or 0
        self._committed = 2**63 if checkpoint.high_watermark is None else checkpoint.high_watermark
        self._files = layout.list_offset_files(folder)
        self._epochs = LeaderEpochs(folder / layout.LEADER_EPOCHS)

    def load(self, *, clean_stop: bool) -> LoadedLog:
        segments = self.open_segments()
        self._require_start(segments)
        snapshots = Snapshots(self._folder, self._files[layout.SNAPSHOT])
        first = self._first_to_check(segments, clean_stop)
        if self._writable:  # a reader leaves this until it passes from one segment to the next
            for segment, following in pairwise(segments[: first + 1]):
                require_joined(segment, following, self._log_start)
        start = segments[first].base_offset if first < len(segments) else self._recovery_point
        producers = replay_producers(segments, snapshots, committed=self._committed, end_offset=start)
        if first < len(segments):
            self._epochs.truncate_end(start)
            self._check(segments, first, producers)
        end = segments[-1].indexes.next_offset if segments else 0
        if max(end, self._log_start) < self._recovery_point and not self._kafkas:
            raise LostOffsetsError(self._folder, max(end, self._log_start), self._recovery_point)
        if self._writable:
            (self._folder / layout.DAMAGE_FOUND).unlink(missing_ok=True)
            snapshots.remove(lambda offset: offset > end)
        marker = max(self._files[layout.START], default=None)
        return LoadedLog(segments, producers, self._epochs, snapshots, segments[first:], marker, not self._kafkas)

    def _require_start(self, segments: list[Segment]) -> None:
        start = expected_start(self._files, self._checkpoint)
        if segments and start is not None and start < segments[0].base_offset:
            raise LostOffsetsError(self._folder, start, segments[0].base_offset)

    def _segment(self, base_offset: int, suffix: str = "") -> Segment:
        return Segment(
            self._folder, base_offset, self._pool, interval=self._interval, writable=self._writable, suffix=suffix
        )

    def open_segments(self) -> list[Segment]:
        """A `.log.swap` is a finished piece of cleaning: it stands for the segments that it spans."""
        logs, swaps = self._files[layout.LOG], self._files.pop(layout.LOG + layout.SWAP)
        for base in swaps:
            swap = self._segment(base, layout.SWAP)
            last = max((header.last_offset for _, header in walk_headers(swap.file, 0)), default=base)
            swap.close()
            for replaced in [other for other in logs if base <= other <= last]:
                logs.remove(replaced)
                self._remove(replaced, layout.LOG)
        for suffix, offsets in self._files.items():
            if suffix in layout.INDEXES or suffix.endswith((layout.CLEANED, layout.DELETED, ".tmp")):
                for offset in offsets - logs if suffix in layout.INDEXES else set(offsets):
                    offsets.remove(offset)
                    self._remove(offset, suffix)
        if self._writable:
            for base in swaps:
                path = layout.offset_file(self._folder, base, layout.LOG + layout.SWAP)
                path.rename(path.with_suffix(""))
        unfinished = set() if self._writable else swaps
        return [self._segment(base, layout.SWAP if base in unfinished else "") for base in sorted(logs | swaps)]

    def _remove(self, offset: int, suffix: str) -> None:
        if self._writable:
            layout.offset_file(self._folder, offset, suffix).unlink()

    def _first_to_check(self, segments: list[Segment], clean_stop: bool) -> int:
        """Only a replay can rebuild the transaction index, so a segment that lost any index is scanned.

        We give every segment one, if only an empty one, so that its loss shows. Kafka does not.
        """
        if (not self._epochs.load() or (self._folder / layout.DAMAGE_FOUND).exists()) and self._writable:
            return 0
        unflushed = segment_number(segments, self._recovery_point)
        for number, segment in enumerate(segments):
            base = segment.base_offset
            indexed = base in self._files[layout.OFFSET_INDEX] and base in self._files[layout.TIME_INDEX]
            expected = not self._kafkas or base in self._files[layout.TRANSACTION_INDEX]
            if not indexed or (expected and not segment.load_aborted()):
                return min(number, unflushed)
        if clean_stop and segments and segments[-1].load_indexes():
            return len(segments) if segments[-1].indexes.next_offset == self._recovery_point else unflushed
        return unflushed

    def _check(self, segments: list[Segment], first: int, producers: ProducerState) -> None:
        for number in range(first, len(segments)):
            segment, later = segments[number], segments[number + 1 :]
            try:
                self._scan(segment, producers, later[0].base_offset if later else None)
                end = segment.indexes.next_offset
                if self._writable and later and end < later[0].base_offset and not is_leap(segment, later[0]):
                    if self._recovery_point <= end:
                        raise CorruptLogError(segment.file.path, segment.size, "its last batches are missing")
                    require_joined(segment, later[0], self._log_start)
            except CorruptLogError as damage:
                if later and later[0].base_offset <= min(self._log_start, self._recovery_point):
                    continue  # all of it is trimmed, and waits for retention
                self._cut(segment, later, damage)
                del segments[number + 1 :]
                return

    def _scan(self, segment: Segment, producers: ProducerState, end_offset: int | None) -> None:
        indexes, written, position = segment.reset_indexes(), segment.modified_ms(), 0
        flushed = 0 if self._kafkas else self._recovery_point
        for batch, header in walk_in_order(segment.file, 0, segment.base_offset, end_offset, flushed=flushed):
            offset, last_offset = header.base_offset, header.last_offset
            indexes.add(position, header, last_offset, self._interval)
            if header.partition_leader_epoch != self._epochs.latest:
                self._epochs.assign(header.partition_leader_epoch, offset)
            if header.producer_id >= 0:
                if aborted := producers.apply(header, offset, read_marker(batch, 0, header), written):
                    segment.aborted.append(0, *aborted)
                producers.forget_committed(self._committed)
            position += header.size
        segment.unchecked = range(0)

    def _cut(self, segment: Segment, later: list[Segment], damage: CorruptLogError) -> None:
        end = segment.indexes.next_offset
        torn = not later and damage.reason == INCOMPLETE and not _next_batch_follows(segment, damage.position)
        if end < self._recovery_point and not (torn and self._kafkas):
            raise damage
        if self._writable and torn:
            logger.warning("cut an unfinished batch from %s at byte %d", damage.path, damage.position)
        elif self._writable:
            kept = f".{uuid4().hex[:8]}{layout.DAMAGED}"
            _set_aside(segment, later, damage.position, kept)
            logger.error(
                "cut %s at byte %d, offset %d, in unflushed data (%s); what followed is kept in *%s",
                *(damage.path, damage.position, end, damage.reason, kept),
            )
        segment.cut(damage.position)


def _next_batch_follows(segment: Segment, position: int) -> bool:
    """Tells a damaged length, which only seems to run past the end of the file, from a torn batch."""
    if position + HEADER_SIZE > segment.size:
        return False
    header = read_header(segment.file.read(position, HEADER_SIZE))
    next_offset = (header.last_offset + 1).to_bytes(16, "big", signed=True)[8:]
    with mmap.mmap(segment.file.descriptor(), 0, access=mmap.ACCESS_READ) as content:
        while (position := content.find(next_offset, position + 1, segment.size)) >= 0:
            if content[position + 16 : position + 17] == bytes([header.magic]):
                try:
                    return next(walk_batches(segment.file, position), None) is not None
                except CorruptLogError:
                    continue
    return False


def _set_aside(segment: Segment, later: list[Segment], position: int, suffix: str) -> None:
    for dropped in reversed(later):
        dropped.close()
        dropped.file.path.rename(dropped.path(layout.LOG + suffix))
        for index in layout.INDEXES:
            dropped.path(index).unlink(missing_ok=True)
    if position < segment.size:
        with segment.file.path.open("rb") as source, open_private(segment.path(layout.LOG + suffix), "wb") as copy:
            source.seek(position)
            shutil.copyfileobj(source, copy)
            copy.flush()
            os.fsync(copy.fileno())
    sync(segment.folder)
