"""What a partition remembers of its producers: sequences, epochs and open transactions.

`<offset>.snapshot` holds the state before that offset, in Kafka's format. Kafka writes one entry per producer. We
write one per remembered batch, oldest first, so that every resend is still recognised after a restart; a reader that
keeps the last entry sees Kafka's content.
"""

import logging
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from crc32c import crc32c

from emberlog_broker.log import layout
from emberlog_broker.log.errors import (
    CoordinatorFencedError,
    InvalidTransactionStateError,
    OutOfOrderSequenceError,
    ProducerFencedError,
)
from emberlog_common.files import write_atomically
from emberlog_common.kafka.records.batch import NO_SEQUENCE, BatchHeader, advance_sequence
from emberlog_common.kafka.records.record import Marker

REMEMBERED_BATCHES = 5  # as many as a producer may have in flight
logger = logging.getLogger(__name__)

_VERSION = 1
_PREAMBLE = struct.Struct(">hI")  # version, checksum of the rest
_COUNT = struct.Struct(">i")
_ENTRY = struct.Struct(">qhiqiqiq")  # id, epoch, a StoredBatch, coordinator epoch, transaction start


class AbortedTransaction(NamedTuple):
    producer_id: int
    first_offset: int
    last_offset: int
    """The marker's."""
    last_stable_offset: int
    """Every transaction that began below it had ended by this marker."""


class StoredBatch(NamedTuple):
    last_sequence: int
    last_offset: int
    offset_delta: int
    timestamp: int


@dataclass(slots=True)
class ProducerEntry:
    producer_id: int
    epoch: int
    last_timestamp: int
    """By the broker's clock, so that a producer of old records does not expire at once."""
    coordinator_epoch: int = -1
    transaction_start: int | None = None
    batches: list[StoredBatch] = field(default_factory=list)

    @property
    def last_sequence(self) -> int:
        return self.batches[-1].last_sequence if self.batches else NO_SEQUENCE


class ProducerState:
    def __init__(self, producers: Sequence[ProducerEntry] = ()) -> None:
        self._producers = {producer.producer_id: producer for producer in producers}
        starts = (producer.transaction_start for producer in producers)
        self._open = dict.fromkeys(sorted(start for start in starts if start is not None))  # oldest first
        self._uncommitted: list[tuple[int, int]] = []  # first and marker offsets, until the watermark passes them

    def get(self, producer_id: int) -> ProducerEntry | None:
        return self._producers.get(producer_id)

    def all(self) -> list[ProducerEntry]:
        return list(self._producers.values())

    def find_duplicate(self, header: BatchHeader) -> StoredBatch | None:
        producer = self._producers.get(header.producer_id)
        if producer is not None and producer.epoch == header.producer_epoch and not header.is_control:
            last_sequence = header.last_sequence
            for batch in producer.batches:
                if batch.last_sequence == last_sequence and batch.offset_delta == header.last_offset_delta:
                    return batch
        return None

    def check(self, header: BatchHeader, marker: Marker | None, *, sequenced: bool) -> None:
        """An unknown producer may start at any sequence: its state may have expired."""
        producer = self._producers.get(header.producer_id)
        if producer is None:
            return
        if header.producer_epoch < producer.epoch:
            raise ProducerFencedError(
                f"producer {producer.producer_id} is at epoch {producer.epoch}, not {header.producer_epoch}"
            )
        if header.is_control:
            if marker is not None and marker.coordinator_epoch < producer.coordinator_epoch:
                raise CoordinatorFencedError(
                    f"the coordinator of producer {producer.producer_id} is at epoch {producer.coordinator_epoch}, "
                    f"not {marker.coordinator_epoch}"
                )
            return
        if sequenced:
            expected = advance_sequence(producer.last_sequence, 1) if header.producer_epoch == producer.epoch else 0
            if header.base_sequence != expected:
                raise OutOfOrderSequenceError(
                    f"producer {producer.producer_id} sent sequence {header.base_sequence}, but {expected} is next"
                )
        if producer.transaction_start is not None and not header.is_transactional:
            raise InvalidTransactionStateError(f"producer {producer.producer_id} wrote outside its open transaction")

    def check_all(self, batches: Sequence[tuple[BatchHeader, Marker | None]], *, sequenced: bool) -> None:
        """Check each batch as if those before it had been appended."""
        known = filter(None, map(self.get, {header.producer_id for header, _ in batches}))
        trial = ProducerState([replace(producer, batches=producer.batches[-1:]) for producer in known])
        for number, (header, marker) in enumerate(batches, start=1):
            trial.check(header, marker, sequenced=sequenced)
            trial.apply(header, -number, marker, 0)

    def apply(self, header: BatchHeader, offset: int, marker: Marker | None, now: int) -> AbortedTransaction | None:
        """Note the batch stored at `offset`. Returns the transaction that it aborts."""
        producer = self._producers.get(header.producer_id)
        if producer is None:
            if header.producer_id < 0:
                return None
            producer = self._producers[header.producer_id] = ProducerEntry(
                header.producer_id, header.producer_epoch, now
            )
        elif producer.epoch != header.producer_epoch:
            producer.epoch = header.producer_epoch
            producer.batches.clear()
        producer.last_timestamp = now
        if header.is_control:
            return self._end_transaction(producer, offset, marker)
        delta = header.last_offset_delta
        producer.batches.append(StoredBatch(header.last_sequence, offset + delta, delta, now))
        del producer.batches[:-REMEMBERED_BATCHES]
        # A batch that the cleaner has emptied may have outlived its marker.
        if producer.transaction_start is None and header.is_transactional and header.record_count:
            producer.transaction_start = offset
            self._open[offset] = None
        return None

    def _end_transaction(
        self, producer: ProducerEntry, offset: int, marker: Marker | None
    ) -> AbortedTransaction | None:
        if marker is None:
            return None
        producer.coordinator_epoch = marker.coordinator_epoch
        if (first_offset := producer.transaction_start) is None:
            return None
        producer.transaction_start = None
        del self._open[first_offset]
        self._uncommitted.append((first_offset, offset))
        if marker.committed:
            return None
        return AbortedTransaction(producer.producer_id, first_offset, offset, next(iter(self._open), offset + 1))

    def last_stable_offset(self, high_watermark: int) -> int:
        """A transaction holds readers back until its marker is committed."""
        stable = min(next(iter(self._open), high_watermark), high_watermark)
        for first_offset, marker_offset in self._uncommitted:
            if marker_offset >= high_watermark:
                stable = min(stable, first_offset)
        return stable

    def forget_committed(self, high_watermark: int) -> None:
        if self._uncommitted:
            self._uncommitted = [ended for ended in self._uncommitted if ended[1] >= high_watermark]

    def expire(self, idle_since: int) -> None:
        self._producers = {
            producer_id: producer
            for producer_id, producer in self._producers.items()
            if producer.last_timestamp > idle_since or producer.transaction_start is not None
        }


