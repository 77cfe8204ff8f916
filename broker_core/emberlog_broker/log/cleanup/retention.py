"""Delete whole segments, oldest first: those below the log start offset, too old, or beyond the size limit."""

import logging
from contextlib import suppress

from emberlog_broker.log.errors import StorageError
from emberlog_broker.log.partition.log import Log
from emberlog_broker.log.steps import Steps

logger = logging.getLogger(__name__)


def count_expired(log: Log, now: int) -> int:
    """Uncommitted records never expire. The size limit is a floor: a segment goes if the rest still reaches it."""
    config, segments = log.config, log.segments
    by_time = config.delete and config.retention_ms >= 0
    excess = log.size - config.retention_bytes if config.delete and config.retention_bytes >= 0 else -1
    for number, segment in enumerate(segments):
        active = number == len(segments) - 1
        end = log.log_end_offset if active else segments[number + 1].base_offset
        if end > log.high_watermark or (active and not segment.size):
            return number
        excess -= segment.size
        if not (
            end <= log.log_start_offset
            or excess >= 0
            or (by_time and (not segment.size or now - segment.largest_timestamp() > config.retention_ms))
        ):
            return number
    return len(segments)


def enforce_retention(log: Log, now: int) -> Steps:
    if log.being_cleaned or log.durability.failure or not (expired := count_expired(log, now)):
        return
    with suppress(StorageError):  # a full disk is no reason to keep old segments
        if expired == len(log.segments):
            log.roll()
        if log.has_rolled:
            yield from log.flush()  # the next segment's name is all that will remember the offsets
    if log.being_cleaned or log.durability.failure:
        return
    if not (expired := min(count_expired(log, now), len(log.segments) - 1)):
        return
    start = log.segments[expired].base_offset
    log.advance_log_start_offset(start)
    try:
        for _ in range(expired):
            log.discard(log.segments[0])
            del log.segments[0]
        log.snapshots.remove(lambda offset: offset < start)
    except OSError as error:
        raise StorageError.of("delete a segment of", log.path, error) from error
    logger.info("deleted %d segments of %s, which now starts at offset %d", expired, log, log.log_start_offset)
