"""One partition's log. An append either happens whole or changes nothing. Call it from one thread."""

import logging
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

from emberlog_broker.log import layout
from emberlog_broker.log.checkpoints import LogCheckpoint
from emberlog_broker.log.config import LogConfig
from emberlog_broker.log.disk import FilePool
from emberlog_broker.log.errors import (
    BatchTooLargeError,
    DamageError,
    MalformedAppendError,
    StorageError,
    UnreadableError,
)
from emberlog_broker.log.partition.appending import Appended, Placed, check_producers, place, split_batches
from emberlog_broker.log.partition.durability import Durability
from emberlog_broker.log.partition.extent import mark_start
from emberlog_broker.log.partition.patching import stand_in
from emberlog_broker.log.partition.producers import ProducerState
from emberlog_broker.log.partition.reader import LogReader
from emberlog_broker.log.partition.recovery import LogLoader, replay_producers
from emberlog_broker.log.segments.segment import MAX_RELATIVE_OFFSET, Segment
from emberlog_broker.log.segments.trash import Trash
from emberlog_broker.log.steps import Steps, off_loop
from emberlog_common.files import FILE_MODE, make_directory, sync
from emberlog_common.kafka.records.batch import NO_TIMESTAMP, require_crc
from emberlog_common.kafka.records.compression import Buffer

logger = logging.getLogger(__name__)


@dataclass
class Traffic:
    """What a topic's logs have taken since the directory was opened."""

    records: int = 0
    bytes: int = 0
    replicated: int = 0  # bytes, as a follower


@dataclass(frozen=True, slots=True)
class LogContext:
    """What the logs of a directory share."""

    pool: FilePool
    trash: Trash
    clock: Callable[[], int]
    save_checkpoints: Callable[[], None]
    traffic: WeakValueDictionary[str, Traffic] = field(default_factory=WeakValueDictionary)  # by topic


