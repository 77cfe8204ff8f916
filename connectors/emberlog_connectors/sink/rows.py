"""A DataFrame's columns, checked and turned into the buffers that the record kernel reads."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as sql

from emberlog_common.kafka.records.columns import BinaryColumn, HeadersColumn, TimestampColumn
from emberlog_connectors.errors import BadDataError, OptionError
from emberlog_connectors.formats import Encoder, Format
from emberlog_connectors.framed.headers import without_frames
from emberlog_connectors.sink.options import SinkOptions

_BYTES = (sql.StringType, sql.BinaryType, sql.NullType)
_HEADERS = "array<struct<key:string,value:binary>>"


class TopicRows(NamedTuple):
    topic: str
    row_count: int
    keys: BinaryColumn | None
    values: BinaryColumn
    headers: HeadersColumn | None
    partitions: pa.Int32Array | None
    timestamps: TimestampColumn | None


class RowSplitter:
    """As Spark's Kafka sink does, it reads the topic, partition, key, value and headers. On request, the timestamp."""

    def __init__(self, schema: sql.StructType, options: SinkOptions) -> None:
        self._formats = _formats(schema, options)
        _check_columns(schema, options, self._formats.keys())
        self._options = options
        self._positions = {name: index for index, name in enumerate(schema.names)}
        self._encoders: dict[tuple[str, str], Encoder] = {}

    def split(self, batch: pa.RecordBatch) -> Iterator[TopicRows]:
        if self._options.topic:
            yield self._rows(self._options.topic, batch)
            return
        topics = batch.column(self._positions["topic"])
        if topics.null_count:
            raise BadDataError("a row's topic is null: fill the topic column, or set the topic option")
        names = topics.unique()
        for name in names:
            yield self._rows(name.as_py(), batch if len(names) == 1 else batch.filter(pc.equal(topics, name)))

    def _rows(self, topic: str, batch: pa.RecordBatch) -> TopicRows:
        keys, values, headers, partitions = (
            batch.column(self._positions[name]) if name in self._positions else None
            for name in ("key", "value", "headers", "partition")
        )
        assert values is not None
        if self._formats and headers is not None and headers.null_count < len(headers):
            # A frame that was copied from the source's headers would overrule the one that is written now.
            headers = without_frames(list(self._formats), headers)
        return TopicRows(
            topic,
            batch.num_rows,
            None if keys is None else _binary(self._encode(topic, "key", keys)),
            _binary(self._encode(topic, "value", values)),
            None if headers is None else _headers(headers),
            None if partitions is None else partitions.cast(pa.int32()),
            _timestamps(batch.column(self._positions["timestamp"])) if self._options.keep_timestamps else None,
        )

    def _encode(self, topic: str, part: str, column: pa.Array) -> pa.Array:
        if part not in self._formats or pa.types.is_null(column.type):
            return column
        if (topic, part) not in self._encoders:
            format = self._formats[part].for_writing(topic, column.type, self._options.connection)
            self._encoders[topic, part] = format.encoder(self._options.connection, self._options.directory)
        return self._encoders[topic, part].encode(column)


def _formats(schema: sql.StructType, options: SinkOptions) -> dict[str, Format]:
    """Returns each column's format. A struct with no format option follows its subject, or else is Avro."""
    formats = {}
    for part, given in (("key", options.key_format), ("value", options.value_format)):
        if part not in schema.names:
            if given and part == "key":
                raise OptionError(f"the key has a format, and the DataFrame no key column: {', '.join(schema.names)}")
        elif format := given or (Format(part=part) if isinstance(schema[part].dataType, sql.StructType) else None):
            if format.frame_size and not options.connection.registry_url:
                raise OptionError(
                    f"set schema.registry.url to write the {part} column as Avro, or {part}.format to json or csv"
                )
            formats[part] = format if format.schema is None else format.resolve((), options.connection)
    return {part: format for part, format in formats.items() if format.kind != "bytes"}


def _check_columns(schema: sql.StructType, options: SinkOptions, encoded: Collection[str]) -> None:
    types = {field.name: field.dataType for field in schema}
    if "value" not in types:
        raise OptionError(f"the DataFrame needs a value column; it has {', '.join(schema.names)}")
    if not options.topic and "topic" not in types:
        raise OptionError("set the topic option, or give the DataFrame a topic column")
    if options.keep_timestamps and "timestamp" not in types:
        raise OptionError(f"keepTimestamps needs a timestamp column; the DataFrame has {', '.join(schema.names)}")
    expected = {
        "timestamp": ((sql.TimestampType, sql.NullType) if options.keep_timestamps else object, "timestamp"),
        "value": (object if "value" in encoded else _BYTES, "string, binary or a struct"),
        "key": (object if "key" in encoded else _BYTES, "string, binary or a struct"),
        "topic": (object if options.topic else sql.StringType, "string"),
        "partition": ((sql.IntegerType, sql.NullType), "int"),
    }
    for name, (kinds, words) in expected.items():
        if name in types and not isinstance(types[name], kinds):
            raise OptionError(f"the {name} column must be {words}, not {types[name].simpleString()}")
    if "headers" in types and types["headers"].simpleString() not in (_HEADERS, "void"):
        raise OptionError(f"the headers column must be {_HEADERS}, not {types['headers'].simpleString()}")


def _binary(array: pa.Array) -> BinaryColumn:
    array = array.cast(pa.binary())
    validity, offsets, data = array.buffers()
    return BinaryColumn(validity, offsets, data, array.offset)


def _timestamps(array: pa.Array) -> TimestampColumn:
    micros = array.cast(pa.timestamp("us", "UTC")).cast(pa.int64())
    if (pc.min(micros).as_py() or 0) < 0:
        raise BadDataError("a row's timestamp is before 1970, and a record's can't be")
    validity, values = micros.buffers()
    return TimestampColumn(validity, values, micros.offset)


def _headers(array: pa.ListArray) -> HeadersColumn | None:
    if array.null_count == len(array) or not len(array.values):
        return None
    names, values = array.values.flatten()
    if array.flatten().flatten()[0].null_count:
        raise BadDataError("a header's key is null")
    validity, offsets = array.buffers()[:2]
    return HeadersColumn(validity, offsets, _binary(names), _binary(values), array.offset)
