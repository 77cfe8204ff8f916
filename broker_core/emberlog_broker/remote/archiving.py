"""A leader's periodic work on one partition: it uploads, applies retention to the store, and deletes garbage."""

from emberlog_broker.log.cleanup.maintenance import has_outlived
from emberlog_broker.log.segments.segment import Segment
from emberlog_broker.metadata.controller import Controller
from emberlog_broker.metadata.topics import RemoteRange
from emberlog_broker.remote import ranges
from emberlog_broker.remote.copying import copy_segment
from emberlog_broker.remote.objects import PartitionObjects
from emberlog_broker.remote.store import RemoteError
from emberlog_broker.remote.uploads import Catalogue, upload_of
from emberlog_broker.replication.partition import Partition
from emberlog_common.clock import wall_clock_ms

ROUNDS_PER_SWEEP = 20  # a former leader that was paused may leave objects at any time


def waiting_segments(partition: Partition) -> list[Segment]:
    """Returns the sealed segments that hold offsets above the remote range."""
    log = partition.log
    start = max(partition.state.remote.end, log.log_start_offset)
    sealed = list(log.segments_from(start))[:-1]
    return [segment for segment in sealed if segment.size and segment.indexes.next_offset > start]


class Archiver:
    """It lasts for one leader epoch."""

    def __init__(self, partition: Partition, objects: PartitionObjects, controller: Controller) -> None:
        self._partition, self._objects, self._controller = partition, objects, controller
        self._rounds_to_sweep, self._swept_start = 0, partition.state.remote.start
        self._has_seen_store = False

    def roll_if_outlived(self) -> None:
        """An idle partition's records would otherwise never leave the disk, nor expire."""
        log = self._partition.log
        is_outlived = has_outlived(log.segments[-1], log.config.disk_retention_ms, wall_clock_ms())
        if log.config.remote_storage_enable and is_outlived and not waiting_segments(self._partition):
            log.roll()

    async def upload_next(self) -> int:
        """Returns how many bytes it uploaded, which is 0 if no segment is ready."""
        partition, log = self._partition, self._partition.log
        if not log.config.remote_storage_enable:
            return 0
        segment = next(iter(waiting_segments(partition)), None)
        # Below the last stable offset every transaction has ended, so the index can list those that were aborted.
        if segment is None or segment.indexes.next_offset > min(log.last_stable_offset, log.flushed_offset):
            return 0
        await partition.flush()  # the markers that ended them may lie in later segments
        if not partition.state.remote.last_upload:
            await ranges.begin(self._controller, partition)
        await self._require_joined(remote := partition.state.remote)
        if (start := max(remote.end, log.log_start_offset)) >= segment.indexes.next_offset:
            return 0  # it has been trimmed meanwhile
        entry = await copy_segment(partition, segment, start, self._objects)
        await ranges.add_upload(self._controller, partition, entry.upload)
        return entry.size

    async def _require_joined(self, remote: RemoteRange) -> None:
        if not remote.is_empty:
            objects, start = self._objects, self._partition.log.log_start_offset
            if remote.end < start:
                raise RemoteError(f"offsets {remote.end} to {start - 1} are lost: trim the partition to {start}")
            if not (self._has_seen_store or (await objects.catalogue(remote)).entries):
                raise RemoteError(
                    f"{objects.store.url}/{objects.folder} has none of offsets {remote.start} to {remote.end - 1}: "
                    f"give every broker the same store or, if they are lost, trim the partition to {remote.end}"
                )
        self._has_seen_store = True

    async def tidy(self) -> None:
        """Objects go a round after their offsets, so that reads under way can finish."""
        partition, config = self._partition, self._partition.log.config
        if not (config.remote_storage_enable or partition.state.remote.is_empty):
            await ranges.abandon(self._controller, partition)  # first, since the store may have gone for good
            self._rounds_to_sweep = 0
            return
        self._rounds_to_sweep -= 1
        if self._rounds_to_sweep <= 0 or partition.state.remote.start != self._swept_start:
            await self._sweep()
        remote = partition.state.remote
        if not remote.is_empty and config.delete and max(config.retention_ms, config.retention_bytes) >= 0:
            start = self._first_kept(await self._objects.catalogue(remote), remote)
            if start > remote.start:
                await ranges.trim(self._controller, partition, start)

    def _first_kept(self, catalogue: Catalogue, remote: RemoteRange) -> int:
        log, config, now = self._partition.log, self._partition.log.config, wall_clock_ms()
        if (listed_from := catalogue.entries[0].upload.start if catalogue.entries else remote.end) > remote.start:
            raise RemoteError(
                f"retention stops at offsets {remote.start} to {listed_from - 1}, whose index is not in "
                f"{self._objects.store.url}: put it back or, if it is lost, trim the partition to {listed_from}"
            )
        local = sum(segment.size for segment in log.segments if segment.base_offset >= remote.end)
        excess = local + sum(entry.size for entry in catalogue.entries) - config.retention_bytes
        start, counted = remote.start, config.retention_bytes >= 0
        for upload, max_timestamp, size in catalogue.entries:
            excess -= size
            age = now - (max_timestamp if max_timestamp >= 0 else upload.id // 1_000_000)
            # Nothing is known of the age of offsets whose index is lost.
            if upload.start > start or not ((counted and excess >= 0) or 0 <= config.retention_ms < age):
                break
            start = upload.end
        return start

    async def _sweep(self) -> None:
        partition, store = self._partition, self._objects.store
        remote, epoch = partition.state.remote, partition.leader_epoch
        is_abandoned = remote.is_empty and not partition.log.config.remote_storage_enable
        catalogue = await self._objects.catalogue(remote)

        def is_garbage(name: str) -> bool:
            if upload := upload_of(name):
                return upload.leader_epoch <= epoch if is_abandoned else catalogue.is_garbage(upload, epoch)
            return False

        async for names in store.names(self._objects.folder):
            await store.delete(list(filter(is_garbage, names)))
        self._rounds_to_sweep, self._swept_start = ROUNDS_PER_SWEEP, remote.start
