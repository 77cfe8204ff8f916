"""The sink of a validation's query: Emberlog's own, but each row that it is given is a parcel of records."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import types as sql
from pyspark.sql.datasource import DataSource, DataSourceStreamWriter

from emberlog_connectors.sink.options import SinkOptions
from emberlog_connectors.sink.rows import RowSplitter
from emberlog_connectors.sink.writers import StreamWriter, TaskResult
from emberlog_connectors.spark_internals.workers import freeze_imports

REASONS_HEADER = "emberlog.failed_checks"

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


class _ParcelWriter(StreamWriter):
    def write(self, iterator: Iterator[pa.RecordBatch]) -> TaskResult:
        parcels = (parcel.as_buffer() for rows in iterator for parcel in rows["parcel"] if parcel.is_valid)
        return super().write(pa.ipc.read_record_batch(parcel, _RECORDS) for parcel in parcels)


class ValidationSink(DataSource):
    @classmethod
    def name(cls) -> str:
        return "emberlog_validation_output"

    def streamWriter(self, schema: sql.StructType, overwrite: bool) -> DataSourceStreamWriter:
        freeze_imports()
        options = SinkOptions.parse(self.options)
        return _ParcelWriter(RowSplitter(_COLUMNS, options), options, options.connection)
