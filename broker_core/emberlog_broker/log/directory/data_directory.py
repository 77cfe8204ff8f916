"""A locked data directory and its logs. Entries that are not its own are left alone."""

import logging
import os
import re
import shutil
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self
from uuid import UUID

from emberlog_broker.log import layout
from emberlog_broker.log.checkpoints import (
    CheckpointWriter,
    LogCheckpoint,
    PartitionKey,
    end_journal,
    read_checkpoints,
    read_journal,
)
from emberlog_broker.log.cleanup.maintenance import Maintenance
from emberlog_broker.log.cleanup.scrub import Scrub
from emberlog_broker.log.config import DirectoryConfig, LogConfig
from emberlog_broker.log.directory import identity
from emberlog_broker.log.disk import FilePool, write_tail
from emberlog_broker.log.errors import (
    DamageError,
    LostOffsetsError,
    OffsetOutOfRangeError,
    StorageError,
    as_storage_error,
)
from emberlog_broker.log.partition.damaged import DamagedLog
from emberlog_broker.log.partition.log import Log, LogContext
from emberlog_broker.log.segments.trash import Trash
from emberlog_broker.log.steps import Steps, Work, off_loop, run_side_by_side, run_steps
from emberlog_common.clock import wall_clock_ms
from emberlog_common.files import DIRECTORY_MODE, make_directory, sync, write_atomically

logger = logging.getLogger(__name__)

_DELETED_FOLDER = re.compile(r".+\.[0-9a-f]{32}" + layout.DELETED_FOLDER)
_CLEAN_STOP = b'{"version":0,"brokerEpoch":-1}'


