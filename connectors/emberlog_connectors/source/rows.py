"""The source's columns, as Arrow batches that wrap the kernel's buffers without a copy."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import pyarrow as pa
from pyspark.sql import types as sql
from pyspark.sql.datasource import InputPartition

from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.records.columns import BinaryColumn, Columns, HeadersColumn
from emberlog_connectors.errors import BadDataError, OptionError
from emberlog_connectors.formats import Decoder, Format
from emberlog_connectors.source.options import SourceOptions
from emberlog_connectors.source.scan import scan
from emberlog_connectors.source.tasks import ScanTask
from emberlog_connectors.spark_internals.conversions import arrow_schema_of, nullable_spark_type_of

_PARTS = ("key", "value")
_HEADER_LIST = pa.list_(pa.struct({"key": pa.string(), "value": pa.binary()}))
_HEADER = sql.StructType().add("key", sql.StringType()).add("value", sql.BinaryType())
_BAD_RECORD = (
    sql.StructType().add("key", sql.BinaryType()).add("value", sql.BinaryType()).add("reason", sql.StringType())
)


class RowBuilder(Protocol):
    """Makes a source's rows out of one partition's decoded records."""

    needs_headers: bool

    def rows(self, partition: TopicPartition, columns: Columns) -> pa.RecordBatch: ...


def read_task(task: InputPartition, options: SourceOptions, builder: RowBuilder) -> Iterator[pa.RecordBatch]:
    """Spark makes up a task of its own when a query has none."""
    if isinstance(task, ScanTask):
        for partition, columns in scan(task, replace(options, include_headers=builder.needs_headers)):
            yield builder.rows(partition, columns)


class KafkaRowBuilder:
    """The columns of Spark's Kafka source. `key` and `value` are decoded where `formats` has an entry for them."""

    def __init__(self, options: SourceOptions, formats: Mapping[str, Format] | None = None) -> None:
        self.formats, self._access = dict(formats or {}), options.access
        self._bad_record_column, self._shows_headers = options.bad_record_column, options.include_headers
        self._framed = [part for part, format in self.formats.items() if format.frame_size]
        self.needs_headers = options.include_headers or bool(self._framed)  # a frame may be in a header
        types = {part: spark_type(format) for part, format in self.formats.items()}
        self.schema = (
            sql.StructType()
            .add("key", types.get("key", sql.BinaryType()))
            .add("value", types.get("value", sql.BinaryType()))
            .add("topic", sql.StringType())
            .add("partition", sql.IntegerType())
            .add("offset", sql.LongType())
            .add("timestamp", sql.TimestampType())
            .add("timestampType", sql.IntegerType())
        )
        if options.include_headers:
            self.schema.add("headers", sql.ArrayType(_HEADER))
        if (name := self._bad_record_column) is not None:
            if not name or name.lower() in map(str.lower, self.schema.names):
                raise OptionError(f"badRecordColumn must name a new column, not {name!r}")
            self.schema.add(name, _BAD_RECORD)
        if not self._access.connection.registry_url and self._framed:
            raise OptionError("set schema.registry.url, or choose a format with no framing: json, csv or string")
        self._arrow = arrow_schema_of(self.schema)

    def rows(self, partition: TopicPartition, columns: Columns) -> pa.RecordBatch:
        count = columns.row_count
        stored = dict(zip(_PARTS, keys_and_values(columns, self._framed), strict=True))
        offsets = numbers(pa.int64(), columns.offsets, count)
        decoded, reasons = self._decode(stored, partition, offsets)
        arrays = [
            decoded["key"],
            decoded["value"],
            pa.repeat(pa.scalar(partition.topic), count),
            pa.repeat(pa.scalar(partition.partition, pa.int32()), count),
            offsets,
            numbers(pa.timestamp("us", "UTC"), columns.timestamps, count),
            numbers(pa.int32(), columns.timestamp_types, count),
        ]
        if self._shows_headers and columns.headers is not None:
            arrays.append(_headers(columns.headers, count, self._arrow.field("headers").type))
        if self._bad_record_column:
            if reasons is not None and self._framed:  # a dead letter is made of this, and has no headers
                stored["key"] = keys_and_values(columns, ["key"])[0]
            arrays.append(_bad_records(stored, reasons, self._arrow.field(self._bad_record_column).type))
        return pa.RecordBatch.from_arrays(arrays, schema=self._arrow)

    @cached_property
    def _decoders(self) -> dict[str, Decoder]:
        connection, directory = self._access.connection, self._access.directory
        return {part: format.decoder(connection, directory) for part, format in self.formats.items()}

    def _decode(
        self, stored: dict[str, pa.Array], partition: TopicPartition, offsets: pa.Int64Array
    ) -> tuple[dict[str, pa.Array], pa.StringArray | None]:
        """Returns the key and value columns, and why each record is bad, if any is."""
        decoded, reasons = dict(stored), None
        for part, decoder in self._decoders.items():
            values, problems = decoder.decode(stored[part])
            decoded[part] = values.cast(self._arrow.field(part).type)
            if problems.null_count == len(problems):
                continue
            if not self._bad_record_column:
                first = problems.is_valid().index(True).as_py()
                raise BadDataError(
                    f"the {part} at offset {offsets[first]} of {partition} can't be read: {problems[first]} "
                    "(the option badRecordColumn keeps such records as rows)"
                )
            import pyarrow.compute as pc

            problems = pc.binary_join_element_wise("key: ", problems, "") if part == "key" else problems
            reasons = problems if reasons is None else pc.coalesce(problems, reasons)
        return decoded, reasons


