"""Reads every segment slowly, again and again, to find damage before a reader does."""

import logging
import random
from collections.abc import Iterator, Mapping

from emberlog_broker.log.checkpoints import PartitionKey
from emberlog_broker.log.errors import DamageError, LostOffsetsError, StorageError
from emberlog_broker.log.partition.extent import is_leap
from emberlog_broker.log.partition.log import Log
from emberlog_broker.log.segments.scanning import walk_in_order
from emberlog_broker.log.segments.segment import Segment
from emberlog_broker.log.steps import Steps, off_loop
from emberlog_common.kafka.records.batch import BatchHeader

logger = logging.getLogger(__name__)

_SLICE_BYTES = 1 << 20
_SLICE_BATCHES = 256  # small batches cost the interpreter, which the loop needs


class Scrub:
    def __init__(self, logs: Mapping[PartitionKey, Log]) -> None:
        self.checked_bytes = self.passes = 0
        self._logs = logs

    def one_pass(self) -> Steps:
        """Each piece of work is small, so the caller can rest between them."""
        # In a random order, a broker that restarts often still comes to every partition.
        for log in random.sample(list(self._logs.values()), len(self._logs)):
            for segment in log.segments.copy():
                yield from self.check(log, segment)
        self.passes += 1

    def check(self, log: Log, segment: Segment) -> Steps:
        if log.damage or log.durability.failure or segment not in log.segments:
            return
        generation, number = log.generation, log.segments.index(segment) + 1
        following = log.segments[number] if number < len(log.segments) else None
        end = following.base_offset if following else log.log_end_offset
        # The active segment grows meanwhile, so only what it holds now is checked.
        walk = walk_in_order(segment.file, 0, segment.base_offset, end if following else None, flushed=end)
        unread, offset = segment.size, segment.base_offset
        try:
            if end <= log.log_start_offset or (following and is_leap(segment, following)):
                return
            while unread > 0 and generation == log.generation:
                length, offset = yield from off_loop(_read_slice, walk, min(unread, _SLICE_BYTES), offset)
                self.checked_bytes += length
                unread = unread - length if length else 0
            if offset < end:
                raise LostOffsetsError(log.path, offset, end)
        except DamageError as error:
            if generation == log.generation and segment in log.segments:  # or it was cut, compacted or deleted
                log.note_damage(error)
        except StorageError as error:
            logger.warning("the scrub passed over a segment: %s", error)


def _read_slice(walk: Iterator[tuple[memoryview, BatchHeader]], wanted: int, offset: int) -> tuple[int, int]:
    """Returns how many bytes it read, and the next offset."""
    length = 0
    for _, (_, header) in zip(range(_SLICE_BATCHES), walk, strict=False):
        length, offset = length + header.size, header.last_offset + 1
        if length >= wanted:
            break
    return length, offset
