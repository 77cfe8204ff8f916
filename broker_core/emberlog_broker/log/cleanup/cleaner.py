"""Chooses what to compact, and swaps the result in.

A group of segments becomes one new file. Renaming it from `.cleaned` to `.swap` commits it: a start after
a kill drops the first and finishes the second. The old files are never written to, only renamed.
"""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from emberlog_broker.log import layout
from emberlog_broker.log.cleanup.compaction import Compaction, CompactionCancelledError, remove_cleaned_files
from emberlog_broker.log.errors import StorageError
from emberlog_broker.log.partition.log import Log
from emberlog_broker.log.segments.segment import MAX_RELATIVE_OFFSET, Segment, segment_number
from emberlog_broker.log.steps import Steps, off_loop
from emberlog_common.files import sync

logger = logging.getLogger(__name__)


class CleaningPlan(NamedTuple):
    dirty_ratio: float
    first_dirty_offset: int
    end_offset: int
    """A segment's base offset. From there on the log is active, unstable or too young."""


def plan_cleaning(log: Log, now: int) -> CleaningPlan | None:
    """Returns None if nothing is due. Rolls an active segment that has outstayed the compaction lag."""
    config = log.config
    if not config.compact or log.durability.failure or log.damage:
        return None

    def is_overdue(segment: Segment) -> bool:
        if config.max_compaction_lag_ms > now or (timestamp := segment.first_timestamp()) is None:
            return False
        return now - (timestamp if timestamp >= 0 else segment.modified_ms()) > config.max_compaction_lag_ms

    if is_overdue(log.segments[-1]):
        log.roll()
    segments, first_dirty = log.segments, max(log.cleaned_offset, log.log_start_offset)
    first = end = segment_number(segments, first_dirty)
    stable = segment_number(segments, log.last_stable_offset)
    lag = config.min_compaction_lag_ms
    while end < stable and not (lag and segments[end].largest_timestamp() > now - lag):
        end += 1
    dirty, total = sum(segment.size for segment in segments[first:end]), sum(segment.size for segment in segments[:end])
    if not total:
        return None
    if (
        (dirty and dirty / total >= config.min_cleanable_dirty_ratio)
        or any(map(is_overdue, segments[first:end]))
        or (log.delete_horizon is not None and log.delete_horizon <= now)
        or (log.held_offset is not None and log.held_offset < log.cleaned_by_all)
    ):
        return CleaningPlan(dirty / total, min(first_dirty, segments[end].base_offset), segments[end].base_offset)
    return None


def clean_log(log: Log, plan: CleaningPlan, now: int, map_bytes: int) -> Steps:
    """One pass. If the keys do not all fit in `map_bytes`, it stops where they did, and the next pass goes on."""
    generation, size_before = log.generation, log.size
    segments = [segment for segment in log.segments if segment.base_offset < plan.end_offset]
    ends = [*(segment.base_offset for segment in segments[1:]), plan.end_offset]
    aborted = log.aborted_transactions(segments[0].base_offset, plan.end_offset)
    compaction = Compaction(
        log.config, aborted, log.producers.all(), now, lambda: log.generation != generation, log.cleaned_by_all
    )
    dirty = [segment for segment, end in zip(segments, ends, strict=True) if end > plan.first_dirty_offset]
    log.being_cleaned = True
    try:
        if log.flushed_offset < plan.end_offset:
            yield from log.flush()  # a record may go only once the one that replaces it is on disk
        yield from off_loop(compaction.map_keys, dirty, plan.first_dirty_offset, plan.end_offset, map_bytes)
        if dirty and compaction.map_end <= plan.first_dirty_offset:
            raise StorageError(f"the cleaner's buffer of {map_bytes} bytes cannot hold one key of {log}")
        mapped = [segment for segment in segments if segment.base_offset < compaction.map_end]
        for group in _groups(mapped, ends, log.config.segment_bytes):
            if (yield from off_loop(compaction.rewrite, group)):
                yield from _swap(log, group, ends[segments.index(group[-1])], generation)
        if log.generation == generation:
            log.cleaned_offset = max(log.cleaned_offset, compaction.map_end)
            log.delete_horizon, log.held_offset = compaction.delete_horizon, compaction.held_offset
            logger.info("compacted %s up to offset %d: %d to %d bytes", log, compaction.map_end, size_before, log.size)
    except (CompactionCancelledError, StorageError):
        if log.generation == generation:
            raise
    finally:
        log.being_cleaned = False


def _groups(segments: list[Segment], ends: list[int], max_bytes: int) -> Iterator[list[Segment]]:
    group: list[Segment] = []
    size = 0
    for segment, end in zip(segments, ends, strict=False):
        if group and (size + segment.size > max_bytes or end - 1 - group[0].base_offset > MAX_RELATIVE_OFFSET):
            yield group
            group, size = [], 0
        group.append(segment)
        size += segment.size
    if group:
        yield group


def _swap(log: Log, group: list[Segment], end_offset: int, generation: int) -> Steps:
    first = group[0]
    if log.generation != generation:
        remove_cleaned_files(first)
        raise CompactionCancelledError
    try:
        # An older snapshot could show as open a transaction whose marker is about to go.
        log.snapshots.remove(lambda offset: offset < end_offset)
        swap = first.path(layout.LOG + layout.CLEANED).rename(first.path(layout.LOG + layout.SWAP))
    except OSError as error:
        remove_cleaned_files(first)
        raise StorageError.of("rename a cleaned segment in", log.path, error) from error
    try:
        yield from off_loop(sync, log.path)
        if log.generation != generation:
            raise CompactionCancelledError
        for segment in group:
            log.discard(segment)
        for index in layout.INDEXES:
            first.path(index + layout.CLEANED).rename(first.path(index))
        swap.rename(first.path(layout.LOG))
        cleaned = Segment(log.path, first.base_offset, log.context.pool, interval=log.config.index_interval_bytes)
        cleaned.load_aborted()
        cleaned.unchecked = range(0)
        number = log.segments.index(first)
        log.segments[number : number + len(group)] = [cleaned]
        yield from off_loop(sync, log.path)
    except OSError as error:
        if log.generation != generation:
            raise CompactionCancelledError from error
        raise log.durability.fail("swap in a cleaned segment in", log.path, error) from error
