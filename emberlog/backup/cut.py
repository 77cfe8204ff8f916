"""The moment that a backup shows: an end offset in every partition, and a batch in every checkpoint.

Commits are held while they are noted. So no transaction is half marked, and no query gets ahead of its sink's log.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from uuid import UUID, uuid4

from emberlog.backup.checkpoints import find_checkpoints
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.errors import raise_on_error
from emberlog_common.kafka.client.reading import LATEST, list_offsets
from emberlog_common.kafka.protocol.codec import Message
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.protocol.extensions import HOLD_COMMITS
from emberlog_connectors.spark_internals.checkpoint_layout import LastBatches, last_batches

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
