"""The changes that a leader makes to its partition's remote range."""

from collections.abc import Callable

from emberlog_broker.metadata.controller import Controller
from emberlog_broker.metadata.machines.image import Image
from emberlog_broker.metadata.topics import PartitionState, RemoteRange
from emberlog_broker.remote.uploads import Upload
from emberlog_broker.replication.partition import Partition
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError


async def begin(controller: Controller, partition: Partition) -> None:
    """Says that the partition may have objects, so that they are deleted even if no upload ever counts."""
    await _change(controller, partition, lambda remote: remote._replace(last_upload=remote.last_upload or 1))


async def add_upload(controller: Controller, partition: Partition, upload: Upload) -> None:
    """Changes nothing if trimming has overtaken the upload, which is then garbage."""

    def add(remote: RemoteRange) -> RemoteRange:
        if remote.is_empty:
            start = max(upload.start, partition.log.log_start_offset)
            fits = remote.end <= start < upload.end
        else:
            start, fits = remote.start, (remote.end, remote.last_upload) == (upload.start, upload.previous)
        return RemoteRange(start, upload.end, upload.id) if fits else remote

    await _change(controller, partition, add)


async def trim(controller: Controller, partition: Partition, start: int) -> None:
    await _change(
        controller,
        partition,
        lambda remote: remote._replace(start=max(remote.start, start), end=max(remote.end, start)),
    )


async def abandon(controller: Controller, partition: Partition) -> None:
    """Gives up all that is in the store. The local log stays as it is."""
    await _change(controller, partition, lambda remote: remote._replace(end=remote.start))


async def _change(controller: Controller, partition: Partition, change: Callable[[RemoteRange], RemoteRange]) -> None:
    def as_leader(state: PartitionState, image: Image) -> PartitionState:
        if (image.topics[partition.topic].topic_id, state.leader_epoch) != (partition.topic_id, partition.leader_epoch):
            raise ProtocolError(ErrorCode.not_leader_or_follower)
        return state._replace(remote=change(state.remote))

    if refusal := (await controller.alter_partitions(partition.topic, {partition.index: as_leader}))[partition.index]:
        raise refusal
