"""`emberlog.TopicSink`. A batch is one commit of the exactly-once sink, which drops a batch that it has seen."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from emberlog_common.errors import DefinitionError
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.sink import SinkBatch, SinkClient
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.topics import ensure_topics
from emberlog_connectors.avro import AvroError
from emberlog_connectors.connect.batch import ConnectorBatch, Names, WriteBatch, key_names
from emberlog_connectors.errors import BadDataError
from emberlog_connectors.formats import Encoder
from emberlog_connectors.formats.json_writing import to_json
from emberlog_connectors.formats.scalars import to_text
from emberlog_connectors.topic.source import TopicEnd

MAX_RECORD_BYTES = 999_000


@dataclass(frozen=True, kw_only=True)
class TopicSink(TopicEnd):
    """A `Connector`'s sink that writes each row to a topic once, and a delete as a tombstone.

    >>> sink = TopicSink("orders", key="order_id")

    Args:
        topic: The topic, which is created if it is missing.
        format: The values' format, as for `App.validate`.
        schema: The values' schema. By default, the registry's latest, or else one made from the columns.
        bootstrap_servers: The broker's address. By default, EMBERLOG_BOOTSTRAP_SERVERS, or else that of `emberlog up`.
        registry_url: The schema registry's URL. By default, EMBERLOG_REGISTRY_URL, or else that of `emberlog up`.
        key: The column for the records' keys, or several as a JSON object. By default, the source's own key.
    """

    key: Names = None

    @contextmanager
    def open(self, schema: pa.Schema) -> Iterator[WriteBatch]:
        key, run, is_bare = key_names(self.key, schema), str(uuid.uuid4()), self.format in ("string", "bytes")
        if is_bare and len(schema) != 1:
            raise DefinitionError(f"the format {self.format} takes one column, and the source has {len(schema)}")
        declared, connection = self._format(), self._connection()
        ensure_topics(connection, {self.topic: {}})
        kind = schema[0].type if is_bare else pa.struct(schema)
        encoder = declared.for_writing(self.topic, kind, connection).encoder(connection)
        encoder.encode(pa.array([], kind))  # columns that no row could fit with are refused here

        def write(batch: ConnectorBatch) -> None:
            columns = [column.combine_chunks() for column in batch.rows.columns]
            rows = pa.StructArray.from_arrays(columns, batch.rows.column_names, mask=batch.deleted)
            values = _encoded(encoder, rows.flatten()[0] if is_bare else rows, 0, batch.refused)
            for row in pc.indices_nonzero(pc.and_not(values.is_null(), batch.deleted)).to_pylist():
                batch.refused.setdefault(row, "its value is null, and would be taken for a tombstone")
            parts = batch.key_columns(key)
            keys = to_json(pa.StructArray.from_arrays(parts, key), None) if parts[1:] else to_text(parts[0])
            sizes = pc.add(*(pc.binary_length(each).fill_null(0) for each in (keys, values)))
            for row in pc.indices_nonzero(pc.greater(sizes, MAX_RECORD_BYTES)).to_pylist():
                batch.refused[row] = f"its record is larger than {MAX_RECORD_BYTES:,} bytes"
            records = pa.record_batch({"key": keys, "value": values})
            if batch.refused:
                records = records.filter([row not in batch.refused for row in range(len(records))])
            self._commit(connection, SinkBatch(f"emberlog-connect-{batch.owner}", run, batch.number, False), records)

        yield write

    def _commit(self, connection: Connection, batch: SinkBatch, records: pa.RecordBatch) -> None:
        from emberlog_connectors.sink.destinations import Transactional, refuse_stale_checkpoint
        from emberlog_connectors.sink.options import SinkOptions
        from emberlog_connectors.sink.rows import RowSplitter
        from emberlog_connectors.sink.task import TaskWriter
        from emberlog_connectors.spark_internals.conversions import spark_schema_of

        options = SinkOptions.parse(
            {"bootstrap.servers": self.bootstrap_servers, "topic": self.topic}, connection.credentials
        )
        splitter = RowSplitter(spark_schema_of(records.schema), options)
        with Cluster(connection, known_to_exist=True) as cluster:
            if not (sink := SinkClient(cluster, batch)).is_supported():
                raise DefinitionError(f"the broker at {self.bootstrap_servers} is not Emberlog, which this sink needs")
            transaction = Transactional(cluster, batch, options.transaction_timeout_ms)
            try:
                count = TaskWriter(splitter, options, transaction, 0).write([records])
            except BaseException:
                transaction.give_up()
                raise
            attempts = [transaction.attempt._replace(record_count=count)] if transaction.attempt else []
            refuse_stale_checkpoint(batch, sink.commit(attempts))


def _encoded(encoder: Encoder, values: pa.Array, first: int, refused: dict[int, str]) -> pa.Array:
    """One value that does not fit fails the call, so halving finds it."""
    try:
        return encoder.encode(values).cast(pa.binary())
    except (BadDataError, AvroError) as misfit:
        if len(values) == 1:
            refused[first] = str(misfit).removesuffix(" (row 0 of the batch)")
            return pa.nulls(1, pa.binary())
    half = len(values) // 2
    halves = (_encoded(encoder, values[:half], first, refused), _encoded(encoder, values[half:], first + half, refused))
    return pa.concat_arrays(halves)
