"""Kafka's ordinary transactions, as plain values: one process may write a transaction and another commit it.

Each transaction begins with a new epoch of its id. That ends whatever the id had open, and fences all who wrote it.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from emberlog_common.kafka.client.cluster import TRANSACTION, Cluster, TopicPartition
from emberlog_common.kafka.client.errors import raise_on_error, require_answers
from emberlog_common.kafka.protocol.codec import Message, kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode

_SHORTEST_TIMEOUT_MS = 1000


class Transaction(NamedTuple):
    transactional_id: str
    producer_id: int
    producer_epoch: int

    @classmethod
    def begin(cls, cluster: Cluster, id: str, timeout_ms: int) -> Self:
        """Returns once the id's last transaction has its markers. A timeout that the broker refuses is halved."""

        def attempt() -> Message:
            nonlocal timeout_ms
            while True:
                request = {"transactional_id": id, "transaction_timeout": timeout_ms}
                answer = cluster.coordinator(TRANSACTION, id).call(kafka_api("init_producer_id"), 2, request)
                if answer.error_code != ErrorCode.invalid_transaction_timeout or timeout_ms <= _SHORTEST_TIMEOUT_MS:
                    _raise_on_error(answer.error_code, id)
                    return answer
                timeout_ms //= 2

        begun = cluster.retrying(attempt)
        return cls(id, begun.producer_id, begun.producer_epoch)

    def add_partitions(self, cluster: Cluster, partitions: Iterable[TopicPartition]) -> None:
        wanted = list(partitions)
        request = {f"v3_and_below_{name}": value for name, value in self._asdict().items()}
        request["v3_and_below_topics"] = by_topic(wanted)

        def attempt() -> None:
            added = []
            for topic in self._call(cluster, "add_partitions_to_txn", request).results_by_topic_v3_and_below:
                needs = f"Write on the topic {topic.name}"
                for result in topic.results_by_partition:
                    if result.partition_error_code == ErrorCode.operation_not_attempted:
                        continue  # another partition's error says why
                    raise_on_error(result.partition_error_code, f"adding {topic.name} to the transaction", needs=needs)
                    added.append(TopicPartition(topic.name, result.partition_index))
            require_answers(wanted, added)

        cluster.retrying(attempt)

    def commit(self, cluster: Cluster) -> None:
        """Returns once readers can see the records.

        Kafka confirms a commit before it writes the markers, and tells a repeat of it to wait until it has.
        """

        def attempt() -> None:
            answer = self._call(cluster, "end_txn", {**self._asdict(), "committed": True})
            _raise_on_error(answer.error_code, self.transactional_id)

        cluster.retrying(attempt)
        cluster.retrying(attempt)

    def abort(self, cluster: Cluster) -> None:
        """Tries once, and ignores a refusal: the id's next transaction or the timeout aborts it anyway."""
        self._call(cluster, "end_txn", {**self._asdict(), "committed": False})

    def _call(self, cluster: Cluster, api: str, request: dict[str, Any]) -> Message:
        return cluster.coordinator(TRANSACTION, self.transactional_id).call(kafka_api(api), 3, request)


def by_topic(partitions: Iterable[TopicPartition]) -> list[dict[str, Any]]:
    topics: dict[str, list[int]] = {}
    for topic, index in partitions:
        topics.setdefault(topic, []).append(index)
    return [{"name": name, "partitions": indexes} for name, indexes in topics.items()]


def _raise_on_error(code: int, id: str) -> None:
    raise_on_error(code, f"the transaction of {id}", needs=f"Write on the transactional id {id}")
