"""Offsets and record batches from a partition's leader."""

import os
import time
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol
from uuid import UUID

from emberlog_common.kafka.client.broker_socket import THROTTLED_PATIENCE
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.errors import BrokerUnavailableError, raise_on_error, require_answers
from emberlog_common.kafka.client.objects import read_blocks
from emberlog_common.kafka.protocol.codec import Message, kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.protocol.extensions import LOCATE, machine_identity
from emberlog_common.kafka.records.compression import Buffer

LATEST, EARLIEST, EARLIEST_LOCAL = -1, -2, -4

_CONSUMER = -1
_MAYBE_DELETED = (ErrorCode.unknown_topic_or_partition, ErrorCode.unknown_topic_id, ErrorCode.inconsistent_topic_id)
# A broker that has just started may not know a topic yet, so it is asked a few times before the topic counts as gone.
_DOUBTS = 6
# Some versions of Kafka give a read from tiered storage only as long as the fetch may wait.
_REMOTE_READ_SECONDS = 10


class Chunk(NamedTuple):
    """Batches from the one that holds the offset asked for. Both ways of reading give this."""

    batches: Buffer
    aborted: list[tuple[int, int]]  # (producer id, first offset)
    readable_end: int  # the high watermark, or the last stable offset


class FileRange(Protocol):
    @property
    def path(self) -> str | os.PathLike[str]: ...
    @property
    def device(self) -> int: ...
    @property
    def inode(self) -> int: ...
    @property
    def position(self) -> int: ...
    @property
    def length(self) -> int: ...


def list_offsets(cluster: Cluster, times: Mapping[TopicPartition, int], committed: bool) -> dict[TopicPartition, int]:
    """Each time is LATEST, EARLIEST or milliseconds. A partition with no record at or after its time gives -1."""
    offsets = {}
    for leader, topics in cluster.by_leader(times).items():
        wanted = [
            {
                "name": topic,
                "partitions": [
                    {"partition_index": index, "timestamp": times[TopicPartition(topic, index)]} for index in indexes
                ],
            }
            for topic, indexes in topics.items()
        ]
        request = {"replica_id": _CONSUMER, "isolation_level": int(committed), "topics": wanted}
        version = 8 if EARLIEST_LOCAL in times.values() else 6
        for topic in leader.call(kafka_api("list_offsets"), version, request).topics:
            for answer in topic.partitions:
                partition = TopicPartition(topic.name, answer.partition_index)
                raise_on_error(answer.error_code, str(partition))
                if answer.offset >= 0 or times[partition] >= 0:  # every log has a start and an end
                    offsets[partition] = answer.offset
    require_answers(times, offsets)
    return offsets


def offset_ranges(cluster: Cluster, partitions: Collection[TopicPartition]) -> dict[TopicPartition, range]:
    """Returns the committed offsets that each partition holds now."""
    starts, ends = (
        cluster.retrying(partial(list_offsets, cluster, dict.fromkeys(partitions, at), committed=True))
        for at in (EARLIEST, LATEST)
    )
    return {each: range(starts[each], max(starts[each], ends[each])) for each in partitions}


def read_chunk(
    cluster: Cluster,
    partition: TopicPartition,
    topic_id: UUID | None,
    offsets: range,
    max_bytes: int = 4 * 2**20,
    *,
    committed: bool,
    direct: bool = False,
) -> Chunk | None:
    """Returns None if the range's start, or the topic, is not in the log. `direct` tries the leader's files first."""
    doubts = 0

    def attempt() -> Chunk | None:
        nonlocal doubts
        try:
            chunk = read_directly(cluster, partition, topic_id, offsets, max_bytes, committed) if direct else None
            return chunk or fetch(cluster, partition, topic_id, offsets.start, max_bytes, committed)
        except ProtocolError as refusal:
            doubts += refusal.code in _MAYBE_DELETED
            if refusal.code is ErrorCode.kafka_storage_error:
                hint = f"{refusal} (reading from offset {offsets.start}; the broker's log has the cause)"
                raise ProtocolError(refusal.code, hint) from None
            if refusal.code is ErrorCode.offset_out_of_range or doubts == _DOUBTS:
                return None
            raise

    return cluster.retrying(attempt)


