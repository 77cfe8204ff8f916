"""A partition's log while it is being repaired.

`isolate` takes the damaged bytes out, which leaves sound segments with gaps between them. Each gap is then filled,
trimmed away or cut off, and `recover` makes a log of the files again. No sound batch goes for being near damage: it
may be the last good copy, and other replicas can `read` it meanwhile.
"""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from emberlog_broker.log import layout
from emberlog_broker.log.checkpoints import LogCheckpoint
from emberlog_broker.log.config import LogConfig
from emberlog_broker.log.disk import FilePool, FileRange
from emberlog_broker.log.errors import StorageError, as_storage_error
from emberlog_broker.log.partition import patching
from emberlog_broker.log.partition.epochs import LeaderEpochs
from emberlog_broker.log.partition.extent import expected_start
from emberlog_broker.log.partition.log import Log, LogContext
from emberlog_broker.log.partition.producers import ProducerState, Snapshots
from emberlog_broker.log.partition.reader import LogReader
from emberlog_broker.log.partition.recovery import LoadedLog, LogLoader
from emberlog_broker.log.partition.survey import survey
from emberlog_broker.log.segments.segment import Segment
from emberlog_broker.log.segments.trash import Trash
from emberlog_broker.log.steps import Steps, Work, off_loop, run_steps
from emberlog_common.files import FILE_MODE, make_directory
from emberlog_common.kafka.records.compression import Buffer

T = TypeVar("T")
_OPEN_FILES = 8  # the directory's pool belongs to the loop, so each piece of work here has a small one of its own


