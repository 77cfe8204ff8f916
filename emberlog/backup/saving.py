"""Takes a backup over the wire, so it works the same for one broker and for a cluster, near or far."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from emberlog.admin.access import acls_in, on_the_wire
from emberlog.backup.cut import copy_checkpoint, take_cut
from emberlog.backup.files import (
    FORMAT_VERSION,
    BackupError,
    BackupManifest,
    FileDigest,
    SavedAccess,
    SavedPartition,
    SavedTopic,
    filling,
    log_file,
    reporting_os_errors,
    sync_folders,
    write_file,
    write_manifest,
)
from emberlog_common.kafka.acls import Acl, AclFilter
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.errors import raise_on_error
from emberlog_common.kafka.client.reading import EARLIEST, list_offsets
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.codec import Message, kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.ranges import OffsetsDeletedError, RangeReader
from emberlog_common.kafka.topics import describe_settings
from emberlog_connectors.spark_internals.checkpoint_layout import is_query

_BROKER_RESOURCE = 4
_SET_ON_TOPIC = 1
_PRODUCER_ID_MARGIN = 1_000_000  # for the ids in use by producers that have yet to write

_NEEDS = "Describe on the cluster"


def back_up(
    connection: Connection, folder: Path, checkpoints: Sequence[Path], report: Callable[[int, int], object]
) -> BackupManifest:
    """`report` is told how many offsets are copied, and of how many."""
    with reporting_os_errors("write the backup"), Cluster(connection) as cluster:
        if not cluster.is_emberlog():
            raise BackupError(
                f"a backup needs Emberlog's own broker, which can hold commits still while it is cut, and the broker "
                f"at {connection.bootstrap_servers} is not one"
            )
        if any(folder.resolve().is_relative_to(path.resolve()) for path in checkpoints):
            raise BackupError(f"{folder} lies among the checkpoints that it would hold")
        with filling(folder):
            taken_ms, cut = time.time_ns() // 1_000_000, take_cut(cluster, checkpoints)
            _refuse_hidden_topics(cluster, {topic.name for topic in cut.topics})
            files: dict[str, FileDigest] = {}
            for name, (path, batches) in cut.checkpoints.items():
                copied = copy_checkpoint(path, batches, folder / "checkpoints" / name)
                files |= {copy.relative_to(folder).as_posix(): file for copy, file in copied.items()}
            logs = _LogCopier(cluster, folder, cut.ends, report)
            topics = logs.copy_all(cut.topics)
            broker_settings = describe_settings(cluster, "", _BROKER_RESOURCE)
            manifest = BackupManifest(
                version=FORMAT_VERSION,
                taken_ms=taken_ms,
                next_producer_id=max(logs.last_producer_id, _last_producer_id(cluster)) + _PRODUCER_ID_MARGIN,
                broker_configs={name: entry.value for name, entry in broker_settings.items()},
                access=_read_access(cluster),
                topics=topics,
                checkpoints={
                    name: batches.committed for name, (path, batches) in cut.checkpoints.items() if is_query(path)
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
        self.files: dict[str, FileDigest] = {}
        self.last_producer_id = 0

    def copy_all(self, topics: list[Message]) -> list[SavedTopic]:
        """Compacted topics go first, before the cleaner can drop a record for one that came after the cut."""
        settings = {topic.name: describe_settings(self._cluster, topic.name).values() for topic in topics}

        def is_compacted(topic: Message) -> bool:
            return any(one.name == "cleanup.policy" and "compact" in one.value for one in settings[topic.name])

        saved = []
        for topic in sorted(topics, key=lambda topic: (not is_compacted(topic), topic.name)):
            configs = {one.name: one.value for one in settings[topic.name] if one.config_source == _SET_ON_TOPIC}
            partitions = sorted(topic.partitions, key=lambda partition: partition.partition_index)
            saved.append(SavedTopic(topic.name, topic.topic_id, configs, [self._copy(topic, p) for p in partitions]))
        return saved

    def _copy(self, topic: Message, partition: Message) -> SavedPartition:
        name = TopicPartition(topic.name, partition.partition_index)
        file, end = log_file(*name), self._ends[name]
        while True:
            start = min(self._earliest(name), end) if end else 0
            saved = SavedPartition(partition.leader_epoch, start, end)
            try:
                self.files[file] = write_file(self._folder / file, self._batches(topic, name, saved))
                break
            except OffsetsDeletedError:  # retention may have overtaken the copy
                if self._earliest(name) <= start:
                    raise
        self._done += end
        return saved

    def _earliest(self, name: TopicPartition) -> int:
        return self._cluster.retrying(lambda: list_offsets(self._cluster, {name: EARLIEST}, committed=False))[name]

    def _batches(self, topic: Message, name: TopicPartition, saved: SavedPartition) -> Iterator[memoryview]:
        reader = RangeReader.of(self._cluster, name, topic.topic_id, committed=False)
        for header, batch in reader.batches(range(saved.start_offset, saved.end_offset)):
            saved.leader_epoch = max(saved.leader_epoch, header.partition_leader_epoch)
            self.last_producer_id = max(self.last_producer_id, header.producer_id)
            yield batch
            self._report(self._done + header.last_offset + 1, self._total)


def _refuse_hidden_topics(cluster: Cluster, seen: set[str]) -> None:
    """A listing passes over the topics that ACLs hide. The brokers' disks show them, and asking by name is refused."""

    def check() -> None:
        for broker in cluster.metadata([]).brokers:
            answer = cluster.broker(broker.node_id).call(kafka_api("describe_log_dirs"), 3, {"topics": None})
            raise_on_error(answer.error_code, f"broker {broker.node_id}", needs="Describe on the cluster")
            cluster.topics({topic.name for folder in answer.results for topic in folder.topics} - seen)

    cluster.retrying(check)


def _last_producer_id(cluster: Cluster) -> int:
    """Each broker hands out ids from a block of its own."""

    def ask(node_id: int) -> int:
        request = {"transactional_id": None, "transaction_timeout": 0}
        answer = cluster.broker(node_id).call(kafka_api("init_producer_id"), 2, request)
        raise_on_error(answer.error_code, "asking for a producer id", needs="IdempotentWrite on the cluster")
        return int(answer.producer_id)

    return cluster.retrying(lambda: max(ask(broker.node_id) for broker in cluster.metadata([]).brokers))


def _read_access(cluster: Cluster) -> SavedAccess:
    return SavedAccess(
        cluster.connection.credentials.broker.protocol,
        cluster.retrying(lambda: _users(cluster)),
        cluster.retrying(lambda: _acls(cluster)),
    )


def _users(cluster: Cluster) -> list[str]:
    answer = cluster.any_broker().call(kafka_api("describe_user_scram_credentials"), 0, {"users": None})
    raise_on_error(answer.error_code, "the users", needs=_NEEDS)
    return [result.user for result in answer.results]


def _acls(cluster: Cluster) -> list[Acl] | None:
    answer = cluster.any_broker().call(kafka_api("describe_acls"), 2, on_the_wire(AclFilter()))
    if answer.error_code == ErrorCode.security_disabled:
        return None
    raise_on_error(answer.error_code, "the ACLs", needs=_NEEDS)
    return acls_in(answer)
