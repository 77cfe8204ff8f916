"""Exactly once on Apache Kafka, which lacks Emberlog's sink: each batch is one ordinary transaction.

Each query of an App has a transactional id, and under that key a *mark* in the App's compacted topic of commits. The
mark names the last batch that was published, and the one *run* of the query that may publish the next. It is a record
and not a group's offset, because Kafka lets those expire.

- Whoever writes begins a transaction, which fences every earlier writer, and only then reads the mark. The new mark
  goes into the same transaction. So nothing commits on the strength of a mark that has changed since it was read.
- A start of a query puts its own run into the mark. From then on an older run, or its task, can't publish. At worst
  it aborts one transaction of the new run, which then tries that batch again.
- A batch is never split among transactions. So its replay need not give the same rows, or the same tasks.
"""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from emberlog_common.clock import wall_clock_ms
from emberlog_common.errors import EmberlogError, StateError
from emberlog_common.kafka.client import reading, writing
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.errors import BrokerUnavailableError
from emberlog_common.kafka.client.transactions import Transaction
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.ranges import RangeReader, ShortLogError
from emberlog_common.kafka.records.record import Record, build_batch
from emberlog_connectors.sink.task import refuse_later_batch
from emberlog_pipelines.planning.plan import SMALL_TABLE, own_topic

FORMAT_VERSION = 1
PURPOSE = "commits"
# By default, the markers of compacted transactions would stay for a day.
SETTINGS = SMALL_TABLE | {"delete.retention.ms": "3600000"}
# A batch's transaction is open only while its finished rows are written. A dead driver's holds readers back this long.
TIMEOUT_MS = 300_000

_BARRIER = b"barrier"
_FENCED = (ErrorCode.producer_fenced, ErrorCode.invalid_producer_epoch, ErrorCode.invalid_txn_state)


class Mark(msgspec.Struct, frozen=True):
    run: str = ""
    query_id: str = ""  # Spark's. A new checkpoint has another, and counts its batches from 0
    batch: int = -1
    version: int = FORMAT_VERSION


class OpenBatch(NamedTuple):
    transaction: Transaction
    mark: Mark  # to be committed with it


def transactional_id(app: str, query: str) -> str:
    """It does not depend on the checkpoint, so the query of a new checkpoint fences that of the old one."""
    return own_topic(app, f"publish.{query}")


class Commits:
    def __init__(self, cluster: Cluster, app: str) -> None:
        self._cluster, self._partition = cluster, TopicPartition(own_topic(app, PURPOSE), 0)

    def end_every_run(self, check_claim: Callable[[], None]) -> None:
        """A killed query's transaction may hide the marks of the others, so all are aborted before any is read."""
        everything = RangeReader.of(self._cluster, self._partition, committed=False)
        keys = {record.key for record in everything.records(range(self._start(), self._barrier()))}
        ids = sorted(key.decode() for key in keys if key and key != _BARRIER)
        for id in ids:
            Transaction.begin(self._cluster, id, TIMEOUT_MS)
        for id in ids:
            self.start_run(id, "", check_claim)

    def start_run(self, id: str, run: str, check_claim: Callable[[], None]) -> None:
        """`check_claim` raises if a later driver has claimed the App. One that claims after it fences this attempt."""
        deadline = time.monotonic() + self._cluster.connection.patience
        while True:
            transaction = Transaction.begin(self._cluster, id, TIMEOUT_MS)
            check_claim()
            try:
                return self.commit(OpenBatch(transaction, replace(self._mark(id), run=run)))
            except ProtocolError as refusal:  # the old run has begun a batch meanwhile
                if refusal.code not in _FENCED or time.monotonic() > deadline:
                    raise

    def begin(self, id: str, wanted: Mark) -> OpenBatch | None:
        """Returns None if the batch has been published."""
        transaction = Transaction.begin(self._cluster, id, TIMEOUT_MS)
        last = self._mark(id)
        if last.run != wanted.run:
            raise EmberlogError(f"batch {wanted.batch} is fenced: its query has been started again since")
        if last.query_id == wanted.query_id and last.batch >= wanted.batch:
            refuse_later_batch(wanted.batch, last.batch)
            return None
        return OpenBatch(transaction, wanted)

    def commit(self, batch: OpenBatch) -> None:
        id, producer, epoch = batch.transaction
        record = Record(timestamp=wall_clock_ms(), key=id.encode(), value=msgspec.json.encode(batch.mark))
        encoded = build_batch([record], producer_id=producer, producer_epoch=epoch, base_sequence=0, transactional=True)
        batch.transaction.add_partitions(self._cluster, [self._partition])
        writing.produce(self._cluster, {self._partition: encoded}, id)
        batch.transaction.commit(self._cluster)

    def _mark(self, id: str) -> Mark:
        try:
            value = next((record.value for record in self._newest_first() if record.key == id.encode()), None)
            mark = msgspec.json.decode(value, type=Mark) if value else Mark()
        except ShortLogError as short:  # that query's restart aborts it, so this one must give way and try again
            raise BrokerUnavailableError(f"another query has left a transaction open in {self._partition}") from short
        except msgspec.DecodeError as damage:
            raise StateError(f"{self._partition.topic} holds something else than a commit: {damage}") from None
        if mark.version != FORMAT_VERSION:
            raise StateError(f"{self._partition.topic} has format {mark.version}, and this Emberlog reads 1: upgrade")
        return mark

    def _newest_first(self) -> Iterator[Record]:
        """The reader waits for another query's open transaction, which would hide the records after it."""
        reader, start, end, window = RangeReader.of(self._cluster, self._partition), self._start(), self._barrier(), 32
        while end > start:
            yield from reversed(list(reader.records(range(max(end - window, start), end))))
            end, window = end - window, window * 4

    def _barrier(self) -> int:
        """Returns an offset past every mark. It writes to learn it, since a deposed leader would name an old end."""
        batch = build_batch([Record(timestamp=wall_clock_ms(), key=_BARRIER, value=b"")])
        return int(writing.produce(self._cluster, {self._partition: batch})[self._partition].base_offset) + 1

    def _start(self) -> int:
        earliest = {self._partition: reading.EARLIEST}
        return self._cluster.retrying(lambda: reading.list_offsets(self._cluster, earliest, False))[self._partition]
