"""A broker's remote tier: it gives out readers, and runs the periodic work of the partitions that it leads."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import monotonic
from uuid import UUID
from weakref import WeakKeyDictionary

from emberlog_broker.log.partition.log import Log
from emberlog_broker.log.partition.remote_note import RemoteNote
from emberlog_broker.metadata.controller import Controller
from emberlog_broker.metadata.topics import RemoteRange
from emberlog_broker.remote.archiving import ROUNDS_PER_SWEEP, Archiver, waiting_segments
from emberlog_broker.remote.cache import Cache
from emberlog_broker.remote.objects import PartitionObjects
from emberlog_broker.remote.reading import RemoteReader
from emberlog_broker.remote.store import ObjectStore, RemoteError
from emberlog_broker.remote.uploads import topic_folder, upload_of
from emberlog_broker.replication.partition import Partition
from emberlog_broker.replication.partitions import Partitions
from emberlog_broker.tasks import Tasks
from emberlog_common.errors import EmberlogError, SettingError

logger = logging.getLogger(__name__)

_CACHE_BYTES = 64 << 20
_PARTITIONS_AT_ONCE = 4
_REPEAT_ERRORS_AFTER = 60.0  # seconds


class RemoteTier:
    """While it is off, it only refuses to read, and so no tiered topic's segment leaves the disk."""

    def __init__(self, controller: Controller, partitions: Partitions, tasks: Tasks) -> None:
        self._controller, self._metadata, self._partitions, self._tasks = (
            controller,
            controller.metadata,
            partitions,
            tasks,
        )
        self.store: ObjectStore | None = None
        if self._metadata.settings["remote.log.storage.system.enable"]:
            if not (url := self._metadata.settings["remote.log.storage.url"]):
                raise SettingError("remote.log.storage.system.enable needs remote.log.storage.url")
            self.store = ObjectStore(url)
        self.cache = Cache(_CACHE_BYTES, tasks)
        self.uploaded_bytes = self.errors = 0
        self.failing: set[Partition] = set()  # their last work failed
        self._archivers: dict[Partition, tuple[Archiver, asyncio.Task[None]]] = {}
        self._noted: WeakKeyDictionary[Log, RemoteRange] = WeakKeyDictionary()
        self._turns = asyncio.Semaphore(_PARTITIONS_AT_ONCE)
        self._reported: dict[str, float] = {}
        self._purged: tuple[UUID, ...] = ()
        self._rounds_to_purge = 0

    def start(self) -> None:
        for partition in () if self._controller.clustered else self._partitions:
            if partition.log_end_offset < (end := partition.state.remote.end):
                logger.warning("%s has lost its end, and goes on after the store's, at offset %d", partition.log, end)
                partition.log.restart_at(end)
        if self.store:
            interval_ms = self._metadata.settings["remote.log.manager.task.interval.ms"]
            self._tasks.every(interval_ms, self._begin_round)
            self._tasks.every(interval_ms, self._purge_deleted_topics)
        elif tiered := sorted(topic.name for topic in self._metadata.topics if topic.is_tiered):
            logger.error(
                "remote.log.storage.system.enable is false, but these topics are tiered: %s", ", ".join(tiered)
            )

    def objects(self, partition: Partition) -> PartitionObjects:
        if self.store is None:
            raise RemoteError(f"{partition.log} is tiered, but this broker lacks remote.log.storage.system.enable")
        folder = topic_folder(self._metadata.image.cluster_id, partition.topic_id)
        return PartitionObjects(self.store, f"{folder}/{partition.index}")

    def reader(self, partition: Partition) -> RemoteReader:
        return RemoteReader(str(partition.log), partition.state.remote, self.objects(partition), self.cache)

    def waiting_bytes(self) -> int:
        tiered = (one for one in self._partitions if one.leads and one.log.config.remote_storage_enable)
        return sum(segment.size for partition in tiered for segment in waiting_segments(partition))

    def report(self, subject: str, error: EmberlogError) -> None:
        """A store that is down fails the same work again and again, so each subject is logged once a minute."""
        self.errors, now = self.errors + 1, monotonic()
        self._reported = {known: at for known, at in self._reported.items() if now - at < _REPEAT_ERRORS_AFTER}
        if subject not in self._reported:
            self._reported[subject] = now
            logger.error("%s: %s", subject, error)

    def _begin_round(self) -> None:
        """Each partition has a task of its own, so a long upload holds up no other."""
        for ended in [partition for partition in self._archivers if partition.closed]:
            self._archivers.pop(ended)[1].cancel()
            self.failing.discard(ended)
        for partition in self._partitions:
            if partition.log.config.remote_storage_enable or partition.state.remote.last_upload:
                self._release_segments(partition)
                archiver, task = self._archivers.get(partition, (None, None))
                if partition.leads and not partition.log.damage and (task is None or task.done()):
                    archiver = archiver or Archiver(partition, self.objects(partition), self._controller)
                    self._archivers[partition] = archiver, self._tasks.spawn(self._archive(partition, archiver))

    def _release_segments(self, partition: Partition) -> None:
        """Lets retention take what the store has, once the folder says where that is."""
        log, remote, objects = partition.log, partition.state.remote, self.objects(partition)
        if self._noted.get(log) != remote:
            try:
                RemoteNote(1, objects.store.url, objects.folder, *remote).write(log.path)
            except EmberlogError as error:  # a full disk is no reason to keep segments
                self.report(f"tiering {log}", error)
            else:
                self._noted[log] = remote
            log.archived_offset = remote.end

    async def _archive(self, partition: Partition, archiver: Archiver) -> None:
        try:
            archiver.roll_if_outlived()
            try:
                await self._in_turn(archiver.tidy)
            except RemoteError:  # a store that refuses deletions must not fill the disk
                await self._upload(partition, archiver)
                raise
            await self._upload(partition, archiver)
            self.failing.discard(partition)
        except EmberlogError as error:
            if not partition.closed:
                self.failing.add(partition)
                self.report(f"tiering {partition.log} fails, and its segments stay on the disk", error)

    async def _upload(self, partition: Partition, archiver: Archiver) -> None:
        self._release_segments(partition)
        while size := await self._in_turn(archiver.upload_next):
            self.uploaded_bytes += size
            self._release_segments(partition)

    async def _in_turn(self, work: Callable[[], Awaitable[int | None]]) -> int | None:
        async with self._turns:
            return await work()

    async def _purge_deleted_topics(self) -> None:
        """Only topics that the metadata names as deleted go. One that is merely unknown may have lost its file."""
        image, store = self._metadata.image, self.store
        self._rounds_to_purge -= 1
        is_due = image.deleted_topics != self._purged or self._rounds_to_purge <= 0
        if store and image.deleted_topics and image.controller_id == self._metadata.node_id and is_due:
            deleted = {topic_folder(image.cluster_id, topic_id) for topic_id in image.deleted_topics}
            try:
                for folder in deleted.intersection(await store.folders(image.cluster_id)):
                    async for names in store.names(folder):
                        await store.delete(list(filter(upload_of, names)))
                self._purged, self._rounds_to_purge = image.deleted_topics, ROUNDS_PER_SWEEP
            except RemoteError as error:
                self.report("the objects of deleted topics stay for now", error)