class Snapshots:
    def __init__(self, folder: Path, offsets: set[int]) -> None:
        self.offsets = offsets
        self._folder = folder

    def take(self, offset: int, state: ProducerState) -> Path:
        """A failure costs only time: the state can be replayed from the log."""
        path = layout.offset_file(self._folder, offset, layout.SNAPSHOT)
        try:
            write_atomically(path, _format(state), durable=False)
            self.offsets.add(offset)
        except OSError as error:
            logger.warning("cannot write %s: %s", path, error.strerror)
        return path

    def remove(self, unwanted: Callable[[int], bool]) -> None:
        for offset in list(filter(unwanted, self.offsets)):
            layout.offset_file(self._folder, offset, layout.SNAPSHOT).unlink(missing_ok=True)
            self.offsets.remove(offset)

    def latest(self, at_least: int, at_most: int) -> tuple[int, ProducerState]:
        """Returns the newest readable one, or else the empty state before offset 0."""
        for offset in sorted((offset for offset in self.offsets if at_least <= offset <= at_most), reverse=True):
            path = layout.offset_file(self._folder, offset, layout.SNAPSHOT)
            try:
                return offset, _parse(path.read_bytes())
            except (FileNotFoundError, ValueError, struct.error) as error:
                logger.warning("ignoring %s: %s", path, error)
        return 0, ProducerState()


def _format(state: ProducerState) -> bytes:
    entries = []
    for producer in state.all():
        *earlier, latest = producer.batches or [StoredBatch(-1, -1, 0, 0)]
        start = -1 if producer.transaction_start is None else producer.transaction_start
        for batch in (*earlier, latest._replace(timestamp=producer.last_timestamp)):
            entries.append(_ENTRY.pack(producer.producer_id, producer.epoch, *batch, producer.coordinator_epoch, start))
    body = _COUNT.pack(len(entries)) + b"".join(entries)
    return _PREAMBLE.pack(_VERSION, crc32c(body)) + body


def _parse(data: bytes) -> ProducerState:
    if _PREAMBLE.unpack_from(data) != (_VERSION, crc32c(data[_PREAMBLE.size :])):
        raise ValueError("wrong version or checksum")
    producers: dict[int, ProducerEntry] = {}
    for producer_id, epoch, *fields, coordinator_epoch, start in _ENTRY.iter_unpack(
        data[_PREAMBLE.size + _COUNT.size :]
    ):
        batch = StoredBatch(*fields)
        producer = producers.setdefault(
            producer_id, ProducerEntry(producer_id, epoch, 0, coordinator_epoch, start if start >= 0 else None)
        )
        producer.last_timestamp = batch.timestamp
        if batch.last_offset >= 0:
            producer.batches.append(batch)
    return ProducerState(list(producers.values()))
