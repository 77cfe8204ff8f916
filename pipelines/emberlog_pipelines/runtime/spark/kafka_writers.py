"""How an App's queries write to Apache Kafka. As on Emberlog's broker, tasks write and the driver commits."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql.datasource import DataSourceStreamArrowWriter, WriterCommitMessage

from emberlog_common.errors import EmberlogError, JobError
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_connectors.sink.options import SinkOptions
from emberlog_connectors.sink.rows import RowSplitter
from emberlog_connectors.sink.task import AtLeastOnce, ProducerIdentity, TaskWriter
from emberlog_connectors.sink.writers import Messages, task_context
from emberlog_connectors.spark_internals.workers import current_micro_batch
from emberlog_pipelines.planning.plan import own_topic
from emberlog_pipelines.runtime.commits import Commits, Mark, OpenBatch, transactional_id
from emberlog_pipelines.runtime.ownership import KafkaRun


@dataclass
class _Written(WriterCommitMessage):
    batch: OpenBatch | None


@dataclass
class _HeldBack(WriterCommitMessage):
    notes: list[pa.RecordBatch]


class _KafkaWriter(DataSourceStreamArrowWriter):
    def __init__(self, splitter: RowSplitter, options: SinkOptions, run: KafkaRun) -> None:
        self._splitter, self._options, self._run = splitter, options, run

    def _cluster(self) -> Cluster:
        return Cluster(self._options.connection, known_to_exist=True)


class ExactlyOnceWriter(_KafkaWriter):
    """Needs the whole batch in one task. The driver commits the attempt that Spark chose, whose state Spark keeps."""

    def write(self, iterator: Iterator[pa.RecordBatch]) -> _Written:
        query_id, _, batch_id = current_micro_batch()
        with self._cluster() as cluster:
            destination = _InTransaction(cluster, self._run, Mark(self._run.id, query_id, batch_id))
            try:
                TaskWriter(self._splitter, self._options, destination, batch_id).write(iterator)
                destination.producer_for([])  # a batch with no rows is marked too, so that a stale checkpoint shows
            except BaseException:
                _abort(cluster, destination.batch)
                raise
            return _Written(destination.batch)

    def commit(self, messages: Messages, batchId: int) -> None:
        if len(messages) > 1:
            raise JobError(f"Spark wrote batch {batchId} in {len(messages)} tasks, which can't share a transaction")
        for batch in _open_batches(messages):
            with self._cluster() as cluster:
                Commits(cluster, self._run.app).commit(batch)

    def abort(self, messages: Messages, batchId: int) -> None:
        for batch in _open_batches(messages):
            with self._cluster() as cluster:
                _abort(cluster, batch)


class AtLeastOnceWriter(_KafkaWriter):
    """A batch that has its note is never published again, so the note waits until every task has written the rest."""

    def write(self, iterator: Iterator[pa.RecordBatch]) -> _HeldBack:
        held, history = _HeldBack([]), own_topic(self._run.app, "batches")

        def others() -> Iterator[pa.RecordBatch]:
            for rows in iterator:  # a validation's rows come a topic at a time
                if rows.num_rows and not self._options.topic and rows["topic"][0].as_py() == history:
                    held.notes.append(rows)
                else:
                    yield rows

        self._write(others(), task_context().partitionId())
        return held

    def commit(self, messages: Messages, batchId: int) -> None:
        self._write([note for each in messages if isinstance(each, _HeldBack) for note in each.notes], 0)

    def _write(self, rows: Iterable[pa.RecordBatch], task_index: int) -> None:
        with self._cluster() as cluster:
            TaskWriter(self._splitter, self._options, AtLeastOnce(cluster), task_index).write(rows)


class _InTransaction(AtLeastOnce):
    """Begins at the first row, so the time that the operators take does not count towards the timeout."""

    def __init__(self, cluster: Cluster, run: KafkaRun, mark: Mark) -> None:
        super().__init__(cluster)
        self._commits, self._mark, self._has_begun = Commits(cluster, run.app), mark, False
        self._id = self._transactional_id = transactional_id(run.app, run.query)
        self._partitions: set[TopicPartition] = set()
        self.batch: OpenBatch | None = None

    def producer_for(self, partitions: Iterable[TopicPartition]) -> ProducerIdentity | None:
        if not self._has_begun:
            self._has_begun, self.batch = True, self._commits.begin(self._id, self._mark)
        if self.batch is None:
            return None
        transaction = self.batch.transaction
        if new := set(partitions) - self._partitions:
            transaction.add_partitions(self._cluster, new)
            self._partitions |= new
        return ProducerIdentity(transaction.producer_id, transaction.producer_epoch, transactional=True)


def _open_batches(messages: Messages) -> list[OpenBatch]:
    return [each.batch for each in messages if isinstance(each, _Written) and each.batch]


def _abort(cluster: Cluster, batch: OpenBatch | None) -> None:
    """Spares readers the wait for a transaction that can't win any more."""
    if batch:
        with suppress(OSError, EmberlogError):
            batch.transaction.abort(cluster)
