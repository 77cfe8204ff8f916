"""The moment that a backup shows: an end offset in every partition, and a batch in every checkpoint.

Commits are held while they are noted. So no transaction is half marked, and no query gets ahead of its sink's log.

A running query's checkpoint is copied as it was at that batch. Spark only ever adds files for later batches and removes
those of much earlier ones. So the copy may come after the moment that it is to show, if it leaves out what is newer.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from uuid import UUID, uuid4

from emberlog.backup.files import BackupError, FileDigest, read_file, write_file
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.errors import raise_on_error
from emberlog_common.kafka.client.reading import LATEST, list_offsets
from emberlog_common.kafka.protocol.codec import Message
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.protocol.extensions import HOLD_COMMITS
from emberlog_connectors.spark_internals.checkpoint_layout import (
    LastBatches,
    commit_files,
    existed_at,
    first_state_needed,
    is_query,
    last_batches,
)

_HOLD_MS = 5000  # at most: it ends as soon as the offsets are noted
_TRANSACTIONS = "__transaction_state"
# What points at something is cut before it: a group's offsets point at records, and records at their schemas.
_TURN = {"__consumer_offsets": 0, "_schemas": 2}


class Cut(NamedTuple):
    topics: list[Message]  # as Metadata describes them
    ends: dict[TopicPartition, int]
    checkpoints: dict[str, tuple[Path, LastBatches]]


def take_cut(cluster: Cluster, checkpoints: Sequence[Path]) -> Cut:
    def attempt() -> Cut:
        hold_id, brokers = uuid4(), sorted(broker.node_id for broker in cluster.metadata([]).brokers)
        try:
            for node_id in brokers:
                _hold(cluster, node_id, hold_id, _HOLD_MS)
            cut = _note(cluster, checkpoints)
        except BaseException:
            cluster.close()
            for node_id in brokers:
                with suppress(OSError, EmberlogError):
                    _hold(cluster, node_id, hold_id, 0)
            raise
        held = {index for node_id in brokers for index in _hold(cluster, node_id, hold_id, 0)}
        if any(topic == _TRANSACTIONS and index not in held for topic, index in cut.ends):
            raise ProtocolError(ErrorCode.coordinator_not_available, "a transaction coordinator could not be held")
        return cut

    return cluster.retrying(attempt)


def _hold(cluster: Cluster, node_id: int, hold_id: UUID, duration_ms: int) -> list[int]:
    answer = cluster.broker(node_id).call(HOLD_COMMITS, 0, {"hold_id": hold_id, "duration_ms": duration_ms})
    raise_on_error(answer.error_code, f"broker {node_id}", answer.error_message, needs="ClusterAction on the cluster")
    return list(answer.partitions)


def _note(cluster: Cluster, checkpoints: Sequence[Path]) -> Cut:
    batches = {name: (path, last_batches(path)) for name, path in find_checkpoints(checkpoints).items()}
    topics = cluster.metadata().topics
    ends: dict[TopicPartition, int] = {}
    for turn in range(3):
        due = [topic for topic in topics if _TURN.get(topic.name, 1) == turn]
        names = [TopicPartition(topic.name, one.partition_index) for topic in due for one in topic.partitions]
        ends |= list_offsets(cluster, dict.fromkeys(names, LATEST), committed=False)
    return Cut(topics, ends, batches)


def find_checkpoints(folders: Iterable[Path]) -> dict[str, Path]:
    """Each folder is a checkpoint, or holds some. An App's is listed beside those of its queries, which lie in it."""
    found: dict[str, Path] = {}
    for given in folders:
        if not given.is_dir():
            raise BackupError(f"{given} is not a directory")
        root = given.resolve()
        base = root.parent if is_query(root) or _is_app(root) else root
        for folder, inner, _ in os.walk(root, onerror=_unless_gone, followlinks=True):
            if is_query(path := Path(folder)):
                inner.clear()
            elif not _is_app(path):
                continue
            if not found.setdefault(name := path.relative_to(base).as_posix(), path).samefile(path):
                raise BackupError(f"two checkpoints are named {name}: {found[name]} and {path}")
    return dict(sorted(found.items()))


def copy_checkpoint(source: Path, batches: LastBatches, target: Path) -> dict[Path, FileDigest]:
    """A state folder is copied before its SSTs folder: Spark uploads a snapshot's SST files before the snapshot."""
    copied: dict[Path, FileDigest] = {}
    needed = commit_files(source, batches)
    for folder, inner, names in os.walk(source, onerror=_unless_gone):
        if not is_query(source):
            inner.clear()
        paths = [path for name in names if existed_at((path := Path(folder, name)).relative_to(source), batches)]
        needed += first_state_needed(paths)
        for path in paths:
            copy = target / path.relative_to(source)
            try:
                copied[copy] = write_file(copy, read_file(path))
            except FileNotFoundError:
                copy.unlink(missing_ok=True)
    if not all(path.exists() for path in needed):
        raise BackupError(
            f"the query removed batch {batches.committed} from {source} during the copy: "
            "raise spark.sql.streaming.minBatchesToRetain, or stop the query for the backup"
        )
    return copied


def _unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _is_app(folder: Path) -> bool:
    return (folder / "emberlog.json").is_file()
