"""A log in memory, with one record in each batch. A record is known by its timestamp."""

from pathlib import Path

from emberlog_broker.log.partition.epochs import LeaderEpochs
from emberlog_common.kafka.records.batch import iter_headers
from emberlog_common.kafka.records.record import Record, build_batch


class MemoryLog:
    damage = None

    def __init__(self):
        self.values, self._batches = [], []
        self.epochs = LeaderEpochs(Path("unused"))
        self.log_start_offset = self.log_end_offset = self.high_watermark = self.cleaned_offset = 0
        self._flushed_offset = self._saved_watermark = 0

    def append(self, value, leader_epoch):
        record = Record(timestamp=value)
        self.append_replicated(build_batch([record], base_offset=self.log_end_offset, leader_epoch=leader_epoch))

    def append_replicated(self, batches):
        for position, header in iter_headers(batches):
            assert header.base_offset == self.log_end_offset, "an append left a gap or overlapped"
            self.epochs.assign(header.partition_leader_epoch, header.base_offset)
            self.values.append(header.max_timestamp)
            self._batches.append(bytes(batches[position : position + header.size]))
            self.log_end_offset += 1

    def read(self, offset, count):
        return b"".join(self._batches[offset : offset + count])

    def advance_high_watermark(self, offset):
        self.high_watermark = max(self.high_watermark, min(offset, self.log_end_offset))

    def advance_log_start_offset(self, offset):
        assert offset == 0

    def truncate_to(self, offset):
        del self.values[offset:], self._batches[offset:]
        end = self.log_end_offset = len(self.values)
        self.epochs.truncate_end(end)
        self.high_watermark = min(self.high_watermark, end)
        self._flushed_offset, self._saved_watermark = min(self._flushed_offset, end), min(self._saved_watermark, end)

    def flush(self):
        self._flushed_offset, self._saved_watermark = self.log_end_offset, self.high_watermark

    def reopen(self):
        self.high_watermark = self._saved_watermark

    def lose_unflushed(self, random):
        self.truncate_to(random.randint(self._flushed_offset, self.log_end_offset))


class MemoryDisk:
    """Holds the one partition of a narrow seed."""

    harms = in_repair = ()

    def __init__(self, world):
        self.log, self._random = MemoryLog(), world.random

    def start(self, process):
        self.log.reopen()

    def open(self, index):
        return self.log

    def delete(self, index):
        self.log = MemoryLog()

    def read(self, log, offset, *, recheck):
        return log.read(offset, self._random.choice((1, 3, 50)))

    def flush(self):
        self.log.flush()

    stop = flush

    def kill(self):
        """What was written outlives the process."""

    def lose_unflushed(self):
        self.log.lose_unflushed(self._random)
