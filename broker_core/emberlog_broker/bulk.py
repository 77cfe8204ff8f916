"""Append files of record batches to a data directory that no broker is using: all of them, or none."""

import asyncio
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from emberlog_broker.log.checkpoints import begin_journal, end_journal
from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.log.disk import FilePool, PooledFile
from emberlog_broker.log.errors import CorruptLogError, StorageError
from emberlog_broker.log.partition.log import Log
from emberlog_broker.log.segments.scanning import walk_batches
from emberlog_broker.log.steps import run_side_by_side
from emberlog_broker.metadata.embedded_store import EmbeddedStore
from emberlog_broker.metadata.store import ALL_BROKERS, StoreError
from emberlog_broker.metadata.topic_rules import TopicRules
from emberlog_broker.metadata.topics import PartitionState, Topic, check_topic_name
from emberlog_broker.settings.broker_table import MAX_PARTITIONS_PER_REQUEST
from emberlog_broker.settings.resolution import BrokerSettings
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.records.validation import validate_produced

_INTERNAL_TOPICS = ("__consumer_offsets", "__transaction_state", "__cluster_metadata")


class BulkAppendError(EmberlogError):
    pass


class StagedFile(NamedTuple):
    """Whole batches with no producer id, one after another. Their offsets are assigned on append."""

    topic: str
    partition: int
    path: Path | str


def append_files(
    path: Path | str, staged: Sequence[StagedFile], partitions_if_new: Mapping[str, int] | None = None
) -> dict[tuple[str, int], range]:
    """Returns the offsets that each partition gained, once they are on disk.

    The directory and missing topics are created, the topics with `partitions_if_new`, or else as many partitions as
    the files need. After a crash, readers see nothing of the append; a topic that it created may remain, empty.
    """
    with DataDirectory(path) as directory:
        return asyncio.run(_BulkAppend(directory).run(staged, partitions_if_new or {}))


class _BulkAppend:
    def __init__(self, directory: DataDirectory) -> None:
        self._directory, self._store = directory, EmbeddedStore(directory.path)
        self._topics: dict[str, Topic] = {}

    async def run(self, staged: Sequence[StagedFile], counts: Mapping[str, int]) -> dict[tuple[str, int], range]:
        await self._load()
        needed = dict(sorted((file.topic, file.partition + 1) for file in staged)) | dict(counts)
        if internal := needed.keys() & _INTERNAL_TOPICS:
            raise BulkAppendError(f"topic {min(internal)} is internal: only the broker writes to it")
        new = [self._add_topic(name, count) for name, count in needed.items() if name not in self._topics]
        for file in staged:
            self._check(file)
        try:
            for topic in new:
                for partition in range(len(topic.partitions)):  # first, or a kill would leave folders missing
                    self._open(topic.name, partition, exists=False)
                self._directory.sync_folders()
                await self._store.save_topic(topic)
            return self._append(staged)
        except BaseException:
            for topic in new:
                with suppress(EmberlogError):
                    await self._delete(topic)
            raise

    async def _load(self) -> None:
        stored = await self._store.load()
        scopes = (stored.broker_configs.get(scope, {}) for scope in (str(self._directory.node_id), ALL_BROKERS))
        self._settings = BrokerSettings({}, *scopes)
        # A broker would raise the epochs after a crash, but our clean stop will hide that there was one.
        topics = stored.topics if self._directory.was_clean else await self._store.raise_epochs(stored.topics)
        self._topics = {topic.name: topic for topic in topics}

    def _add_topic(self, name: str, count: int) -> Topic:
        check_topic_name(name)
        if not 1 <= count <= MAX_PARTITIONS_PER_REQUEST:
            raise BulkAppendError(f"topic {name} needs 1 to {MAX_PARTITIONS_PER_REQUEST} partitions, not {count}")
        for other in self._topics:
            if other.replace(".", "_") == name.replace(".", "_"):
                raise BulkAppendError(f"topic {name} collides with {other}: '.' and '_' count as the same")
        node = self._directory.node_id
        self._topics[name] = Topic(name, uuid.uuid4(), (PartitionState(node, 0, (node,), (node,)),) * count, {})
        return self._topics[name]

    def _check(self, file: StagedFile) -> None:
        partitions = self._topics[file.topic].partitions
        if not 0 <= file.partition < len(partitions):
            raise BulkAppendError(f"topic {file.topic} has {len(partitions)} partitions, so no {file.partition}")
        if partitions[file.partition].replicas != (self._directory.node_id,):
            raise BulkAppendError(f"topic {file.topic} has replicas elsewhere: write to it through its brokers")

    def _open(self, name: str, partition: int, *, exists: bool = True) -> Log:
        topic = self._topics[name]
        config = TopicRules.of(topic, self._settings).log
        return self._directory.open_log(name, partition, topic.topic_id, config, exists=exists)

    def _append(self, staged: Sequence[StagedFile]) -> dict[tuple[str, int], range]:
        directory = self._directory
        logs = {key: self._open(*key) for key in dict.fromkeys(file[:2] for file in staged)}
        starts = {key: log.log_end_offset for key, log in logs.items()}
        _flush(logs)  # what the journal takes as given must outlast it
        try:
            begin_journal(directory.path, starts)
            for file in staged:
                self._append_file(file, logs[file[:2]])
            _flush(logs)
            end_journal(directory.path)
        except BaseException as error:
            with suppress(EmberlogError, OSError):  # the journal stays, and the next to lock the directory undoes it
                directory.undo_append(starts)
            if isinstance(error, OSError):
                raise StorageError.of("append to", directory.path, error) from error
            raise
        return {key: range(starts[key], log.log_end_offset) for key, log in logs.items()}

    def _append_file(self, file: StagedFile, log: Log) -> None:
        topic = self._topics[file.topic]
        rules, epoch = TopicRules.of(topic, self._settings).batches, topic.partitions[file.partition].leader_epoch
        for batch in _read_batches(Path(file.path)):
            checked, header = validate_produced(batch, rules, log.context.clock())
            if header.producer_id >= 0:
                raise BulkAppendError(f"{file.path} has a batch with a producer id, which only a broker can take")
            log.append(checked, max(epoch, log.epochs.latest or 0))

    async def _delete(self, topic: Topic) -> None:
        with suppress(StoreError):  # the failure may have come before the topic was saved
            await self._store.delete_topic(topic)
        for partition in range(len(topic.partitions)):
            if (topic.name, partition) in self._directory.logs:
                self._directory.delete_log(topic.name, partition)
        await self._store.forget_topic(topic)


def _flush(logs: Mapping[tuple[str, int], Log]) -> None:
    if errors := run_side_by_side([log.flush() for log in logs.values()]):
        raise errors[0]


def _read_batches(path: Path) -> Iterator[memoryview]:
    try:
        for batch, _ in walk_batches(PooledFile(path, FilePool(), writable=False)):
            yield batch
    except CorruptLogError as error:
        raise BulkAppendError(f"the staged file {path} is damaged at byte {error.position}: {error.reason}") from None
    except OSError as error:
        raise StorageError.of("read", path, error) from error
