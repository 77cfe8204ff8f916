"""Offsets for a consumer group that has no members."""

from collections.abc import Mapping

from emberlog_common.kafka.client.cluster import GROUP, Cluster, TopicPartition
from emberlog_common.kafka.client.errors import raise_on_error
from emberlog_common.kafka.protocol.api import kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode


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
        for topic in cluster.coordinator(GROUP, group).call(kafka_api("offset_commit"), 8, request).topics:
            needs = f"Read on the group {group} and the topic {topic.name}"
            for partition in topic.partitions:
                if partition.error_code != ErrorCode.unknown_topic_or_partition:
                    raise_on_error(partition.error_code, f"the group {group}", needs=needs)

    cluster.retrying(attempt)
