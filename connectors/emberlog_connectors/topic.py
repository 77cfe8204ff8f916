"""`emberlog.TopicSource` and `TopicSink`. A batch is one commit of the exactly-once sink, which drops a repeat."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emberlog_common.errors import DefinitionError
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.sink import SinkBatch, SinkClient
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.topics import BROKER_DEFAULT, ensure_topics, partition_counts
from emberlog_connectors.avro import AvroError
from emberlog_connectors.connect.batch import (
    DELETED,
    ERROR,
    EVERY_KEY,
    HEADERS,
    KEY,
    ORIGIN,
    RAW,
    ConnectorBatch,
    Names,
    OpenedSource,
    WriteBatch,
    check_pace,
    key_names,
)
from emberlog_connectors.credentials import connection_options
from emberlog_connectors.dropped_data import DroppedData
from emberlog_connectors.errors import BadDataError
from emberlog_connectors.formats import Encoder, Format
from emberlog_connectors.formats.envelope import BEFORE, CHANGE, DELETE, TRUNCATE
from emberlog_connectors.formats.json_text import to_json
from emberlog_connectors.formats.scalars import to_text
from emberlog_connectors.framed.headers import without_frames
from emberlog_connectors.source import loss

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

MAX_RECORD_BYTES = 999_000


@dataclass(frozen=True)
class TopicEnd:
    topic: str
    _: KW_ONLY
    format: str = "registry"
    schema: Any = None
    bootstrap_servers: str = field(default_factory=lambda: Connection.find().bootstrap_servers)
    registry_url: str = field(default_factory=lambda: Connection.find().registry_url, repr=False)

    def _connection(self) -> Connection:
        return Connection(self.bootstrap_servers, self.registry_url)

    def _format(self) -> Format:
        return Format(self.format, self.schema.jsonValue() if hasattr(self.schema, "jsonValue") else self.schema)


@dataclass(frozen=True, kw_only=True)
class TopicSource(TopicEnd):
    """A `Connector`'s source: a topic's committed records, from the earliest. A tombstone is a delete.

    >>> source = TopicSource("orders", format="json", schema="order_id string, total int")

    Args:
        topic: The topic, which must exist.
        format: The values' format, as for `App.validate`.
        schema: The values' schema. By default, the registry's latest.
        bootstrap_servers: The broker's address. By default, EMBERLOG_BOOTSTRAP_SERVERS, or else that of `emberlog up`.
        registry_url: The schema registry's URL. By default, EMBERLOG_REGISTRY_URL, or else that of `emberlog up`.
        key_format: The keys' format.
        max_rows: The most rows in a batch.
    """

    key_format: str = "string"
    max_rows: int = 100_000

    def open(self, connector: str) -> OpenedSource:
        check_pace(self.max_rows)
        connection = self._connection()
        if not partition_counts(connection, [self.topic]):
            raise DefinitionError(f"there is no topic {self.topic}")
        value = self._format().resolve([self.topic], connection)
        key = Format(self.key_format, part="key").resolve([self.topic], connection)
        options = {
            **connection_options(connection),
            "subscribe": self.topic,
            "startingOffsets": "earliest",
            "maxOffsetsPerTrigger": str(self.max_rows),
            "kafka.group.id": connector,
            "badRecordColumn": "bad",
            "key.format": self.key_format,
            "value.format": value.name,
            **loss.job_options(),
        }
        if value.record_name:
            options["value.record.name"] = value.record_name
        if self.schema is not None:
            options["value.schema"] = value.schema if isinstance(value.schema, str) else json.dumps(value.schema)
        kind = value.arrow_type()
        schema = pa.schema(kind if pa.types.is_struct(kind) else [("value", kind)])
        if value.envelope:
            schema = pa.schema([each for each in schema if each.name not in (CHANGE, BEFORE)])

        def has_new_columns() -> bool:
            """A writer registers a schema before it uses it, so no record of a planned batch has a later one."""
            if not (value.envelope and self.schema is None):
                return False
            return bool({*self._format().resolve([self.topic], connection).arrow_type().names} - {*kind.names})

        return OpenedSource(
            f"the topic {self.topic}",
            schema,
            partial(_stream, options=options, are_changes=value.envelope),
            has_tombstones=True,
            keeps_rows=True,
            news=DroppedData([(self.topic, key), (self.topic, value)], connection).warnings,
            has_truncates=value.envelope,
            has_new_columns=has_new_columns,
            stream_with_headers=partial(
                _stream, options=options | {"includeHeaders": "true"}, are_changes=value.envelope
            ),
        )


def _stream(spark: SparkSession, options: dict[str, str], are_changes: bool) -> DataFrame:
    from pyspark.sql import functions as F

    records = spark.readStream.format("emberlog").options(**options).load()
    is_struct = {name: kind.startswith("struct") for name, kind in records.dtypes}
    key = F.to_json("key") if is_struct["key"] else F.col("key").cast("string")
    origin, is_tombstone = F.concat_ws("/", "topic", "partition", "offset"), F.col("value").isNull()
    keyless = F.when(is_tombstone & key.isNull(), "it has neither a key nor a value")
    rows = records.select(
        "value.*" if is_struct["value"] else "value",
        F.coalesce(key, origin).alias(KEY),
        is_tombstone.alias(DELETED),
        origin.alias(ORIGIN),
        F.coalesce("bad.reason", keyless).alias(ERROR),
        F.lit(None).cast("binary").alias(RAW),
        *([F.col("headers").alias(HEADERS)] if "includeHeaders" in options else []),
    )
    if not are_changes:
        return rows
    key = F.when(F.col(CHANGE) == TRUNCATE, EVERY_KEY).otherwise(F.col(KEY))
    is_deleted = F.coalesce(F.col(CHANGE).isin(DELETE, TRUNCATE), F.col(DELETED))
    return rows.withColumns({KEY: key, DELETED: is_deleted}).drop(CHANGE, BEFORE)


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
    _keeps_headers: ClassVar[bool] = True

    @contextmanager
    def open(self, schema: pa.Schema) -> Iterator[WriteBatch]:
        key, run, is_bare = key_names(self.key, schema), str(uuid.uuid4()), self.format in ("string", "bytes")
        if is_bare and len(schema) != 1:
            raise DefinitionError(f"the format {self.format} takes one column, and the source has {len(schema)}")
        declared, connection = self._format(), self._connection()
        ensure_sink_topic(connection, self.topic)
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
            batch.refused |= dict.fromkeys(batch.truncates, "it is a truncate, which only an envelope can hold")
            records = pa.record_batch({"key": keys, "value": values})
            sizes = pc.add(*(pc.binary_length(each).fill_null(0) for each in (keys, values)))
            if batch.headers is not None:
                # A header that names a schema is true only of bytes that are copied as they are.
                stale = ["key"] * (key != [KEY] or not is_bare) + ["value"] * (self.format != "bytes")
                records = records.append_column("headers", headers := without_frames(stale, batch.headers))
                sizes = pc.add(sizes, _sizes_of(headers))
            for row in pc.indices_nonzero(pc.greater(sizes, MAX_RECORD_BYTES)).to_pylist():
                batch.refused[row] = f"its record is larger than {MAX_RECORD_BYTES:,} bytes"
            if batch.refused:
                records = records.filter([row not in batch.refused for row in range(len(records))])
            self._commit(connection, SinkBatch(f"emberlog-connect-{batch.owner}", run, batch.number, False), records)

        yield write

    def _commit(self, connection: Connection, batch: SinkBatch, records: pa.RecordBatch) -> None:
        from emberlog_connectors.sink.options import SinkOptions
        from emberlog_connectors.sink.rows import RowSplitter
        from emberlog_connectors.sink.task import TaskWriter, Transactional, refuse_stale_checkpoint
        from emberlog_connectors.spark_internals.conversions import spark_schema_of

        options = SinkOptions.parse(
            {"bootstrap.servers": self.bootstrap_servers, "topic": self.topic}, connection.credentials
        )
        splitter = RowSplitter(spark_schema_of(records.schema), options)
        with Cluster(connection, known_to_exist=True) as cluster:
            transaction = Transactional(cluster, batch, options.transaction_timeout_ms)
            try:
                count = TaskWriter(splitter, options, transaction, 0).write([records])
            except BaseException:
                transaction.give_up()
                raise
            attempts = [transaction.attempt._replace(record_count=count)] if transaction.attempt else []
            refuse_stale_checkpoint(batch, SinkClient(cluster, batch).commit(attempts))


def ensure_sink_topic(connection: Connection, topic: str, partitions: int = BROKER_DEFAULT) -> None:
    """Refuses another broker than Emberlog's before anything is created there."""
    with Cluster(connection) as cluster:
        if not cluster.is_emberlog():
            raise DefinitionError(
                f"a TopicSink needs Emberlog's own broker, and the broker at {connection.bootstrap_servers} is not one"
            )
    ensure_topics(connection, {topic: {}}, partitions)


def _sizes_of(headers: pa.ListArray) -> pa.Array:
    sizes = pc.add(*(pc.binary_length(each).fill_null(0) for each in headers.flatten().flatten()))
    rows = pc.list_parent_indices(headers).to_numpy()
    return pa.array(np.bincount(rows, sizes.to_numpy(), len(headers)).astype(np.int64))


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