def spark_type(format: Format | Mapping[str, Any]) -> sql.DataType:
    """Returns the Spark type of the values of a resolved format, or of an Avro schema."""
    kind = (format if isinstance(format, Format) else Format("avro", format)).arrow_type()
    return nullable_spark_type_of(kind)


def _bad_records(stored: dict[str, pa.Array], reasons: pa.StringArray | None, kind: pa.StructType) -> pa.StructArray:
    if reasons is None:
        return pa.nulls(len(stored["value"]), kind)
    import pyarrow.compute as pc

    parts = [pc.if_else(reasons.is_valid(), stored[part], None) for part in _PARTS]
    return pa.StructArray.from_arrays([*parts, reasons], fields=list(kind), mask=reasons.is_null())


def keys_and_values(columns: Columns, framed: Collection[str]) -> tuple[pa.Array, pa.Array]:
    """In the parts that are `framed`, a frame that came in a header is put in front of the bytes."""
    count, headers = columns.row_count, columns.headers
    keys, values = binary(columns.keys, count), binary(columns.values, count)
    if not framed or headers is None or not headers.names.data:
        return keys, values
    from emberlog_connectors.framed.headers import with_frames

    lists = _headers(headers, count, _HEADER_LIST)
    return (
        with_frames("key", keys, lists) if "key" in framed else keys,
        with_frames("value", values, lists) if "value" in framed else values,
    )


def binary(column: BinaryColumn, count: int, kind: pa.DataType = None) -> pa.Array:
    return pa.Array.from_buffers(
        kind or pa.binary(), count, _buffers(column.validity, column.offsets, column.data or b"")
    )


def numbers(kind: pa.DataType, buffer: Any, count: int) -> pa.Array:
    return pa.Array.from_buffers(kind, count, _buffers(None, buffer))


def _headers(column: HeadersColumn, count: int, kind: pa.ListType) -> pa.ListArray:
    total = numbers(pa.int32(), column.offsets, count + 1)[count].as_py()
    fields = [binary(column.names, total, pa.string()), binary(column.values, total)]
    entries = pa.StructArray.from_arrays(fields, fields=list(kind.value_type))
    return pa.Array.from_buffers(kind, count, _buffers(column.validity, column.offsets), children=[entries])


def _buffers(*buffers: Any) -> list[pa.Buffer | None]:
    return [None if buffer is None else pa.py_buffer(buffer) for buffer in buffers]