class Log(LogReader):
    def __init__(
        self,
        path: Path,
        partition: layout.StoredPartition,
        config: LogConfig,
        checkpoint: LogCheckpoint,
        context: LogContext,
        *,
        clean_stop: bool,
    ) -> None:
        self.config, self.context = config, context
        self.durability = Durability()
        self._traffic = context.traffic.setdefault(partition.topic, Traffic())
        loader = LogLoader(path, checkpoint, context.pool, interval=config.index_interval_bytes, writable=True)
        loaded = loader.load(clean_stop=clean_stop)
        super().__init__(path, *partition, loaded, checkpoint)
        self.replicated = checkpoint.high_watermark is not None
        """Whether the high watermark is checkpointed. With no replicas, all that is stored is committed."""
        self.flushed_offset = min(checkpoint.recovery_point or 0, self.log_end_offset)
        self.cleaned_offset = min(checkpoint.cleaned_offset or 0, self.log_end_offset)
        self.flushed_at = self._rolled_at = context.clock()
        self.has_rolled = any(segment.size for segment in loaded.checked)
        """Whether a flush would spare the next recovery a scan."""
        self.delete_horizon = self.flushed_at + config.delete_retention_ms if self.cleaned_offset else None
        """When every tombstone and marker that the cleaner has kept may go."""
        self.cleaned_by_all = 0 if self.replicated else 2**63 - 1
        """Tombstones and markers stay from here on: some replica has yet to act on them."""
        self.held_offset: int | None = None
        """The last of those that stayed for this reason alone."""
        self.archived_offset = 0
        """An object store holds what lies below it."""
        self.being_cleaned = False
        self.generation = 0
        """Rises when the log is truncated or closed, which voids slow work under way."""
        self.snapshots = loaded.snapshots
        self._jitter, self._start_marker = random.random(), loaded.start_marker
        for segment in loaded.checked:
            self._write_indexes(segment, closing=segment is not self.segments[-1])
        if not self.segments:
            self.segments.append(self._new_segment(self.log_end_offset))
        elif self.segments[-1].indexes.next_offset < self.log_start_offset:
            self._start_over(self.log_start_offset)  # the start offset reached the disk, and the records did not
        self.epochs.truncate_end(self.log_end_offset + 1)
        self.epochs.truncate_start(self.log_start_offset)
        self._write_epochs()
        self.mark_start(self.segments[0].base_offset)

    def mark_start(self, offset: int | None) -> None:
        """Call it before the segments below `offset` are removed."""
        before, self._start_marker = self._start_marker, mark_start(self.path, self._start_marker, offset)
        if before not in (None, offset):
            sync(self.path)  # or a loss of power could keep the old marker without its segments

    def note_damage(self, error: DamageError) -> None:
        """Leaves a file that makes the next start check the whole partition, so a restart forgets nothing."""
        if self.damage is None:
            self.damage = error
            logger.error("%s is offline: %s", self, error)
            with suppress(OSError):
                (self.path / layout.DAMAGE_FOUND).touch(FILE_MODE)

    def prepare_for_repair(self) -> Steps:
        """Puts on disk what only memory may still know, so that a survey of the files finds all that is lost."""
        make_directory(self.path)
        mark_start(self.path, None, self.segments[0].base_offset)
        self.epochs.changed = True
        self.durability.mark(self.epochs.path, self.path)
        if self.durability.failure is None:  # otherwise the disk has the last word, as after a restart
            yield from self.flush()

    def checkpoint(self) -> LogCheckpoint:
        watermark = self.high_watermark if self.replicated else None
        return LogCheckpoint(self.flushed_offset, self.log_start_offset or None, self.cleaned_offset or None, watermark)

    def advance_high_watermark(self, offset: int) -> None:
        if offset > self.high_watermark:
            self.high_watermark = min(offset, self.log_end_offset)
            self.producers.forget_committed(self.high_watermark)

    def append(self, batches: Buffer, leader_epoch: int, *, from_client: bool = True) -> Appended:
        """Store validated batches as the leader. Only a client's sequence numbers are checked."""
        self.durability.require_sound()
        incoming, base_offset, now = split_batches(batches), self.log_end_offset, self.context.clock()
        stamps_time = self.config.message_timestamp_type == "LogAppendTime"
        if earlier := check_producers(self.producers, incoming, from_client=from_client, stamps_time=stamps_time):
            return earlier
        if (length := len(batches)) > self.config.segment_bytes:
            raise BatchTooLargeError(f"{length} bytes do not fit in a segment of {self.config.segment_bytes}")
        self._write(*place(incoming, base_offset, leader_epoch, now if stamps_time else None), length, now)
        self._traffic.records += self.log_end_offset - base_offset
        self._traffic.bytes += length
        if leader_epoch != self.epochs.latest:
            self.epochs.assign(leader_epoch, base_offset)
            self._write_epochs()
        return Appended(base_offset, self.log_end_offset - 1, now if stamps_time else NO_TIMESTAMP)

    def append_replicated(self, batches: Buffer) -> Appended:
        """Store a leader's batches as they are."""
        self.durability.require_sound()
        incoming, next_offset = split_batches(batches), self.log_end_offset
        first = incoming[0][1]
        is_stand_in = (first.partition_leader_epoch, first.record_count) == (-1, 0)
        if is_stand_in and first.base_offset < next_offset <= first.last_offset:
            # The leader's repair made it, and we still have some of the batches that it stands for.
            incoming[:1] = split_batches(stand_in(range(next_offset, first.last_offset + 1)))
        for batch, header, _ in incoming:
            require_crc(batch, 0, header)
            if not next_offset <= header.base_offset <= header.last_offset:
                raise MalformedAppendError(f"{self} cannot take offset {header.base_offset} after {next_offset - 1}")
            next_offset = header.last_offset + 1
        for batch, header, marker in incoming:  # one by one, for they may span the leader's segments
            self._write([batch], [(header.base_offset, header, marker)], header.size, self.context.clock())
            self._traffic.replicated += header.size
            self.epochs.assign(header.partition_leader_epoch, header.base_offset)
            self._write_epochs()
        return Appended(incoming[0][1].base_offset, self.log_end_offset - 1)

    def _write(self, pieces: Sequence[Buffer], placed: list[Placed], length: int, now: int) -> None:
        segment, (last_base, last, _) = self.segments[-1], placed[-1]
        last_offset = last_base + last.last_offset_delta
        if segment.size and self._is_due_to_roll(segment, length, last_offset, last.max_timestamp, now):
            segment = self.roll()
        if last_offset - segment.base_offset > MAX_RELATIVE_OFFSET:
            segment = self._add_segment(placed[0][0])  # a follower, across a gap that compaction left
        indexes = segment.indexes
        try:
            position = segment.append(pieces, length)
        except OSError as error:
            try:
                segment.cut(segment.size)
            except OSError as cut_error:
                raise self.durability.fail("undo a write to", segment.file.path, cut_error) from error
            raise StorageError.of("write", segment.file.path, error) from error
        for offset, header, marker in placed:
            indexes.add(position, header, offset + header.last_offset_delta, self.config.index_interval_bytes)
            position += header.size
            if header.producer_id >= 0 and (aborted := self.producers.apply(header, offset, marker, now)):
                segment.aborted.append(0, *aborted)
                self.durability.mark(segment.aborted.path, self.path)
                with suppress(OSError):  # no flush succeeds until it is written
                    segment.aborted.write()
        indexes.write_if_due()
        self.log_end_offset = last_offset + 1

    def _is_due_to_roll(self, segment: Segment, length: int, last_offset: int, timestamp: int, now: int) -> bool:
        config, first_timestamp = self.config, segment.first_timestamp()
        age = now - self._rolled_at if first_timestamp is None or first_timestamp < 0 else timestamp - first_timestamp
        max_age = config.max_segment_age_ms
        if config.segment_jitter_ms:
            max_age -= int(self._jitter * min(config.segment_jitter_ms, max_age))
        return (
            segment.size + length > config.segment_bytes
            or age > max_age
            or last_offset - segment.base_offset > MAX_RELATIVE_OFFSET
            or segment.indexes.is_full(config.segment_index_bytes)
        )

    def roll(self) -> Segment:
        """Seal the active segment, unless it is empty. Its fsync is left to the next flush."""
        self.durability.require_sound()
        return self._add_segment(self.log_end_offset) if self.segments[-1].size else self.segments[-1]

    def _add_segment(self, base_offset: int) -> Segment:
        self._write_indexes(self.segments[-1], closing=True)
        self.segments.append(self._new_segment(base_offset))
        self.durability.mark(self.snapshots.take(base_offset, self.producers))
        self.has_rolled = True
        return self.segments[-1]

    def _new_segment(self, base_offset: int) -> Segment:
        try:
            segment = Segment.create(
                self.path, base_offset, self.context.pool, interval=self.config.index_interval_bytes
            )
        except OSError as error:
            raise StorageError.of("create a segment in", self.path, error) from error
        self._rolled_at, self._jitter = self.context.clock(), random.random()
        self.durability.mark(self.path)
        return segment

    def _write_indexes(self, segment: Segment, *, closing: bool) -> None:
        self.durability.mark(*map(segment.path, (layout.LOG, *layout.INDEXES)), self.path)
        try:
            segment.seal_aborted()
        except OSError:
            self.flushed_offset = min(self.flushed_offset, segment.base_offset)  # so that a flush tries again
            return
        with suppress(OSError):  # short indexes are noticed and rebuilt
            segment.indexes.write(closing=closing)

    def _write_epochs(self) -> None:
        if self.epochs.changed:
            self.durability.mark(self.epochs.path, self.path)
            with suppress(OSError):  # no flush succeeds until it is written
                self.epochs.write()

    @property
    def needs_flush(self) -> bool:
        return self.log_end_offset - self.flushed_offset >= self.config.flush_messages

    def flush(self) -> Steps:
        """Make durable all that has been appended by now."""
        self.durability.require_sound()
        end, generation, active = self.log_end_offset, self.generation, self.segments[-1]
        try:
            self.epochs.write()
            for segment in self.segments_from(self.flushed_offset):
                segment.aborted.write()
        except OSError as error:
            raise StorageError.of("flush", self.path, error) from error
        if self.flushed_offset < end:
            self.durability.mark(active.file.path)
        if marks := self.durability.unsynced():
            yield from off_loop(self.durability.sync, marks)
        if generation == self.generation:
            self.durability.synced(marks)
            self.flushed_offset, self.flushed_at = max(self.flushed_offset, end), self.context.clock()
            self.has_rolled &= self.segments[-1] is not active

    def prepare_to_close(self) -> Steps:
        """Leave the files so that the next start reads no more than their tails."""
        active, end = self.segments[-1], self.log_end_offset
        if end and self.durability.failure is None:
            if end not in self.snapshots.offsets or self.durability.unsynced():
                self._write_indexes(active, closing=True)
                self.durability.mark(self.snapshots.take(end, self.producers))
                with suppress(OSError):
                    self.snapshots.remove(lambda offset: active.base_offset < offset < end)
            yield from self.flush()

    def close(self) -> None:
        self.generation += 1
        self.durability.failure = self.durability.failure or f"{self} is closed"
        self.close_files()

    def advance_log_start_offset(self, offset: int) -> None:
        if offset > self.log_start_offset:
            self.log_start_offset = offset
            self.advance_high_watermark(offset)
            self.epochs.truncate_start(offset)
            self._write_epochs()

    def discard(self, segment: Segment) -> None:
        """Deletes the segment's files only. The caller takes it out of `segments`."""
        self.context.trash.add_segment(segment, self.context.clock() + self.config.file_delete_delay_ms)
        self.durability.mark(self.path)

    def truncate_to(self, offset: int) -> None:
        """Remove the batch that holds `offset` and all after it. Durable on return."""
        if offset < self.segments[0].base_offset:
            self.restart_at(offset)
        elif offset >= self.log_end_offset:
            self.epochs.truncate_end(self.log_end_offset)
            self._write_epochs()
        else:
            try:
                self._rewind(offset, self._cut_segments)
            except DamageError as error:  # the producers' state may no longer match the segments
                self.note_damage(error)
                raise

    def restart_at(self, offset: int) -> None:
        """Remove everything, and go on from `offset`. Durable on return."""
        self._rewind(0, lambda _: self._start_over(offset))

    def _rewind(self, offset: int, remove: Callable[[int], None]) -> None:
        self.durability.require_sound()
        self.generation += 1
        found = (segment := next(self.segments_from(offset))).find(offset)
        offset = min(offset, found[1].base_offset) if found else offset
        flushed = min(self.flushed_offset, offset)
        # The checkpoints go first: they must never vouch for offsets that are about to be written anew.
        if offset < max(self.flushed_offset, self.cleaned_offset):
            # After a gap the log will end below `offset`, and only the segment's start is sure to be no later.
            self.flushed_offset = min(flushed, segment.base_offset)
            self.cleaned_offset = min(self.cleaned_offset, offset)
            self.context.save_checkpoints()
        saved = self.checkpoint()
        try:
            for swap in self.path.glob(f"*{layout.SWAP}"):
                swap.unlink()
            self.snapshots.remove(lambda snapshot: snapshot > offset)
            remove(offset)
            self._write_epochs()
            sync(self.segments[-1].file.path)
            sync(self.path)
        except OSError as error:
            if isinstance(error, FileNotFoundError):
                self.note_damage(UnreadableError(Path(error.filename or self.path), "it has gone"))
            raise self.durability.fail("truncate", self.path, error) from error
        self.flushed_offset = min(flushed, self.log_end_offset)
        if self.checkpoint() != saved:
            self.context.save_checkpoints()

    def _cut_segments(self, offset: int) -> None:
        while self.segments[-1].base_offset > offset:
            self.discard(self.segments.pop())
        self.segments[-1].truncate_to(offset)
        end = self.log_end_offset = self.segments[-1].indexes.next_offset
        self.log_start_offset, self.high_watermark = min(self.log_start_offset, end), min(self.high_watermark, end)
        self.flushed_offset = min(self.flushed_offset, end)
        self.epochs.truncate_end(end)
        self.producers = replay_producers(self.segments, self.snapshots, committed=self.high_watermark, end_offset=end)

    def _start_over(self, offset: int) -> None:
        self.snapshots.remove(lambda _: True)
        self.mark_start(None)
        for segment in reversed(self.segments):
            self.discard(segment)
        self.segments = [self._new_segment(offset)]
        self.mark_start(offset)
        self.log_start_offset = self.log_end_offset = self.high_watermark = offset
        self.producers = ProducerState()
        self.epochs.truncate_end(0)
