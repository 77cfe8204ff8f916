"""A single broker's metadata: small JSON files under `metadata/` in its data directory.

One file per topic keeps the cost of a change constant. Deleting a topic is a rename, which works on a full disk.
Raising every leader epoch is one write too: a topic's epochs are those in its file, plus the raises since it was saved.
"""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar
from uuid import UUID

import msgspec

from emberlog_broker.metadata.store import CLUSTER_FILE, StoredMetadata, StoreError, decode_versioned
from emberlog_broker.metadata.topics import PartitionState, Topic
from emberlog_broker.security.access import NO_ACCESS, AccessControl
from emberlog_common.files import sync, write_atomically

T = TypeVar("T")


class _Partition(msgspec.Struct):
    leader: int
    leader_epoch: int
    replicas: tuple[int, ...]
    isr: tuple[int, ...]


class _TopicFile(msgspec.Struct):
    version: Literal[1]
    name: str
    topic_id: UUID
    configs: dict[str, str]
    partitions: list[_Partition]
    epoch_raises: int = 0  # how many its leader epochs include


class _EpochsFile(msgspec.Struct):
    version: Literal[1]
    raises: int


class _BrokerConfigsFile(msgspec.Struct):
    version: Literal[1]
    configs: dict[str, dict[str, str]]


class _ProducerIdsFile(msgspec.Struct):
    version: Literal[1]
    next_id: int


class EmbeddedStore:
    """Each change is atomic, and durable when its call returns. A failure raises StoreError."""

    def __init__(self, data_directory: Path) -> None:
        self._folder = data_directory / "metadata"
        self._broker_configs = self._folder / "broker-configs.json"
        self._producer_ids = self._folder / "producer-ids.json"
        self._access = self._folder / "access.json"
        self._epochs = self._folder / "leader-epochs.json"
        self._epoch_raises = 0  # known once loaded
        self._one_at_a_time = asyncio.Lock()

    async def load(self) -> StoredMetadata:
        return await self._run(self._load)

    async def save_topic(self, topic: Topic) -> None:
        partitions = [_Partition(*state[:4]) for state in topic.partitions]
        file = _TopicFile(1, topic.name, topic.topic_id, dict(topic.configs), partitions, self._epoch_raises)
        await self._save(self._path(topic), file)

    async def raise_epochs(self, topics: list[Topic]) -> list[Topic]:
        """Raises every leader epoch by one. Takes all the topics as they were loaded, and returns them as they are."""
        if topics:
            await self._save(self._epochs, _EpochsFile(1, self._epoch_raises + 1))
            self._epoch_raises += 1
        return [_with_epochs_raised(topic, 1) for topic in topics]

    async def delete_topic(self, topic: Topic) -> None:
        """From now on the topic loads as a deleted one, until `forget_topic`."""

        def mark() -> None:
            self._path(topic).rename(self._path(topic, "deleted"))
            sync(self._folder)

        await self._run(mark)

    async def forget_topic(self, topic: Topic) -> None:
        await self._run(self._path(topic, "deleted").unlink)

    async def save_broker_configs(self, configs: Mapping[str, Mapping[str, str]]) -> None:
        await self._save(self._broker_configs, _BrokerConfigsFile(1, {key: dict(configs[key]) for key in configs}))

    async def save_access(self, access: AccessControl) -> None:
        data = access.encode()
        await self._run(lambda: write_atomically(self._access, data))

    async def reserve_producer_ids(self, count: int) -> int:
        def reserve() -> int:
            first = _read(self._producer_ids, _ProducerIdsFile).next_id if self._producer_ids.exists() else 0
            write_atomically(self._producer_ids, msgspec.json.encode(_ProducerIdsFile(1, first + count)))
            return first

        return await self._run(reserve)

    def _load(self) -> StoredMetadata:
        if ((directory := self._folder.parent) / CLUSTER_FILE).exists():
            raise StoreError(f"{directory} belongs to a cluster: only a broker with zookeeper.connect can use it")
        if not self._folder.exists():
            self._folder.mkdir(0o700)
            sync(self._folder.parent)
        configs = _read(self._broker_configs, _BrokerConfigsFile).configs if self._broker_configs.exists() else {}
        access = _read(self._access, AccessControl) if self._access.exists() else NO_ACCESS
        self._epoch_raises = _read(self._epochs, _EpochsFile).raises if self._epochs.exists() else 0
        return StoredMetadata(self._topics("json"), self._topics("deleted"), configs, access)

    def _topics(self, suffix: str) -> list[Topic]:
        files = [_read(path, _TopicFile) for path in self._folder.glob(f"topic-*.{suffix}")]
        self._epoch_raises = max([self._epoch_raises, *(file.epoch_raises for file in files)])  # if the count was lost
        return [
            _with_epochs_raised(
                Topic(
                    file.name,
                    file.topic_id,
                    tuple(PartitionState(*msgspec.structs.astuple(state)) for state in file.partitions),
                    file.configs,
                ),
                self._epoch_raises - file.epoch_raises,
            )
            for file in sorted(files, key=lambda file: file.name)
        ]

    def _path(self, topic: Topic, suffix: str = "json") -> Path:
        return self._folder / f"topic-{topic.topic_id.hex}.{suffix}"

    async def _save(self, path: Path, content: Any) -> None:
        await self._run(lambda: write_atomically(path, msgspec.json.encode(content)))

    async def _run(self, work: Callable[[], T]) -> T:
        async with self._one_at_a_time:
            running = asyncio.get_running_loop().run_in_executor(None, work)
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                await asyncio.wait([running])  # no write may outlast the directory's lock
                raise
            except OSError as error:
                raise StoreError(f"cannot use the metadata in {self._folder}: {error.strerror}") from error


def _with_epochs_raised(topic: Topic, by: int) -> Topic:
    states = tuple(state._replace(leader_epoch=state.leader_epoch + by) for state in topic.partitions)
    return replace(topic, partitions=states)


def _read(path: Path, layout: type[T]) -> T:
    return decode_versioned(path.read_bytes(), layout, str(path))
