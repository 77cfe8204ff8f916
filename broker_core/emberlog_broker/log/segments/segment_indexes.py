"""A segment's sparse offset and time indexes, filled by Kafka's rule."""

from contextlib import suppress
from pathlib import Path

from emberlog_broker.log import layout
from emberlog_broker.log.files import FilePool
from emberlog_broker.log.segments.index import OFFSET_ENTRY, TIME_ENTRY, Index
from emberlog_common.kafka.records.batch import NO_TIMESTAMP, BatchHeader

_ENTRIES_PER_WRITE = 512


class SegmentIndexes:
    def __init__(self, folder: Path, base_offset: int, pool: FilePool, *, writable: bool, suffix: str = "") -> None:
        def index_path(kind: str) -> Path:
            return layout.offset_file(folder, base_offset, kind + suffix)

        self.offsets = Index(index_path(layout.OFFSET_INDEX), OFFSET_ENTRY, pool, writable=writable)
        self.times = Index(index_path(layout.TIME_INDEX), TIME_ENTRY, pool, writable=writable)
        self.base_offset = self.next_offset = self.offset_of_max_timestamp = base_offset
        self.max_timestamp = self._indexed_timestamp = NO_TIMESTAMP
        self._indexed_position = 0

    def load(self) -> bool:
        whole = self.offsets.load() & self.times.load()
        self._resume()
        return whole

    def truncate(self, offset: int) -> int:
        """Forget the batches from `offset` on. Returns the position from which to `add` the rest again."""
        self.offsets.truncate(self.offsets.count_up_to(offset - self.base_offset - 1))
        self.times.truncate(self.times.count_up_to(offset - self.base_offset - 1, column=1))
        self._resume()
        return self._indexed_position

    def clear(self) -> "SegmentIndexes":
        self.offsets.truncate(0)
        self.times.truncate(0)
        self._resume()
        return self

    def _resume(self) -> None:
        _, self._indexed_position = self.offsets.last() or (0, 0)
        self.max_timestamp, relative = self.times.last() or (NO_TIMESTAMP, 0)
        self._indexed_timestamp = self.max_timestamp
        self.offset_of_max_timestamp = self.base_offset + relative
        self.next_offset = self.base_offset

    def add(self, position: int, header: BatchHeader, last_offset: int, interval: int) -> None:
        self.next_offset = last_offset + 1
        if header.max_timestamp > self.max_timestamp and header.record_count:
            self.max_timestamp, self.offset_of_max_timestamp = header.max_timestamp, last_offset
        if position - self._indexed_position > interval:
            self._indexed_position = position
            self.offsets.append(last_offset - self.base_offset, position)
            self._index_max_timestamp()

    def _index_max_timestamp(self) -> None:
        if self.max_timestamp > self._indexed_timestamp:
            self._indexed_timestamp = self.max_timestamp
            self.times.append(self.max_timestamp, self.offset_of_max_timestamp - self.base_offset)

    def is_full(self, index_bytes: int) -> bool:
        """The time index keeps a slot for its closing entry."""
        return (
            self.offsets.count >= index_bytes // OFFSET_ENTRY.size
            or self.times.count >= index_bytes // TIME_ENTRY.size - 1
        )

    def write_if_due(self) -> None:
        if self.offsets.unwritten >= _ENTRIES_PER_WRITE:
            with suppress(OSError):  # the entries still serve from memory
                self.write()

    def write(self, *, closing: bool = False) -> None:
        """Times go first: a reader trusts them up to the last offset entry."""
        if closing:
            self._index_max_timestamp()
        self.times.write()
        self.offsets.write()

    def close(self) -> None:
        self.offsets.close()
        self.times.close()
