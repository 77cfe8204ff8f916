"""Record batches to their partitions' leaders, and offsets for a consumer group that has no members."""

from collections.abc import Mapping, Sequence

from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.client.cluster import GROUP, Cluster, TopicPartition
from emberlog_common.kafka.client.errors import raise_on_error, require_answers
from emberlog_common.kafka.protocol.codec import Message, kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.records.compression import Buffer
from emberlog_common.kafka.records.record import Record, build_batch

_ALL_REPLICAS = -1


def produce(
    cluster: Cluster, batches: Mapping[TopicPartition, Buffer], transactional_id: str | None = None
) -> dict[TopicPartition, Message]:
    """Returns each partition's answer once every batch is committed. With sequence numbers, nothing is stored twice."""
    pending, stored = dict(batches), {}

    def attempt() -> None:
        for leader, topics in cluster.by_leader(pending).items():
            request = {
                "transactional_id": transactional_id,
                "acks": _ALL_REPLICAS,
                "timeout": int(cluster.connection.request_timeout * 1000),
                "topic_data": [
                    {
                        "name": topic,
                        "partition_data": [
                            {"index": index, "records": pending[TopicPartition(topic, index)]} for index in indexes
                        ],
                    }
                    for topic, indexes in topics.items()
                ],
            }
            for topic in leader.call(kafka_api("produce"), 9, request).responses:
                for answer in topic.partition_responses:
                    partition = TopicPartition(topic.name, answer.index)
                    needs = f"Write on the topic {topic.name}"
                    raise_on_error(answer.error_code, f"{partition} refused a write", answer.error_message, needs=needs)
                    del pending[partition]
                    stored[partition] = answer
        require_answers(batches, stored)

    cluster.retrying(attempt)
    return stored


def append(cluster: Cluster, topic: str, records: Sequence[tuple[bytes | None, bytes]]) -> None:
    """Writes keys and values to a topic's first partition, at least once."""
    if records:
        now = wall_clock_ms()
        batch = build_batch(Record(0, now, key, value) for key, value in records)
        produce(cluster, {TopicPartition(topic, 0): batch})


def new_producer(cluster: Cluster) -> tuple[int, int]:
    """The id and epoch of an idempotent producer."""

    def attempt() -> tuple[int, int]:
        request = {"transactional_id": None, "transaction_timeout": 0}
        answer = cluster.any_broker().call(kafka_api("init_producer_id"), 2, request)
        raise_on_error(answer.error_code, "asking for a producer id", needs="Write on any topic")
        return answer.producer_id, answer.producer_epoch

    return cluster.retrying(attempt)


def check_group(cluster: Cluster, group: str) -> None:
    """Raises AccessError if ACLs hide the group. librdkafka would wait for its coordinator until it timed out."""
    cluster.retrying(lambda: cluster.coordinator(GROUP, group))


def commit_offsets(cluster: Cluster, group: str, offsets: Mapping[TopicPartition, int]) -> None:
    """Topics that no longer exist are passed over."""
    topics: dict[str, list[dict[str, int]]] = {}
    for (topic, index), offset in offsets.items():
        topics.setdefault(topic, []).append({"partition_index": index, "committed_offset": offset})
    request = {"group_id": group, "topics": [{"name": name, "partitions": some} for name, some in topics.items()]}

    def attempt() -> None:
        answers = cluster.coordinator(GROUP, group).call(kafka_api("offset_commit"), 8, request).topics
        for topic in answers:
            needs = f"Read on the group {group} and the topic {topic.name}"
            for partition in topic.partitions:
                if partition.error_code != ErrorCode.unknown_topic_or_partition:
                    raise_on_error(partition.error_code, f"the group {group}", needs=needs)
        answered = (TopicPartition(topic.name, each.partition_index) for topic in answers for each in topic.partitions)
        require_answers(offsets, answered)

    cluster.retrying(attempt)
