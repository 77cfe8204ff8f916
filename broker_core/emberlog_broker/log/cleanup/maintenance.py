"""The periodic work on a directory's logs. One log's failure is logged and does not hold up the others."""

import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from emberlog_broker.log.checkpoints import PartitionKey
from emberlog_broker.log.cleanup.cleaner import clean_log, plan_cleaning
from emberlog_broker.log.config import DirectoryConfig
from emberlog_broker.log.errors import DamageError, StorageError
from emberlog_broker.log.partition.log import Log, LogContext
from emberlog_broker.log.segments.segment import Segment
from emberlog_broker.log.steps import Steps
from emberlog_common.errors import EmberlogError

logger = logging.getLogger(__name__)

_FIRST_RETENTION_CHECK_MS = 30_000
_REPEAT_ERRORS_AFTER_MS = 60_000


class Maintenance:
    def __init__(
        self,
        logs: Mapping[PartitionKey, Log],
        config: DirectoryConfig,
        context: LogContext,
        save_checkpoints: Callable[[], Steps],
    ) -> None:
        self.config = config
        self._logs, self._context, self._save_checkpoints = logs, context, save_checkpoints
        self._reported: dict[str, int] = {}
        now = context.clock()
        self._last_run = dict.fromkeys(("expiry", "checkpoint", "cleaner"), now)
        self._last_run["retention"] = now - max(0, config.retention_check_interval_ms - _FIRST_RETENTION_CHECK_MS)

    def _is_due(self, task: str, interval: int, now: int) -> bool:
        if 0 <= now - self._last_run[task] < interval:
            return False
        self._last_run[task] = now
        return True

    def maintain(self) -> Steps:
        now, config = self._context.clock(), self.config
        checkpoint = self._is_due("checkpoint", config.checkpoint_interval_ms, now)
        for log in [log for log in self._logs.values() if _is_due_to_flush(log, now)]:
            checkpoint |= log.has_rolled
            if not log.durability.failure:
                yield from self._logging_errors(log.flush())
        if self._is_due("retention", config.retention_check_interval_ms, now):
            for log in list(self._logs.values()):
                yield from self._logging_errors(enforce_retention(log, now))
        if self._is_due("expiry", config.producer_id_expiration_check_interval_ms, now):
            for log in self._logs.values():
                log.producers.expire(now - config.producer_id_expiration_ms)
        yield from self._context.trash.empty(self._context.clock())
        if checkpoint:
            yield from self._logging_errors(self._save_checkpoints())

    def clean(self, at_once: Collection[Log] = ()) -> Steps:
        """Compact every log that is due, the dirtiest first. Those in `at_once` do not wait for the backoff."""
        config, clock = self.config, self._context.clock
        if not config.cleaner_enable:
            return
        due: list[tuple[float, Log]] = []
        for log in self._logs.values() if self._is_due("cleaner", config.cleaner_backoff_ms, clock()) else at_once:
            try:
                if plan := plan_cleaning(log, clock()):
                    due.append((plan.dirty_ratio, log))
            except EmberlogError as error:
                self._report(error)
        for _, log in sorted(due, key=lambda entry: -entry[0]):
            yield from self._logging_errors(self._clean(log))
            yield from self._logging_errors(enforce_retention(log, clock()))  # it skips a log that is being cleaned
        if due:
            yield from self._logging_errors(self._save_checkpoints())

    def _clean(self, log: Log) -> Steps:
        """Goes on, without the backoff, until what was due at first is clean."""
        clock = self._context.clock
        plan = first = plan_cleaning(log, clock())
        while plan and first:
            try:
                yield from clean_log(log, plan, clock(), self.config.cleaner_dedupe_buffer_size)
            except DamageError as error:
                log.note_damage(error)
                return
            plan = (
                plan_cleaning(log, clock()) if plan.first_dirty_offset < log.cleaned_offset < first.end_offset else None
            )

    def _logging_errors(self, steps: Steps) -> Steps:
        try:
            yield from steps
        except EmberlogError as error:
            self._report(error)

    def _report(self, error: EmberlogError) -> None:
        """A full disk fails the same work at every call, and must not be filled further with saying so."""
        now, message = self._context.clock(), str(error)
        self._reported = {text: at for text, at in self._reported.items() if now - at < _REPEAT_ERRORS_AFTER_MS}
        if message not in self._reported:
            self._reported[message] = now
            logger.error("%s", message)


def _is_due_to_flush(log: Log, now: int) -> bool:
    if log.flushed_offset == log.log_end_offset:
        return log.has_rolled
    return log.has_rolled or now - log.flushed_at >= log.config.flush_ms


def has_outlived(segment: Segment, retention_ms: int, now: int) -> bool:
    return retention_ms >= 0 and (not segment.size or now - segment.largest_timestamp() > retention_ms)


def count_expired(log: Log, now: int) -> int:
    """Uncommitted records never expire, nor do those that a tiered topic has yet to upload.

    The size limit is a floor: a segment goes if the rest still reaches it.
    """
    config, segments, limit = log.config, log.segments, log.high_watermark
    if config.remote_storage_enable:
        limit = min(limit, max(log.archived_offset, log.log_start_offset))
    excess = log.size - config.disk_retention_bytes if config.disk_retention_bytes >= 0 else -1
    for number, segment in enumerate(segments):
        active = number == len(segments) - 1
        end = log.log_end_offset if active else segments[number + 1].base_offset
        if end > limit or (active and not segment.size):
            return number
        excess -= segment.size
        if not (end <= log.log_start_offset or excess >= 0 or has_outlived(segment, config.disk_retention_ms, now)):
            return number
    return len(segments)


def enforce_retention(log: Log, now: int) -> Steps:
    if log.being_cleaned or log.durability.failure or log.damage or not (expired := count_expired(log, now)):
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
        log.mark_start(start)
        for _ in range(expired):
            log.discard(log.segments[0])
            del log.segments[0]
        log.snapshots.remove(lambda offset: offset < start)
    except OSError as error:
        raise StorageError.of("delete a segment of", log.path, error) from error
    logger.info("deleted %d segments of %s, which now starts at offset %d", expired, log, log.log_start_offset)
