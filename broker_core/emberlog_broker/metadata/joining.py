"""How a data directory becomes part of a cluster, and `metadata/cluster.json`, which says that it is."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from uuid import UUID

import msgspec

from emberlog_broker.metadata.machines.image import Image
from emberlog_broker.metadata.store import CLUSTER_FILE, StoredMetadata, StoreError, decode_versioned
from emberlog_broker.metadata.topics import NO_LEADER, PartitionState, Topic
from emberlog_common.files import sync, write_atomically


class ClusterFile(msgspec.Struct, frozen=True):
    version: int
    directory_id: UUID  # a wiped disk gets a new one
    clean_epoch: int | None = None  # the broker epoch of the last orderly stop

    @classmethod
    def read(cls, directory: Path) -> "ClusterFile | None":
        path = directory / CLUSTER_FILE
        try:
            return decode_versioned(path.read_bytes(), cls, str(path))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StoreError(f"cannot read {path}: {error.strerror}") from error

    def write(self, directory: Path) -> None:
        path = directory / CLUSTER_FILE
        try:
            path.parent.mkdir(0o700, exist_ok=True)
            write_atomically(path, msgspec.json.encode(self))
            sync(directory)
        except OSError as error:
            raise StoreError(f"cannot write {path}: {error.strerror}") from error


def bring_in(image: Image, stored: StoredMetadata, next_producer_id: int, node_id: int) -> Image:
    """Adds a single broker's metadata to a cluster that has none. Repeat it until nothing changes."""
    missing = [topic for topic in stored.topics if topic.topic_id not in image.topics_by_id]
    joined = image.with_access(image.access.joined_by(stored.access))
    if not missing:
        return image if image.topics else joined  # no say in who may use others' topics
    ours = {topic.topic_id for topic in stored.topics}
    if image.topics_by_id.keys() - ours or image.next_producer_id not in (0, next_producer_id):
        raise StoreError("the data directory has topics of its own, so it can only join a cluster that is still empty")
    image = replace(
        joined,
        next_producer_id=next_producer_id,
        broker_configs={**image.broker_configs, **stored.broker_configs},
        deleted_topics=tuple(topic.topic_id for topic in stored.deleted_topics),
    )
    return image.with_topics(_leaderless(missing, node_id))


def _leaderless(topics: list[Topic], node_id: int) -> Iterator[Topic]:
    only = (node_id,)
    for topic in topics:
        states = (
            PartitionState(NO_LEADER, s.leader_epoch + 1, only, (), elr=only, remote=s.remote) for s in topic.partitions
        )
        yield replace(topic, partitions=tuple(states))
