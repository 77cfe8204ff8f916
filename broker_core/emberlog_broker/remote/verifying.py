"""Reads all that the store must hold of one partition."""

from emberlog_broker.log.partition.remote_note import RemoteNote
from emberlog_broker.metadata.topics import RemoteRange
from emberlog_broker.remote.objects import PartitionObjects
from emberlog_broker.remote.store import ObjectStore, RemoteError


async def unreadable_offsets(note: RemoteNote) -> list[tuple[range, RemoteError]]:
    """Raises if the store can't be listed."""
    objects, reached = PartitionObjects(ObjectStore(note.url), note.folder), note.start
    losses: list[tuple[range, RemoteError]] = []

    def lose(end: int, error: RemoteError) -> None:
        same_cause = losses and (losses[-1][0].stop, str(losses[-1][1])) == (reached, str(error))
        losses.append((range(losses.pop()[0].start if same_cause else reached, end), error))

    for entry in (await objects.catalogue(RemoteRange(note.start, note.end, note.last_upload))).entries:
        if entry.upload.start > reached:
            lose(entry.upload.start, objects.missing_index())
            reached = entry.upload.start
        try:
            blocks = await objects.index(entry)
        except RemoteError as error:
            lose(entry.upload.end, error)
            blocks = []
        for block in blocks:
            if block.end > reached:
                try:
                    await objects.batches(entry.upload, block)
                except RemoteError as error:
                    lose(block.end, error)
                reached = block.end
        reached = entry.upload.end
    if reached < note.end:
        lose(note.end, objects.missing_index())
    return losses
