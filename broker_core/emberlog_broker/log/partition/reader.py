"""The reading half of a log, which the broker and the offline view share."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from emberlog_broker.log.checkpoints import LogCheckpoint
from emberlog_broker.log.disk import FileRange
from emberlog_broker.log.errors import DamageError, OffsetOutOfRangeError
from emberlog_broker.log.partition.extent import require_joined
from emberlog_broker.log.partition.producers import AbortedTransaction
from emberlog_broker.log.partition.recovery import LoadedLog
from emberlog_broker.log.segments.segment import Segment, segment_number
from emberlog_common.kafka.records.batch import BatchHeader, read_body
from emberlog_common.kafka.records.compression import Buffer
from emberlog_common.kafka.records.scan_kernel import first_at_or_after


class TimestampOffset(NamedTuple):
    timestamp: int
    offset: int
    leader_epoch: int


class LogReader:
    """log start offset <= last stable offset <= high watermark <= log end offset."""

    def __init__(
        self,
        path: Path,
        topic: str,
        partition: int,
        topic_id: UUID | None,
        loaded: LoadedLog,
        checkpoint: LogCheckpoint,
    ) -> None:
        self.path, self.topic, self.partition, self.topic_id = path, topic, partition, topic_id
        self.segments, self.producers, self.epochs = loaded.segments, loaded.producers, loaded.epochs
        self._joined = loaded.joined
        self.damage: DamageError | None = None
        """The first that a read has met."""
        first, end = (self.segments[0].base_offset, self.segments[-1].indexes.next_offset) if self.segments else (0, 0)
        self.log_start_offset = max(first, checkpoint.log_start_offset or 0)
        self.log_end_offset = self.high_watermark = max(end, self.log_start_offset)
        if checkpoint.high_watermark is not None:
            self.high_watermark = min(max(checkpoint.high_watermark, self.log_start_offset), self.log_end_offset)

    def __str__(self) -> str:
        return f"{self.topic}-{self.partition}"

    @property
    def size(self) -> int:
        return sum(segment.size for segment in self.segments)

    @property
    def last_stable_offset(self) -> int:
        return max(self.producers.last_stable_offset(self.high_watermark), self.log_start_offset)

    def segments_from(self, offset: int) -> Iterator[Segment]:
        return map(self.segments.__getitem__, range(segment_number(self.segments, offset), len(self.segments)))

    def read(
        self, offset: int, max_bytes: int, upper_offset: int, *, at_least_one: bool = True, recheck: bool = False
    ) -> FileRange | None:
        """Whole batches of one segment: the one that holds `offset`, or the next, and on while they start below
        `upper_offset`. With `at_least_one`, a first batch above `max_bytes` is given all the same.
        With `recheck`, even bytes that this process has written or checked before are checked."""
        if not self.log_start_offset <= offset <= self.log_end_offset:
            raise OffsetOutOfRangeError(
                f"offset {offset} is outside {self}, which starts at {self.log_start_offset} "
                f"and ends at {self.log_end_offset}"
            )
        if offset >= min(upper_offset, self.log_end_offset):
            return None
        try:
            return self._read(offset, max_bytes, upper_offset, at_least_one, recheck)
        except DamageError as error:
            self.note_damage(error)
            raise

    def _read(
        self, offset: int, max_bytes: int, upper_offset: int, at_least_one: bool, recheck: bool
    ) -> FileRange | None:
        segments = self.segments
        for number in range(segment_number(segments, offset), len(segments)):
            segment, following = segments[number], segments[number + 1] if number + 1 < len(segments) else None
            end_offset = following.base_offset if following else self.log_end_offset
            if first := segment.find(offset):
                if first[1].base_offset > offset:  # compaction left the gap, or else the batch's offset has changed
                    segment.check(first[0], first[0] + 1, end_offset, again=recheck)
                if first[1].base_offset >= upper_offset or (first[1].size > max_bytes and not at_least_one):
                    return None
                found = segment.read(first, max_bytes, upper_offset)
                if segment.unchecked or recheck:
                    segment.check(found.position, found.position + found.length, end_offset, again=recheck)
                return found
            if following and self._joined:
                require_joined(segment, following, self.log_start_offset)
        return None

    def note_damage(self, error: DamageError) -> None:
        self.damage = self.damage or error

    def ranges(self, offset: int, upper_offset: int, max_bytes: int) -> list[FileRange]:
        """`read` across segments. Empty only if no batch is left below `upper_offset`."""
        ranges: list[FileRange] = []
        while found := self.read(offset, max_bytes, upper_offset, at_least_one=not ranges):
            ranges.append(found)
            offset, max_bytes = found.next_offset, max_bytes - found.length
        return ranges

    def aborted_transactions(self, start_offset: int, end_offset: int) -> list[AbortedTransaction]:
        """Returns the aborted transactions that overlap the range, in the order of their markers."""
        found: list[AbortedTransaction] = []
        for segment in self.segments_from(start_offset):
            for _, *fields in segment.aborted.above(start_offset - 1, column=3) if segment.aborted.count else ():
                aborted = AbortedTransaction(*fields)
                if aborted.first_offset < end_offset:
                    found.append(aborted)
                if aborted.last_stable_offset >= end_offset:
                    return found
        return found

    def offset_for_timestamp(self, timestamp: int, upper_offset: int) -> TimestampOffset | None:
        """Returns the first record at or after `timestamp`."""
        start = self.log_start_offset
        for segment in self.segments_from(start):
            if segment.indexes.max_timestamp < timestamp:
                continue
            for position, header in segment.headers_from_timestamp(timestamp, start):
                if found := find_timestamp(segment.file.read(position, header.size), 0, header, timestamp, start):
                    offset, found_timestamp = found
                    if offset >= upper_offset:
                        return None
                    return TimestampOffset(found_timestamp, offset, header.partition_leader_epoch)
        return None

    def offset_of_max_timestamp(self, upper_offset: int) -> TimestampOffset | None:
        start, largest = self.log_start_offset, -1
        for segment in self.segments_from(start):
            indexes = segment.indexes
            if start <= indexes.offset_of_max_timestamp < upper_offset:
                largest = max(largest, indexes.max_timestamp)
            elif indexes.max_timestamp > largest:
                for _, header in segment.headers_from(start):
                    if header.last_offset < upper_offset and header.record_count:
                        largest = max(largest, header.max_timestamp)
        return self.offset_for_timestamp(largest, upper_offset) if largest >= 0 else None

    def end_offset_for_epoch(self, epoch: int) -> tuple[int, int] | None:
        return self.epochs.end_offset_for(epoch, self.log_end_offset)

    def close_files(self) -> None:
        for segment in self.segments:
            segment.close()


def find_timestamp(
    buffer: Buffer, position: int, header: BatchHeader, timestamp: int, min_offset: int = 0
) -> tuple[int, int] | None:
    """The offset and timestamp of the batch's first record at or after both `timestamp` and `min_offset`."""
    if header.max_timestamp < timestamp or header.last_offset < min_offset or not header.record_count:
        return None
    return first_at_or_after(read_body(buffer, position, header), header, timestamp, min_offset)
