"""Takes a backup over the wire, so it works the same for one broker and for a cluster, near or far."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from emberlog.backup.access import read_access
from emberlog.backup.checkpoints import copy_checkpoint
from emberlog.backup.cut import take_cut
from emberlog.backup.files import CHUNK_BYTES, failing_as, filling, sync_folders, write_file
from emberlog.backup.manifest import (
    FORMAT_VERSION,
    BackupError,
    File,
    Manifest,
    SavedPartition,
    SavedTopic,
    log_file,
    write_manifest,
)
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.errors import raise_on_error
from emberlog_common.kafka.client.reading import EARLIEST, fetch, list_offsets
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.api import kafka_api
from emberlog_common.kafka.protocol.codec import Message
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.records.batch import iter_headers
from emberlog_connectors.spark_internals.checkpoint_layout import is_query

_TOPIC, _BROKER = 2, 4  # kinds of resource
_SET_ON_TOPIC = 1
_PRODUCER_ID_MARGIN = 1_000_000  # for the ids in use by producers that have yet to write


def back_up(
    connection: Connection, folder: Path, checkpoints: Sequence[Path], report: Callable[[int, int], object]
) -> Manifest:
    """`report` is told how many offsets are copied, and of how many."""
    with failing_as("write the backup"), Cluster(connection) as cluster:
        if any(folder.resolve().is_relative_to(path.resolve()) for path in checkpoints):
            raise BackupError(f"{folder} lies among the checkpoints that it would hold")
        with filling(folder):
            taken_ms, cut = time.time_ns() // 1_000_000, take_cut(cluster, checkpoints)
            _refuse_hidden_topics(cluster, {topic.name for topic in cut.topics})
            files: dict[str, File] = {}
            for name, (path, position) in cut.positions.items():
                copied = copy_checkpoint(path, position, folder / "checkpoints" / name)
                files |= {copy.relative_to(folder).as_posix(): file for copy, file in copied.items()}
            logs = _LogCopier(cluster, folder, cut.ends, report)
            topics = logs.copy_all(cut.topics)
            manifest = Manifest(
                version=FORMAT_VERSION,
                taken_ms=taken_ms,
                next_producer_id=max(logs.last_producer_id, _last_producer_id(cluster)) + _PRODUCER_ID_MARGIN,
                broker_configs={entry.name: entry.value for entry in _settings(cluster, _BROKER, "")},
                access=read_access(cluster),
                topics=topics,
                checkpoints={
                    name: position.committed for name, (path, position) in cut.positions.items() if is_query(path)
                },
                files=files | logs.files,
            )
            sync_folders(folder)
            write_manifest(folder, manifest)
            return manifest


class _LogCopier:
    def __init__(
        self, cluster: Cluster, folder: Path, ends: dict[TopicPartition, int], report: Callable[[int, int], object]
    ) -> None:
        self._cluster, self._folder, self._ends, self._report = cluster, folder, ends, report
        self._done, self._total = 0, sum(ends.values())
        self.files: dict[str, File] = {}
        self.last_producer_id = 0

    def copy_all(self, topics: list[Message]) -> list[SavedTopic]:
        """Compacted topics go first, before the cleaner can drop a record for one that came after the cut."""
        settings = {topic.name: _settings(self._cluster, _TOPIC, topic.name) for topic in topics}

        def is_compacted(topic: Message) -> bool:
            return any(one.name == "cleanup.policy" and "compact" in one.value for one in settings[topic.name])

        saved = []
        for topic in sorted(topics, key=lambda topic: (not is_compacted(topic), topic.name)):
            configs = {one.name: one.value for one in settings[topic.name] if one.config_source == _SET_ON_TOPIC}
            partitions = sorted(topic.partitions, key=lambda partition: partition.partition_index)
            saved.append(SavedTopic(topic.name, topic.topic_id, configs, [self._copy(topic, p) for p in partitions]))
        return saved

    def _copy(self, topic: Message, partition: Message) -> SavedPartition:
        name, start = TopicPartition(topic.name, partition.partition_index), 0
        file, end = log_file(*name), self._ends[name]
        while True:
            start = min(self._earliest(name), end) if end else 0
            saved = SavedPartition(partition.leader_epoch, start, end)
            try:
                self.files[file] = write_file(self._folder / file, self._batches(topic, name, saved))
                break
            except ProtocolError as error:  # retention may have overtaken the copy
                if error.code != ErrorCode.offset_out_of_range or self._earliest(name) <= start:
                    raise
        self._done += end
        return saved

    def _earliest(self, name: TopicPartition) -> int:
        return self._cluster.retrying(lambda: list_offsets(self._cluster, {name: EARLIEST}, committed=False))[name]

    def _batches(self, topic: Message, name: TopicPartition, saved: SavedPartition) -> Iterator[memoryview]:
        offset = saved.start_offset

        def read() -> memoryview:
            chunk = fetch(self._cluster, name, topic.topic_id, offset, CHUNK_BYTES, committed=False)
            if not len(chunk.batches) and chunk.readable_end < saved.end_offset:
                raise ProtocolError(ErrorCode.offset_not_available, f"{name} has not reached offset {offset}")
            return memoryview(chunk.batches)

        while offset < saved.end_offset:
            batches, length = self._cluster.retrying(read), 0
            for position, header in iter_headers(batches):
                if header.base_offset >= saved.end_offset:
                    break
                offset, length = header.last_offset + 1, position + header.size
                saved.leader_epoch = max(saved.leader_epoch, header.partition_leader_epoch)
                self.last_producer_id = max(self.last_producer_id, header.producer_id)
            if not length:
                return  # compaction left nothing in the rest
            yield batches[:length]
            self._report(self._done + offset, self._total)


def _refuse_hidden_topics(cluster: Cluster, seen: set[str]) -> None:
    """A listing passes over the topics that ACLs hide. The brokers' disks show them, and asking by name is refused."""

    def check() -> None:
        for broker in cluster.metadata([]).brokers:
            answer = cluster.broker(broker.node_id).call(kafka_api("describe_log_dirs"), 3, {"topics": None})
            raise_on_error(answer.error_code, f"broker {broker.node_id}", needs="Describe on the cluster")
            cluster.topics({topic.name for folder in answer.results for topic in folder.topics} - seen)

    cluster.retrying(check)


def _settings(cluster: Cluster, kind: int, name: str) -> list[Message]:
    def describe() -> list[Message]:
        request = {"resources": [{"resource_type": kind, "resource_name": name, "configuration_keys": None}]}
        (result,) = cluster.any_broker().call(kafka_api("describe_configs"), 4, request).results
        raise_on_error(result.error_code, f"the settings of {name or 'the brokers'}", result.error_message)
        return list(result.configs)

    return cluster.retrying(describe)


def _last_producer_id(cluster: Cluster) -> int:
    """Each broker hands out ids from a block of its own."""

    def ask(node_id: int) -> int:
        request = {"transactional_id": None, "transaction_timeout": 0}
        answer = cluster.broker(node_id).call(kafka_api("init_producer_id"), 2, request)
        raise_on_error(answer.error_code, "asking for a producer id", needs="IdempotentWrite on the cluster")
        return int(answer.producer_id)

    return cluster.retrying(lambda: max(ask(broker.node_id) for broker in cluster.metadata([]).brokers))
