"""A single broker's metadata: small JSON files under `metadata/` in its data directory.

One file per topic keeps the cost of a change constant. Deleting a topic is a rename, which works on a full disk.
A file's last member, `crc32c`, is the checksum of the bytes before it. Older files have none.
Raising every leader epoch is one write too: a topic's epochs are those in its file, plus the raises since it was saved.
"""

import asyncio
import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar
from uuid import UUID

import msgspec
from crc32c import crc32c

from emberlog_broker.metadata.store import CLUSTER_FILE, DamagedFileError, StoredMetadata, StoreError, decode_versioned
from emberlog_broker.metadata.topics import NEVER_TIERED, PartitionState, RemoteRange, Topic
from emberlog_broker.security.access import NO_ACCESS, AccessControl
from emberlog_common.clock import wall_clock_ms
from emberlog_common.files import FILE_MODE, sync, write_atomically

logger = logging.getLogger(__name__)

T = TypeVar("T")

_CHECKSUM = re.compile(rb',"crc32c":(\d+)}\s*$')
_EXPECTED = ".expected"  # an empty file beside an optional one, which shows its loss


class _Partition(msgspec.Struct, omit_defaults=True):
    leader: int
    leader_epoch: int
    replicas: tuple[int, ...]
    isr: tuple[int, ...]
    remote: RemoteRange = NEVER_TIERED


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
        partitions = [_Partition(*state[:4], state.remote) for state in topic.partitions]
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
        await self._run(lambda: _expect(self._broker_configs))

    async def save_access(self, access: AccessControl) -> None:
        data = access.encode()
        await self._run(lambda: _write(self._access, data))
        await self._run(lambda: _expect(self._access))

    async def reserve_producer_ids(self, count: int) -> int:
        def reserve() -> int:
            first = self._next_producer_id()
            _write(self._producer_ids, msgspec.json.encode(_ProducerIdsFile(1, first + count)))
            return first

        return await self._run(reserve)

    def _next_producer_id(self) -> int:
        """If the count is lost, it goes on from the clock's microseconds, which no earlier count can have reached."""
        if self._producer_ids.exists() or any(self._folder.glob("topic-*")):
            try:
                return _read(self._producer_ids, _ProducerIdsFile).next_id
            except (FileNotFoundError, DamagedFileError):
                first = wall_clock_ms() * 1000
                logger.warning(
                    "%s is damaged, lost or was never needed: producer ids go on from %d", self._producer_ids, first
                )
                return first
        return 0

    def _load(self) -> StoredMetadata:
        if ((directory := self._folder.parent) / CLUSTER_FILE).exists():
            raise StoreError(f"{directory} belongs to a cluster: only a broker with zookeeper.connect can use it")
        if not self._folder.exists():
            self._folder.mkdir(0o700)
            sync(self._folder.parent)
            _write(self._producer_ids, msgspec.json.encode(_ProducerIdsFile(1, 0)))
        for path in filter(Path.exists, (self._broker_configs, self._access)):
            _expect(path)
        return self.read()

    def read(self) -> StoredMetadata:
        """Is `load` that changes nothing."""
        for path in (self._broker_configs, self._access):
            if (marker := path.with_suffix(_EXPECTED)).exists() and not path.exists():
                raise StoreError(f"{path} is missing; restore it from a copy, or remove {marker.name} to do without it")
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
                    tuple(PartitionState(**msgspec.structs.asdict(state)) for state in file.partitions),
                    file.configs,
                ),
                self._epoch_raises - file.epoch_raises,
            )
            for file in sorted(files, key=lambda file: file.name)
        ]

    def _path(self, topic: Topic, suffix: str = "json") -> Path:
        return self._folder / f"topic-{topic.topic_id.hex}.{suffix}"

    async def _save(self, path: Path, content: Any) -> None:
        await self._run(lambda: _write(path, msgspec.json.encode(content)))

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


def _expect(path: Path) -> None:
    with suppress(OSError):  # the next start tries again
        path.with_suffix(_EXPECTED).touch(FILE_MODE)


def _write(path: Path, data: bytes) -> None:
    members = data.removesuffix(b"}")
    write_atomically(path, b'%s,"crc32c":%d}' % (members, crc32c(members)))


def _with_epochs_raised(topic: Topic, by: int) -> Topic:
    states = tuple(state._replace(leader_epoch=state.leader_epoch + by) for state in topic.partitions)
    return replace(topic, partitions=states)


def _read(path: Path, layout: type[T]) -> T:
    data = path.read_bytes()
    content = decode_versioned(data, layout, str(path))
    if (found := _CHECKSUM.search(data)) and int(found[1]) != crc32c(data[: found.start()]):
        raise DamagedFileError(
            f'{path} is damaged: it fails its checksum; restore it from a copy, or correct it and remove its "crc32c"'
        )
    return content
