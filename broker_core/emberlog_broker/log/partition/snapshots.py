"""`<offset>.snapshot`: the producer state before that offset, in Kafka's format.

Kafka writes one entry per producer. We write one per remembered batch, oldest first, so that every
resend is still recognised after a restart; a reader that keeps the last entry sees Kafka's content.
"""

import logging
import struct
from collections.abc import Callable
from pathlib import Path

from crc32c import crc32c

from emberlog_broker.log import layout
from emberlog_broker.log.partition.producers import ProducerEntry, ProducerState, StoredBatch
from emberlog_common.files import write_atomically

logger = logging.getLogger(__name__)

_VERSION = 1
_PREAMBLE = struct.Struct(">hI")  # version, checksum of the rest
_COUNT = struct.Struct(">i")
_ENTRY = struct.Struct(">qhiqiqiq")  # id, epoch, a StoredBatch, coordinator epoch, transaction start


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
