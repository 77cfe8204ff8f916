"""An App's sinks: Emberlog's own, but they create no topic, and each row of a validation's is a parcel of records."""

import json
from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import types as sql
from pyspark.sql.datasource import DataSource, DataSourceStreamWriter

from emberlog_connectors.following import follow_subject, schema_ids
from emberlog_connectors.sink.options import SinkOptions
from emberlog_connectors.sink.rows import RowSplitter
from emberlog_connectors.sink.writers import StreamWriter, TaskResult
from emberlog_connectors.spark_internals.workers import freeze_imports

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


class _AppWriter(StreamWriter):
    creates_topics = False


class _ParcelWriter(_AppWriter):
    def __init__(self, options: SinkOptions, copies: dict[str, str]) -> None:
        super().__init__(RowSplitter(_COLUMNS, options), options, options.connection)
        self._copies = copies

    def write(self, iterator: Iterator[pa.RecordBatch]) -> TaskResult:
        parcels = (parcel.as_buffer() for rows in iterator for parcel in rows["parcel"] if parcel.is_valid)
        return super().write(self._registered(pa.ipc.read_record_batch(parcel, _RECORDS)) for parcel in parcels)

    def _registered(self, records: pa.RecordBatch) -> pa.RecordBatch:
        """Returns a parcel's records, which have one topic, once that topic's subject has their schemas."""
        if records.num_rows and (topic := records["topic"][0].as_py()) in self._copies:
            for schema_id in schema_ids(records["value"]):
                follow_subject(self._client, self._copies[topic], topic, schema_id)
        return records


class ValidationSink(DataSource):
    @classmethod
    def name(cls) -> str:
        return "emberlog_validation_output"

    def streamWriter(self, schema: sql.StructType, overwrite: bool) -> DataSourceStreamWriter:
        freeze_imports()
        options = SinkOptions.parse({name: value for name, value in self.options.items() if name != COPIES_OPTION})
        return _ParcelWriter(options, json.loads(self.options.get(COPIES_OPTION, "{}")))


class StreamSink(DataSource):
    """The sink of `App.write`, and of the dead letters of `App.read`."""

    @classmethod
    def name(cls) -> str:
        return "emberlog_app_output"

    def streamWriter(self, schema: sql.StructType, overwrite: bool) -> DataSourceStreamWriter:
        freeze_imports()
        options = SinkOptions.parse(self.options)
        return _AppWriter(RowSplitter(schema, options), options, options.connection)