def fetch(
    cluster: Cluster, partition: TopicPartition, topic_id: UUID | None, offset: int, max_bytes: int, committed: bool
) -> Chunk:
    """Reads over the wire, without waiting for new records. The chunk is empty only if there is nothing to read."""
    for wait in (0, min(_REMOTE_READ_SECONDS, cluster.connection.request_timeout / 2)):
        answer = _fetch_once(cluster, partition, topic_id, offset, max_bytes, committed, wait)
        end = answer.last_stable_offset if committed else answer.high_watermark
        # Only from Emberlog does no record mean that compaction took the rest. Kafka may just have run out of time.
        if answer.records or offset >= end or cluster.leader(partition).supports(LOCATE):
            aborted = [(each.producer_id, each.first_offset) for each in answer.aborted_transactions or ()]
            return Chunk(answer.records or b"", aborted, end)
    advice = "if they are in tiered storage, raise the brokers' remote.fetch.max.wait.ms"
    raise ProtocolError(
        ErrorCode.request_timed_out, f"{partition} gave no records at offset {offset} of {end}; {advice}"
    )


def _fetch_once(
    cluster: Cluster,
    partition: TopicPartition,
    topic_id: UUID | None,
    offset: int,
    max_bytes: int,
    committed: bool,
    wait: float,
) -> Message:
    """Asks by topic id where it can, so a recreated topic is never mistaken. It waits out a throttle."""
    leader, api = cluster.leader(partition), kafka_api("fetch")
    deadline = time.monotonic() + THROTTLED_PATIENCE * cluster.connection.patience
    while True:
        wanted = {"partition": partition.partition, "fetch_offset": offset, "partition_max_bytes": max_bytes}
        request = {
            "max_wait": int(wait * 1000),
            "min_bytes": 1,
            "max_bytes": max_bytes,
            "isolation_level": int(committed),
            "topics": [{"topic": partition.topic, "topic_id": topic_id, "partitions": [wanted]}],
        }
        response = leader.call(api, 13 if topic_id and leader.supports(api, 13) else 12, request)
        raise_on_error(response.error_code, str(partition))
        for answer in (each for topic in response.responses for each in topic.partitions):
            raise_on_error(answer.error_code, str(partition), needs=f"Read on the topic {partition.topic}")
            return answer
        if not response.throttle_time:
            require_answers([partition], [])
        if time.monotonic() >= deadline:
            raise BrokerUnavailableError(
                f"every read of {partition} is throttled: raise the client's consumer_byte_rate"
            )
        max_bytes = max(max_bytes // 2, 1)  # Kafka withholds the whole of an answer that would break the quota


def read_directly(
    cluster: Cluster, partition: TopicPartition, topic_id: UUID | None, offsets: range, max_bytes: int, committed: bool
) -> Chunk | None:
    """Reads the leader's own files or objects. None if they are out of reach or no longer those that it named."""
    leader = cluster.leader(partition)
    # Files know nothing of ACLs, so a client that has said who it is reads over the wire.
    if not leader.supports(LOCATE) or cluster.connection.credentials.broker.protocol != "PLAINTEXT":
        return None
    request = {
        "topic": partition.topic,
        "partition": partition.partition,
        "start_offset": offsets.start,
        "end_offset": offsets.stop,
        "isolation_level": int(committed),
        "max_bytes": max_bytes,
    }
    answer = leader.call(LOCATE, 0, request)
    if answer.error_code in (ErrorCode.cluster_authorization_failed, ErrorCode.topic_authorization_failed):
        return None
    if topic_id and answer.topic_id and answer.topic_id != topic_id:
        raise_on_error(ErrorCode.inconsistent_topic_id, str(partition))
    raise_on_error(answer.error_code, str(partition), answer.error_message)
    if answer.url:
        batches = read_blocks(answer.url, answer.blocks)
    else:
        batches = read_ranges(answer.ranges) if answer.machine == machine_identity() else None
    if batches is None:
        return None
    aborted = [(each.producer_id, each.first_offset) for each in answer.aborted_transactions]
    return Chunk(batches, aborted, answer.last_stable_offset if committed else answer.high_watermark)


def read_ranges(ranges: Sequence[FileRange]) -> bytes | None:
    """None if any file is missing, replaced or shorter than it was."""
    parts = []
    for wanted in ranges:
        try:
            with open(wanted.path, "rb", buffering=0) as segment:  # noqa: PTH123
                status = os.fstat(segment.fileno())
                if (status.st_dev, status.st_ino) != (wanted.device, wanted.inode):
                    return None
                parts.append(os.pread(segment.fileno(), wanted.length, wanted.position))
        except OSError:
            return None
        if len(parts[-1]) != wanted.length:
            return None
    return b"".join(parts)
