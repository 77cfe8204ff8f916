"""The client's side of the exactly-once sink: attempts begin in tasks, and the driver commits the winners."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from emberlog_common.kafka.client.cluster import TRANSACTION, Cluster, TopicPartition
from emberlog_common.kafka.client.errors import raise_on_error
from emberlog_common.kafka.client.transactions import Transaction, by_topic
from emberlog_common.kafka.protocol.codec import Api, Message
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.protocol.extensions import SINK_ABORT, SINK_BEGIN, SINK_COMMIT


class SinkBatch(NamedTuple):
    """A one-off sink has one batch, and leaves no state behind."""

    sink_id: str
    run_id: str
    batch_id: int
    one_off: bool


class Attempt(NamedTuple):
    producer_id: int
    producer_epoch: int
    record_count: int = 0


class SinkClient:
    def __init__(self, cluster: Cluster, batch: SinkBatch) -> None:
        self._cluster, self._batch = cluster, batch

    def begin(self, partitions: Iterable[TopicPartition], timeout_ms: int) -> Message:
        request = {**self._batch._asdict(), "timeout_ms": timeout_ms, "topics": by_topic(partitions)}
        return self._call(SINK_BEGIN, 0, request)

    def add_partitions(self, attempt: Attempt, partitions: Iterable[TopicPartition]) -> None:
        self._transaction(attempt).add_partitions(self._cluster, partitions)

    def abort_attempt(self, attempt: Attempt) -> None:
        """Tried once: the next commit, the next run or the timeout aborts it anyway."""
        self._transaction(attempt).abort(self._cluster)

    def commit(self, winners: Iterable[Attempt]) -> Message:
        return self._call(SINK_COMMIT, 0, {**self._batch._asdict(), "winners": [each._asdict() for each in winners]})

    def abort_run(self) -> None:
        batch = self._batch
        self._call(SINK_ABORT, 0, {"sink_id": batch.sink_id, "run_id": batch.run_id, "one_off": batch.one_off})

    def _transaction(self, attempt: Attempt) -> Transaction:
        return Transaction(self._batch.sink_id, attempt.producer_id, attempt.producer_epoch)

    def _call(self, api: Api, version: int, request: Mapping[str, Any]) -> Message:
        def call() -> Message:
            answer = self._cluster.coordinator(TRANSACTION, self._batch.sink_id).call(api, version, request)
            needs = f"Write on the transactional id {self._batch.sink_id}"
            if answer.error_code == ErrorCode.topic_authorization_failed:
                needs = "Write on the topic " + " or ".join(topic["name"] for topic in request.get("topics", ()))
            raise_on_error(
                answer.error_code, f"batch {self._batch.batch_id} was refused", answer.error_message, needs=needs
            )
            return answer

        return self._cluster.retrying(call)