class DataDirectory:
    def __init__(
        self,
        path: Path | str,
        *,
        node_id: int | None = None,
        cluster_id: str | None = None,
        config: DirectoryConfig | None = None,
        clock: Callable[[], int] = wall_clock_ms,
    ) -> None:
        self.path, self.config = Path(path).absolute(), config or DirectoryConfig()
        self.logs: dict[PartitionKey, Log] = {}
        self.repairs: dict[PartitionKey, DamagedLog] = {}  # nothing else may touch their folders
        self.repaired = 0
        self.scrub = Scrub(self.logs)
        self._recovered: set[PartitionKey] = set()  # by a repair, so as good as cleanly closed
        self._unopened: dict[PartitionKey, tuple[UUID, DamageError]] = {}  # for their damage
        self._deleted: set[PartitionKey] = set()  # the checkpoint files may still name them
        self._trims: list[tuple[Log, int]] = []  # start offsets that are being saved, and do not count yet
        self._closed = False
        self._writer = CheckpointWriter(self.path)
        self._context = LogContext(FilePool(self.config.max_open_files), Trash(), clock, self._save_checkpoints_now)
        self.traffic = self._context.traffic
        self._maintenance = Maintenance(self.logs, self.config, self._context, self._save_checkpoints)
        self._maintaining, self._cleaning, self._repairing = threading.Lock(), threading.Lock(), threading.Lock()
        with as_storage_error("use the data directory", self.path):
            make_directory(self.path)
            self._lock = identity.lock(self.path)
            try:
                self.node_id, self.cluster_id = identity.claim(self.path, node_id, cluster_id)
                self._start()
            except BaseException:
                self._release()
                raise

    def _start(self) -> None:
        self._checkpoints = read_checkpoints(self.path)
        self.was_clean = (self.path / layout.CLEAN_STOP).exists()
        if self.was_clean:
            (self.path / layout.CLEAN_STOP).unlink()
            sync(self.path)
        for entry in self.path.iterdir():
            if _DELETED_FOLDER.fullmatch(entry.name):
                self._context.trash.add(entry, due=0)
        if end_offsets := read_journal(self.path):
            logger.warning("undoing an unfinished append to %s", self.path)
            self.undo_append(end_offsets)

    def undo_append(self, end_offsets: Mapping[PartitionKey, int]) -> None:
        for (topic, partition), end_offset in end_offsets.items():
            if topic_id := layout.read_topic_id(layout.partition_folder(self.path, topic, partition)):
                self.open_log(topic, partition, topic_id, LogConfig()).truncate_to(end_offset)
        end_journal(self.path)

    def take_cluster_id(self, cluster_id: str) -> None:
        with as_storage_error("write to", self.path):
            identity.write_properties(self.path, self.node_id, cluster_id)
        self.cluster_id = cluster_id

    def allow_epoch_raises(self) -> None:
        """Keeps out the releases that would not count them, and so would write a lower epoch after a higher."""
        with as_storage_error("write to", self.path):
            identity.write_properties(self.path, self.node_id, self.cluster_id, identity.FORMAT_WITH_EPOCH_RAISES)

    def sync_folders(self) -> None:
        """Call it before the metadata names new partitions, whose missing folders would count as a loss."""
        with as_storage_error("flush", self.path):
            sync(self.path)

    def stored_partitions(self) -> list[layout.StoredPartition]:
        with as_storage_error("list", self.path):
            return layout.stored_partitions(self.path)

    def damage(self, topic: str, partition: int) -> DamageError | None:
        """Returns why the partition is offline, if it is."""
        if log := self.logs.get((topic, partition)):
            return log.damage
        return self._unopened.get((topic, partition), (None, None))[1]

    def count_damaged(self) -> int:
        return len(self._unopened) + sum(log.damage is not None for log in self.logs.values())

    def has_lost_folder(self, topic: str, partition: int) -> bool:
        key = topic, partition
        had_records = self._checkpoints.get(key, LogCheckpoint()).recovery_point and key not in self._deleted
        return bool(had_records) and not layout.partition_folder(self.path, *key).exists()

    def open_log(
        self,
        topic: str,
        partition: int,
        topic_id: UUID,
        config: LogConfig,
        *,
        replicated: bool = False,
        exists: bool | None = None,
    ) -> Log:
        """Recovers it or creates it. A folder left by an earlier topic of that name is set aside.

        A caller that knows whether the partition `exists` gets a `DamageError` if the folder says otherwise.
        """
        key, folder = (topic, partition), layout.partition_folder(self.path, topic, partition)
        log = self.logs.get(key)
        known_id = log.topic_id if log else self._unopened.get(key, (None, None))[0]
        if known_id == topic_id and (damage := self.damage(*key)):
            raise damage.with_traceback(None)
        if log and known_id == topic_id:
            log.config = config
            return log
        if key in self.repairs:
            raise StorageError(f"{folder} still holds an earlier replica, whose repair is ending")
        self._unopened.pop(key, None)
        if exists is False:
            with as_storage_error("open", folder):
                identity.require_no_records(folder)
        try:
            if exists:
                self._require_folder(key, folder, topic_id)
            return self._open_log(key, folder, topic_id, config, replicated)
        except DamageError as error:
            self._unopened[key] = topic_id, error
            raise

    def _require_folder(self, key: PartitionKey, folder: Path, topic_id: UUID) -> None:
        with as_storage_error("open", folder):
            if not folder.is_dir():
                known = self._checkpoints.get(key, LogCheckpoint())
                raise LostOffsetsError(folder, known.log_start_offset or 0, known.recovery_point or 0)
            identity.require_topic(folder, topic_id)

    def _open_log(self, key: PartitionKey, folder: Path, topic_id: UUID, config: LogConfig, replicated: bool) -> Log:
        with as_storage_error("open", folder):
            stored_id = layout.read_topic_id(folder)
            if stored_id not in (None, topic_id):
                self._set_aside(key, folder, stored_id)
            if not folder.exists():
                self._create_folder(key, folder, topic_id)
            elif stored_id is None:
                write_tail(folder / layout.PARTITION_METADATA, layout.partition_metadata(topic_id))
            checkpoint = self._checkpoints.get(key, LogCheckpoint())
            if replicated and checkpoint.high_watermark is None:  # nothing is known to be committed
                checkpoint = checkpoint._replace(high_watermark=0)
            identified = layout.StoredPartition(*key, topic_id)
            clean_stop = self.was_clean or key in self._recovered
            self._recovered.discard(key)
            log = Log(folder, identified, config, checkpoint, self._context, clean_stop=clean_stop)
        if stored_id != topic_id or not log.flushed_offset:
            log.durability.mark(folder / layout.PARTITION_METADATA, folder, self.path)
        self.logs[key] = log
        if log.flushed_offset < (checkpoint.recovery_point or 0) or log.cleaned_offset < (
            checkpoint.cleaned_offset or 0
        ):
            self._save_checkpoints_now()  # they vouch for offsets that will be written anew
        return log

    def _create_folder(self, key: PartitionKey, folder: Path, topic_id: UUID) -> None:
        if any(self._checkpoints.get(key, ())):
            self._deleted.add(key)
            self._save_checkpoints_now()  # or a crash would give the new log the old one's offsets
        self._checkpoints.pop(key, None)
        self._deleted.discard(key)
        folder.mkdir(DIRECTORY_MODE)
        try:
            write_tail(folder / layout.PARTITION_METADATA, layout.partition_metadata(topic_id))
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def _set_aside(self, key: PartitionKey, folder: Path, stored_id: UUID) -> None:
        self._close_log(key)
        stray = folder.rename(folder.with_name(f"{folder.name[:200]}.{stored_id.hex}-stray"))
        logger.warning("%s held an earlier topic of that name, and is now %s", folder, stray.name)

    def delete_log(self, topic: str, partition: int) -> None:
        """The folder is renamed at once, and removed by `maintain` after the delay."""
        key, folder = (topic, partition), layout.partition_folder(self.path, topic, partition)
        due, files = self._context.clock(), []
        self._unopened.pop(key, None)
        self._deleted.add(key)
        if log := self._close_log(key):
            due, files = due + log.config.file_delete_delay_ms, [segment.file for segment in log.segments]
        if damaged := self.repairs.get(key):
            damaged.is_abandoned = True  # a thread may be writing there, so `end_repair` deletes it
            return
        with as_storage_error("delete", folder), suppress(FileNotFoundError):
            self._context.trash.add_folder(folder, due, files)

    def _close_log(self, key: PartitionKey) -> Log | None:
        if log := self.logs.pop(key, None):
            self._checkpoints[key] = log.checkpoint()
            log.close()
        return log

    def begin_repair(self, topic: str, partition: int, topic_id: UUID, config: LogConfig) -> DamagedLog:
        key, folder = (topic, partition), layout.partition_folder(self.path, topic, partition)

        def save(checkpoint: LogCheckpoint) -> Steps:
            self._checkpoints[key] = checkpoint
            return self._save_checkpoints()

        self.repairs[key] = DamagedLog(folder, layout.StoredPartition(*key, topic_id), config, self._context, save)
        return self.repairs[key]

    def isolate_damage(self, damaged: DamagedLog) -> Iterator[Work | None]:
        """The first step of a repair. It yields None while it waits for the cleaner to let go."""
        if log := self.logs.get(key := damaged.partition[:2]):
            assert log.topic_id is not None
            assert log.damage is not None
            log.generation += 1
            while log.being_cleaned:
                yield None
            with as_storage_error("repair", log.path):
                yield from log.prepare_for_repair()
            self._unopened[key] = log.topic_id, log.damage
            self._close_log(key)
            yield from self._save_checkpoints()
        yield from damaged.isolate(self._checkpoints.get(key, LogCheckpoint()))

    def do_repair_work(self, work: Work) -> None:
        self._unless_closed(self._repairing, work)

    def end_repair(self, damaged: DamagedLog) -> None:
        """If it was recovered, `open_log` now opens it."""
        self.repairs.pop(key := damaged.partition[:2]).close()
        if damaged.is_abandoned:
            self.delete_log(*key)
        elif damaged.is_recovered:
            del self._unopened[key]
            self._recovered.add(key)
            self.repaired += 1
            logger.info("repaired %s", damaged)

    def delete_records(self, log: Log, offset: int) -> Steps:
        """Raise the log start offset, durably or not at all. Retention then removes the segments below it."""
        if not 0 <= offset <= log.high_watermark:
            raise OffsetOutOfRangeError(f"offset {offset} is outside {log}, whose watermark is {log.high_watermark}")
        log.durability.require_sound()
        self._trims.append((log, offset))
        try:
            yield from self._save_checkpoints()
        finally:
            self._trims.remove((log, offset))
        if self.logs.get((log.topic, log.partition)) is log:
            log.advance_log_start_offset(min(offset, log.high_watermark))

    def maintain(self) -> Steps:
        """Flushes, retention, producer expiry, deletion and checkpoints, as they fall due. Call it often."""
        return self._until_closed(self._maintenance.maintain(), self._maintaining)

    def clean(self, at_once: Collection[Log] = ()) -> Steps:
        """Compaction, as it falls due. It may take long, so call it from a task of its own."""
        return self._until_closed(self._maintenance.clean(at_once), self._cleaning)

    def _until_closed(self, steps: Steps, running: threading.Lock) -> Steps:
        try:
            while not self._closed and (work := next(steps, None)):
                yield partial(self._unless_closed, running, work)
        finally:
            steps.close()

    def _unless_closed(self, running: threading.Lock, work: Work) -> None:
        with running:
            if not self._closed:
                work()

    def _save_checkpoints(self) -> Steps:
        """A deleted log's entry is remembered until the files are rid of it. A lost folder's is kept."""
        unopened = {key: checkpoint for key, checkpoint in self._checkpoints.items() if key not in self.logs}
        gone = {key for key in self._deleted & unopened.keys() if not layout.partition_folder(self.path, *key).exists()}
        rows = {key: row for key, row in unopened.items() if key not in gone}
        rows |= {key: log.checkpoint() for key, log in self.logs.items()}
        for log, offset in self._trims:
            if self.logs.get(key := (log.topic, log.partition)) is log and offset > (rows[key].log_start_offset or 0):
                rows[key] = rows[key]._replace(log_start_offset=offset)
        yield from off_loop(self._writer.prepare(rows))
        for key in gone:
            if self._checkpoints.get(key) is unopened[key]:
                del self._checkpoints[key]
                self._deleted.discard(key)

    def _save_checkpoints_now(self) -> None:
        run_steps(self._save_checkpoints())

    def close(self) -> None:
        """What cannot be made durable is logged, and checked at the next start."""
        if self._closed:
            return
        self._closed = True
        try:
            for log in self.logs.values():
                log.generation += 1
            for damaged in self.repairs.values():
                damaged.is_abandoned = True
            with self._maintaining, self._cleaning, self._repairing:
                for error in run_side_by_side([log.prepare_to_close() for log in self.logs.values()]):
                    logger.error("%s", error)
                run_steps(self._context.trash.empty(self._context.clock()))
                self._save_checkpoints_now()
                write_atomically(self.path / layout.CLEAN_STOP, _CLEAN_STOP)
        except (OSError, StorageError) as error:
            logger.error("%s did not stop cleanly: %s", self.path, error)
        finally:
            self._release()

    def _release(self) -> None:
        for log in self.logs.values():
            log.close()
        for damaged in self.repairs.values():
            damaged.close()
        self._context.pool.close()
        os.close(self._lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
