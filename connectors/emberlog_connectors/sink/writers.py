"""Spark's writers for a broker. Tasks write; the driver then commits the attempts that Spark chose."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql.datasource import DataSourceArrowWriter, DataSourceStreamArrowWriter, WriterCommitMessage

from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.cluster import FIRST_CONTACT_SECONDS, Cluster
from emberlog_common.kafka.client.sink import Attempt, SinkBatch, SinkClient
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.errors import OptionError
from emberlog_connectors.sink.options import SinkOptions
from emberlog_connectors.sink.rows import RowSplitter
from emberlog_connectors.sink.task import AtLeastOnce, TaskWriter, Transactional, refuse_stale_checkpoint
from emberlog_connectors.spark_internals.workers import current_micro_batch

Messages = Sequence[WriterCommitMessage | None]


@dataclass
class TaskResult(WriterCommitMessage):
    batch: SinkBatch
    attempt: Attempt | None


class _BrokerWriter:
    creates_topics = True

    def __init__(self, splitter: RowSplitter, options: SinkOptions, client: Connection) -> None:
        self._splitter, self._options, self._client = splitter, options, client

    def _write(self, batch: SinkBatch, rows: Iterator[pa.RecordBatch]) -> TaskResult:
        task_index = task_context().partitionId()
        # After a first batch the address is known to be right, and a restarting broker is worth the full wait.
        with Cluster(self._client, known_to_exist=batch.batch_id > 0) as cluster:
            if not self._options.exactly_once:
                destination = AtLeastOnce(cluster, creates_topics=self.creates_topics)
                TaskWriter(self._splitter, self._options, destination, task_index).write(rows)
                return TaskResult(batch, None)
            if not cluster.is_emberlog():
                raise OptionError(
                    f"the broker at {self._client.bootstrap_servers} is not Emberlog, so it can't commit a batch "
                    "exactly once: set the option guarantee to at_least_once to write to it"
                )
            timeout_ms = self._options.transaction_timeout_ms
            transaction = Transactional(cluster, batch, timeout_ms, creates_topics=self.creates_topics)
            try:
                count = TaskWriter(self._splitter, self._options, transaction, task_index).write(rows)
            except BaseException:
                transaction.give_up()
                raise
            return TaskResult(batch, transaction.attempt and transaction.attempt._replace(record_count=count))

    def _commit(self, messages: Messages) -> None:
        written = [message for message in messages if isinstance(message, TaskResult)]
        if written and self._options.exactly_once:
            batch = written[0].batch
            with Cluster(self._client, known_to_exist=True) as cluster:
                answer = SinkClient(cluster, batch).commit([each.attempt for each in written if each.attempt])
            refuse_stale_checkpoint(batch, answer)

    def _abort(self, batch: SinkBatch | None) -> None:
        """Best effort, so as not to hide the failure that led here: open attempts time out anyway."""
        if batch and self._options.exactly_once:
            with suppress(EmberlogError), Cluster(replace(self._client, patience=FIRST_CONTACT_SECONDS)) as cluster:
                SinkClient(cluster, batch).abort_run()


class BatchWriter(_BrokerWriter, DataSourceArrowWriter):
    def __init__(self, splitter: RowSplitter, options: SinkOptions, client: Connection) -> None:
        super().__init__(splitter, options, client)
        self._batch = SinkBatch(f"{options.id_prefix}write-{uuid.uuid4()}", "only", batch_id=0, one_off=True)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> TaskResult:
        return self._write(self._batch, iterator)

    def commit(self, messages: Messages) -> None:
        self._commit(messages)

    def abort(self, messages: Messages) -> None:
        self._abort(self._batch)


class StreamWriter(_BrokerWriter, DataSourceStreamArrowWriter):
    """Only tasks can see which query they belong to; the driver learns it from their messages."""

    def write(self, iterator: Iterator[pa.RecordBatch]) -> TaskResult:
        query_id, run_id, batch_id = current_micro_batch()
        sink = sink_of_query(self._options.id_prefix, query_id)
        return self._write(SinkBatch(sink, run_id, batch_id, one_off=False), iterator)

    def commit(self, messages: Messages, batchId: int) -> None:
        self._commit(messages)

    def abort(self, messages: Messages, batchId: int) -> None:
        self._abort(next((message.batch for message in messages if isinstance(message, TaskResult)), None))


def sink_of_query(prefix: str, query_id: str) -> str:
    return f"{prefix}query-{query_id}"


def task_context() -> TaskContext:
    context = TaskContext.get()
    assert context is not None
    return context
