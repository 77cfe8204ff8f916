"""One pass of compaction over sealed segments. It reads them, writes `.cleaned` files, and may run on any thread.

What goes: a record whose key has a later committed record, aborted records, and tombstones and markers past
their horizon. A marker gets its horizon once no batch of its transaction is left. An emptied batch stays as
a bare header if it holds a producer's last sequence, or ends the new segment.
"""

import os
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from emberlog_broker.log import layout
from emberlog_broker.log.cleanup.cleaning import OffsetMap, empty_batch, filter_batch, with_delete_horizon
from emberlog_broker.log.config import LogConfig
from emberlog_broker.log.disk import FilePool, write_tail
from emberlog_broker.log.errors import StorageError
from emberlog_broker.log.partition.producers import AbortedTransaction, ProducerEntry
from emberlog_broker.log.segments.index import TRANSACTION_ENTRY, SegmentIndexes
from emberlog_broker.log.segments.scanning import walk_in_order
from emberlog_broker.log.segments.segment import Segment
from emberlog_common.files import open_private, sync
from emberlog_common.kafka.records.batch import BatchHeader, read_header
from emberlog_common.kafka.records.compression import Buffer

_BATCHES_PER_TURN = 16
_WRITE_BUFFER = 1 << 20


class CompactionCancelledError(Exception):
    """The log was truncated or closed."""


@dataclass(frozen=True, slots=True)
class _LastBatch:
    epoch: int
    last_offset: int | None


class Compaction:
    def __init__(
        self,
        config: LogConfig,
        aborted: Sequence[AbortedTransaction],
        producers: Sequence[ProducerEntry],
        now: int,
        cancelled: Callable[[], bool],
        cleaned_by_all: int,
    ) -> None:
        self.map_end = 0
        """The offset up to which the map knows every key."""
        self.delete_horizon: int | None = None
        """The latest horizon among the batches kept."""
        self.held_offset: int | None = None
        """The last batch that is past its horizon, but that some replica has yet to clean past."""
        self._cleaned_by_all = cleaned_by_all
        self._config, self._now, self._cancelled = config, now, cancelled
        self._new_horizon = min(now + config.delete_retention_ms, 2**63 - 1)
        self._aborted: defaultdict[int, list[AbortedTransaction]] = defaultdict(list)
        for transaction in aborted:
            self._aborted[transaction.producer_id].append(transaction)
        self._last_batches = {
            producer.producer_id: _LastBatch(
                producer.epoch, producer.batches[-1].last_offset if producer.batches else None
            )
            for producer in producers
        }
        self._in_transaction: set[int] = set()

    def map_keys(self, segments: Sequence[Segment], start_offset: int, end_offset: int, max_bytes: int) -> None:
        self._map, self.map_end = OffsetMap(max_bytes), end_offset
        for batch, header in self._batches(segments):
            if header.last_offset < start_offset or header.is_control or self._aborted_by(header):
                continue
            if (unmapped := self._map.put_batch(batch, 0, header, start_offset)) is not None:
                self.map_end = unmapped
                return

    def rewrite(self, group: Sequence[Segment]) -> bool:
        """Write the group as one segment, durably. False, with no files, if that would change nothing."""
        changed = False
        try:
            changed = self._write(group)
        except OSError as error:
            raise StorageError.of("write", group[0].path(layout.LOG + layout.CLEANED), error) from error
        finally:
            if not changed:
                remove_cleaned_files(group[0])
        return changed

    def _write(self, group: Sequence[Segment]) -> bool:
        first, changed = group[0], len(group) > 1
        path, unread = first.path(layout.LOG + layout.CLEANED), sum(segment.size for segment in group)
        remove_cleaned_files(first)
        indexes = SegmentIndexes(first.folder, first.base_offset, FilePool(), writable=True, suffix=layout.CLEANED)
        indexes.clear()
        aborted_entries, position = bytearray(), 0
        with open_private(path, "wb", buffering=_WRITE_BUFFER) as output:
            for batch, header in self._batches(group):
                unread -= header.size
                ends_data = header.is_control and header.producer_id in self._in_transaction
                if ends_data and (aborted := self._aborted_by(header)):
                    aborted_entries += TRANSACTION_ENTRY.pack(0, *aborted)
                kept = self._filter(batch, header)
                if kept is None and (not unread or self._holds_producer_state(header)):
                    kept = empty_batch(header)
                kept_header = None if kept is None else read_header(kept)
                changed |= kept_header != header
                if kept is not None and kept_header is not None:
                    output.write(kept)
                    indexes.add(position, kept_header, header.last_offset, self._config.index_interval_bytes)
                    indexes.write_if_due()
                    position += kept_header.size
                    if (horizon := kept_header.delete_horizon) is not None and horizon >= self._now:
                        self.delete_horizon = max(horizon, self.delete_horizon or 0)
        if changed:
            indexes.write(closing=True)
            write_tail(first.path(layout.TRANSACTION_INDEX + layout.CLEANED), aborted_entries)
            modified = group[-1].file.path.stat().st_mtime_ns  # retention falls back on it
            os.utime(path, ns=(modified, modified))
            for written in filter(Path.exists, _cleaned_files(first)):
                sync(written)
        return changed

    def _filter(self, batch: memoryview, header: BatchHeader) -> Buffer | None:
        expired = header.delete_horizon is not None and header.delete_horizon <= self._now
        if expired and header.last_offset >= self._cleaned_by_all:
            expired, self.held_offset = False, header.last_offset
        if header.is_control:
            if not header.record_count:
                return None
            has_data = header.producer_id in self._in_transaction
            self._in_transaction.discard(header.producer_id)
            if has_data or header.base_offset >= self.map_end:
                return batch
            if header.delete_horizon is None:
                return with_delete_horizon(batch, 0, header, self._new_horizon)
            return None if expired else batch
        if header.is_transactional:
            self._in_transaction.add(header.producer_id)
        if header.base_offset >= self.map_end:
            return batch
        if self._aborted_by(header):
            return None
        return filter_batch(
            batch, 0, header, self._map, map_end=self.map_end, drop_tombstones=expired, delete_horizon=self._new_horizon
        )

    def _aborted_by(self, header: BatchHeader) -> AbortedTransaction | None:
        if header.is_transactional and (aborted := self._aborted.get(header.producer_id)):
            number = bisect_left(aborted, header.base_offset, key=lambda transaction: transaction.last_offset)
            if number < len(aborted) and aborted[number].first_offset <= header.base_offset:
                return aborted[number]
        return None

    def _holds_producer_state(self, header: BatchHeader) -> bool:
        if (last := self._last_batches.get(header.producer_id)) is None:
            return False
        if last.last_offset is None:
            return header.is_control and header.producer_epoch == last.epoch
        return header.last_offset == last.last_offset

    def _batches(self, segments: Sequence[Segment]) -> Iterator[tuple[memoryview, BatchHeader]]:
        for segment in segments:
            for number, batch in enumerate(walk_in_order(segment.file, 0, segment.base_offset, None)):
                if number % _BATCHES_PER_TURN == 0:
                    time.sleep(0)  # hands the interpreter to the loop, which would otherwise wait 5 ms for it
                    if self._cancelled():
                        raise CompactionCancelledError
                yield batch


def _cleaned_files(first: Segment) -> list[Path]:
    return [first.path(kind + layout.CLEANED) for kind in (layout.LOG, *layout.INDEXES)]


def remove_cleaned_files(first: Segment) -> None:
    for path in _cleaned_files(first):
        with suppress(OSError):  # the next start removes what is left
            path.unlink()
