"""An App's sinks: Emberlog's own, but they create no topic, and each row of a validation's is a parcel of records."""

import json
from collections.abc import Iterator, Mapping

import msgspec
import pyarrow as pa
from pyspark.sql import types as sql
from pyspark.sql.datasource import DataSource, DataSourceStreamArrowWriter, DataSourceStreamWriter, WriterCommitMessage

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.following import follow_subject, schema_ids
from emberlog_connectors.sink.options import SinkOptions
from emberlog_connectors.sink.rows import RowSplitter
from emberlog_connectors.sink.writers import StreamWriter
from emberlog_connectors.spark_internals.workers import freeze_imports
from emberlog_pipelines.runtime.ownership import KAFKA_OPTION, KafkaRun
from emberlog_pipelines.runtime.spark.kafka_writers import AtLeastOnceWriter, ExactlyOnceWriter

REASONS_HEADER = "emberlog.failed_checks"
# A JSON object: for each topic that gets records as they came, the topic whose subject its own must follow.
COPIES_OPTION = "copies"

_HEADER = pa.struct({"key": pa.string(), "value": pa.binary()})
_RECORDS = pa.schema({"topic": pa.string(), "key": pa.binary(), "value": pa.binary(), "headers": pa.list_(_HEADER)})
_HEADERS = sql.ArrayType(sql.StructType().add("key", "string").add("value", "binary"))
_COLUMNS = sql.StructType().add("topic", "string").add("key", "binary").add("value", "binary").add("headers", _HEADERS)


def output_parcel(topic: str, keys: pa.BinaryArray, values: pa.BinaryArray, reasons: pa.StringArray | None) -> bytes:
    count = len(values)
    if reasons is None:
        headers = pa.nulls(count, pa.list_(_HEADER))
    else:
        pairs = pa.StructArray.from_arrays([pa.repeat(REASONS_HEADER, count), reasons.cast(pa.binary())], type=_HEADER)
        headers = pa.ListArray.from_arrays(range(count + 1), pairs)
    return bytes(pa.record_batch([pa.repeat(topic, count), keys, values, headers], _RECORDS).serialize())


def needs_one_task(options: Mapping[str, str]) -> bool:
    """Says whether a sink with these options writes each batch as one of Kafka's transactions."""
    return (run := _kafka_run(options)) is not None and run.exactly_once


def _kafka_run(options: Mapping[str, str]) -> KafkaRun | None:
    return msgspec.json.decode(options[KAFKA_OPTION], type=KafkaRun) if KAFKA_OPTION in options else None


def _writer(schema: sql.StructType, given: Mapping[str, str]) -> tuple[DataSourceStreamArrowWriter, Connection]:
    freeze_imports()
    options = SinkOptions.parse({name: given[name] for name in given if name not in (COPIES_OPTION, KAFKA_OPTION)})
    splitter, run = RowSplitter(schema, options), _kafka_run(given)
    if run is None:
        return _AppWriter(splitter, options, options.connection), options.connection
    return (ExactlyOnceWriter if run.exactly_once else AtLeastOnceWriter)(splitter, options, run), options.connection


class _AppWriter(StreamWriter):
    creates_topics = False


class _ParcelWriter(DataSourceStreamArrowWriter):
    def __init__(self, records: DataSourceStreamArrowWriter, connection: Connection, copies: dict[str, str]) -> None:
        self._records, self._connection, self._copies = records, connection, copies

    def write(self, iterator: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        parcels = (parcel.as_buffer() for rows in iterator for parcel in rows["parcel"] if parcel.is_valid)
        return self._records.write(self._registered(pa.ipc.read_record_batch(parcel, _RECORDS)) for parcel in parcels)

    def commit(self, messages: list[WriterCommitMessage | None], batchId: int) -> None:
        self._records.commit(messages, batchId)

    def abort(self, messages: list[WriterCommitMessage | None], batchId: int) -> None:
        self._records.abort(messages, batchId)

    def _registered(self, records: pa.RecordBatch) -> pa.RecordBatch:
        """Returns a parcel's records, which have one topic, once that topic's subject has their schemas."""
        if records.num_rows and (topic := records["topic"][0].as_py()) in self._copies:
            for schema_id in schema_ids(records["value"]):
                follow_subject(self._connection, self._copies[topic], topic, schema_id)
        return records


class ValidationSink(DataSource):
    @classmethod
    def name(cls) -> str:
        return "emberlog_validation_output"

    def streamWriter(self, schema: sql.StructType, overwrite: bool) -> DataSourceStreamWriter:
        return _ParcelWriter(*_writer(_COLUMNS, self.options), json.loads(self.options.get(COPIES_OPTION, "{}")))


class StreamSink(DataSource):
    """The sink of `App.write`, and of the dead letters of `App.read`."""

    @classmethod
    def name(cls) -> str:
        return "emberlog_app_output"

    def streamWriter(self, schema: sql.StructType, overwrite: bool) -> DataSourceStreamWriter:
        return _writer(schema, self.options)[0]
