"""Record batches to their partitions' leaders."""

from collections.abc import Mapping

from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.errors import raise_on_error
from emberlog_common.kafka.protocol.api import kafka_api
from emberlog_common.kafka.records.compression import Buffer

_ALL_REPLICAS = -1


def produce(cluster: Cluster, batches: Mapping[TopicPartition, Buffer], transactional_id: str | None = None) -> None:
    """Returns once every batch is committed. The batches carry sequence numbers, so a resend stores nothing twice."""
    pending = dict(batches)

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

    cluster.retrying(attempt)


def new_producer(cluster: Cluster) -> tuple[int, int]:
    """The id and epoch of an idempotent producer."""

    def attempt() -> tuple[int, int]:
        request = {"transactional_id": None, "transaction_timeout": 0}
        answer = cluster.any_broker().call(kafka_api("init_producer_id"), 2, request)
        raise_on_error(answer.error_code, "asking for a producer id", needs="Write on any topic")
        return answer.producer_id, answer.producer_epoch

    return cluster.retrying(attempt)