class DamagedLog:
    def __init__(
        self,
        path: Path,
        partition: layout.StoredPartition,
        config: LogConfig,
        context: LogContext,
        save: Callable[[LogCheckpoint], Steps],
    ) -> None:
        self.path, self.partition = path, partition
        self.checkpoint = LogCheckpoint()
        self.epochs = LeaderEpochs(path / layout.LEADER_EPOCHS)
        """They say which records belong in the gaps. Empty if their file is damaged too."""
        self.gaps: list[range] = []
        self.sound_part: LogReader | None = None
        """The segments as `isolate` left them, up to the recovery point."""
        self.is_recovered = self.is_abandoned = False
        self._config, self._context, self._save = config, context, save
        self._first_gaps: list[range] = []
        self._originals: list[Path] = []

    def __str__(self) -> str:
        return self.path.name

    def isolate(self, checkpoint: LogCheckpoint) -> Steps:
        self.checkpoint = checkpoint._replace(high_watermark=checkpoint.high_watermark or 0)
        self.gaps, self.sound_part = yield from self._on_disk(self._isolate)
        self._first_gaps = self.gaps.copy()
        yield from self.trim_to(self.checkpoint.log_start_offset or 0)
        if self.gaps:  # a copy may be less compacted, and its old values must meet their tombstones again
            yield from self._change(cleaned_offset=min(checkpoint.cleaned_offset or 0, self.gaps[0].start))

    def read(self, offset: int, max_bytes: int) -> FileRange | None:
        """Returns sound batches from `offset` on, or None where this replica has lost them."""
        log = self.sound_part
        if log is None or any(offset in gap for gap in self._first_gaps):
            return None
        end = min([log.log_end_offset, *(gap.start for gap in self._first_gaps if gap.start > offset)])
        return log.read(offset, max_bytes, end, recheck=True) if log.log_start_offset <= offset < end else None

    def fill(self, gap: range, batches: Buffer, end: int) -> Generator[Work, None, range]:
        """Takes another replica's batches from the gap's start up to `end`. Returns what is left of the gap."""
        fill = partial(patching.fill, segment_bytes=self._config.segment_bytes)
        filled = yield from self._on_disk(fill, self.path, range(gap.start, min(gap.stop, end)), batches)
        rest = range(filled, gap.stop)
        self.gaps = list(filter(None, (rest if other == gap else other for other in self.gaps)))
        return rest

    def trim_to(self, start: int) -> Steps:
        """Retention or DeleteRecords has taken what lies below `start`, so a gap there needs no copy."""
        if below := [gap.start for gap in self.gaps if gap.start <= start]:
            # A replay must not pass over a gap, which may have held the marker of a transaction before it.
            yield from self._on_disk(patching.remove_segments, self.path, lambda base: base <= below[-1])
            yield from self._change(log_start_offset=start)
            self.gaps = [range(max(gap.start, start), gap.stop) for gap in self.gaps if gap.stop > start]

    def cut_at(self, offset: int) -> Steps:
        """Ends the log where a gap starts. The segments after it are kept as `*.damaged`."""
        self.close()
        watermark = min(self.checkpoint.high_watermark or 0, offset)
        yield from self._change(recovery_point=offset, high_watermark=watermark)
        remove = partial(patching.remove_segments, keep_aside=True)
        yield from self._on_disk(remove, self.path, lambda base: base > offset)
        self.gaps = [gap for gap in self.gaps if gap.start < offset]

    def recover(self) -> Steps:
        """Checks and indexes the whole log off the loop, so that opening it is quick."""
        self.close()
        yield from self._change(**(yield from self._on_disk(self._recover))._asdict())
        self.is_recovered = True

    def close(self) -> None:
        if log := self.sound_part:
            self.sound_part = None
            log.close_files()

    def _change(self, **offsets: int | None) -> Steps:
        self.checkpoint = self.checkpoint._replace(**offsets)
        return self._save(self.checkpoint)

    def _on_disk(self, function: Callable[..., T], *arguments: object) -> Generator[Work, None, T]:
        with as_storage_error("repair", self.path):
            return (yield from off_loop(function, *arguments))

    def _isolate(self) -> tuple[list[range], LogReader]:
        make_directory(self.path)
        (self.path / layout.DAMAGE_FOUND).touch(FILE_MODE)
        self.epochs.load()
        with closing(FilePool(_OPEN_FILES)) as pool:
            bases = [segment.base_offset for segment in self._segments(pool, writable=True)]  # ends a compaction's swap
        start = expected_start(layout.list_offset_files(self.path), self.checkpoint)
        if start is None:
            start = max([self.checkpoint.log_start_offset or 0, *bases[:1]])
        self.checkpoint = self.checkpoint._replace(log_start_offset=start)
        first_needed = max((base for base in bases if base <= start), default=0)
        patching.remove_segments(self.path, lambda base: base < first_needed)
        losses = survey(self.path, self.checkpoint, self._require_wanted)
        for _, in_one_file in groupby((loss for loss in losses if loss.positions), lambda loss: loss.path):
            self._originals.append(patching.cut_out(list(in_one_file)))
        segments = self._segments(FilePool(_OPEN_FILES), writable=False)
        for segment in segments:
            _ = segment.indexes  # the loop must not be the one to rebuild them
        loaded = LoadedLog(segments, ProducerState(), self.epochs, Snapshots(self.path, set()), [], None, joined=True)
        log = LogReader(self.path, *self.partition, loaded, self.checkpoint)
        # The first segment may be among the lost. Beyond the recovery point, the epochs may not match the batches.
        log.log_start_offset, log.log_end_offset = start, min(log.log_end_offset, self.checkpoint.recovery_point or 0)
        return [loss.offsets for loss in losses if loss.offsets], log

    def _segments(self, pool: FilePool, *, writable: bool) -> list[Segment]:
        interval = self._config.index_interval_bytes
        return LogLoader(self.path, self.checkpoint, pool, interval=interval, writable=writable).open_segments()

    def _require_wanted(self, _: int) -> None:
        if self.is_abandoned:
            raise StorageError(f"the repair of {self} was abandoned")

    def _recover(self) -> LogCheckpoint:
        context = replace(self._context, pool=FilePool(_OPEN_FILES), trash=Trash(), save_checkpoints=lambda: None)
        with closing(Log(self.path, self.partition, self._config, self.checkpoint, context, clean_stop=False)) as log:
            run_steps(log.prepare_to_close())
        for path in self._originals:
            path.unlink(missing_ok=True)
        return log.checkpoint()
